"""Errors beside the best of River's classifiers on each stream, and how far the probabilities can be believed."""

import numpy as np
import pandas as pd
from river import forest, linear_model, naive_bayes, neighbors, preprocessing, tree

import streams
import tables
from grbf_stream import GRBFClassifier
from streams import PROTOCOLS, prequential

PEERS = {
    "GaussianNB": naive_bayes.GaussianNB,
    "Softmax": lambda: preprocessing.StandardScaler() | linear_model.SoftmaxRegression(),
    "HoeffdingTree": tree.HoeffdingTreeClassifier,
    "ARF": lambda: forest.ARFClassifier(seed=0),
    "AMF": lambda: forest.AMFClassifier(seed=0),
    "KNN": lambda: preprocessing.StandardScaler() | neighbors.KNNClassifier(),
}


def run(folder, recorded):
    record = (
        pd.read_csv(folder / "peers.tsv", sep="\t", index_col=[0, 1, 2]).accuracy.sort_index() if recorded else None
    )
    rows, ratios, beliefs = [], {}, []
    for stream in streams.labelled(folder):
        rows.append([stream.name])
        for protocol in PROTOCOLS:
            ours = prequential(GRBFClassifier(), stream, protocol, unlabelled=True)
            if recorded:
                theirs = record[stream.name, protocol].to_dict()
            else:
                theirs = {name: prequential(make(), stream, protocol)[0] for name, make in PEERS.items()}
            best = max(theirs, key=theirs.get)
            ratios.setdefault(stream.name, []).append((100 - ours[0]) / (100 - theirs[best]))
            rows[-1] += [f"{ours[0]:.1f}" + " (lost)" * bool(ours[0] < theirs[best]), f"{theirs[best]:.1f} {best}"]
            if protocol == "at-once":
                beliefs.append([*ours[1:], *prequential(PEERS["AMF"](), stream, protocol)[1:]])
    tables.show(["stream", *(name for protocol in PROTOCOLS for name in (protocol, "best peer"))], rows)
    easiest = min(ratios, key=lambda name: np.prod(ratios[name]))
    others = [found for name, found in ratios.items() if name != easiest]
    means = {"all streams": list(ratios.values()), f"without {easiest}": others}
    rows = [
        [name, *(f"{tables.geometric_mean(column):.2f}" for column in np.transpose(found))]
        for name, found in means.items()
    ]
    tables.show(["errors relative to the best peer", *PROTOCOLS], rows)
    loss, calibration, their_loss, their_calibration = np.mean(beliefs, axis=0)
    print(
        f"Log loss {loss:.3f} (AMF {their_loss:.3f}); calibration error {calibration:.3f} (AMF {their_calibration:.3f})"
    )
