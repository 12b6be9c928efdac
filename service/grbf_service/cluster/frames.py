"""From a DataFrame of samples to DataFrames of results, alerts, rejects and models."""

import contextlib
import functools
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import NumericType

from grbf_service import config
from grbf_service.cluster.worker import OUTPUT, Held, Plan, Worker, model_path
from grbf_service.engine import envelope
from grbf_service.errors import ServiceError
from grbf_service.private import write_private
from grbf_wire.basics import LATEST_TIME, MOST_FEATURES
from grbf_wire.settings import Settings

TOTALS = ("result", "alert", "reject")
LEAST_WAIT = 600.0  # seconds of the cluster's clock before a quiet key's waiting rows are let through

CENTURY = "36500 days"

_NO_FEATURE = re.compile(r"key|time|label|flush|__index_level_\d+__")  # the last is how pandas stores row numbers
_SCHEMA = ", ".join(f"{name} {kind}" for name, kind in OUTPUT.items())
_ALERT = (
    "id string, event string, kind string, severity string, message string, is_open boolean, opened_sample long,"
    " provisional boolean, label string, confidence double, first string, standing boolean, findings array<struct<"
    "feature: string, value: double, low: double, high: double, is_average: boolean, measure: string>>"
)


class Watched(NamedTuple):
    """Each query on a stream has its own state, so write `everything` once, and wrap it again to read it."""

    everything: DataFrame

    @property
    def results(self) -> DataFrame:
        """A row for each sample."""
        return self._only(
            "result", "sample", "time", "label", "confidence", "log_likelihood", "novelty", "alert", "standing"
        )

    @property
    def alerts(self) -> DataFrame:
        """A row for each event of an alert."""
        events = self._only("alert", "sample", "time", sql.from_json("json", _ALERT).alias("alert"))
        return events.select("key", "sample", "time", "alert.*")

    @property
    def rejects(self) -> DataFrame:
        """The rows that were not learned, each with its cause."""
        return self._only("reject", "time", "label", "cause", sql.col("json").alias("features"))

    @property
    def models(self) -> DataFrame:
        """The keys' models, as of a flush or the end of a static frame."""
        return self._only("model", "sample", "model")

    def _only(self, output: str, *columns: str | Column) -> DataFrame:
        return self.everything.where(sql.col("output") == output).select("key", *columns)


def watch(
    samples: DataFrame,
    settings: Iterable[tuple[str, Settings]] = (),
    lateness: str = "10m",
    models: Path | None = None,
) -> Watched:
    """Run the engine on a DataFrame.

    Parameters
    ----------
    samples
        Streaming or static, with the columns `key` and `time` (a timestamp, or seconds since 1970), and perhaps
        `label` and `flush`. Every other column is a feature.
    settings
        Patterns of keys, each with its settings. Later ones win.
    lateness
        How far out of order a key's rows may come, as a span such as `"10m"`.
    models
        A folder of models to start keys from.
    """
    features = [name for name in samples.columns if not _NO_FEATURE.fullmatch(name)]
    if not {"key", "time"} <= set(samples.columns) or not 0 < len(features) <= MOST_FEATURES:
        raise ServiceError(f"the samples need the columns key and time, and 1 to {MOST_FEATURES} features")
    plan = Plan(features, list(settings), config.seconds(lateness), models)
    config.SettingsBook(plan.settings)
    if any(layer.fleet_false_alerts for _, layer in plan.settings):
        raise ServiceError("no executor knows the fleet's size: give each key's share as false_alerts")
    rows = _normalised(samples, plan)
    if samples.isStreaming:
        has_watermark = _has_watermark(samples)
        keyed = _never_late(rows, has_watermark).groupBy("key")
        work = functools.partial(_micro_batch, plan, has_watermark)
        found = keyed.applyInPandasWithState(work, _SCHEMA, "held binary", "append", "EventTimeTimeout")
        counts = [sql.count_if(sql.col("output") == name).alias(name) for name in TOTALS]
        found = found.observe("grbf", *counts)
    else:
        ordered = rows.repartition("key").sortWithinPartitions("key", "seconds")
        found = ordered.mapInPandas(functools.partial(_partition, plan), _SCHEMA)
    time = sql.when(sql.abs("seconds") < LATEST_TIME, sql.timestamp_seconds("seconds"))
    return Watched(found.withColumn("time", time).drop("seconds"))


