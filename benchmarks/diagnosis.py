"""What alerts say: the sensor to blame, the name of a fault, and the time left. See plant_logs.py for the folder."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import plant_logs
import tables
from grbf_client import Client, Subscriber
from grbf_service.server import child
from grbf_stream.rows.lengths import DAY

FAILED_BEARINGS = {"test1": ("b3", "b4"), "test2": ("b1",), "test3": ("b3",)}
PLANTED_IN = "tennessee-eastman", "batadal", "skab-healthy", "transformers", "wind-turbines"
EASTMAN_FAULTS = [*range(1, 3), *range(4, 9), *range(10, 15), *range(16, 22)]  # the other three barely show
EASTMAN_STEP, EASTMAN_ONSET = 180.0, 160
TAUGHT_ENGINES = 10
WINDOWS = 10, 20, 30, 50  # cycles through which the peer fits its line; it is given the best in hindsight


def run(folder):
    tables.show(["bearings", "failed", "named first in the last day"], _bearings(folder))
    tables.show(["a biased sensor in", "alerted", "named first on opening", "20 samples on"], _planted(folder))
    with (
        tempfile.TemporaryDirectory() as scratch,
        child.serve(Path(scratch) / "state", "--silent-after", "never") as daemon,
        Client(daemon.address, timeout=600) as client,
    ):
        rows = [[count, *_names(folder, daemon, client, count)] for count in (480, 30)]
        tables.show(["samples of each fault", "named rightly", "named wrongly", "untaught, but named"], rows)
        headings = ["cycles left", "forecasts", "held", "median width", "median error", "a straight line's"]
        tables.show(headings, _turbofans(folder, client))


def _bearings(folder):
    for name, log in plant_logs.load(folder / "wear/bearings.csv.gz").items():
        events = [each for each in log.replay().events if each.findings and each.time >= log.times[-1] - DAY]
        yield name, ", ".join(FAILED_BEARINGS[name]), dict(Counter(each.findings[0].feature for each in events))


def _planted(folder):
    """3 or 6 standard deviations, soon after the warm-up, on a sensor that is correlated with another."""
    random = np.random.default_rng(0)
    for name in PLANTED_IN:
        log, verdicts = next(iter(plant_logs.load(folder / f"{name}.csv.gz").values())), []
        log = log._replace(warm_up=min(log.warm_up, 5000))
        known = log.sensors[: log.warm_up].loc[:, lambda sensors: sensors.nunique() > 30]
        for feature in random.choice(known.columns[(known.corr().abs() > 0.5).sum() > 1], 50):
            start = log.warm_up + random.integers(50, 400)
            sensors = log.sensors[: start + 20].copy()
            sensors.loc[start:, feature] += random.choice([-6, -3, 3, 6]) * known[feature].std()
            events = log._replace(sensors=sensors).replay(len(sensors)).events
            if firsts := [each.findings[0].feature for each in events if each.sample > start and each.findings]:
                verdicts.append([firsts[0] == feature, firsts[-1] == feature])
        yield name, f"{len(verdicts)} of 50", *(f"{share:.0%}" for share in np.mean(verdicts, axis=0))


def _names(folder, daemon, client, count):
    """Each third of Tennessee Eastman's faults in turn is left untaught. The others are taught from separate runs."""
    logs = plant_logs.load(folder / "tennessee-eastman.csv.gz")
    lessons = pd.read_csv(folder / "teaching/tennessee-eastman-faults.csv.gz").set_index("fault")
    healthy, taught, untaught = logs["idv00"].sensors, [], []
    client.configure("eastman-*", warm_up=500)
    for fold in range(3):
        key, known = f"eastman-{count}-{fold}", [fault for i, fault in enumerate(EASTMAN_FAULTS) if i % 3 != fold]
        sent = _send(client, key, healthy[:500], 0)
        for fault in known:
            first, sent = sent + 1, _send(client, key, lessons.loc[fault], sent)
            client.label(fault, key=key, samples=(first, first + count - 1))
            sent = _send(client, key, healthy[:200], sent)
        for fault in EASTMAN_FAULTS:
            client.copy_model(key, copy := f"{key}-{fault}")
            with Subscriber(daemon.address, keys=copy, after=None, results=False) as subscriber:
                _send(client, copy, rows := logs[f"idv{fault:02}"].sensors[500:], sent)
                name = _usual_name(list(iter(lambda: subscriber.poll(0.1), None)), len(rows))
            (taught if fault in known else untaught).append((fault, name))
    right, named = sum(fault == name for fault, name in taught), sum(name is not None for _, name in taught)
    return (
        f"{right} of {len(taught)}",
        named - right,
        f"{sum(name is not None for _, name in untaught)} of {len(untaught)}",
    )


