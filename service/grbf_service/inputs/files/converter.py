"""From a file's frames to chunks."""

import unicodedata

import numpy as np
import pandas as pd

from grbf_service.errors import ServiceError
from grbf_service.inputs.files import numbers
from grbf_service.inputs.files.chunks import Chunk, Gaps
from grbf_service.inputs.files.formats import Part
from grbf_service.inputs.files.options import ReadOptions
from grbf_service.inputs.files.times import TimeReader
from grbf_stream.arrays import Doubles
from grbf_wire.basics import LONGEST_NAME

TOTALS = ("total", "totals", "grand total", "sum", "average")


class Converter:
    def __init__(self, options: ReadOptions, key: str, gaps: Gaps) -> None:
        self._options = options
        self._key = key
        self._gaps = gaps
        self._times: TimeReader | None = None
        self._latest = np.nan
        self._sentinels = [numbers.parse(cell, ".") for text in options.missing for cell in text.split(",")]
        self._good = [cell.strip().casefold() for text in options.good for cell in text.split(",")]

    def convert(self, part: Part) -> Chunk:
        roles, frame = part.roles, self._data_rows(part)
        values = np.empty((len(frame), len(roles.features)))
        for j, name in enumerate(roles.features):
            values[:, j] = self._numbers(name, frame, part)
        keys, key_numbers = [self._key], np.zeros(len(frame), np.int64)
        if roles.key:
            key_numbers, uniques = pd.factorize(_names(frame[roles.key], ("",)))
            if (key_numbers < 0).any():
                raise ServiceError(f"a row has nothing in its key column {roles.key!r}: fill it in")
            keys = list(uniques)
        labels = _names(frame[roles.label], numbers.BLANKS) if roles.label else None
        tags = _names(frame[roles.tag], ("",)) if roles.tag else None
        return Chunk(roles.features, values, keys, key_numbers, self._read_times(frame, part), labels, tags)

    def _data_rows(self, part: Part) -> pd.DataFrame:
        """Without blank rows, repeats of the header, and remarks that fill only their first cell."""
        frame, last = part.frame, part.roles.features[-1]
        if (
            len(frame)
            and frame.columns[0] not in (part.roles.key, part.roles.label, part.roles.tag)
            and str(frame.iloc[-1, 0]).casefold().strip(": ") in TOTALS
        ):
            self._gaps.other["rows of totals were left out"] += 1
            frame = frame.iloc[:-1]
        is_text = not pd.api.types.is_numeric_dtype(frame[last])
        suspects = frame[frame[last].isna() | (frame[last] == last) if is_text else frame[last].isna()]
        if not len(suspects):
            return frame
        first, is_filled = suspects.iloc[:, 0].astype("str"), suspects.notna() & (suspects != "")
        is_value = first.str.match(r"\s*[-+.\d]") | (part.roles.key == frame.columns[0])
        is_remark = (is_filled.sum(axis=1) == 1) & is_filled.iloc[:, 0] & ~is_value & (frame.shape[1] > 1)
        is_header = suspects[last] == last
        self._gaps.other["remarks or repeated headers were left out"] += int((is_remark | is_header).sum())
        return frame.drop(suspects.index[is_remark | is_header | ~is_filled.any(axis=1)])

    def _numbers(self, name: str, frame: pd.DataFrame, part: Part) -> Doubles:
        column, gaps = frame[name], self._gaps
        gaps.count(name, "empty", column.isna().sum())
        if pd.api.types.is_numeric_dtype(column):
            values = column.to_numpy(float, na_value=np.nan, copy=True)
            gaps.count(name, "infinite", np.isinf(values).sum())
        else:
            codes, cells = pd.factorize(column.astype("str").where(column.notna()))
            plain = (
                cells.str.replace(",", ".").where(~cells.str.contains(".", regex=False))
                if part.decimal == ","
                else cells
            )
            parsed = pd.to_numeric(plain, errors="coerce").to_numpy(float, copy=True)
            counts = np.bincount(codes[codes >= 0], minlength=len(cells))
            for place in np.flatnonzero(np.isnan(parsed)).tolist():
                parsed[place] = numbers.parse(cells[place], part.decimal)
                gaps.count(name, repr(cells[place][:30]), int(counts[place] * np.isnan(parsed[place])))
            values = np.append(parsed, np.nan)[codes]
        if self._sentinels:
            gaps.count(name, "declared missing", int((is_sentinel := np.isin(values, self._sentinels)).sum()))
            values[is_sentinel] = np.nan
        if quality := part.roles.qualities.get(name):
            flags = frame[quality].astype("str").str.strip().str.casefold().str.removesuffix(".0")
            is_bad = (frame[quality].notna() & ~flags.isin(self._good)).to_numpy()
            gaps.count(name, "of bad quality", (is_bad & ~np.isnan(values)).sum())
            values[is_bad] = np.nan
        gaps.has_values[name] = gaps.has_values.get(name, False) or bool(np.isfinite(values).any())
        return values

    def _read_times(self, frame: pd.DataFrame, part: Part) -> Doubles | None:
        if not part.roles.time:
            return None
        self._times = self._times or TimeReader(self._options.time_format, self._options.timezone, part.decimal)
        column = frame[part.roles.time[0]]
        for name in part.roles.time[1:]:
            column = column.astype("str") + " " + frame[name].astype("str")
        times = self._times.read(column)
        if (is_missing := np.isnan(times)).any():
            self._gaps.other["rows had no time, and took that of the row before"] += int(is_missing.sum())
            times = pd.Series(np.append(self._latest, times)).ffill().bfill().to_numpy()[1:]
            if np.isnan(times).any():
                raise ServiceError(f"its time column {part.roles.time[0]!r} holds no times: --ignore it")
        self._latest = times[-1] if len(times) else self._latest
        return times


def _names(column: pd.Series, blanks: tuple[str, ...]) -> np.ndarray:
    codes, cells = pd.factorize(column)
    names = [str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip() for cell in cells]
    names = [unicodedata.normalize("NFC", name) for name in names]  # an accent can be spelt in two ways
    if long := next((name for name in names if len(name) > LONGEST_NAME), None):
        raise ServiceError(f"{long[:40]!r}… in {column.name!r} is longer than {LONGEST_NAME} characters", "limit")
    return np.array([*(None if name in blanks else name for name in names), None], object)[codes]
