"""The daemon's own connection: transactions that are on disk when they return, and a thread to commit them on."""

import sqlite3
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from grbf_service.errors import ServiceError, StorageError
from grbf_service.private import write_private
from grbf_service.store import layout
from grbf_service.store.connection import LOCK_PATIENCE, Connection
from grbf_service.store.folder import Folder
from grbf_service.store.layout import FILE, FORMAT
from grbf_service.store.migrations import migrate

SPARE = 8 << 20  # bytes that must fit before a full disk counts as having room again

_PRAGMAS = """
PRAGMA wal_autocheckpoint = 256;  -- a long checkpoint delays answers
PRAGMA cache_size = -24576;  -- KiB, so that pages which are freed stay in memory until they are reused
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA journal_size_limit = 67108864;
"""

_thread = threading.local()


class Database(Connection):
    """Opens a state folder, after making or migrating it if need be."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE
        self._writer = ThreadPoolExecutor(1)
        self._deferred: list[Callable[[], object]] = []
        self.committing: Future[None] | None = None  # in the background
        with ExitStack() as stack, self._explaining():
            self._folder = Folder(folder)
            stack.callback(self._folder.close)
            migrate(folder)
            if not self.path.exists():
                self._folder.check_is_new()
                write_private(self.path, b"")
            super().__init__(self.path)
            stack.callback(self._connection.close)
            self._set_up()
            stack.pop_all()

    def close(self) -> None:
        self._writer.shutdown()
        super().close()
        self._folder.close()

    @property
    def is_busy(self) -> bool:
        """Whether a commit is running in the background, so that any use would wait."""
        return bool(self.committing and not self.committing.done())

    def has_changes(self) -> bool:
        """Whether anything has been written or deferred since the last commit began. This does not wait."""
        if self._deferred or self.is_busy:
            return bool(self._deferred)
        self._wait()
        return self._connection.in_transaction

    def last_number(self, table: str) -> int:
        """The highest number that a row of the table has ever had."""
        return max((seq for (seq,) in self.read("SELECT seq FROM sqlite_sequence WHERE name = ?", table)), default=0)

    def defer(self, writes: Callable[..., object], *arguments: Any) -> None:
        """Put off a call that writes until the database is next used, so that a commit's thread can make it."""
        self._deferred.append(partial(writes, *arguments))

    def defer_first(self, deletes: Callable[[], object]) -> None:
        """`defer` ahead of the other writes. They then reuse the pages that it frees, which saves zeroing those."""
        self._deferred.insert(0, deletes)

    def write_deferred(self) -> None:
        self._wait()
        deferred = self._deferred
        self._deferred = []
        for call in deferred:
            call()

    def commit_in_background(self) -> Future[None]:
        """Any other use waits for this to end. If it fails, each raises its error until `roll_back`."""
        self._wait()
        work = [*self._deferred, self.commit]
        self._deferred = []

        def carry_out() -> None:
            _thread.is_writer = True
            for call in work:
                call()

        self.committing = self._writer.submit(carry_out)
        return self.committing

    def roll_back(self) -> None:
        if self.committing:
            self.committing.exception()
        self.committing = None
        self._deferred = []
        self._connection.rollback()

    def empty_log(self) -> bool:
        """Commit, and empty SQLite's own log, which has older copies of pages. False if a reader still needs them."""
        self.commit()
        self.read("PRAGMA busy_timeout = 0")
        try:
            return not self.read("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]
        finally:
            self.read(f"PRAGMA busy_timeout = {1000 * LOCK_PATIENCE:.0f}")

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
        if self.committing:
            self.committing.result()
            self.committing = None

    @contextmanager
    def _access(self) -> Iterator[sqlite3.Connection]:
        if not getattr(_thread, "is_writer", False):
            self.write_deferred()
        with super()._access() as connection:
            yield connection

    def _set_up(self) -> None:
        if (found := self.format) > FORMAT:
            raise ServiceError(
                f"{self.path} has format {found}, and this version reads up to {FORMAT}: upgrade grbf-stream"
            )
        if found == 0:
            self._folder.check_is_new()
            self.run_script(
                f"{layout.SET_UP} {_PRAGMAS} BEGIN; {layout.TABLES} PRAGMA user_version = {FORMAT}; COMMIT;"
            )
        self.run_script(_PRAGMAS)
        if not self.get("log", str, ""):
            self.put("log", uuid.uuid4().hex)
            self.commit()
        self._folder.mark()
