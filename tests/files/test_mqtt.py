"""The bridge, against a real Mosquitto with TLS and a login."""

import contextlib
import json
import os
import pwd
import socket
import subprocess

import numpy as np
import pytest
from paho.mqtt import client as mqtt

from grbf_service.server import child
from plant import START, eventually, grbf, healthy, names, replay, spawn


class Broker:
    def __init__(self, folder, program):
        self.port, self.authority, self.process = child.free_ports(1), folder / "cert.pem", None
        subject = "-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"
        files = "-keyout", folder / "key.pem", "-out", self.authority
        subprocess.run(
            [program("openssl", "openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files],
            check=True,
            capture_output=True,
        )
        subprocess.run(
            [program("mosquitto_passwd", "mosquitto"), "-c", "-b", folder / "users", "plant", "secret"], check=True
        )
        (folder / "conf").write_text(
            f"listener {self.port} 127.0.0.1\ncertfile {self.authority}\nkeyfile {folder}/key.pem\n"
            f"password_file {folder}/users\n"
            f"persistence true\npersistence_location {folder}/\nmax_queued_messages 0\n"
            f"user {pwd.getpwuid(os.getuid()).pw_name}\n"
        )
        self.command = [program("mosquitto", "mosquitto"), "-c", folder / "conf"]

    def start(self):
        self.process = subprocess.Popen(self.command, stderr=subprocess.DEVNULL)
        eventually(self._answers)

    def stop(self):
        self.process.terminate(), self.process.wait()

    def _answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    @contextlib.contextmanager
    def sensor(self, heard):
        sensor = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, "sensor", clean_session=False)
        sensor.username_pw_set("plant", "secret"), sensor.tls_set(self.authority)
        sensor.on_message = lambda client, data, message: heard.append((message.topic, json.loads(message.payload)))
        sensor.connect("127.0.0.1", self.port), sensor.subscribe("grbf/alerts/#", 1), sensor.loop_start()
        yield sensor
        sensor.disconnect(), sensor.loop_stop()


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
