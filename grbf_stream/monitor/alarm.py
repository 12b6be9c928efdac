"""A key's alarm: open while any feature is blamed or the stream shows a known fault, and looked at now and then."""

import numpy as np

from grbf_stream._compiled.compiler import step
from grbf_stream._compiled.state import State, axis, table
from grbf_stream.arrays import Doubles, oldest_first

WORSE, EASED = 1, 2  # news: a feature was blamed or grew worse; one was released
OPENED, CLOSED, REVIEW = 8, 16, 32
FIRST_PAUSE, LAST_PAUSE = 2, 128  # samples between pieces of news, which double while the news keeps coming
FIRST_REVIEW, LAST_REVIEW = 8, 512  # samples between looks at an open alarm
RECENT = 64  # samples that it keeps
RESUMED_HOLD = 64  # samples in which an alarm that was raised from outside can find its cause


class Alarm(State):
    features: int = axis()
    is_open: int
    age: int  # samples since it opened
    reviewed: int  # the age at the last look
    since: int  # the age at which it last grew worse
    news: int  # that waits for the end of the pause
    told: int  # the age at the last news
    pause: int
    hold: int  # samples for which it stays open in any case
    recent: Doubles = table(RECENT, "features", dtype=np.float64)  # conditioned; that of age i lies at i mod RECENT

    def rows(self) -> Doubles:
        """Its latest samples, oldest first."""
        return oldest_first(self.recent, self.age)


@step
def hasten_review(alarm: Alarm) -> None:
    """Look at it again with the next sample that is odd."""
    alarm.reviewed = alarm.since = alarm.age - FIRST_REVIEW


@step
def update(alarm: Alarm, row: Doubles, is_faulty: bool, news: int, is_odd: bool) -> int:
    """Returns events, with any news that is due. A sample is not odd while the alarm waits to close."""
    if not is_faulty and not alarm.hold:
        was_open, alarm.is_open = alarm.is_open, 0
        alarm.age = alarm.told = alarm.news = 0
        return CLOSED if was_open else 0
    alarm.hold = max(alarm.hold - 1, 0)
    for j in range(alarm.features):
        alarm.recent[alarm.age % RECENT, j] = row[j]
    alarm.age += 1
    if not alarm.is_open:
        alarm.is_open = 1
        alarm.pause = FIRST_PAUSE
        alarm.reviewed = alarm.since = alarm.told = alarm.age
        return OPENED
    alarm.news |= news
    waited = alarm.age - alarm.told
    if alarm.news and waited >= alarm.pause and (is_odd or news or alarm.news == EASED):
        news, alarm.news = alarm.news, 0
        alarm.pause = min(2 * alarm.pause, LAST_PAUSE) if waited < 4 * alarm.pause else FIRST_PAUSE
        alarm.since = alarm.age if news & WORSE else alarm.since
        alarm.reviewed = alarm.told = alarm.age
        return REVIEW | news
    if is_odd and alarm.age - alarm.reviewed >= min(max(alarm.reviewed - alarm.since, FIRST_REVIEW), LAST_REVIEW):
        alarm.reviewed = alarm.age
        return REVIEW
    return 0
