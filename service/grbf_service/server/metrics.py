"""Prometheus metrics. The loop keeps plain numbers, and a scrape reads them. See docs/metrics.md."""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import get_args
from urllib.parse import quote

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from grbf_service.api import queries
from grbf_service.store.durable import DurableEngine
from grbf_wire.basics import matches
from grbf_wire.events import KINDS, Alert
from grbf_wire.replies import STAGES, Cause, Status

BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)
MOST_CLASSES = 32  # series for each key
MOST_WORN = 8  # features of each key, the furthest from their baselines
MOST_ALERTS = 2000  # series in all; those that page come first

_GAUGES = {
    "log_likelihood": "The moving average of ln A(x).",
    "threshold": "The moving average's alert threshold.",
    "level": "The strongest sign of a fault: 0 is typical, and above 1 an alert opens.",
    "progress": "The share of the warm-up that has passed.",
    "sigma": "The width that annealing still adds, in standard deviations.",
    "mu": "The coupling of the fields to their shared shape.",
    "neurons": "Neurons in the key's baseline and classifier.",
    "accuracy": "The share of the last 1,000 labelled samples that were classified rightly.",
}


@dataclass
class Tally:
    samples: int = 0
    rejections: Counter[str] = field(default_factory=Counter)
    latencies: list[int] = field(default_factory=lambda: [0] * (len(BUCKETS) + 1))
    latency_sum: float = 0.0

    def time_requests(self, count: int, seconds: float) -> None:
        self.latencies[bisect.bisect_left(BUCKETS, seconds)] += count
        self.latency_sum += count * seconds


@dataclass
class Reading:
    """What a scrape needs, copied while the loop is held."""

    tally: Tally
    totals: Mapping[str, tuple[str, float]]
    opened: Counter[str]
    alerts: list[Alert]
    brief: list[Alert]  # closed, but still shown
    statuses: list[Status]


def exported_keys(engine: DurableEngine, most: int) -> list[str]:
    """Pinned and alerting keys first, and then the oldest, so that the choice is steady."""
    if len(engine.keys) <= most:
        return list(engine.keys)
    pins = engine.book.pinned_patterns()
    pinned = [key for key in engine.keys if any(matches(key, pin) for pin in pins)] if pins else []
    pinned += [key for key, settings in engine.book.stored.items() if settings.pinned and key in engine.keys]
    alerting = [key for key in queries.open_alerts(engine) if key in engine.keys]
    chosen = itertools.chain(pinned, alerting[:most], itertools.islice(engine.keys, most))
    return list(dict.fromkeys(chosen))[:most]


def families(reading: Reading) -> Iterator[Metric]:
    yield from _daemon(reading)
    yield from _alerts(reading)
    yield from _keys(reading.statuses)
    yield from _wear(reading.statuses)


