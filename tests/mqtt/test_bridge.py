"""The bridge, against a real Mosquitto with TLS and a login."""

import contextlib
import json
import os
import random
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from grbf_client import Client, Subscriber
from grbf_service.server import child
from grbf_wire.replies import HISTORY_COLUMNS
from mosquitto import Broker
from plant import START, Machine, eventually, grbf, healthy, names, replay, spawn


@pytest.fixture
def broker(tmp_path, program):
    running = Broker(tmp_path, program)
    running.start()
    yield running
    running.stop()


def test_tags_through_a_broker_restart_raise_the_same_alerts(broker, daemon, client, key):
    rows, heard = healthy(1000).round(1), []
    rows[700:800, 2] += 6
    expected = [
        (alert.sample, alert.event, alert.message)
        for alert in replay(rows, START + np.arange(1000.0), warm_up=400).events
    ]
    client.configure(key, warm_up=400)
    flags = (
        "--topic",
        "plant/#",
        "--tags",
        "plant/{key}/{feature}",
        "--ca-file",
        broker.authority,
        "--mqtt-user",
        "plant",
    )
    address, login = f"127.0.0.1:{broker.port}", os.environ | {"GRBF_MQTT_PASSWORD": "secret"}
    assert "did not let the bridge in" in grbf("mqtt", address, *flags, "--port", daemon.port, fails=True)
    assert "certificate" in grbf("mqtt", address, "--topic", "#", "--tls", "--port", daemon.port, fails=True)

    def send(sensor, places):
        for i in places:
            for name, value, before in zip(names(8), rows[i], rows[i - 1], strict=True):
                if value != before or i == 0:
                    sent = sensor.publish(f"plant/{key}/{name}", json.dumps({"value": value, "ts": START + i}), qos=1)
        sent.wait_for_publish(60)

    with spawn("mqtt", address, *flags, "--port", daemon.port, env=login, stderr=subprocess.PIPE) as bridge:
        try:
            assert "connected" in bridge.stderr.readline()
            with broker.sensor(heard) as sensor:
                eventually(
                    lambda: (
                        sensor.publish(f"plant/{key}-bare/rpm", "1400")
                        and any(s.key == f"{key}-bare" for s in client.statuses())
                    )
                )
                (
                    sensor.publish(f"plant/{key}-bare/rpm", "{broken"),
                    sensor.publish(f"plant/{key}-json", '{"a": 1, "b": "Bad"}'),
                )
                send(sensor, range(500))
                eventually(lambda: any(s.key == key and s.samples == 500 for s in client.statuses()))
            broker.stop(), broker.start()
            with broker.sensor(heard) as sensor:
                send(sensor, range(500, 1000))
                eventually(lambda: client.status(key).samples == 1000 and len(heard) >= len(expected))
        finally:
            bridge.terminate()
    assert [(alert["sample"], alert["event"], alert["message"]) for _, alert in heard] == expected != []
    assert {topic for topic, _ in heard} == {f"grbf/alerts/{key}"} and bridge.returncode == 0
    assert (client.status(f"{key}-bare").features, client.status(f"{key}-json").features) == (["rpm"], ["a"])


@pytest.fixture
def bridges(broker, tmp_path):
    """Starts bridges, each with a log of its own, and kills those that are left."""
    started = []

    def start(port, *flags, topic="plant/#", wait=True):
        log = tmp_path / f"bridge-{len(started)}.log"
        login = "--ca-file", broker.authority, "--mqtt-user", "plant", "--mqtt-password", "secret"
        with log.open("w") as output:
            process = spawn(
                "mqtt", f"127.0.0.1:{broker.port}", "--topic", topic, *login, "--port", port, *flags, stderr=output
            )
        process.log = log
        started.append(process)
        if wait:
            eventually(lambda: "connected" in log.read_text())
        return process

    yield start
    for process in started:
        process.kill(), process.wait()


