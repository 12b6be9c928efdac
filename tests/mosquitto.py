"""A real Mosquitto, with TLS and a login."""

import contextlib
import json
import os
import pwd
import socket
import subprocess

from paho.mqtt import client as mqtt

from grbf_service.server import child
from plant import eventually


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
        self.saved = folder / "mosquitto.db"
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
