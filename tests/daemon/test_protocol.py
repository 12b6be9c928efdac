"""Real sockets: good requests, bad ones, and the client's own errors."""

import asyncio
import contextlib
import itertools
import math
import pickle
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import msgpack
import numpy as np
import pandas as pd
import pytest
import zmq

from grbf_client import Alert, Client, ClientError, Refused, Result, Subscriber, Unavailable
from grbf_client.aio import AsyncClient, AsyncSubscriber
from grbf_service.server import child
from grbf_stream.rows import columns
from grbf_wire import basics
from plant import Machine, blobs, eventually, grbf, metric, names


@pytest.fixture
def raw(daemon):
    with zmq.Context.instance().socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo = 0, 20_000
        socket.connect(daemon.address)

        def ask(*frames):
            socket.send_multipart([frame if isinstance(frame, bytes) else msgpack.packb(frame) for frame in frames])
            return msgpack.unpackb(socket.recv())

        yield ask


def test_the_daemon_and_replay_give_the_same_answers(daemon, client, key, tmp_path):
    rows, labels = blobs(1500)
    pd.DataFrame(rows, columns=names(4)).assign(label=labels).to_csv(tmp_path / "rows.csv", index=False)
    grbf("replay", tmp_path / "rows.csv", "--out", tmp_path / "out.csv", "--warm-up", 2000)
    replayed, predicted = pd.read_csv(tmp_path / "out.csv"), []
    with Subscriber(daemon.address, keys=f"{key}*", after=None) as events:
        eventually(lambda: client.publish(f"{key}-other", {"x": 1}) or events.poll(0.3))
        for row, label in zip(rows[:300].tolist(), labels, strict=False):
            predicted.append(client.predict(key, x := dict(zip(names(4), row, strict=True))).label)
            client.publish(key, x, label)
        client.publish_many(key, rows[300:], features=names(4), labels=labels[300:])
        client.flush()
        heard = (event for event in iter(lambda: events.poll(30), None) if isinstance(event, Result))
        results = list(itertools.islice((result for result in heard if result.key == key), 1500))
        assert events.poll(1) is None
    assert [result.sample for result in results] == list(range(1, 1501))
    assert [result.label for result in results][1:] == replayed.label[1:].tolist()
    assert predicted == [result.label for result in results[:300]]
    assert np.allclose([result.novelty for result in results], replayed.novelty, atol=1e-3)
    status = client.status(key)
    assert status.samples == 1500 and status.accuracy == metric(daemon, "grbf_key_accuracy", key=key) > 0.95


