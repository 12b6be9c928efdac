"""The state folder when things go wrong, and as it ages."""

import re
import resource
import sqlite3
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from grbf_client import Client, Refused, Unavailable
from grbf_service.config import SettingsBook
from grbf_service.engine import messages, scored, snapshot
from grbf_service.engine.engine import Engine
from grbf_service.errors import ServiceError, StorageError
from grbf_service.server import child
from grbf_service.store import alert_log
from grbf_service.store.database import Database
from grbf_service.store.durable import DurableEngine
from grbf_service.store.history import Retention
from grbf_service.store.maintenance import Maintenance
from grbf_stream.stream import StreamModel
from grbf_wire.settings import Settings
from plant import START, Machine, eventually, grbf, healthy, names, samples

FLAGS = "--warm-up", "2000"


def sql(state, statement, *values):
    with closing(sqlite3.connect(state / "state.db")) as connection, connection:
        return connection.execute(statement, values).fetchall()


@pytest.fixture
def engine(tmp_path):
    with closing(Database(tmp_path / "state")) as database:
        yield DurableEngine(database, SettingsBook([("*", Settings(warm_up=500))]), Retention(size=1 << 20))


def feed(engine, key, rows):
    engine.apply(samples(key, rows, engine.prepare(key).state.samples))
    return engine.commit()


@given(st.lists(st.integers(1, 2999), max_size=8), st.integers(0, 5), st.sampled_from(["auto", "published"]))
def test_cuts_and_reloads_change_no_answer(cuts, seed, rule):
    rows, random = healthy(3000, seed) + 5, np.random.default_rng(seed)
    rows[random.random(rows.shape) < 0.03], rows[:300, 7], rows[700:760, 0] = np.nan, np.nan, -9
    rows[1500:1700, 1] += 6
    rows[2000:2100, 2], rows[2400:2500, 3] = 4.5, rows[2400:2500, 3] + 7
    labels = [f"state {i // 700}" if i > 100 and random.random() < 0.05 else None for i in range(3000)]

    def run(cuts):
        engine, scores = Engine(SettingsBook([("*", Settings(warm_up=900, rule=rule, running="f0 > 0", settle=5))])), []
        engine.prepare("key")
        engine.apply(messages.Mute("key", START + 1600))
        for part in np.split(np.arange(3000), sorted(set(cuts))):
            for found in engine.apply(samples("key", rows[part], part[0], labels[part[0] : part[-1] + 1])):
                scores += zip(found.scores.tolist(), found.answers()[0], found.answers()[1].tolist(), strict=True)
            engine.streams["key"] = snapshot.load("key", data := snapshot.dump(engine.streams["key"]))
        return scores, engine.events, data

    whole = run([])
    assert run(cuts) == whole and len(whole[1]) > 3


def test_the_folder_is_private_and_takes_one_daemon(daemon):
    state = daemon.log.with_suffix("")
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (state, *state.iterdir())} == {0}
    assert "another grbf is using" in grbf("serve", "--state", state, "--port", child.free_ports(), fails=True)


def test_a_newer_or_lost_database_is_refused_untouched(tmp_path):
    Database(tmp_path).close()
    sql(tmp_path, "PRAGMA user_version = 3")
    before = (tmp_path / "state.db").read_bytes()
    with pytest.raises(ServiceError, match=r"format 3.*upgrade"):
        Database(tmp_path)
    assert (tmp_path / "state.db").read_bytes() == before
    for content, message in ((b"", "missing or empty"), (b"not a database" * 500, "damaged")):
        (tmp_path / "state.db").write_bytes(content)
        with pytest.raises(ServiceError, match=message):
            Database(tmp_path)


def test_a_damaged_snapshot_falls_back_and_says_so(tmp_path):
    state, port = tmp_path / "state", child.free_ports()
    with Client(f"tcp://127.0.0.1:{port}") as client:
        pump, other = Machine(client, "pump", warm=False), Machine(client, "other", warm=False)
        for _ in range(3):
            with child.serve(state, *FLAGS, port=port):
                pump.run(1000), other.run(10)
                expected = client.export_model("pump")
        newest = "SELECT max(generation) FROM snapshots WHERE key = 'pump'"
        damage = f"UPDATE snapshots SET data = substr(data, 1, 999) WHERE key = 'pump' AND generation >= ({newest}) - ?"
        sql(state, damage, 0)
        with child.serve(state, *FLAGS, port=port) as daemon:
            assert client.export_model("pump") == expected
            assert (
                "falls back" in daemon.log.read_text()
                and "grbf_snapshot_fallbacks_total 1" in daemon.get("/metrics")[1]
            )
        sql(state, damage, 1)
        with child.serve(state, *FLAGS, port=port):
            with pytest.raises(Refused, match="snapshots of 'pump' are damaged"):
                client.publish("pump", {"f0": 1.0}), client.flush()
            other.run(10)
            client.import_model("pump", expected)
            assert client.status("pump").stage == "watching"


