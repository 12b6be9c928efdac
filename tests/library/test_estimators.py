"""The estimators, as River's users meet them."""

import math
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import anomaly, checks, datasets, evaluate, metrics, preprocessing

from grbf_stream import GRBFClassifier, GRBFDetector, InputError, LimitError, threads
from plant import blobs, healthy, names


def samples(rows):
    return [dict(zip(names(rows.shape[1]), row, strict=True)) for row in rows.tolist()]


def accuracy(model, xs, labels):
    right = 0
    for x, label in zip(xs, labels, strict=True):
        right += model.predict_one(x) == label
        model.learn_one(x, label)
    return right / len(labels)


@pytest.mark.parametrize("rule", ["auto", "published"])
@pytest.mark.parametrize("kind", [GRBFClassifier, GRBFDetector])
def test_rivers_checks(kind, rule, monkeypatch):
    monkeypatch.setattr(datasets, "CreditCard", datasets.Shuttle)  # which needs no download
    checks.check_estimator(kind(rule=rule))


def test_pipelines_and_filters():
    pipeline = preprocessing.StandardScaler() | GRBFClassifier()
    assert evaluate.progressive_val_score(datasets.Phishing(), pipeline, metrics.Accuracy(), delay=5).get() > 0.85
    guard = anomaly.QuantileFilter(GRBFDetector(), q=0.99)
    for x in samples(healthy(1000)):
        guard.learn_one(x)
    assert guard.classify(guard.score_one(dict.fromkeys(names(8), 9.0)))


def test_units_offsets_and_order_change_nothing_much():
    xs, labels = zip(*datasets.ImageSegments(), strict=True)
    frame = pd.DataFrame(xs)
    rescaled = frame * np.geomspace(1e-9, 1e9, frame.shape[1]) + 1e3 * frame.std() * np.geomspace(
        1e-9, 1e9, frame.shape[1]
    )
    renamed = frame.set_axis(np.random.default_rng(0).permutation(frame.shape[1]), axis=1)
    plain = accuracy(GRBFClassifier(), xs, labels)
    for changed in (rescaled, renamed):
        assert accuracy(GRBFClassifier(), changed.to_dict("records"), labels) == pytest.approx(plain, abs=0.006)


def test_text_booleans_and_none():
    random = np.random.default_rng(0)
    colours, switches = random.choice(["red", "green", "blue"], 1500).tolist(), (random.random(1500) < 0.5).tolist()
    xs = [
        {"colour": c, "on": s, "noise": random.normal() if random.random() < 0.9 else None}
        for c, s in zip(colours, switches, strict=True)
    ]
    labels, model, batched = (
        [f"{c} {s}" for c, s in zip(colours, switches, strict=True)],
        GRBFClassifier(),
        GRBFClassifier(),
    )
    accuracy(model, xs[:500], labels[:500])
    batched.learn_many(pd.DataFrame(xs[:500]), pd.Series(labels[:500]))
    assert batched.predict_many(pd.DataFrame(xs[500:])).tolist() == labels[500:]
    assert accuracy(model, xs[500:], labels[500:]) == 1.0
    assert model.predict_one({"colour": "mauve", "on": True}).endswith("True")


def test_a_late_feature_is_used_and_a_lost_one_is_marginalised():
    rows, labels = blobs(3000, features=6)
    rows[:1000, :5], rows[2000:, 3:] = np.nan, np.nan
    model, xs = GRBFClassifier(), samples(rows + 500.0)
    thirds = [accuracy(model, xs[start : start + 1000], labels[start : start + 1000]) for start in (0, 1000, 2000)]
    assert thirds[0] < 0.9 < 0.97 < thirds[1] and thirds[2] > 0.9


def test_unlabelled_samples_help_where_states_last():
    rows, labels = blobs(6000, classes=4, features=2)
    order = np.argsort(np.array(labels).reshape(-1, 600), axis=1, kind="stable") + np.arange(0, 6000, 600)[:, None]
    rows += np.random.default_rng(1).normal(0, 2, rows.shape)
    pairs, right = [(samples(rows[[i]])[0], labels[i]) for i in order.ravel()], {}
    for is_given in (False, True):
        model, right[is_given] = GRBFClassifier(), 0
        for place, (x, label) in enumerate(pairs):
            right[is_given] += model.predict_one(x) == label
            if place % 20 == 0 or is_given:
                model.learn_one(x, None if place % 20 else label)
    assert right[True] > right[False]


