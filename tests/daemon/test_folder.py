"""The edges of the state folder: backups, deletion, locks, stops and large models."""

import os
import resource
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import psutil
import pytest

from grbf_client import Client, Refused, Subscriber, Unavailable
from grbf_service.config import SettingsBook
from grbf_service.engine import snapshot
from grbf_service.server import child
from grbf_service.store import connection
from grbf_service.store.database import Database
from grbf_service.store.durable import DurableEngine
from grbf_service.store.history import Retention
from grbf_service.store.maintenance import Maintenance
from grbf_stream.errors import LimitError
from grbf_stream.monitor import taught
from grbf_wire import requests
from grbf_wire.settings import Settings
from plant import Machine, eventually, grbf, healthy, names, replay, samples

FLAGS = "--warm-up", "2000"


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def readings_in(folder, values):
    """How many of the values stand anywhere in the folder's files, as doubles of either byte order."""
    data = b"".join(path.read_bytes() for path in folder.iterdir())
    words = np.concatenate([np.frombuffer(data, np.uint64, (len(data) - 7) // 8, shift) for shift in range(8)])
    sought = np.ascontiguousarray(values).view(np.uint64).ravel()
    return int(np.isin(np.concatenate([sought, sought.byteswap()]), words).sum())


def open_engine(database):
    return DurableEngine(database, SettingsBook([("*", Settings(warm_up=500))]), Retention())


@pytest.mark.parametrize("how", ["a full disk", "a kill"])
def test_an_interrupted_backup_is_refused_and_can_be_made_again(tmp_path, how):
    state, copy = tmp_path / "state", tmp_path / "copy"
    with child.serve(state, *FLAGS) as daemon, Client(daemon.address) as client:
        Machine(client, "pump")
    death = "import signal; signal.signal(signal.SIGXFSZ, signal.SIG_DFL); " * (how == "a kill")
    done = subprocess.run(
        [sys.executable, "-c", f"{death}from grbf_service.cli import main; main()", "backup", copy, "--state", state],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)),
        capture_output=True,
    )
    assert (done.returncode < 0) == (how == "a kill") and done.returncode
    assert "backup that did not finish" in grbf("serve", "--state", copy, "--port", child.free_ports(), fails=True)
    grbf("backup", copy, "--state", state)
    with child.serve(copy) as daemon, Client(daemon.address) as client:
        assert client.status("pump").samples == 2200


def test_a_deleted_keys_readings_leave_the_file_and_later_backups(tmp_path):
    state, port = tmp_path / "state", child.free_ports()
    with Client(f"tcp://127.0.0.1:{port}") as client:
        secret, other = Machine(client, "secret", seed=1, warm=False), Machine(client, "other", warm=False)
        for _ in range(3):  # so that some have been pruned from the journal, and some are in it
            with child.serve(state, *FLAGS, port=port):
                secret.run(8000), other.run(100), client.save("secret")
        with child.serve(state, *FLAGS, port=port) as daemon:
            secret.rows[secret.sent :, 0] += 30
            (alert,) = secret.run(5000)
            client.label("leak", alert=alert.id), other.run(100)
            before, model = size_of(state), client.export_model("other")
            assert readings_in(state, secret.rows) > 7 * secret.sent and readings_in(state, [alert.findings[0].value])
            client.delete("secret")
            assert readings_in(state, secret.rows) == 0 and size_of(state) < before / 4
            grbf("backup", tmp_path / "copy", "--state", state)
            assert readings_in(tmp_path / "copy", secret.rows) == 0
            with Subscriber(daemon.address, keys="secret", results=False) as events:
                assert [event.event for event in iter(lambda: events.poll(0.3), None)][-1] == "closed"
            daemon.process.kill()
        with child.serve(state, *FLAGS, port=port):
            assert [status.key for status in client.statuses()] == ["other"] and client.export_model("other") == model


def test_a_deletion_that_was_cut_short_is_finished_in_backups_and_after_a_restart(tmp_path):
    state, old, new = tmp_path / "state", healthy(900, 1), healthy(50, 2)
    with closing(Database(state)) as database:
        engine = open_engine(database)
        for part in np.split(old, 3):
            engine.commit(), engine.prepare("pump"), engine.apply(samples("pump", part))
        engine.delete("pump"), engine.prepare("pump"), engine.apply(samples("pump", new)), engine.commit()
        expected = snapshot.dump(engine.streams["pump"])
    grbf("backup", tmp_path / "copy", "--state", state)
    assert readings_in(state, old) and not readings_in(tmp_path / "copy", old)
    for folder in (state, tmp_path / "copy"):
        with child.serve(folder, "--warm-up", "500") as daemon, Client(daemon.address) as client:
            eventually(lambda folder=folder: not readings_in(folder, old))
            assert client.export_model("pump") == expected


def test_neither_a_reader_nor_a_damaged_old_entry_holds_a_deletion_up(tmp_path):
    rows = healthy(900)
    with closing(Database(tmp_path)) as database, closing(sqlite3.connect(tmp_path / "state.db")) as reader:
        maintenance = Maintenance(engine := open_engine(database))
        engine.prepare("pump"), engine.apply(samples("pump", rows)), engine.commit(), maintenance.finish()
        database.write("UPDATE journal SET data = substr(data, 1, 99)"), database.commit()
        reader.execute("BEGIN"), reader.execute("SELECT * FROM meta").fetchall()
        engine.delete("pump"), engine.commit(), maintenance.erase(60)
        assert engine.is_erasing and not maintenance.is_busy
        reader.rollback(), maintenance.finish()
        assert not engine.is_erasing and not readings_in(tmp_path, rows)


def test_a_lock_is_not_called_a_full_disk(tmp_path):
    with (
        child.serve(tmp_path / "state") as daemon,
        Client(daemon.address) as client,
        closing(sqlite3.connect(tmp_path / "state" / "state.db")) as other,
    ):
        other.execute("BEGIN IMMEDIATE")
        client.publish("pump", {"a": 1.0})
        with pytest.raises(Unavailable, match="another program has locked"):
            client.flush()
        other.rollback()
        eventually(lambda: daemon.get("/readyz")[0] == 200)
        assert client.status("pump").samples == 1 and "disk" not in daemon.log.read_text()


@pytest.mark.parametrize("has_noticed", [False, True])
def test_a_stop_on_a_full_disk_fails_and_loses_nothing(tmp_path, has_noticed):
    with child.serve(tmp_path / "state", *FLAGS) as daemon:
        client = Client(daemon.address)
        Machine(client, "pump")
        psutil.Process(daemon.process.pid).rlimit(resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))
        if has_noticed:
            with pytest.raises(Unavailable), client:
                client.publish("pump", {"f0": 1.0}), client.flush()
        daemon.process.terminate()
        assert daemon.process.wait() == 1 and "without its last snapshots" in daemon.log.read_text()
    with child.serve(tmp_path / "state", *FLAGS) as daemon, Client(daemon.address) as client:
        assert client.status("pump").samples == 2200


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_kernel_whose_cache_file_is_cut_short_is_compiled_again(tmp_path, suffix, share):
    code = "import numpy; from grbf_stream.rows import clock; clock.Clock().advance(numpy.ones(2))"
    code += "; print(len(clock.run.stats.cache_hits))"

    def cache_hits():
        return int(
            subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)})
        )

    assert cache_hits() == 0
    (path,) = tmp_path.rglob(f"*.{suffix}")
    os.truncate(path, int(share * path.stat().st_size))
    assert [cache_hits(), cache_hits()] == [0, 1]


