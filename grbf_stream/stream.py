"""All that one stream has learned, behind one class. The daemon, replay and Spark use this and no kernel."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from grbf_stream.arrays import Doubles, Ints
from grbf_stream.classifier.model import ClassifierModel
from grbf_stream.errors import LimitError
from grbf_stream.mixture import annealing, fields
from grbf_stream.monitor import acceptance, checks, kernel, trends
from grbf_stream.monitor.kernel import LEAST_WARM_UP
from grbf_stream.monitor.model import Monitor
from grbf_stream.monitor.reporting import Reporter
from grbf_stream.monitor.settings import FeatureSettings
from grbf_stream.monitor.signals import Anomaly, Checked, Deviation, Recovery, Signal, Standing
from grbf_stream.monitor.teaching import Subject, Teaching
from grbf_stream.monitor.trends import Forecast, Outlook, Trend
from grbf_stream.rows import batch
from grbf_stream.rows.batch import ASK, UNLABELLED
from grbf_stream.rows.classes import Classes
from grbf_stream.rows.columns import Columns, without_nones
from grbf_stream.rows.lengths import Length
from grbf_stream.threads import side_by_side

__all__ = [
    "LEAST_WARM_UP",
    "MOST_ROWS",
    "Anomaly",
    "Checked",
    "Deviation",
    "FeatureSettings",
    "Forecast",
    "ModelSettings",
    "Outlook",
    "Recovery",
    "Signal",
    "Standing",
    "StreamModel",
    "Subject",
    "Summary",
    "Teaching",
    "Trend",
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
        How the classifier's fields learn: `"auto"`, `"moments"` or `"published"`. A model keeps its first rule.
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
    neurons: int  # in the baseline and the classifier
    unwatched: list[Any]  # features that are ignored, or in a warm-up of their own
    missing: dict[Any, int]  # values that each feature has lacked
    classes: dict[Any, int]  # labelled samples
    accuracy: float | None  # over the last ACCURACY_WINDOW of them, each scored before it was learned
    log_likelihood: float  # the moving average of ln A
    threshold: float  # for that average


class StreamModel:
    """A stream's classifier and monitor, on the same columns.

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
        fields.check_rule(settings.rule)
        self.rule = settings.rule
        self.columns = Columns()
        self.classes = Classes()
        self._classifier: ClassifierModel | None = None  # made with the first label
        self._monitor = Monitor()
        self._outcomes = b""  # of the latest labelled samples: 1 where the classifier was right
        self._outlook: tuple[int, Outlook] | None = None  # and the samples that it is for
        self._apply(settings)

    @property
    def nbytes(self) -> int:
        """The memory that its arrays take."""
        monitor = self._monitor.state
        states = [monitor, *monitor.baselines[1:], *([self._classifier.state] if self._classifier else [])]
        return sum(state.nbytes for state in states) + sum(each.rows.nbytes for each in self.teachings.values())

    @property
    def is_watching(self) -> bool:
        """Whether the warm-up has ended."""
        return self._monitor.is_watching

    @property
    def warm_up_samples(self) -> int:
        """How many samples the warm-up has learned. It needs LEAST_WARM_UP."""
        return self._monitor.state.baseline.learned

    @property
    def teachings(self) -> Mapping[int, Teaching]:
        """The teachings that have not been undone, by number, oldest first."""
        return self._monitor.taught.teachings

    @property
    def successors(self) -> Mapping[int, int]:
        """For each teaching, its own number; or if a later word has replaced it, that of the one in force."""
        return self._monitor.taught.successors

    @property
    def is_fitting(self) -> bool:
        """Whether a teaching is being fitted in the background. Until that ends, most methods would wait for it."""
        return self._monitor.taught.is_fitting

    @property
    def is_settled(self) -> bool:
        """Whether `settle` has nothing to do."""
        return self._monitor.is_settled

    @property
    def is_alarmed(self) -> bool:
        """Whether an `Anomaly` has been signalled, and no `Recovery` since."""
        return bool(self._monitor.state.alarm.is_open)

    def configure(self, settings: ModelSettings) -> None:
        """Take new `settings`. They hold from the next sample."""
        self._apply(settings)
        self._monitor.is_settled = False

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
        self._monitor.taught.link()
        self.columns.add(features)
        self.classes.add(labels)
        if labels and not self._classifier:
            self._classifier = ClassifierModel.new(self.settings.anneal, self.rule)
        if self._classifier:
            self._classifier.fit_to(len(self.columns), len(self.classes))
        self._monitor.state.widen(len(self.columns), len(self.classes))
        self._apply(self.settings)

    def run(
        self,
        rows: Doubles,
        steps: Doubles,
        stamps: Doubles,
        labels: Sequence[Any] | None,
        modes: Ints,
        hear: Callable[[int, Signal], None],
    ) -> tuple[Doubles, Doubles | None]:
        """Score each row, and then learn it if its mode says so.

        Parameters
        ----------
        rows
            Shape (n, D), with n up to MOST_ROWS. NaN and infinity are missing values.
        steps
            Shape (n,): the seconds that each row adds to the stream's age, from `Clock.advance`.
        stamps
            Shape (n,): each row's time as it was given, in seconds since 1970, for gaps and the time of day.
        labels
            One admitted label, or None, for each row; or None.
        modes
            At least n of `LEARN`, `FROZEN` and `ASK`, from `rows.batch`.
        hear
            Is called with a row's place and each `Signal` that the row raises, in order.

        Returns
        -------
        The scores, of shape (n, `batch.SCORES`); and the class probabilities, of shape (n, len(classes)), or None
        before the first label.
        """
        if not self._monitor.is_settled:
            self.settle()
        numbers = _UNLABELLED if labels is None else self.classes.numbers(labels)
        scores = np.empty((len(rows), batch.SCORES))
        answers, events = None, self._monitor.run(rows, steps, stamps, numbers, modes, scores)
        if self._classifier:
            # The monitor runs beside the classifier until it has an event, which may need its answer.
            classify = partial(self._classify, rows, steps, numbers, modes)
            answers, earliest = side_by_side(len(rows), classify, partial(next, events, None))
            events = itertools.chain([earliest], events) if earliest else events
        if answers is not None and labels is not None:
            were_right = (answers.argmax(axis=1) == numbers)[(numbers != UNLABELLED) & (answers[:, 0] > 0)]
            self._outcomes = (self._outcomes + were_right.tobytes())[-ACCURACY_WINDOW:]
        for i, event in events:
            guess = None if answers is None or not answers[i].any() else self.classes.labels[answers[i].argmax()]
            for signal in self._monitor.signals(event, self._reporter, guess):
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
        if not self._monitor.is_settled:
            self._monitor.taught.link()
            rows -= self._monitor.pending_offsets()
        next(self._monitor.run(rows, _NO_STEP, _NO_STEP, _UNLABELLED, _ONE_TO_ASK, scores), None)
        score = scores.tolist()[0]
        probabilities = {} if answers is None else dict(zip(self.classes.labels, answers.tolist()[0], strict=True))
        if (teaching := self.teachings.get(int(score[batch.TEACHING]))) and teaching.label is not None:
            probabilities = {label: p * (1 - score[batch.CONFIDENCE]) for label, p in probabilities.items()}
            probabilities[teaching.label] = probabilities.get(teaching.label, 0.0) + score[batch.CONFIDENCE]
        return probabilities, score[batch.LOG_LIKELIHOOD], score[batch.NOVELTY]

    def teach(self, number: int, teaching: Teaching, offsets: Doubles | float = 0.0) -> None:
        """Add a `teaching` under a `number` above 0.

        Its rows are readings of shape (n, D), in the order of time, from which the `offsets` of that time are taken.
        """
        conditioning = self._monitor.state.conditioning
        rows = conditioning.of(teaching.rows) - offsets
        rows[:, conditioning.is_ignored[: len(self.columns)] > 0] = np.nan
        commissioned = None if teaching.commissioned is None else teaching.commissioned - offsets
        self._monitor.teach(number, teaching._replace(rows=rows, commissioned=commissioned))
        self._outlook = None

    def accept(self, number: int, features: Iterable[Any], subject: Subject) -> None:
        """Take the present behaviour of these `features` as normal, by a teaching with this `number` and `subject`."""
        monitor = self._monitor
        monitor.taught.link()
        accepted = {j: acceptance.of_present(monitor.state, j) for j in map(self.columns.index.__getitem__, features)}
        monitor.teach(number, Teaching(None, False, np.zeros((0, 0)), 0, subject, accepted=accepted))
        self._outlook = None

    def offsets(self, teachings: Iterable[Teaching], standing: Iterable[Any]) -> Doubles:
        """Shape (D,): what these `teachings` accept, with the changes of those `standing` features that have one."""
        offsets, lasting = acceptance.offsets(teachings, len(self.columns)), self._monitor.state.blame.standing
        columns = [self.columns.index[feature] for feature in standing]
        offsets[columns] += (lasting.offset - lasting.accepted)[columns]
        return offsets

    def forget(self, number: int) -> None:
        """Take back the teaching with this `number`."""
        self._monitor.forget(number)
        self._outlook = None

    def renumber(self, numbers: Mapping[int, int]) -> None:
        """Give the teachings new `numbers`, by their old ones."""
        self._monitor.taught.renumber(numbers)
        self._monitor.fresh = [numbers[number] for number in self._monitor.fresh]

    def keep_faults(self, old: StreamModel) -> None:
        """Give this new model the features of the `old` one, and the faults that it was taught."""
        self.admit(list(old.columns.names), [])
        normal = old.normal_values()
        for number, each in old._monitor.taught.in_force.items():
            if each.is_fault:
                theirs = normal[: each.rows.shape[1]] if each.normal is None else each.normal
                self._monitor.teach(number, each._replace(normal=theirs))

    def settle(self) -> None:
        """Let teachings and settings reach the running state. `run` begins with this. No signal is sent."""
        self._monitor.settle()

    def end_warm_up(self) -> None:
        """Start watching now. This ends any alarm, with no signal."""
        self._monitor.end_warm_up()

    def set_alarm(self, is_raised: bool) -> None:
        """If it `is_raised` the alarm lasts until the stream is calm; if not, what led to it is forgotten too."""
        self._monitor.set_alarm(is_raised)

    def checked(self) -> list[Checked]:
        """The features that now fail each kind of check."""
        return [self._reporter.checked(kind) for kind in range(len(checks.KINDS))]

    def standing(self) -> Standing:
        """The features whose behaviour now has a standing change."""
        return self._reporter.standing()

    def accepting(self) -> set[Any]:
        """The features that have been accepted since the last sample."""
        return {self.columns.names[j] for j in self._monitor.accepting}

    def clear_checks(self) -> None:
        """Count every feature's rests and gaps from zero again. No signal is sent."""
        self._monitor.clear_checks()

    def normal_values(self) -> Doubles:
        """Shape (D,): each feature's healthy mean, in its own units, or NaN."""
        return self._monitor.state.normal_values()

    def commissioned_values(self) -> Doubles:
        """The same as the warm-up left it."""
        return self._monitor.state.commissioned_values()

    def outlook(self) -> Outlook:
        """Each feature's wear, and when the first will reach its limit."""
        monitor = self._monitor
        if not self._outlook or self._outlook[0] != monitor.state.wear.seen:
            found = trends.outlook(monitor.state, monitor.taught.in_force, self.columns.names)
            self._outlook = monitor.state.wear.seen, found
        return self._outlook[1]

    def summary(self) -> Summary:
        """How the model stands."""
        monitor = self._monitor
        state = monitor.state
        names = self.columns.names
        annealed = annealing.progress(state.age, state.anneal)
        return Summary(
            stage="watching" if self.is_watching else "learning" if annealed == 1.0 else "annealing",
            progress=monitor.progress,
            sigma=0.0 if self.is_watching else math.sqrt(annealing.heat(annealed)),
            mu=state.baseline.regimes.coupling,
            neurons=state.baseline.regimes.count + (self._classifier.neurons if self._classifier else 0),
            unwatched=[names[j] for j in monitor.unwatched()],
            missing={
                name: int(count) for name, count in zip(names, state.checks.lacked.tolist(), strict=False) if count
            },
            classes=dict(zip(self.classes.labels, monitor.state.labels_seen.tolist(), strict=True)),
            accuracy=self._outcomes.count(1) / len(self._outcomes) if self._outcomes else None,
            log_likelihood=state.moving,
            threshold=kernel.threshold(state),
        )

    @property
    def _reporter(self) -> Reporter:
        return Reporter(self._monitor.state, self._monitor.taught, self.columns.names, self.classes.labels)

    def _classify(self, rows: Doubles, steps: Doubles, labels: Ints, modes: Ints) -> Doubles | None:
        if not self._classifier:
            return None
        answers = np.empty((len(rows), len(self.classes)))
        self._classifier.run(rows, steps, labels, modes, answers)
        return answers

    def _apply(self, settings: ModelSettings) -> None:
        self.settings = settings
        features = [settings.features(name) if settings.features else _PLAIN for name in self.columns.names]
        is_fault = [str(label) in settings.faults for label in self.classes.labels]
        self._outlook = None
        self._monitor.state.anneal.set(settings.anneal)
        self._monitor.state.warm_up.set(settings.warm_up)
        self._monitor.configure(settings.false_alerts, features, is_fault)


def _check_fields(features: int, classes: int) -> None:
    """Each class may add neurons to the classifier, beside the few hundred that any key has."""
    if 4 * features**2 * (3 * classes + 654) > MOST_FIELD_BYTES:
        raise LimitError(
            f"{features} features and {classes} classes are too many for the rule `moments`: use the rule `auto`"
        )
