"""From a level for each sample to episodes that open and close."""

from grbf_stream._compiled.compiler import step
from grbf_stream._compiled.state import State

CALM = 0.5  # an episode closes once the level has stayed under this (or up to 1, after a high peak)
HOLD = 10  # for this many samples, doubled for each episode that came hard on the last
SOON = 10  # holds within which an episode counts as coming hard on the last
MOST_STRIKES = 10
FIRST_REVIEW, LAST_REVIEW = 8, 512  # samples between looks at an open episode

QUIET, OPENED, CLOSED, REVIEW = 0, 1, 2, 4


class Alarm(State):
    is_open: int
    age: int  # samples since it opened or closed
    calm: int
    peak: float
    strikes: int
    has_closed: int
    reviewed: int  # the age at the last look


@step
def update(alarm: Alarm, level: float, is_restless: bool, has_moved: bool) -> int:
    """`is_restless` keeps an episode open whatever the level, and `has_moved` brings the next look forward."""
    alarm.age += 1
    if not alarm.is_open:
        if level <= 1.0:
            return QUIET
        is_soon = alarm.has_closed and alarm.age <= SOON * (HOLD << alarm.strikes)
        alarm.strikes = min(alarm.strikes + 1, MOST_STRIKES) if is_soon else max(alarm.strikes - 1, 0)
        alarm.is_open = 1
        alarm.age = 0
        alarm.calm = 0
        alarm.reviewed = 0
        alarm.peak = level
        return OPENED
    alarm.peak = max(alarm.peak, level)
    alarm.calm = alarm.calm + 1 if level < min(1.0, CALM * max(1.0, alarm.peak)) and not is_restless else 0
    if alarm.calm >= HOLD << alarm.strikes:
        alarm.is_open = 0
        alarm.has_closed = 1
        alarm.age = 0
        return CLOSED
    wait = min(max(alarm.reviewed, FIRST_REVIEW), FIRST_REVIEW if has_moved else LAST_REVIEW)
    if alarm.age - alarm.reviewed >= wait and level > 1.0:
        alarm.reviewed = alarm.age
        return REVIEW
    return QUIET
