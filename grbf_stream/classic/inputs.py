"""Checking and scaling what the classic networks take and give."""

from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from grbf_stream.arrays import Doubles, Ints
from grbf_stream.errors import InputError
from grbf_stream.rows.batch import UNLABELLED


class Scaler:
    """Centres the features, and gives each a standard deviation of 1; or all together, if not `each`."""

    def __init__(self, X: Doubles, each: bool) -> None:
        self.origin = X.mean(axis=0)
        spread = X.std(axis=0)
        if not np.isfinite(spread).all():
            raise InputError("X holds values too large to square: rescale it, or remove the outliers")
        spread = np.where(np.ptp(X, axis=0) > 0, spread, 0.0)
        unit = spread if each else np.full(len(spread), np.sqrt(np.mean(spread**2)))
        self.unit = np.where(unit > 0, unit, 1.0)

    def __call__(self, X: Doubles) -> Doubles:
        return np.clip((X - self.origin) / self.unit, -1e9, 1e9)


def number_labels(y: Any, allows_none: bool) -> tuple[np.ndarray, Ints]:
    """The sorted classes, and each label's place among them."""
    is_known = np.array([label is not None for label in y]) if y.dtype == object else np.ones(len(y), bool)
    if not is_known.any() or not (allows_none or is_known.all()):
        raise InputError("a label is None: only ExtendedGRBF takes unlabelled samples, beside some labelled ones")
    known = np.array(y[is_known].tolist()) if y.dtype == object else y
    check_classification_targets(known)
    classes, numbers = np.unique(known, return_inverse=True)
    labels = np.full(len(y), UNLABELLED)
    labels[is_known] = numbers
    return classes, labels


def check_neurons(neurons: Any, least: int, samples: int) -> int:
    if not isinstance(neurons, int | np.integer) or not least <= neurons <= samples:
        raise InputError(f"n_neurons must be a whole number from {least} to n_samples = {samples}, not {neurons!r}")
    return int(neurons)


def as_probabilities(outputs: Doubles) -> Doubles:
    """Least-squares outputs can be negative, and all are 0 below the cut-off."""
    shares = np.maximum(outputs, 0.0) + 1e-300
    return shares / shares.sum(axis=1, keepdims=True)
