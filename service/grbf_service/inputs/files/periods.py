"""Stretches of time that users name: healthy ranges, and known incidents."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from grbf_service.errors import ServiceError
from grbf_service.inputs.files import delimited, text
from grbf_service.inputs.files.options import ReadOptions
from grbf_service.inputs.files.times import TimeReader


class Incident(NamedTuple):
    keys: str
    start: float
    end: float


def read_incidents(path: Path, options: ReadOptions) -> list[Incident]:
    """A CSV file with the column `start`, and perhaps `end` and `key`."""
    try:
        with path.open("rb") as stream:
            whole = "".join(text.blocks(stream, options.encoding))
        layout = delimited.survey(whole, ReadOptions(time="start"))
        frame = next(delimited.frames(iter([whole]), layout, layout.names)).rename(columns=str.casefold)
        if "start" not in frame:
            raise ServiceError("it needs a column named start, and may have end and key")
        frame = frame.reindex(columns=["start", "end", "key"]).dropna(how="all")
        if frame["start"].isna().any():
            raise ServiceError(f"incident {frame['start'].isna().argmax() + 1} has no start")
        stamps = pd.concat([frame["start"], frame["end"]], ignore_index=True)
        starts, ends = np.split(TimeReader(options.time_format, options.timezone, layout.decimal).read(stamps), 2)
    except ServiceError as error:
        raise ServiceError(f"{path}: {error}") from None
    return list(
        map(Incident, frame["key"].astype(object).fillna("*").str.strip(), starts, np.fmax(ends, starts), strict=True)
    )


def healthy_range(given: str, timezone: str) -> tuple[float, float]:
    """`FROM..TO`. A `TO` that is only a date includes that day."""
    start, dots, end = (part.strip() for part in given.partition(".."))
    if not (dots and start and end):
        raise ServiceError(f"{given!r} is not a range: write it like 2024-03-01..2024-03-14")
    first, last = TimeReader(None, timezone).read(pd.Series([start, end])).tolist()
    if not first <= last:
        raise ServiceError(f"the range {given!r} must run from an earlier time to a later one")
    return first, last + 86399.999 * (len(end) == 10 and "-" in end)
