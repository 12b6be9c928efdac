"""The classifier."""

from collections import OrderedDict
from functools import partial
from typing import Any

import numpy as np
from river import base
from river.utils import dataframe

from grbf_stream.arrays import Doubles, Ints
from grbf_stream.classifier.model import ClassifierModel
from grbf_stream.errors import InputError
from grbf_stream.estimators.common import DensityEstimator, as_frame
from grbf_stream.estimators.single import SingleVote
from grbf_stream.mixture.fields import Rule
from grbf_stream.rows.batch import ASK, LEARN, UNLABELLED
from grbf_stream.rows.categories import is_missing
from grbf_stream.rows.classes import Classes
from grbf_stream.rows.lengths import Length
from grbf_stream.threads import side_by_side

AWAITED = 1024  # predictions whose votes are kept for a label that comes late


class GRBFClassifier(DensityEstimator, base.Classifier):
    """Names the state that a sample is in, and scores its novelty.

    It needs no scaler, class list or number of neurons. Features may be numbers, booleans or text. Features and
    classes may appear at any time, and a label of None teaches what can be learned without one.

    Parameters
    ----------
    anneal
        How long the annealing lasts: a count of samples, or a span such as `"2h"` of the times given as `t`.
    rule
        How fields learn: `"moments"`, `"published"` (rules 33, 39 and 45 with partial local PCA), or `"auto"`,
        which takes the moments up to 64 features.

    Examples
    --------
    >>> from river import datasets, evaluate, metrics
    >>> from grbf_stream import GRBFClassifier
    >>> accuracy = evaluate.progressive_val_score(datasets.ImageSegments(), GRBFClassifier(), metrics.Accuracy())
    >>> accuracy.get() > 0.92
    True
    """

    __slots__ = ("_voter",)

    def __init__(self, anneal: int | str = 200, rule: Rule = "auto") -> None:
        super().__init__(anneal, rule)
        self._classes = Classes()
        self._model = ClassifierModel.new(Length.parse(anneal), rule)
        self._awaited: OrderedDict[bytes, bytes] = OrderedDict()
        self._voter: SingleVote | None = None
        self._fit_model()

    @property
    def _multiclass(self) -> bool:
        return True

    def __getstate__(self) -> dict[str, Any]:
        awaited, voter = self._awaited.copy(), self._voter
        if voter and voter.asked is not None:
            awaited[voter.asked] = voter.ballots.tobytes()
        return super().__getstate__() | {"_awaited": awaited}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._voter = None

    def predict_proba_one(self, x: dict[Any, Any], **kwargs: Any) -> dict[Any, float]:
        """Each known class's probability for `x`, a map from features to numbers, booleans or text."""
        labels = self._classes.labels
        if not labels:
            return {}
        voter = self._voter or self._bind_voter()
        if voter.asked is not None:
            self._set_aside()
        voter.sample[:] = voter.asked = self._columns.pack_exact(x) or self._pack(x)
        voter.vote()
        return dict(zip(labels, voter.answer))  # noqa: B905 (the check would cost a twentieth of the call)

    def learn_one(self, x: dict[Any, Any], y: Any, t: Any = None) -> None:
        """Learn the sample `x`, with its label `y` or None. `t` is its time, in seconds or as a datetime."""
        label = self._classes.index.get(y)
        if label is None:
            y = None if is_missing(y) else y
            new = self._classes.unknown([y])
        single = self._load(x, t)
        if label is None:
            self._add_classes(new)
            label = self._classes.index[y]
        state = self._model.state
        voter = self._voter or self._bind_voter()
        packed = single.packed
        if packed == voter.asked:
            state.has_voted = 1
            voter.asked = None
        else:
            self._set_aside()
        if self._awaited and (votes := self._awaited.pop(packed, None)) and not state.has_voted and y is not None:
            # The stacking is judged on the votes as they were cast, so it learns to distrust what goes stale.
            state.earlier.ravel()[:], state.is_late = np.frombuffer(votes, np.float32), 1
        voter.label[0] = label
        while not voter.learn():
            self._model.make_room()
        while not single.learn():
            self._density.make_room()

    def learn_many(self, X: Any, y: Any = None) -> None:
        """`learn_one` for each row of the data frame `X`. `y` has a label or None for each, or is None."""
        frame = as_frame(X)
        labels = [None] * len(frame) if y is None else _labels(y)
        if len(labels) != len(frame):
            raise InputError(f"X has {len(frame)} rows but y has {len(labels)} labels")
        self._classes.unknown(labels)
        for stretch, rows in self._admit_many(frame):
            self._add_classes(self._classes.unknown(labels[stretch]))
            classify = partial(self._run_model, rows, self._classes.numbers(labels[stretch]), LEARN)
            side_by_side(len(rows), classify, partial(self._run_density, rows, LEARN))

    def predict_proba_many(self, X: Any) -> Any:
        """`predict_proba_one` for each row of the data frame `X`, as a frame with a column for each class."""
        frame = as_frame(X)
        return dataframe.to_native_frame(self._ask(frame), like=frame, columns=self._classes.labels)

    def predict_many(self, X: Any) -> Any:
        """`predict_one` for each row of the data frame `X`, as a series."""
        frame, labels = as_frame(X), self._classes.labels
        found = [labels[k] for k in self._ask(frame).argmax(1).tolist()] if labels else [None] * len(frame)
        return dataframe.to_native_series(found, name=None, like=frame)

    def _bind_voter(self) -> SingleVote:
        self._voter = SingleVote(self._model.state, self._single or self._bind())
        return self._voter

    def _set_aside(self) -> None:
        """Keep the votes on the last sample asked about, since its label did not come next."""
        if (voter := self._voter) and voter.asked is not None:
            self._awaited[voter.asked] = voter.ballots.tobytes()
            voter.asked = None
            if len(self._awaited) > AWAITED:
                self._awaited.popitem(last=False)

    def _ask(self, frame: Any) -> Doubles:
        return self._run_model(self._arrange(frame), np.full(len(frame), UNLABELLED), ASK)

    def _run_model(self, rows: Doubles, labels: Ints, mode: int) -> Doubles:
        self._set_aside()
        answers = np.empty((len(rows), len(self._classes) if mode == ASK else 0))
        self._model.run(rows, np.ones(len(rows)), labels, np.full(len(rows), mode), answers)
        return answers

    def _widen(self, names: list[Any]) -> None:
        if names:
            super()._widen(names)
            self._fit_model()

    def _add_classes(self, labels: list[Any]) -> None:
        if labels:
            self._classes.add(labels)
            self._fit_model()

    def _fit_model(self) -> None:
        self._model.fit_to(len(self._columns), len(self._classes))
        self._voter = None
        self._awaited.clear()


def _labels(y: Any) -> list[Any]:
    labels = y.to_list() if hasattr(y, "to_list") else np.ravel(np.asarray(y, object)).tolist()
    gaps = {label for label in set(labels) if is_missing(label)}
    return [None if label in gaps else label for label in labels] if gaps else labels
