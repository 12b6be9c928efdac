"""The daemon's ZeroMQ sockets."""

import contextlib
import logging
import os
import socket as net
from collections.abc import Iterator

import msgspec
import zmq

from grbf_service.errors import ServiceError
from grbf_service.server.access import Doorman, is_loopback
from grbf_service.server.desk import Peer
from grbf_service.server.intake import Route
from grbf_service.server.options import Options
from grbf_wire.basics import EVENTS_OFFSET, LARGEST_MODEL, topic
from grbf_wire.events import Alert, Results
from grbf_wire.replies import Reply

QUEUE_DEPTH = 1000  # messages that ZeroMQ holds for each peer, in each direction
MOST_SUBSCRIPTIONS = 100_000

_ANYONE, _NOBODY = Peer("", is_operator=True), Peer("revoked/", is_operator=False)
_NOBLOCK, _MORE = int(zmq.NOBLOCK), int(zmq.SNDMORE | zmq.NOBLOCK)
_encode = msgspec.msgpack.Encoder().encode
_log = logging.getLogger(__name__)


def check_exposure(options: Options) -> None:
    if not (is_loopback(options.bind) or options.curve or options.trusted_network):
        raise ServiceError(
            f"binding to {options.bind} would let anyone on the network in: run `grbf keygen` and pass --curve,"
            " or pass --trusted-network"
        )
    is_loopback(options.http_bind)