def _send(client, key, rows, sent):
    client.publish_many(key, rows, ts=1.6e9 + EASTMAN_STEP * (sent + np.arange(len(rows))))
    client.flush()
    return sent + len(rows)


def _usual_name(events, count):
    """The label, or None, that an open alert carried for the most faulty rows."""
    states = np.full(count + 1, "closed", object)
    for event in events:
        if event.kind != "stuck":
            states[event.sample :] = event.label if event.is_open else "closed"
    return max((found := Counter(states[EASTMAN_ONSET:count])).keys() - {"closed"}, key=found.get, default=None)


def _turbofans(folder, client):
    """The first engines' last 20 cycles are taught to the rest, which are then asked twice."""
    engines = list(plant_logs.load(folder / "wear/turbofans.csv.gz").items())
    failed, others, horizons = engines[:TAUGHT_ENGINES], engines[TAUGHT_ENGINES:], (50, 20)

    def send(name, log, start, stop):
        client.publish_many(f"engine-{name}", log.sensors[start:stop], ts=log.times[start:stop])

    for name, log in engines:
        client.configure(f"engine-{name}", warm_up=log.warm_up)
        send(name, log, 0, log.warm_up)
    for name, log in failed:
        send(name, log, log.warm_up, None)
        client.label("failure", key=f"engine-{name}", samples=(len(log.times) - 19, len(log.times)), also="engine-*")
    for before, left in zip((None, *horizons), horizons, strict=False):
        intervals, straight = [], []
        for name, log in others:
            send(name, log, -before if before else log.warm_up, -left)
            if forecast := client.status(f"engine-{name}").forecast:
                intervals.append([forecast.earliest, forecast.likeliest, forecast.latest or np.inf])
            straight.append([_straight_line([each for _, each in failed], log, left, window) for window in WINDOWS])
        earliest, likeliest, latest = np.transpose(intervals) / DAY
        held = np.sum((earliest <= left) & (left <= latest)) / len(others)
        errors = (f"{np.median(abs(np.array(each) - left), axis=0).min():.1f}" for each in (likeliest, straight))
        yield left, f"{len(intervals)} of {len(others)}", f"{held:.0%}", f"{np.median(latest - earliest):.0f}", *errors


def _straight_line(failed, log, left, window):
    """Cycles until a line through the last `window` of a health index reaches the failed engines' mean."""
    ends = np.array([each.sensors[-5:].mean() for each in failed])
    start, end = np.mean([each.sensors[: each.warm_up].mean() for each in failed], axis=0), ends.mean(axis=0)
    variances = np.mean([each.sensors[: each.warm_up].var() for each in failed], axis=0) + ends.var(axis=0)
    is_live = variances > 1e-12
    weights = (end - start)[is_live] / variances[is_live]
    index = (log.sensors[-left - window : -left].to_numpy() - end)[:, is_live] @ weights
    slope, now = np.polyfit(np.arange(1 - window, 1), index, 1)
    return max(-now / slope, 0.0) if slope > 0 else np.inf
