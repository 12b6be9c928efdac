"""Each interface beside its peer, in one run, at default settings."""

import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from river import anomaly, forest, preprocessing

import daemon_speed
import streams
import tables
import workloads
from grbf_stream import GRBFClassifier, GRBFDetector

SHAPES = ((4, 2), (16, 10), (64, 10), (256, 60))  # features and classes
AGES = {"young": 0, "full": 50_000}
ROWS, FEW_ROWS = 5000, 1500


def run(folder):
    with tempfile.TemporaryDirectory() as scratch:
        parts = _shapes(), _real_streams(folder), daemon_speed.measure(Path(scratch))
        tables.show(["interface", "ours", "peer", "ratio"], itertools.chain(*parts))


def _classifying(model, xs, labels, least=0.0):
    """The rate; or 0, as soon as it is certain to be under `least`."""
    started, patience = time.perf_counter(), len(xs) / least if least else np.inf
    for start in range(0, len(xs), 500):
        for x, label in zip(xs[start : start + 500], labels[start : start + 500], strict=False):
            model.predict_proba_one(x)
            model.learn_one(x, label)
        if time.perf_counter() - started > patience:
            return 0.0
    return len(xs) / (time.perf_counter() - started)


def _detecting(model, xs):
    def work():
        for x in xs:
            model.score_one(x)
            model.learn_one(x)

    return len(xs) / tables.seconds(work)


def _forests(xs, labels):
    amf = _classifying(forest.AMFClassifier(seed=0), xs, labels)
    return max((amf, "AMF"), (_classifying(forest.ARFClassifier(seed=0), xs, labels, amf), "ARF"))


def _batched(model, frame, xs, labels, shape):
    series = pd.Series(labels)
    calls = {
        "learn_many": (
            lambda: model.learn_many(frame, series),
            lambda: list(map(model.learn_one, xs, labels, strict=False)),
        ),
        "predict_proba_many": (lambda: model.predict_proba_many(frame), lambda: list(map(model.predict_proba_one, xs))),
    }
    for name, pair in calls.items():
        yield tables.race(
            f"{name}, {shape}", *(len(xs) / tables.median_seconds(call) for call in pair), "one at a time"
        )


def _shapes():
    _classifying(GRBFClassifier(), [{"a": 1.0}], ["a"])
    for features, classes in SHAPES:
        rows, names, labels = workloads.stream(ROWS + max(AGES.values()), features, classes)
        frame, series, shape = pd.DataFrame(rows, columns=names), pd.Series(labels), f"D = {features}, K = {classes}"
        xs = frame[:ROWS].to_dict("records")
        forests = _forests(xs, labels)
        trees = _detecting(preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0), xs), "HalfSpaceTrees"
        for age, count in AGES.items():
            model, detector, past = GRBFClassifier(), GRBFDetector(), slice(ROWS, ROWS + count)
            model.learn_many(frame[past], series[past])
            detector.learn_many(frame[past])
            yield tables.race(f"predict + learn, {shape}, {age}", _classifying(model, xs, labels), *forests)
            yield tables.race(f"score + learn, D = {features}, {age}", _detecting(detector, xs), *trees)
        yield from _batched(model, frame[:ROWS], xs, labels[:ROWS], shape)


def _real_streams(folder):
    for title, rows in (("real streams", None), (f"real streams' first {FEW_ROWS:,} rows", FEW_ROWS)):
        ratios = {}
        for stream in streams.labelled(folder):
            xs, labels = stream.samples()[:rows], stream.labels.tolist()[:rows]
            ratios[stream.name] = _classifying(GRBFClassifier(), xs, labels) / _forests(xs, labels)[0]
        name, peer = f"predict + learn, {len(ratios)} {title}: geometric mean", "the faster of AMF and ARF"
        yield [name, "", peer, f"{tables.geometric_mean(list(ratios.values())):.2f}"]
        for which, pick in (("least", min), ("most", max)):
            yield [f"the {which}: {pick(ratios, key=ratios.get)}", "", peer, f"{pick(ratios.values()):.2f}"]
