"""Made-up streams for timing, and the bare programs that the daemon is compared with."""

import multiprocessing
import time

import msgpack
import numpy as np
import zmq

from grbf_service.server import child


def stream(count, features, classes, seed=0):
    """Overlapping classes of three clusters each, with correlated features."""
    random = np.random.default_rng(seed)
    centres, labels = random.normal(0, 4 / features**0.5, (classes, 3, features)), random.integers(classes, size=count)
    mixing = np.eye(features) + random.normal(0, 0.5 / features**0.5, (features, features))
    rows = (centres[labels, random.integers(3, size=count)] + random.normal(size=(count, features))) @ mixing
    return (
        rows.round(5),
        [f"f{j:03}" for j in range(features)],
        np.array([f"c{k}" for k in range(classes)])[labels].tolist(),
    )


def _send(port, sample, count):
    with zmq.Context() as context, context.socket(zmq.PUSH) as socket:
        socket.connect(f"tcp://127.0.0.1:{port}")
        for _ in range(count):
            socket.send(sample)


def bare_receive_rate(sample, count=200_000):
    port = child.free_ports(1)
    with zmq.Context() as context, context.socket(zmq.PULL) as socket:
        socket.bind(f"tcp://127.0.0.1:{port}")
        sender = multiprocessing.get_context("spawn").Process(target=_send, args=(port, msgpack.packb(sample), count))
        sender.start()
        socket.recv()
        started = time.perf_counter()
        for _ in range(count - 1):
            msgpack.unpackb(socket.recv())
        rate = count / (time.perf_counter() - started)
        sender.join()
    return rate


def _echo(port, count):
    with zmq.Context() as context, context.socket(zmq.ROUTER) as socket:
        socket.bind(f"tcp://127.0.0.1:{port}")
        for _ in range(count):
            socket.send_multipart(socket.recv_multipart())


def round_trips(call, count):
    """Each call's seconds, without the first tenth."""
    stamps = [time.perf_counter()]
    for _ in range(count):
        call()
        stamps.append(time.perf_counter())
    return np.diff(stamps)[count // 10 :]


def bare_round_trips(sample, count):
    port, data = child.free_ports(1), msgpack.packb(sample)
    echo = multiprocessing.get_context("spawn").Process(target=_echo, args=(port, count))
    echo.start()
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.connect(f"tcp://127.0.0.1:{port}")
        found = round_trips(lambda: (socket.send(data), socket.recv()), count)
    echo.join()
    return found
