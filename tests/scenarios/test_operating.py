"""What an operator does about alerts, through a real daemon."""

import numpy as np
import pytest

from grbf_client import Client, Refused, Subscriber
from grbf_service.server import child
from plant import START, Machine, eventually, healthy, names

SEEDS = pytest.mark.parametrize("seed", range(3))


@SEEDS
def test_a_named_alert_is_recognised_here_and_on_its_twins(client, key, seed):
    pump, twin = Machine(client, f"{key}-1", seed), Machine(client, f"{key}-2", seed, offset=30.0)
    first = pump.fault(f1=5, f4=-4)
    assert (first.kind, first.is_open) == ("novel", False)
    pump.run(5000)
    done = client.label("bearing wear", alert=first.id, also=f"{key}-*")
    assert done.keys == [pump.key, twin.key] and 180 <= done.samples <= 205
    assert client.alerts(pump.key)[0].label == "bearing wear"
    for machine in (pump, twin):
        again = machine.fault(f1=5, f4=-4)
        assert (again.kind, again.label) == ("known fault", "bearing wear")
        other = machine.fault(f6=6)
        assert (other.kind, other.label) == ("novel", None)
    faulty = dict(zip(names(8), pump.rows[0] + [0, 5, 0, 0, -4, 0, 0, 0], strict=True))
    assert client.predict(pump.key, faulty).label == "bearing wear"


@SEEDS
@pytest.mark.parametrize("size", [1.5, 6])
@pytest.mark.parametrize("while_open", [False, True])
def test_a_new_recipe_is_marked_normal(client, key, seed, size, while_open):
    pump = Machine(client, key, seed)
    recipe = pump.run(600, f2=size)[0] if while_open else pump.fault(600, f2=size)
    client.label(alert=recipe.id, normal=True)
    assert not client.status(key).alerts
    for _ in range(3):
        assert not pump.run(2000, f2=size) and not pump.run(1000)
    assert not pump.run(500, f2=size)
    assert "f6" in [finding.feature for finding in pump.run(100, f2=size, f6=5)[0].findings]


@pytest.mark.parametrize("by", ["alert", "samples", "time", "one sample"])
def test_a_wrong_label_is_undone(client, key, by):
    pump, untaught = Machine(client, key), Machine(client, f"{key}-untaught")
    first = pump.fault(f3=8)
    where = {
        "alert": {"alert": first.id},
        "samples": {"key": key, "samples": (2201, 2400)},
        "time": {"key": key, "since": START + 2200, "until": START + 2399},
        "one sample": {"key": key, "samples": 2300},
    }[by]
    taught = client.label("leak", **where)
    assert pump.fault(f3=8).label == "leak"
    assert client.undo().teaching == taught.teaching
    assert (pump.fault(f3=8).label, client.status(key).teachings) == (None, [])
    for _ in range(3):
        untaught.fault(f3=8)
    x = dict.fromkeys(names(8), 1.0)
    assert client.predict(key, x).log_likelihood == pytest.approx(
        client.predict(untaught.key, x).log_likelihood, abs=0.01
    )


@SEEDS
def test_a_recurring_fault_keeps_its_identity_and_one_name_names_all(client, key, seed):
    pump = Machine(client, key, seed)
    first, other, second = pump.fault(f0=5), pump.fault(f5=-5), pump.fault(f0=9)
    assert second.group == first.group == first.id != other.group
    assert second.previous == first.id and f"the same as {first.id}" in second.message
    client.label("imbalance", alert=second.id)
    assert [alert.label for alert in client.alerts(key)] == ["imbalance", None, "imbalance"]
    assert pump.fault(f0=4).label == "imbalance"


