"""The daemon's ZeroMQ sockets."""

import contextlib
import logging
import os
import socket as net
from collections.abc import Iterator

import msgspec
import zmq

from grbf_service.errors import ServiceError
from grbf_service.server.access import Authenticator, is_loopback
from grbf_service.server.dispatcher import Peer, Route
from grbf_service.server.options import Options
from grbf_service.server.token_file import TokenFile
from grbf_wire.basics import EVENTS_OFFSET, LARGEST_FRAME, topic
from grbf_wire.events import Alert, Results
from grbf_wire.replies import Reply

QUEUE_DEPTH = 1000  # messages that ZeroMQ holds for each peer, in each direction
MOST_SUBSCRIPTIONS = 100_000
LONGEST_ROUTE = 8  # frames before a request's own

_NOBODY = Peer("revoked/", is_operator=False)
_NOBLOCK, _MORE = int(zmq.NOBLOCK), int(zmq.SNDMORE | zmq.NOBLOCK)
_encode = msgspec.msgpack.Encoder().encode
_log = logging.getLogger(__name__)


def check_exposure(options: Options) -> None:
    if not (is_loopback(options.bind) or options.curve or options.trusted_sensors or options.trusted_network):
        raise ServiceError(
            f"binding to {options.bind} would let anyone on the network in: run `grbf keygen` and pass --curve,"
            " or pass --trusted-sensors or --trusted-network"
        )
    is_loopback(options.http_bind)


class Sockets:
    def __init__(self, options: Options) -> None:
        self._context = zmq.Context()
        self._options = options
        self._context.linger = 0
        self._context.maxmsgsize = LARGEST_FRAME + 4096
        self._context.rcvhwm = self._context.sndhwm = QUEUE_DEPTH
        # A machine that loses power closes no connection. This notices within half a minute.
        self._context.tcp_keepalive = 1
        self._context.tcp_keepalive_idle = 10
        self._context.tcp_keepalive_intvl = 5
        self._context.tcp_keepalive_cnt = 3
        self._token_file: TokenFile | None = None
        self._woken, self._waker = net.socketpair()
        self._waker.setblocking(False)
        self._subscriptions: set[bytes] = set()
        self._wanted: dict[str, bool] = {}
        self._listeners: dict[zmq.Socket[bytes], net.socket] = {}
        self._is_shut = False  # to subscribers
        self._poller = zmq.Poller()
        try:
            self.authenticator = Authenticator(self._context, options.curve) if options.curve else None
            self.requests = self._bind(zmq.ROUTER, options.port)
            self._events = self._bind(zmq.XPUB, options.port + EVENTS_OFFSET)
            self.feeds = [self._subscribe(address) for address in options.subscribe]
            self.feeds += [self._bind(zmq.PULL, options.pull_port)] if options.pull_port else []
            self._token_file = None if options.curve else TokenFile(options.bind, options.port)
        except BaseException:
            self.close()
            raise
        self._anyone = Peer("", options.trusted_network, self._token_file.token if self._token_file else "")
        self._poller.register(self._woken.fileno(), zmq.POLLIN)
        for socket in (
            self.requests,
            self._events,
            *self.feeds,
            *([self.authenticator.socket] if self.authenticator else []),
        ):
            self._poller.register(socket, zmq.POLLIN)

    def close(self) -> None:
        if self._token_file:
            self._token_file.remove()
        self._context.destroy(linger=500)
        for socket in (*self._listeners.values(), self._woken, self._waker):
            socket.close()

    def wake(self) -> None:
        """End a `wait`, from any thread."""
        with contextlib.suppress(OSError):
            self._waker.send(b"\0")

    def wait(self, milliseconds: int) -> list[zmq.Socket[bytes]]:
        """The sockets that have something to read. Subscriptions and logins are dealt with here."""
        if self._is_shut:
            with contextlib.suppress(OSError):  # no file descriptor is free; subscribers wait until one is
                self._accept(self._events)
                self._is_shut = False
        ready = [socket for socket, _ in self._poller.poll(milliseconds)]
        if self._woken.fileno() in ready:
            self._woken.recv(4096)
        if self._events in ready:
            self._read_subscriptions()
        if self.authenticator and self.authenticator.socket in ready:
            self.authenticator.answer()
        return ready

    def review_access(self) -> None:
        """ZeroMQ cannot drop one subscriber. So when a client is shut out, all are dropped, and log in again."""
        if self._token_file:
            self._token_file.keep()
        if self.authenticator and (gone := self.authenticator.reload()):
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
            is_whole = True
            if frame.more:
                envelope, frame = self._envelope(frame)
                is_whole = envelope[-1:] == (b"",)
                route += envelope
            peer = self._peer(frame) if self.authenticator else self._anyone
            data = frame.buffer if is_whole and not frame.more else None
            while frame.more:
                frame = receive(0, False)
            if peer is not _NOBODY:
                yield route, peer, data

    def fed(self, socket: zmq.Socket[bytes]) -> Iterator[tuple[bytes, bytes]]:
        """The topic, which may be empty, and the payload of each message that is waiting on a feed."""
        while socket.poll(0):
            frames = socket.recv_multipart(copy=False)
            if not (self.authenticator and socket.type == zmq.PULL and self._peer(frames[0]) is _NOBODY):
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

    def _envelope(self, frame: zmq.Frame) -> tuple[Route, zmq.Frame]:
        """The frames up to an empty one, which a REQ socket or a proxy needs back; and the frame after them."""
        frames: Route = ()
        while frame.more and len(frames) < LONGEST_ROUTE and len(frame) < 256:
            frames, frame = (*frames, frame.bytes), self.requests.recv(0, False)
            if not frames[-1]:
                return frames, frame
        return (), frame

    def _peer(self, frame: zmq.Frame) -> Peer:
        assert self.authenticator
        name = self.authenticator.allowed.get(str(frame.get("User-Id")))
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
        if kind == zmq.XPUB:
            socket.maxmsgsize = 2048
        if self.authenticator:
            self.authenticator.guard(socket)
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
        socket.maxmsgsize = -1
        socket.ipv6 = _needs_ipv6(address.removeprefix("tcp://").rpartition(":")[0].strip("[]"))
        socket.subscribe(b"")
        try:
            socket.connect(address)
        except zmq.ZMQError:
            raise ServiceError(f"cannot subscribe to {address!r}: write it as tcp://HOST:PORT") from None
        return socket


def _needs_ipv6(host: str) -> bool:
    """ZeroMQ tries one address for a name, and with IPv6 on it never takes the IPv4 one."""
    with contextlib.suppress(OSError, UnicodeError):
        return all(family == net.AF_INET6 for family, *_ in net.getaddrinfo(host, None))
    return False
