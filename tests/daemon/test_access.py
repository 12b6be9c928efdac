"""Who gets in."""

import contextlib
import json
import os
import re
import resource
import socket
import stat
import tempfile
from pathlib import Path

import msgpack
import psutil
import pytest
import zmq

from grbf_client import Client, Refused, Subscriber, Unavailable, sockets, tokens
from grbf_service.errors import ServiceError
from grbf_service.server import child
from grbf_service.server.access import Authenticator
from grbf_service.server.token_file import TokenFile
from grbf_wire.basics import EVENTS_OFFSET, topic
from plant import Machine, eventually, grbf, metric

NOBODY = 65534


@contextlib.contextmanager
def acting_as(user):
    """Enough to be refused files as that user would be. Only root can do it."""
    if os.geteuid():
        pytest.skip("needs root, to act as another user")
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)


@pytest.fixture
def shared_folder():
    """One that another user can reach, as pytest's own are not."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    for name, flags in (("pump", ()), ("anna", ("--operator",)), ("old", ()), ("stolen", ())):
        grbf("keygen", name, *flags, "--curve", folder / "keys", "--out", folder / name)
    with child.serve(folder / "state", "--curve", str(folder / "keys"), "--warm-up", "2000") as daemon:
        yield daemon, folder


def test_an_open_port_needs_curve_or_a_flag(tmp_path):
    assert "--trusted-network" in grbf("serve", "--state", tmp_path, "--bind", "192.0.2.1", fails=True)
    assert "grbf keygen" in grbf("serve", "--state", tmp_path, "--curve", tmp_path / "none", fails=True)


def test_another_local_user_is_a_sensor(daemon, client, key, monkeypatch):
    (alert,) = Machine(client, key).run(50, f0=9)
    model = client.export_model(key)
    monkeypatch.setenv("GRBF_TOKEN_DIR", str(tokens.folders()[0]))  # knowing where it lies is no help
    with acting_as(NOBODY), Client(daemon.address) as other:
        assert other.status(key).alerts == [alert]
        other.publish(f"{key}-other", {"a": 1.0}), other.flush()
        for attempt in (
            lambda: other.history(key),
            lambda: other.export_model(key),
            lambda: other.delete("*"),
            lambda: other.mute(key),
            lambda: other.configure(key, warm_up=20),
            lambda: other.import_model(key, bytes(9 << 20)),
        ):
            with pytest.raises(Refused, match="needs an operator") as refusal:
                attempt()
            assert refusal.value.cause == "forbidden"
    assert client.export_model(key) == model


def test_a_script_is_an_operator_with_the_token_of_this_start_alone(tmp_path):
    port, used = child.free_ports(), []
    path = tokens.folders()[0] / f"127.0.0.1-{port}.token"

    def is_operator(token):
        with sockets.connect(zmq.REQ, f"tcp://127.0.0.1:{port}", None) as script:
            script.send(msgpack.packb({"v": 1, "op": "configure", "keys": "a", "settings": {}, "token": token}))
            return msgpack.unpackb(script.recv())["type"] == "done"

    for _ in range(2):
        with child.serve(tmp_path / "state", port=port):
            assert "another --port" in grbf("serve", "--state", tmp_path / "second", "--port", port, fails=True)
            assert not any(map(is_operator, ["", "é" * 32, *used])) and is_operator(path.read_text())
            assert stat.S_IMODE(path.stat().st_mode) == 0o600 and not tokens.read(f"tcp://127.0.0.2:{port}")
            used.append(path.read_text())
            path.unlink()
            eventually(lambda: tokens.read(f"tcp://localhost:{port}") == used[-1])
        assert not path.exists()


def test_root_finds_the_token_of_the_systemd_unit(daemon, tmp_path, monkeypatch):
    unit = (Path(__file__).parents[2] / "deploy" / "systemd" / "grbf.service").read_text()
    assert (
        f"GRBF_TOKEN_DIR={tokens.SYSTEM_FOLDER}\n" in unit and f"RuntimeDirectory={tokens.SYSTEM_FOLDER.name}\n" in unit
    )
    token = tokens.read(daemon.address)
    (
        monkeypatch.setattr(tokens, "SYSTEM_FOLDER", tokens.folders()[0]),
        monkeypatch.setenv("GRBF_TOKEN_DIR", str(tmp_path)),
    )
    assert tokens.read(daemon.address) == token != ""


def test_no_token_goes_in_a_folder_that_others_could_change(shared_folder, monkeypatch):
    monkeypatch.setenv("GRBF_TOKEN_DIR", str(shared_folder))
    shared_folder.chmod(0o777)
    with pytest.raises(ServiceError, match="another user could change"):
        TokenFile("127.0.0.1", 1)
    monkeypatch.setattr(tokens, "folders", lambda: [shared_folder, shared_folder / "own"])
    (shared_folder / "127.0.0.1-1.token").write_text("planted")
    assert TokenFile("127.0.0.1", 1).token == tokens.read("tcp://127.0.0.1:1")
    assert (shared_folder / "127.0.0.1-1.token").read_text() == "planted"


def test_keys_that_root_makes_are_read_by_the_daemons_user_or_their_refusal_is_logged(shared_folder, caplog):
    state, keys = shared_folder / "state", shared_folder / "state" / "keys"
    with acting_as(0):
        state.mkdir(0o700), os.chown(state, NOBODY, NOBODY)
    for name in ("pump", "fan"):
        grbf("keygen", name, "--curve", keys, "--out", shared_folder / name)
    os.chown(keys / "sensors" / "fan.pub", 0, 0)
    with zmq.Context() as context, context.socket(zmq.ROUTER) as server:
        with acting_as(NOBODY):
            authenticator = Authenticator(context, keys)
        assert list(authenticator.allowed.values()) == ["sensor/pump/"]
        authenticator.guard(server)
        address = f"tcp://127.0.0.1:{server.bind_to_random_port('tcp://127.0.0.1')}"
        with authenticator.socket, sockets.connect(zmq.DEALER, address, shared_folder / "fan"):
            assert authenticator.socket.poll(10_000)
            authenticator.answer()
    assert re.search(r"refused a client at 127.0.0.1.* may not read .*fan.pub", caplog.text) and "chown" in caplog.text


def test_secrets_are_private(guarded, tmp_path):
    _, folder = guarded
    assert not any(
        stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (folder / "anna", *(folder / "keys").rglob("*"))
    )
    grbf("keygen", "pump", "--curve", tmp_path / "keys", "--out", tmp_path / "pump")
    (tmp_path / "keys" / "server.json").chmod(0o644)
    assert "chmod 600" in grbf("serve", "--state", tmp_path / "state", "--curve", tmp_path / "keys", fails=True)
    assert "cannot name a client" in grbf("keygen", "../pump", "--curve", tmp_path / "keys", fails=True)


def test_a_sensor_publishes_and_only_an_operator_commands(guarded):
    daemon, folder = guarded
    with (
        Client(daemon.address, credentials=folder / "pump") as sensor,
        Client(daemon.address, credentials=folder / "anna") as operator,
    ):
        (alert,) = Machine(sensor, "pump").run(50, f0=9)
        model = operator.export_model("pump")
        for attempt in (
            lambda: sensor.label("x", alert=alert.id),
            lambda: sensor.rollback("pump"),
            lambda: sensor.import_model("pump", model),
            lambda: sensor.export_model("pump"),
            lambda: sensor.mute("pump"),
            lambda: sensor.delete("pump"),
        ):
            with pytest.raises(Refused, match="operator"):
                attempt()
        assert operator.export_model("pump") == model and operator.label("x", alert=alert.id).teaching
    with Subscriber(daemon.address, credentials=folder / "pump") as events:
        assert next(events).id == alert.id


@pytest.mark.parametrize("knows_the_server", [False, True])
def test_a_stranger_can_neither_send_nor_listen(guarded, tmp_path, knows_the_server):
    daemon, folder = guarded
    public, secret = zmq.curve_keypair()
    server = json.loads((folder / "pump").read_text())["server"]
    (tmp_path / "stranger").write_text(
        json.dumps({"public": public.decode(), "secret": secret.decode(), "server": server})
    )
    with (
        pytest.raises(Unavailable),
        Client(daemon.address, credentials=knows_the_server and tmp_path / "stranger", timeout=2) as stranger,
    ):
        stranger.publish("intruder", {"a": 1.0})
    with (
        zmq.Context() as context,
        context.socket(zmq.SUB) as listener,
        Client(daemon.address, credentials=folder / "pump") as sensor,
    ):
        if knows_the_server:
            listener.curve_publickey, listener.curve_secretkey, listener.curve_serverkey = (
                public,
                secret,
                server.encode(),
            )
        listener.linger = 0
        listener.subscribe(b"")
        listener.connect(f"tcp://127.0.0.1:{daemon.port + 1}")
        for _ in range(5):
            sensor.publish("fan", {"a": 1.0}), sensor.flush()
            assert not listener.poll(100)
        assert "intruder" not in [status.key for status in sensor.statuses()]


def test_deleting_an_entry_shuts_its_client_out(guarded):
    daemon, folder = guarded

    def is_shut_out():
        try:
            old.statuses()
        except Unavailable:
            return True

    with Client(daemon.address, credentials=folder / "old", timeout=1) as old:
        eventually(lambda: not is_shut_out())
        (folder / "keys" / "sensors" / "old.pub").unlink()
        eventually(is_shut_out)


def test_deleting_an_entry_ends_its_subscription_and_no_other(guarded):
    daemon, folder = guarded

    def hears(listener, key):
        sensor.publish(key, {"a": 1.0}), sensor.flush()
        topics = [listener.recv_multipart()[0] for _ in iter(lambda: listener.poll(200), 0)]
        return topic("result", key) in topics

    with (
        Client(daemon.address, credentials=folder / "pump") as sensor,
        sockets.connect(zmq.SUB, daemon.address, folder / "stolen", EVENTS_OFFSET) as stolen,
        sockets.connect(zmq.SUB, daemon.address, folder / "anna", EVENTS_OFFSET) as rightful,
    ):
        for listener in (stolen, rightful):
            listener.subscribe(b"")
            eventually(lambda listener=listener: hears(listener, "before"))
        (folder / "keys" / "sensors" / "stolen.pub").unlink()
        eventually(lambda: "sensor/stolen" in daemon.log.read_text(), 10)
        eventually(lambda: hears(rightful, "after"))
        assert not hears(stolen, "after")


def test_a_client_gets_in_once_its_entry_is_there_whatever_else_is(guarded):
    daemon, folder = guarded
    entries = folder / "keys" / "sensors"
    (entries / "loop.pub").symlink_to("loop.pub"), os.mkfifo(entries / "pipe.pub")
    grbf("keygen", "new", "--curve", folder / "keys", "--out", folder / "new")
    with (
        Client(daemon.address, credentials=folder / "new") as sensor,
        Subscriber(daemon.address, keys="new", credentials=folder / "new") as events,
    ):

        def hears(after):
            sensor.publish("new", {"a": 1.0}), sensor.flush()
            return any(event.sample > after for event in iter(lambda: events.poll(0.2), None))

        eventually(lambda: hears(0), 20)
        refused = metric(daemon, "grbf_logins_refused_total")
        (entries / "new.pub").rename(folder / "aside")
        eventually(lambda: metric(daemon, "grbf_logins_refused_total") > refused, 20)
        (folder / "aside").rename(entries / "new.pub")
        count = sensor.status("new").samples
        eventually(lambda: hears(count), 20)


def test_running_out_of_files_stops_neither_the_daemon_nor_a_revocation(tmp_path):
    for name in ("pump", "old"):
        grbf("keygen", name, "--curve", tmp_path / "keys", "--out", tmp_path / name)
    with (
        child.serve(tmp_path / "state", "--curve", str(tmp_path / "keys")) as daemon,
        Client(daemon.address, credentials=tmp_path / "pump") as sensor,
    ):
        sensor.publish("pump", {"a": 1.0}), sensor.flush()
        process = psutil.Process(daemon.process.pid)
        limits = process.rlimit(resource.RLIMIT_NOFILE)
        process.rlimit(resource.RLIMIT_NOFILE, (process.num_fds() + 10, limits[1]))
        with contextlib.ExitStack() as crowd:
            for _ in range(30):
                crowd.enter_context(socket.create_connection(("127.0.0.1", daemon.port)))
            eventually(lambda: "Too many open files" in daemon.log.read_text(), 20)
            (tmp_path / "keys" / "sensors" / "old.pub").unlink()
            eventually(lambda: "shut out sensor/old;" in daemon.log.read_text(), 20)
            sensor.publish("pump", {"a": 2.0})
            assert sensor.status("pump").samples == 2
        process.rlimit(resource.RLIMIT_NOFILE, limits)
        with Subscriber(daemon.address, credentials=tmp_path / "pump") as events:
            eventually(lambda: sensor.publish("pump", {"a": 3.0}) or events.poll(0.2))


def test_more_sensors_than_a_shell_allows_open_files(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 100, limits[1]))
        count = resource.getrlimit(resource.RLIMIT_NOFILE)[0] + 20
        daemon = stack.enter_context(child.serve(tmp_path / "state"))
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        for number in range(count):
            sensor = stack.enter_context(Client(daemon.address, timeout=10))
            sensor.publish(f"pump-{number}", {"a": 1.0}), sensor.flush()
        assert len(sensor.statuses()) == count
