"""Lengths on a stream's clock: a count of samples, or a span of event time."""

import re
from typing import NamedTuple

from grbf_stream.errors import InputError

DAY = 86400
WEEK = 7 * DAY
SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": DAY, "w": WEEK}


class Length(NamedTuple):
    """An `amount` of seconds if it `is_timed`, and otherwise of samples."""

    amount: float
    is_timed: bool

    @classmethod
    def parse(cls, text: int | str) -> Length:
        """Read the `text` `400` as samples, and `90s`, `15m`, `12h`, `2d` or `1w` as seconds.

        >>> Length.parse("2h")
        Length(amount=7200.0, is_timed=True)
        """
        match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(s|m|min|h|d|w)?", str(text).strip())
        if not match:
            raise InputError(f"{text!r} is not a length: give a count of samples (400) or a span (90s, 15m, 12h, 2d)")
        return cls(float(match[1]) * SECONDS.get(match[2], 1), match[2] is not None)
