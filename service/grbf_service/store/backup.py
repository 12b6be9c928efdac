"""Backups."""

import os
from contextlib import closing
from pathlib import Path

from grbf_service.errors import ServiceError
from grbf_service.store import erasure
from grbf_service.store.connection import Connection
from grbf_service.store.folder import PARTIAL, Folder, move
from grbf_service.store.layout import FILE


def back_up(folder: Path, target: Path) -> None:
    """Copy a state folder, in use or not, as it stood at one moment."""
    if not (folder / FILE).is_file():
        raise ServiceError(f"{folder} is not a state folder: give the daemon's --state")
    if (target / FILE).exists():
        raise ServiceError(f"{target} already holds state: back up to a new folder")
    with closing(Connection(folder / FILE)) as original, closing(Folder(target)) as new:
        new.mark()  # first, so that `serve` refuses whatever an interruption leaves
        try:
            with closing(original.copy_to(target / PARTIAL)) as copy:
                # The copy's log will part from the original's, so subscribers must not carry their offsets over.
                copy.write("DELETE FROM meta WHERE name = 'log'")
                for _ in erasure.steps(copy):
                    pass
                copy.commit()
        except ServiceError as error:
            os.truncate(target / PARTIAL, 0)
            raise ServiceError(f"the backup failed: {error}") from None
        move(target / PARTIAL, target / FILE)
