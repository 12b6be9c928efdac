"""A state folder of format 1 opens whole. Never change the folder or its answers.

Its monitors are fitted again from their evidence, so their scores are near the stored ones and not equal to them.
"""

import gzip
import json
from pathlib import Path

import pytest

from grbf_client import Client
from grbf_service.server import child

FIXTURE = Path(__file__).parent / "format-1"


def test_format_1(tmp_path):
    """It was left by kill -9, with snapshots, a journal tail, an open alert, a teaching, a mute and a version."""
    (state := tmp_path / "state").mkdir()
    (state / "state.db").write_bytes(gzip.decompress((FIXTURE / "state.db.gz").read_bytes()))
    expected = json.loads((FIXTURE / "answers.json").read_text())
    with child.serve(state) as daemon, Client(daemon.address) as client:
        assert "replayed the journal" in daemon.log.read_text()
        for key, facts in expected["statuses"].items():
            status = client.status(key)
            teachings, alerts = [each.label for each in status.teachings], [each.id for each in status.alerts]
            assert [status.samples, status.stage, status.is_muted, status.classes, teachings, alerts] == facts
        for key, x, label, log_likelihood, novelty in expected["predictions"]:
            answer = client.predict(key, x)
            assert answer.label == label
            assert answer.log_likelihood == pytest.approx(log_likelihood, abs=4)
            assert (answer.novelty > 0.5) == (novelty > 0.5)
        assert [[alert.id, alert.message] for alert in client.alerts()] == expected["alerts"]
        assert client.settings("pump").warm_up == 300
        client.publish("pump", expected["predictions"][0][1])
        assert client.status("pump").alerts[0].id == expected["statuses"]["pump"][-1][0]
        assert client.label("again", key="pump", samples=(10, 19)).samples == 10
        assert client.undo(1).keys == client.rollback("pump").keys == ["pump"]
