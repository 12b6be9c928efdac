"""A soak of 50 million samples with keys that come and go, a recovery, and then the crash and fuzz tests in full."""

import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

import tables
import workloads
from grbf_client import Client
from grbf_service.server import child

SAMPLES, STEPS, LIVE_KEYS, BATCH = 50_000_000, 10, 200, 500
FLAGS = "--warm-up", "2000", "--history-mb", "256", "--silent-after", "never"


def run(folder):
    soak()
    tests = Path(__file__).parent.parent / "tests"
    chosen = "daemon/test_crashes.py", "mqtt/test_bridge.py::test_kills_and_stops_lose_nothing_and_repeat_nothing"
    sys.exit(pytest.main([*(str(tests / name) for name in (*chosen, "daemon/test_fuzz.py")), "--full", "-q", "-s"]))


def soak():
    """Each round feeds every live key, deletes the oldest and starts a new one."""
    rows, names, _ = workloads.stream(20_000, 16, 10)
    rounds, table = SAMPLES // LIVE_KEYS // BATCH, []
    with tempfile.TemporaryDirectory() as name:
        state = Path(name) / "state"
        with child.serve(state, *FLAGS) as daemon, Client(daemon.address) as client:
            for oldest in range(rounds):
                for key in range(oldest, oldest + LIVE_KEYS):
                    client.publish_many(f"pump-{key}", rows[oldest * BATCH % len(rows) :][:BATCH], names)
                client.delete(f"pump-{oldest}")
                if (oldest + 1) % (rounds // STEPS) == 0:
                    memory = psutil.Process(daemon.process.pid).memory_info().rss
                    disk = sum(path.stat().st_size for path in state.iterdir())
                    table.append([f"{(oldest + 1) * LIVE_KEYS * BATCH:,}", memory >> 20, disk >> 20])
            daemon.process.kill()
        tables.show(["samples", "memory (MiB)", "disk (MiB)"], table)
        started = time.perf_counter()
        with child.serve(state, *FLAGS):
            print(f"After kill -9 the daemon was ready again in {time.perf_counter() - started:.1f} s.", flush=True)
