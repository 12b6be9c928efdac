"""State that the released commit has just made, and its clients, under this code."""

import base64
import pickle
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import msgpack
import msgspec
import numpy as np
import pandas as pd
import pytest
import zmq

from grbf_client import Client, Subscriber, sockets
from grbf_service.engine import scored, snapshot
from grbf_service.engine.scored import Table
from grbf_service.server import child
from plant import START, Machine, healthy, names

FLAGS = "--warm-up", "2000", "--silent-after", "never"

# Each use sends the same things, so the release and this code can be compared on them.
GO_ON = """
def go_on(client, machines):
    pump, fan, wide = machines
    pump.run(50, f5=6), pump.run(300), pump.fault(f1=6), pump.run(50, f3=-7)
    for machine in (fan, wide):
        labels, times = ["a", None, "b", "c"] * 100, START + 5500 + np.arange(400)
        client.publish_many(machine.key, machine.rows[:400], names(8), labels, times)
    x = dict(zip(names(8), pump.rows[0].tolist()))
    return msgspec.to_builtins([
        [(client.predict(each.key, x), client.status(each.key)) for each in machines], client.alerts(limit=1000)
    ])
"""

MAKE = f"""
import pickle, shutil, sys, pathlib, msgpack, msgspec, numpy as np, zmq
from grbf_client import Client, Subscriber, sockets
from grbf_service.server import child
from plant import *
{GO_ON}
folder, port = pathlib.Path(sys.argv[1]), child.free_ports()
with Client(f"tcp://127.0.0.1:{{port}}") as client:
    with child.serve(folder / "state", *{FLAGS}, port=port) as daemon:
        client.configure("wide", rule="published", features={{"f7": {{"context": True}}}}, running="f0 > -3")
        pump, fan, wide = machines = [Machine(client, key, seed) for seed, key in enumerate(["pump", "fan", "wide"])]
        first = pump.fault(f1=6)
        client.label("waer", alert=first.id), client.label("wear", alert=first.id, also="fan")
        for machine in (fan, wide):
            rows, labels = blobs(2500, features=8)
            client.publish_many(machine.key, rows, names(8), labels, START + 3000 + np.arange(2500))
        client.save("pump"), client.mute("fan", "1000h"), client.freeze("wide", "3700s")
        client.publish("young", {{"a": 1.0}}), client.flush()
    with child.serve(folder / "state", *{FLAGS}, port=port) as daemon:
        client.label("leak", alert=pump.fault(f3=-7).id)
        (alert,) = pump.run(100, f5=6)
        client.acknowledge(alert.id), client.mute("young")
        with sockets.connect(zmq.REQ, daemon.address, None) as script:
            script.send(msgpack.packb(dict(v=1, op="publish", key="young", x=dict(a=2.0), client="script", seq=1)))
            script.recv()
        with Subscriber(daemon.address, results=False) as events:
            log = list(iter(lambda: events.poll(0.2), None))
        facts = msgspec.to_builtins(dict(
            statuses=sorted(client.statuses(), key=lambda status: status.key), alerts=client.alerts(), log=log,
            settings=client.settings("wide"), versions=client.versions("pump"), history=client.history("pump"),
        ))
        facts["model"], facts["sent"] = client.export_model("pump"), pump.sent
        daemon.process.kill(), daemon.process.wait()
    shutil.copytree(folder / "state", folder / "killed")
    with child.serve(folder / "state", *{FLAGS}, port=port):
        facts["later"] = go_on(client, machines)
sys.stdout.buffer.write(pickle.dumps(facts))
"""


@pytest.fixture(scope="module")
def made(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    return folder / "killed", pickle.loads(release.run(MAKE, folder))


@pytest.fixture
def state(made, tmp_path):
    return shutil.copytree(made[0], tmp_path / "state")


def machines_of(client, facts):
    machines = [Machine(client, key, seed, warm=False) for seed, key in enumerate(["pump", "fan", "wide"])]
    machines[0].sent = facts["sent"]
    return machines


def statuses(client):
    return msgspec.to_builtins(sorted(client.statuses(), key=lambda status: status.key))


# What the monitor works out from its fit, which the upgrade makes anew; and the number of a reply's request.
REFITTED = {"level", "mu", "neurons", "log_likelihood", "novelty", "threshold", "seq"}


def assert_kept(ours, theirs, place="", changed=REFITTED):
    """All that the release said is still said. There may be more fields, and a replaced teaching is not listed."""
    if isinstance(theirs, dict):
        for name in theirs.keys() - changed:
            kept = [each for each in theirs[name] if each["label"] != "waer"] if name == "teachings" else theirs[name]
            assert_kept(ours[name], kept, f"{place}/{name}", changed)
    elif isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs), place
        for number, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_kept(*pair, f"{place}/{number}", changed)
    else:
        assert ours == theirs, place


