"""The BMLC beside one scikit-learn GaussianMixture for each class: over ten seeds, and at the paper's size."""

import time
import warnings

import numpy as np
from sklearn.mixture import GaussianMixture

import streams
import tables
from grbf_stream.classic import BMLC

NAMES = ("pendigits", "satimage", "letter", "phoneme-timit")
SEEDS = 10


class ClassMixtures:
    def __init__(self, sizes, seed, **options):
        self.sizes, self.seed, self.options = sizes, seed, options

    def fit(self, X, y):
        self.classes, counts = np.unique(y, return_counts=True)
        self.log_priors = np.log(counts / len(y))
        with warnings.catch_warnings(action="ignore"):
            self.mixtures = [
                GaussianMixture(size, random_state=self.seed, **self.options).fit(X[y == label])
                for label, size in zip(self.classes, self.sizes, strict=True)
            ]
        return self

    def predict(self, X):
        scores = np.column_stack([mixture.score_samples(X) for mixture in self.mixtures]) + self.log_priors
        return self.classes[scores.argmax(axis=1)]


def sizes_of(network):
    return network.output_weights_.sum(axis=0).round().astype(int)


def run(folder):
    found = [stream for stream in streams.load(folder) if not stream.has_anomalies]
    rows = [_over_seeds(stream) for stream in [stream for stream in found if stream.name in NAMES] or found]
    tables.show(["stream", "M", "BMLC", "its range", "GaussianMixture", "its range"], rows)
    _paper_size()


def _over_seeds(stream):
    (X, test), (y, truth) = np.array_split(stream.frame.to_numpy(), 2), np.array_split(stream.labels, 2)
    ours, theirs = [], []
    for seed in range(SEEDS):
        network = BMLC(random_state=seed).fit(X, y)
        ours.append(100 * network.score(test, truth))
        theirs.append(100 * np.mean(ClassMixtures(sizes_of(network), seed).fit(X, y).predict(test) == truth))
    spreads = [
        text for found in (ours, theirs) for text in (f"{np.mean(found):.2f}", f"{min(found):.1f} to {max(found):.1f}")
    ]
    return [stream.name, len(network.centres_), *spreads]


def _paper_size(samples=135_518, features=63, classes=60, neurons=453):
    random = np.random.default_rng(0)
    priors = random.gamma(2.0, size=classes) + 0.2
    y = random.choice(classes, samples, p=priors / priors.sum())
    modes, shapes = random.normal(size=(classes, 8, features)), random.normal(0, 0.3, (classes, 14, features))
    X = modes[y, random.integers(8, size=samples)] + 0.7 * random.normal(size=(samples, features))
    for label in range(classes):
        X[y == label] += random.normal(size=(np.sum(y == label), 14)) @ shapes[label]
    BMLC().fit(X[:200], y[:200] % 2).predict(X[:1])
    started = time.perf_counter()
    network = BMLC(neurons, rank=14).fit(X, y)
    fitting = time.perf_counter() - started
    peer = ClassMixtures(sizes_of(network), 0, max_iter=2).fit(X, y)
    ours, theirs = (tables.seconds(lambda model=model: model.predict(X)) for model in (network, peer))
    print(f"At the paper's size the fit takes {fitting:.1f} s. Scoring takes {ours:.1f} s, against {theirs:.1f} s.")