def save_models(watched: Watched, folder: Path) -> None:
    """Write each key's latest model in the static frame `watched` to `folder`, for `grbf import` or `watch`."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for row in watched.models.groupBy("key").agg(sql.max_by("model", "sample").alias("model")).toLocalIterator():
        write_private(model_path(folder, row.key), row.model, may_replace=True)


def _normalised(samples: DataFrame, plan: Plan) -> DataFrame:
    def column(name: str, kind: str) -> Column:
        found = sql.col("`" + name.replace("`", "``") + "`") if name in samples.columns else sql.lit(None)
        return found.try_cast(kind)

    is_seconds = isinstance(samples.schema["time"].dataType, NumericType)
    return samples.select(
        sql.coalesce(column("key", "string"), sql.lit("")).alias("key"),
        column("time", "double" if is_seconds else "timestamp").cast("double").alias("seconds"),
        column("label", "string").alias("label"),
        sql.coalesce(column("flush", "boolean"), sql.lit(False)).alias("flush"),
        sql.current_timestamp().cast("double").alias("arrival"),
        *(column(name, "double").alias(alias) for name, alias in zip(plan.features, plan.columns, strict=True)),
    )


def _has_watermark(samples: DataFrame) -> bool:
    with contextlib.redirect_stdout(io.StringIO()) as plan:
        samples.explain("extended")
    return bool(re.search(r"^[ :|+-]*~?'?(Unresolved)?EventTimeWatermark ", plan.getvalue(), re.MULTILINE))


def _never_late(rows: DataFrame, has_watermark: bool) -> DataFrame:
    """Timeouts need a watermark, and Spark drops rows behind one without a word. So each row is a century ahead of it.

    A query may define only one watermark. If the input has none, it is the driver's clock.
    """
    ahead = sql.current_timestamp() + sql.expr(f"INTERVAL {CENTURY}")
    if has_watermark:
        return rows.select("*", ahead.alias("arrived", metadata={"spark.watermarkDelayMs": 0}))
    return rows.withColumn("arrived", ahead).withWatermark("arrived", CENTURY)


def _micro_batch(
    plan: Plan, has_watermark: bool, group: tuple[str], chunks: Iterator[pd.DataFrame], state: Any
) -> Iterator[pd.DataFrame]:
    """A key's rows come in several chunks, in any order. This may run twice, so it touches only `state`."""
    held = msgspec.msgpack.decode(envelope.unseal(bytes(state.get[0]))[1], type=Held) if state.exists else Held()
    worker, is_flushed = Worker(plan, group[0], held), False
    if not state.hasTimedOut:
        rows = pd.concat(list(chunks))
        is_flushed = bool(rows["flush"].any())
        yield from worker.hold(rows)
    yield from worker.release(0.0 if is_flushed or state.hasTimedOut else plan.lateness)
    if is_flushed:
        yield from worker.model()
    state.update((envelope.seal(msgspec.msgpack.encode(worker.held())),))
    if worker.is_waiting:
        now = int(1000 * worker.latest) if has_watermark else state.getCurrentProcessingTimeMs()
        state.setTimeoutTimestamp(max(now, state.getCurrentWatermarkMs()) + int(1000 * max(plan.lateness, LEAST_WAIT)))


def _partition(plan: Plan, chunks: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Rows sorted by key and time, so one key is in memory at a time."""
    worker, current = None, None
    for chunk in chunks:
        for key, rows in chunk.groupby("key", sort=False):
            if worker is None or key != current:
                yield from _finish(worker)
                worker, current = Worker(plan, key, Held()), key
            yield from worker.hold(rows)
            yield from worker.release(1e-3)  # the next chunk may have more rows of the last time
    yield from _finish(worker)


def _finish(worker: Worker | None) -> Iterator[pd.DataFrame]:
    if worker:
        yield from worker.release(0.0)
        yield from worker.model()
