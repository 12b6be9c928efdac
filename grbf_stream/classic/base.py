"""What the three sequential networks share."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data
from tqdm import tqdm

from grbf_stream.arrays import Doubles, Floats, Ints
from grbf_stream.classic import inputs
from grbf_stream.classic import kernel as published
from grbf_stream.classic.annealing import RATE, Annealer, Step
from grbf_stream.classic.kernel import CENTRES, FIELDS, WEIGHTS, Layer
from grbf_stream.errors import InputError
from grbf_stream.rows.batch import UNLABELLED

SAMPLES_A_NEURON, MOST_NEURONS = 100, 4000
RANK = 14  # D′, as in the paper's experiment
REMEMBERED = 2048  # samples that `learn_one` can anneal on


class SequentialNetwork(ClassifierMixin, BaseEstimator):
    """A central layer that is annealed by the paper's sequential rules.

    Parameters
    ----------
    n_neurons
        M. By default one for each 100 samples, and at least one for each class.
    rank
        D′, the directions that each field learns. By default 14, or all if there are fewer. 0 stops after Univar.
    coupling
        The last μ. 0 is the paper's; the default keeps the pull of four samples, so that no field collapses.
    learn_weights
        Whether the weights P_r are learned afterwards, with all else fixed.
    cutoff
        ln ε: activations are 0 where ln A is below it, so such samples are not learned and get equal probabilities.
    scale
        Whether each feature is given a standard deviation of 1 first.
    random_state
        The seed of all that is drawn at random.

    Attributes
    ----------
    classes_, centres_, covariances_, weights_, loads_, output_weights_
        Centres and covariances are in the features' own units.
    sigma_f_
        The width at which Univar's log-likelihood peaked, in scaled units.
    history_
        Each annealing step's stage, parameter and mean ln A.
    """

    _takes_unlabelled: ClassVar[bool] = False

    def __init__(
        self,
        n_neurons: int | None = None,
        *,
        rank: int | None = None,
        coupling: float | None = None,
        learn_weights: bool = False,
        cutoff: float = -math.inf,
        scale: bool = True,
        random_state: int | None = 0,
    ) -> None:
        self.n_neurons = n_neurons
        self.rank = rank
        self.coupling = coupling
        self.learn_weights = learn_weights
        self.cutoff = cutoff
        self.scale = scale
        self.random_state = random_state

    def fit(self, X: Any, y: Any, on_step: Callable[[Step], None] | None = None) -> Self:
        """Anneal on `X`, of shape (n, features), and its n labels `y`.

        `on_step` is called after each step, and may use the network as it then is.
        """
        X, y = validate_data(self, X, y, dtype=np.float64)
        self._names = list(getattr(self, "feature_names_in_", range(X.shape[1])))
        self._anneal(X, y, self.n_neurons, on_step)
        kept = np.random.default_rng(0).permutation(len(X))[:REMEMBERED]
        self._memory = deque(zip(X[kept], y[kept], strict=True), REMEMBERED)
        self._due = math.inf
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest label for each row of `X`, of shape (n, features)."""
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]

    def predict_proba(self, X: Any) -> Doubles:
        """Shape (n, classes), in the order of `classes_`, for `X`, of shape (n, features)."""
        return inputs.as_probabilities(self._respond(self._checked(X))[1])

    def score_samples(self, X: Any) -> Doubles:
        """ln A(x), the log-density in the features' own units, for each row of `X`, of shape (n, features)."""
        return self._respond(self._checked(X))[0] - np.log(self._scaler.unit).sum()

    def activations(self, X: Any) -> Doubles:
        """a_r (7), of shape (n, M), for `X`, of shape (n, features)."""
        return self._respond(self._checked(X), with_activations=True)[2]

    def threshold(self, X: Any, alpha: float) -> float:
        """ln ε(α) (74): the ln A that a share `alpha` of `X` falls below. Samples not fitted to give a truer one."""
        if not 0.0 < alpha < 1.0:
            raise InputError(f"alpha must lie between 0 and 1, not {alpha}")
        return float(np.quantile(self.score_samples(X), alpha))

    def learn_one(self, x: dict[Any, float], y: Any) -> None:
        """Apply the sequential rules to one sample `x`, a map from features to numbers, with its label `y`.

        Annealing needs to see samples more than once. So with no `fit` before, the network anneals on those so
        far each time that their number doubles, up to 2,048. It does so again for a class that it has not seen.
        """
        if not hasattr(self, "_memory"):
            self._names = sorted(x, key=repr)
            self._memory = deque(maxlen=REMEMBERED)
            self._due = 1
        row, is_fitted = self._row(x), hasattr(self, "classes_")
        if y is None and not self._takes_unlabelled:
            raise InputError("a label is None: only ExtendedGRBF takes unlabelled samples")
        self._memory.append((row[0], y))
        known = self.classes_.tolist() if is_fitted else []
        if (y is not None and y not in known) or (is_fitted and len(self._memory) >= self._due):
            X = np.array([row for row, _ in self._memory])
            labels = np.array([label for _, label in self._memory], object)
            self.n_features_in_ = X.shape[1]
            self._due = min(2 * len(X), REMEMBERED) if len(X) < REMEMBERED else math.inf
            self._anneal(X, labels, self.n_neurons and min(max(self.n_neurons, len(known) + 1), len(X)), None)
        elif is_fitted:
            label = np.array([UNLABELLED if y is None else known.index(y)])
            published.present(self._layer, self._padded(row), label, np.zeros(1, np.int64), self._rules(), np.empty(1))

    def predict_proba_one(self, x: dict[Any, float]) -> dict[Any, float]:
        """Each class's probability for `x`, a map from features to numbers."""
        if not hasattr(self, "classes_"):
            return {}
        probabilities = inputs.as_probabilities(self._respond(self._row(x))[1])[0]
        return dict(zip(self.classes_.tolist(), probabilities.tolist(), strict=True))

    def predict_one(self, x: dict[Any, float]) -> Any:
        """The likeliest label for `x`, or None before any has been learned."""
        probabilities = self.predict_proba_one(x)
        return max(probabilities, key=probabilities.__getitem__, default=None)

    @property
    def centres_(self) -> Doubles:
        """c_r: shape (M, features), in the features' own units."""
        return self._scaler.origin + self._scaler.unit * self._layer.centres[:, : self.n_features_in_]

    @property
    def covariances_(self) -> Doubles:
        """Σ_r: shape (M, features, features), in the features' own units."""
        layer, size = self._layer, self.n_features_in_
        directions, rest = layer.axes.directions[:, :, :size].astype(float), layer.axes.rest[:, None]
        scaled = np.einsum("rid,ri,rie->rde", directions, layer.axes.variances - rest, directions)
        scaled = (
            scaled + rest[:, :, None] * np.eye(size)
            if layer.is_multivariate
            else 0 * scaled + layer.variance * np.eye(size)
        )
        return scaled * np.outer(self._scaler.unit, self._scaler.unit)

    @property
    def weights_(self) -> Doubles:
        """P_r: shape (M,)."""
        return self._layer.weight * np.exp(self._layer.log_share)

    @property
    def loads_(self) -> Doubles:
        """⟨a_r⟩, each neuron's mean activation: shape (M,)."""
        return self._layer.loads * np.exp(self._layer.log_share)

    @property
    def output_weights_(self) -> Doubles:
        """f_r: shape (M, classes)."""
        return self._layer.outputs.copy()

    def _organise(self, annealer: Annealer, labels: Ints) -> None:
        """Whatever comes before Univar. It must call `annealer.start`."""
        raise NotImplementedError

    def _finish(self, annealer: Annealer) -> None:
        """Whatever comes after the central layer has been learned."""

    def _rules(self) -> int:
        return CENTRES | FIELDS * self._layer.is_multivariate

    def _anneal(self, X: Doubles, y: Any, neurons: int | None, on_step: Callable[[Step], None] | None) -> None:
        classes, labels = inputs.number_labels(y, self._takes_unlabelled)
        rank = min(RANK, X.shape[1]) if self.rank is None else self.rank
        if not 0 <= rank <= X.shape[1] or (self.coupling or 0) < 0:
            raise InputError(f"rank must be from 0 to the {X.shape[1]} features, and coupling at least 0")
        if neurons is None:
            neurons = min(max(len(X) // SAMPLES_A_NEURON, self._least_neurons(len(classes))), len(X), MOST_NEURONS)
        neurons = inputs.check_neurons(neurons, len(classes), min(len(X), MOST_NEURONS))
        self.classes_, self._scaler, self._layer = classes, inputs.Scaler(X, self.scale), Layer()
        self._layer.resize(features=X.shape[1], neurons=neurons, classes=len(classes), rank=rank)
        self.history_: list[Step] = []
        with tqdm(desc=type(self).__name__, unit=" steps", delay=2, leave=False, disable=None) as bar:

            def record(step: Step) -> None:
                self.history_.append(step)
                bar.set_postfix_str(f"{step.stage}, ln A {step.log_likelihood:.2f}", refresh=False)
                bar.update()
                if on_step:
                    on_step(step)

            annealer = Annealer(self._layer, self._padded(X), labels, np.random.default_rng(self.random_state), record)
            self._organise(annealer, labels)
            annealer.univar()
            self.sigma_f_ = math.sqrt(self._layer.variance)
            if rank:
                annealer.multivar(self.coupling)
                annealer.remainder()
            else:
                annealer.settle("settling", CENTRES)
            if self.learn_weights:
                annealer.settle("weights", WEIGHTS, RATE)
            self._finish(annealer)
        self._layer.rate, self._layer.log_cutoff = RATE / 10, self.cutoff + np.log(self._scaler.unit).sum()

    def _least_neurons(self, classes: int) -> int:
        return classes

    def _checked(self, X: Any) -> Doubles:
        check_is_fitted(self, "classes_")
        return validate_data(self, X, dtype=np.float64, reset=False)

    def _row(self, x: dict[Any, float]) -> Doubles:
        try:
            row = np.array([[x[name] for name in self._names]], float)
        except KeyError, TypeError, ValueError:
            row = np.zeros((1, 0))
        if row.shape != (1, len(x)) or not (len(x) and np.isfinite(row).all()):
            raise InputError(f"a classic network needs a finite number for each of {self._names}, and no others")
        return row

    def _padded(self, X: Doubles) -> Floats:
        rows = np.zeros((len(X), self._layer.centres.shape[1]), np.float32)
        rows[:, : X.shape[1]] = self._scaler(X)
        return rows

    def _respond(self, X: Doubles, with_activations: bool = False) -> tuple[Doubles, Doubles, Doubles]:
        layer = self._layer
        found = (
            np.empty(len(X)),
            np.empty((len(X), layer.classes)),
            np.empty((len(X), layer.neurons * with_activations)),
        )
        published.respond(layer, self._padded(X), *found)
        return found
