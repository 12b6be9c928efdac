"""Text features, as one column for each value."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from grbf_stream.errors import InputError

MOST_CATEGORIES = 32  # for each feature; later values read as none of the known ones


class Category(NamedTuple):
    feature: Hashable
    value: str


def as_numbers(x: Mapping[Any, Any], known: dict[Any, list[str]]) -> tuple[dict[Any, float], list[Category]]:
    """`x` with its text spread over the `known` categories, and the categories that it would add."""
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
                numbers[name] = math.nan if value is None else float(value)
            except (TypeError, ValueError, OverflowError) as error:
                raise InputError(f"the feature {name!r} must be a number, text or None: {error}") from None
    return numbers, new