def _daemon(reading: Reading) -> Iterator[Metric]:
    tally = reading.tally
    yield CounterMetricFamily("grbf_samples", "Samples taken.", tally.samples)
    rejections = CounterMetricFamily("grbf_rejections", "Requests refused.", labels=["cause"])
    for cause in get_args(Cause):
        rejections.add_metric([cause], tally.rejections[cause])
    yield rejections
    buckets = list(zip([*map(str, BUCKETS), "+Inf"], itertools.accumulate(tally.latencies), strict=True))
    text = "From the start of the turn that read a request to its reply, the commit included."
    yield HistogramMetricFamily("grbf_request_latency_seconds", text, buckets, tally.latency_sum)
    for name, (text, value) in reading.totals.items():
        yield (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(f"grbf_{name}", text, value)


def _alerts(reading: Reading) -> Iterator[Metric]:
    opened = CounterMetricFamily("grbf_alerts", "Alerts opened.", labels=["kind"])
    now_open = GaugeMetricFamily("grbf_open_alerts", "Alerts that are open.", labels=["kind"])
    counts = Counter(alert.kind for alert in reading.alerts)
    for kind in KINDS:
        opened.add_metric([kind], reading.opened[kind])
        now_open.add_metric([kind], counts[kind])
    each = GaugeMetricFamily("grbf_alert_pages", "1 for an open alert that pages, 0 for another.", labels=["key", "id"])
    about = ["key", "id", "kind", "severity", "label", "summary"]
    details = GaugeMetricFamily("grbf_alert_info", "An open alert's details.", labels=about)
    for alert in sorted(reading.alerts + reading.brief, key=lambda alert: not alert.pages)[:MOST_ALERTS]:
        each.add_metric([alert.key, alert.id], alert.pages)
        label = "" if alert.label is None else str(alert.label)
        details.add_metric([alert.key, alert.id, alert.kind, alert.severity, label, alert.message[:500]], 1)
    yield from (opened, now_open, each, details)


def _keys(statuses: list[Status]) -> Iterator[Metric]:
    for name, text in _GAUGES.items():
        gauge = GaugeMetricFamily(f"grbf_key_{name}", text, labels=["key"])
        for status in statuses:
            if (value := getattr(status, name)) is not None:
                gauge.add_metric([status.key], value)
        yield gauge
    stage = GaugeMetricFamily("grbf_key_stage", "0 annealing, 1 learning what is normal, 2 watching.", labels=["key"])
    samples = CounterMetricFamily("grbf_key_samples", "Samples taken.", labels=["key"])
    missing = CounterMetricFamily("grbf_key_missing_values", "Values that samples lacked.", labels=["key"])
    odd = CounterMetricFamily("grbf_key_odd_times", "Stamps that ran backwards, jumped or stuck.", labels=["key"])
    classes = CounterMetricFamily("grbf_key_class_samples", "Labelled samples.", labels=["key", "label"])
    names = GaugeMetricFamily("grbf_key_info", "1, with the key percent-encoded.", labels=["key", "encoded"])
    for status in statuses:
        key = [status.key]
        names.add_metric([status.key, quote(status.key, safe="")], 1)
        stage.add_metric(key, STAGES.index(status.stage))
        samples.add_metric(key, status.samples)
        missing.add_metric(key, sum(status.missing.values()))
        odd.add_metric(key, status.odd_times)
        counts: Counter[str] = Counter()
        for label, count in itertools.islice(status.classes.items(), MOST_CLASSES):
            counts[str(label)] += count
        for name, count in counts.items():
            classes.add_metric([status.key, name], count)
    yield from (names, stage, samples, missing, odd, classes)


def _wear(statuses: list[Status]) -> Iterator[Metric]:
    count = GaugeMetricFamily("grbf_key_standing_changes", "Standing changes.", labels=["key"])
    standing = GaugeMetricFamily(
        "grbf_standing_info", "A standing change.", labels=["key", "feature", "kind", "summary"]
    )
    text = "Standard deviations from the commissioned baseline."
    distance = GaugeMetricFamily("grbf_wear_distance", text, labels=["key", "feature"])
    rate = GaugeMetricFamily(
        "grbf_wear_rate", "The change in a day, where there is a trend.", labels=["key", "feature"]
    )
    text = "Running time until the first limit is reached: the median, and the ends of an 80% interval."
    left = GaugeMetricFamily("grbf_key_time_left_seconds", text, labels=["key", "limit", "estimate"])
    for status in statuses:
        count.add_metric([status.key], len(status.standing))
        for change in status.standing[:MOST_WORN]:
            standing.add_metric([status.key, change.feature, change.kind, change.message[:500]], 1)
        for wear in status.wear[:MOST_WORN]:
            distance.add_metric([status.key, wear.feature], wear.distance)
            if wear.rate is not None:
                rate.add_metric([status.key, wear.feature], wear.rate)
        if forecast := status.forecast:
            for estimate in ("earliest", "likeliest", "latest"):
                seconds = getattr(forecast, estimate)
                left.add_metric([status.key, str(forecast.limit), estimate], math.inf if seconds is None else seconds)
    yield from (count, standing, distance, rate, left)