def readings(history):
    """The samples without their scores, which the journal's tail gets anew."""
    rows = Table.of(history["features"], base64.b64decode(history["rows"])).rows
    return history | {"rows": np.delete(rows, slice(scored.LOG_LIKELIHOOD, scored.PROGRESS), axis=1).tolist()}


def test_a_killed_folder_opens_whole_and_goes_on_as_the_release_did(made, state):
    facts, scope = made[1], {"names": names, "START": START, "np": np, "msgspec": msgspec}
    with child.serve(state, *FLAGS) as daemon, Client(daemon.address) as client:
        assert_kept(statuses(client), facts["statuses"])
        with Subscriber(daemon.address, results=False) as events:
            log = list(iter(lambda: events.poll(0.2), None))
        found = {"alerts": client.alerts(), "log": log, "settings": client.settings("wide")}
        found |= {"versions": client.versions("pump")}
        assert_kept(readings(msgspec.to_builtins(client.history("pump"))), readings(facts["history"]))
        for name, value in msgspec.to_builtins(found).items():
            assert_kept(value, facts[name], name)
        with sockets.connect(zmq.REQ, daemon.address, None) as script:
            script.send(
                msgpack.packb({"v": 1, "op": "publish", "key": "young", "x": {"a": 2.0}, "client": "script", "seq": 1})
            )
            assert msgpack.unpackb(script.recv())["seq"] == 1 and client.status("young").samples == 2
        exec(GO_ON, scope)
        (keys, alerts), (their_keys, their_alerts) = scope["go_on"](client, machines_of(client, facts)), facts["later"]
        assert_kept(keys, their_keys, changed=REFITTED | {"alerts", "probabilities"})
        assert [each[0]["probabilities"] for each in keys[1:]] == [each[0]["probabilities"] for each in their_keys[1:]]
        assert outline(alerts) == outline(their_alerts)
        labels = [each["label"] for each in alerts if each["key"] == "pump" and not each["provisional"]]
        assert labels == ["leak", "wear", None, "leak", "wear"]
    with closing(sqlite3.connect(state / "format-1" / "state.db")) as original:
        assert original.execute("PRAGMA user_version").fetchone() == (1,)


