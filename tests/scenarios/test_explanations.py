"""What an alert says: which feature, its reading, and its range."""

import itertools

import numpy as np
import pytest

from grbf_stream.monitor import explanation
from grbf_stream.monitor.views import FIRST, LEVEL_FAST, LEVEL_NOW, RELATION
from grbf_wire.settings import FeatureSettings
from plant import START, healthy, replay, samples

SEEDS = pytest.mark.parametrize("seed", range(5))


@SEEDS
def test_the_feature_that_is_worst_now_comes_first_and_the_earliest_is_told(seed):
    rows = healthy(4000, seed)
    rows[3000:, 5] += 5
    rows[3200:, [0, 2, 3]] += 5
    rows[3300:, 1] += np.linspace(0, 30, 700)
    last = replay(rows).events[-1]
    assert (last.findings[0].feature, last.first) == ("f1", "f5") and "f5 moved first" in last.message
    assert last.findings[0].value == pytest.approx(rows[last.sample - 1, 1], abs=3) and last.sample > 3600


@SEEDS
@pytest.mark.parametrize("faulty", range(3))
def test_of_sensors_that_follow_one_another_the_one_that_left_its_range_is_blamed(seed, faulty):
    random = np.random.default_rng(seed)
    rows = random.uniform(-1.7, 1.7, (3100, 1)) + random.standard_t(3, (3100, 3)) * [0.02, 0.05, 0.1]
    rows[3000:, faulty] += 3
    events = [alert for alert in replay(rows).events if alert.sample > 3000]
    assert events[-1].findings[0].feature == f"f{faulty}"


@SEEDS
def test_an_on_off_signal_is_expected_between_off_and_on(seed):
    rows = healthy(4000, seed)
    rows[:, 0] = np.arange(4000) // 100 % 2
    rows[:, 1] += 20 * rows[:, 0]
    rows[3000:, 1] += 50
    ranges = [each for alert in replay(rows).events for each in alert.findings if each.feature == "f0"]
    rows[3000:, 0] += 5
    ranges += [each for alert in replay(rows).events for each in alert.findings if each.feature == "f0"]
    assert ranges and all(0 <= each.low <= each.high <= 1.001 for each in ranges if each.measure == "value")


@pytest.mark.parametrize("kind", ["normal", "autocorrelated", "switching"])
def test_a_range_holds_about_99_in_100_healthy_readings(kind):
    rows, held = healthy(6400, 1, kind), []
    engine = replay(rows[:6000], START + np.arange(6000.0)).engine
    monitor = engine.streams["key"].model._monitor.state
    for number in range(6000, 6400):
        engine.apply(samples("key", rows[number : number + 1], number))
        for j, chart in itertools.product(range(8), (LEVEL_NOW, LEVEL_FAST, FIRST[RELATION])):
            finding = explanation._finding(monitor, monitor.baseline, j, chart)
            held.append(finding.low <= finding.value <= finding.high)
    assert 0.975 < np.mean(held) < 0.9999


def test_an_open_alerts_reading_follows_the_sensor():
    rows = healthy(5000)
    rows[3000:, 1] += np.where(np.arange(2000) < 20, 20, 5)
    rows[3000:, 2] += np.linspace(6, 90, 2000)
    events = replay(rows, features_settings={"f2": FeatureSettings(max=5, ignore=True)}).events
    last = {alert.kind: alert.findings[0].value for alert in events}
    assert last["novel"] < 10 and last["limit"] > 45 and len(events) < 20


def test_a_fault_that_keeps_spreading_does_not_flood():
    rows = healthy(6000, features=40)
    rows[3000:] += 8 * np.sin(np.arange(3000)[:, None] / np.linspace(20, 60, 40))
    events = replay(rows).events
    assert len({alert.id for alert in events if not alert.provisional}) == 1 and len(events) < 150