def test_maintenance_then_a_replaced_part(client, key):
    pump = Machine(client, key)
    client.mute(key, "600s")
    client.freeze(key, "600s")
    frozen = client.predict(key, x := dict.fromkeys(names(8), 0.5))
    (alert,) = pump.run(400, f0=10)
    status = client.status(key)
    assert alert.muted and not alert.pages and status.is_muted and status.is_frozen
    assert client.predict(key, x).novelty == frozen.novelty
    pump.run(400, f0=10)
    assert client.status(key).alerts[0].pages
    client.reanneal(key)
    assert (client.status(key).stage, client.status(key).alerts) == ("annealing", [])
    assert not pump.run(4000, f0=10) and client.status(key).stage == "watching"
    client.rollback(key)
    assert pump.run(100, f0=10)
    assert client.status(key).samples == pump.sent
    assert [version.reason for version in client.versions(key)][:2] == ["before rollback", "before re-annealing"]


def test_labels_sent_with_samples_are_undone_by_rollback(client, key):
    pump = Machine(client, key)
    client.save(key)
    client.publish_many(key, pump.rows[:50] + 9, names(8), labels=["oops"] * 50)
    assert client.status(key).classes == {"oops": 50}
    client.rollback(key)
    assert client.status(key).classes == {}


@pytest.mark.parametrize("how", ["copy", "file"])
def test_a_new_machine_starts_from_an_old_one(client, key, how):
    old = Machine(client, f"{key}-old")
    client.label("leak", alert=old.fault(f3=6).id)
    new = Machine(client, f"{key}-new", warm=False)
    client.copy_model(old.key, new.key) if how == "copy" else client.import_model(new.key, client.export_model(old.key))
    assert client.status(new.key).stage == "watching" and not new.run(500)
    assert new.fault(f3=6).label == "leak"


def test_the_operator_ends_the_warm_up(client, key):
    pump = Machine(client, key, warm=False)
    pump.run(5)
    with pytest.raises(Refused, match="a warm-up needs 16"):
        client.end_warm_up(key)
    pump.run(800)
    client.end_warm_up(key)
    assert not pump.fault(f0=6).provisional


@SEEDS
def test_a_short_warm_up_gives_few_alerts_and_marking_them_ends_them(client, key, seed):
    hours = np.arange(12 * 1440) / 60
    rows = healthy(len(hours), seed)
    rows[:, :3] += np.outer(np.clip(np.sin(2 * np.pi * (hours - 9) / 24), 0, None), [12, 8, -6])
    client.configure(key, warm_up=400)

    def days(first, last):
        part = slice(first * 1440, last * 1440)
        client.publish_many(key, rows[part], names(8), ts=START + 3600 * hours[part])
        return [alert for alert in client.alerts(key) if alert.opened_sample > part.start]

    alerts = days(0, 3)
    assert 1 <= len(alerts) <= 4
    for alert in alerts:
        client.label(alert=alert.id, normal=True)
    assert len(days(3, 12)) <= 1


def test_a_live_setting_ends_an_alert(client, key):
    pump = Machine(client, key)
    assert pump.run(300, f0=5)
    client.configure(key, features={"f0": {"min_change": 12.0}})
    assert not pump.run(600, f0=5) and not client.status(key).alerts
    assert client.settings(key).features["f0"].min_change == 12.0
    client.configure(key)
    assert pump.run(100, f0=5)


def test_an_acknowledged_alert_pages_again_if_it_spreads(client, key):
    pump = Machine(client, key)
    (alert,) = pump.run(200, f0=5)
    client.acknowledge(alert.id)
    pump.run(2000, f0=5)
    assert not client.status(key).alerts[0].pages
    pump.run(50, f0=5, f5=6)
    assert client.status(key).alerts[0].pages


def test_the_fleet_is_ranked_and_shares_a_budget(client, key):
    calm, faulty = Machine(client, f"{key}-1"), Machine(client, f"{key}-2")
    faulty.run(50, f1=6)
    assert [status.key for status in client.statuses(f"{key}-*")] == [faulty.key, calm.key]
    before = client.status(calm.key).threshold
    client.configure(f"{key}-*", fleet_false_alerts="1/week")
    calm.run(1)
    assert client.status(calm.key).threshold < before


