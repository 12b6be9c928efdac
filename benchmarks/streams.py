"""The streams that the benchmarks run on, and the ways in which labels reach a learner."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from river import datasets

# Rows by which a label is late, and the share of rows that have one.
PROTOCOLS = {"at-once": (0, 1.0), "late": (100, 1.0), "sparse": (0, 1 / 20)}


@dataclass
class Stream:
    name: str
    frame: pd.DataFrame
    labels: np.ndarray
    runs: np.ndarray | None = None
    is_stationary: bool = True

    @property
    def has_anomalies(self):
        return self.name.startswith("anomaly")

    def samples(self):
        return self.frame.to_dict("records")


def load(folder: Path | None) -> list[Stream]:
    """Each `NAME.csv.gz` in `folder`, or the streams that River bundles.

    A file has a `label` column. Names that start with `anomaly` label anomalies 1, and a `run` column cuts such
    a stream into separate runs. A `MANIFEST.tsv` with `name` and `kind` says which streams are `stationary`.
    """
    if folder is None:
        bundled = {
            "image-segments": datasets.ImageSegments(),
            "phishing": datasets.Phishing(),
            "anomaly-shuttle": datasets.Shuttle().take(10_000),
        }
        return [_from_pairs(name, pairs) for name, pairs in bundled.items()]
    manifest = folder / "MANIFEST.tsv"
    kinds = pd.read_csv(manifest, sep="\t", index_col="name")["kind"] if manifest.exists() else {}
    streams = []
    for path in sorted(folder.glob("*.csv.gz")):
        name, frame = path.name.removesuffix(".csv.gz"), pd.read_csv(path)
        labels = frame.pop("label").astype(str).to_numpy()
        runs = frame.pop("run").to_numpy() if "run" in frame else None
        streams.append(Stream(name, frame.astype(float), labels, runs, kinds.get(name) == "stationary"))
    return streams


def _from_pairs(name, pairs):
    samples, labels = zip(*pairs, strict=True)
    return Stream(name, pd.DataFrame(samples).astype(float), np.array([str(label) for label in labels]))


def prequential(model, stream, protocol, unlabelled=False, draw=0):
    """Predict each row, then learn the one whose label is due. Returns accuracy, log loss and calibration error."""
    delay, share = PROTOCOLS[protocol]
    samples, labels = stream.samples(), stream.labels.tolist()
    has_label = np.random.default_rng(draw).random(len(samples)) < share
    outcomes = []
    for now, x in enumerate(samples):
        answer = model.predict_proba_one(x) or {None: 0.0}
        guess = max(answer, key=answer.get)
        outcomes.append((guess == labels[now], answer[guess], answer.get(labels[now], 0.0)))
        due = now - delay
        if due >= 0 and (has_label[due] or unlabelled):
            model.learn_one(samples[due], labels[due] if has_label[due] else None)
    right, confidence, truth = np.array(outcomes, float).T
    tenths = np.minimum(confidence * 10, 9).astype(int)
    calibration = np.abs(np.bincount(tenths, right - confidence)).sum() / len(right)
    return 100 * right.mean(), -np.log(np.maximum(truth, 1e-6)).mean(), calibration


def labelled(folder):
    return [stream for stream in load(folder) if not stream.has_anomalies]
