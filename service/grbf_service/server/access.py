"""Who may connect: CURVE keys in a folder that only its owner can read."""

import contextlib
import errno
import ipaddress
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec
import zmq
import zmq.utils.z85

from grbf_service.errors import ServiceError
from grbf_service.private import write_private
from grbf_wire.credentials import Credentials, Z85Key

ROLES = ("sensor", "operator")

_Stamp = tuple[str, int, int]  # a file's path, time of change and size
_Entry = tuple[str, str]  # a public key, and its client's role/name

_log = logging.getLogger(__name__)


class _Pair(msgspec.Struct):
    public: Z85Key
    secret: Z85Key


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        raise ServiceError(f"{host!r} is not an IP address: bind to one such as 127.0.0.1 or 0.0.0.0") from None


def make_credentials(folder: Path, role: str, name: str, path: Path) -> None:
    """Add a client to the allow-list, making the daemon's own keys first if there are none."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII):
        raise ServiceError(f"{name!r} cannot name a client: use letters, digits, dots and dashes")
    entry = folder / f"{role}s" / f"{name}.pub"
    if taken := next((file for file in (entry, path) if file.exists()), None):
        raise ServiceError(f"{taken} exists: choose another name, or delete it first")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    entry.parent.mkdir(mode=0o700, exist_ok=True)
    if not (folder / "server.json").exists():
        write_private(folder / "server.json", msgspec.json.encode(_new_pair()))
    pair = _new_pair()
    write_private(path, msgspec.json.encode(Credentials(pair.public, pair.secret, _server_pair(folder).public)))
    write_private(entry, pair.public.encode())


class Doorman:
    """Answers ZeroMQ's authentication requests (ZAP) from the daemon's own loop. While it cannot, nobody gets in."""

    def __init__(self, context: zmq.Context[zmq.Socket[bytes]], folder: Path) -> None:
        self._folder, self._pair = folder, _server_pair(folder)
        self.allowed: dict[str, str] = {}  # from public key to role/name
        self.refused, self._is_starved = 0, False
        self._entries: dict[_Stamp, _Entry] = {}
        self.reload()
        if not self.allowed:
            raise ServiceError(f"{folder} allows no client: add one with `grbf keygen`")
        self.socket = context.socket(zmq.REP)
        self.socket.bind("inproc://zeromq.zap.01")

    def reload(self) -> list[str]:
        """Read the entries that have changed, and return who has left the list. An unreadable one allows nobody."""
        before, was_starved, self._is_starved = self.allowed, self._is_starved, False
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
        socket.curve_secretkey, socket.curve_server = self._pair.secret.encode(), True
        socket.zap_domain = b"grbf"
        socket.set(zmq.ZAP_ENFORCE_DOMAIN, 1)

    def answer(self) -> None:
        while self.socket.poll(0):
            version, number, *_, mechanism, key = [*self.socket.recv_multipart(), b""][:7]
            public = zmq.utils.z85.encode(key).decode() if mechanism == b"CURVE" and len(key) == 32 else ""
            is_allowed = public in self.allowed
            self.refused += not is_allowed
            self.socket.send_multipart([version, number, b"200" if is_allowed else b"400", b"", public.encode(), b""])

    def _read_role(self, role: str) -> Iterator[tuple[_Stamp, _Entry]]:
        try:
            with os.scandir(self._folder / f"{role}s") as found:
                files = [file for file in found if file.name.endswith(".pub")]
        except OSError as error:
            _raise_if_starved(error)
            return
        for file in files:
            try:
                if entry := self._entries.get(stamp := _stamp(file.path)):
                    yield stamp, entry
                elif (path := Path(file)).is_file():
                    yield stamp, (path.read_text(errors="replace").strip(), f"{role}/{path.stem}/")
            except OSError as error:
                _raise_if_starved(error)


def _stamp(path: str) -> _Stamp:
    facts = os.stat(path)  # noqa: PTH116 (making a Path for each of a fleet's entries costs as much again)
    return path, facts.st_ctime_ns, facts.st_size


def _raise_if_starved(error: OSError) -> None:
    if error.errno in (errno.EMFILE, errno.ENFILE):
        raise error


def _is_current(stamp: _Stamp) -> bool:
    with contextlib.suppress(OSError):
        return _stamp(stamp[0]) == stamp
    return False


def _new_pair() -> _Pair:
    return _Pair(*(key.decode() for key in zmq.curve_keypair()))


def _server_pair(folder: Path) -> _Pair:
    path = folder / "server.json"
    try:
        if path.stat().st_mode & 0o077:
            raise ServiceError(f"others can read the secret {path}: run `chmod 600` on it")
        return msgspec.json.decode(path.read_bytes(), type=_Pair)
    except (OSError, msgspec.DecodeError) as error:
        raise ServiceError(f"cannot read the daemon's keys in {path} ({error}): make them with `grbf keygen`") from None
