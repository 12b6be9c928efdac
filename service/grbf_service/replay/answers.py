"""Each row's answers: scored against its label, and written to `--out`."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from grbf_service.inputs.files.chunks import Chunk
from grbf_service.replay.runner import Taken
from grbf_stream.rows import batch

SCORES = {
    "log_likelihood": batch.LOG_LIKELIHOOD,
    "moving_log_likelihood": batch.MOVING,
    "threshold": batch.THRESHOLD,
    "novelty": batch.NOVELTY,
    "level": batch.LEVEL,
}

_NUMBER = re.compile(r"[-+]\d+(\.\d+)?")


class Answers:
    def __init__(self, out: Path | None) -> None:
        self._out = out.open("wb") if out else None
        self._has_header = False
        self.confusion: Counter[tuple[Any, Any]] = Counter()  # the label given, and the answer before it

    @property
    def accuracy(self) -> float | None:
        right = sum(count for (given, answer), count in self.confusion.items() if given == answer)
        return right / self.confusion.total() if self.confusion else None

    def close(self) -> None:
        if self._out:
            self._out.close()

    def add(self, chunk: Chunk, taken: list[Taken]) -> None:
        if not self._out and chunk.labels is None:
            return
        size = len(chunk)
        labels, confidence = np.empty(size, object), np.empty(size)
        scores, samples = np.empty((size, batch.SCORES)), np.empty(size, np.int64)
        for own in taken:
            answers = [scored.answers() for scored in own.scored]
            labels[own.places] = [label for found, _ in answers for label in found]
            confidence[own.places] = np.concatenate([sure for _, sure in answers])
            scores[own.places] = np.concatenate([scored.scores for scored in own.scored])
            samples[own.places] = own.scored[0].first + np.arange(sum(len(scored.rows) for scored in own.scored))
        if chunk.labels is not None:
            self.confusion.update(pair for pair in zip(chunk.labels, labels, strict=True) if pair[0] is not None)
        if self._out:
            times = np.full(size, np.nan) if chunk.times is None else chunk.times
            columns = {
                "key": _text(np.array(chunk.keys, object)[chunk.key_numbers]),
                "sample": samples,
                "time": pa.array(np.round(times * 1e3), from_pandas=True)
                .cast(pa.int64())
                .cast(pa.timestamp("ms", "UTC")),
                "given_label": _text(np.full(size, None) if chunk.labels is None else chunk.labels),
                "label": _text(labels),
                "confidence": confidence.astype(np.float32),
                **{name: scores[:, column] for name, column in SCORES.items()},
                "alert": scores[:, batch.ALERT].astype(np.int8),
                "standing": scores[:, batch.STANDING].astype(np.int8),
            }
            self._out.write(b"" if self._has_header else ",".join(columns).encode() + b"\n")
            pa.csv.write_csv(pa.table(columns), self._out, pa.csv.WriteOptions(include_header=False))
            self._has_header = True


def as_text(name: Any) -> str | None:
    """A leading apostrophe stops a spreadsheet from running a name as a formula."""
    if name is None:
        return None
    text = str(name)
    return "'" + text if text.startswith(("=", "+", "-", "@", "\t", "\r")) and not _NUMBER.fullmatch(text) else text


def _text(names: np.ndarray) -> pa.Array:
    safe = {name: as_text(name) for name in set(names)}
    return pa.array([safe[name] for name in names], pa.string())
