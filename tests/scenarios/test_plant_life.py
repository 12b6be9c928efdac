"""What shows only over time, and sensors that are not plain gauges. At default settings, but for the warm-up."""

import numpy as np
import pytest
from scipy.signal import lfilter

from grbf_service.engine import messages
from grbf_service.engine.status import status_of
from grbf_stream.rows import batch
from grbf_wire.settings import FeatureSettings
from plant import START, WARM_UP, blamed, daily_cycle, healthy, names, replay, samples

SEEDS = pytest.mark.parametrize("seed", range(5))
DAY = 1440  # samples, at one a minute


def minutes(count):
    return START + 60.0 * np.arange(count)


@SEEDS
@pytest.mark.parametrize("fault", ["night at noon", "out of phase", "on/off gains"])
def test_the_time_of_day_is_heeded(seed, fault):
    rows, times = daily_cycle(14, seed)
    noon, before = 10 * DAY + 720, rows.copy()
    if fault == "night at noon":
        rows[noon : noon + 180] = before[noon - 720 : noon - 540]
    elif fault == "out of phase":
        rows[noon:] = before[noon - 720 : -720]
    else:
        rows[noon:, 0] += 5
    alert = replay(rows, times, warm_up="7d").opened[0]
    assert noon < alert.opened_sample <= noon + 60
    finding = alert.findings[0]
    usual = before[alert.opened_sample - 1 :: -DAY, int(finding.feature[1:])].mean()
    assert finding.low - 1 < usual < finding.high + 1 and not finding.low < finding.value < finding.high


@SEEDS
def test_a_cycle_that_stops_alerts(seed):
    rows, places = healthy(9000, seed), np.arange(9000)
    rows[:, seed] += 4 * np.sin(2 * np.pi * places / 120) * (places < 6000)
    alert = replay(rows, minutes(9000)).opened[0]
    assert 6000 < alert.opened_sample <= 6360 and f"f{seed}" in blamed(alert)


@SEEDS
def test_a_stream_that_loses_its_order_alerts(seed):
    rows = healthy(7000, seed, "autocorrelated")
    rows[5000:] = np.random.default_rng(seed).permutation(rows[5000:])
    assert 5000 < replay(rows).opened[0].opened_sample <= 5030


@SEEDS
@pytest.mark.parametrize("factor", [3, 0.1])
def test_a_change_of_spread_is_called_so(seed, factor):
    rows = healthy(6000, seed)
    rows[4000:, seed] *= factor
    outcome = replay(rows)
    finding = outcome.events[-1].findings[0]
    assert 4000 < outcome.opened[0].opened_sample <= 4200 and outcome.alerting[4300:].mean() > 0.95
    assert (finding.feature, finding.measure) == (f"f{seed}", "spread") and "spread" in outcome.events[-1].message
    assert finding.value > finding.high if factor > 1 else finding.value < finding.low


@SEEDS
def test_a_week_with_morning_start_ups_is_quiet_the_second_time(seed):
    rows, minute = healthy(7 * DAY, seed), np.arange(7 * DAY) % DAY
    rows[:, :3] += np.outer((minute >= 360) & (minute < 1080), [8, 5, -6])
    rows[:, 1:5] += np.outer(np.exp((minute - 360) % DAY / -3), [15, 20, -12, 9])
    assert not replay(np.vstack([rows, rows]), minutes(14 * DAY), warm_up="7d").opened


@SEEDS
@pytest.mark.parametrize("total", ["energy", "starts"])
@pytest.mark.parametrize("factor", [5, 0.2])
def test_a_counter_is_watched_by_its_rate(seed, total, factor):
    rows, random = healthy(12_000, seed), np.random.default_rng(seed)
    rates = np.where(np.arange(12_000) < 11_000, 1.0, factor)
    rises = rates * (10 + random.normal(size=12_000)) if total == "energy" else random.poisson(4 * rates)
    rows[:, 0] = np.cumsum(rises) % 32_768
    rows[9000:, 0] = np.cumsum(rises[9000:])
    outcome = replay(rows)
    alert = outcome.opened[0]
    assert 11_000 < alert.opened_sample <= 11_100
    assert (alert.findings[0].feature, alert.findings[0].measure) == ("f0", "rate")


