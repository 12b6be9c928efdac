"""Opening a socket to the daemon."""

import os
from pathlib import Path

import msgspec
import zmq

from grbf_client.errors import ClientError
from grbf_wire.credentials import Credentials

CredentialsPath = str | os.PathLike[str] | None


def connect(kind: int, address: str, credentials: CredentialsPath, port_offset: int = 0) -> zmq.Socket[bytes]:
    host, _, port = address.rpartition(":")
    if not (host.startswith("tcp://") and port.isdecimal() and 0 < int(port) < 65534):
        raise ClientError(f"{address!r} is not an address: write it as tcp://HOST:PORT")
    keys = _read(Path(credentials)) if credentials else None
    socket: zmq.Socket[bytes] = zmq.Context.instance().socket(kind)
    socket.linger, socket.sndhwm, socket.ipv6 = 0, 0, "[" in host
    # A daemon's machine that loses power closes no connection.
    socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl = 1, 15, 5
    try:
        if keys:
            socket.curve_publickey, socket.curve_secretkey = keys.public.encode(), keys.secret.encode()
            socket.curve_serverkey = keys.server.encode()
        socket.connect(f"{host}:{int(port) + port_offset}")
    except zmq.ZMQError as error:
        socket.close()
        raise ClientError(f"cannot connect to {address!r}: {error.strerror}") from None
    return socket


def _read(path: Path) -> Credentials:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Credentials)
    except (OSError, msgspec.DecodeError) as error:
        raise ClientError(f"cannot use {path} as credentials ({error}): make them with `grbf keygen`") from None
