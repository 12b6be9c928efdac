"""All that one stream has learned, behind one class. The daemon, replay and Spark use this and no kernel."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from grbf_stream.arrays import Doubles, Ints
from grbf_stream.classifier.model import ClassifierModel
from grbf_stream.density.model import DensityModel
from grbf_stream.errors import LimitError
from grbf_stream.monitor.kernel import LEAST_WARM_UP
from grbf_stream.monitor.model import Monitor
from grbf_stream.monitor.settings import FeatureSettings, Policy
from grbf_stream.monitor.signals import Anomaly, Flatlines, Recovery, Signal
from grbf_stream.monitor.teaching import Teaching
from grbf_stream.rows import batch
from grbf_stream.rows.batch import ASK, UNLABELLED
from grbf_stream.rows.classes import Classes
from grbf_stream.rows.columns import Columns, without_nones
from grbf_stream.rows.lengths import WEEK, Length
from grbf_stream.threads import side_by_side

__all__ = [
    "LEAST_WARM_UP",
    "MOST_ROWS",
    "Anomaly",
    "FeatureSettings",
    "Flatlines",
    "ModelSettings",
    "Recovery",
    "Signal",
    "StreamModel",
    "Summary",
    "Teaching",
]

ACCURACY_WINDOW = 1000  # labelled samples
MOST_ROWS = 4096  # in one call to `run`
MOST_FIELD_BYTES = 3 << 30  # so that any model can be stored; only full covariances of hundreds of features get there

_PLAIN = FeatureSettings()
_UNLABELLED = np.full(MOST_ROWS, UNLABELLED)
_ONE_TO_ASK, _NO_STEP = np.array([ASK]), np.zeros(1)


@dataclass(frozen=True)
class ModelSettings:
    """What shapes a `StreamModel`.

    Parameters
    ----------
    anneal, warm_up
        How long annealing lasts, and how long it takes to learn what is normal.
    rule
        How fields learn: `"auto"`, `"moments"` or `"published"`. A model keeps the rule that it was made with.
    false_alerts
        How many are allowed in a week.
    faults
        The labels, as text, that alert when samples carry them.
    features
        Gives the settings of a feature from its name. None leaves all at their defaults.
    """

    anneal: Length
    warm_up: Length
    rule: str = "auto"
    false_alerts: float = 1.0
    faults: Collection[str] = ()
    features: Callable[[Any], FeatureSettings] | None = None


class Summary(NamedTuple):
    """How a model stands."""

    stage: Literal["annealing", "learning", "watching"]
    progress: float  # of the warm-up, from 0 to 1
    sigma: float  # the width that annealing still adds, in standard deviations
    mu: float  # the coupling of the fields to their shared shape, in samples
    neurons: int
    unwatched: list[Any]  # features that the baseline does not know
    missing: dict[Any, int]  # values that each feature has lacked
    classes: dict[Any, int]  # labelled samples
    accuracy: float | None  # over the last ACCURACY_WINDOW of them, each scored before it was learned
    log_likelihood: float  # the moving average of ln A
    threshold: float  # for that average


class StreamModel:
    """A stream's classifier, density and monitor, on the same columns.

    Parameters
    ----------
    settings
        See `ModelSettings`. `configure` changes them.

    Attributes
    ----------
    columns, classes
        The features and labels so far. Rows have one column for each feature, in this order: D in all.
    """

    def __init__(self, settings: ModelSettings) -> None:
        self.rule = settings.rule
        self.columns = Columns()
        self.classes = Classes()
        self._classifier: ClassifierModel | None = None  # made with the first label
        self._density = DensityModel.new(settings.anneal, self.rule)
        self._monitor = Monitor()
        self._outcomes = b""  # of the latest labelled samples: 1 where the classifier was right
        self._apply(settings)

    @property
    def nbytes(self) -> int:
        """The memory that its arrays take."""
        reservoirs = [teaching.reservoir for teaching in self.teachings.values()]
        states = [part.state for part in (self._classifier, self._density, self._monitor) if part]
        return sum(state.nbytes for state in states + reservoirs)

    @property
    def is_watching(self) -> bool:
        """Whether the warm-up has ended."""
        return bool(self._monitor.state.is_watching)

    @property
    def warm_up_samples(self) -> int:
        """How many samples the warm-up has learned. It needs LEAST_WARM_UP."""
        return self._monitor.state.reservoir.seen

    @property
    def teachings(self) -> Mapping[int, Teaching]:
        """The teachings that stand, by number, oldest first."""
        return self._monitor.teachings

    @property
    def is_alarmed(self) -> bool:
        """Whether an `Anomaly` has been signalled, and no `Recovery` since."""
        return bool(self._monitor.state.alarm.is_open)

    def configure(self, settings: ModelSettings) -> None:
        """Take new `settings`, and fit the baseline again if they bear on it."""
        before = self._monitor.fitted_for()
        self._apply(settings)
        if before != self._monitor.fitted_for():
            self._monitor.refit()

    def stretches(self, names: Sequence[Any], values: Doubles, labels: Sequence[Any] | None) -> dict[int, list[Any]]:
        """Say where a batch must be cut for `run`, or raise `LimitError`. This changes nothing.

        Parameters
        ----------
        names, values
            The batch, of shape (n, len(names)).
        labels
            One for each row, with None for an unlabelled one; or None.

        Returns
        -------
        The first row of each stretch, and the features to `admit` before it.
        """
        starts: dict[int, list[Any]] = {start: [] for start in range(0, len(values), MOST_ROWS)}
        new_classes = self.classes.unknown(labels or ())
        if labels and new_classes and not self._classifier:
            starts[next(i for i, label in enumerate(labels) if label is not None)] = []
        if names != self.columns.names:
            starts |= {part.start: new for part, new in self.columns.stretches(names, values)}
        if self.rule == "moments" and (new_classes or any(starts.values())):
            _check_fields(len(self.columns) + sum(map(len, starts.values())), len(self.classes) + len(new_classes))
        return starts

    def admit(self, features: list[Any], labels: list[Any]) -> None:
        """Make room for these new `features` and `labels`."""
        self.columns.add(features)
        self.classes.add(labels)
        if labels and not self._classifier:
            self._classifier = ClassifierModel.new(self.settings.anneal, self.rule)
        if self._classifier:
            self._classifier.fit_to(len(self.columns), len(self.classes))
        self._density.fit_to(len(self.columns))
        self._monitor.fit_to(len(self.columns), len(self.classes))
        self._apply(self.settings)

    def run(
        self,
        rows: Doubles,
        steps: Doubles,
        labels: Sequence[Any] | None,
        modes: Ints,
        hear: Callable[[int, Signal], None],
        blamed: Callable[[], Sequence[Any] | None],
    ) -> tuple[Doubles, Doubles | None]:
        """Score each row, and then learn it if its mode says so.

        Parameters
        ----------
        rows
            Shape (n, D), with n up to MOST_ROWS. NaN and infinity are missing values.
        steps
            Shape (n,): the seconds that each row adds to the stream's age, from `Clock.advance`.
        labels
            One admitted label, or None, for each row; or None.
        modes
            At least n of `LEARN`, `FROZEN` and `ASK`, from `rows.batch`.
        hear
            Is called with a row's place and each `Signal` that the row raises, in order.
        blamed
            Gives the features that the open alert already names, or None if there is no such alert.

        Returns
        -------
        The scores, of shape (n, `batch.SCORES`); and the class probabilities, of shape (n, len(classes)), or None
        before the first label.
        """
        numbers = _UNLABELLED if labels is None else self.classes.numbers(labels)
        scores = np.empty((len(rows), batch.SCORES))
        answers, events = None, self._follow(rows, steps, numbers, modes, scores)
        if self._classifier:
            # The others run beside the classifier until they have an event, which may need its answer.
            classify = partial(self._classify, rows, steps, numbers, modes)
            answers, earliest = side_by_side(len(rows), classify, partial(next, events, None))
            events = itertools.chain([earliest], events) if earliest else events
        if answers is not None and labels is not None:
            were_right = (answers.argmax(axis=1) == numbers)[(numbers != UNLABELLED) & (answers[:, 0] > 0)]
            self._outcomes = (self._outcomes + were_right.tobytes())[-ACCURACY_WINDOW:]
        for i, event in events:
            guess = None if answers is None or not answers[i].any() else self.classes.labels[answers[i].argmax()]
            for signal in self._monitor.signals(event, rows[i], self.columns.names, blamed(), guess):
                hear(i, signal)
        return scores, answers

    def predict(self, x: Mapping[Any, float | None]) -> tuple[dict[Any, float], float, float]:
        """Score the sample `x`, a map from features to values, and change nothing.

        Returns
        -------
        The probability of each class and taught state; the log-likelihood ln A; and the novelty, from 0 to 1.
        """
        packed = self.columns.pack_exact(x) or self.columns.pack(without_nones(x))
        rows, scores = np.ndarray((1, len(self.columns)), float, bytearray(packed)), np.zeros((1, batch.SCORES))
        answers = self._classify(rows, _NO_STEP, _UNLABELLED, _ONE_TO_ASK)
        next(self._follow(rows, _NO_STEP, _UNLABELLED, _ONE_TO_ASK, scores), None)
        score = scores.tolist()[0]
        probabilities = {} if answers is None else dict(zip(self.classes.labels, answers.tolist()[0], strict=True))
        if (teaching := self.teachings.get(int(score[batch.TEACHING]))) and teaching.label is not None:
            probabilities = {label: p * (1 - score[batch.CONFIDENCE]) for label, p in probabilities.items()}
            probabilities[teaching.label] = probabilities.get(teaching.label, 0.0) + score[batch.CONFIDENCE]
        return probabilities, score[batch.LOG_LIKELIHOOD], score[batch.NOVELTY]

    def teach(self, number: int, label: Any, is_fault: bool, rows: Doubles, group: str | None = None) -> None:
        """Add a `Teaching`, with its `label`, `is_fault` and `group`, under a `number` above 0.

        `rows` has shape (n, D), in the order of time.
        """
        self._monitor.teach(number, label, is_fault, rows, group)

    def forget(self, number: int) -> Teaching:
        """Take back the teaching with this `number`, and return it."""
        return self._monitor.forget(number)

    def renumber(self, numbers: Mapping[int, int]) -> None:
        """Give the teachings new `numbers`, by their old ones."""
        self._monitor.renumber(numbers)

    def end_warm_up(self) -> None:
        """Fit the baseline now, and start watching. This ends any alarm, with no signal."""
        self._monitor.end_warm_up()

    def set_alarm(self, is_raised: bool) -> None:
        """If it `is_raised` the alarm lasts until the stream is calm; if not, what led to it is forgotten too."""
        self._monitor.set_alarm(is_raised)

    def flatlines(self) -> Flatlines:
        """The features that are stuck now."""
        return self._monitor.flatlines(self.columns.names)

    def clear_flatlines(self) -> None:
        """Count every feature's repeats from zero again. No signal is sent."""
        self._monitor.clear_flatlines()

    def normal_values(self) -> Doubles:
        """Shape (D,): each feature's mean in the warm-up, in its own units, or NaN."""
        return self._monitor.normal_values()

    def summary(self) -> Summary:
        """How the model stands."""
        monitor = self._monitor
        density = self._density
        names = self.columns.names
        log_likelihood, threshold = monitor.health(density.health())
        return Summary(
            stage="watching" if self.is_watching else "learning" if density.annealed == 1.0 else "annealing",
            progress=monitor.progress,
            sigma=density.sigma,
            mu=density.state.mixture.coupling,
            neurons=sum(part.neurons for part in (self._classifier, density, monitor) if part),
            unwatched=[names[j] for j in monitor.unwatched()],
            missing={name: count for name, count in zip(names, monitor.missing(), strict=True) if count},
            classes=dict(zip(self.classes.labels, monitor.state.labels_seen.tolist(), strict=True)),
            accuracy=self._outcomes.count(1) / len(self._outcomes) if self._outcomes else None,
            log_likelihood=log_likelihood,
            threshold=threshold,
        )

    def _follow(
        self, rows: Doubles, steps: Doubles, labels: Ints, modes: Ints, scores: Doubles
    ) -> Iterator[tuple[int, int]]:
        self._density.run(rows, steps, modes, scores)
        yield from self._monitor.run(rows, steps, labels, modes, scores)

    def _classify(self, rows: Doubles, steps: Doubles, labels: Ints, modes: Ints) -> Doubles | None:
        if not self._classifier:
            return None
        answers = np.empty((len(rows), len(self.classes)))
        self._classifier.run(rows, steps, labels, modes, answers)
        return answers

    def _apply(self, settings: ModelSettings) -> None:
        self.settings = settings
        self._density.state.alpha = min(max(settings.false_alerts / WEEK, 1e-15), 1e-3)
        features = [settings.features(name) if settings.features else _PLAIN for name in self.columns.names]
        policy = Policy(settings.false_alerts, self.rule, features, self.classes.labels)
        is_fault = [str(label) in settings.faults for label in self.classes.labels]
        self._monitor.configure(policy, settings.anneal, settings.warm_up, is_fault)


def _check_fields(features: int, classes: int) -> None:
    """Each class may add a neuron to the classifier and to the baseline, beside the few hundred that any key has."""
    if 4 * features**2 * (3 * classes + 654) > MOST_FIELD_BYTES:
        raise LimitError(
            f"{features} features and {classes} classes are too many for the rule `moments`: use the rule `auto`"
        )
