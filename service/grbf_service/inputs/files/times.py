"""A column of stamps as seconds since 1970."""

import re
import warnings
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from grbf_service.errors import ServiceError
from grbf_service.inputs.files import numbers
from grbf_stream.arrays import Doubles
from grbf_stream.rows.lengths import DAY
from grbf_wire.basics import EARLIEST_TIME, LATEST_TIME

PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}

_DATE = re.compile(r"\d{1,4}([-/. ])(\d{1,2}|[^\W\d]{3,9})\1\d{2,4}|[^\W\d]{3,9}\.? \d{1,2},? \d{4}|\d{8}T\d{4}")
_ZONED = r"\d:\d\d(?:\.\d+)? ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$"


def is_date(cell: object) -> bool:
    return isinstance(cell, str) and len(cell) < 60 and bool(_DATE.search(cell)) and not numbers.is_number(cell)


def zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise ServiceError(f"{name!r} is not a time zone: give one such as Europe/Berlin") from None


class TimeReader:
    """Reads one file's stamps. It holds every format that fits so far, and stops if they part ways."""

    def __init__(self, time_format: str | None, timezone: str, decimal: str = ".") -> None:
        self._formats = [time_format] if time_format else []
        self._zone = zone(timezone)
        self._decimal = decimal
        self._latest = -np.inf

    def read(self, column: pd.Series) -> Doubles:
        """NaN where a cell is empty or has no digit."""
        if pd.api.types.is_datetime64_any_dtype(column):
            return self._seconds(column)
        text = column.astype("str").str.strip().str.replace("\u202f", " ").where(column.notna())
        text = text.where(text.str.contains(r"\d", na=False))
        if text.isna().all():
            return np.full(len(text), np.nan)
        self._formats = self._formats or _guess(text.dropna(), self._decimal)
        readings = {form: self._read_as(text, form) for form in self._formats}
        failures = {form: np.isnan(times) & text.notna().to_numpy() for form, times in readings.items()}
        self._formats = [form for form in readings if not failures[form].any()]
        if not self._formats:
            cell = text[min(failures.values(), key=np.sum)].iloc[0]
            raise ServiceError(f"{cell!r} is not a time like the others: mend it, or give --time-format")
        first, last = readings[self._formats[0]], readings[self._formats[-1]]
        if not np.array_equal(first, last, equal_nan=True):
            self._formats = [self._steadiest(readings, text)]
        times = readings[self._formats[0]]
        self._latest = times[~np.isnan(times)][-1]
        return times

    def _steadiest(self, readings: dict[str, Doubles], text: pd.Series) -> str:
        """Of day-first and month-first, the one under which midnight is not a jump of a month."""
        steps = {}
        for form in self._formats:
            known = np.append(self._latest, readings[form])
            steps[form] = np.abs(np.diff(known[np.isfinite(known)]))
        steady = [form for form, step in steps.items() if len(step) and step.max() < 7 * DAY and np.median(step) < DAY]
        if len(steady) != 1:
            choices = " or ".join(f"--time-format '{form}'" for form in self._formats)
            raise ServiceError(f"day and month cannot be told apart in {text.dropna().iloc[-1]!r}: give {choices}")
        return steady[0]

    def _read_as(self, text: pd.Series, form: str) -> Doubles:
        if form in (*PER_SECOND, "excel"):
            values = pd.to_numeric(text.str.replace(self._decimal, "."), errors="coerce").to_numpy(float)
            if form == "excel":
                days = pd.Series(np.where(np.abs(values) < 1e5, values, np.nan))
                return self._seconds(pd.to_datetime(days, unit="D", origin="1899-12-30").dt.round("ms"))
            values = values / PER_SECOND[form]
            return np.where((values > EARLIEST_TIME) & (values < LATEST_TIME), values, np.nan)
        if form == "ISO8601":
            is_zoned = text.str.contains(_ZONED, na=False).to_numpy()
            if is_zoned.any():
                exact = pd.to_datetime(
                    text.str.replace(r" ?(UTC|GMT)$", "Z", regex=True), format=form, utc=True, errors="coerce"
                )
                return np.where(is_zoned, self._seconds(exact), self._read_as(text.where(~is_zoned), form))
        try:
            stamps = pd.to_datetime(text, format=form, errors="coerce", utc="%z" in form.lower())
            if stamps.isna().sum() > text.isna().sum() and " %" in form:
                # A spreadsheet drops a time of midnight, or a fraction of zero.
                for shorter in (form.removesuffix(".%f"), re.sub(r",? %[HI].*", "", form)):
                    stamps = stamps.fillna(
                        pd.to_datetime(text, format=shorter, errors="coerce", utc="%z" in form.lower())
                    )
        except (ValueError, re.error) as error:
            raise ServiceError(f"{form!r} is not a usable --time-format: {error}") from None
        return self._seconds(stamps)

    def _seconds(self, stamps: pd.Series) -> Doubles:
        def since_1970(zoned: pd.Series) -> Doubles:
            return (
                (zoned.dt.as_unit("us") - pd.Timestamp(0, tz="UTC").as_unit("us"))
                .dt.total_seconds()
                .to_numpy(float, copy=True)
            )

        if stamps.dt.tz is not None:
            return since_1970(stamps)
        if self._zone.key == "UTC":
            return since_1970(stamps.dt.tz_localize("UTC"))
        summer, winter = (
            since_1970(
                stamps.dt.tz_localize(
                    self._zone, ambiguous=np.full(len(stamps), is_summer), nonexistent="shift_forward"
                )
            )
            for is_summer in (True, False)
        )
        for i in np.flatnonzero(winter > summer):  # the hour that comes twice
            if summer[i] < (summer[i - 1] if i else self._latest):
                summer[i] = winter[i]
        return summer


