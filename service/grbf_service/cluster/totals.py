"""A streaming job's totals, for Prometheus. They count from the driver's start."""

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, start_http_server
from pyspark.sql import SparkSession
from pyspark.sql.streaming.listener import StreamingQueryListener

from grbf_service.cluster.frames import TOTALS


class _Listener(StreamingQueryListener):
    def __init__(self, registry: CollectorRegistry) -> None:
        texts = {"samples": "Samples taken.", "alert_events": "Alert events.", "rejects": "Rows rejected."}
        self._counters = [Counter(f"grbf_cluster_{name}", text, registry=registry) for name, text in texts.items()]
        self._keys = Gauge("grbf_cluster_keys", "Keys with state.", registry=registry)
        self._seconds = Gauge("grbf_cluster_batch_seconds", "How long the last micro-batch took.", registry=registry)

    def onQueryProgress(self, event: Any) -> None:
        if found := event.progress.observedMetrics.get("grbf"):
            for counter, name in zip(self._counters, TOTALS, strict=True):
                counter.inc(found[name])
            self._keys.set(event.progress.stateOperators[0].numRowsTotal)
            self._seconds.set(event.progress.batchDuration / 1000)

    def onQueryStarted(self, event: Any) -> None:
        pass

    def onQueryTerminated(self, event: Any) -> None:
        pass


def serve(spark: SparkSession, port: int, host: str = "127.0.0.1") -> None:
    """Serve the totals of the queries of `spark` at this `port` and `host`."""
    registry = CollectorRegistry()
    spark.streams.addListener(_Listener(registry))
    start_http_server(port, host, registry)
