"""Memory for each key, delays at 10,000 keys, and start-up times."""

import itertools
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import psutil

import tables
import workloads
from grbf_client import Client
from grbf_service.server import child

FLEET = 10_000
ROUNDS = 4
FLAGS = "--warm-up", "2000", "--silent-after", "never"
INSPECT = """
from grbf_service import compiling
from grbf_stream.classifier import kernel as classifier
compiling.warm_up()
print(*classifier.run.inspect_asm().values())
"""


def run(folder):
    with tempfile.TemporaryDirectory() as name:
        parts = (part(Path(name)) for part in (_starts, _wide_key, _fits, _fleet))
        tables.show(["what", "measured"], itertools.chain.from_iterable(parts))


def _starts(scratch):
    command = [sys.executable, "-m", "grbf_service", "--help"]
    seconds = min(tables.seconds(lambda: subprocess.run(command, check=True, capture_output=True)) for _ in range(5))
    yield "`grbf --help`", f"{seconds:.2f} s"
    started = time.perf_counter()
    cold = os.environ | {"NUMBA_CACHE_DIR": str(scratch / "cache")}
    code = subprocess.run([sys.executable, "-c", INSPECT], env=cold, check=True, capture_output=True, text=True).stdout
    yield "the first compilation", f"{time.perf_counter() - started:.0f} s"
    arithmetic = Counter(re.findall(r"\tv?(?:fn?m(?:add|sub)\d+|mul|add|sub)([ps])[sd]\t", code))
    share = arithmetic["p"] / max(arithmetic.total(), 1)
    yield "vector instructions among the classifier's adds and multiplies (x86)", f"{share:.0%}"
    for _ in range(2):
        started = time.perf_counter()
        with child.serve(scratch / "empty"):
            seconds = time.perf_counter() - started
    yield "a daemon's start with a warm cache", f"{seconds:.1f} s"


def _resident(daemon):
    return psutil.Process(daemon.process.pid).memory_info().rss


def _wide_key(scratch):
    """The worst case: the classes come after the warm-up, and each becomes a state to watch."""
    rows, names, labels = workloads.stream(10_000, 256, 60)
    rows[2000:] += np.random.default_rng(1).normal(0, 2, (60, 256))[[int(label[1:]) for label in labels[2000:]]]
    labels[:2000], labels[-1] = [None] * 2000, None
    with child.serve(scratch / "wide", *FLAGS) as daemon, Client(daemon.address) as client:
        sizes = []
        for key in range(22):
            client.publish_many(f"wide-{key}", rows, names, labels)
            client.flush()
            sizes.append(_resident(daemon))
    yield "a labelled key of 256 features and 60 classes", f"{(sizes[-1] - sizes[1]) / 20 / 2**20:.1f} MiB"


def _fits(scratch):
    """One key is asked all the time, while another, of the most features allowed, is fitted."""
    rows, names, _ = workloads.stream(2600, 1024, 1)
    with (
        child.serve(scratch / "fits", *FLAGS) as daemon,
        Client(daemon.address) as client,
        Client(daemon.address, timeout=600) as other,
        ThreadPoolExecutor(1) as pool,
    ):

        def send(start, stop):
            for first in range(start, stop, 10):
                other.publish_many("wide", rows[first : first + 10], names)
                other.flush()

        def teach():
            other.label("fault", key="wide", samples=(2001, 2500))
            send(2500, 2600)

        client.publish("narrow", {"a": 1.0})
        for name, work in (("ends its warm-up", partial(send, 0, 2500)), ("is taught", teach)):
            busy, delays = pool.submit(work), []
            while not busy.done():
                delays.append(tables.seconds(lambda: client.predict("narrow", {"a": 1.0})))
                time.sleep(0.001)
            busy.result()
            yield f"another key's slowest answer, as one of 1,024 features {name}", f"{1000 * max(delays):.0f} ms"


def _fleet(scratch):
    rows, names, _ = workloads.stream(2000, 16, 10)
    x = dict(zip(names, rows[0].tolist(), strict=True))
    with child.serve(scratch / "fleet", *FLAGS) as daemon, Client(daemon.address, timeout=600) as client:
        empty = _resident(daemon)
        for name, part in (("a new key", rows[:1]), ("a full unlabelled key", rows[1:])):
            for key in range(FLEET):
                client.publish_many(f"pump-{key}", part, names)
            client.flush()
            yield f"{name} of 16 features", f"{(_resident(daemon) - empty) / FLEET / 1024:.0f} KiB"
        yield f"the daemon with {FLEET:,} such keys", f"{_resident(daemon) / 2**30:.2f} GiB"
        scraper = threading.Thread(target=lambda: [daemon.get("/metrics") for _ in range(10)])
        delays = []
        scraper.start()
        while scraper.is_alive():
            delays.append(tables.seconds(lambda: client.predict("pump-0", x)))
        yield "the slowest answer during ten scrapes", f"{1000 * max(delays):.0f} ms"
        calls = lambda: client.predict("pump-0", x), lambda: (client.publish("pump-0", x), client.flush())
        rounds = [_during_snapshots(daemon, client, rows, names, calls) for _ in range(ROUNDS)]
        (answers, _), (acknowledgements, syncs) = np.transpose(rounds, (1, 2, 0))
        for name, delays in (
            (f"the slowest answer in each of {ROUNDS} rounds of snapshots", answers),
            ("the slowest acknowledgement in each", acknowledgements),
            ("the slowest sync of an unrelated file, at the same time", syncs),
        ):
            yield name, ", ".join(f"{1000 * delay:.0f}" for delay in delays) + " ms"


def _during_snapshots(daemon, client, rows, names, calls):
    """Feed every key until the journal's size falls, which is when a round begins, and then time each call."""

    def journal():
        return float(re.search(r"^grbf_journal_bytes (.*)", daemon.get("/metrics")[1], re.MULTILINE)[1])

    before, key = journal(), 0
    while (now := journal()) >= before:
        for key in range(key, key + 500):  # noqa: B020
            client.publish_many(f"pump-{key % FLEET}", rows[:500], names)
        client.flush()
        before = now
    with tempfile.TemporaryFile(dir=daemon.log.parent) as file, ThreadPoolExecutor(2) as pool:

        def sync():
            os.pwrite(file.fileno(), b"x", 0)
            os.fsync(file.fileno())

        return [list(pool.map(_slowest, (call, sync), (0, 0.005))) for call in calls]


def _slowest(call, pause):
    deadline, delays = time.monotonic() + 4, []
    while time.monotonic() < deadline:
        delays.append(tables.seconds(call))
        time.sleep(pause)
    return max(delays)
