"""What happens on a plant floor, at default settings with a warm-up of 2,000 samples."""

import numpy as np
import pytest

from grbf_service.inputs.files.chunks import Chunk
from grbf_service.replay.runner import Runner
from grbf_stream.rows import batch
from grbf_wire.settings import FeatureSettings
from plant import START, WARM_UP, blamed, daily_cycle, healthy, names, replay

SEEDS = pytest.mark.parametrize("seed", range(5))


@pytest.mark.parametrize("kind", ["normal", "log-normal", "autocorrelated", "switching"])
def test_healthy_streams_keep_to_the_budget(kind, full):
    count, seeds = 1_000_000 if full else 150_000, 10
    false_alerts = sum(len(replay(healthy(count, seed, kind)).opened) for seed in range(seeds))
    print(f"{kind}: {false_alerts} false alerts, with a budget of {seeds * count / 604_800:.1f}")
    assert false_alerts <= 2 * seeds * count / 604_800


def test_a_larger_budget_buys_sensitivity():
    rows = healthy(6000)
    strict, loose = (replay(rows, false_alerts=rate).status.threshold for rate in ("1/year", "1/hour"))
    assert strict < replay(rows).status.threshold < loose


@pytest.mark.parametrize(("seed", "features"), [(0, 8), (1, 8), (2, 8), (3, 1), (4, 3), (5, 30), (6, 80)])
def test_a_long_fault_never_becomes_normal(seed, features):
    length = 50_000 if features < 30 else 10_000
    rows, starts = healthy(2 * length + 9000, seed, features=features), (3000, length + 6000)
    for start in starts:
        rows[start : start + length, seed % features] += 5
    outcome = replay(rows)
    assert len(outcome.opened) == 2
    for start, alert in zip(starts, outcome.opened, strict=True):
        assert start < alert.opened_sample <= start + 10
        assert outcome.alerting[start + 10 : start + length].all()
        assert not outcome.alerting[start + length + 100 : start + length + 2000].any()
    assert (alert.kind, alert.group) == ("novel", outcome.opened[0].id)


@SEEDS
@pytest.mark.parametrize("features", [2, 8, 24])
def test_a_small_lasting_shift_alerts(seed, features):
    rows = healthy(6000, seed, features=features)
    rows[3000:, 1] -= 1.5
    outcome = replay(rows)
    assert len(outcome.opened) == 1
    assert 3000 < outcome.opened[0].opened_sample <= 3300
    assert outcome.alerting[3300:].all()


@SEEDS
def test_slow_creep_is_drift(seed):
    rows, creep = healthy(WARM_UP + 43_200, seed), np.linspace(0, 6, 43_200)
    rows[WARM_UP:, 3] += creep
    outcome = replay(rows, START + 60.0 * np.arange(len(rows)))
    alerts = [alert for alert in outcome.opened if "f3" in blamed(alert)]
    assert alerts[0].kind == "drift"
    assert creep[alerts[0].opened_sample - WARM_UP] < 3
    assert len(alerts) <= 3
    assert outcome.alerting[WARM_UP + 21_600 :].all()


@SEEDS
@pytest.mark.parametrize("reach", [10, 30, 100])
def test_a_quicker_creep_does_not_outrun_its_limits(seed, reach):
    rows, creep = healthy(14_000, seed), np.linspace(0, reach, 11_000)
    rows[3000:, 0] += creep
    assert replay(rows).alerting[3000:][creep > 3].all()


@SEEDS
@pytest.mark.parametrize("parting", ["independent", "mirrored"])
def test_parted_features_are_both_named(seed, parting):
    rows, noise = healthy(3500, seed), np.random.default_rng(seed + 100).normal(size=(2, 3500))
    rows[:, 6] = noise[0]
    rows[:, 7] = 0.99 * noise[0] + (1 - 0.99**2) ** 0.5 * noise[1]
    rows[3000:, 7] = noise[1, 3000:] if parting == "independent" else -rows[3000:, 7]
    (alert,) = replay(rows).opened
    assert alert.opened_sample < 3030
    assert blamed(alert) == {"f6", "f7"}


