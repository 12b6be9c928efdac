"""Opening a socket to the daemon."""

import os
import uuid
from collections.abc import Callable
from pathlib import Path

import msgspec
import zmq

from grbf_client.errors import ClientError
from grbf_wire.basics import EVENTS_OFFSET
from grbf_wire.credentials import Credentials

CredentialsPath = str | os.PathLike[str] | None


class Listener:
    """A subscription to the daemon's events."""

    def __init__(self, address: str, credentials: CredentialsPath, topics: list[bytes]) -> None:
        self._address = address
        self._credentials = credentials
        self._topics = topics
        self._open()

    def retry_login(self) -> None:
        """ZeroMQ never connects again after a refusal, though the allow-list may have changed since."""
        if self._refusals.poll(0):
            self.close()
            self._open()

    def close(self) -> None:
        if not self.socket.closed:
            self.socket.disable_monitor()
            self._refusals.close()
            self.socket.close()

    def _open(self) -> None:
        self.socket = connect(zmq.SUB, self._address, self._credentials, EVENTS_OFFSET, self._prepare)

    def _prepare(self, socket: zmq.Socket[bytes]) -> None:
        self._refusals = socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_FAILED_AUTH, f"inproc://{uuid.uuid4()}")
        for topic in self._topics:
            socket.subscribe(topic)


def connect(
    kind: int,
    address: str,
    credentials: CredentialsPath,
    port_offset: int = 0,
    prepare: Callable[[zmq.Socket[bytes]], None] = lambda _: None,
) -> zmq.Socket[bytes]:
    host, _, port = address.rpartition(":")
    if not (host.startswith("tcp://") and port.isdecimal() and 0 < int(port) < 65534):
        raise ClientError(f"{address!r} is not an address: write it as tcp://HOST:PORT")
    keys = _read(Path(credentials)) if credentials else None
    socket: zmq.Socket[bytes] = zmq.Context.instance().socket(kind)
    socket.linger = 0
    socket.sndhwm = 0
    socket.ipv6 = "[" in host
    # A daemon's machine that loses power closes no connection.
    socket.tcp_keepalive = 1
    socket.tcp_keepalive_idle = 15
    socket.tcp_keepalive_intvl = 5
    try:
        if keys:
            socket.curve_publickey = keys.public.encode()
            socket.curve_secretkey = keys.secret.encode()
            socket.curve_serverkey = keys.server.encode()
        prepare(socket)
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
