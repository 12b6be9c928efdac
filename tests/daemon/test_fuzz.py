"""Seeded mutations of real requests and stored models. With `--full`, each runs for ten minutes under a memory cap."""

import copy
import itertools
import math
import random
import resource
import shutil
import struct
import time
from collections import Counter
from contextlib import closing, suppress

import msgspec
import pytest

from grbf_service.api.api import Api
from grbf_service.config import SettingsBook
from grbf_service.engine import envelope, messages, snapshot
from grbf_service.engine.engine import Engine
from grbf_service.engine.status import status_of
from grbf_service.errors import EXPECTED, ServiceError
from grbf_service.server.dispatcher import Dispatcher, Peer, Unfinished
from grbf_service.store.database import Database
from grbf_service.store.durable import DurableEngine
from grbf_service.store.history import Retention
from grbf_service.store.maintenance import Maintenance
from grbf_wire.replies import Refusal
from grbf_wire.settings import Settings
from plant import healthy, names

ODD = [
    None,
    True,
    0,
    1,
    -1,
    3,
    17,
    4096,
    2**31,
    2**63 - 1,
    -(2**63),
    2**64 - 1,
    0.5,
    -1e308,
    1e308,
    5e-324,
    math.nan,
    math.inf,
]
ODD += [
    "",
    "*",
    "[",
    "\0",
    "a",
    "1s",
    "9" * 15 + "w",
    "x" * 300,
    b"",
    bytes(8),
    b"\xff" * 16,
    [],
    [[]],
    [None],
    {},
    {"a": {}},
]
REQUESTS = [
    {"op": "publish", "key": "a", "x": {"f0": 1.0, "f1": None}, "label": "l", "ts": 5.0},
    {
        "op": "batch",
        "key": "b",
        "features": ["f0", "f1"],
        "rows": [[1.0, 2], [3, 4]],
        "labels": [1, None],
        "ts": [1, 2],
    },
    {"op": "batch", "key": "a", "features": ["f0", "f1"], "rows": healthy(20, features=2).tobytes(), "backfill": True},
    {"op": "predict", "key": "a", "x": {"f0": 1.0}},
    {"op": "teach", "key": "a", "label": "l", "normal": False, "first": 3, "last": 900, "also": "*"},
    {"op": "undo", "teaching": None},
    {"op": "acknowledge", "alert": "a@1"},
    *(
        {"op": "control", "action": action, "keys": "a", "span": "1s"}
        for action in ("mute", "freeze", "end-warm-up", "rollback", "save")
    ),
    {
        "op": "configure",
        "keys": "a",
        "settings": {"warm_up": 20, "false_alerts": "1/day", "running": "f0 > -9", "settle": 1},
    },
    {
        "op": "configure",
        "keys": "*",
        "settings": {"features": {"f0": {"min_change": 0.1, "context": False, "direction": "up"}}},
    },
    {"op": "import", "key": "c", "source": "a"},
    {"op": "upload", "name": "u", "start": 0, "data": b"GRBF"},
    {"op": "import", "key": "c", "upload": "u"},
    {"op": "control", "action": "delete", "keys": "b"},
    {"op": "batch", "key": "a", "features": ["f0", "f1"], "rows": [[1.0, 2], [3, 4]], "ts": [1, 2], "source": "s"},
    {"op": "relay", "source": "s", "holder": "h", "claim": True, "note": b"n"},
    {
        "op": "relay",
        "source": "s",
        "holder": "h",
        "deliveries": [[[["r", "f0", 1.0]], 5.0, True, b"r", True], [[["r", "f1", 2.0]], 9.0, False, b"", False, True]],
        "interval": 2.0,
        "max_age": 60.0,
        "listened": 1.0,
        "is_last": True,
    },
    {"op": "status", "keys": "*", "limit": 5, "skip": 0},
    {"op": "log", "after": 0},
    {"op": "history", "key": "a"},
    {"op": "sync", "of": "a", "after": 0},
]


@pytest.fixture
def rounds(full):
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    if full:
        resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, limits[1]))
    deadline = time.monotonic() + 600
    yield lambda quick: itertools.takewhile(
        lambda n: time.monotonic() < deadline if full else n < quick, itertools.count()
    )
    resource.setrlimit(resource.RLIMIT_DATA, limits)


