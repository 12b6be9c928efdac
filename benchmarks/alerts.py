"""Alerts: the plant scenarios at their full length, and SKAB if the folder has it."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streams

TESTS = Path(__file__).parent.parent / "tests"
sys.path.append(str(TESTS))

from plant import replay  # noqa: E402


def run(folder):
    skab = [stream for stream in streams.load(folder) if stream.runs is not None]
    if skab:
        _each_run(skab)
    for stream in skab:
        if stream.name.endswith("valve1"):
            _as_one_key(stream)
    sys.exit(pytest.main([str(TESTS / "scenarios"), "--full", "-q", "-s"]))


def _each_run(found):
    alerting, faulty = [], []
    for stream in found:
        for run in pd.unique(stream.runs):
            alerting.append(replay(stream.frame[stream.runs == run].to_numpy(), warm_up=400).alerting[400:])
            faulty.append(stream.labels[stream.runs == run][400:].astype(float) > 0)
    raised, true = np.concatenate(alerting), np.concatenate(faulty)
    f1 = 2 * np.sum(raised & true) / (raised.sum() + true.sum())
    print(f"SKAB, {len(faulty)} runs, a new key each: F1 {f1:.3f}, false alarms {raised[~true].mean():.2%}")


def _as_one_key(stream):
    runs, faulty = pd.unique(stream.runs), stream.labels.astype(float) > 0
    is_warm_up = np.isin(stream.runs, runs[:4])
    for name, kept in (("faults included", np.ones(len(faulty), bool)), ("healthy rows only", ~(is_warm_up & faulty))):
        outcome = replay(stream.frame[kept].to_numpy(), warm_up=int(is_warm_up[kept].sum()))
        raised, true, later = outcome.alerting, faulty[kept], ~is_warm_up[kept]
        caught = sum((raised & true)[stream.runs[kept] == run].any() for run in runs[4:])
        ends = {alert.id: len(true) if alert.is_open else alert.sample for alert in outcome.events}
        false = sum(not true[alert.opened_sample - 1 : ends[alert.id]].any() for alert in outcome.opened)
        print(
            f"{stream.name} as one key, four runs of warm-up ({name}): {caught} of {len(runs) - 4} faults caught,"
            f" {false} of {len(outcome.opened)} alerts false, {raised[later & ~true].mean():.1%} of health in alert"
        )
