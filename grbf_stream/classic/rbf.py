"""The classical RBF network: fixed basis functions, and output weights by the pseudo-inverse."""

import warnings
from typing import Any, Literal, Self, get_args

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import xlogy
from sklearn.base import BaseEstimator
from sklearn.cluster import KMeans
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted, validate_data
from tqdm import tqdm, trange

from grbf_stream.arrays import Doubles
from grbf_stream.classic import inputs
from grbf_stream.errors import InputError

Kernel = Literal["gaussian", "full-gaussian", "multiquadric", "thin-plate"]
Centres = Literal["kmeans", "samples", "ols"]
Task = Literal["auto", "classification", "regression"]

MOST_CENTRES = 5000
MOST_CANDIDATES = 2000  # for orthogonal least squares
MOST_CELLS = 1 << 28  # in the design matrix, or in the full covariances


class RBFNetwork(BaseEstimator):
    """A radial-basis-function network for classification or regression.

    Parameters
    ----------
    n_neurons
        The number of centres; by default about 3√N. `centres="samples"` takes them all.
    kernel
        `"gaussian"` is exp(−d²/σ²), `"full-gaussian"` gives each centre its cluster's covariance, `"multiquadric"`
        is √(σ² + d²), and `"thin-plate"` is d² ln d.
    centres
        `"kmeans"`, `"samples"` (exact interpolation), or `"ols"` (orthogonal least squares).
    width
        σ, in scaled units; by default twice the mean distance from a centre to the next. For `"full-gaussian"`, a
        factor on each covariance's root.
    task
        `"auto"` takes labels of a floating-point type for regression.
    scale
        Whether each feature is given a standard deviation of 1 first.
    random_state
        The seed of all that is drawn at random.

    >>> x = np.linspace(0, 6, 40)[:, None]
    >>> network = RBFNetwork(n_neurons=8, centres="ols").fit(x, np.sin(x[:, 0]))
    >>> round(float(network.predict([[np.pi / 2]])[0]), 1)
    1.0
    """

    _whiteners: Doubles

    def __init__(
        self,
        n_neurons: int | None = None,
        *,
        kernel: Kernel = "gaussian",
        centres: Centres = "kmeans",
        width: float | None = None,
        task: Task = "auto",
        scale: bool = True,
        random_state: int | None = 0,
    ) -> None:
        self.n_neurons = n_neurons
        self.kernel = kernel
        self.centres = centres
        self.width = width
        self.task = task
        self.scale = scale
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to `X`, of shape (n, features). `y` has n labels, or numbers of shape (n,) or (n, outputs)."""
        for name, kind in (("kernel", Kernel), ("centres", Centres), ("task", Task)):
            if getattr(self, name) not in get_args(kind):
                raise InputError(f"{name} must be one of {get_args(kind)}, not {getattr(self, name)!r}")
        if self.width is not None and not self.width > 0:
            raise InputError(f"width must be above 0, not {self.width}")
        X, y = validate_data(self, X, y, dtype=np.float64, multi_output=True)
        targets = self._targets(y)
        self._scaler = inputs.Scaler(X, self.scale)
        rows, random = self._scaler(X), np.random.default_rng(self.random_state)
        count = min(int(3 * len(X) ** 0.5), len(X) // 2 or 1, 500) if self.n_neurons is None else self.n_neurons
        count = inputs.check_neurons(len(X) if self.centres == "samples" else count, 1, len(X))
        candidates = min(len(X), max(count, MOST_CANDIDATES)) if self.centres == "ols" else count
        if (
            count > MOST_CENTRES
            or candidates * max(len(X), X.shape[1] ** 2 * (self.kernel == "full-gaussian")) > MOST_CELLS
        ):
            raise InputError(f"{candidates:,} centres are too many for this data: use centres='kmeans' with fewer")
        if self.centres == "kmeans":
            with warnings.catch_warnings(action="ignore"):  # about duplicate points, which do no harm here
                self._centres = KMeans(count, n_init=1, random_state=self.random_state).fit(rows).cluster_centers_
        else:
            self._centres = rows if candidates == len(X) else rows[np.sort(random.choice(len(X), candidates, False))]
        self._shape(rows, self._centres[random.permutation(candidates)[:count]])
        if self.centres == "ols":
            chosen = orthogonal_least_squares(self._design(rows)[:, :-1], targets.reshape(len(X), -1), count)
            self._centres, self._whiteners = self._centres[chosen], self._whiteners[chosen]
        self.weights_ = np.linalg.lstsq(self._design(rows), targets)[0]
        self.centres_ = self._scaler.origin + self._scaler.unit * self._centres
        return self

    def decision_function(self, X: Any) -> Doubles:
        """The output layer's values for `X`, of shape (n, features): a column for each class or output."""
        check_is_fitted(self, "weights_")
        rows = self._scaler(validate_data(self, X, dtype=np.float64, reset=False))
        return np.concatenate(
            [self._design(part) @ self.weights_ for part in np.array_split(rows, len(rows) // 4096 + 1)]
        )

    def predict(self, X: Any) -> np.ndarray:
        """The label, or the outputs, for each row of `X`, of shape (n, features)."""
        outputs = self.decision_function(X)
        return outputs if self.classes_ is None else self.classes_[outputs.argmax(axis=1)]

    def predict_proba(self, X: Any) -> Doubles:
        """Shape (n, classes), in the order of `classes_`, for `X`, of shape (n, features)."""
        outputs = self.decision_function(X)
        if self.classes_ is None:
            raise InputError("this network was fitted for regression: fit it with task='classification'")
        return inputs.as_probabilities(outputs)

    def score(self, X: Any, y: Any) -> float:
        """The accuracy on `X` against `y`, or R² for regression."""
        predicted = self.predict(X)
        return float((r2_score if self.classes_ is None else accuracy_score)(y, predicted))

    def _targets(self, y: np.ndarray) -> Doubles:
        self.classes_: np.ndarray | None = None
        if self.task == "regression" or (self.task == "auto" and y.dtype.kind == "f"):
            return y.astype(float)
        if y.ndim > 1:
            raise InputError(f"labels must be one column, not of shape {y.shape}")
        self.classes_, labels = inputs.number_labels(y, allows_none=False)
        return np.eye(len(self.classes_))[labels]

    def _shape(self, rows: Doubles, typical: Doubles) -> None:
        """`typical` are as many centres as the network will have, spaced as they will be."""
        apart = cdist(typical, typical)
        nearest = np.where(apart > 0, apart, np.inf).min(axis=1)
        spacing = nearest.mean() if np.isfinite(nearest).all() else 1.0
        self.width_ = self.width or spacing * (1.0 if self.centres == "samples" else 2.0)
        count, size = self._centres.shape
        self._whiteners = np.zeros((count, 0, 0))
        if self.kernel == "full-gaussian":
            # Each cluster's maximum-likelihood covariance, steadied by a sphere of the centres' spacing.
            owners = np.concatenate([cdist(part, self._centres).argmin(axis=1) for part in np.array_split(rows, 64)])
            self._whiteners = np.empty((count, size, size))
            self.width_ = self.width or size**0.5
            for r in range(count):
                offsets = rows[owners == r] - self._centres[r]
                covariance = (offsets.T @ offsets + spacing**2 * np.eye(size)) / (len(offsets) + size)
                self._whiteners[r] = np.linalg.inv(np.linalg.cholesky(covariance)).T / self.width_

    def _design(self, rows: Doubles) -> Doubles:
        """Φ, with a last column of ones."""
        if self.kernel == "full-gaussian":
            fields = tqdm(zip(self._centres, self._whiteners, strict=True), delay=2, leave=False, disable=None)
            values = np.exp(-0.5 * np.array([(((rows - centre) @ root) ** 2).sum(axis=1) for centre, root in fields]).T)
        else:
            squares = cdist(rows, self._centres, "sqeuclidean")
            if self.kernel == "gaussian":
                values = np.exp(-squares / self.width_**2)
            else:
                values = (
                    np.sqrt(self.width_**2 + squares) if self.kernel == "multiquadric" else xlogy(squares, squares) / 2
                )
        return np.column_stack([values, np.ones(len(rows))])


def orthogonal_least_squares(candidates: Doubles, targets: Doubles, count: int) -> list[int]:
    """Choose columns one by one, each the one that lowers the squared error most beside those before and a bias."""
    columns, errors = candidates - candidates.mean(axis=0), targets - targets.mean(axis=0)
    first_lengths, chosen = (columns**2).sum(axis=0), []
    for _ in trange(count, desc="RBFNetwork", unit=" centres", delay=2, leave=False, disable=None):
        lengths = np.einsum("ij,ij->j", columns, columns)
        gains = ((errors.T @ columns) ** 2).sum(axis=0) / np.where(lengths > 1e-14 * first_lengths, lengths, np.inf)
        if not gains.max() > 0:
            break
        chosen.append(int(gains.argmax()))
        direction = columns[:, chosen[-1]] / np.sqrt(lengths[chosen[-1]])
        columns -= np.outer(direction, direction @ columns)
        errors -= np.outer(direction, direction @ errors)
    return chosen or [0]
