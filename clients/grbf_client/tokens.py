"""The token that makes a daemon's own user its operator. It lies in a file that only that user and root can read."""

import contextlib
import os
import stat
from pathlib import Path

SYSTEM_FOLDER = Path("/run/grbf")  # where the systemd unit keeps it


def folders() -> list[Path]:
    """Where a daemon of this user puts its token: in the first that is its own.

    The first is the same from a shell, cron or sudo, and needs no home folder. But another user may have taken it.
    """
    if chosen := os.environ.get("GRBF_TOKEN_DIR"):
        return [Path(chosen)]
    return [Path(f"/tmp/grbf-{os.geteuid()}"), Path(os.path.expanduser("~/.local/state/grbf"))]  # noqa: PTH111


def is_private(folder: Path) -> bool:
    """Whether it is this user's, and no other can change it."""
    facts = folder.lstat()
    return facts.st_uid == os.geteuid() and stat.S_ISDIR(facts.st_mode) and not facts.st_mode & 0o022


def name(host: str, port: int | str) -> str:
    """The file's name. It has the address in it, so that the token is sent nowhere else."""
    return f"{host.strip('[]').replace('localhost', '127.0.0.1')}-{port}.token"


def read(address: str) -> str:
    """The token of the daemon at `address`, or nothing if this user has none."""
    host, _, port = address.removeprefix("tcp://").rpartition(":")
    for folder in (*folders(), SYSTEM_FOLDER) if os.name == "posix" else ():
        with contextlib.suppress(OSError, ValueError):
            if folder == SYSTEM_FOLDER or is_private(folder):
                return (folder / name(host, port)).read_text("ascii")[:64]
    return ""