@SEEDS
def test_a_constant_that_leaps_is_graver_than_one_that_steps(seed):
    def alert_for(value):
        rows = healthy(3100, seed)
        rows[:, seed] = 50.0
        rows[3000:3005, seed] = value
        (alert,) = replay(rows).opened
        return alert.opened_sample, alert.severity

    assert alert_for(50_000) == (3001, "critical") and alert_for(51)[1] == "warning"


@pytest.mark.parametrize("features", [1, 2, 8])
@pytest.mark.parametrize("column", ["noise", "bursts"])
def test_noise_and_rare_bursts_keep_to_the_budget(features, column, full):
    count, seeds, false_alerts = 1_000_000 if full else 400_000, 5, 0
    for seed in range(seeds):
        rows, random = healthy(count, seed, features=features), np.random.default_rng(seed + 9)
        if column == "bursts":
            rows[:, 0] = lfilter(np.ones(4), 1, random.random(count) < 0.003) * random.uniform(5, 15, count)
        false_alerts += len(replay(rows).opened)
    assert false_alerts <= 2 * seeds * count / 604_800


@SEEDS
def test_a_range_on_plain_noise_holds_the_mean(seed):
    rows = 20 + np.random.default_rng(seed).normal(size=(9000, 1 + seed))
    for number, start in enumerate(range(3000, 9000, 1000)):
        rows[start : start + 300, 0] += (2, -3, 9)[number % 3]
    findings = [alert.findings[0] for alert in replay(rows).events if not alert.provisional]
    assert len(findings) >= 12 and all(each.low < 20 < each.high for each in findings if each.measure == "value")


@SEEDS
def test_a_larger_fault_on_a_shifted_feature_pages_again(seed):
    rows = healthy(6000, seed)
    rows[3000:, seed] += 4
    rows[5000:, seed] += 6
    outcome = replay(rows[:5000])
    engine = outcome.engine
    engine.apply(messages.Acknowledge("key", outcome.opened[0].id))
    engine.apply(samples("key", rows[5000:], 5000))
    assert 5000 < next(alert for alert in engine.take_events() if alert.pages).sample <= 5010


@SEEDS
def test_each_fault_beside_an_acknowledged_alert_pages(seed):
    rows = healthy(9000, seed)
    rows[3000:, 7] += 5
    outcome = replay(rows[:4000])
    engine = outcome.engine
    for start in (4500, 5500, 6500):
        rows[start : start + 200, seed] += 6
        engine.apply(messages.Acknowledge("key", outcome.opened[0].id))
        engine.apply(samples("key", rows[start - 500 : start + 500], start - 500))
        page = next(alert for alert in engine.take_events() if alert.pages)
        assert start < page.sample <= start + 10 and f"f{seed}" in blamed(page)


@SEEDS
def test_a_blank_sensor_is_missing_and_the_rest_stay_watched(seed):
    rows = healthy(6000, seed) + 50
    rows[3000:5500, seed] = np.nan
    rows[5000:5200, 7] += 5
    outcome = replay(rows)
    assert [(alert.kind, blamed(alert)) for alert in outcome.opened] == [("missing", {f"f{seed}"}), ("novel", {"f7"})]
    assert outcome.opened[0].opened_sample <= 3100 and outcome.opened[1].opened_sample <= 5010
    assert not outcome.alerting[5510:].any()


def test_renamed_sensors_are_missing_and_nothing_else():
    rows = healthy(7000)
    engine = replay(rows[:3000]).engine
    engine.apply(messages.Samples("key", [name.upper() for name in names(8)], rows[3000:].tobytes(), None))
    (alert,) = engine.take_events()
    assert (alert.kind, blamed(alert)) == ("missing", set(names(8)))


@SEEDS
@pytest.mark.parametrize("how", ["seldom", "late"])
def test_a_feature_is_watched_after_a_warm_up_of_its_own(seed, how):
    rows, places = healthy(30_000, seed), np.arange(30_000)
    rows[29_000:, seed] += 6
    rows[places % 10 > 0 if how == "seldom" else places < 5000, seed] = np.nan
    (alert,) = replay(rows).opened
    assert 29_000 < alert.opened_sample <= 29_100 and blamed(alert) == {f"f{seed}"}


