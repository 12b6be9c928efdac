"""Long reads, on a thread and a read-only connection of their own, so that they hold up no samples."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from grbf_service.store.connection import Connection
from grbf_service.store.database import Database


class Readers:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._connection = Connection(database.path, is_read_only=True)
        self._thread = ThreadPoolExecutor(1)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._connection.close()

    def start[Found](self, read: Callable[[Connection], Found]) -> Future[Found]:
        """`read` sees the database at one moment, with all that has been committed, or is being committed now."""
        committing = self._database.committing

        def run() -> Found:
            if committing:
                committing.result()
            self._connection.read("BEGIN")
            try:
                return read(self._connection)
            finally:
                self._connection.commit()

        return self._thread.submit(run)
