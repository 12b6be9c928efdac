"""Live readings with wrong stamps."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grbf_service.inputs.assembler import LiveAssembler
from plant import START


def assemble(readings, interval):
    assembler = LiveAssembler(interval, 3600.0)
    samples = [sample for reading in readings for sample in assembler.hear("key", *reading, 0.0)]
    return samples + assembler.finish()


@pytest.mark.parametrize("interval", [None, 1.0])
@pytest.mark.parametrize("features", ["a", "abc"])
@pytest.mark.parametrize("error", [3600.0, 2.4e9, -3600.0, -START])
@pytest.mark.parametrize("lasts", [False, True])
def test_a_wrong_stamp_or_a_step_of_the_clock_stalls_nothing(interval, features, error, lasts):
    readings = [
        (name, START + i + error * (i >= 10 if lasts else (i, name) == (10, "a")), float(i), True)
        for i in range(1000)
        for name in features
    ]
    samples = assemble(readings, interval)
    assert 999 <= len(samples) <= 1002
    assert [sample.x for sample in samples[-900:]] == [dict.fromkeys(features, i) for i in range(100, 1000)]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([0.0, 1.0, 2.0, 3.0, 1e4, 4e9]), st.booleans())))
def test_with_no_interval_every_reading_is_in_a_sample_whatever_its_time(given):
    readings = [(name, time, float(i), is_stamped) for i, (name, time, is_stamped) in enumerate(given)]
    samples = assemble(readings, None)
    assert {value for sample in samples for value in sample.x.values()} == set(range(len(given)))
    assert len(samples) <= len(given)


def test_a_tag_whose_clock_is_behind_joins_the_others_samples():
    readings = [(name, START + i - lag, float(i), True) for i in range(100) for name, lag in (("a", 0), ("b", 7200))]
    for interval in (None, 1.0):
        assert [sample.x for sample in assemble(readings, interval)] == [{"a": i, "b": i} for i in range(100)]


def test_a_tag_whose_clock_is_ahead_fills_no_interval_twice():
    readings = [
        (name, START + i + lead, 1.0, True)
        for i in range(100)
        for name, lead in (("a", 0), ("b", 30))[: 2 - bool(i % 5)]
    ]
    assert len(assemble(readings, 1.0)) <= 100 + 130


@pytest.mark.parametrize(("outage", "expected"), [(0.0, 10), (20.0, 30), (3600.0, 200)])
def test_queued_readings_with_no_time_make_up_only_the_intervals_that_were_missed(outage, expected):
    assembler = LiveAssembler(1.0, 3600.0)
    samples = [each for i in range(1, 201) for each in assembler.hear("key", "a", START + i / 20, i, False, outage)]
    assert len(samples + assembler.finish()) == pytest.approx(expected, abs=1)