@SEEDS
def test_an_alert_explains_itself_in_the_users_units(seed):
    rows = healthy(3200, seed) * 2.0 + 70.0
    rows[3000:, 2] += 14.0
    (alert,) = replay(rows).opened
    finding = alert.findings[0]
    assert finding.feature == "f2"
    assert 55 < finding.low < finding.high < finding.value < 92
    assert finding.is_average or finding.value == rows[alert.opened_sample - 1, 2]
    assert alert.message.startswith("f2 ") and "expected" in alert.message
    assert alert.nearest == "normal"


@SEEDS
@pytest.mark.parametrize("warm_up", [WARM_UP, 20_000])
@pytest.mark.parametrize("pieces", [1, 4, 40])
def test_a_fault_in_the_warm_up_still_alerts(seed, warm_up, pieces):
    rows, length = healthy(warm_up + 1500, seed), warm_up // 50 // pieces
    for start in np.linspace(0.2 * warm_up, 0.9 * warm_up, pieces).astype(int):
        rows[start : start + length, 4] += 5
    rows[warm_up + 1000 :, 4] += 5
    outcome = replay(rows, warm_up=warm_up)
    assert len(outcome.opened) == 1
    assert outcome.alerting[warm_up + 1200 :].all()


@SEEDS
@pytest.mark.parametrize("levels", [1, 3])
def test_rounding_noise_is_quiet_and_a_real_change_is_not(seed, levels):
    rows, random = healthy(30_000, seed), np.random.default_rng(seed)
    rows[:, 0] = 20.0 + 0.1 * random.integers(levels, size=len(rows))
    rows[3000:, 0] += 1e-9 * random.normal(size=27_000) + 0.1 * (random.random(27_000) < 0.02)
    rows[29_000:, 0] += 2.0
    (alert,) = replay(rows).opened
    assert 29_000 < alert.opened_sample < 29_030
    assert alert.findings[0].feature == "f0"


@SEEDS
def test_a_frozen_sensor_is_named(seed):
    rows = healthy(6000, seed)
    rows[3000:5000, 5] = rows[2999, 5]
    outcome = replay(rows)
    (alert,) = [alert for alert in outcome.opened if alert.kind == "stuck"]
    assert blamed(alert) == {"f5"} and alert.opened_sample < 3030
    assert outcome.alerting[3030:5000].all() and not outcome.alerting[5100:].any()
    assert all(other.opened_sample < 3030 for other in outcome.opened)


def test_a_sensor_that_often_rests_is_not_stuck():
    rows = healthy(12_000)
    rows[:, 0] = np.where(np.arange(12_000) % 500 < 200, 0.0, 5 + rows[:, 0])
    rows[8000:8811, 0] = 0.0
    assert not [alert for alert in replay(rows).opened if alert.kind == "stuck"]


@SEEDS
def test_missing_values_are_marginalised_and_counted(seed):
    rows, random = healthy(9000, seed) + 100.0, np.random.default_rng(seed)
    rows[:4000, 7] = np.nan
    rows[random.random(rows.shape) < 0.02] = np.nan
    rows[2500:2600, 1], rows[2700:2800, 2], rows[2900], rows[5000:, 0] = np.inf, -np.inf, np.nan, np.nan
    rows[8000:, 3] += 5
    outcome = replay(rows)
    *gaps, alert = outcome.opened
    assert [(gap.kind, blamed(gap)) for gap in gaps] == [("missing", {name}) for name in ("f1", "f2", "f0")]
    assert 8000 < alert.opened_sample <= 8012 and alert.findings[0].feature == "f3"
    assert np.isfinite(outcome.scores).all()
    assert outcome.status.missing["f0"] == np.isnan(rows[:, 0]).sum()
    assert replay(rows[:5000]).status.unwatched == ["f7"]


@pytest.mark.parametrize("place", [0, 5, 100, 1500, 3000])
def test_a_wild_value_does_no_harm(place):
    rows = healthy(6000)
    rows[place, 1], rows[4000, 2] = 1e300, -1e300
    rows[5000:, 1] += 5
    outcome = replay(rows)
    opened = [alert.opened_sample for alert in outcome.opened]
    assert opened[:-1] == [3001] * (place == 3000) + [4001]
    assert 5000 < opened[-1] <= 5010
    assert not outcome.alerting[4050:5000].any() and np.isfinite(outcome.scores).all()


