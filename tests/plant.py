"""Made-up sensor streams, and ways to run them."""

import subprocess
import sys
import time
from typing import NamedTuple

import numpy as np
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families
from scipy.signal import lfilter

from grbf_service.cli import main
from grbf_service.config import SettingsBook
from grbf_service.engine import messages
from grbf_service.engine.engine import Engine
from grbf_service.engine.status import status_of
from grbf_service.inputs.files.chunks import Chunk
from grbf_service.replay.runner import Runner
from grbf_stream.rows import batch
from grbf_wire.settings import Settings

START = 1.7e9
WARM_UP = 2000


def names(count):
    return [f"f{j}" for j in range(count)]


def healthy(count, seed=0, kind="normal", features=8):
    """Correlated features, each with a standard deviation of 1 while the machine idles."""
    random = np.random.default_rng(seed)
    mixing = np.eye(features) + random.normal(0, 0.7 / features**0.5, (features, features))
    noise = random.normal(size=(count, features))
    if kind == "autocorrelated":
        noise = lfilter([(1 - 0.95**2) ** 0.5], [1, -0.95], noise, axis=0)
    rows = noise @ (mixing / np.linalg.norm(mixing, axis=0))
    if kind == "switching":
        is_loaded = (np.cumsum(random.random(count) < 1 / 100) % 2)[:, None]
        rows = rows * (1 + 0.5 * is_loaded) + is_loaded * random.normal(0, 6, features)
    return np.exp(rows) if kind == "log-normal" else rows


def daily_cycle(days, seed):
    hours = np.arange(days * 1440) / 60
    swings = np.column_stack([np.sin(2 * np.pi * (hours + 2 * j) / 24) * (j % 4) for j in range(8)])
    swings[:, 0] = 8.0 * ((hours % 24 > 8) & (hours % 24 < 18))
    return healthy(len(hours), seed) + 3 * swings, START + 3600 * hours


def blobs(count, seed=0, classes=3, features=4):
    random = np.random.default_rng(seed)
    centres, labels = random.normal(0, 3, (classes, features)), random.integers(classes, size=count)
    return centres[labels] + random.normal(size=(count, features)), [f"class {k}" for k in labels]


def samples(key, rows, first=0, labels=None):
    return messages.Samples(
        key, names(rows.shape[1]), rows.tobytes(), (START + first + np.arange(len(rows))).tobytes(), labels
    )


def blamed(alert):
    return {finding.feature for finding in alert.findings}


class Outcome(NamedTuple):
    events: list
    scores: np.ndarray
    status: object
    engine: Engine

    @property
    def opened(self):
        return [alert for alert in self.events if alert.event == "opened" and not alert.provisional]

    @property
    def alerting(self):
        return self.scores[:, batch.ALERT] > 0


def replay(rows, times=None, labels=None, features_settings=None, features=None, **settings):
    """The rows as one key, through the code that `grbf replay` runs."""
    engine = Engine(SettingsBook([("*", Settings(**{"warm_up": WARM_UP, "features": features_settings} | settings))]))
    labels = None if labels is None else np.array(labels, object)
    chunk = Chunk(features or names(rows.shape[1]), rows, ["key"], np.zeros(len(rows), np.int64), times, labels)
    scores = np.concatenate([scored.scores for scored in Runner(engine).feed(chunk)[0].scored])
    return Outcome(engine.take_events(), scores, status_of(engine.streams["key"]), engine)


class Machine:
    """A key of a real daemon, fed one sample each `interval` of seconds."""

    def __init__(self, client, key, seed=0, offset=0.0, warm=True, interval=1):
        self.interval = interval
        self.client, self.key, self.sent = client, key, 0
        self.rows = healthy(40_000, seed) + offset
        if warm:
            self.run(WARM_UP + 200)

    def run(self, count, **shifts):
        """Send `count` samples with some features shifted, and return the alerts that they opened."""
        rows, first = self.rows[self.sent : self.sent + count].copy(), self.sent
        for name, shift in shifts.items():
            rows[:, int(name[1:])] += shift
        self.client.publish_many(self.key, rows, names(8), ts=START + self.interval * (first + np.arange(count)))
        self.sent += count
        return [alert for alert in reversed(self.client.alerts(self.key)) if alert.opened_sample > first]

    def fault(self, count=200, **shifts):
        """A fault and its recovery. Returns the one alert, as it ended."""
        (alert,) = self.run(count, **shifts)
        assert not self.run(300)
        return next(each for each in self.client.alerts(self.key) if each.id == alert.id)


def grbf(*arguments, fails=False, **options):
    """Run a verb in this process, and return what it printed."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
    assert (result.exit_code != 0) == fails, result.output
    return result.output


def spawn(*arguments, **options):
    return subprocess.Popen([sys.executable, "-m", "grbf_service", *map(str, arguments)], text=True, **options)


def metric(daemon, name, **labels):
    families = text_string_to_metric_families(daemon.get("/metrics")[1])
    return next(
        s.value for family in families for s in family.samples if s.name == name and labels.items() <= s.labels.items()
    )


def eventually(check, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)
    return found