class Sockets:
    def __init__(self, options: Options) -> None:
        self._context, self._options = zmq.Context(), options
        self._context.linger, self._context.maxmsgsize = 0, LARGEST_MODEL + 4096
        self._context.rcvhwm = self._context.sndhwm = QUEUE_DEPTH
        self._subscriptions: set[bytes] = set()
        self._wanted: dict[str, bool] = {}
        self._listeners: dict[zmq.Socket[bytes], net.socket] = {}
        self._is_shut = False  # to subscribers
        self._poller = zmq.Poller()
        try:
            self.doorman = Doorman(self._context, options.curve) if options.curve else None
            self.requests = self._bind(zmq.ROUTER, options.port)
            self._events = self._bind(zmq.XPUB, options.port + EVENTS_OFFSET)
            self.feeds = [self._subscribe(address) for address in options.subscribe]
            self.feeds += [self._bind(zmq.PULL, options.pull_port)] if options.pull_port else []
        except BaseException:
            self.close()
            raise
        for socket in (self.requests, self._events, *self.feeds, *([self.doorman.socket] if self.doorman else [])):
            self._poller.register(socket, zmq.POLLIN)

    def close(self) -> None:
        self._context.destroy(linger=500)
        for listener in self._listeners.values():
            listener.close()

    def wait(self, milliseconds: int) -> list[zmq.Socket[bytes]]:
        """The sockets that have something to read. Subscriptions and logins are dealt with here."""
        if self._is_shut:
            with contextlib.suppress(OSError):  # no file descriptor is free; subscribers wait until one is
                self._accept(self._events)
                self._is_shut = False
        ready = [socket for socket, _ in self._poller.poll(milliseconds)]
        if self._events in ready:
            self._read_subscriptions()
        if self.doorman and self.doorman.socket in ready:
            self.doorman.answer()
        return ready

    def enforce_allow_list(self) -> None:
        """ZeroMQ cannot drop one subscriber. So when a client is shut out, all are dropped, and log in again."""
        if self.doorman and (gone := self.doorman.reload()):
            if not self._is_shut:
                self._events.unbind(self._events.get_string(zmq.LAST_ENDPOINT))
                self._is_shut = True
            _log.info("shut out %s; subscribers must reconnect", ", ".join(name.rstrip("/") for name in gone))

    def arrived(self) -> Iterator[tuple[Route, Peer, memoryview | None]]:
        """The requests that are waiting. One with stray frames has None for its data."""
        receive = self.requests.recv
        while True:
            try:
                route: Route = (receive(_NOBLOCK),)
            except zmq.Again:
                return
            frame = receive(0, False)
            if frame.more and not len(frame):  # a REQ socket's delimiter
                route, frame = (*route, b""), receive(0, False)
            peer, data = self._peer(frame) if self.doorman else _ANYONE, None if frame.more else frame.buffer
            while frame.more:
                frame = receive(0, False)
            if peer is not _NOBODY:
                yield route, peer, data

    def fed(self, socket: zmq.Socket[bytes]) -> Iterator[tuple[bytes, bytes]]:
        """The topic, which may be empty, and the payload of each message that is waiting on a feed."""
        while socket.poll(0):
            frames = socket.recv_multipart(copy=False)
            if not (self.doorman and socket.type == zmq.PULL and self._peer(frames[0]) is _NOBODY):
                yield frames[0].bytes if len(frames) > 1 else b"", frames[-1].bytes

    def reply(self, route: Route, reply: Reply) -> None:
        """A peer that has gone, or does not read, loses its replies and holds nobody up."""
        for frame in route:
            self.requests.send(frame, _MORE)
        self.requests.send(_encode(reply), _NOBLOCK)

    def wants_results(self, key: str) -> bool:
        if not self._subscriptions:
            return False
        if key not in self._wanted:
            name = topic("result", key)
            self._wanted[key] = any(name[:end] in self._subscriptions for end in range(len(name) + 1))
        return self._wanted[key]

    def publish(self, event: Alert | Results) -> None:
        self._events.send(topic("alert" if isinstance(event, Alert) else "result", event.key), _MORE)
        self._events.send(_encode(event), _NOBLOCK)

    def _peer(self, frame: zmq.Frame) -> Peer:
        assert self.doorman
        name = self.doorman.allowed.get(str(frame.get("User-Id")))
        return Peer(name, name.startswith("operator/")) if name else _NOBODY

    def _read_subscriptions(self) -> None:
        for _ in range(QUEUE_DEPTH):
            if not self._events.poll(0):
                return
            message = self._events.recv()
            if message[:1] == b"\x01" and len(message) < 2048 and len(self._subscriptions) < MOST_SUBSCRIPTIONS:
                self._subscriptions.add(message[1:])
            elif message[:1] == b"\x00":
                self._subscriptions.discard(message[1:])
            self._wanted.clear()

    def _bind(self, kind: int, port: int) -> zmq.Socket[bytes]:
        socket, host = self._context.socket(kind), self._options.bind.replace("localhost", "127.0.0.1")
        socket.tcp_keepalive = 1
        if kind == zmq.XPUB:
            socket.maxmsgsize = 2048
        if self.doorman:
            self.doorman.guard(socket)
        try:
            family, *_, address = net.getaddrinfo(host, port, flags=net.AI_NUMERICHOST)[0]
            listener = net.create_server(address, family=family, backlog=1024, dualstack_ipv6=":" in host)
        except OSError as error:
            cause = str(error.strerror).partition(" (")[0]
            raise ServiceError(f"cannot listen on {host}:{port} ({cause}): try another --port") from None
        listener.setblocking(False)
        self._listeners[socket] = listener
        self._accept(socket)
        return socket

    def _accept(self, socket: zmq.Socket[bytes]) -> None:
        """ZeroMQ gets a copy of our listener: its own bind would abort the process if no file descriptor were free."""
        socket.set(zmq.USE_FD, os.dup(self._listeners[socket].fileno()))
        socket.bind("tcp://*:*")  # the address is ignored

    def _subscribe(self, address: str) -> zmq.Socket[bytes]:
        socket = self._context.socket(zmq.SUB)
        # Past MAXMSGSIZE a connecting socket drops its peer for good, so this one refuses by size afterwards.
        socket.maxmsgsize, socket.tcp_keepalive = -1, 1
        socket.subscribe(b"")
        try:
            socket.connect(address)
        except zmq.ZMQError:
            raise ServiceError(f"cannot subscribe to {address!r}: write it as tcp://HOST:PORT") from None
        return socket
