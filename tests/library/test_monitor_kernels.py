"""The monitor's kernels against plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import twins
from grbf_stream.monitor import evidence
from grbf_stream.monitor.views import FAST, LEVEL, LEVEL_FAST, RELATION
from plant import START, healthy, replay, samples


def monitor_of(engine):
    return engine.streams["key"].model._monitor.state


def test_the_evidence_is_an_even_draw_of_whole_windows():
    rows = healthy(20_000, features=3)
    kept = monitor_of(replay(rows).engine).evidence.rows
    places = np.array([np.flatnonzero(rows[:, 0] == value)[0] for value in kept[:, 0]]).reshape(-1, evidence.WINDOW)
    assert (np.diff(places) == 1).all() and np.array_equal(kept, rows[places.ravel()])
    assert np.histogram(places, 4, (0, 20_000))[0].min() > 0.5 * places.size / 4


@pytest.mark.parametrize("features", [3, 21])
def test_relations_and_charts_follow_their_twins(features):
    rows = healthy(3030, 1, "switching", features)
    engine, checked = replay(rows[:3000], START + np.arange(3000.0)).engine, 0
    baseline, order = monitor_of(engine).baseline, [int(name[1:]) for name in engine.streams["key"].model.columns.names]
    for number in range(3000, 3030):
        before = baseline.copy()
        engine.apply(samples("key", rows[number : number + 1], number))
        z = (rows[number, order] - before.scaler.origin[:features]) * before.scaler.per_unit[:features]
        winner, residuals, variances = twins.given_the_others(before.regimes, z)
        scores = residuals / np.sqrt(variances + before.resolution[:features] ** 2)
        level, average = z - before.operating[LEVEL, :features], before.charts.average[LEVEL_FAST, :features]
        if baseline.refreshed != before.refreshed:
            continue
        assert baseline.regimes.winner == winner
        assert_allclose(baseline.views[RELATION, :features], scores - before.operating[RELATION, :features], atol=2e-3)
        assert_allclose(baseline.charts.average[LEVEL_FAST, :features], average + FAST * (level - average), atol=1e-4)
        checked += before.regimes.count > 1
    assert checked > 25


def test_the_autoregression_finds_a_known_process():
    rows = lfilter([1], [1, -1.5, 0.7], np.random.default_rng(0).normal(size=(8000, 2)), axis=0)
    engine = replay(rows[:7900], START + np.arange(7900.0)).engine
    baseline, steps = monitor_of(engine).baseline, []
    for number in range(7900, 8000):
        engine.apply(samples("key", rows[number : number + 1], number))
        steps.append(baseline.own_step[:2] / baseline.scaler.per_unit[:2])
    assert_allclose(steps, lfilter([1, -1.5, 0.7], [1], rows, axis=0)[7900:], atol=0.25)


@pytest.mark.parametrize("count", [1, 5, 6, 7, 100, 3001])
def test_the_blocks_of_a_life_cover_it_once_in_order(count):
    rows = healthy(500 + count, features=2)
    monitor = monitor_of(replay(rows, warm_up=500).engine)
    (times, sums, counts), scaler = monitor.wear.blocks(), monitor.baseline.scaler
    ends = np.cumsum(counts[:, 0]).astype(int)
    blocks = np.split((rows[500:] - scaler.origin[:2]) * scaler.per_unit[:2], ends[:-1])
    assert ends[-1] == count and (np.diff(times) > 0).all()
    assert_allclose(sums, [block.sum(axis=0) for block in blocks], atol=1e-2)
