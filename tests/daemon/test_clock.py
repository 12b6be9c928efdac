"""A key's one clock, when its stamps are wrong."""

import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from grbf_client import Client
from grbf_service.server import child
from grbf_stream.rows.clock import NOW, STEP, Clock
from plant import START, Machine, eventually, healthy, names, replay

IN_2099 = 4.07e9
WRONG = {"1970": 0.0, "2099": IN_2099, "a month ahead": START + 30 * 86400, "a month back": START - 30 * 86400}


@pytest.mark.parametrize("wrong", WRONG)
@pytest.mark.parametrize("places", [range(100, 700, 100), range(100, 106), [0, 1, 50, 300, 302, 304]], ids=str)
def test_stray_stamps_do_not_end_the_warm_up(wrong, places):
    times = START + np.arange(4000.0)
    times[list(places)] = WRONG[wrong]
    outcome = replay(healthy(4000), times)
    timed = replay(healthy(4000), times, warm_up="7d")
    assert timed.status.progress * 7 * 86400 == pytest.approx(4000, abs=30)
    assert timed.status.odd_times > 0 and not timed.opened and not outcome.opened


@given(
    st.lists(st.tuples(st.integers(20, 190), st.sampled_from([*WRONG.values()]), st.integers(1, 8)), max_size=1),
    st.sampled_from([0.1, 1.0, 600.0]),
)
def test_runs_of_wrong_stamps_that_tick_add_no_time(runs, interval):
    stamps = START + interval * np.arange(2000)
    clean = Clock().advance(stamps)
    for start, origin, length in runs:
        for lap in range(start, 2000 - length, 200):
            stamps[lap : lap + length] = origin + interval * np.arange(length)
    times = Clock().advance(stamps)
    assert (np.diff(times[NOW]) >= 0).all()
    assert times[STEP].sum() == pytest.approx(clean[STEP].sum(), abs=50 * max(interval, 1))
    assert times[NOW, -1] == pytest.approx(stamps[-1], abs=50 * max(interval, 1))


@pytest.mark.parametrize("error", [-START, 3600.0, -3600.0, IN_2099 - START])
@pytest.mark.parametrize("interval", [1.0, 60.0])
def test_every_other_stamp_may_be_wrong(error, interval):
    stamps = START + interval * np.arange(5000)
    stamps[1::2] += error
    assert Clock().advance(stamps)[STEP].sum() == pytest.approx(5000 * interval, rel=0.05)


def test_a_stray_that_is_no_further_than_the_nights_of_a_day_shift_adds_nothing():
    stamps = START + 60.0 * np.flatnonzero(np.arange(7 * 1440) % 1440 < 480)
    clean = Clock().advance(stamps)
    stamps[-100] += 86400
    assert Clock().advance(stamps)[STEP].sum() == clean[STEP].sum()


def test_stamps_that_flip_between_two_clocks_add_no_time():
    stamps = START + np.arange(6000.0) - 30 * 86400 * (np.arange(6000) // 100 % 2)
    times = Clock().advance(stamps)
    assert times[STEP].sum() == pytest.approx(6000, abs=200) and times[NOW, -1] - START == pytest.approx(6000, abs=200)


@given(st.lists(st.sampled_from([0.0, 1.0, 1.0, 1.0, -5.0, 7.5, 3600.0, -1e9, 1e9]), min_size=2), st.integers(1, 50))
def test_time_never_runs_backwards_and_batching_changes_nothing(gaps, cut):
    stamps, clock = START + np.cumsum(gaps), Clock()
    whole = Clock().advance(stamps)
    assert (whole[STEP] >= 0).all() and (np.diff(whole[NOW]) >= 0).all()
    assert np.array_equal(np.hstack([clock.advance(stamps[:cut]), clock.advance(stamps[cut:])]), whole)


@pytest.fixture
def send(client, key):
    def publish(first, count, backfill=False):
        client.publish_many(key, healthy(count), names(8), ts=first + np.arange(count), backfill=backfill)
        status = client.status(key)
        assert status.is_muted == status.is_frozen
        return status.is_muted

    return publish


def test_a_span_that_has_ended_stays_so_when_the_clock_resets(client, key, send):
    send(START, 100), client.mute(key, "600s"), client.freeze(key, "600s")
    assert [send(START + 100, 590), send(START + 690, 30), send(0.0, 100), send(START - 5000, 100)] == [
        True,
        *[False] * 3,
    ]


@pytest.mark.parametrize("wrong", [0.0, IN_2099, START + 86400])
def test_a_wrong_stamp_makes_a_span_neither_longer_nor_shorter(client, key, send, wrong):
    send(START, 100), send(wrong, 1), client.mute(key, "600s"), client.freeze(key, "600s")
    assert [send(START + 100, 200), send(wrong, 1), send(START + 300, 380), send(START + 680, 40)] == [
        *[True] * 3,
        False,
    ]


def test_a_real_pause_counts_against_a_span(client, key, send):
    send(START, 100), client.mute(key, "4h"), client.freeze(key, "4h")
    assert [send(START + 3 * 3600, 20), send(START + 5 * 3600, 20)] == [True, False]


def test_neither_a_pause_before_a_span_nor_a_backfill_counts_against_it(client, key, send):
    send(START, 100), send(START + 86400, 1), client.mute(key, "600s"), client.freeze(key, "600s")
    live = START + 86401
    assert send(live, 100) and send(START - 9000, 5000, backfill=True) and send(live + 100, 100)
    assert send(live + 200, 1000, backfill=True) and send(live + 9000, 300) and not send(live + 9300, 200)


def test_a_span_ends_by_the_wall_clock_if_its_key_stays_quiet_through_a_restart(tmp_path):
    with child.serve(tmp_path / "state", "--warm-up", "2000") as first, Client(first.address) as client:
        pump = Machine(client, "pump")
        client.mute("pump", "3s"), client.freeze("pump")
        client.publish("pump", dict.fromkeys(names(8), 99.0), ts=START + pump.sent)
        assert not client.alerts()[0].pages
        first.process.terminate(), first.process.wait(), time.sleep(1)
        with child.serve(tmp_path / "state", "--warm-up", "2000", port=first.port):
            eventually(lambda: client.alerts()[0].pages)
            client.publish("pump", dict.fromkeys(names(8), 99.0), ts=0.0)
            assert (client.status("pump").is_muted, client.status("pump").is_frozen) == (False, True)
