"""The same answers as `grbf replay`, from a real cluster."""

import contextlib
import json
import os
import re
import struct
import time
import urllib.request

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import local_cluster
from grbf_service.server import child
from grbf_wire.settings import Settings
from plant import START, Machine, eventually, grbf, healthy, names

KEYS, FILES = 4, 8
COMPARED = ["key", "sample", "label", "log_likelihood", "novelty", "alert"]

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module", autouse=True)
def spark_is_there(program):
    program("java", "a Java runtime (default-jre-headless)")
    program("spark-submit", "the extra `spark` (uv run --extra spark pytest)")


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, full):
    """Samples in the order of time, and what `grbf replay` makes of them."""
    count, folder, parts = 40_000 if full else 4000, tmp_path_factory.mktemp("fleet"), []
    for number in range(KEYS):
        rows = healthy(count, number)
        rows[count // 2 - 100 : count // 2 + 700, number] += 6
        labels = np.where((np.arange(count) % 7 == 0) & (number == 0), np.where(rows[:, 5] > 0, "up", "down"), None)
        parts.append(
            pd.DataFrame(rows, columns=names(8)).assign(
                key=f"pump/{number}", time=START + np.arange(count), label=labels
            )
        )
    samples = pd.concat(parts).sort_values("time", ignore_index=True).astype({"label": "str"})
    samples.to_parquet(folder / "all.parquet")
    printed = grbf("replay", folder / "all.parquet", "--warm-up", 1000, "--out", folder / "out.csv")
    replayed = pd.read_csv(folder / "out.csv")
    return (
        samples,
        tidy(replayed),
        sorted(line.partition("  alert ")[2] for line in printed.splitlines() if "  alert " in line),
    )


def tidy(results):
    found = results[COMPARED].astype({"sample": int, "alert": bool, "label": object}).fillna({"label": ""})
    return found.sort_values(["key", "sample"], ignore_index=True)


def assert_same_alerts(events, printed):
    assert len(events) == len(printed) >= 2 * KEYS
    for event in events:
        start = f"{event['id']} {event['event']}"
        assert any(
            line.startswith(start) and (event["event"] == "closed" or line.endswith(event["message"]))
            for line in printed
        )


def committed(out):
    """The sink's rows. Only the files that its log names count: a task that was killed leaves others."""
    logs = [path.read_text().splitlines()[1:] for path in (out / "rows" / "_spark_metadata").glob("[0-9]*")]
    paths = {json.loads(line)["path"].removeprefix("file://") for lines in logs for line in lines}
    frames = [
        pd.read_parquet(path, partitioning=None).assign(output=path.split("output=")[1].split("/")[0]) for path in paths
    ]
    return pd.concat(frames) if frames else pd.DataFrame({"output": []})


def formats_in(checkpoint):
    """Of the states in the first LZ4 block of each file that Spark has finished."""
    found = set()
    for path in (checkpoint / "state").rglob("[0-9]*.delta"):
        data = path.read_bytes()
        token, packed, size = struct.unpack_from("<BII", data, 8)
        block = data[21 : 21 + packed]
        block = pa.decompress(block, size, "lz4_raw", asbytes=True) if token & 0x20 else block
        found |= {number[0] for number in re.findall(rb"GRBF(.)\0\0\0", block)}
    return found


@pytest.mark.parametrize("begun_by", ["this version", "the release"])
def test_a_stream_out_of_order_through_kills_and_a_restart(fleet, tmp_path, begun_by, request):
    samples, replayed, printed = fleet
    source, out, port = tmp_path / "in", tmp_path / "out", child.free_ports(1)
    source.mkdir()
    length = len(samples) // KEYS // FILES
    files = [
        part.sample(frac=1, random_state=0).assign(flush=False)
        for _, part in samples.groupby((samples.time - START) // length)
    ]
    odd = files[0].iloc[:4].assign(key=[None, "pump/1", "pump/1", "pump/2"], time=[START, np.nan, 4.1e9, START + 0.5])
    flush = files[0].drop_duplicates("key").assign(flush=True)
    arguments = (
        source,
        out,
        "--warm-up",
        1000,
        "--lateness",
        f"{2 * length}s",
        "--files-per-batch",
        1,
        "--metrics-port",
        port,
    )

    def arrive(*places):
        for place, frame in places:
            frame.astype({"key": "str"}).to_parquet(tmp_path / "part", index=False)
            (tmp_path / "part").rename(source / f"{place}.parquet")
            time.sleep(0.02)

    def wait_for(count):
        eventually(lambda: job.poll() is not None or (committed(out).output == "result").sum() >= count, 400)
        assert job.poll() is None, (tmp_path / "log").read_text()[-6000:]

    def metrics():
        with (
            contextlib.suppress(OSError),
            urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics", timeout=5) as page,
        ):
            return page.read().decode()

    arrive(*((place, files[place]) for place in (1, 0, 3, 2, 5, 4)))
    first = {}
    if begun_by == "the release":
        release = request.getfixturevalue("release")
        first = {"script": release.folder / "deploy" / "spark" / "job.py", "PYTHONPATH": release.path}
    with local_cluster.submit(tmp_path / "log", *arguments, **first) as job:
        wait_for(1)
        executors = local_cluster.executors(job)
        assert len(executors) == 2
        executors[0].kill()
        wait_for(4 * length * KEYS)
    assert formats_in(out / "checkpoint") == {1 if begun_by == "the release" else 2}
    arrive((7, files[7]), (6, files[6]), (8, odd), (9, flush))
    os.utime(source / "8.parquet", (time.time() - 30 * 86400,) * 2)  # as a copy from an archive may be
    with local_cluster.submit(tmp_path / "log", *arguments) as job:
        wait_for(len(samples))
        eventually(lambda: "grbf_cluster_rejects_total 4.0" in (metrics() or ""))
    rows = committed(out)
    results, alerts = (
        tidy(rows[rows.output == "result"]),
        [json.loads(text) for text in rows[rows.output == "alert"].json],
    )
    if begun_by == "the release":  # whose monitor has been fitted again, so that only the classifier is the same
        scores = ["log_likelihood", "novelty", "alert"]
        pd.testing.assert_frame_equal(results.drop(columns=scores), replayed.drop(columns=scores), check_exact=True)
        assert results.alert[replayed.alert > 0].mean() > 0.8 and results.alert[replayed.alert == 0].mean() < 0.03
    else:
        pd.testing.assert_frame_equal(results, replayed, check_exact=True)
        assert_same_alerts(alerts, printed)
    assert sorted(cause[:16] for cause in rows[rows.output == "reject"].cause) == [
        "late: later rows",
        "the key must hav",
        "the time is in t",
        "the time is miss",
    ]
    assert (rows.output == "model").sum() == KEYS


def test_history_and_models_both_ways(fleet, tmp_path, client, key, monkeypatch):
    from pyspark.sql import SparkSession

    from grbf_service import cluster

    for name, value in local_cluster.environment().items():
        monkeypatch.setenv(name, value)
    samples, replayed, printed = fleet
    samples.sample(frac=1, random_state=0).assign(
        time=lambda rows: pd.to_datetime(rows.time, unit="s", utc=True).dt.as_unit("us")
    ).to_parquet(tmp_path / "all")
    with SparkSession.builder.config(map=local_cluster.OPTIONS).getOrCreate() as spark:
        history = spark.read.parquet(str(tmp_path / "all"))
        watched = cluster.Watched(cluster.watch(history, [("*", Settings(warm_up=1000))]).everything.cache())
        pd.testing.assert_frame_equal(tidy(watched.results.toPandas()), replayed, check_exact=True)
        assert_same_alerts([row.asDict() for row in watched.alerts.collect()], printed)
        cluster.save_models(watched, tmp_path / "models")
        client.import_model(key, (tmp_path / "models" / "pump%2F1.grbf").read_bytes())
        pump = Machine(client, key, seed=1, warm=False)
        assert not pump.run(300)
        client.label("leak", alert=pump.fault(f7=7).id)
        (tmp_path / "models" / "fan.grbf").write_bytes(client.export_model(key))
        faulty = pd.DataFrame(pump.rows[:50] + 7 * np.eye(8)[7], columns=names(8)).assign(
            key="fan", time=START + np.arange(50)
        )
        found = cluster.watch(spark.createDataFrame(faulty), models=tmp_path / "models").alerts.collect()
        assert found[-1].label == "leak"


@pytest.mark.parametrize("has_watermark", [False, True])
def test_no_row_is_dropped_behind_a_watermark(fleet, tmp_path, monkeypatch, has_watermark):
    """Behind the input's own; or behind the one of a checkpoint, when the driver's clock has stepped back a day."""
    from pyspark.sql import SparkSession, functions

    from grbf_service import cluster

    for name, value in local_cluster.environment().items():
        monkeypatch.setenv(name, value)
    source, out = tmp_path / "in", tmp_path / "out"
    source.mkdir()
    with SparkSession.builder.config(map=local_cluster.OPTIONS | {"spark.master": "local[2]"}).getOrCreate() as spark:

        def run(*files):
            for key, first in files:
                rows = pd.DataFrame(healthy(100), columns=names(8)).assign(key=key, time=START + first + np.arange(100))
                rows.assign(flush=np.arange(100) == 99).to_parquet(source / f"{key}-{first}.parquet"), time.sleep(0.05)
            reader = spark.readStream.schema(spark.read.parquet(str(source)).schema).option("maxFilesPerTrigger", 1)
            samples = reader.parquet(str(source)).withColumn("time", functions.timestamp_seconds("time"))
            samples = samples.withWatermark("time", "1 second") if has_watermark else samples
            writer = cluster.watch(samples).everything.writeStream.partitionBy("output").trigger(availableNow=True)
            writer.start(str(out / "rows"), "parquet", checkpointLocation=str(out / "checkpoint")).awaitTermination()

        run(("a", 9000), ("a", 9100))
        for path in [*(out / "checkpoint").glob("offsets/[0-9]*"), *(out / "checkpoint").glob("commits/[0-9]*")]:
            later = re.sub(
                r'(WatermarkMs":)(\d+)', lambda found: found[1] + str(int(found[2]) + 86_400_000), path.read_text()
            )
            path.write_text(later), path.with_name(f".{path.name}.crc").unlink(missing_ok=True)
        run(("b", 0), ("b", 100))
    assert committed(out).query("output == 'result'").key.value_counts().to_dict() == {"a": 198, "b": 198}
