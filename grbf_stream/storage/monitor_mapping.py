"""From a monitor to its stored record, and back."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from grbf_stream.monitor import fitting, naming
from grbf_stream.monitor.baseline import NEURONS, Baseline
from grbf_stream.monitor.evidence import MOST_PLACES, Evidence
from grbf_stream.monitor.kernel import LABELLED_ROWS, MonitorState
from grbf_stream.monitor.model import Monitor
from grbf_stream.monitor.teaching import Acceptance, Subject, Teaching
from grbf_stream.monitor.views import FIRST, VALUE, VALUE_NOW
from grbf_stream.storage import soundness
from grbf_stream.storage.arrays import F32, F64
from grbf_stream.storage.records import copy, fill, record_of
from grbf_stream.storage.schema import fit
from grbf_stream.storage.schema import monitor as stored


def store(monitor: Monitor) -> stored.Monitor:
    monitor.taught.link()
    state = monitor.state
    variances = state.baseline.charts.variance[:, : state.features]
    persistence = np.minimum(variances[FIRST[VALUE] + 1 :] / (variances[VALUE_NOW] + 1e-6), 1.0)
    used = {"places": min(state.evidence.seen, state.evidence.places)}
    return record_of(
        stored.Monitor,
        state,
        is_watching=monitor.is_watching,
        is_alarmed=bool(state.alarm.is_open),
        evidence=record_of(stored.Evidence, state.evidence, used, persistence=F32.of(persistence)),
        teachings=[_store_teaching(number, each) for number, each in monitor.taught.teachings.items()],
        labelled=[F64.of(state.labelled_rows(label)) for label in range(state.classes)],
        fit=_store_fit(monitor) if state.features else None,
    )


def restore(
    monitor: Monitor, record: stored.Monitor, features: int, classes: int, configure: Callable[[], None]
) -> None:
    """Fill a new `monitor`. `configure` gives it its settings."""
    state = monitor.state
    state.widen(features, classes)
    configure()
    fill(state, record, "is_watching", "is_alarmed", "evidence", "teachings", "labelled", "fit")
    state.checks.recount()
    soundness.need(bool((state.labels_seen >= 0).all()), "labels")
    for ring, rows, seen in zip(state.labelled, record.labelled, state.labels_seen.tolist(), strict=True):
        copy(ring[: min(seen, LABELLED_ROWS)], F64.of(np.roll(rows.values, seen, axis=0)))
    _restore_evidence(state.evidence, record.evidence)
    monitor.taught.teachings = {each.number: _restore_teaching(each, features) for each in record.teachings}
    monitor.taught.review()
    if record.fit:
        _restore_fit(monitor, record.fit)
        state.alarm.is_open = record.is_alarmed
    elif features:
        _refit(monitor, record)
    monitor.taught.link()


def _store_teaching(number: int, teaching: Teaching) -> stored.Teaching:
    changed: dict[str, Any] = {
        "rows": F64.of(teaching.rows),
        "subject": stored.Subject(**teaching.subject._asdict()),
        "normal": None if teaching.normal is None else F64.of(teaching.normal),
        "commissioned": None if teaching.commissioned is None else F64.of(teaching.commissioned),
    }
    return stored.Teaching(number=number, **teaching._asdict() | changed)


def _restore_teaching(record: stored.Teaching, features: int) -> Teaching:
    rows, means = (
        record.rows.values,
        [None if each is None else each.values for each in (record.normal, record.commissioned)],
    )
    is_within = rows.ndim == 2 and rows.shape[1] <= features and max(record.accepted, default=0) < features
    soundness.need(is_within and bool(rows.size) != bool(record.accepted), "teachings")
    soundness.need(all(each is None or each.shape == rows.shape[1:] for each in means), "teachings")
    subject = Subject(**msgspec.structs.asdict(record.subject))
    accepted = {j: Acceptance(*each) for j, each in record.accepted.items()}
    return Teaching(
        record.label, record.is_fault, rows, record.samples, subject, means[0], means[1], accepted, record.seconds
    )


def _restore_evidence(state: Evidence, record: stored.Evidence) -> None:
    count = min(record.seen, MOST_PLACES)
    soundness.need(len(record.rows) == len(record.stamps) >= count, "samples")
    chosen = np.arange(count) * len(record.rows) // max(count, 1)
    state.seen = record.seen
    state.resize(places=count)
    copy(state.rows, F64.of(record.rows.values[chosen]))
    copy(state.stamps, F64.of(record.stamps.values[chosen]))


def _refit(monitor: Monitor, record: stored.Monitor) -> None:
    state, evidence = monitor.state, record.evidence
    rows = evidence.rows.values[np.argsort(evidence.stamps.values, kind="stable")]
    fitting.refit(state, rows, evidence.persistence.values, record.is_watching)
    state.is_late[:] = state.has_new_labels = record.is_watching
    state.is_trusted[:] = record.is_watching & (state.labels_seen < LABELLED_ROWS)
    monitor.taught.refit()
    monitor.set_alarm(record.is_alarmed)


def _store_fit(monitor: Monitor) -> fit.Fit:
    state = monitor.state
    taught = [
        fit.TaughtState(
            source=source,
            baseline=_store_baseline(each.baseline) if each.baseline else None,
            handicap=each.handicap,
            signatures=F32.of(each.signatures),
        )
        for source, each in sorted(monitor.taught.states.items())
    ]
    alarm = record_of(fit.Alarm, state.alarm, recent=F64.of(state.alarm.recent[: state.alarm.age]))
    return record_of(
        fit.Fit, state, baseline=_store_baseline(state.baseline), taught=taught, alarm=alarm, fresh=monitor.fresh
    )


def _restore_fit(monitor: Monitor, record: fit.Fit) -> None:
    state, taught = monitor.state, monitor.taught
    _restore_baseline(state.baseline, record.baseline)
    for each in record.taught:
        soundness.need(each.source in taught.teachings or -state.classes <= each.source < 0, "teachings")
        signatures = each.signatures.values
        soundness.need(signatures.ndim == 3 and signatures.shape[1] == naming.PARTS, "teachings")
        soundness.need(signatures.shape[2] <= state.features, "teachings")
        taught.states[each.source] = fitting.TaughtState(
            _restore_state(state, each.baseline), each.handicap, signatures
        )
    taught.link()
    state.wear.resize(levels=len(record.wear.times))
    fill(state, record, "baseline", "taught", "alarm", "fresh")
    fill(state.alarm, record.alarm, "recent")
    copy(state.alarm.recent[: state.alarm.age], record.alarm.recent)
    monitor.fresh = record.fresh
    soundness.check_monitor(monitor)


def _restore_state(monitor: MonitorState, record: fit.Baseline | None) -> Baseline | None:
    if not record:
        return None
    (state := Baseline()).widen(monitor.features)
    _restore_baseline(state, record)
    return state


def _store_baseline(state: Baseline) -> fit.Baseline:
    tail = record_of(fit.Tail, state.tail, nlls=F32.of(state.tail.nlls[: state.tail.seen]))
    return record_of(fit.Baseline, state, tail=tail)


def _restore_baseline(state: Baseline, record: fit.Baseline) -> None:
    state.regimes.resize(neurons=min(len(record.regimes.mass), int(NEURONS)))
    state.profile.resize(slots=len(record.profile.count))
    fill(state, record, "tail")
    fill(state.tail, record.tail, "nlls")
    copy(state.tail.nlls[: record.tail.seen], record.tail.nlls)
