"""One connection to a state file, whose errors say what to do."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import msgspec

from grbf_service.errors import ServiceError, StorageError
from grbf_service.private import write_private
from grbf_service.store import layout

LOCK_PATIENCE = 2.0  # seconds to wait for another program's lock
PART = 64 << 20  # bytes in one value; SQLite takes no more than a gigabyte


class Connection:
    def __init__(self, path: Path | None, is_read_only: bool = False) -> None:
        """With no `path`, the file is a temporary one."""
        self.path = path or Path("a temporary file")
        place = f"{path.absolute().as_uri()}?mode={'ro' if is_read_only else 'rw'}" if path else ""
        with self._explaining():
            self._connection = sqlite3.connect(place, timeout=LOCK_PATIENCE, check_same_thread=False, uri=True)
            self._connection.execute("PRAGMA secure_delete = ON")  # what is deleted is overwritten

    @classmethod
    def temporary(cls) -> Self:
        """Empty tables, which last until it is closed."""
        connection = cls(None)
        connection.run_script(layout.TABLES)
        return connection

    @property
    def format(self) -> int:
        """0 for an empty file."""
        return self.read("PRAGMA user_version")[0][0]

    def close(self) -> None:
        self._connection.close()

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

    def run_script(self, sql: str) -> None:
        with self._access() as connection:
            connection.executescript(sql)

    def commit(self) -> None:
        with self._access() as connection:
            connection.commit()

    def copy_to(self, path: Path) -> Connection:
        """Write what this holds at one moment, without its free space, to a private file; and open that."""
        write_private(path, b"", may_replace=True)
        path.with_name(f"{path.name}-journal").unlink(missing_ok=True)  # of a copy that was interrupted
        try:
            if self._connection.execute("PRAGMA auto_vacuum").fetchone() == (0,):  # setting it again takes a lock
                self._connection.executescript(layout.SET_UP)
            self._connection.execute("VACUUM INTO ?", [str(path.absolute())])
        except sqlite3.Error as error:
            raise self._explain(error, path.parent) from None
        return Connection(path)

    def free_pages(self) -> int:
        return self.read("PRAGMA freelist_count")[0][0]

    def give_back(self, pages: int) -> None:
        """Shorten the file by up to this many free pages, as part of the open transaction."""
        self.write("DELETE FROM meta WHERE 0")  # which opens one
        for _ in range(pages):  # Python steps this statement once, which frees one page
            self.read("PRAGMA incremental_vacuum(1)")

    def get[Value](self, name: str, kind: type[Value], default: Value) -> Value:
        rows = self.read("SELECT data FROM meta WHERE name = ?", name)
        return self.decode(rows[0][0], kind) if rows else default

    def put(self, name: str, value: Any) -> None:
        self.write("REPLACE INTO meta VALUES (?, ?)", name, msgspec.msgpack.encode(value))

    def split(self, owner: str, data: bytes) -> memoryview:
        """Put all but the first part of `data` in the table `parts`, and return the first."""
        view = memoryview(data)
        for start in range(PART, len(data), PART):
            self.write("INSERT INTO parts VALUES (?, ?, ?)", owner, start, view[start : start + PART])
        return view[:PART]

    def join(self, owner: str, first: bytes) -> bytes:
        """The reverse of `split`."""
        if len(first) != PART:
            return first
        rest = self.read("SELECT data FROM parts WHERE owner = ? ORDER BY place", owner)
        return b"".join([first, *(data for (data,) in rest)])

    def decode[Value](self, data: bytes, kind: type[Value]) -> Value:
        try:
            return msgspec.msgpack.decode(data, type=kind)
        except (msgspec.DecodeError, UnicodeError, TypeError) as error:
            raise self._explain(error) from None

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from None

    @contextmanager
    def _access(self) -> Iterator[sqlite3.Connection]:
        try:
            yield self._connection
        except sqlite3.Error as error:
            raise self._explain(error) from None

    def _explain(self, error: Exception, folder: Path | None = None) -> ServiceError:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            return StorageError(f"another program has locked {self.path}: close it")
        if isinstance(error, sqlite3.OperationalError | OSError):
            folder = folder or self.path.parent
            return StorageError(f"cannot write to {folder} ({error}): free some disk space, or check its rights")
        return ServiceError(f"{self.path} is damaged ({error}): restore a backup", "damaged")