@SEEDS
def test_units_and_offsets_change_no_answer(seed):
    rows = healthy(5000, seed)
    rows[3000:3500, 0] += 5
    plain, scaled = replay(rows), replay(rows * [1e-9, 1e9, 1, 1, 1, 1, 7, 1] + [0, 0, 1e9, 0, -40, 0, 0, 0])
    assert np.array_equal(plain.alerting, scaled.alerting) and plain.alerting.any()
    assert np.median(np.abs(plain.scores - scaled.scores)[:, batch.LOG_LIKELIHOOD]) < 0.05


@pytest.mark.parametrize("oddity", ["repeat", "backwards", "2099", "pause", "stuck"])
def test_odd_times_neither_end_nor_stall_the_warm_up(oddity):
    times = START + np.arange(6000.0)
    if oddity == "repeat":
        times = START + np.arange(6000.0) // 4 * 4
    elif oddity == "2099":
        times[500] = 4.07e9
    elif oddity == "stuck":
        times[500:] = times[500]
    else:
        times[500:] += -3600 if oddity == "backwards" else 30 * 86400
    outcome = replay(healthy(6000), times, warm_up="2000s")
    ended = np.argmax(outcome.scores[:, batch.PROGRESS] == 1.0)
    assert 1980 < ended < (3020 if oddity == "stuck" else 2020)
    assert outcome.status.odd_times > 0 or oddity == "repeat"
    assert [alert.kind for alert in outcome.opened] == ["silent"] * (oddity == "pause")


def test_alerts_in_the_warm_up_are_provisional():
    rows = healthy(1500)
    rows[100:110, 0] += 12
    rows[1000:1040, 0] += 12
    outcome = replay(rows)
    (alert,) = [alert for alert in outcome.events if alert.event == "opened"]
    assert 1000 < alert.opened_sample < 1010 and alert.findings[0].feature == "f0"
    assert alert.provisional and not alert.pages
    assert (outcome.status.stage, outcome.status.progress) == ("learning", 0.75)


@SEEDS
def test_a_warm_up_that_spans_the_daily_cycle_is_quiet(seed):
    rows, times = daily_cycle(30, seed)
    assert len(replay(rows, times, warm_up="7d").opened) <= 3
    rows[20 * 1440 :, 4] += 5
    outcome = replay(rows, times, warm_up="7d")
    assert outcome.alerting[20 * 1440 + 30 : 21 * 1440 + 720].all()
    assert (outcome.alerting | (outcome.scores[:, batch.STANDING] > 0))[20 * 1440 + 30 :].all()