GOOD = {"v": 1, "op": "publish", "key": "bad-input", "x": {"a": 1.0}}
BATCH = {"v": 1, "op": "batch", "key": "bad-input", "features": ["a", "b"], "rows": [[1, 2]]}
BAD = {
    "not msgpack": ([b"\xc1 hello"], "malformed", "not one msgpack map"),
    "pickle": ([pickle.dumps(GOOD)], "malformed|invalid", "msgpack|valid"),
    "two frames": ([GOOD, GOOD], "malformed", "one frame"),
    "a list": ([[1, 2]], "invalid", "object"),
    "deep nesting": ([b"\x81\xa1z" + b"\x91" * 200_000 + b"\x00"], "malformed|invalid", ""),
    "new version": ([GOOD | {"v": 2, "other": 1}], "version", "version 2"),
    "no version": ([{"op": "publish", "key": "k", "x": {}}], "invalid", "`v`"),
    "unknown op": ([GOOD | {"op": "dance"}], "invalid", "dance"),
    "misspelt field": ([GOOD | {"lable": "x"}], "invalid", "lable"),
    "text value": ([GOOD | {"x": {"a": 1.0, "temp": "hot"}}], "invalid", "'temp'.*number"),
    "no features": ([GOOD | {"x": {}}], "invalid", "no features"),
    "milliseconds": ([GOOD | {"ts": 1.7e12}], "invalid", "seconds since 1970"),
    "time not a number": ([GOOD | {"ts": math.nan}], "invalid", "ts"),
    "zero byte in key": ([GOOD | {"key": "a\0b"}], "invalid", "zero byte"),
    "long key": ([GOOD | {"key": "k" * 257}], "limit", "256"),
    "long feature name": ([GOOD | {"x": {"f" * 257: 1.0}}], "limit", "256"),
    "long name to predict": ([GOOD | {"op": "predict", "x": {"f" * 257: 1.0}}], "limit", "256"),
    "too many features": ([GOOD | {"x": dict.fromkeys(names(1025), 1.0)}], "limit", "1024"),
    "too many in all": ([GOOD | {"x": dict.fromkeys(names(1024), 1.0)}], "limit", "1024"),
    "too many classes": ([BATCH | {"rows": [[1, 2]] * 1025, "labels": list(range(1025))}], "limit", "1024"),
    "too large": ([BATCH | {"rows": bytes(17 << 20)}], "limit", "16,777,216"),
    "ragged rows": ([BATCH | {"rows": [[1, 2], [3]]}], "invalid", "2 values"),
    "odd bytes": ([BATCH | {"rows": bytes(17)}], "invalid", "17 bytes"),
    "too few labels": ([BATCH | {"labels": []}], "invalid", "0 labels"),
    "too few times": ([BATCH | {"ts": []}], "invalid", "0 times"),
    "a feature twice": ([BATCH | {"features": ["a", "a"]}], "invalid", "twice"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_input_is_named_and_counted_and_changes_nothing(daemon, client, raw, case):
    frames, cause, message = BAD[case]
    assert raw(GOOD)["type"] == "ack"
    before, counted = client.export_model("bad-input"), daemon.get("/metrics")[1]
    reply = raw(*frames)
    assert reply["type"] == "error" and reply["cause"] in cause.split("|")
    assert re.search(message, reply["message"])
    count = metric(daemon, "grbf_rejections_total", cause=reply["cause"])
    assert f'grbf_rejections_total{{cause="{reply["cause"]}"}} {count - 1}' in counted
    assert client.export_model("bad-input") == before


def test_both_ends_have_the_same_limit():
    assert basics.MOST_FEATURES == columns.MOST_FEATURES


def test_a_retry_is_applied_once_and_a_gap_is_not_applied(client, raw, key):
    request = GOOD | {"key": key, "client": "retrier"}
    acks = [raw(request | {"seq": seq}) for seq in (1, 1, 3, 2, 2, 3)]
    assert [(ack["seq"], ack["gap"]) for ack in acks] == [
        (1, False),
        (1, False),
        (1, True),
        (2, False),
        (2, False),
        (3, False),
    ]
    assert client.status(key).samples == 3
    refused = raw(request | {"seq": 4, "x": {"a": "text"}})["outcomes"]
    assert raw({"v": 1, "op": "sync", "of": "retrier", "after": 3, "seq": 9})["outcomes"] == refused != []


def test_a_refused_sample_is_raised_and_its_neighbours_are_kept(client, key):
    for value in (1.0, "broken", None, np.float32(2), True):
        client.publish(key, {"a": value}, np.int64(3), datetime(2024, 1, 1, tzinfo=UTC))
    with pytest.raises(Refused, match=r"'a' of .* must be a number or null, not 'broken'"):
        client.flush()
    status = client.status(key)
    assert (status.samples, status.classes, status.missing, status.time) == (4, {3: 4}, {"a": 1}, 1704067200.0)


def test_the_shapes_that_publish_many_takes(client, key):
    rows = np.arange(12.0).reshape(6, 2)
    for given in (
        rows,
        rows.astype(np.float32),
        rows.astype(int),
        np.asfortranarray(rows),
        rows.tolist(),
        [[1, None]] * 6,
    ):
        client.publish_many(key, given, ["a", "b"], labels=np.array([1.0, np.nan] * 3), ts=np.arange(6))
    client.publish_many(key, pd.DataFrame(rows, columns=["b", "c"]), labels=pd.Series(list("uvuvuv")))
    assert (client.status(key).samples, client.status(key).classes) == (42, {1: 18, "u": 3, "v": 3})
    for wrong in (rows.T, [[1.0], [2.0, 3.0, 4.0]], [{"a": 1, "b": 2}]):
        with pytest.raises(Refused):
            client.publish_many(key, wrong, ["a", "b"])


def test_no_daemon_is_an_error_and_not_a_hang():
    address = f"tcp://127.0.0.1:{child.free_ports()}"
    with pytest.raises(Unavailable, match="grbf serve"), Client(address, timeout=0.3) as client:
        client.publish("key", {"a": 1.0})
    with pytest.raises(Unavailable), Subscriber(address, timeout=0.3) as events:
        next(events)
    with pytest.raises(ClientError, match="tcp://HOST:PORT"):
        Client("localhost")
    assert "no daemon answers" in grbf("status", "--address", address, "--timeout", 0.3, fails=True)


def test_a_stalled_peer_holds_nobody_up(daemon, client, key):
    with zmq.Context() as context, context.socket(zmq.DEALER) as deaf, context.socket(zmq.SUB) as asleep:
        for socket, port in ((deaf, daemon.port), (asleep, daemon.port + 1)):
            socket.linger, socket.rcvhwm, socket.rcvbuf = 0, 1, 1024
            socket.connect(f"tcp://127.0.0.1:{port}")
        asleep.subscribe(b"")
        for _ in range(20_000):
            deaf.send(msgpack.packb(GOOD | {"key": key}))
            deaf.send(msgpack.packb({"v": 1, "op": "settings", "key": key}))
        client.publish(f"{key}-other", {"a": 1.0})
        eventually(lambda: client.statuses(f"{key}*")[0].samples + client.statuses(f"{key}*")[-1].samples == 20_001)


def test_users_text_stays_text(daemon, client):
    name = 'a"b\\c\n<script>/../\x1b[31m={x}*'
    client.publish(name, {name: 1.0}, name)
    assert client.status(name).features == [name]
    assert metric(daemon, "grbf_key_class_samples_total", key=name, label=name) == 1
    for output in (
        grbf("status", name, "--port", daemon.port),
        grbf("status", 'a"b*', "--json", "--port", daemon.port, color=True),
    ):
        assert "\x1b[31m" not in output and "<script>" in output


def test_topics_end_with_their_key(daemon, client, key):
    with Subscriber(daemon.address, keys=f"{key}1", after=None) as events:
        event = eventually(
            lambda: client.publish(f"{key}10", {"a": 1}) or client.publish(f"{key}1", {"a": 1}) or events.poll(0.2)
        )
    assert event.key == f"{key}1" and not basics.topic("result", f"{key}10").startswith(
        basics.topic("result", event.key)
    )


def test_asyncio(daemon, client, key):
    pump = Machine(client, key)

    async def work():
        async with (
            AsyncClient(daemon.address) as other,
            AsyncSubscriber(daemon.address, keys=key, results=False) as events,
        ):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(events), 0.05)
            await other.publish_many(key, pump.rows[:50] + 20, names(8))
            return await anext(events), await other.status(key)

    alert, status = asyncio.run(work())
    assert isinstance(alert, Alert) and status.samples == pump.sent + 50


def test_the_client_and_its_verbs_import_nothing_heavy():
    code = "import sys, grbf_client.aio, grbf_service.cli; print({'numpy', 'numba', 'river'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_flush_names_the_first_refusal_though_it_ran_on_another_core(daemon, client, key):
    client.publish(key, {"f0": 1.0}), client.flush()
    daemon.process.send_signal(signal.SIGSTOP)
    client.publish_many(key, np.ones((1100, 1)), ["f0"], range(1100))
    client.publish(f"{key}-other", {"f0": "text"})
    time.sleep(0.2)
    daemon.process.send_signal(signal.SIGCONT)
    with pytest.raises(Refused, match=r"classes are more than the limit.*1 more"):
        client.flush()


def test_plain_feeds(tmp_path):
    port = child.free_ports(5)
    flags = "--pull-port", str(port + 3), "--subscribe", f"tcp://127.0.0.1:{port + 4}"
    with zmq.Context() as context, context.socket(zmq.PUSH) as push, context.socket(zmq.XPUB) as existing:
        push.linger, existing.linger, existing.rcvtimeo = 0, 0, 60_000
        existing.bind(f"tcp://127.0.0.1:{port + 4}")
        push.connect(f"tcp://127.0.0.1:{port + 3}")
        with child.serve(tmp_path / "state", *flags, port=port) as daemon, Client(daemon.address) as client:
            existing.recv()
            for payload in (
                b"junk",
                msgpack.packb({"v": 1, "op": "control", "action": "delete", "keys": "*"}),
                msgpack.packb(GOOD),
            ):
                push.send(payload)
            existing.send_multipart([b"fan", b'{"rpm": 1400, "temp": "I/O Timeout", "time": "2024-01-01T00:00:00Z"}'])
            eventually(lambda: len(client.statuses()) == 2)
            assert (client.status("fan").features, client.status("fan").time) == (["rpm"], 1704067200.0)
            assert metric(daemon, "grbf_rejections_total", cause="malformed") == 1


def test_a_feed_over_ipv6_is_probed_within_seconds(tmp_path):
    with zmq.Context() as context, context.socket(zmq.XPUB) as existing:
        existing.linger, existing.rcvtimeo, existing.ipv6 = 0, 60_000, 1
        try:
            port = existing.bind_to_random_port("tcp://[::1]")
        except zmq.ZMQError:
            pytest.skip("needs IPv6 on loopback")
        with (
            child.serve(tmp_path / "state", "--subscribe", f"tcp://[::1]:{port}") as daemon,
            Client(daemon.address) as client,
        ):
            existing.recv(), existing.send_multipart([b"fan", b'{"rpm": 1400}'])
            eventually(client.statuses)

            def seconds_to_probe():
                rows = [line.split() for line in Path("/proc/net/tcp6").read_text().splitlines()]
                timer, _, ticks = next(row[5] for row in rows if row[2].endswith(f":{port:04X}")).partition(":")
                return timer == "02" and int(ticks, 16) / 100

            assert eventually(seconds_to_probe) <= 10


def test_a_req_socket_that_correlates_gets_its_reply(daemon, key):
    with zmq.Context.instance().socket(zmq.REQ) as socket:
        socket.linger, socket.rcvtimeo, socket.req_correlate, socket.req_relaxed = 0, 20_000, 1, 1
        socket.connect(daemon.address)
        for request, kind in ((GOOD | {"key": key}, "ack"), ({"v": 1, "op": "alerts"}, "alerts"), ({}, "error")):
            socket.send(msgpack.packb(request))
            assert msgpack.unpackb(socket.recv())["type"] == kind


def test_replies_keep_their_order_around_long_reads(daemon):
    ops = [{"op": "alerts"}, {"op": "settings", "key": "k"}, GOOD] * 30
    with zmq.Context.instance().socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo = 0, 20_000
        socket.connect(daemon.address)
        for seq, request in enumerate(ops):
            socket.send(msgpack.packb(request | {"v": 1, "seq": seq}))
        assert [msgpack.unpackb(socket.recv())["seq"] for _ in ops] == list(range(len(ops)))


def test_clients_take_what_a_later_daemon_adds(daemon, client, key):
    """A proxy in front of the real daemon adds a field to every map, and gives new values to some."""
    news = {"kind": "standing", "severity": "grave", "event": "parked", "stage": "retired", "rule": "new", "cause": "x"}
    news |= {"direction": "sideways"}

    def later(value, name=""):
        if isinstance(value, dict):
            changed = {field: news.get(field) or later(each, field) for field, each in value.items()}
            return changed | ({} if name in ("features", "missing", "classes") else {"added": [1]})
        return [later(each) for each in value] if isinstance(value, list) else value

    def proxy():
        while not is_over.is_set():
            events.send_multipart([b"alert/other\0", msgpack.packb({"type": "trend"})])
            for socket, _ in poller.poll(50):
                *route, body = socket.recv_multipart()
                if socket is front:
                    back.send_multipart([*route, b"", body])
                else:
                    front.send_multipart([route[0], msgpack.packb(later(msgpack.unpackb(body)))])

    Machine(client, key).run(50, f0=9), client.configure(key, features={"f1": {"direction": "up"}})
    port, is_over, poller = child.free_ports(), threading.Event(), zmq.Poller()
    with zmq.Context() as context, ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as stack:
        context.linger = 0
        front, back, events = (stack.enter_context(context.socket(kind)) for kind in (zmq.ROUTER, zmq.DEALER, zmq.PUB))
        front.bind(address := f"tcp://127.0.0.1:{port}"), events.bind(f"tcp://127.0.0.1:{port + 1}")
        back.connect(daemon.address), poller.register(front, zmq.POLLIN), poller.register(back, zmq.POLLIN)
        stack.callback(pool.submit(proxy).result), stack.callback(is_over.set)
        with Client(address) as old, Subscriber(address, keys=key) as subscriber:
            alert = next(subscriber)
            assert (alert.kind, alert.severity, alert.event, alert.pages) == ("standing", "grave", "parked", True)
            list(iter(lambda: subscriber.poll(0.5), None))
            assert (old.status(key).stage, old.settings(key).features["f1"].direction) == ("retired", "sideways")
            with pytest.raises(Refused, match="no key"):
                old.status("nobody")
        assert "standing (grave)" in grbf("status", key, "--port", port) and "grave" in grbf(
            "alerts", key, "--port", port
        )


def test_a_stalled_daemon_learns_nothing_twice(tmp_path):
    with child.serve(tmp_path / "state") as daemon, Client(daemon.address) as client:
        for count in range(1, 3001):
            client.publish("pump", {"a": float(count)})
            time.sleep(0.0005)
            if count in (200, 1800):
                daemon.process.send_signal(signal.SIGSTOP if count == 200 else signal.SIGCONT)
        assert client.status("pump").samples == 3000
