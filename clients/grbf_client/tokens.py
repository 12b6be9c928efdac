"""The token that makes a daemon's own user its operator. It lies in a file that only that user and root can read."""

import contextlib
import os
from pathlib import Path

SYSTEM_FOLDER = Path("/run/grbf")  # where the systemd unit keeps it


def folder() -> Path:
    """Where a daemon of this user puts its token: the same from a shell, cron or sudo, and with no home folder."""
    return Path(os.environ.get("GRBF_TOKEN_DIR") or f"/tmp/grbf-{os.geteuid()}")


def name(host: str, port: int | str) -> str:
    """The file's name. It has the address in it, so that the token is sent nowhere else."""
    return f"{host.strip('[]').replace('localhost', '127.0.0.1')}-{port}.token"


def read(address: str) -> str:
    """The token of the daemon at `address`, or nothing if this user has none."""
    host, _, port = address.removeprefix("tcp://").rpartition(":")
    for place in (folder(), SYSTEM_FOLDER) if os.name == "posix" else ():
        with contextlib.suppress(OSError, ValueError):
            return (place / name(host, port)).read_text("ascii")[:64]
    return ""
