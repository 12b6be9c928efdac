"""Mean AUC on four novelty tasks, beside River's detectors and Random Cut Forest."""

import numpy as np
import pandas as pd
from krcf import RandomCutForest
from river import anomaly, preprocessing

import streams
import tables
from grbf_stream import GRBFDetector
from novelty_tasks import TASKS, mean_auc, tasks

PEERS = (
    lambda: preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0),
    lambda: preprocessing.StandardScaler() | anomaly.LODA(seed=0),
    lambda: preprocessing.StandardScaler() | anomaly.OneClassSVM(),
)


class CutForest:
    """Random Cut Forest, on features standardised by the rows that it is to learn first."""

    def __init__(self, trial):
        first = trial.frame[trial.learned].iloc[:400]
        self.middle, self.spread = first.mean().to_numpy(), first.std().replace(0, 1).to_numpy()
        self.forest = RandomCutForest({"dimensions": first.shape[1], "shingle_size": 1, "random_seed": 0})

    def point(self, x):
        return ((np.fromiter(x.values(), float) - self.middle) / self.spread).tolist()

    def score_one(self, x):
        return self.forest.score(self.point(x))

    def learn_one(self, x):
        self.forest.update(self.point(x))


def run(folder, recorded):
    record = (
        pd.read_csv(folder / "novelty-peers.tsv", sep="\t").groupby(["stream", "task"]).auc.max() if recorded else None
    )
    areas = {}
    for stream in streams.load(folder):
        for task, trials in tasks(stream).items():
            river = record[stream.name, task] if recorded else max(mean_auc(make, trials) for make in PEERS)
            forest = np.mean([mean_auc(lambda trial=trial: CutForest(trial), [trial]) for trial in trials])
            areas.setdefault(task, []).append([mean_auc(GRBFDetector, trials), river, forest])
    found = [task for task in TASKS if task in areas]
    means = np.array([np.mean(areas[task], axis=0) for task in found]).T
    names = "GRBFDetector", "River's best for each stream", "Random Cut Forest"
    tables.show(
        ["mean AUC", *found], [[name, *(f"{area:.3f}" for area in row)] for name, row in zip(names, means, strict=True)]
    )
