"""The Spark job on two executors, beside two `grbf replay` processes: 100 unlabelled keys of 16 features."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import tables
import workloads
from grbf_service.cluster.worker import Held, Plan, Worker
from grbf_wire.settings import Settings

sys.path.append(str(Path(__file__).parent.parent / "tests"))

import local_cluster

KEYS, BATCH, BATCHES = 100, 1_000_000, 3


def _cost_of_a_key(rows, names):
    plan = Plan(names, [("*", Settings(warm_up=2000))], 0.0, None)
    frame = pd.DataFrame(rows[:5000], columns=plan.columns).assign(flush=False, arrival=2e9, label=None)

    def micro_batch(held, part, start):
        worker = Worker(plan, "key", held)
        list(worker.hold(part.assign(seconds=start + np.arange(len(part))))), list(worker.release(0.0))
        return worker.held()

    held = micro_batch(Held(), frame, 0.0)
    seconds = tables.seconds(lambda: [micro_batch(held, frame[:1], 1e4) for _ in range(100)]) / 100
    print(f"A full key's state is {len(held.model) >> 10} KiB, and costs {1000 * seconds:.1f} ms a micro-batch.")


def run(folder):
    rows, names, _ = workloads.stream(BATCH, 16, 10)
    _cost_of_a_key(rows, names)
    numbers = np.arange(BATCH)
    frame = pd.DataFrame(rows, columns=names).assign(key=[f"pump-{number % KEYS}" for number in numbers])
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "in").mkdir()
        for batch in range(BATCHES):
            frame.assign(time=1.7e9 + (batch * BATCH + numbers) // KEYS).to_parquet(scratch / "in" / f"{batch}.parquet")
        flags = "--once", "--files-per-batch", 1, "--lateness", "0s"
        with local_cluster.submit(scratch / "log", scratch / "in", scratch / "out", *flags) as job:
            assert job.wait() == 0, (scratch / "log").read_text()[-3000:]
        commits = [
            (scratch / "out" / "checkpoint" / "commits" / str(batch)).stat().st_mtime for batch in range(BATCHES)
        ]
        ours = BATCH / np.diff(commits).mean()
        command = [sys.executable, "-m", "grbf_service", "replay", *sorted((scratch / "in").iterdir())]

        def two_replays():
            for process in [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2)]:
                assert process.wait() == 0

        theirs = 2 * BATCH * BATCHES / tables.seconds(two_replays)
    print(
        f"Spark: {ours:,.0f} samples/s after its first batch. Two replays: {theirs:,.0f}/s. Ratio {ours / theirs:.2f}."
    )
