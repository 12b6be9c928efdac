"""Labels, corrections, planned changes and undo, through a real daemon."""

import random

import msgspec
import numpy as np
import pytest

from grbf_client import Refused
from plant import START, Machine, blamed, grbf, names

SEEDS = pytest.mark.parametrize("seed", range(3))


def verdicts(client, key):
    return [(alert.kind, alert.label) for alert in reversed(client.alerts(key, limit=1000)) if not alert.provisional]


@pytest.mark.parametrize("while_open", [False, True])
def test_the_latest_word_wins_and_undo_brings_back_the_one_before(client, key, while_open):
    pump = Machine(client, key)
    alert = pump.run(200, f2=6)[0] if while_open else pump.fault(f2=6)
    words = [{"normal": True}, {"label": "waer"}, {"label": "wear"}]
    expected = [("novel", None), ("novel", "normal"), ("known fault", "waer"), ("known fault", "wear")]
    numbers = []
    for word, verdict in zip(words, expected[1:], strict=True):
        numbers.append(client.label(alert=alert.id, **word).teaching)
        assert verdicts(client, key) == [verdict]
    assert [(each.label, each.replaces) for each in client.status(key).teachings] == [("wear", numbers[:2])]
    for number, verdict in zip(reversed(numbers), reversed(expected[:-1]), strict=True):
        client.undo(number)
        assert verdicts(client, key) == [verdict]
        assert bool(client.status(key).alerts) == (while_open and verdict[1] != "normal")


def test_a_state_that_was_marked_normal_and_then_named_alerts_again(client, key):
    pump = Machine(client, key)
    alert = pump.fault(f2=6)
    client.label(alert=alert.id, normal=True), client.label("leak", alert=alert.id)
    assert pump.fault(f2=6).label == "leak"


def test_a_correction_reaches_the_twins(client, key):
    pump, twin = Machine(client, f"{key}-1"), Machine(client, f"{key}-2", offset=30.0)
    alert = pump.fault(f2=6)
    client.label("waer", alert=alert.id, also=f"{key}-*"), client.label("wear", alert=alert.id)
    assert twin.fault(f2=6).label == "wear"


def test_a_name_reaches_every_alert_of_a_large_group(client, key):
    pump = Machine(client, key)
    rows = pump.rows.copy()
    rows[::2000, 0] += 1000
    for _ in range(26):
        client.publish_many(key, rows, names(8), ts=START + pump.sent + np.arange(len(rows)))
        pump.sent += len(rows)
    client.label("spike", alert=client.alerts(key)[0].id)
    assert verdicts(client, key) == [("known fault", "spike")] * 520


def test_a_huge_spike_is_not_the_same_as_a_small_one(client, key):
    pump = Machine(client, key)
    small, huge = pump.fault(f0=3), pump.fault(3, f0=1000)
    assert huge.group != small.group and huge.previous is None
    client.label(alert=small.id, normal=True)
    assert verdicts(client, key) == [("novel", "normal"), ("novel", None)] and pump.run(3, f0=1000)


@SEEDS
def test_a_name_holds_for_any_strength_and_is_withheld_from_other_faults(client, key, seed):
    pump = Machine(client, key, seed)
    client.label("leak", alert=pump.fault(f1=6, f4=-5).id)
    for strength in (0.5, 1, 4):
        alert = pump.fault(f1=6 * strength, f4=-5 * strength)
        assert alert.label == "leak" and 0.5 < alert.confidence < 1
    for other in ({"f1": 6, "f4": 5}, {"f1": -6, "f4": 5}, {"f1": 6, "f6": -8}, {"f3": 6}):
        alert = pump.fault(**other)
        assert (alert.kind, alert.label, alert.confidence) == ("novel", None, None)


def test_a_changed_setting_leaves_an_acknowledged_alert_alone(client, key):
    pump = Machine(client, key)
    (alert,) = pump.run(300, f0=5)
    client.acknowledge(alert.id)
    for change in ({"false_alerts": "1/year"}, {"false_alerts": "1/day"}, {"features": {"f3": {"min_change": 1.0}}}):
        client.configure(key, **change)
        assert not pump.run(300, f0=5)
        assert [(each.id, each.pages) for each in client.status(key).alerts] == [(alert.id, False)]