@pytest.fixture
def own(tmp_path):
    """A daemon that no other test's bridge has used, and its client."""
    with child.serve(tmp_path / "state", "--silent-after", "never") as daemon, Client(daemon.address) as client:
        yield daemon, client


def stop(process):
    process.terminate()
    assert process.wait(20) == 0, process.log.read_text()


def count(client, key):
    return next((status.samples for status in client.statuses() if status.key == key), 0)


def learned(client, key):
    """The times, and the values of the key's features."""
    history = client.history(key)
    rows = np.frombuffer(history.rows).reshape(-1, len(HISTORY_COLUMNS) + len(history.features))
    return rows[:, 1], rows[:, len(HISTORY_COLUMNS) :]


def send_all(sensor, topic, payloads, qos=1, **options):
    for payload in payloads:
        sent = sensor.publish(topic, json.dumps(payload), qos=qos, **options)
    sent.wait_for_publish(60)


@pytest.mark.timeout(3600)
def test_kills_and_stops_lose_nothing_and_repeat_nothing(broker, bridges, tmp_path, full):
    """Four kinds of sender, one of which says the same each time. The daemon is killed too."""
    port, chance, heard, sent, is_over = child.free_ports(), random.Random(0), [], [0], threading.Event()
    flags, rows = ("--warm-up", "300", "--silent-after", "never"), healthy(1_000_000, features=2).round(4)
    rows[np.arange(len(rows)) % 400 >= 380, 0] += 50

    def load(sensor):
        while not is_over.is_set():
            i, (a, b) = sent[0], rows[sent[0]].tolist()
            sensor.publish("plant/whole", json.dumps({"a": a, "b": b, "ts": START + i}), qos=1)
            for name, value in (("a", a), ("b", b)):
                sensor.publish(f"plant/tags/{name}", json.dumps({"value": value, "ts": START + i}), qos=1)
            sensor.publish("plant/bare/a", a, qos=1)
            last = sensor.publish("plant/same/a", 1, qos=1)
            sent[0] += 1
            if i % 10 == 0:
                last.wait_for_publish(60), time.sleep(0.02)

    endings = [signal.SIGKILL, signal.SIGTERM] * (100 if full else 5)
    chance.shuffle(endings)
    with contextlib.ExitStack() as stack, Client(f"tcp://127.0.0.1:{port}") as client:
        daemon = stack.enter_context(child.serve(tmp_path / "state", *flags, port=port))
        stop(bridges(port))
        sensor = stack.enter_context(broker.sensor(heard))
        sending = stack.enter_context(ThreadPoolExecutor(1)).submit(load, sensor)
        stack.callback(is_over.set)
        for number, ending in enumerate(endings):
            bridge = bridges(port)
            time.sleep(chance.uniform(0, 0.7))
            if number % 4 == 1:
                daemon.process.kill(), daemon.process.wait(), time.sleep(chance.uniform(0, 0.3))
            if number % 8 == 5:  # and back, while the bridge waits
                daemon = stack.enter_context(child.serve(tmp_path / "state", *flags, port=port))
                time.sleep(chance.uniform(0, 1.0))
            bridge.send_signal(ending)
            assert bridge.wait(20) == (0 if ending == signal.SIGTERM else -9), bridge.log.read_text()
            if daemon.process.poll() is not None:
                daemon = stack.enter_context(child.serve(tmp_path / "state", *flags, port=port))
        is_over.set(), sending.result()
        bridges(port)
        keys = [f"plant/{name}" for name in ("whole", "tags", "bare", "same")]
        eventually(lambda: all(count(client, key) >= sent[0] for key in keys), 300)
        with Subscriber(daemon.address, results=False) as events:
            offsets = [alert.offset for alert in iter(lambda: events.poll(3), None)]
        eventually(lambda: {alert["offset"] for _, alert in heard} == set(offsets))
        print(f"{len(endings)} endings, {5 * sent[0]:,} messages, {len(offsets):,} events, heard {len(heard):,}")
        assert [count(client, key) for key in keys] == [sent[0]] * 4 and offsets
        for key in keys[:3]:
            values = learned(client, key)[1]
            assert np.array_equal(values, rows[sent[0] - len(values) : sent[0], : values.shape[1]])