def outline(alerts):
    """The pump's alerts, without their names, some of which the release got wrong."""
    return [(each["opened_sample"] // 10, each["is_open"]) for each in alerts if each["key"] == "pump"]


def test_its_teachings_can_be_undone_and_its_versions_and_exports_used(made, state):
    with child.serve(state, *FLAGS) as daemon, Client(daemon.address) as client:

        def first_label():
            return [alert.label for alert in client.alerts("pump") if not alert.provisional][-1]

        assert (first_label(), sorted(client.undo(2).keys), first_label()) == ("wear", ["fan", "pump"], "waer")
        assert (client.undo(1).keys, first_label()) == (["pump"], None)
        assert client.label("new", key="pump", samples=(10, 19)).teaching == 4
        client.rollback("pump"), client.import_model("copy", made[1]["model"])
        assert [each.label for each in client.status("pump").teachings] == ["wear"]
        assert Machine(client, "copy", warm=False).fault(f3=-7).label == "leak"


def test_a_key_with_no_fit_is_fitted_from_its_evidence_and_goes_on_watching(made, state):
    """Which is how it will load under a monitor that cannot use this one's fit."""
    facts = made[1]
    with child.serve(state, *FLAGS):
        pass
    with closing(sqlite3.connect(state / "state.db")) as database, database:
        for row, data in database.execute("SELECT rowid, data FROM snapshots").fetchall():
            stored = snapshot.read(data)
            stored.model.monitor.fit = None
            database.execute("UPDATE snapshots SET data = ? WHERE rowid = ?", (snapshot.write(stored), row))
    with child.serve(state, *FLAGS) as daemon, Client(daemon.address) as client:
        pump, (alert,) = machines_of(client, facts)[0], client.status("pump").alerts
        assert not pump.run(200, f5=6) and client.status("pump").stage == "watching"
        assert [(each.id, each.acknowledged) for each in client.status("pump").alerts] == [(alert.id, True)]
        assert not pump.run(1000) and not client.status("pump").alerts
        assert [pump.fault(f3=-7).label, pump.fault(f1=6).label] == ["leak", "wear"]


def test_a_kill_at_each_step_of_the_migration_loses_nothing(made, tmp_path):
    code = """
import itertools, os, pathlib, sys
from grbf_service.store import connection, database
steps = itertools.count()
def dying(call):
    return lambda *given: os._exit(9) if next(steps) == int(sys.argv[2]) else call(*given)
pathlib.Path.rename = dying(pathlib.Path.rename)
connection.Connection.run_script = dying(connection.Connection.run_script)
connection.Connection.put = dying(connection.Connection.put)
database.Database(pathlib.Path(sys.argv[1]))
"""
    for step in range(20):
        state = shutil.copytree(made[0], tmp_path / f"state-{step}")
        if not subprocess.run([sys.executable, "-c", code, state, str(step)], check=False).returncode:
            break
        with child.serve(state, *FLAGS) as daemon, Client(daemon.address) as client:
            assert_kept(statuses(client), made[1]["statuses"])
        assert {path.name for path in state.rglob("*")} == {"lock", "state.db", "format-1"}
    assert 8 <= step < 19


def test_a_journalled_span_ends_and_a_teaching_that_no_key_has_is_passed(release, tmp_path):
    code = """
import sys, pathlib
from grbf_client import Client
from grbf_service.server import child
from plant import Machine
with child.serve(pathlib.Path(sys.argv[1])) as daemon, Client(daemon.address) as client:
    client.publish("a", {"f0": 0.0}, ts=0)
    for key in "ab":
        Machine(client, key), client.label("leak", key=key, samples=(5, 50))
    client.reanneal("b"), client.mute("a", "1h"), client.freeze("a", "1h"), daemon.process.kill()
"""
    release.run(code, tmp_path / "state")
    with child.serve(tmp_path / "state") as daemon, Client(daemon.address) as client:
        assert [client.undo().keys, client.undo().keys] == [[], ["a"]]
        pump = Machine(client, "a", warm=False)
        pump.sent = 2200
        for count, holds in ((3500, True), (200, False)):
            pump.run(count)
            assert client.status("a").is_muted == client.status("a").is_frozen == holds


def test_a_replays_folder_keeps_its_settings(release, tmp_path):
    pd.DataFrame(healthy(500), columns=names(8)).assign(time=START + np.arange(500)).to_csv(tmp_path / "pump.csv")
    arguments = "replay", tmp_path / "pump.csv", "--warm-up", "30d", "--state", tmp_path / "state"
    release.run("from grbf_service.cli import main; main()", *arguments)
    with child.serve(tmp_path / "state") as daemon, Client(daemon.address) as client:
        assert [client.settings(key).warm_up for key in ("pump", "new")] == ["30d", "7d"]


def test_released_sensors_and_subscribers_still_work(release, tmp_path):
    """Until the log has an alert of a new kind, for which the changelog has the upgrade step."""
    code = """
import sys
from grbf_client import Client, Subscriber
from plant import Machine
with Client(sys.argv[1]) as client, Subscriber(sys.argv[1], keys=sys.argv[2], results=False) as events:
    (alert,) = Machine(client, sys.argv[2]).run(50, f0=9)
    client.publish(sys.argv[2], {"f0": 1.0}), client.predict(sys.argv[2], {"f0": 1.0}), client.settings(sys.argv[2])
    print(next(event.id for event in events if not event.provisional), client.status(sys.argv[2]).samples)
"""
    with child.serve(tmp_path / "state", *FLAGS) as daemon, Client(daemon.address) as client:
        printed = release.run(code, daemon.address, "pump").decode()
        assert printed.split() == [client.alerts("pump")[0].id, "2251"]
