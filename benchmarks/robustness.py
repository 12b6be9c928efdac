"""What unlabelled samples, changed features and each of the classifier's layers are worth."""

from dataclasses import replace

import numpy as np

import streams
import tables
from grbf_stream import GRBFClassifier
from grbf_stream.classifier import kernel as classifier
from streams import prequential

DRAWS = 5
LAYERS = ("MIXTURE", "CENTROID", "NEIGHBOURS", "HIDDEN", "SEQUENCE", "LAST_LABEL", "SMOOTHED")


class Without(GRBFClassifier):
    """The classifier with one layer's pooling weight held at zero."""

    layer = 0

    def predict_proba_one(self, x):
        self._model.state.stacking.weights[self.layer] = 0.0
        return super().predict_proba_one(x)


def accuracy(stream, protocol="at-once", make=GRBFClassifier, unlabelled=True, draw=0):
    return prequential(make(), stream, protocol, unlabelled, draw)[0]


def changes(frame):
    frame = frame.copy()  # in one block, which pandas needs to add columns quietly
    random, size = np.random.default_rng(0), frame.shape[1]
    scale = 10.0 ** random.uniform(-6, 6, size)
    return {
        "rescaled and shifted": (frame + 100 * frame.std() * random.normal(size=size)) * scale,
        "reordered": frame.set_axis([f"x{j}" for j in random.permutation(size)], axis=1),
        "ten noise features added": frame.assign(**{f"noise{j}": random.normal(size=len(frame)) for j in range(10)}),
        "ten features duplicated": frame.assign(**{f"copy{j}": frame.iloc[:, j % size] for j in range(10)}),
    }


def run(folder):
    found, differences = streams.labelled(folder), {}
    for stream in found:
        plain = accuracy(stream)
        for name, frame in changes(stream.frame).items():
            differences.setdefault(name, []).append(accuracy(replace(stream, frame=frame)) - plain)
        gains = [
            accuracy(stream, "sparse", draw=d) - accuracy(stream, "sparse", unlabelled=False, draw=d)
            for d in range(DRAWS)
        ]
        differences.setdefault("sparse labels: unlabelled rows given", []).append(np.mean(gains))
    rows = [
        [name, *(f"{of(values):+.2f}" for of in (np.mean, np.median, np.min))] for name, values in differences.items()
    ]
    tables.show(["change in accuracy, in points", "mean", "median", "worst"], rows)
    protocols, rows = ("at-once", "sparse"), []
    whole = {protocol: np.array([100 - accuracy(stream, protocol) for stream in found]) for protocol in protocols}
    for name in LAYERS:
        Without.layer = getattr(classifier, name)
        errors = {protocol: [100 - accuracy(stream, protocol, Without) for stream in found] for protocol in protocols}
        rows.append([name.lower(), *(f"{tables.geometric_mean(errors[each] / whole[each]):.3f}" for each in protocols)])
    tables.show(["errors without this layer, relative to the whole", *protocols], rows)