def test_an_unknown_key_id_or_range_changes_nothing(client, key):
    Machine(client, key)
    before = client.export_model(key)
    for attempt in (
        lambda: client.label("x", alert=f"{key}@7"),
        lambda: client.label("x", key="nobody", samples=1),
        lambda: client.label("x", key=key, samples=(90_000, 90_010)),
        lambda: client.label("x", key=key, since=5.0, until=6.0),
        lambda: client.label("x", key=key, samples=5, also="nobody-*"),
        lambda: client.undo(99_999),
        lambda: client.acknowledge("nobody@1"),
        lambda: client.mute("nobody"),
        lambda: client.rollback(key, 99_999),
        lambda: client.copy_model("nobody", key),
        lambda: client.status("nobody"),
    ):
        with pytest.raises(Refused) as refusal:
            attempt()
        assert refusal.value.cause == "unknown"
    for attempt in (lambda: client.configure(key, running="sometimes"), lambda: client.import_model(key, before[:-9])):
        with pytest.raises(Refused):
            attempt()
    assert client.export_model(key) == before


def test_a_deleted_key_starts_afresh(client, key):
    Machine(client, key).run(50, f0=9)
    client.delete(key)
    assert not client.alerts(key)
    Machine(client, key, warm=False).run(10)
    assert client.status(key).samples == 10
    with pytest.raises(Refused, match="no stored samples"):
        client.label("x", key=key, samples=2210)


@pytest.mark.parametrize("signal", ["terminate", "kill"])
def test_a_restart_keeps_the_alert_open(tmp_path, signal):
    with child.serve(tmp_path / "state", "--warm-up", "2000") as first, Client(first.address) as client:
        pump = Machine(client, "pump")
        (alert,) = pump.run(100, f2=5)
        getattr(first.process, signal)()
        assert first.process.wait() == (0 if signal == "terminate" else -9)
        with child.serve(tmp_path / "state", "--warm-up", "2000", port=first.port):
            assert not pump.run(100, f2=5)
            status = client.status("pump")
            assert ([each.id for each in status.alerts], status.stage) == ([alert.id], "watching")
            assert client.label("leak", alert=alert.id).samples > 190


def test_keys_that_fall_silent_together_raise_one_alert(client, daemon, key):
    client.configure(f"{key}-*", silent_after="2s")
    with Subscriber(daemon.address, keys=f"{key}-*", results=False) as events:
        for number in range(200):
            client.publish(f"{key}-{number}", {"x": 1.0})
        client.flush()
        alert = eventually(lambda: events.poll(1))
        assert (alert.kind, alert.event) == ("silent", "opened")
        eventually(lambda: len(client.status(f"{key}-199").alerts) == 1)
        client.configure(f"{key}-*", silent_after="never")
        for number in range(200):
            client.publish(f"{key}-{number}", {"x": 1.0})
        client.flush()
        while (later := eventually(lambda: events.poll(1))).event != "closed":
            assert later.id == alert.id


def test_teachings_that_came_with_a_model_keep_apart_and_can_be_undone(client, key, tmp_path):
    pump = Machine(client, key)
    taught = client.label("wear", alert=pump.fault(f1=6).id).teaching
    client.copy_model(key, f"{key}-twin")
    model = client.export_model(key)
    assert client.undo(taught).keys == [key, f"{key}-twin"]
    with child.serve(tmp_path / "state") as other, Client(other.address) as there:
        there.import_model("fan", model)
        fan = Machine(there, "fan", warm=False)
        there.label("leak", alert=fan.fault(f5=6).id)
        assert [(each.number, each.label) for each in there.status("fan").teachings] == [(1, "wear"), (2, "leak")]
        there.undo(1)
        assert (fan.fault(f1=6).label, fan.fault(f5=6).label) == (None, "leak")


def test_a_key_that_dies_with_the_daemon_is_still_missed(tmp_path):
    with child.serve(tmp_path / "state", "--silent-after", "2s") as first, Client(first.address) as client:
        client.publish("pump", {"a": 1.0})
        client.flush()
        first.process.kill(), first.process.wait()
        with child.serve(tmp_path / "state", "--silent-after", "2s", port=first.port):
            assert eventually(client.alerts)[0].id == "pump@1-silent"
