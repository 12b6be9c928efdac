"""Rows of a file that their key already holds, as where two exports overlap.

A row is known by a 64-bit fingerprint of its time and values. Those of files' rows are kept for a year, and those of
other samples are made from the history, while that lasts.
"""

import hashlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from grbf_service.engine.scored import FEATURES, SAMPLE, TIME
from grbf_service.engine.stream import Stream
from grbf_service.store.connection import Connection
from grbf_service.store.history import History
from grbf_stream.arrays import Doubles

KEPT_SECONDS = 365 * 86400

Prints = NDArray[np.uint64]


class Overlap:
    def __init__(self, connection: Connection, history: History | None = None) -> None:
        self._connection = connection
        self._history = history

    def is_new(self, stream: Stream, source: str, prints: Prints, times: Doubles) -> NDArray[np.bool_]:
        """Which rows the key's present model has not had, from anywhere but this same `source`."""
        is_new = np.ones(len(prints), bool)
        for held in self._held(stream, source, times):
            is_new &= ~np.isin(prints, held)
        return is_new

    def add(self, key: str, source: str, first: int, prints: Prints, times: Doubles, now: float) -> None:
        """`first` is the number of the first of these samples."""
        place = key, source, first, times.min(), times.max(), now, prints.astype("<u8").tobytes()
        self._connection.write("INSERT INTO fingerprints VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", *place)

    def forget(self, key: str) -> None:
        self._connection.write("DELETE FROM fingerprints WHERE key = ?", key)

    def prune(self, now: float) -> Iterator[None]:
        oldest = "SELECT id, stored FROM fingerprints ORDER BY id LIMIT 1"
        while (rows := self._connection.read(oldest)) and rows[0][1] < now - KEPT_SECONDS:
            self._connection.write("DELETE FROM fingerprints WHERE id = ?", rows[0][0])
            yield

    def _held(self, stream: Stream, source: str, times: Doubles) -> Iterator[Prints]:
        key = stream.key
        since = stream.state.model_since
        read = self._connection.read
        query = "SELECT id FROM fingerprints WHERE key = ? AND until >= ? AND since <= ? AND source != ? AND first > ?"
        for (chunk,) in read(query, key, times.min(), times.max(), source, since):
            yield np.frombuffer(read("SELECT data FROM fingerprints WHERE id = ?", chunk)[0][0], "<u8")
        if self._history:
            ((own,),) = read("SELECT min(first) FROM fingerprints WHERE key = ? AND source = ?", key, source)
            last = own - 1 if own else stream.state.samples
            for table in self._history.tables(key, TIME, times.min(), times.max()) if last > since else ():
                features, rows = table.where(SAMPLE, since + 1, last)
                yield fingerprints(features, rows[:, FEATURES:], rows[:, TIME])


def fingerprints(features: list[str], rows: Doubles, times: Doubles) -> Prints:
    """One for each row. The order of the columns, and those with no value, make no difference."""
    names = b"".join(hashlib.blake2b(name.encode(), digest_size=8).digest() for name in features)
    values = _mixed((rows + 0.0).view(np.uint64) ^ np.frombuffer(names, "<u8"))  # the sum turns -0.0 into 0.0
    return np.add(values.sum(axis=1, where=np.isfinite(rows)), _mixed((times + 0.0).view(np.uint64)), dtype=np.uint64)


def _mixed(bits: Prints) -> Prints:
    """SplitMix64's finaliser."""
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.bitwise_xor(bits, bits >> 31, dtype=np.uint64)