@pytest.mark.parametrize(("count", "room"), [(30_000, 2 << 20), (400_000, 24 << 20)], ids=["quiet", "under load"])
def test_a_full_disk_refuses_writes_and_recovers(tmp_path, count, room):
    rows = healthy(count)
    with child.serve(tmp_path / "state", *FLAGS) as daemon, Client(daemon.address) as client:
        process = psutil.Process(daemon.process.pid)
        client.publish_many("pump", rows[:2200], names(8), ts=START + np.arange(2200)), client.flush()
        process.rlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
        process.suspend()
        client.publish_many("pump", rows[2200:], names(8), ts=START + np.arange(2200, count))
        process.resume()
        with pytest.raises(Unavailable, match=r"cannot write to .* free some disk space"):
            client.flush()
        with Client(daemon.address) as reader:
            assert reader.status("pump").samples < count
        process.rlimit(resource.RLIMIT_FSIZE, (1 << 20, resource.RLIM_INFINITY))  # so that it finds no room by itself
        with pytest.raises(Unavailable):
            client.flush()
        assert daemon.get("/readyz")[0] == 503 and "grbf_storage_ok 0" in daemon.get("/metrics")[1]
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        eventually(lambda: daemon.get("/readyz")[0] == 200)
        client.flush()
        engine = Engine(SettingsBook([("*", Settings(warm_up="2000"))]))
        engine.prepare("pump"), engine.apply(samples("pump", rows))
        assert client.export_model("pump") == snapshot.dump(engine.streams["pump"])


def test_a_scrape_under_load_shows_only_alerts_that_are_on_disk(tmp_path):
    rows, seen = healthy(1_000_000), set()
    rows[np.arange(len(rows)) % 10_000 >= 9900, 0] += 6
    with (
        child.serve(tmp_path / "state", *FLAGS) as daemon,
        Client(daemon.address) as client,
        closing(sqlite3.connect(tmp_path / "state" / "state.db")) as disk,
        ThreadPoolExecutor(1) as pool,
    ):
        times = START + np.arange(len(rows))
        sending = pool.submit(lambda: (client.publish_many("pump", rows, names(8), ts=times), client.flush()))
        while not sending.done():
            shown = set(re.findall(r'grbf_alert_info{.*\bid="([^"]+)"', daemon.get("/metrics")[1]))
            assert shown <= {name for (name,) in disk.execute("SELECT id FROM alerts")}
            seen |= shown
        sending.result()
    assert seen


def test_a_failed_background_commit_stops_all_use_until_it_is_rolled_back(tmp_path):
    database = Database(tmp_path)
    database.defer(database.put, "kept", 1)
    database.commit_in_background()
    database.defer(database.put, "lost", 2)
    database.defer(database.write, "INSERT INTO nowhere VALUES (1)")
    database.commit_in_background()
    for use in (database.commit, database.commit_in_background, lambda: database.get("kept", int, 0)):
        with pytest.raises(StorageError):
            use()
    database.roll_back()
    assert [database.get(name, int, 0) for name in ("kept", "lost")] == [1, 0]
    database.close()


def test_a_backup_of_a_running_daemon_restores(tmp_path):
    with child.serve(tmp_path / "state", *FLAGS) as daemon, Client(daemon.address) as client:
        (alert,) = Machine(client, "pump").run(100, f0=6)
        grbf("backup", tmp_path / "copy", "--state", tmp_path / "state")
        expected = client.export_model("pump")
        assert "already holds" in grbf("backup", tmp_path / "copy", "--state", tmp_path / "state", fails=True)
    with child.serve(tmp_path / "copy", *FLAGS) as daemon, Client(daemon.address) as client:
        assert client.export_model("pump") == expected and client.alerts() == [alert]