def test_it_does_not_age_or_grow(full):
    def recovery(age):
        rows, labels = blobs(age + 2000, classes=12, features=6)
        model = GRBFClassifier()
        model.learn_many(pd.DataFrame(rows[:age], columns=names(6)), pd.Series(labels[:age]))
        size, fresh = len(pickle.dumps(model)), np.array(labels[age:], object)
        rows = rows[age:].copy()
        rows[:1000:5], fresh[:1000:5] = rows[:1000:5] * 0.2 + 7, "new"
        fresh[1000:] = [f"class {(int(label[6:]) + 1) % 12}" for label in fresh[1000:]]
        xs = samples(rows)
        new_class = np.mean([accuracy(model, [x], [label]) for x, label in zip(xs[:1000], fresh, strict=False)][:200:5])
        return size, new_class, accuracy(model, xs[1000:], fresh[1000:])

    young, grown, old = recovery(3000), recovery(60_000), recovery(1_000_000 if full else 200_000)
    print("size, new class, after drift:", young, old)
    assert old[0] < 1.01 * grown[0]
    assert old[1] > young[1] - 0.06 and old[2] > young[2] - 0.03


@pytest.mark.parametrize("alpha", [0.3, 0.05, 0.01])
def test_the_threshold_rejects_a_share_alpha(alpha):
    detector, xs, below = GRBFDetector(), samples(healthy(12_000)), []
    for place, x in enumerate(xs):
        if place > 4000:
            below.append(detector.log_likelihood_one(x) < detector.threshold(alpha))
        detector.learn_one(x)
    assert np.mean(below) == pytest.approx(alpha, rel=0.4)
    assert detector.threshold(1e-6) < detector.threshold(alpha) < detector.moving_log_likelihood + 5


def test_novelty_has_no_plateau():
    detector = GRBFDetector()
    detector.learn_many(pd.DataFrame(healthy(1000), columns=names(8)))
    scores = [detector.score_one(dict.fromkeys(names(8), 0.0) | {"f0": far}) for far in (3, 10, 1e3, 1e6, 1e30, 1e300)]
    assert scores[0] > 0 and scores[-1] < 1 and np.all(np.diff(scores) > 0)


def test_annealing_on_event_time():
    model = GRBFDetector(anneal="1h")
    for minute, x in enumerate(samples(healthy(100))):
        model.learn_one(x, t=datetime(2024, 1, 1) + timedelta(minutes=minute))
        if minute == 20:
            early = model._density.state.mixture.coupling
    assert early == 25 * model._density.state.mixture.coupling


def test_bad_input_changes_nothing():
    model = GRBFClassifier()
    model.learn_one({"a": 1.0, "b": 2.0}, "x")
    before = pickle.dumps(model)
    with pytest.raises(InputError, match="'b' must be a number"):
        model.learn_one({"a": 1.0, "b": [2], "c": 3.0}, "y")
    with pytest.raises(LimitError, match="1024"):
        model.learn_one(dict.fromkeys(range(2000), 1.0), "y")
    with pytest.raises(LimitError, match="1024"):
        model.learn_many(pd.DataFrame({"c": np.ones(2000)}), pd.Series(range(2000)))
    assert pickle.dumps(model) == before
    for wrong in ({"anneal": "soon"}, {"rule": "mine"}):
        with pytest.raises(InputError):
            GRBFClassifier(**wrong)


VALUES = st.one_of(st.floats(), st.floats(-3, 3), st.none(), st.booleans(), st.sampled_from("abc"))