@pytest.mark.parametrize("qos", [0, 1])
def test_a_stop_with_many_readings_waiting_loses_none(broker, bridges, own, qos):
    daemon, client = own
    bridge = bridges(daemon.port)
    daemon.process.send_signal(signal.SIGSTOP)
    with broker.sensor([]) as sensor:
        send_all(sensor, "plant/pump", ({"a": i, "ts": START + i} for i in range(3000)), qos)
    time.sleep(1)
    daemon.process.send_signal(signal.SIGCONT), stop(bridge)
    if qos:
        bridges(daemon.port)
    eventually(lambda: count(client, "plant/pump") >= 3000, 20)
    assert learned(client, "plant/pump")[1].ravel().tolist() == list(range(3000))


def test_a_stop_without_the_daemon_fails_if_the_broker_cannot_keep_what_is_left(broker, bridges, own):
    daemon, _ = own
    bridge = bridges(daemon.port)
    daemon.process.kill()
    with broker.sensor([]) as sensor:
        send_all(sensor, "plant/pump/a", range(5), qos=0)
        send_all(sensor, "plant/pump/a", [5], qos=1)  # whose receipt shows that the broker has had the others
    eventually(lambda: "no daemon answers" in bridge.log.read_text())
    bridge.terminate()
    assert bridge.wait(20) == 1 and "5 messages are lost" in bridge.log.read_text()


@pytest.mark.parametrize("flags", [(), ("--interval", "0.05s")])
def test_readings_with_no_time_that_were_queued_stay_apart(broker, bridges, own, flags):
    daemon, client = own
    stop(bridges(daemon.port, *flags))
    with broker.sensor([]) as sensor:
        send_all(sensor, "plant/pump/a", range(20)), time.sleep(1)
    bridge = bridges(daemon.port, *flags)
    eventually(lambda: count(client, "plant/pump") >= 19), stop(bridge)
    assert learned(client, "plant/pump")[1].ravel().tolist()[:20] == list(range(20))


def test_a_retained_value_completes_samples_and_makes_none(broker, bridges, own):
    daemon, client = own
    with broker.sensor([]) as sensor:
        for topic in ("plant/dead/a", "plant/pump/set"):
            send_all(sensor, topic, [7], retain=True)
        send_all(sensor, "plant/old/a", [{"value": 7, "ts": START}], retain=True)
        for number in range(2):
            bridge = bridges(daemon.port, "--interval", "0.5s", "--max-age", "2s")
            if not number:
                send_all(sensor, "plant/pump/a", [1])
                eventually(lambda: count(client, "plant/pump") >= 4)
            time.sleep(3 * number), stop(bridge)
    assert [status.key for status in client.statuses()] == ["plant/pump"]
    assert learned(client, "plant/pump")[1].tolist() == [[1, 7]] * 4


def test_a_dead_broker_is_no_live_machine(broker, bridges, own):
    daemon, client = own
    bridge = bridges(daemon.port, "--interval", "0.2s")
    client.configure("plant/pump", silent_after="2s")
    with broker.sensor([]) as sensor:
        send_all(sensor, "plant/pump/a", [1])
    eventually(lambda: count(client, "plant/pump") > 3)
    broker.stop()
    assert eventually(client.alerts)[0].kind == "silent"
    broker.start()
    eventually(lambda: bridge.log.read_text().count("connected to") == 2)


