"""The Spark job on two executors, beside two `grbf replay` processes: 100 unlabelled keys of 16 features."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import tables
import workloads

sys.path.append(str(Path(__file__).parent.parent / "tests"))

import local_cluster

KEYS, BATCH, BATCHES = 100, 1_000_000, 3


def run(folder):
    rows, names, _ = workloads.stream(BATCH, 16, 10)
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
