"""Alerts on the logs of plants, beside textbook monitors; and the made-up scenarios at their full length."""

import sys

import numpy as np
import pandas as pd
import pytest

import plant_logs
import tables
from grbf_stream.rows.lengths import DAY, WEEK
from plant_logs import Judged

PLANTINGS = 4  # draws of the planted faults


def run(folder):
    if folder:
        faulty, healthy = plant_logs.load_all(folder)
        judged = {
            name: {key: Judged.of(each) for key, each in runs.items()} for name, runs in (faulty | healthy).items()
        }
        peers = pd.read_csv(folder / "peers.tsv", sep="\t").set_index(["peer", "gain", "margin"]).sort_index()
        usual = peers.loc[peers.groupby(level=[0, 1, 2]).f1.mean().idxmax()].set_index("plant")
        _faults({name: list(judged[name].values()) for name in faulty}, peers, usual)
        _health({name: list(judged[name].values()) for name in healthy}, usual)
        _own_measures(judged)
        _planted([each for name, runs in healthy.items() if name.endswith("-7d") for each in runs.values()])
    sys.exit(pytest.main([str(plant_logs.TESTS / "scenarios"), "--full", "-q", "-s"]))


def _shares(runs):
    return [f"{plant_logs.share_of_health(runs, column):.1%}" for column in ("is_alert", "is_standing")]


def _faults(judged, peers, usual):
    rows, scores = [], []
    for name, runs in judged.items():
        caught, faults, false, f1 = plant_logs.events(runs)
        scores.append([f1, peers.f1[peers.plant == name].max(), usual.f1[name]])
        rows.append([name, *(f"{each:.2f}" for each in scores[-1]), f"{caught} of {faults}", false, *_shares(runs)])
    headings = ["plant", "F1", "best peer in hindsight", "best single peer", "caught", "false", "in alert", "standing"]
    tables.show(headings, [*rows, ["mean", *(f"{each:.3f}" for each in np.mean(scores, axis=0)), *[""] * 4]])


def _health(judged, usual):
    def row(name, runs):
        months = sum(len(each.times) * np.median(np.diff(each.times)) for each in runs) / (30 * DAY)
        opened = plant_logs.events(runs)[2]
        rate = f"{opened} in {months:.0f} months" if months > 1 else opened
        return [name, *_shares(runs), rate, f"{usual.healthy_in_alert[name]}%"]

    headings = ["healthy log", "in alert", "standing", "alerts", "best single peer in alert"]
    tables.show(headings, (row(*each) for each in judged.items()))


def _own_measures(judged):
    eastman, skab, nab = (list(judged[name].values()) for name in ("tennessee-eastman", "skab", "nab"))
    rows = [
        ["Tennessee Eastman", f"{plant_logs.detection_rate(eastman):.1%} at {_shares(eastman)[0]}"],
        ["BATADAL's S", f"{plant_logs.batadal_s(judged['batadal']['2017']):.3f}"],
        ["NAB's score", f"{plant_logs.nab_score(nab):.1f}"],
        ["SKAB's F1", f"{plant_logs.row_f1(skab):.3f} at {_shares(skab)[0]}"],
    ]
    tables.show(["a benchmark's own measure", "measured"], rows)


def _planted(runs):
    caught = {"bias": [], "noise": [], "frozen": []}
    for seed, log in ((seed, log) for seed in range(PLANTINGS) for log in runs):
        random, sensors, starts = np.random.default_rng(seed), log.sensors.copy(), {}
        residuals = log.sensors.std() / np.sqrt(np.diag(np.linalg.pinv(log.sensors.corr())))
        for number, start in enumerate(np.arange(log.times[0] + 12 * WEEK, log.times[-1] - WEEK, 4 * WEEK)):
            kind, feature = list(caught)[(number + seed) % 3], random.choice(sensors.columns)
            during = (start <= log.times) & (log.times <= start + 2 * DAY)
            if (values := sensors.loc[during, feature]).notna().all() and len(values):
                sensors.loc[during, feature] = _spoiled(values.to_numpy(), kind, residuals[feature], random)
                starts[start] = kind
        judged = Judged.of(log._replace(sensors=sensors))
        for start, kind in starts.items():
            caught[kind].append(judged.opens[(start <= judged.times) & (judged.times <= start + DAY)].any())
    rows = [[kind, f"{np.mean(found):.0%} of {len(found)}"] for kind, found in caught.items()]
    tables.show(["planted fault", "caught within a day"], rows)


def _spoiled(values, kind, residual, random):
    if kind == "frozen":
        return values[0]
    return values + residual * (6 * random.choice([-1, 1]) if kind == "bias" else 4 * random.normal(size=len(values)))
