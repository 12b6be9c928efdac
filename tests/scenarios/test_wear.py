"""How far a machine is from its baseline, how fast it moves, and when it will reach a limit."""

import numpy as np
import pytest

from grbf_wire.settings import FeatureSettings
from plant import START, Machine, grbf, healthy, metric, names, replay

SEEDS = pytest.mark.parametrize("seed", range(5))
DAY = 86400


@SEEDS
def test_a_ramp_has_its_distance_start_rate_and_time_left(seed):
    rows, hours = 50 + 2 * healthy(3000, seed), np.arange(3000.0)
    rows[:, 3] += np.maximum(hours - 2000, 0) / 100
    status = replay(rows, START + 3600 * hours, warm_up=500, features_settings={"f3": FeatureSettings(max=70)}).status
    worn, *others = status.wear
    assert (worn.feature, worn.limit, worn.forecast) == ("f3", 70, status.forecast)
    assert [worn.baseline, worn.level, worn.distance] == pytest.approx([50, 60, 5], abs=0.7)
    assert worn.rate == pytest.approx(0.24, rel=0.25)
    assert (worn.since - START) / 3600 == pytest.approx(2000, abs=300)
    assert status.forecast.earliest <= status.forecast.likeliest == pytest.approx(3600 * 1000, rel=0.3)
    assert all(each.rate is None and each.since is None for each in others)


@pytest.mark.parametrize("moved", [2, 3, 6])
def test_the_interval_for_a_straight_ramp_usually_holds(moved):
    held = 0
    for seed in range(20):
        rows = healthy(5200, seed)
        rows[2200:, 1] += np.linspace(0, moved, 3000)
        forecast = replay(rows, features_settings={"f1": FeatureSettings(max=15)}).status.forecast
        held += forecast.earliest <= 3000 * (15 - moved) / moved <= (forecast.latest or np.inf)
    assert held >= 13


@SEEDS
def test_a_fault_that_came_and_went_is_no_wear(seed):
    rows = healthy(3200, seed)
    rows[2200:3000, 1] += 70
    assert all(abs(each.distance) < 1 and each.rate is None for each in replay(rows).status.wear)


def test_a_taught_fault_that_came_and_went_gives_no_forecast(client, key):
    pump = Machine(client, key, 3)
    client.label("wear", alert=pump.fault(f1=6).id), client.reanneal(key, keep_faults=True)
    pump.run(2300), pump.fault(f1=6)
    assert client.status(key).forecast is None


@SEEDS
@pytest.mark.parametrize("kind", ["normal", "log-normal", "autocorrelated", "switching", "step"])
def test_where_there_is_no_trend_it_says_so(seed, kind):
    rows = healthy(20_000, seed, kind)
    rows[9000:, 0] += 4 * (kind == "step")
    status = replay(rows, features_settings={"*": FeatureSettings(max=1e4)}).status
    assert len(status.wear) == 8 and status.forecast is None and not any(each.rate for each in status.wear)


def test_a_twins_failure_is_a_limit_and_the_fleet_is_ranked_by_it(client, daemon, key):
    def live(name, seed, life, age):
        rows = healthy(age, seed)
        rows[:, [1, 4]] += np.outer(np.exp(5 * (np.arange(age) / life - 1)), [12, -8])
        client.publish_many(f"{key}-{name}", rows, names(8), ts=START + DAY * np.arange(age))

    client.configure(f"{key}-*", warm_up=100)
    for seed, (name, life, age) in enumerate([("new", 9000, 300), ("mid", 900, 750), ("old", 800, 750)]):
        live(name, seed, life, age)
    live("failed", 3, 700, 700)
    client.label("seizure", key=f"{key}-failed", samples=(681, 700), also=f"{key}-*")
    client.delete(f"{key}-failed")
    old, mid, new = client.statuses(f"{key}-*")
    assert [old.key, mid.key, new.forecast] == [f"{key}-old", f"{key}-mid", None]
    for status, left in ((old, 50), (mid, 150)):
        assert status.forecast.limit == "seizure" and status.forecast.earliest < left * DAY < status.forecast.latest
    assert "reaches seizure in" in grbf("status", old.key, "--port", daemon.port)
    assert "no trend" in grbf("status", new.key, "--port", daemon.port)
    assert metric(daemon, "grbf_key_time_left_seconds", key=old.key, estimate="likeliest") == old.forecast.likeliest


@pytest.mark.parametrize("how", ["accept", "name"])
def test_a_standing_change_is_listed_until_it_is_accepted_or_named(client, daemon, key, how):
    pump = Machine(client, key, warm=False, interval=600)
    pump.run(2200)
    (alert,) = pump.run(600, f2=6)
    assert alert.standing and [each.feature for each in client.status(key).standing] == ["f2"]
    assert metric(daemon, "grbf_key_standing_changes", key=key) == 1
    assert "standing change" in grbf("status", key, "--port", daemon.port)
    client.accept(key) if how == "accept" else client.label("new sensor", alert=alert.id)
    assert not client.status(key).standing
    client.undo()
    assert client.status(key).standing
