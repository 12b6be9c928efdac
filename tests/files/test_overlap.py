"""What a replay leaves for the daemon: its settings, and which rows it has had."""

import time

import numpy as np
import pandas as pd
import pytest

from grbf_client import Client
from grbf_service.server import child
from plant import START, grbf, healthy, names


@pytest.fixture
def exports(tmp_path):
    """One log of two keys, and two exports of it that overlap, with their columns in different orders."""
    log = pd.DataFrame(healthy(6000).round(3), columns=names(8))
    log = log.mask(log > 2.5).assign(time=START + np.arange(6000) // 2, key=["a", "b"] * 3000)
    log.loc[5000:, "f1"] += 8
    log.to_csv(tmp_path / "whole.csv", index=False)
    log[:4000].to_csv(tmp_path / "1.csv", index=False)
    log[2500:].iloc[:, ::-1].to_csv(tmp_path / "2.csv", index=False)
    return [tmp_path / name for name in ("whole.csv", "1.csv", "2.csv")]


def models(state):
    with child.serve(state) as daemon, Client(daemon.address) as client:
        return [client.export_model(key) for key in "ab"]


def test_files_that_overlap_are_learned_once_in_one_replay(exports, tmp_path):
    whole, first, second = exports
    grbf("replay", whole, "--warm-up", 1000, "--out", tmp_path / "expected")
    assert "Skipped 1,500 rows" in grbf("replay", first, second, "--warm-up", 1000, "--out", tmp_path / "out")
    assert (tmp_path / "out").read_text() == (tmp_path / "expected").read_text()


def test_and_in_several_replays_even_after_the_history_has_gone(exports, tmp_path):
    whole, first, second = exports
    grbf("replay", whole, "--warm-up", 1000, "--state", tmp_path / "expected")
    grbf("replay", first, "--warm-up", 1000, "--state", tmp_path / "state")
    time.sleep(1)
    with child.serve(tmp_path / "state", "--history", "1s"):
        pass
    assert "Skipped 1,500 rows" in grbf("replay", second, "--state", tmp_path / "state")
    assert "Skipped 6,000 rows" in grbf("replay", whole, "--state", tmp_path / "state")
    assert models(tmp_path / "state") == models(tmp_path / "expected")


def test_a_published_file_skips_what_came_live_until_the_model_is_replaced(daemon, client, key, tmp_path):
    log = pd.DataFrame(healthy(900), columns=names(8)).assign(time=START + np.arange(900))
    log.to_parquet(tmp_path / "log.parquet", index=False)
    client.publish_many(key, log[names(8)][:500], ts=log.time[:500].to_numpy()), client.flush()

    def publish():
        return grbf("publish", tmp_path / "log.parquet", "--as", key, "--port", daemon.port), client.status(key).samples

    for text, count in (("Published 400 samples", 900), ("Skipped 900 rows", 900)):
        output, samples = publish()
        assert text in output and samples == count
    client.reanneal(key)
    assert publish()[1] == 1800


def test_rows_that_only_look_alike_are_kept(client, key):
    rows, times = np.ones((20_000, 2)), np.full(20_000, START)
    client.publish_many(key, rows, ["a", "b"], ts=times, source="one")
    client.publish_many(
        key, [[1, 2], [1, None], [1, 1], [1, 1]], ["a", "b"], ts=[START] * 3 + [START + 1], source="two"
    )
    client.publish_many(key, [[1, 2]], ["b", "a"], ts=[START], source="three")
    assert (client.status(key).samples, client.skipped) == (20_004, 1)


def test_a_replays_settings_stay_with_its_keys(exports, tmp_path):
    state = tmp_path / "state"
    grbf("replay", exports[0], "--warm-up", "30d", "--false-alerts", "1/month", "--state", state)
    with child.serve(state) as daemon, Client(daemon.address) as client:
        for key in ("a", "new"):
            client.publish(key, {"f0": 0.0}, ts=START + 3000)
        assert client.status("a").progress == pytest.approx(3000 / 30 / 86400)
        assert [client.settings(key).warm_up for key in ("a", "new")] == ["30d", "7d"]
        client.delete("b")
        assert client.settings("b").warm_up == "7d"
    with child.serve(state, "--false-alerts", "1/day") as daemon, Client(daemon.address) as client:
        assert (client.settings("a").warm_up, client.settings("a").false_alerts) == ("30d", "1/day")
