"""The rules and dashboards, with a real Prometheus and Alertmanager on a real daemon."""

import contextlib
import http.server
import json
import os
import re
import runpy
import shlex
import subprocess
import sys
import threading
import urllib.parse
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import yaml

from grbf_client import Client
from grbf_service.server import child
from plant import Machine, eventually, names

DEPLOY = Path(__file__).parents[2] / "deploy"
PUMP = "l'eau 6\" \\ valve (`é`)"


def check(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def pages():
    """A webhook on loopback, and the notices that it has had."""
    received = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            received.extend(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"])
            self.send_response(200), self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port, received
        server.shutdown()


@contextlib.contextmanager
def monitoring(folder, program, daemon, webhook):
    """The deployed files, with loopback addresses and shorter waits. Yields a function that runs a query."""
    port = child.free_ports(2)
    changes = {
        "grbf:5572": f"127.0.0.1:{daemon.port + 2}",
        "alertmanager:9093": f"127.0.0.1:{port + 1}",
        ":5001": f":{webhook}",
    }
    changes |= {
        "interval: 10s": "interval: 500ms",
        "interval: 1m": "interval: 1s",
        "wait: 5s": "wait: 1s",
        "pages[1m]": "pages[2s]",
    }
    for path in (DEPLOY / "prometheus").iterdir():
        text = path.read_text()
        for old, new in changes.items():
            text = text.replace(old, new)
        (folder / path.name).write_text(text)
    commands = [
        [
            program("prometheus", "prometheus"),
            f"--web.listen-address=127.0.0.1:{port}",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
        ],
        [program("prometheus-alertmanager", "prometheus-alertmanager"), f"--web.listen-address=127.0.0.1:{port + 1}"],
    ]
    commands[1] += ["--config.file=alertmanager.yml", "--storage.path=notices", "--cluster.listen-address="]

    def query(expression):
        address = f"http://127.0.0.1:{port}/api/v1/query?" + urllib.parse.urlencode({"query": expression})
        with contextlib.suppress(OSError), urllib.request.urlopen(address, timeout=5) as answer:
            return [found for found in json.load(answer)["data"]["result"] if found["value"][1] != "NaN"]

    with contextlib.ExitStack() as stack:
        for command in commands:
            stack.callback(
                stack.enter_context(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)).terminate
            )
        yield query


def expressions():
    for path in (DEPLOY / "grafana" / "dashboards").glob("*.json"):
        board = json.loads(path.read_text())
        for query in [
            *board["annotations"].get("list", []),
            *(target for panel in board["panels"] for target in panel["targets"]),
        ]:
            yield (
                query["expr"]
                .replace("$__rate_interval", "1m")
                .replace("${key:percentencode}", urllib.parse.quote(PUMP, safe=""))
            )


def test_a_fault_pages_once_and_every_panel_has_data(tmp_path, program, pages):
    webhook, received = pages
    with (
        child.serve(tmp_path / "state", "--warm-up", "2000", "--silent-after", "never") as daemon,
        Client(daemon.address) as client,
        monitoring(tmp_path, program, daemon, webhook) as query,
    ):
        pump, muted, young = Machine(client, PUMP), Machine(client, "muted"), Machine(client, "young", warm=False)
        client.configure(PUMP, features={"f7": {"max": 100.0, "min_change": 50.0}}), client.mute(PUMP)
        pump.interval = 100
        pump.rows[pump.sent :, 7] += np.arange(len(pump.rows) - pump.sent) / 500
        pump.rows[pump.sent :, 3] += 6
        assert pump.run(2500)[0].standing
        client.unmute(PUMP)
        client.publish_many(PUMP, pump.rows[pump.sent - 20 : pump.sent], names(8), labels=["idle"] * 20)
        client.mute("muted"), young.run(600)
        assert muted.run(50, f0=9) and young.run(20, f0=20)[0].provisional
        (alert,) = pump.run(50, f0=6)
        eventually(lambda: received)
        client.label("leak", alert=alert.id), pump.run(50, f0=6, f5=9)
        assert len(list(expressions())) > 30
        for expression in expressions():
            eventually(lambda expression=expression: client.status(PUMP) and query(expression), 20)
        eventually(lambda: query('grbf_alert_info{summary=~".*f5.*"}'))
        check(program("promtool", "prometheus"), "check", "metrics", input=daemon.get("/metrics")[1])
        pump.run(300)
        eventually(lambda: len(received) > 1, 120)
    assert [(notice["status"], notice["labels"]["id"]) for notice in received] == [
        ("firing", alert.id),
        ("resolved", alert.id),
    ]
    assert "f0 " in received[0]["annotations"]["summary"]


def test_the_rules_and_their_unit_tests(program):
    check(program("promtool", "prometheus"), "check", "config", "prometheus.yml", cwd=DEPLOY / "prometheus")
    check(program("promtool", "prometheus"), "test", "rules", "rules.test.yml", cwd=DEPLOY / "prometheus")
    check(program("amtool", "prometheus-alertmanager"), "check-config", DEPLOY / "prometheus" / "alertmanager.yml")


def test_the_dashboards_are_what_their_script_builds():
    built = runpy.run_path(DEPLOY / "grafana" / "build.py")["documents"]()
    assert built == {path.name: path.read_text() for path in (DEPLOY / "grafana" / "dashboards").iterdir()}


def test_alerts_annotations_are_worded_from_labels_that_exist(daemon, client, key):
    Machine(client, key).run(50, f0=9)
    (marks,) = json.loads((DEPLOY / "grafana" / "dashboards" / "key.json").read_text())["annotations"]["list"]
    labels = re.findall(r"{{(\w+)}}", marks["titleFormat"] + marks["textFormat"]) + marks["tagKeys"].split(",")
    series = next(line for line in daemon.get("/metrics")[1].splitlines() if line.startswith("grbf_alert_info"))
    assert "summary" in labels and all(f'{label}="' in series for label in labels)


def test_the_images_command_is_healthy_only_where_others_can_reach_it(tmp_path, program):
    """In a network namespace of its own, whose host name is another address than 127.0.0.1, as a container's is."""
    text = (DEPLOY / "Dockerfile").read_text()
    health, command = (json.loads(found) for found in re.findall(r"CMD (\[.*\])", text))
    variables = dict(re.findall(r"(GRBF_\w+)=(\S+)", text.replace("/var/lib/grbf", str(tmp_path))))
    grbf, check_health = f"{sys.executable} -m grbf_service", shlex.join([sys.executable, *health[1:]])
    program("ip", "iproute2"), program("unshare", "util-linux")
    isolated = ["unshare", "--map-root-user", "--net", "--uts", "bash", "-ec"]
    script = f"""
        ip link set lo up; hostname 127.0.0.2
        {grbf} "$@" & trap 'kill $!; wait' EXIT
        {grbf} set 'pump-*' settle=1 --timeout 100
        sleep 0.5; {check_health} 2>/dev/null && echo healthy || echo unhealthy
    """
    for arguments, verdict in ((command, "healthy"), (["serve"], "unhealthy")):
        assert check(*isolated, script, "-", *arguments, env=os.environ | variables).split()[-1] == verdict


def test_the_compose_file(program):
    services = yaml.safe_load(
        check(program("docker-compose", "Docker Compose 2"), "-f", DEPLOY / "compose.yaml", "config")
    )["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert all(
        Path(v["source"]).exists()
        for service in services.values()
        for v in service.get("volumes", [])
        if v["type"] == "bind"
    )


def test_the_systemd_unit(tmp_path, program):
    unit = tmp_path / "grbf.service"
    unit.write_text(
        (DEPLOY / "systemd" / unit.name).read_text().replace("/opt/grbf/bin", str(Path(sys.executable).parent))
    )
    check(program("systemd-analyze", "systemd"), "verify", unit)
    check(program("systemd-analyze", "systemd"), "security", "--offline=true", "--threshold=20", unit)
