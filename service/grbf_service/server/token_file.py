"""The token that makes the daemon's own user an operator. It is new at each start, so a stale one is worth nothing."""

import contextlib
import errno
import secrets
from pathlib import Path

from grbf_client import tokens
from grbf_service.errors import ServiceError
from grbf_service.private import write_private

_REACHED_AT = {"0.0.0.0": ["127.0.0.1", "0.0.0.0"], "::": ["127.0.0.1", "::1", "::"]}


class TokenFile:
    """Make it only once the port is bound, so that a daemon which fails to start leaves another's alone."""

    def __init__(self, host: str, port: int) -> None:
        self.token = secrets.token_hex(16)
        self._names = [tokens.name(name, port) for name in _REACHED_AT.get(host, [host])]
        self._paths: list[Path] = []
        self._write()

    def keep(self) -> None:
        """Systems clear old files out of /tmp."""
        if not all(path.exists() for path in self._paths):
            with contextlib.suppress(ServiceError):
                self._write()

    def remove(self) -> None:
        for path in self._paths:
            with contextlib.suppress(OSError):
                path.unlink()

    def _write(self) -> None:
        for folder in tokens.folders():
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                if not tokens.is_private(folder):
                    raise PermissionError(errno.EPERM, "another user could change it")
                self._paths = [folder / name for name in self._names]
                for path in self._paths:
                    path.unlink(missing_ok=True)
                    write_private(path, self.token.encode())
                return
            except OSError as error:
                problem = f"cannot write the operator's token in {folder} ({error.strerror})"
        raise ServiceError(f"{problem}: set GRBF_TOKEN_DIR to a folder of your own, for the daemon and its commands")
