"""Backups."""

import sqlite3
from contextlib import closing
from pathlib import Path

from grbf_service.errors import ServiceError
from grbf_service.private import write_private
from grbf_service.store.database import FILE


def back_up(folder: Path, target: Path) -> None:
    """Copy a state folder, in use or not, as it stood at one moment."""
    if not (folder / FILE).is_file():
        raise ServiceError(f"{folder} is not a state folder: give the daemon's --state")
    if (target / FILE).exists():
        raise ServiceError(f"{target} already holds state: back up to a new folder")
    target.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = target / f"{FILE}.partial"
    write_private(partial, b"", may_replace=True)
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
