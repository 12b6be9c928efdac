"""Four ways to ask a detector what is new.

clean-start  learn the normal rows of the first half; score the second half without learning
dirty        score and then learn every row, anomalies included; judged after the first 500
open-set     withhold the last third of the classes; learn the rest of the first half; score the second half
per-run      a new detector for each run learns its first 400 rows, then scores and learns the rest
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

TASKS = ("clean-start", "dirty", "open-set", "per-run")


class Trial(NamedTuple):
    frame: pd.DataFrame
    learned: np.ndarray
    judged: np.ndarray
    novel: np.ndarray


def tasks(stream):
    """Each task that `stream` can serve, with its trials."""
    row = np.arange(len(stream.frame))
    first_half, everything = row < len(row) // 2, row >= 0
    found = {}
    if not stream.has_anomalies:
        classes = np.unique(stream.labels)
        if stream.is_stationary and len(classes) >= 5:
            novel = np.isin(stream.labels, classes[-(len(classes) // 3) :])
            found["open-set"] = [Trial(stream.frame, first_half & ~novel, ~first_half, novel)]
    elif stream.runs is None:
        novel = stream.labels.astype(float) > 0
        found["clean-start"] = [Trial(stream.frame, first_half & ~novel, ~first_half, novel)]
        found["dirty"] = [Trial(stream.frame, everything, row >= 500, novel)]
    else:
        novel, runs = stream.labels.astype(float) > 0, [stream.runs == run for run in pd.unique(stream.runs)]
        found["per-run"] = [Trial(stream.frame[r], everything[r], row[: r.sum()] >= 400, novel[r]) for r in runs]
    usable = {task: [t for t in trials if 0 < t.novel[t.judged].mean() < 1] for task, trials in found.items()}
    return {task: trials for task, trials in usable.items() if trials}


def mean_auc(make_detector, trials):
    areas = []
    for trial in trials:
        detector, scores = make_detector(), []
        for x, learned, judged in zip(trial.frame.to_dict("records"), trial.learned, trial.judged, strict=True):
            if judged:
                scores.append(detector.score_one(x))
            if learned:
                detector.learn_one(x)
        areas.append(roc_auc_score(trial.novel[trial.judged], np.nan_to_num(scores)))
    return float(np.mean(areas))
