"""Who may connect under CURVE."""

import contextlib
import errno
import ipaddress
import logging
import os
from collections.abc import Iterator
from pathlib import Path

import zmq
import zmq.utils.z85

from grbf_service.errors import ServiceError
from grbf_service.server.keygen import server_pair, unreadable_advice

ROLES = ("sensor", "operator")
MOST_LOGGED = 1000  # refused clients that the log names

_Stamp = tuple[str, int, int]  # a file's path, time of change and size
_Entry = tuple[str, str]  # a public key, and its client's role/name

_log = logging.getLogger(__name__)


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        raise ServiceError(f"{host!r} is not an IP address: bind to one such as 127.0.0.1 or 0.0.0.0") from None


class Authenticator:
    """Answers ZeroMQ's authentication requests (ZAP) from the daemon's own loop. While it cannot, nobody gets in."""

    def __init__(self, context: zmq.Context[zmq.Socket[bytes]], folder: Path) -> None:
        self._folder = folder
        self._pair = server_pair(folder)
        self.allowed: dict[str, str] = {}  # from public key to role/name
        self.refused = 0
        self._is_starved = False
        self._refused_keys: set[str] = set()
        self._unreadable: set[str] = set()  # entries and folders that have been logged as such
        self._entries: dict[_Stamp, _Entry] = {}
        self.reload()
        if not self.allowed and self._unreadable:
            raise ServiceError(f"this user may not read the allow-list: {unreadable_advice(folder)}")
        if not self.allowed:
            raise ServiceError(f"{folder} allows no client: add one with `grbf keygen`")
        self.socket = context.socket(zmq.REP)
        self.socket.bind("inproc://zeromq.zap.01")

    def reload(self) -> list[str]:
        """Read the entries that have changed, and return who has left the list. An unreadable one allows nobody."""
        before = self.allowed
        was_starved = self._is_starved
        self._is_starved = False
        try:
            self._entries = dict(entry for role in ROLES for entry in self._read_role(role))
        except OSError as error:
            # With no file descriptor to spare, nobody can be added, but a deletion can still be seen.
            self._is_starved = True
            if not was_starved:
                _log.error("cannot read the allow-list in %s: %s", self._folder, error.strerror)
            self._entries = {stamp: entry for stamp, entry in self._entries.items() if _is_current(stamp)}
        self.allowed = {public: name for public, name in self._entries.values() if public}
        return [name for public, name in before.items() if public not in self.allowed]

    def guard(self, socket: zmq.Socket[bytes]) -> None:
        socket.curve_secretkey = self._pair.secret.encode()
        socket.curve_server = True
        socket.zap_domain = b"grbf"
        socket.set(zmq.ZAP_ENFORCE_DOMAIN, 1)

    def answer(self) -> None:
        while self.socket.poll(0):
            version, number, _, address, _, mechanism, key = [*self.socket.recv_multipart(), b""][:7]
            public = zmq.utils.z85.encode(key).decode() if mechanism == b"CURVE" and len(key) == 32 else ""
            is_allowed = public in self.allowed
            if not is_allowed:
                self._count_refusal(address.decode(errors="replace"), public)
            self.socket.send_multipart([version, number, b"200" if is_allowed else b"400", b"", public.encode(), b""])

    def _count_refusal(self, address: str, public: str) -> None:
        """A refused client tries again and again, so each is logged once, and then only the growing count."""
        self.refused += 1
        is_new = public not in self._refused_keys and len(self._refused_keys) < MOST_LOGGED
        if is_new or self.refused & (self.refused - 1) == 0:
            self._refused_keys |= {public} if is_new else set()
            unreadable = sorted(self._unreadable)
            why = f"; this user may not read {unreadable[0]}" if unreadable else ""
            text = "refused a client at %s, whose key %s is not on the allow-list (%d refusals so far)%s"
            _log.warning(text, address, public, self.refused, why)

    def _pass_over(self, path: str, error: OSError) -> None:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise error
        if isinstance(error, PermissionError) and path not in self._unreadable:
            self._unreadable.add(path)
            _log.error("this user may not read %s, so it admits nobody: %s", path, unreadable_advice(self._folder))

    def _read_role(self, role: str) -> Iterator[tuple[_Stamp, _Entry]]:
        folder = str(self._folder / f"{role}s")
        try:
            with os.scandir(folder) as found:
                files = [file for file in found if file.name.endswith(".pub")]
        except OSError as error:
            self._pass_over(folder, error)
            return
        self._unreadable.discard(folder)
        for file in files:
            try:
                if entry := self._entries.get(stamp := _stamp(file.path)):
                    yield stamp, entry
                elif (path := Path(file)).is_file():
                    yield stamp, (path.read_text(errors="replace").strip(), f"{role}/{path.stem}/")
                    self._unreadable.discard(file.path)
            except OSError as error:
                self._pass_over(file.path, error)


def _stamp(path: str) -> _Stamp:
    facts = os.stat(path)  # noqa: PTH116 (making a Path for each of a fleet's entries costs as much again)
    return path, facts.st_ctime_ns, facts.st_size


def _is_current(stamp: _Stamp) -> bool:
    with contextlib.suppress(OSError):
        return _stamp(stamp[0]) == stamp
    return False