def test_a_model_past_the_largest_frame_is_exported_and_imported(tmp_path, full):
    features, classes = (1024, 256) if full else (256, 1024)
    rows, labels = np.random.default_rng(0).normal(size=(classes * 64, features)), np.arange(classes * 64) % classes
    with child.serve(tmp_path / "state") as daemon, Client(daemon.address, timeout=200) as client:
        client.publish_many("wide", rows, names(features), labels)
        model, x = client.export_model("wide"), dict(zip(names(features), rows[0], strict=True))
        client.import_model("copy", model)
        assert (
            len(model) > 128 << 20
            and client.predict("copy", x).probabilities == client.predict("wide", x).probabilities
        )
        daemon.process.kill()
    shutil.rmtree(tmp_path / "state")


def test_what_is_too_long_for_one_value_is_stored_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "PART", 5000)
    with closing(Database(tmp_path)) as database:
        engine = open_engine(database)
        for _ in range(3):
            Maintenance(engine).finish()
            engine.prepare("pump"), engine.apply(samples("pump", healthy(600))), engine.commit()
        (version,), expected = engine.snapshots.versions("pump"), snapshot.dump(engine.streams["pump"])
        assert snapshot.dump(open_engine(database).find("pump")) == expected
        assert snapshot.load("pump", engine.snapshots.version(version.number)).state.samples == 600
        engine.delete("pump"), engine.commit(), Maintenance(engine).finish()
        assert not database.read("SELECT owner FROM parts")


def test_the_most_classes_that_are_all_states_can_be_stored():
    random, labels = np.random.default_rng(0), np.repeat(np.arange(1024), 64)
    rows = np.vstack(
        [healthy(100, features=2), random.normal(size=(len(labels), 2)) + 50.0 * (1 + labels[:, None]), [[0, 0]]]
    )
    engine = replay(rows, labels=[None] * 100 + labels.tolist() + [None], warm_up=100).engine
    data = snapshot.dump(engine.streams["key"])
    stored = snapshot.read(data).model.monitor
    assert (len(stored.labelled), len(stored.fit.taught)) == (1024, taught.MOST_CLASS_STATES)
    assert snapshot.dump(snapshot.load("key", data)) == data


def test_a_model_that_could_not_be_stored_is_not_grown():
    with pytest.raises(LimitError, match="use the rule `auto`"):
        replay(healthy(100, features=1024), labels=range(100), rule="moments")


def test_an_upload_that_lost_its_start_is_refused(client, key, monkeypatch):
    Machine(client, key)
    monkeypatch.setattr("grbf_client.client.MODEL_PART", 1000)
    client.import_model(f"{key}-copy", client.export_model(key))
    assert client.status(f"{key}-copy").stage == "watching"
    with pytest.raises(Refused, match="import it again"):
        client._channel.command(requests.Upload, "lost", 1000, b"more")
