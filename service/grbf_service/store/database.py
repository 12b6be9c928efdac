"""The database: its lock, its layout, and transactions that are on disk when they return."""

import fcntl
import os
import sqlite3
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from grbf_service.errors import ServiceError, StorageError

FORMAT = 1
FILE = "state.db"
SPARE = 8 << 20  # bytes that must fit before a full disk counts as having room again

Value = TypeVar("Value")

_thread = threading.local()

_LAYOUT = f"""
BEGIN;
CREATE TABLE meta (name TEXT PRIMARY KEY, data BLOB);
CREATE TABLE journal (position INTEGER PRIMARY KEY AUTOINCREMENT, data BLOB);
CREATE TABLE clients (name TEXT PRIMARY KEY, seen REAL, data BLOB) WITHOUT ROWID;
CREATE TABLE statuses (key TEXT PRIMARY KEY, data BLOB);
CREATE TABLE snapshots (key TEXT, generation INTEGER, position INTEGER, data BLOB, UNIQUE (key, generation));
CREATE TABLE versions (number INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT, saved REAL, reason TEXT,
                       samples INTEGER, data BLOB);
CREATE INDEX versions_by_key ON versions (key);
CREATE TABLE events (offset INTEGER PRIMARY KEY AUTOINCREMENT, stored REAL, data BLOB);
CREATE TABLE alerts (id TEXT PRIMARY KEY, key TEXT, kin TEXT, first INTEGER, last INTEGER, is_open INTEGER,
                     stored REAL, data BLOB);
CREATE INDEX alerts_by_key ON alerts (key, first);
CREATE TABLE history (id INTEGER PRIMARY KEY, key TEXT, first INTEGER, last INTEGER, since REAL, until REAL,
                      stored REAL, size INTEGER, is_pinned INTEGER);
CREATE INDEX history_by_key ON history (key, last);
CREATE INDEX history_by_age ON history (is_pinned, id);
CREATE TABLE samples (id INTEGER PRIMARY KEY, features BLOB, data BLOB);
CREATE TABLE teachings (number INTEGER PRIMARY KEY AUTOINCREMENT, data BLOB);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Database:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._writer, self._deferred = ThreadPoolExecutor(1), list[Callable[[], object]]()
        self._committing: Future[None] | None = None
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise ServiceError(f"cannot use {folder} as the state folder ({error.strerror}): choose another") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._open()
        except BaseException as error:
            os.close(self._lock)
            if isinstance(error, BlockingIOError):
                raise ServiceError(f"another grbf is using {folder}: stop it, or give another --state") from None
            if isinstance(error, sqlite3.Error | OSError):
                raise self._explain(error) from None
            raise

    def close(self) -> None:
        self._writer.shutdown()
        self._connection.close()
        os.close(self._lock)

    @property
    def is_busy(self) -> bool:
        """Whether a commit is running in the background, so that any use would wait."""
        return bool(self._committing and not self._committing.done())

    def has_changes(self) -> bool:
        """Whether anything has been written or deferred since the last commit began. This does not wait."""
        if self._deferred or self.is_busy:
            return bool(self._deferred)
        self._wait()
        return self._connection.in_transaction

    def read(self, sql: str, *values: Any) -> list[Any]:
        with self._access() as connection:
            return connection.execute(sql, values).fetchall()

    def write(self, sql: str, *values: Any) -> int:
        """Add to the open transaction. Returns the id of an inserted row."""
        with self._access() as connection:
            return connection.execute(sql, values).lastrowid or 0

    def write_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        with self._access() as connection:
            connection.executemany(sql, rows)

    def defer(self, writes: Callable[..., object], *arguments: Any) -> None:
        """Put off a call that writes until the database is next used, so that a commit's thread can make it."""
        self._deferred.append(partial(writes, *arguments))

    def write_deferred(self) -> None:
        self._wait()
        deferred, self._deferred = self._deferred, []
        for call in deferred:
            call()

    def commit(self) -> None:
        with self._access() as connection:
            connection.commit()

    def commit_in_background(self) -> Future[None]:
        """Any other use waits for this to end. If it fails, each raises its error until `roll_back`."""
        self._wait()
        work, self._deferred = [*self._deferred, self.commit], []

        def carry_out() -> None:
            _thread.is_writer = True
            for call in work:
                call()

        self._committing = self._writer.submit(carry_out)
        return self._committing

    def roll_back(self) -> None:
        if self._committing:
            self._committing.exception()
        self._committing, self._deferred = None, []
        self._connection.rollback()

    def get(self, name: str, kind: type[Value], default: Value) -> Value:
        rows = self.read("SELECT data FROM meta WHERE name = ?", name)
        return self.decode(rows[0][0], kind) if rows else default

    def put(self, name: str, value: Any) -> None:
        self.write("REPLACE INTO meta VALUES (?, ?)", name, msgspec.msgpack.encode(value))

    def decode(self, data: bytes, kind: type[Value]) -> Value:
        try:
            return msgspec.msgpack.decode(data, type=kind)
        except (msgspec.DecodeError, UnicodeError, TypeError) as error:
            raise self._explain(error) from None

    def has_room(self) -> bool:
        try:
            self.write("REPLACE INTO meta VALUES ('spare', zeroblob(?))", SPARE)
            self.commit()
            self.write("DELETE FROM meta WHERE name = 'spare'")
            self.commit()
        except StorageError:
            self.roll_back()
            return False
        return True

    def _wait(self) -> None:
        if self._committing:
            self._committing.result()
            self._committing = None

    @contextmanager
    def _access(self) -> Iterator[sqlite3.Connection]:
        if not getattr(_thread, "is_writer", False):
            self.write_deferred()
        try:
            yield self._connection
        except sqlite3.Error as error:
            raise self._explain(error) from None

    def _open(self) -> None:
        path = self.folder / FILE
        os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
        self._connection = sqlite3.connect(path, check_same_thread=False)
        found = self._connection.execute("PRAGMA user_version").fetchone()[0]
        # The lock file records that the folder has been used, so that a lost database is not taken for a new one.
        if found > FORMAT or (found == 0 and os.fstat(self._lock).st_size):
            self._connection.close()
            raise ServiceError(
                f"{path} has format {found}, and this version reads up to {FORMAT}: upgrade grbf-stream"
                if found
                else f"{path} is missing or empty: restore a backup, or remove {self.folder} to start afresh"
            )
        pragmas = "journal_mode = WAL", "synchronous = FULL", "secure_delete = OFF", "journal_size_limit = 67108864"
        for pragma in ("page_size = 8192", "wal_autocheckpoint = 256", *pragmas):  # a long checkpoint delays answers
            self._connection.execute(f"PRAGMA {pragma}")
        if found == 0:
            self._connection.executescript(_LAYOUT)
        if not self.get("log", str, ""):
            self.put("log", uuid.uuid4().hex)
            self.commit()
        if not os.fstat(self._lock).st_size:
            os.write(self._lock, b"This folder holds grbf-stream state.\n")

    def _explain(self, error: Exception) -> ServiceError:
        if isinstance(error, sqlite3.OperationalError | OSError):
            return StorageError(f"cannot write to {self.folder} ({error}): free some disk space, or check its rights")
        return ServiceError(f"{self.folder / FILE} is damaged ({error}): restore a backup", "damaged")
