"""The command line, as a newcomer would use it."""

import json
import signal
import subprocess

import pandas as pd
import pytest

from grbf_client import Client
from grbf_service.server import child
from plant import START, eventually, grbf, healthy, names, spawn


def test_the_demo_tells_its_story():
    output = grbf("demo")
    story = [
        "annealing",
        "watching",
        "is taken for",
        "opened: novel",
        "grbf label",
        "opened: known fault (critical): grass",
    ]
    assert sorted(story, key=output.index) == story


def test_an_operators_day(daemon, key, tmp_path):
    def run(*arguments, **options):
        return grbf(*arguments, "--port", daemon.port, **options)

    rows = healthy(3000)
    rows[2500:, 2] += 6
    pd.DataFrame(rows, columns=names(8)).assign(time=START + pd.RangeIndex(3000)).to_csv(
        tmp_path / "log.csv", index=False
    )
    with spawn(
        "watch", key, "--json", "--port", daemon.port, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as watcher:
        assert "Watching" in watcher.stderr.readline()
        assert "Published 3,000 samples" in run("publish", tmp_path / "log.csv", "--as", key)
        alert = json.loads(watcher.stdout.readline())
        watcher.send_signal(signal.SIGINT)
    assert watcher.returncode == 0 and alert["findings"][0]["feature"] == "f2"
    assert (
        alert["id"] in run("status", key) and alert["id"] in run("alerts", key) and "novel" in run("status", f"{key}*")
    )
    run("ack", alert["id"]), run("mute", key, "--for", "1h"), run("freeze", key)
    assert "muted, frozen" in run("status", key) and "acknowledged" in run("alerts", key)
    run("unmute", key), run("unfreeze", key), run("save", key)
    assert "grbf undo" in run("label", alert["id"], "bearing wear") and "bearing wear, a fault" in run("status", key)
    run("undo"), run("label", key, "leak", "--samples", "2600..2700")
    assert "from 61 samples" in run(
        "label", key, "--normal", "--since", "2023-11-14T22:20", "--until", "2023-11-14T22:21"
    )
    (
        run("set", key, "false-alerts=1/month", "faults=leak,crack"),
        run("set", key, "--feature", "f2", "min-change=0.5", "context=false"),
    )
    assert all(text in run("settings", key) for text in ("1/month", "crack", "'min_change': 0.5"))
    (
        run("export", key, tmp_path / "model"),
        run("import", f"{key}-2", tmp_path / "model"),
        run("import", f"{key}-3", "--from", key),
    )
    run("reanneal", key), run("rollback", key)
    assert "before re-annealing" in run("versions", key)
    run("report", alert["id"], "--out", tmp_path / "alert.html"), run("report", key, "--out", tmp_path / "key.html")
    assert all("<svg" in (tmp_path / name).read_text() for name in ("alert.html", "key.html"))
    assert f"{key}-3" in run("delete", f"{key}-*", "--yes")


def test_a_live_pipe_is_published_as_it_comes(daemon, client, key):
    with spawn(
        "publish", "--as", key, "--port", daemon.port, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
    ) as process:
        for text, count in (("a,b\n1.5,2\n3,4\n", 2), ("5,6\n7,", 3), ("8\n", 4)):
            print(text, end="", file=process.stdin, flush=True)
            eventually(lambda count=count: [s.samples for s in client.statuses() if s.key == key] == [count])
    assert process.returncode == 0


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    port, config = child.free_ports(), tmp_path / "grbf.toml"
    config.write_text(f'port = {port}\nwarm-up = 400\nanneal = 10\nsettle = 1\n[keys."fan-*"]\nrule = "published"\n')
    (
        monkeypatch.setenv("GRBF_ANNEAL", "20"),
        monkeypatch.setenv("GRBF_SETTLE", "2"),
        monkeypatch.setenv("GRBF_STATE", str(tmp_path / "state")),
    )
    with spawn("serve", "--config", config, "--settle", "3", "--log-format", "json", stderr=subprocess.PIPE) as process:
        try:
            with Client(f"tcp://127.0.0.1:{port}", timeout=60) as client:
                fan, pump = client.settings("fan-1"), client.settings("pump")
        finally:
            process.terminate()
        log = [json.loads(line)["message"] for line in process.stderr]
    assert (fan.warm_up, fan.anneal, fan.settle, fan.rule, pump.rule) == ("400", "20", "3", "published", "auto")
    assert (process.returncode, log[-1]) == (0, "stopped")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("serve --warm-up soon", "count of samples"),
        ("serve --false-alerts few", "1/week"),
        ("serve --history 7", "unit of time"),
        ("serve --bind nowhere", "IP address"),
        ("serve --state log.csv/state", "state folder"),
        ("serve --config log.csv", "cannot read"),
        ("serve --config typo.toml", "unknown setting 'warmup'"),
        ("serve --port PORT", "another --port"),
        ("replay missing.csv", "does not exist"),
        ("replay log.csv --label labels", "no column 'labels'"),
        ("replay log.csv --key pump-1", "--as"),
        ("replay log.csv --out log.csv", "overwritten"),
        ("replay log.csv --report no/report.html", "no folder"),
        ("replay log.csv --timezone Mars", "Europe/Berlin"),
        ("replay log.csv --encoding klingon", "utf-8"),
        ("replay log.csv --healthy March", "2024-03-01..2024-03-14"),
        ("replay log.csv --running fast", "Current > 0.5"),
        ("replay log.csv --incidents log.csv", "column named start"),
        ("figures log.csv", "--label"),
        ("status nobody --port PORT", "grbf status"),
        ("label nobody@5 x --port PORT", "grbf alerts"),
        ("label pump x --since yesterday --port PORT", "2024-03-01T14:00"),
        ("label pump x --port PORT", "say what to label"),
        ("set pump colour=red --port PORT", "grbf set --help"),
        ("import pump log.csv --port PORT", "grbf export"),
        ("status --credentials log.csv", "grbf keygen"),
        ("backup copy --state nowhere", "not a state folder"),
    ],
)
def test_an_error_is_a_sentence_that_says_what_to_do(daemon, tmp_path, monkeypatch, arguments, advice):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.csv").write_text("time,a,b\n2024-01-01 00:00,1,2\n2024-01-01 00:01,3,4\n")
    (tmp_path / "typo.toml").write_text("warmup = 400\n")
    assert advice in grbf(*arguments.replace("PORT", str(daemon.port)).split(), fails=True)