def _guess(text: pd.Series, decimal: str) -> list[str]:
    cell = max(text.iloc[:100], key=len)
    if re.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{6})?", cell):
        return ["%Y%m%d%H%M%S" if len(cell) == 14 else "%Y%m%d"]
    if numbers.digits_of(cell):
        values = np.array([numbers.parse(each, decimal) for each in text.iloc[:100]])
        if 36526 < values[0] < 73050 and len(values) > 1 and 0 < np.median(np.abs(np.diff(values))) < 1:
            raise ServiceError(
                f"{cell} may be a spreadsheet's days or seconds: give --time-format excel or --time-format s"
            )
        return [next((unit for unit, size in PER_SECOND.items() if abs(values[0]) / size < 1e11), "ns")]
    if re.match(r"\d{4}-\d\d-\d\d(?!.*[AP]M)|\d{8}T", cell):
        return ["ISO8601"]
    if clock := re.fullmatch(r"\d\d?:\d\d(:\d\d)?(\.\d+)?", cell):
        return ["%H:%M" + ":%S" * bool(clock[1]) + ".%f" * bool(clock[2])]
    date = re.fullmatch(r"(\d\d?)([-/.])(\d\d?|[A-Za-z]{3})\2(\d\d|\d{4})(,? .*)?", cell)
    with warnings.catch_warnings(action="ignore"):
        # pandas cannot guess from two-digit years, or from every hour of the afternoon.
        model = re.sub(r"\d\d?(:\d\d[\d:.]* ?)[AaPp][Mm]", r"10\1AM", f"2001-02-03{date[5] or ''}" if date else cell)
        form = guess_datetime_format(model)
    if form is None:
        raise ServiceError(f"{cell!r} is not a time that can be read: give --time-format, or --ignore the column")
    if not date:
        return [form]
    mark, year = date[2], "%Y" if len(date[4]) == 4 else "%y"
    orders = [("%d", "%b")] if date[3].isalpha() else [("%d", "%m")] if mark == "." else [("%d", "%m"), ("%m", "%d")]
    return [form.replace("%Y-%m-%d", mark.join([*order, year])) for order in orders]