@SEEDS
@pytest.mark.parametrize("feature", [None, "f2"])
def test_an_accepted_change_is_normal_and_all_else_is_as_before(client, key, seed, feature):
    pump = Machine(client, key, seed)
    client.label("leak", alert=pump.fault(f5=7).id)
    assert pump.run(300, f2=9)
    done = client.accept(key, feature)
    assert not client.status(key).alerts and not pump.run(3000, f2=9)
    for shifts, label, culprit in (({"f5": 7}, "leak", "f5"), ({"f0": 6}, None, "f0"), ({"f2": 15}, None, "f2")):
        pump.run(200, **{"f2": 9} | shifts)
        (alert,) = client.status(key).alerts
        assert (alert.label, alert.findings[0].feature) == (label, culprit)
        assert not pump.run(400, f2=9) and not client.status(key).alerts
    client.undo(done.teaching)
    assert blamed(pump.run(50, f2=9)[0]) == {"f2"}


def test_accepting_one_feature_leaves_anothers_alert_open(client, daemon, key):
    pump = Machine(client, key)
    (alert,) = pump.run(300, f2=9, f6=-7)
    assert "Accepted f2" in grbf("accept", key, "--feature", "f2", "--port", daemon.port)
    pump.run(100, f2=9, f6=-7)
    assert [(each.id, blamed(each)) for each in client.status(key).alerts] == [(alert.id, {"f6"})]
    with pytest.raises(Refused, match="has no feature 'temp'"):
        client.accept(key, "temp")


def test_limits_that_cross_are_refused_and_never_stop_a_key(client, key):
    pump = Machine(client, key)
    client.configure(key, features={"f1": {"max": 20.0}})
    with pytest.raises(Refused, match="is above its max"):
        client.configure(key, features={"f1": {"min": 30.0}})
    assert client.settings(key).features["f1"].min is None and not pump.run(50)
    client.configure(f"{key}*", features={"f1": {"min": 30.0}})
    assert [alert.kind for alert in pump.run(50)] == ["limit"]


def test_reannealing_can_keep_the_named_faults(client, key):
    pump = Machine(client, key)
    client.label("leak", alert=pump.fault(f5=7).id), client.label(alert=pump.fault(f1=7).id, normal=True)
    client.reanneal(key, keep_faults=True)
    pump.rows += 20
    pump.run(2300)
    assert [pump.fault(f5=7).label, pump.fault(f1=7).label] == ["leak", None]


@pytest.mark.parametrize("seed", range(12))
def test_a_key_equals_one_that_was_given_only_what_still_stands(client, key, seed):
    chance, machines = random.Random(seed), [Machine(client, f"{key}-{name}", seed) for name in "ab"]
    for machine in machines:
        machine.fault(f1=6), machine.fault(f4=-6), machine.fault(f1=7), machine.run(200, f6=6, f7=5)
    busy, plain = machines
    openings = [alert.opened_sample for alert in client.alerts(busy.key) if not alert.provisional]

    def give(machine, opening, word):
        if opening is None:
            return client.accept(machine.key, word).teaching
        return client.label(word, alert=f"{machine.key}@{opening}", normal=word is None).teaching

    given = {}
    for _ in range(10):
        if given and chance.random() < 0.35:
            del given[client.undo(chance.choice(list(given))).teaching]
        else:
            is_label = chance.random() < 0.75
            words = (None, "leak", "wear") if is_label else (None, "f6", "f2")
            command = chance.choice(openings) if is_label else None, chance.choice(words)
            given[give(busy, *command)] = command
    for teaching in client.status(busy.key).teachings:
        give(plain, *given[teaching.number])

    def facts(machine):
        status = client.status(machine.key)
        teachings = [(each.label, each.is_fault, each.samples, each.accepted) for each in status.teachings]
        alerts = [(each.opened_sample, each.kind, each.label, each.is_open) for each in client.alerts(machine.key)]
        answers = [client.predict(machine.key, dict(zip(names(8), row, strict=True))) for row in 4 * machine.rows[:5]]
        return teachings, alerts, status.log_likelihood, [msgspec.structs.astuple(each)[:4] for each in answers]

    for shifts in ({"f6": 6, "f7": 5}, {}, {"f1": 6}, {}, {"f4": -6}, {}):
        assert facts(busy) == facts(plain)
        busy.run(200, **shifts), plain.run(200, **shifts)
