"""The database: its lock, its layout, and transactions that are on disk when they return."""

import fcntl
import os
import sqlite3
import uuid
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from grbf_service.errors import ServiceError, StorageError

FORMAT = 1
FILE = "state.db"
SPARE = 8 << 20  # bytes that must fit before a full disk counts as having room again

Value = TypeVar("Value")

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
        self._connection.close()
        os.close(self._lock)

    def read(self, sql: str, *values: Any) -> list[Any]:
        try:
            return self._connection.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise self._explain(error) from None

    def write(self, sql: str, *values: Any) -> int:
        """Add to the open transaction. Returns the id of an inserted row."""
        try:
            return self._connection.execute(sql, values).lastrowid or 0
        except sqlite3.Error as error:
            raise self._explain(error) from None

    def write_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        try:
            self._connection.executemany(sql, rows)
        except sqlite3.Error as error:
            raise self._explain(error) from None

    def commit(self) -> None:
        try:
            self._connection.commit()
        except sqlite3.Error as error:
            raise self._explain(error) from None

    def roll_back(self) -> None:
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
        for pragma in ("page_size = 8192", *pragmas):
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


def back_up(folder: Path, target: Path) -> None:
    """Copy a state folder, in use or not, as it stood at one moment."""
    if not (folder / FILE).is_file():
        raise ServiceError(f"{folder} is not a state folder: give the daemon's --state")
    if (target / FILE).exists():
        raise ServiceError(f"{target} already holds state: back up to a new folder")
    target.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = target / f"{FILE}.partial"
    os.close(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))
    try:
        with closing(sqlite3.connect(folder / FILE)) as source, closing(sqlite3.connect(partial)) as copy:
            source.backup(copy)
            # The copy's log will part from the original's, so subscribers must not carry their offsets over.
            copy.execute("DELETE FROM meta WHERE name = 'log'")
            copy.commit()
    except sqlite3.Error as error:
        partial.unlink()
        raise ServiceError(f"the backup failed ({error}): check the space and rights of {target}") from None
    partial.rename(target / FILE)