def mutated_bytes(data, chance):
    place = chance.randrange(len(data) + 1)
    word = struct.pack(chance.choice(["<d", "<f"]), chance.choice([math.nan, math.inf, -1.0, 1e30, 0.0, 5000.0]))
    aligned = place // len(word) * len(word)
    return chance.choice([
        data[:place] + chance.randbytes(1) + data[place + 1 :],
        (data[:aligned] + word + data[aligned + len(word) :])[: len(data)],
        data[:place] + data[place + chance.randrange(1, 9) :],
    ])  # fmt: skip


def mutated(value, chance):
    """`value` with one thing somewhere inside it changed."""
    if isinstance(value, dict | list) and value and chance.random() < 0.97:
        value, place = copy.copy(value), chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[place] = mutated(value[place], chance)
        return value
    return mutated_bytes(value, chance) if isinstance(value, bytes) and chance.random() < 0.9 else chance.choice(ODD)


@pytest.mark.timeout(900)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_requests(tmp_path, rounds):
    chance, causes = random.Random(0), Counter()
    for count in rounds(6):
        with closing(Database(tmp_path / "state")) as database:
            engine = DurableEngine(database, SettingsBook([("*", Settings(warm_up=30))]), Retention())
            dispatcher = Dispatcher(Api(engine), causes)
            for _ in range(600):
                request = chance.choice(REQUESTS) | {"v": 1}
                data = msgspec.msgpack.encode(mutated(request, chance) if chance.random() < 0.6 else request)
                data = mutated_bytes(data, chance) if chance.random() < 0.2 else data
                for key in list(engine.keys):
                    engine.prepare(key)
                engine.commit()
                position = engine.journal.position
                dispatcher.receive((b"peer",), Peer("", is_operator=True), data, 100.0)
                while dispatcher.waiting.is_open:
                    dispatcher.resume(math.inf), time.sleep(0.001)
                ((_, reply),) = dispatcher.finish()
                events = engine.commit()
                with suppress(ServiceError):
                    reply = reply.read(database) if isinstance(reply, Unfinished) else reply
                    msgspec.msgpack.encode([reply, events])
                dispatcher.clear()
                if isinstance(reply, Refusal):
                    assert reply.cause != "internal", (count, data, reply)
                    assert engine.journal.position == position, (count, data, reply)
            models = {key: snapshot.dump(stream) for key, stream in engine.streams.items()}
            recovered = DurableEngine(database, engine.book, Retention())
            assert {key: snapshot.dump(recovered.find(key)) for key in models} == models
            Maintenance(engine).finish()
        shutil.rmtree(tmp_path / "state")
    print(f"{600 * (count + 1):,} requests: {dict(causes)}")
    assert causes["malformed"] and causes["invalid"]


@pytest.mark.timeout(900)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("rule", ["moments", "published"])
def test_stored_models(rounds, rule):
    engine, rows, chance = (
        Engine(SettingsBook([("*", Settings(warm_up=100, rule=rule))])),
        healthy(200, features=3),
        random.Random(0),
    )
    learn = messages.Samples("key", names(3), rows.tobytes(), None, ["a", None, "b", None] * 50)
    engine.prepare("key"), engine.apply(learn)
    engine.apply(messages.Teach("key", 1, "fault", True, names(3), (rows + 9).tobytes()))
    good, outcomes = snapshot.dump(engine.streams["key"]), Counter()
    body = msgspec.msgpack.decode(envelope.unseal(good)[1])
    for _ in rounds(700):
        with pytest.raises(EXPECTED):
            snapshot.load("key", good[:-1] if (damaged := mutated_bytes(good, chance)) == good else damaged)
        # With its checksum put right, a changed model must be refused, or be safe to run.
        try:
            stream = snapshot.load(
                "key", envelope.seal(msgspec.msgpack.encode(body | {"model": mutated(body["model"], chance)}))
            )
        except EXPECTED:
            outcomes["refused"] += 1
            continue
        try:
            stream.take(learn, []), stream.predict({"f0": 1.0}), status_of(stream)
            outcomes["ran"] += 1
        except ArithmeticError, LookupError, ValueError:
            outcomes["raised"] += 1  # the daemon refuses the request, and reads the key back
    print(dict(outcomes))
    assert outcomes["refused"] and outcomes["ran"] > 10 * outcomes["raised"]
