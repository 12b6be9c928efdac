"""CSV, JSON Lines and Parquet, each as frames with the columns' roles."""

import io
import itertools
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from grbf_service.errors import ServiceError
from grbf_service.inputs.files import delimited, roles, text
from grbf_service.inputs.files.options import ReadOptions
from grbf_service.inputs.files.roles import Roles

PARQUET_CELLS = 1 << 19


class Part(NamedTuple):
    frame: pd.DataFrame
    roles: Roles
    decimal: str = "."
    notes: tuple[str, ...] = ()


def parts(stream: io.BufferedReader, options: ReadOptions) -> Iterator[Part]:
    if stream.peek(4)[:4] == b"PAR1":
        return _parquet(stream, options)
    blocks = text.blocks(stream, options.encoding)
    first = next(blocks, "")
    blocks = itertools.chain([first], blocks)
    if first.lstrip().startswith("{") or ('\n{"' in first[:500] and not first.lstrip().startswith("[")):
        return _json_lines(blocks, options)
    if first.lstrip().replace("\n", "").replace(" ", "").startswith("[{"):
        raise ServiceError("it is one JSON array: save it as JSON Lines, with one object to a line")
    layout = delimited.survey(first, options)
    found = roles.assign(layout.head, options)
    notes = (*layout.notes, *["numbers have decimal commas"] * (layout.decimal == ","))
    return (Part(frame, found, layout.decimal, notes) for frame in delimited.frames(blocks, layout, found.as_text))


def _parquet(stream: io.BufferedReader, options: ReadOptions) -> Iterator[Part]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    if not stream.seekable():
        raise ServiceError("Parquet cannot come through a pipe: give the file's path")
    try:
        file, found = pq.ParquetFile(stream), None
        for batch in file.iter_batches(max(PARQUET_CELLS // len(file.schema_arrow), 1)):
            frame = batch.to_pandas(ignore_metadata=True).rename(columns={"__index_level_0__": "(unnamed 1)"})
            found = found or roles.assign(frame.head(delimited.HEAD_ROWS), options)
            yield Part(frame, found)
    except pa.ArrowException as error:
        raise ServiceError(f"it cannot be read as Parquet ({error})") from None


def _json_lines(blocks: Iterator[str], options: ReadOptions) -> Iterator[Part]:
    """Fields may come and go. Those of an `x` object are features too."""
    known: list[str] = []
    line = 0
    for block in blocks:
        records: list[dict[str, Any]] = []
        for line, record in enumerate(block.removesuffix("\n").split("\n"), line + 1):  # noqa: B020
            if record.strip():
                records.append(_record(record, line))
        if not records:
            continue
        frame = pd.DataFrame(records, dtype=object)
        if new := [name for name in frame.columns if name not in known]:
            known += new
            found = roles.assign(frame.reindex(columns=known).head(delimited.HEAD_ROWS), options)
        frame = frame.reindex(columns=known)
        yield Part(frame.assign(**{name: frame[name].infer_objects() for name in found.features}), found)


def _record(line: str, number: int) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise ServiceError(f"line {number} is not JSON ({error}): write one object to a line") from None
    if not isinstance(record, dict):
        raise ServiceError(f"line {number} is not a JSON object")
    features = record.pop("x") if isinstance(record.get("x"), dict) else {}
    return record | features
