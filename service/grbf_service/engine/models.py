"""All that a key has learned: its features, classes, classifier, density and watch. An export holds this."""

from typing import Any

import numpy as np

from grbf_service import config
from grbf_service.config import Rules
from grbf_stream.kernels.classifier import Classifier
from grbf_stream.kernels.density import Density
from grbf_stream.kernels.watch import Watch
from grbf_stream.models import fields, soundness
from grbf_stream.models.classifier import Classes, ClassifierModel
from grbf_stream.models.columns import Columns
from grbf_stream.models.density import DensityModel
from grbf_stream.models.reference import Care
from grbf_stream.models.watch import WEEK, Policy, WatchModel
from grbf_wire.basics import Label
from grbf_wire.settings import Settings

ACCURACY_WINDOW = 1000


class Models:
    def __init__(self, settings: Settings) -> None:
        self.rule, self.rules = settings.rule or "auto", Rules.of(settings)
        self.columns, self.classes = Columns(), Classes()
        self.classifier: ClassifierModel | None = None  # made with the first label
        self.density = DensityModel.new(self.rules.anneal, self.rule)
        self.watch = WatchModel(Watch(), Policy())
        self.outcomes = b""  # of the latest labelled samples: 1 where the classifier was right
        self.configure(settings)

    @property
    def nbytes(self) -> int:
        draws = [lesson.draw for lesson in self.watch.lessons.values()]
        states = [model.state for model in (self.classifier, self.density, self.watch) if model]
        return sum(state.nbytes for state in states + draws)

    def configure(self, settings: Settings) -> None:
        watch = self.watch
        before = watch.policy.false_alerts, watch.policy.cares, watch.state.is_fault.tolist()
        self._apply(settings)
        if before != (watch.policy.false_alerts, watch.policy.cares, watch.state.is_fault.tolist()):
            watch.refit()

    def admit(self, features: list[str], labels: list[Label]) -> None:
        """Make room for new features and classes."""
        self.columns.add(features)
        self.classes.add(labels)
        if labels and not self.classifier:
            self.classifier = ClassifierModel.new(self.rules.anneal, self.rule)
        if self.classifier:
            self.classifier.fit_to(len(self.columns), len(self.classes))
        self.density.fit_to(len(self.columns))
        self.watch.fit_to(len(self.columns), len(self.classes))
        self._apply(self.settings)

    def record(self, were_right: np.ndarray) -> None:
        self.outcomes = (self.outcomes + were_right.tobytes())[-ACCURACY_WINDOW:]

    def dump(self) -> dict[str, Any]:
        return {
            "rule": self.rule,
            "features": self.columns.names,
            "classes": self.classes.labels,
            "classifier": self.classifier and self.classifier.state.dump(),
            "density": self.density.state.dump(),
            "watch": self.watch.dump(),
            "outcomes": self.outcomes,
        }

    @classmethod
    def load(cls, data: dict[str, Any], settings: Settings) -> "Models":
        """`settings` are those that the models were stored under."""
        models = cls.__new__(cls)
        models.rule, models.outcomes = data["rule"], data["outcomes"]
        fields.check_rule(models.rule)
        models.columns, models.classes = Columns(data["features"]), Classes(data["classes"])
        features, classes = len(models.columns), len(models.classes)
        models.classifier = None
        if classes:
            models.classifier = ClassifierModel(Classifier.load(data["classifier"]), models.rule)
            soundness.check_classifier(models.classifier.state, features, classes)
        models.density = DensityModel(Density.load(data["density"]), models.rule)
        soundness.check_density(models.density.state, features)
        models.watch = WatchModel.load(data["watch"], Policy())
        soundness.check_watch(models.watch.state, features, classes)
        for lesson in models.watch.lessons.values():
            soundness.check_sampler(lesson.draw, features)
        models._apply(settings)
        return models

    def _apply(self, settings: Settings) -> None:
        rules, watch = Rules.of(settings), self.watch.state
        self.settings, self.rules = settings, rules
        rules.anneal.write(watch.anneal)
        rules.warm_up.write(watch.warm_up)
        self.density.state.alpha = min(max(rules.false_alerts / WEEK, 1e-15), 1e-3)
        cares = [_care(settings, name) for name in self.columns.names]
        self.watch.policy = Policy(rules.false_alerts, self.rule, cares, self.classes.labels)
        faults = set(map(str, settings.faults or ()))
        watch.is_fault[:] = [str(label) in faults for label in self.classes.labels]


_PLAIN = Care()


def _care(settings: Settings, name: str) -> Care:
    if not settings.features:
        return _PLAIN
    given = config.feature_settings(settings, name)
    harmless = {"up": -1, "down": 1}.get(given.direction or "both", 0)
    return Care(given.min_change or 0.0, harmless, bool(given.context))
