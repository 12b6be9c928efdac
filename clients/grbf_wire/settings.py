"""What can be set for a key. A field that is None leaves the setting as it was. See docs/settings.md."""

from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta, Struct

from grbf_wire.basics import MOST_FEATURES, Label, Name

Length = Annotated[int, Meta(ge=0, le=10**15)] | Name
Bound = Annotated[float, Meta(ge=-1e300, le=1e300)]


class FeatureSettings(Struct, frozen=True, omit_defaults=True):
    min_change: Annotated[float, Meta(ge=0, le=1e300)] | None = None
    direction: str | None = None
    context: bool | None = None
    ignore: bool | None = None
    min: Bound | None = None
    max: Bound | None = None


class Settings(Struct, frozen=True, omit_defaults=True):
    """As a daemon reports them. Settings and values that a later daemon has added do not stop the decoding."""

    anneal: Length | None = None
    warm_up: Length | None = None
    rule: str | None = None
    false_alerts: Name | None = None
    fleet_false_alerts: Name | None = None
    faults: Annotated[list[Label], Meta(max_length=1024)] | None = None
    running: Name | None = None
    settle: Length | None = None
    silent_after: Name | None = None
    pinned: bool | None = None
    features: Mapping[Name, FeatureSettings] | None = None


class GivenFeatureSettings(FeatureSettings, frozen=True, forbid_unknown_fields=True):
    direction: Literal["both", "up", "down"] | None = None


class GivenSettings(Settings, frozen=True, forbid_unknown_fields=True):
    """As a user gives them: a misspelt name or value is an error."""

    rule: Literal["auto", "moments", "published"] | None = None
    features: Annotated[dict[Name, GivenFeatureSettings], Meta(max_length=MOST_FEATURES)] | None = None