def test_new_topics_keep_the_queue_and_end_the_old_ones(broker, bridges, own):
    daemon, client = own
    stop(bridges(daemon.port, "--topic", "old/#"))
    with broker.sensor([]) as sensor:
        for topic in ("old/a/x", "plant/a/x"):
            send_all(sensor, topic, [1])
        bridge = bridges(daemon.port, "--topic", "new/#")
        for topic in ("old/b/x", "new/b/x"):
            send_all(sensor, topic, [1])
        eventually(lambda: count(client, "new/b")), stop(bridge)
    assert sorted(status.key for status in client.statuses()) == ["new/b", "plant/a"]
    broker.stop()
    assert b"old/#" not in (saved := broker.saved.read_bytes()) and b"new/#" in saved
    broker.start()


def test_two_bridges_with_the_default_id(broker, bridges, own, daemon, client, key):
    """Those with other topics or another daemon run side by side, and one with the same takes over."""
    first, second, third = bridges(own[0].port), bridges(own[0].port, topic="shop/#"), bridges(daemon.port)
    with broker.sensor([]) as sensor:
        send_all(sensor, f"plant/{key}/a", range(3)), send_all(sensor, "shop/fan/a", range(3))
        eventually(
            lambda: count(own[1], f"plant/{key}") == count(own[1], "shop/fan") == count(client, f"plant/{key}") == 3
        )
        assert not any("lost the broker" in each.log.read_text() for each in (first, second, third))
        bridges(own[0].port)
        assert first.wait(20) == 1 and "another bridge has taken over" in first.log.read_text()


def test_a_broker_that_goes_back_to_its_last_save_doubles_nothing(broker, bridges, own):
    daemon, client = own
    stop(bridges(daemon.port))
    with broker.sensor([]) as sensor:
        send_all(sensor, "plant/pump", ({"a": i, "ts": START + i} for i in range(300)))
    broker.stop(), broker.start()
    bridge = bridges(daemon.port)
    eventually(lambda: count(client, "plant/pump") >= 299)
    broker.process.kill(), broker.process.wait(), broker.start()
    eventually(lambda: bridge.log.read_text().count("connected to") == 2)
    with broker.sensor([]) as sensor:
        send_all(sensor, "plant/fan/a", [1])
    assert eventually(lambda: count(client, "plant/fan")) and count(client, "plant/pump") == 300


def test_alerts_go_on_after_a_backup_is_restored_under_the_bridge(broker, bridges, tmp_path):
    port, heard = child.free_ports(), []
    with Client(f"tcp://127.0.0.1:{port}") as client, broker.sensor(heard):
        with child.serve(tmp_path / "state", "--warm-up", "2000", port=port):
            pump, first = Machine(client, "pump"), bridges(port)
            grbf("backup", tmp_path / "copy", "--state", tmp_path / "state")
            stop(first), bridges(port)
            alert = pump.fault(f0=9)
            eventually(lambda: any(each["id"] == alert.id and not each["is_open"] for _, each in heard))
        with child.serve(tmp_path / "copy", "--warm-up", "2000", port=port):
            pump.run(100, f5=9)
            eventually(lambda: any("f5" in each["message"] for _, each in heard))


def test_a_refused_subscription_is_an_error(daemon):
    """Mosquitto's files of rights refuse none, so these few bytes stand for a broker that does."""
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as pool:

        def refuse():
            with server.accept()[0] as peer:
                peer.recv(1024), peer.send(b"\x20\x02\x00\x00")
                peer.send(b"\x90\x03" + peer.recv(1024)[2:4] + b"\x80"), peer.recv(1024)

        pool.submit(refuse)
        output = grbf(
            "mqtt", f"127.0.0.1:{server.getsockname()[1]}", "--topic", "a/#", "--port", daemon.port, fails=True
        )
    assert "refused the subscription to 'a/#'" in output and "connected" not in output


@pytest.mark.parametrize("flags", [("--alerts", "a/#"), ("--alerts", "a/+/b"), ("--topic", "a/b#"), ("--topic", "#/a")])
def test_a_topic_that_cannot_work_is_refused_at_the_start(flags):
    assert repr(flags[1]) in grbf("mqtt", "127.0.0.1:1", "--topic", "a", *flags, fails=True)