@given(
    st.lists(
        st.tuples(st.dictionaries(st.sampled_from(names(5)), VALUES), st.sampled_from([None, 0, 1, "c"])),
        min_size=30,
        max_size=120,
    )
)
def test_any_stream_gives_sound_answers(stream):
    model = GRBFClassifier(anneal=20)
    for x, label in stream:
        answer = model.predict_proba_one(x)
        assert not answer or math.isclose(sum(answer.values()), 1.0)
        assert 0 <= model.score_one(x) <= 1
        model.learn_one(x, label)


@given(st.lists(st.integers(1, 599), max_size=6), st.integers(0, 9))
def test_batching_predicting_and_pickling_change_no_answer(cuts, seed):
    rows, labels = blobs(600, seed)
    random = np.random.default_rng(seed)
    rows[random.random(rows.shape) < 0.05], rows[:200, 3] = np.nan, np.nan
    labels = [label if random.random() < 0.7 else None for label in labels]
    single, batched, frame = GRBFClassifier(), GRBFClassifier(), pd.DataFrame(rows, columns=names(4))
    for x, label in zip(samples(rows), labels, strict=True):
        single.predict_proba_one(x)
        single.learn_one(x, label)
    for part in np.split(np.arange(600), sorted(cuts)):
        batched.learn_many(frame.iloc[part], pd.Series(labels, dtype=object).iloc[part])
        batched = pickle.loads(pickle.dumps(batched))
    assert batched.predict_proba_many(frame).equals(single.predict_proba_many(frame))
    assert batched.score_many(frame).tolist() == [single.score_one(x) for x in samples(rows)]


def test_arrays_and_pandas_gaps():
    rows, labels = blobs(300)
    model = GRBFClassifier()
    model.learn_many(rows, np.array(labels))
    model.learn_many(rows[:2], pd.Series([pd.NA, pd.NA], dtype="Int64"))
    model.learn_one({0: 1.0, 1: pd.NA}, pd.NA)
    assert sorted(model.predict_proba_many(rows).columns) == sorted(set(labels))
    with pytest.raises(InputError, match="dict of features"):
        model.learn_one(rows[0, :2], "x")


@pytest.mark.parametrize("classes", [18, 70])
def test_batching_changes_no_answer_as_many_classes_appear(classes):
    rows, labels = blobs(600, classes=classes)
    frame, together, apart = pd.DataFrame(rows), GRBFClassifier(), GRBFClassifier()
    together.learn_many(frame, labels)
    for x, label in zip(frame.to_dict("records"), labels, strict=True):
        apart.learn_one(x, label)
    assert together.predict_proba_many(frame).equals(apart.predict_proba_many(frame))


def test_copying_between_a_prediction_and_its_label_changes_nothing():
    rows, labels = blobs(200)
    plain, copied = GRBFClassifier(), GRBFClassifier()
    for x, label in zip(pd.DataFrame(rows).to_dict("records"), labels, strict=True):
        assert plain.predict_proba_one(x) == copied.predict_proba_one(x)
        pickle.dumps(copied)
        copied, original = copied.clone(include_attributes=True), copied
        for model in (plain, copied, original):
            model.learn_one(x, label)
        assert plain.predict_proba_one(x) == original.predict_proba_one(x)


def test_a_thread_can_learn_after_the_main_one_has_ended():
    script = """
import threading, numpy
from grbf_stream import GRBFClassifier
def learn():
    model.learn_many(numpy.eye(200)[:, :3], [0, 1] * 100)
    threading.main_thread().join()
    model.learn_many(numpy.eye(200)[:, :3], [2] * 200)
    print(len(model.predict_proba_one({0: 1.0})))
model = GRBFClassifier()
threading.Thread(target=learn).start()
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "3\n"


def test_a_job_runs_once_where_no_thread_can_start(monkeypatch):
    pool, runs = ThreadPoolExecutor(2), []
    busy = pool.submit((gate := threading.Event()).wait)
    monkeypatch.setattr(threads, "_pool", lambda *_: pool)
    monkeypatch.setattr(threading.Thread, "start", Mock(side_effect=RuntimeError("can't start new thread")))
    try:
        assert threads.start(lambda: runs.append(1) or "done").result(10) == "done"
    finally:
        gate.set(), busy.result(), pool.shutdown()
    assert runs == [1]
