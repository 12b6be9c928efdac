"""What each column is for."""

import difflib
import re
from dataclasses import dataclass, field

import pandas as pd

from grbf_service.errors import ServiceError
from grbf_service.inputs.files import numbers, times
from grbf_service.inputs.files.delimited import ROW_NAMES
from grbf_service.inputs.files.options import ReadOptions
from grbf_wire.basics import LONGEST_NAME, MOST_FEATURES

TIME_NAMES = ("time", "timestamp", "datetime", "ts", "date")
COUNTER_NAMES = ("id", "index", "row", "no", "no.", "#")


@dataclass
class Roles:
    label: str | None = None
    key: str | None = None
    time: list[str] = field(default_factory=list)  # one column, or a date and a time of day
    tag: str | None = None  # with one reading to a row; `features` is then the column of values
    features: list[str] = field(default_factory=list)
    qualities: dict[str, str] = field(default_factory=dict)  # for each feature that has one
    left_out: dict[str, str] = field(default_factory=dict)  # with the reason

    @property
    def as_text(self) -> list[str]:
        return [name for name in (self.label, self.key, self.tag, *self.time, *self.qualities.values()) if name]

    def describe(self) -> list[str]:
        named = {"time": " + ".join(self.time), "key": self.key, "label": self.label, "tag": self.tag}
        lines = [f"{role}: {name}" for role, name in named.items() if name]
        shown = ", ".join(self.features[:12]) + ", …" * (len(self.features) > 12)
        lines.append(f"value: {shown}" if self.tag else f"features ({len(self.features)}): {shown}")
        lines += [f"quality: {', '.join(dict.fromkeys(self.qualities.values()))}"] if self.qualities else []
        return lines + [f"left out: {name} ({reason})" for name, reason in self.left_out.items()]


def assign(head: pd.DataFrame, options: ReadOptions) -> Roles:
    free = list(head.columns)

    def take(asked: str | None, flag: str, *usual: str) -> str | None:
        """The column that was asked for, or else the first with one of the usual names, in any case."""
        by_fold = {name.casefold(): name for name in free}
        found = (
            asked
            if asked in free
            else next(filter(None, map(by_fold.get, [asked.casefold()] if asked else usual)), None)
        )
        if asked and not found:
            close = difflib.get_close_matches(asked, list(head.columns), 1)
            hint = f"did you mean {close[0]!r}?" if close else f"it has {', '.join(head.columns[:20])}"
            hint = "; to name the whole file's key, use --as" if flag == "--key" and not close else f": {hint}"
            raise ServiceError(f"it has no column {asked!r} for {flag}{hint}")
        if found:
            free.remove(found)
        return found

    roles = Roles()
    roles.left_out = {str(take(name, "--ignore")): "ignored" for name in _split(options.ignore, free)}
    roles.time = [str(take(name, "--time")) for name in _split([options.time] if options.time else [], free)]
    roles.label = take(options.label, "--label", "label")
    roles.key = take(options.key, "--key", "key")
    if not roles.time:
        dated = [name for name in free if _is_dated(head[name])]
        roles.time = [name for name in [take(None, "", *TIME_NAMES) or (dated and take(dated[0], ""))] if name]
        clocks = [name for name in [*roles.time, *free] if _is_clock(head[name])]
        days = [name for name in dated if not head[name].astype(str).str.contains(":").any()]
        if clocks and days and roles.time[0] in (clocks[0], days[0]):
            roles.time = [name if name in roles.time else str(take(name, "")) for name in (days[0], clocks[0])]
    folded = {name.casefold() for name in free}
    if options.tags or (folded & {"tag", "tagname"} and "value" in folded):
        roles.tag = take(None, "", "tag", "tagname", "name", "point")
        value = take(None, "", "value")
        if not (roles.tag and value and roles.time):
            raise ServiceError("to read one tag to a row, it needs the columns tag, time and value")
        quality = take(options.quality, "--quality", "quality")
        roles.features = [value]
        roles.qualities = {value: quality} if quality else {}
        roles.left_out |= dict.fromkeys(free, "not a tag, time or value")
        return roles
    whole_row = take(options.quality, "--quality")
    for name in list(free):
        match = re.fullmatch(r"(.+?)[ ._]\(?quality\)?", name, re.IGNORECASE)
        if match and match[1] in free and not head[name].astype(str).str.contains(r"\d[.,]\d*[1-9]").any():
            roles.qualities[match[1]] = str(take(name, ""))
    for name in free:
        if reason := _why_not_a_feature(name, head[name]):
            roles.left_out[name] = reason
        else:
            roles.features.append(name)
    roles.qualities = (dict.fromkeys(roles.features, whole_row) if whole_row else {}) | roles.qualities
    if roles.time and not (roles.key or options.name) and len(head) >= 20 and head[roles.time].duplicated().any():
        _check_one_machine(head, roles)
    if not roles.features:
        raise ServiceError("it has no column of numbers: check it, or give --delimiter")
    if len(roles.features) > MOST_FEATURES or max(map(len, roles.features)) > LONGEST_NAME:
        raise ServiceError(f"the limits are {MOST_FEATURES} features, with names of {LONGEST_NAME} characters", "limit")
    return roles


def _split(asked: tuple[str, ...] | list[str], names: list[str]) -> list[str]:
    return [part.strip() for text in asked for part in ([text] if text in names else text.split(",")) if part.strip()]


def _is_clock(column: pd.Series) -> bool:
    return bool(column.iloc[:20].astype(str).str.fullmatch(r"\d\d?:[\d:.]+( ?[AP]M)?").mean() > 0.5)


def _check_one_machine(head: pd.DataFrame, roles: Roles) -> None:
    """Rows of several machines, learned as one, would hide each other's faults."""
    times = head[roles.time].astype(str)
    for name in roles.features + [name for name, reason in roles.left_out.items() if reason == "text"]:
        cells = head[name].astype(str)
        is_name = not cells.str.fullmatch(r"[-+]?\d*[.,]\d+").any() and 1 < cells.nunique() <= len(head) / 3
        if is_name and times.duplicated().mean() > 0.4 and not times.assign(name=cells).duplicated().any():
            raise ServiceError(
                f"each time comes once for each value of {name!r}: give --key {name!r} if that names the machine,"
                " or --as KEY to take all the rows as one machine's"
            )


def _is_dated(column: pd.Series) -> bool:
    return pd.api.types.is_datetime64_any_dtype(column) or column.iloc[:20].map(times.is_date).mean() > 0.5


def _why_not_a_feature(name: str, column: pd.Series) -> str | None:
    cells = [cell for cell in column.dropna().astype(str) if cell not in numbers.BLANKS]
    is_counting = (
        len(cells) > 2
        and cells[0].isdecimal()
        and cells[:50] == [str(int(cells[0]) + n) for n in range(len(cells[:50]))]
    )
    is_unnamed = name.startswith(("(unnamed", "Unnamed: "))
    if name == ROW_NAMES or (is_counting and (is_unnamed or name.casefold() in COUNTER_NAMES)):
        return "row numbers"
    if is_unnamed and (not cells or name in ("(unnamed 1)", "Unnamed: 0")):
        return "row names" if cells else "empty"
    if _is_dated(column):
        return "dates"
    texts = [cell for cell in cells if not numbers.is_number(cell)]
    return "text" if len(texts) > len(cells) / 2 and len(set(texts)) > 4 else None
