"""CURVE keys: the daemon's own pair, and its allow-list, in a folder that only the daemon's user can read."""

import os
import re
from pathlib import Path

import msgspec
import zmq

from grbf_service.errors import ServiceError
from grbf_service.private import write_private
from grbf_wire.credentials import Credentials, Z85Key


class Pair(msgspec.Struct):
    public: Z85Key
    secret: Z85Key


def make_credentials(folder: Path, role: str, name: str, path: Path) -> None:
    """Add a client to the allow-list, making the daemon's own keys first if there are none.

    Root gives what it makes to the owner of the folder around it, so that a daemon with a user of its own can read it.
    """
    if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII):
        raise ServiceError(f"{name!r} cannot name a client: use letters, digits, dots and dashes")
    entry, server = folder / f"{role}s" / f"{name}.pub", folder / "server.json"
    if taken := next((file for file in (entry, path) if file.exists()), None):
        raise ServiceError(f"{taken} exists: choose another name, or delete it first")
    for each in reversed([each for each in entry.parents if not each.exists()]):
        each.mkdir(mode=0o700)
        _hand_over(each)
    if not server.exists():
        write_private(server, msgspec.json.encode(_new_pair()))
        _hand_over(server)
    pair = _new_pair()
    write_private(path, msgspec.json.encode(Credentials(pair.public, pair.secret, server_pair(folder).public)))
    write_private(entry, pair.public.encode())
    _hand_over(entry)


def server_pair(folder: Path) -> Pair:
    path = folder / "server.json"
    try:
        if path.stat().st_mode & 0o077:
            raise ServiceError(f"others can read the secret {path}: run `chmod 600` on it")
        return msgspec.json.decode(path.read_bytes(), type=Pair)
    except PermissionError:
        raise ServiceError(f"this user may not read {path}: {unreadable_advice(folder)}") from None
    except (OSError, msgspec.DecodeError) as error:
        raise ServiceError(f"cannot read the daemon's keys in {path} ({error}): make them with `grbf keygen`") from None


def unreadable_advice(folder: Path) -> str:
    return f"run `chown -R {os.geteuid()} {folder}`, or make the keys inside the daemon's state folder"


def _new_pair() -> Pair:
    return Pair(*(key.decode() for key in zmq.curve_keypair()))


def _hand_over(path: Path) -> None:
    if os.geteuid() == 0:
        around = path.parent.stat()
        os.chown(path, around.st_uid, around.st_gid, follow_symlinks=False)
