"""The daemon and `grbf replay` beside their peers."""

import itertools
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pandas as pd
import psutil
from vowpalwabbit import Workspace

import tables
import workloads
from grbf_client import Client
from grbf_service.server import child

BATCH_ROWS = 1_000_000


def _vowpal_wabbit(scratch, rows, names, labels):
    path, numbers = scratch / "rows.vw", pd.factorize(np.array(labels))[0] + 1
    with path.open("w") as file:
        for row, number in zip(rows.tolist(), numbers, strict=False):
            file.write(f"{number} | " + " ".join(map("{}:{}".format, names, row, strict=False)) + "\n")
    return len(rows) / tables.median_seconds(lambda: Workspace(f"--oaa {numbers.max()} -d {path} --quiet").finish())


def measure(scratch):
    rows, names, labels = workloads.stream(BATCH_ROWS, 16, 10)
    wabbit, rates = _vowpal_wabbit(scratch, rows[:300_000], names, labels), {}
    xs = [dict(zip(names, row, strict=True)) for row in rows[:200_000].tolist()]
    with child.serve(scratch / "batches") as daemon, Client(daemon.address) as client:
        keys = map(str, itertools.count())
        for name, given in (("labelled", labels), ("unlabelled", None)):

            def send(given=given):
                client.publish_many(next(keys), rows, names, given)
                client.flush()

            rates[name] = len(rows) / tables.median_seconds(send)
            yield tables.race(f"daemon, {name} batches, D = 16", rates[name], wabbit, "Vowpal Wabbit")
        yield tables.race(
            "the labelled ones among 50 keys", _fleet_rate(client, rows, names, labels), wabbit, "Vowpal Wabbit"
        )
        yield _round_trips(client, "0", xs[0])
    for count in (1000, 10_000):
        yield from _singles(scratch, xs, count)
    for name, extra in (("labelled", {"label": labels}), ("unlabelled", {})):
        pd.DataFrame(rows, columns=names).assign(**extra).to_csv(scratch / "rows.csv", index=False)
        command = [sys.executable, "-m", "grbf_service", "replay", scratch / "rows.csv"]
        seconds = tables.median_seconds(partial(subprocess.run, command, check=True, capture_output=True))
        yield tables.race(f"replay, a million {name} rows, start included", len(rows) / seconds, rates[name], "daemon")
    yield _long_replay(scratch, rates["unlabelled"])


def _fleet_rate(client, rows, names, labels):
    def send():
        for number, start in enumerate(range(0, len(rows), 4000)):
            client.publish_many(f"fleet-{number % 50}", rows[start : start + 4000], names, labels[start : start + 4000])
        client.flush()

    return len(rows) / tables.median_seconds(send)


def _round_trips(client, key, x):
    ours = np.quantile(workloads.round_trips(lambda: client.predict(key, x), 20_000), 0.99)
    echo = np.quantile(workloads.bare_round_trips({"key": key, "x": x}, 20_000), 0.99)
    name = "predict, 99th percentile (lower is better)"
    return [name, f"{1e6 * ours:.0f} µs", f"{1e6 * echo:.0f} µs echo", f"{ours / echo:.2f}"]


def _singles(scratch, xs, keys):
    bare = np.median([workloads.bare_receive_rate({"key": "pump-1", "x": xs[0]}) for _ in range(3)])
    with child.serve(scratch / f"singles-{keys}") as daemon, Client(daemon.address) as client:

        def send():
            for i, x in enumerate(xs):
                client.publish(f"pump-{i % keys}", x)
            client.flush()

        name, new = f"daemon, one sample a message, {keys:,} keys", len(xs) / tables.seconds(send)
        yield tables.race(name, len(xs) / tables.median_seconds(send), bare, "bare loop")
        yield tables.race("the same while the keys are made", new, bare, "bare loop")


def _long_replay(scratch, daemon_rate):
    """The million unlabelled rows, and ten times as many, for the peak memory of each."""
    header, body = (scratch / "rows.csv").read_bytes().split(b"\n", 1)
    with (scratch / "long.csv").open("wb") as file:
        file.writelines([header, b"\n", *[body] * 10])
    peaks = []
    for name in ("rows.csv", "long.csv"):
        started, peak = time.perf_counter(), 0
        command = [sys.executable, "-m", "grbf_service", "replay", scratch / name]
        with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                peak = max(peak, process.memory_info().rss)
                time.sleep(0.05)
        assert process.returncode == 0
        peaks.append(peak >> 20)
    name = f"replay, ten million unlabelled rows, in {peaks[1]} MiB (one million: {peaks[0]} MiB)"
    return tables.race(name, 10 * BATCH_ROWS / (time.perf_counter() - started), daemon_rate, "daemon")
