"""A journal that is replayed by changed code, and a running state that has gained a field."""

from contextlib import closing

import numpy as np
import pytest

from grbf_service.api.api import Api
from grbf_service.config import SettingsBook
from grbf_service.engine import lifecycle, snapshot
from grbf_service.engine.lifecycle import Cause, Phase
from grbf_service.store.database import Database
from grbf_service.store.durable import DurableEngine
from grbf_service.store.history import Retention
from grbf_stream._compiled.state import State, axis, table
from grbf_stream.arrays import Doubles
from grbf_stream.monitor import kernel
from grbf_stream.monitor.model import Monitor
from grbf_stream.monitor.settings import FeatureSettings
from grbf_stream.storage import records
from grbf_stream.storage.schema import fit
from grbf_wire.requests import Acknowledge
from grbf_wire.settings import Settings
from plant import healthy, samples

ROWS = healthy(4000)


def deaf(monkeypatch):
    """Other arithmetic, which sees neither a step of 6σ nor a stuck sensor."""
    configure, unheard = Monitor.configure, FeatureSettings(is_context=True)
    monkeypatch.setattr(
        Monitor,
        "configure",
        lambda self, rate, features, faults: configure(self, rate, [unheard] * len(features), faults),
    )


def start(database):
    return DurableEngine(database, SettingsBook([("*", Settings(warm_up=1000))]), Retention())


def feed(engine, count, fault=None):
    first = engine.prepare("pump").state.samples
    rows = ROWS[first : first + count].copy()
    if fault:
        rows[:, 0] = {"step": rows[:, 0] + 6, "stuck": 0.0}[fault]
    engine.apply(samples("pump", rows, first))
    return [(alert.id, alert.event) for alert in engine.commit()]


@pytest.mark.parametrize("fault", ["step", "stuck"])
def test_a_published_alert_that_the_replay_misses_can_be_acknowledged_and_closes(tmp_path, monkeypatch, fault):
    with closing(Database(tmp_path)) as database:
        feed(engine := start(database), 1200), feed(engine, 100, fault)
        (alert,) = engine.log.open.values()
        deaf(monkeypatch)
        engine = start(database)
        assert not engine.streams["pump"].state.episodes.alerts
        if fault == "step":
            Api(engine).carry_out(Acknowledge(alert.id, v=1), "a test", is_operator=True)
            assert [(each.id, each.pages) for each in engine.commit()] == [(alert.id, False)]
        engine = start(database)
        assert feed(engine, 300) == [(alert.id, "closed")] and not engine.log.open
        assert snapshot.dump(start(database).find("pump")) == snapshot.dump(engine.find("pump"))


@pytest.mark.parametrize("fault", ["step", "stuck"])
def test_an_alert_that_only_the_replay_sees_is_opened_before_it_is_closed(tmp_path, monkeypatch, fault):
    with closing(Database(tmp_path)) as database:
        with monkeypatch.context() as patch:
            deaf(patch)
            feed(engine := start(database), 1200)
            assert not feed(engine, 100, fault)
        engine = start(database)
        events = feed(engine, 100, fault) + feed(engine, 300)
        assert (events[0][1], events[-1][1], len({name for name, _ in events})) == ("opened", "closed", 1)


def test_a_new_field_of_a_running_state_needs_no_migration():
    class LaterStates(State):
        states: int = axis()
        added: float
        suspected: int
        present: int
        more: Doubles = table(4, dtype=np.float64)
        cusum: Doubles = table("states", dtype=np.float64)

    old, later = kernel.MonitorState().states, LaterStates()
    old.present, old.cusum[0] = 3, 2.5
    later.resize(states=1)
    records.fill(later, stored := records.record_of(fit.States, old))
    assert (later.present, later.cusum[0], later.added) == (3, 2.5, 0.0)
    assert records.record_of(fit.States, later) == stored


def test_every_open_alert_can_end_and_only_an_undo_reopens_a_closed_one():
    for phase in (Phase.OPEN, Phase.ACKNOWLEDGED):
        assert all((phase, cause) in lifecycle.TRANSITIONS for cause in Cause if cause is not Cause.REOPENED)
    leaving = {cause for (phase, cause), (to, _) in lifecycle.TRANSITIONS.items() if phase is Phase.CLOSED is not to}
    assert leaving == {Cause.REOPENED}