@SEEDS
def test_a_sensor_that_rests_at_zero_is_stuck_at_another_value(seed):
    rows, minute = healthy(10 * DAY, seed), np.arange(10 * DAY) % DAY
    rows[:, 0] = np.where((minute > 420) & (minute < 1140), 300 + 20 * rows[:, 0], 0.0)
    frozen = 9 * DAY + 600
    rows[frozen:, 0] = rows[frozen, 0]
    (alert,) = replay(rows, minutes(len(rows)), warm_up="7d").opened
    assert (alert.kind, blamed(alert)) == ("stuck", {"f0"}) and frozen < alert.opened_sample <= frozen + 30


@SEEDS
@pytest.mark.parametrize("every", [1, 100])
def test_a_healthy_label_does_not_hide_a_fault(seed, every):
    rows = healthy(12_000, seed)
    rows[4000:, seed] += 5
    outcome = replay(rows, labels=[None if place % every else "running" for place in range(12_000)])
    assert len(outcome.opened) == 1 and np.array_equal(outcome.alerting, replay(rows).alerting)
    assert outcome.alerting[4010:].all()


@SEEDS
def test_a_bearings_level_rises_by_a_fifth(seed):
    """Four amplitudes, ten minutes apart, that wander by a few per cent."""
    wander = healthy(500, seed, "autocorrelated", 4)
    rows = [0.06, 0.075, 0.083, 0.044] * (1 + 0.015 * wander + 0.015 * healthy(500, seed + 9, features=4))
    rows[350:, 2] *= 1.2
    (alert,) = replay(rows, START + 600.0 * np.arange(500), warm_up="2d").opened
    assert 350 < alert.opened_sample <= 362 and alert.findings[0].feature == "f2"


@SEEDS
def test_stray_stamps_do_not_end_the_warm_up(seed):
    times, random = START + np.arange(3000.0), np.random.default_rng(seed)
    times[random.choice(600, 6, replace=False)] = random.choice([0, 4.07e9], 6)
    outcome = replay(healthy(3000, seed), times, warm_up="7d")
    assert outcome.status.progress == pytest.approx(3000 / 604_800, rel=0.05)


@SEEDS
def test_a_year_of_seasons_is_quiet_and_a_bias_after_it_is_not(seed):
    days, random = np.arange(380 * 144) / 144, np.random.default_rng(seed)
    weather = lfilter([(1 - 0.997**2) ** 0.5], [1, -0.997], random.normal(size=len(days)))
    ambient = 10 * np.sin(2 * np.pi * (days / 365 + seed / 5)) + 4 * np.sin(2 * np.pi * days) + 3 * weather
    load = 0.5 * np.sin(2 * np.pi * (days - 0.1)) + lfilter([0.2], [1, -0.98], random.normal(size=len(days)))
    effects = np.column_stack([ambient, load]) @ [[1, 0, 0.9, 0.8, 0.6, 1], [0, 10, 4, 6, 3, 1]]
    rows = effects + 0.3 * healthy(len(days), seed, features=6)
    rows[(biased := 372 * 144) :, 2 + seed % 4] += 4
    outcome = replay(rows, START + 86400 * days, warm_up="7d")
    assert outcome.alerting[7 * 144 : biased].mean() < 0.03
    assert any(biased < alert.opened_sample < biased + 12 for alert in outcome.opened)


@SEEDS
def test_a_step_that_stays_becomes_a_standing_change_until_it_goes(seed):
    rows = healthy(42 * DAY, seed)
    rows[8 * DAY : 40 * DAY, seed] += 5
    rows[30 * DAY : 30 * DAY + 100, 7] += 5
    outcome = replay(rows[: 39 * DAY], minutes(39 * DAY), warm_up="7d")
    step, other = outcome.opened
    closed = next(alert for alert in outcome.events if alert.id == step.id and not alert.is_open)
    assert closed.standing and 1.5 * DAY <= closed.sample - step.opened_sample <= 4 * DAY and blamed(other) == {"f7"}
    assert [(each.feature, each.alert) for each in outcome.status.standing] == [(f"f{seed}", step.id)]
    assert outcome.scores[closed.sample :, batch.STANDING].all()
    engine = outcome.engine
    engine.apply(messages.Samples("key", None, rows[39 * DAY :].tobytes(), minutes(42 * DAY)[39 * DAY :].tobytes()))
    assert not status_of(engine.streams["key"]).standing and not engine.take_events()