def test_a_client_carries_on_with_a_daemon_that_has_new_state(tmp_path):
    port = child.free_ports()
    with Client(f"tcp://127.0.0.1:{port}") as client:
        for state in ("one", "two"):
            with child.serve(tmp_path / state, "--max-keys", "1", port=port):
                client.publish("pump", {"a": 1.0}), client.publish("fan", {"a": 1.0})
                with pytest.raises(Refused, match="--max-keys"):
                    client.flush()
                assert client.status("pump").samples == 1


def test_one_keys_failure_changes_nothing(engine, monkeypatch):
    rows = healthy(900)
    feed(engine, "pump", rows[:300]), Maintenance(engine).finish(), feed(engine, "pump", rows[300:600])
    engine.apply(samples("pump", rows[600:700], 600))
    before = snapshot.dump(engine.streams["pump"])
    run = StreamModel.run
    monkeypatch.setattr(StreamModel, "run", lambda self, *given: (run(self, *given), 1 / (len(given[0]) - 7))[0])
    with pytest.raises(ServiceError, match="changed nothing"):
        engine.apply(samples("pump", rows[700:707]))
    assert snapshot.dump(engine.streams["pump"]) == before
    assert engine.history.read("pump", scored.SAMPLE, 0, 999).rows[:, 0].tolist() == list(range(1, 701))


def test_idle_keys_leave_memory_and_come_back_whole(engine):
    feed(engine, "pump", healthy(900))
    before, status = snapshot.dump(engine.streams["pump"]), engine.status("pump")
    engine.heartbeats.now += 3600
    Maintenance(engine).finish()
    assert not engine.streams and engine.status("pump").samples == status.samples
    assert snapshot.dump(engine.find("pump")) == before


def test_a_round_of_snapshots_leaves_the_disk_to_another_thread(engine, monkeypatch):
    monkeypatch.setattr("grbf_service.store.maintenance.ROUND_EVERY", 0.0)
    maintenance, database, users = Maintenance(engine), engine.database, set()
    for _ in range(3):
        for number in range(20):
            feed(engine, f"pump-{number}", healthy(700, number))
        database._connection.set_trace_callback(lambda _: users.add(threading.current_thread()))
        while engine.unsaved or maintenance.is_busy:
            maintenance.work(0.002)
            database.commit_in_background().result()
        database._connection.set_trace_callback(None)
    assert users and threading.current_thread() not in users
    assert database.read("SELECT count(*) FROM journal") == [(20,)]
    assert all(engine.snapshots.read(key)[0][1] == snapshot.dump(engine.streams[key]) for key in engine.keys)


def test_old_samples_go_but_an_alerts_stay_for_a_year(engine):
    rows = healthy(60_000)
    rows[5000:5200, 0] += 6
    for part in np.split(rows, 30):
        feed(engine, "pump", part)
    for _ in range(2):
        Maintenance(engine).finish()

    def kept(first, last):
        return len(engine.history.read("pump", scored.SAMPLE, first, last).rows)

    assert (kept(4001, 5200), kept(20_000, 40_000), kept(59_001, 60_000)) == (1200, 0, 1000)
    assert not engine.database.read("SELECT * FROM journal")
    for days, expected in ((8, 1200), (366, 0)):
        list(engine.history.prune(time.time() + days * 86400)), list(engine.log.prune(time.time() + days * 86400))
        assert (kept(4001, 5200), kept(59_001, 60_000), bool(alert_log.events_between(engine.database, 0, 99))) == (
            expected,
            0,
            days < 365,
        )


def test_keys_that_run_on_several_cores_get_the_answers_of_one(client, key):
    streams = {f"{key}-{seed}": healthy(3000, seed) for seed in range(5)}
    labels = ["idle", None] * 1500
    for start in range(0, 3000, 300):
        for name, rows in streams.items():
            part, last = slice(start, start + 299), start + 299
            client.publish_many(name, rows[part], names(8), labels[part], START + np.arange(start, last))
        client.publish_many(f"{key}-0", np.ones((1100, 8)), names(8), range(1100))
        for name, rows in streams.items():
            client.publish(name, dict(zip(names(8), rows[last], strict=True)), labels[last], START + last)
    with pytest.raises(Refused, match=r"classes are more than the limit .*9 more"):
        client.flush()
    for name, rows in streams.items():
        engine = Engine(SettingsBook([("*", client.settings(name))]))
        engine.prepare(name), engine.apply(samples(name, rows, 0, labels))
        assert client.export_model(name) == snapshot.dump(engine.streams[name])