@SEEDS
def test_nothing_is_learned_or_raised_while_the_machine_is_off(seed):
    rows, places = healthy(16_000, seed) + 20.0, np.arange(16_000)
    is_off = (places < 3000) | (places % 2000 > 1500)
    rows[is_off] = 0.0
    rows[(places % 2000 < 30) & ~is_off, 1] *= 3  # the rush at each start
    rows[3000:3030, 1] *= 3
    rows[14_500:, 2] += 5
    outcome = replay(rows, running="f0 > 0.5", settle="40s")
    assert not outcome.scores[:3040, batch.PROGRESS].any()
    assert 6100 < np.argmax(outcome.scores[:, batch.PROGRESS] == 1.0) < 6130
    assert [alert.opened_sample // 20 for alert in outcome.events if alert.event == "opened"] == [14_500 // 20]


def test_a_timed_warm_up_waits_while_the_machine_is_off():
    rows = healthy(9000) + 20.0
    rows[500:5500] = 0.0
    outcome = replay(rows, START + np.arange(9000.0), warm_up="2000s", running="f0 > 0.5")
    assert 6990 < np.argmax(outcome.scores[:, batch.PROGRESS] == 1.0) < 7010


@SEEDS
@pytest.mark.parametrize("drifted", [3, 30])
def test_an_open_alert_does_not_mask_a_new_fault(seed, drifted):
    rows = healthy(14_000, seed)
    rows[3000:, 0] += np.linspace(0, drifted, 11_000)
    rows[12_000:, 5] += 5
    events = replay(rows).events
    assert all("f5" not in blamed(alert) for alert in events if alert.sample <= 12_000)
    news = next(alert for alert in events if "f5" in blamed(alert))
    assert news.sample <= 12_025 and (news.event, news.kind) == ("changed", "novel")


@SEEDS
@pytest.mark.parametrize(
    ("setting", "still_alerts"),
    [
        (FeatureSettings(min_change=0.5), 3.0),
        (FeatureSettings(direction="down"), -0.2),
        (FeatureSettings(context=True), 0),
    ],
)
def test_one_setting_ends_a_harmless_deviation(seed, setting, still_alerts):
    rows = healthy(9000, seed)
    rows[:, 0] = 60.0 + 0.04 * np.random.default_rng(seed + 50).normal(size=9000)
    rows[3000:6000, 0] += 0.2
    assert len(replay(rows).opened) == 1
    rows[7000:7500, 0] += still_alerts
    rows[8000:, 3] += 5
    opened = replay(rows, features_settings={"f0": setting}).opened
    assert [alert.opened_sample // 100 for alert in opened] == [70] * bool(still_alerts) + [80]


def test_context_explains_the_others():
    rows = healthy(7000)
    rows[3000:, 0] += 8
    rows[:, 2:] = healthy(7000, 1)[:, 2:]
    rows[:, 1] = 2 * rows[:, 0] + healthy(7000, 2)[:, 0]
    rows[6000:, 1] += 5
    (alert,) = replay(rows, features_settings={"f0": FeatureSettings(context=True)}).opened
    assert 6000 < alert.opened_sample <= 6010 and blamed(alert) == {"f1"}


def test_a_dead_gateway_is_one_alert():
    keys, seconds = [f"pump-{number}" for number in range(201)], np.repeat(np.arange(0.0, 900, 5), 201)
    numbers = np.tile(np.arange(201), 180)
    is_sent = (numbers == 200) | (seconds < 300 + numbers % 7) | (seconds > 700)
    chunk = Chunk(names(2), healthy(is_sent.sum(), features=2), keys, numbers[is_sent], START + seconds[is_sent], None)
    runner = Runner(replay(healthy(10)).engine)
    runner.feed(chunk)
    events = runner.engine.take_events()
    assert {alert.id for alert in events} == {events[0].id}
    assert (events[0].kind, events[0].event, events[-1].event) == ("silent", "opened", "closed")
    assert max(len(alert.keys) for alert in events) == 200


@SEEDS
def test_a_label_sent_with_samples_names_a_state_or_a_listed_fault(seed):
    rows, labels = healthy(9000, seed), [None] * 9000
    for start, shift, label in ((3000, 6, "boost"), (4000, -6, "leak")):
        rows[start : start + 200, 2] += shift
        rows[start + 3000 : start + 3200, 2] += shift
        labels[start : start + 200] = [label] * 200
    outcome = replay(rows, labels=labels, faults=["leak"])
    last = {alert.id: alert for alert in outcome.events}.values()
    assert [(alert.opened_sample // 100, alert.kind, alert.label) for alert in last] == [
        (40, "known fault", "leak"),
        (70, "known fault", "leak"),
    ]


@SEEDS
def test_features_that_cycle_together_may_not_part(seed):
    places, noise = np.arange(4000), np.random.default_rng(seed).normal(size=(4000, 2))
    rows = [60, 100] + np.outer(np.sin(2 * np.pi * places / 144), [10, 30]) + noise * [0.3, 1.0]
    rows[3000:3030, 0] += 8
    (alert,) = replay(rows, START + 600.0 * places, warm_up="7d").opened
    assert 3000 < alert.opened_sample < 3015 and "f0" in blamed(alert)


@SEEDS
@pytest.mark.parametrize("start", [250, 350])
def test_a_sensor_that_starts_late_in_the_warm_up_is_quiet(seed, start):
    rows = healthy(5000, seed)
    rows[:start, 0] = np.nan
    assert not replay(rows, warm_up=400).opened


@SEEDS
def test_a_wide_state_is_watched(seed):
    rows, labels = healthy(7000, seed, features=80), [None] * 7000
    rows[3000:, :20] += 6
    labels[3000:3200] = ["boost"] * 200
    rows[6500:, 50] += 4
    outcome = replay(rows, labels=labels)
    assert [(alert.opened_sample // 100, alert.findings[0].feature) for alert in outcome.opened] == [(65, "f50")]
