"""Bringing a state folder of an earlier format up to date.

The changes are made to a copy, which then takes the original's place, and the original is kept in `format-N`. So
whenever the process is killed, one of the two is whole. Models are not rewritten: each names its own format, and is
converted when it is loaded.
"""

import logging
from contextlib import closing
from pathlib import Path

from grbf_service.errors import ServiceError
from grbf_service.store.connection import Connection
from grbf_service.store.folder import move
from grbf_service.store.layout import FILE, FORMAT

_log = logging.getLogger(__name__)


def migrate(folder: Path) -> None:
    """The caller holds the folder's lock."""
    path = folder / FILE
    copy = folder / f"{FILE}.migrating"
    finished = folder / f"{FILE}.migrated"
    if path.exists():
        with closing(Connection(path)) as original:
            if not 0 < (found := original.format) < FORMAT:
                return
            kept = folder / f"format-{found}"
            if (kept / FILE).exists():
                raise ServiceError(f"{kept} is in the way of a migration of {path}: move it, or delete it")
            _log.info("migrating %s to format %d; the original stays in %s", folder, FORMAT, kept)
            original.read("PRAGMA journal_mode = DELETE")  # so that the original is one whole file
            try:
                _upgrade(original, copy, found)
            except BaseException:
                copy.unlink(missing_ok=True)
                raise
        move(copy, finished)
        kept.mkdir(mode=0o700, exist_ok=True)
        move(path, kept / FILE)
    if finished.exists():
        move(finished, path)


def _upgrade(original: Connection, path: Path, found: int) -> None:
    from grbf_service.store.migrations import format1

    with closing(original.copy_to(path)) as copy:
        for step in (format1.upgrade,)[found - 1 :]:
            step(copy)
        copy.commit()
        copy.run_script(f"PRAGMA user_version = {FORMAT}")
