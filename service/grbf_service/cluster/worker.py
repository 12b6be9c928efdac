"""One key's work on an executor: put its rows in order, and run the engine on them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
import numpy as np
import pandas as pd

from grbf_service.config import SettingsBook
from grbf_service.engine import messages, snapshot
from grbf_service.engine.engine import KEY_RULE, Engine, is_key
from grbf_service.errors import EXPECTED
from grbf_stream.rows import batch
from grbf_wire.basics import EARLIEST_TIME, LONGEST_NAME
from grbf_wire.settings import Settings

# Every kind of output has these columns, so that the engine runs once for all of them.
OUTPUT = {
    "output": "string",
    "key": "string",
    "sample": "long",
    "seconds": "double",
    "label": "string",
    "confidence": "double",
    "log_likelihood": "double",
    "novelty": "double",
    "alert": "boolean",
    "standing": "boolean",
    "cause": "string",
    "json": "string",
    "model": "binary",
}
AHEAD = 86400.0  # seconds by which a row's time may pass the cluster's clock


@dataclass
class Plan:
    """Rows have the columns key, seconds, label, flush and arrival, and then `x0`, `x1` and so on."""

    features: list[str]
    settings: list[tuple[str, Settings]]
    lateness: float
    models: Path | None

    @property
    def columns(self) -> list[str]:
        return [f"x{j}" for j in range(len(self.features))]


class Held(msgspec.Struct):
    """A key's state between micro-batches."""

    model: bytes = b""
    released: float = -math.inf  # the time of the last row that the engine took
    features: list[str] = []
    rows: bytes = b""  # those that wait for earlier ones: their times and features, as doubles
    labels: list[str | None] = []


def model_path(folder: Path, key: str) -> Path:
    return folder / f"{quote(key, safe='')}.grbf"


class Worker:
    def __init__(self, plan: Plan, key: str, held: Held) -> None:
        self._plan = plan
        self._key = key
        self._released = held.released
        self._engine = Engine(SettingsBook(plan.settings))
        if held.model:
            self._engine.streams[key] = snapshot.load(key, held.model)
        table = np.frombuffer(held.rows, "<f8").reshape(-1, 1 + len(held.features))
        waiting = pd.DataFrame(table[:, 1:], columns=held.features).reindex(columns=plan.features)
        self._times = table[:, 0]
        self._values = waiting.to_numpy(float)
        self._labels = np.array(held.labels, object)

    @property
    def is_waiting(self) -> bool:
        return len(self._times) > 0

    @property
    def latest(self) -> float:
        """The time of the newest row that waits."""
        return float(self._times.max(initial=-math.inf))

    def hold(self, rows: pd.DataFrame) -> Iterator[pd.DataFrame]:
        """Take rows in, and yield those that are rejected."""
        rows = rows[~rows["flush"]]
        times, now = rows["seconds"].to_numpy(float), rows["arrival"].to_numpy(float)
        label_lengths = rows["label"].astype("str").str.len().to_numpy()
        faults = {
            f"the key {KEY_RULE}": np.full(len(rows), not is_key(self._key)),
            "the time is missing, or cannot be read": ~(times > EARLIEST_TIME),
            "the time is in the future": times > now + AHEAD,
            f"the label is longer than {LONGEST_NAME} characters": label_lengths > LONGEST_NAME,
            "late: later rows of its key were already learned": times < self._released,
        }
        is_good = np.ones(len(rows), bool)
        values = rows[self._plan.columns].to_numpy(float)
        labels = rows["label"]
        labels = labels.astype(object).where(labels.notna() & (labels != ""), None).to_numpy()
        for cause, is_bad in faults.items():
            if (is_bad := is_bad & is_good).any():
                yield self._rejects(times[is_bad], values[is_bad], labels[is_bad], cause)
                is_good &= ~is_bad
        self._times = np.concatenate([self._times, times[is_good]])
        self._values = np.concatenate([self._values, values[is_good]])
        self._labels = np.concatenate([self._labels, labels[is_good]])

    def release(self, lateness: float) -> Iterator[pd.DataFrame]:
        """Learn the rows that are this far behind the latest. Those of one time go in the order of their values."""
        order = np.argsort(self._times, kind="stable")
        if (np.diff(self._times[order]) == 0).any():
            order = np.lexsort([*self._values.T, self._times])
        count = np.count_nonzero(self._times <= self.latest - lateness)
        due, waiting = order[:count], order[count:]
        if count:
            yield from self._learn(self._times[due], self._values[due], self._labels[due])
            self._released = float(self._times[due[-1]])
        self._times, self._values, self._labels = self._times[waiting], self._values[waiting], self._labels[waiting]

    def model(self) -> Iterator[pd.DataFrame]:
        if stream := self._engine.streams.get(self._key):
            yield self._output("model", sample=[stream.state.samples], model=[snapshot.dump(stream)])

    def held(self) -> Held:
        stream, table = self._engine.streams.get(self._key), np.column_stack([self._times, self._values])
        model = snapshot.dump(stream) if stream else b""
        return Held(model, self._released, self._plan.features, table.astype("<f8").tobytes(), self._labels.tolist())

    def _learn(self, times: np.ndarray, values: np.ndarray, labels: np.ndarray) -> Iterator[pd.DataFrame]:
        engine = self._engine
        key = self._key
        plan = self._plan
        try:
            is_new, path = key not in engine.streams, plan.models and model_path(plan.models, key)
            if is_new and path and len(path.name) < 256 and path.exists():
                stored = path.read_bytes()
                snapshot.load(key, stored)
                engine.prepare(key)
                engine.apply(messages.Restore(key, stored))
            engine.prepare(key)
            given = labels.tolist() if pd.notna(labels).any() else None
            parts = engine.apply(messages.Samples(key, plan.features, values.tobytes(), times.tobytes(), given))
        except EXPECTED as error:
            if len(times) == 1 or key not in engine.streams:
                yield self._rejects(times, values, labels, str(error))
            else:  # a refused batch changed nothing, so halve it until only the bad rows are left
                for half in np.array_split(np.arange(len(times)), 2):
                    yield from self._learn(times[half], values[half], labels[half])
            return
        answers, scores = [part.answers() for part in parts], np.concatenate([part.scores for part in parts])
        yield self._output(
            "result",
            sample=parts[0].first + np.arange(len(times)),
            seconds=times,
            label=[label if label is None else str(label) for found, _ in answers for label in found],
            confidence=np.concatenate([sure for _, sure in answers]),
            log_likelihood=scores[:, batch.LOG_LIKELIHOOD],
            novelty=scores[:, batch.NOVELTY],
            alert=scores[:, batch.ALERT] > 0,
            standing=scores[:, batch.STANDING] > 0,
        )
        if events := engine.take_events():
            texts = [msgspec.json.encode(alert).decode() for alert in events]
            yield self._output("alert", sample=[a.sample for a in events], seconds=[a.time for a in events], json=texts)

    def _rejects(self, times: np.ndarray, values: np.ndarray, labels: np.ndarray, cause: str) -> pd.DataFrame:
        texts = [
            msgspec.json.encode(dict(zip(self._plan.features, row, strict=True))).decode() for row in values.tolist()
        ]
        return self._output("reject", seconds=times, label=labels, cause=cause, json=texts)

    def _output(self, kind: str, **columns: Any) -> pd.DataFrame:
        return pd.DataFrame(dict.fromkeys(OUTPUT) | {"output": kind, "key": self._key} | columns)
