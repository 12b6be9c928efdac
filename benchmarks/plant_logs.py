"""Whole logs of plants, and how alerts on them are scored.

A log is FOLDER/NAME.csv.gz, with the columns run, time (in seconds), its sensors, train and fault. Each run is a key,
whose warm-up is its `train` rows, after those of the run `all` if there is one. Only later rows are judged.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage

from grbf_stream.rows import batch
from grbf_stream.rows.lengths import WEEK

TESTS = Path(__file__).parent.parent / "tests"
sys.path.append(str(TESTS))

from plant import replay  # noqa: E402


class Run(NamedTuple):
    sensors: pd.DataFrame
    times: np.ndarray
    warm_up: int
    is_faulty: np.ndarray

    def replay(self, stop=None):
        rows = np.ascontiguousarray(self.sensors.to_numpy(float)[:stop])
        return replay(rows, self.times[:stop], features=list(self.sensors), warm_up=self.warm_up)

    def with_a_weeks_warm_up(self):
        return self._replace(warm_up=int(np.searchsorted(self.times, self.times[0] + WEEK)))


class Judged(NamedTuple):
    """A run's rows after its warm-up."""

    times: np.ndarray
    is_faulty: np.ndarray
    is_alert: np.ndarray
    is_standing: np.ndarray

    @classmethod
    def of(cls, run):
        later = slice(run.warm_up, None)
        scores = run.replay().scores[later]
        return cls(run.times[later], run.is_faulty[later], scores[:, batch.ALERT] > 0, scores[:, batch.STANDING] > 0)

    @property
    def opens(self):
        return np.diff(self.is_alert.astype(int), prepend=0) > 0

    @property
    def faults(self):
        return [part for (part,) in ndimage.find_objects(ndimage.label(self.is_faulty)[0])]


def load(path):
    log, runs = pd.read_csv(path, dtype={"run": str}), {}
    for name in log.run[log.run != "all"].unique():
        rows = pd.concat([log[log.run == "all"], log[log.run == name]], ignore_index=True)
        sensors = rows.drop(columns=["run", "time", "train", "fault"]).dropna(axis=1, how="all").astype(float)
        runs[name] = Run(sensors, rows.time.to_numpy(float), int(rows.train.sum()), rows.fault.to_numpy() > 0)
    return runs


def load_all(folder):
    """The logs with faults, and the healthy ones. Those of over a year come again as NAME-7d."""
    faulty, healthy = {}, {}
    for path in sorted(folder.glob("*.csv.gz")):
        name, runs = path.name.removesuffix(".csv.gz"), load(path)
        (faulty if any(run.is_faulty.any() for run in runs.values()) else healthy)[name] = runs
        if name in healthy and all(np.ptp(run.times) > 52 * WEEK for run in runs.values()):
            healthy[f"{name}-7d"] = {key: run.with_a_weeks_warm_up() for key, run in runs.items()}
    return faulty, healthy


def share_of_health(runs, column):
    return np.concatenate([getattr(run, column)[~run.is_faulty] for run in runs]).mean()


def events(runs):
    """Faults during which an alert opened, all faults, other openings, and the corrected event-wise F1 of those."""
    found = [run.opens[fault].any() for run in runs for fault in run.faults]
    caught, false = sum(found), sum(int(run.opens[~run.is_faulty].sum()) for run in runs)
    precision = caught / max(caught + false, 1) * (1 - share_of_health(runs, "is_alert"))
    return caught, len(found), false, 2 / (1 / precision + len(found) / caught) if caught else 0.0


def row_f1(runs):
    is_alert, is_faulty = (np.concatenate([getattr(run, name) for run in runs]) for name in ("is_alert", "is_faulty"))
    return 2 * np.sum(is_alert & is_faulty) / (is_alert.sum() + is_faulty.sum())


def detection_rate(runs):
    return np.mean([run.is_alert[run.is_faulty].mean() for run in runs if run.is_faulty.any()])


def batadal_s(run):
    """Taormina et al. 2018: the mean of timeliness and balanced accuracy."""
    timeliness = np.mean([np.maximum.accumulate(run.is_alert[fault]).mean() for fault in run.faults])
    return (timeliness + (detection_rate([run]) + 1 - share_of_health([run], "is_alert")) / 2) / 2


def nab_score(runs):
    """Lavin and Ahmad 2015, with the standard profile. Each opening of an alert is a detection."""
    points, windows = 0.0, sum(len(run.faults) for run in runs)
    for run in runs:
        faults, openings = run.faults, np.flatnonzero(run.opens)
        for fault in faults:
            inside = openings[(openings >= fault.start) & (openings < fault.stop)]
            early = (fault.stop - inside[0]) / (fault.stop - fault.start) if len(inside) else None
            points += -1 if early is None else np.tanh(2.5 * early) / np.tanh(2.5)
        for row in openings[~run.is_faulty[openings]]:
            last = next((fault for fault in reversed(faults) if fault.stop <= row), None)
            points -= 0.11 * (
                np.tanh(2.5 * min((row - last.stop + 1) / (last.stop - last.start - 1), 3)) if last else 1
            )
    return 50 * (1 + points / windows)
