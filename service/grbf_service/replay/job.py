"""A whole replay: files in; alerts, answers, a report and perhaps a state folder out."""

import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from grbf_service import compiling, config
from grbf_service.engine import scored
from grbf_service.engine.engine import Engine, is_key
from grbf_service.engine.status import status_of
from grbf_service.errors import ServiceError
from grbf_service.inputs.files.chunks import Chunk
from grbf_service.replay import incidents
from grbf_service.replay.answers import Answers
from grbf_service.replay.incidents import Trial
from grbf_service.replay.runner import FOREVER, Runner, Taken
from grbf_service.report.trace import Trace
from grbf_service.store.connection import Connection
from grbf_service.store.database import Database
from grbf_service.store.durable import DurableEngine
from grbf_service.store.history import Retention
from grbf_service.store.maintenance import Maintenance
from grbf_service.store.overlap import Overlap, fingerprints
from grbf_stream.rows import batch
from grbf_wire.events import Alert
from grbf_wire.replies import Status
from grbf_wire.settings import Settings

MOST_TRACES = 200  # keys that a report can choose from
MOST_ALERTS = 100_000  # that a report remembers


@dataclass
class Job:
    settings: list[tuple[str, Settings]]
    healthy: list[tuple[float, float]] = field(default_factory=list)
    state: Path | None = None
    out: Path | None = None
    has_report: bool = False
    has_incidents: bool = False
    has_several_files: bool = False

    rows: int = 0
    skipped: int = 0  # rows that their keys already held
    watched: int = 0  # rows after their keys' warm-ups
    in_alert: int = 0  # those of them at which an alert was open,
    standing: int = 0  # and at which there was a standing change
    alerts: dict[str, Alert] = field(default_factory=dict)
    statuses: list[Status] = field(default_factory=list)
    traces: dict[str, Trace] = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)

    def run(self, chunks: Iterable[Chunk], on_alert: Callable[[Alert], None], on_chunk: Callable[[], None]) -> Answers:
        layers = self.settings + [("*", Settings(warm_up=FOREVER))] * bool(self.healthy)
        book = config.SettingsBook(layers)
        if self.has_incidents:
            self.trials = [Trial.of(sensitivity, layers, self.healthy) for sensitivity in incidents.SENSITIVITIES]
        with ExitStack() as stack:
            engine = Engine(book)
            maintenance = None
            overlap = None
            if self.state:
                database = Database(self.state)
                stack.callback(database.close)
                engine = DurableEngine(database, book, Retention())
                maintenance, overlap = Maintenance(engine), engine.overlap
            elif self.has_several_files:
                overlap = Overlap(stack.enter_context(closing(Connection.temporary())))
            answers = Answers(self.out)
            runner = Runner(engine, self.healthy, bool(self.state))
            keys = dict[str, None]()
            stack.callback(answers.close)
            run = uuid.uuid4().hex
            for chunk in chunks:
                if chunk.times is None and (self.healthy or self.has_incidents):
                    raise ServiceError("--healthy and --incidents need a time column: name it with --time")
                if not keys:
                    compiling.warm_up()
                if isinstance(engine, DurableEngine):
                    for key in filter(is_key, chunk.keys - keys.keys()):
                        engine.store_settings(key, book.given(key, self.settings))
                new = self._new_rows(chunk, engine, overlap, f"{run}/{chunk.file}") if overlap else chunk
                if len(new):
                    self._record(new, runner.feed(new), answers)
                keys |= dict.fromkeys(chunk.keys)
                self._pass_on(engine, on_alert)
                if maintenance:
                    maintenance.catch_up()  # the next chunk's commit takes this in
                on_chunk()
            runner.finish()
            self._pass_on(engine, on_alert)
            self.statuses = [status_of(engine.prepare(key)) for key in keys]
            for status in self.statuses:
                status.alerts = list(engine.prepare(status.key).state.episodes.alerts.values())
            if maintenance:
                maintenance.finish()
        return answers

    def _new_rows(self, chunk: Chunk, engine: Engine, overlap: Overlap, source: str) -> Chunk:
        """The rows that their keys do not hold yet. From here on they count as held."""
        if chunk.times is None:
            return chunk
        prints, is_new = fingerprints(chunk.features, chunk.values, chunk.times), np.ones(len(chunk), bool)
        for key, places in chunk.by_key():
            stream = engine.prepare(key)
            own = prints[places]
            times = chunk.times[places]
            is_new[places] = kept = overlap.is_new(stream, source, own, times)
            if kept.any():
                overlap.add(key, source, stream.state.samples + 1, own[kept], times[kept], time.time())
        self.skipped += int(np.count_nonzero(~is_new))
        return chunk if is_new.all() else chunk.where(is_new)

    def _record(self, chunk: Chunk, taken: list[Taken], answers: Answers) -> None:
        self.rows += len(chunk)
        answers.add(chunk, taken)
        for part in (part for own in taken for part in own.scored):
            is_watched = part.scores[:, batch.PROGRESS] == 1.0
            self.watched += int(is_watched.sum())
            self.in_alert += int(part.scores[:, batch.ALERT] @ is_watched)
            self.standing += int(part.scores[:, batch.STANDING] @ is_watched)
        for trial in self.trials:
            trial.feed(chunk)
        for own in taken if self.has_report else ():
            if own.key in self.traces or len(self.traces) < MOST_TRACES:
                trace = self.traces.setdefault(own.key, Trace(chunk.times is not None))
                for part in own.scored:
                    trace.add(scored.table(part.first, part.features, part.rows, part.times, part.scores))

    def _pass_on(self, engine: Engine, on_alert: Callable[[Alert], None]) -> None:
        events = engine.commit() if isinstance(engine, DurableEngine) else engine.take_events()
        is_mixed = len(engine.keys) > 1 or any(alert.kind == "silent" for alert in events)
        for alert in sorted(events, key=lambda alert: alert.time or 0.0) if is_mixed else events:
            if alert.id in self.alerts or len(self.alerts) < MOST_ALERTS:
                self.alerts[alert.id] = max(
                    alert, self.alerts.get(alert.id, alert), key=lambda a: (not a.is_open, a.sample)
                )
            on_alert(alert)