@SEEDS
@pytest.mark.parametrize("interval", [600, 3600])
def test_a_season_that_steady_features_share_is_quiet_and_one_features_creep_is_not(seed, interval):
    times = START + np.arange(0.0, 400 * 86400, interval)
    years, loadings = (times - START) / (365 * 86400), np.random.default_rng(seed).uniform(1.5, 4, 8)
    rows = healthy(len(times), seed) + np.outer(np.sin(2 * np.pi * years), loadings)
    rows[years > 1.05, seed] += 6
    alerting = replay(rows, times, warm_up="7d").alerting
    assert alerting[years < 1.05].mean() < 0.03 and alerting[years > 1.05][:24].any()
    rows = healthy(len(times), seed) + np.outer(np.sin(2 * np.pi * years), loadings * (np.arange(8) == seed))
    assert replay(rows, times, warm_up="7d").opened


@SEEDS
def test_wear_in_many_features_of_a_young_key_alerts(seed):
    rows = healthy(200, seed, features=14) + 7 * np.exp((np.arange(200)[:, None] - 200) / 50)
    assert replay(rows, START + 86400.0 * np.arange(200), warm_up=30).alerting[-15:].all()


@SEEDS
def test_no_change_stands_without_an_alert_and_a_repair_raises_none(seed):
    rows = healthy(7000, seed, "autocorrelated")
    rows[3000:, 1] += 4
    outcome = replay(rows, START + 600.0 * np.arange(7000), warm_up="7d")
    assert bool(outcome.scores[-1, batch.STANDING]) == bool(outcome.status.standing)
    rows = healthy(1200, seed)
    rows[240:960, 3] += 5
    outcome = replay(rows, START + 3600.0 * np.arange(1200), warm_up="7d")
    assert len(outcome.opened) == 1 and not outcome.status.standing


def test_the_alert_of_a_feature_that_is_seldom_sent_lasts_as_long_as_its_fault():
    rows = healthy(260_000, 3, features=4)
    rows[np.arange(260_000) % 100 > 0, 1] = np.nan
    rows[255_000:, 1] += 7
    assert replay(rows).alerting[255_300:].all()


@SEEDS
def test_a_counter_that_seldom_rises_is_watched_too(seed):
    rows, chances = healthy(7000, seed, features=4), np.where(np.arange(7000) < 6000, 0.12, 0.6)
    rows[:, 3] = np.cumsum(np.random.default_rng(seed).random(7000) < chances)
    assert 6000 < replay(rows).opened[0].opened_sample <= 6100


@SEEDS
def test_a_fault_that_keeps_worsening_stays_an_alert(seed):
    rows = healthy(20 * DAY, seed)
    rows[8 * DAY :, seed] += np.linspace(4, 16, 12 * DAY)
    assert replay(rows, minutes(len(rows)), warm_up="7d").alerting[8 * DAY + 20 :].all()


def test_a_hard_limit_alerts_even_in_the_warm_up_and_an_ignored_feature_never_does():
    rows = healthy(5000)
    rows[100, 0] = 6.5
    rows[3000:, 1] = np.where(np.arange(2000) < 1000, 1e6, np.nan)
    settings = {"f0": FeatureSettings(min=-6, max=6), "f1": FeatureSettings(ignore=True)}
    outcome = replay(rows, features_settings=settings)
    (alert,) = outcome.opened
    assert (alert.kind, alert.opened_sample, alert.pages) == ("limit", 101, True)
    assert alert.message == "f0 reads 6.5, above its max of 6" and outcome.status.unwatched == ["f1"]


def test_provisional_alerts_heed_the_settings():
    rows = healthy(WARM_UP - 100)
    rows[1000:1030, 0] += 12
    assert [alert.provisional for alert in replay(rows).events[:1]] == [True]
    assert not replay(rows, features_settings={"f0": FeatureSettings(direction="down")}).events
