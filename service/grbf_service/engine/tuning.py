"""From a key's settings, as users write them, to those of its model."""

import math
from functools import partial

from grbf_service import config
from grbf_stream.stream import FeatureSettings, ModelSettings
from grbf_wire.settings import Settings


def of(settings: Settings) -> ModelSettings:
    rules = config.Rules.of(settings)
    return ModelSettings(
        anneal=rules.anneal,
        warm_up=rules.warm_up,
        rule=settings.rule or "auto",
        false_alerts=rules.false_alerts,
        faults=tuple(map(str, settings.faults or ())),
        features=partial(_of_feature, settings) if settings.features else None,
    )


def _of_feature(settings: Settings, name: str) -> FeatureSettings:
    given = config.feature_settings(settings, name)
    harmless = {"up": -1, "down": 1}.get(given.direction or "both", 0)
    least, most = (math.nan if bound is None else bound for bound in (given.min, given.max))
    return FeatureSettings(given.min_change or 0.0, harmless, bool(given.context), bool(given.ignore), least, most)
