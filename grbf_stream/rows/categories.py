"""Text features, as one column for each value."""

import math
from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any, NamedTuple

from grbf_stream.errors import InputError

MOST_CATEGORIES = 32  # for each feature; later values read as none of the known ones


class Category(NamedTuple):
    feature: Hashable
    value: str


def is_missing(value: Any) -> bool:
    """None, NaN, or one of pandas's ways to say so."""
    return (
        value is None or type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, Real) and value != value)
    )


def as_numbers(x: Mapping[Any, Any], known: dict[Any, list[str]]) -> tuple[dict[Any, float], list[Category]]:
    """`x` with its text spread over the `known` categories, and the categories that it would add."""
    if not hasattr(x, "items"):
        raise InputError(f"a sample must be a dict of features, not a {type(x).__name__}: try dict(enumerate(x))")
    numbers: dict[Any, float] = {}
    new = []
    for name, value in x.items():
        if isinstance(value, str):
            values = known.get(name, [])
            numbers.update({Category(name, other): float(other == value) for other in values})
            if value not in values and len(values) < MOST_CATEGORIES:
                numbers[Category(name, value)] = 1.0
                new.append(Category(name, value))
        else:
            try:
                numbers[name] = math.nan if is_missing(value) else float(value)
            except (TypeError, ValueError, OverflowError) as error:
                raise InputError(f"the feature {name!r} must be a number, text or None: {error}") from None
    return numbers, new
