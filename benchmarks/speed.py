"""Each interface beside its peer, in one run, at default settings."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from river import anomaly, forest, preprocessing
from vowpalwabbit import Workspace

import streams
import tables
import workloads
from grbf_client import Client
from grbf_service.server import child
from grbf_stream import GRBFClassifier, GRBFDetector

SHAPES = ((4, 2), (16, 10), (64, 10), (256, 60))  # features and classes
AGES = {"young": 0, "full": 50_000}
PEER_ROWS, OUR_ROWS, BATCH_ROWS = 1500, 5000, 1_000_000


def run(folder):
    rows = _library(folder)
    with tempfile.TemporaryDirectory() as scratch:
        rows += _daemon(Path(scratch))
    tables.show(["interface", "ours", "peer", "ratio"], rows)


def _row(name, ours, theirs, peer):
    return [name, f"{ours:,.0f}/s", f"{theirs:,.0f}/s {peer}", f"{ours / theirs:.2f}"]


def _classifying(model, xs, labels):
    def work():
        for x, label in zip(xs, labels, strict=False):
            model.predict_proba_one(x)
            model.learn_one(x, label)

    return len(xs) / tables.seconds(work)


def _detecting(model, xs):
    def work():
        for x in xs:
            model.score_one(x)
            model.learn_one(x)

    return len(xs) / tables.seconds(work)


def _forests(xs, labels):
    """The peers are timed young, when they are fastest."""
    peers = {"AMF": forest.AMFClassifier(seed=0), "ARF": forest.ARFClassifier(seed=0)}
    return max((_classifying(model, xs[:PEER_ROWS], labels), name) for name, model in peers.items())


def _batched(model, frame, xs, labels, shape):
    series = pd.Series(labels)
    calls = {
        "learn_many": (lambda: model.learn_many(frame, series), lambda: list(map(model.learn_one, xs, labels))),
        "predict_proba_many": (lambda: model.predict_proba_many(frame), lambda: list(map(model.predict_proba_one, xs))),
    }
    for name, pair in calls.items():
        yield _row(f"{name}, {shape}", *(len(xs) / tables.seconds(call) for call in pair), "one at a time")


def _library(folder):
    _classifying(GRBFClassifier(), [{"a": 1.0}], ["a"])
    table, ratios = [], {}
    for features, classes in SHAPES:
        rows, names, labels = workloads.stream(OUR_ROWS + max(AGES.values()), features, classes)
        frame, series, shape = pd.DataFrame(rows, columns=names), pd.Series(labels), f"D = {features}, K = {classes}"
        head = frame[:OUR_ROWS]
        xs = head.to_dict("records")
        forests = _forests(xs, labels)
        trees = _detecting(preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0), xs[:PEER_ROWS])
        for age, count in AGES.items():
            model, detector, past = GRBFClassifier(), GRBFDetector(), slice(OUR_ROWS, OUR_ROWS + count)
            model.learn_many(frame[past], series[past])
            detector.learn_many(frame[past])
            table.append(_row(f"predict + learn, {shape}, {age}", _classifying(model, xs, labels), *forests))
            table.append(
                _row(f"score + learn, D = {features}, {age}", _detecting(detector, xs), trees, "HalfSpaceTrees")
            )
        table += _batched(model, head, xs, labels[:OUR_ROWS], shape)
    for stream in streams.labelled(folder):
        xs, labels = stream.samples(), stream.labels.tolist()
        ratios[stream.name] = _classifying(GRBFClassifier(), xs, labels) / _forests(xs, labels)[0]
    print("Times the faster of AMF and ARF:", ", ".join(f"{name} {ratio:.1f}" for name, ratio in ratios.items()))
    least = min(ratios, key=ratios.get)
    summary = f"{tables.geometric_mean(list(ratios.values())):.1f}; least {ratios[least]:.1f} ({least})"
    return [*table, [f"predict + learn, {len(ratios)} real streams", "", "the faster of AMF and ARF", summary]]


def _vowpal_wabbit(scratch, rows, names, labels):
    path, numbers = scratch / "rows.vw", pd.factorize(np.array(labels))[0] + 1
    with path.open("w") as file:
        for row, number in zip(rows.tolist(), numbers, strict=False):
            file.write(f"{number} | " + " ".join(map("{}:{}".format, names, row)) + "\n")
    return len(rows) / tables.seconds(lambda: Workspace(f"--oaa {numbers.max()} -d {path} --quiet").finish())


def _daemon(scratch):
    rows, names, labels = workloads.stream(BATCH_ROWS, 16, 10)
    wabbit, table = _vowpal_wabbit(scratch, rows[:300_000], names, labels), []
    xs = [dict(zip(names, row, strict=True)) for row in rows[:200_000].tolist()]
    sample, rates = {"key": "pump-1", "x": xs[0]}, {}
    with child.serve(scratch / "state") as daemon, Client(daemon.address) as client:

        def rate(count, send):
            return count / tables.seconds(lambda: (send(), client.flush()))

        for name, given in (("labelled", labels), ("unlabelled", None)):
            rates[name] = rate(len(rows), lambda: client.publish_many(name, rows, names, given))  # noqa: B023
            table.append(_row(f"daemon, {name} batches, D = 16", rates[name], wabbit, "Vowpal Wabbit"))
        singles = rate(len(xs), lambda: [client.publish(f"pump-{i % 1000}", x) for i, x in enumerate(xs)])
        table.append(
            _row(
                "daemon, one sample a message, 1,000 new keys",
                singles,
                workloads.bare_receive_rate(sample),
                "bare loop",
            )
        )
        singles = rate(len(xs), lambda: [client.publish(f"pump-{i % 1000}", x) for i, x in enumerate(xs)])
        table.append(_row("the same keys again", singles, workloads.bare_receive_rate(sample), "bare loop"))
        ours = np.quantile(workloads.round_trips(lambda: client.predict("labelled", xs[0]), 20_000), 0.99)
        echo = np.quantile(workloads.bare_round_trips(sample, 20_000), 0.99)
        table.append(
            [
                "predict, 99th percentile (lower is better)",
                f"{1e6 * ours:.0f} µs",
                f"{1e6 * echo:.0f} µs echo",
                f"{ours / echo:.2f}",
            ]
        )
    for name, extra in (("labelled", {"label": labels}), ("unlabelled", {})):
        pd.DataFrame(rows, columns=names).assign(**extra).to_csv(scratch / "rows.csv", index=False)
        command = [sys.executable, "-m", "grbf_service", "replay", scratch / "rows.csv"]
        seconds = tables.seconds(lambda: subprocess.run(command, check=True, capture_output=True))  # noqa: B023
        table.append(_row(f"replay, a million {name} rows, start included", len(rows) / seconds, rates[name], "daemon"))
    return [*table, _long_replay(scratch, rates["unlabelled"])]


def _long_replay(scratch, daemon_rate):
    """The million unlabelled rows, and ten times as many, for the peak memory of each."""
    header, body = (scratch / "rows.csv").read_bytes().split(b"\n", 1)
    with (scratch / "long.csv").open("wb") as file:
        file.writelines([header, b"\n", *[body] * 10])
    peaks = []
    for name in ("rows.csv", "long.csv"):
        started, peak = time.perf_counter(), 0
        command = [sys.executable, "-m", "grbf_service", "replay", scratch / name]
        with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                peak = max(peak, process.memory_info().rss)
                time.sleep(0.05)
        assert process.returncode == 0
        peaks.append(peak >> 20)
    name = f"replay, ten million unlabelled rows, in {peaks[1]} MiB (one million: {peaks[0]} MiB)"
    return _row(name, 10 * BATCH_ROWS / (time.perf_counter() - started), daemon_rate, "daemon")
