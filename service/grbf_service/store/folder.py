"""The state folder: its lock, and the marks that tell a new one from one that has lost its database."""

import fcntl
import os
from pathlib import Path

from grbf_service.errors import ServiceError
from grbf_service.store.layout import FILE

PARTIAL = f"{FILE}.partial"  # a backup that is being written

_MARK = b"This folder holds grbf-stream state.\n"


class Folder:
    """Makes the folder if need be, and holds its lock until `close`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise ServiceError(f"cannot use {path} as the state folder ({error.strerror}): choose another") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise ServiceError(f"another grbf is using {path}: stop it, or give another --state") from None

    def close(self) -> None:
        os.close(self._lock)

    def mark(self) -> None:
        """Record that the folder should hold a database from now on."""
        if not os.fstat(self._lock).st_size:
            os.write(self._lock, _MARK)

    def check_is_new(self) -> None:
        """Raise if a folder with no database should have had one."""
        if (self.path / PARTIAL).exists():
            raise ServiceError(f"{self.path} holds a backup that did not finish: use another, or back up again")
        if os.fstat(self._lock).st_size:
            raise ServiceError(
                f"{self.path / FILE} is missing or empty: restore a backup, or remove {self.path} to start afresh"
            )


def move(source: Path, target: Path) -> None:
    """Rename a finished file, so that after a power cut it is whole under one name or the other."""
    _sync(source)
    source.rename(target)
    for folder in {target.parent, source.parent}:
        _sync(folder)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
