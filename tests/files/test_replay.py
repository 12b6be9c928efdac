"""`grbf replay`: its outputs, its report in a real browser, and the way from a trial to a live daemon."""

import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from grbf_client import Client
from grbf_service.server import child
from plant import START, grbf, healthy, names

HOSTILE = "=1+1\"<img src=x onerror='document.title=1'></svg>$\\frac$\x1b[2J"


def log(count=4000, seed=0, **columns):
    rows = healthy(count, seed)
    rows[3000:3300, 2] += 6
    return pd.DataFrame(rows, columns=names(8)).assign(
        time=pd.to_datetime(START + np.arange(count), unit="s"), **columns
    )


def alerts_in(output):
    return [line for line in output.splitlines() if "  alert " in line]


def test_a_line_for_each_row_of_many_keys_and_files(tmp_path):
    fleet = pd.concat([log(key="b"), log(seed=1, key="a")]).sort_values("time", kind="stable", ignore_index=True)
    fleet[:5000].to_csv(tmp_path / "1.csv.gz", index=False)
    fleet[5000:].to_parquet(tmp_path / "2.parquet", index=False)
    output = grbf(
        "replay", tmp_path / "1.csv.gz", tmp_path / "2.parquet", "--warm-up", 2000, "--out", tmp_path / "out.csv"
    )
    out = pd.read_csv(tmp_path / "out.csv", parse_dates=["time"])
    assert out.key.tolist() == fleet.key.tolist() and out.time.dt.tz_localize(None).tolist() == fleet.time.tolist()
    assert out.alert[6020:6600].all() and not out.alert[:6000].any() and not out.alert[6800:].any()
    assert out.novelty[6020:6600].median() > 0.9 > 0.3 > out.novelty[:6000].median()
    assert "8,000 rows for 2 keys. Alerts: 2 novel." in output and not out.standing.any()
    assert f"{out.alert[3998:].mean():.1%} of the time in alert, and 0.0% with a standing change" in output


def test_tags_on_change_raise_the_same_alerts(tmp_path):
    wide = log().round(dict.fromkeys(names(8), 1))
    changes = wide.set_index("time").pipe(lambda rows: rows.where(rows.diff() != 0))
    long = changes.add_prefix("pump.").reset_index().melt("time", var_name="tag").dropna()
    wide.to_csv(tmp_path / "pump.csv", index=False), long.to_csv(tmp_path / "long.csv", index=False)
    expected = alerts_in(grbf("replay", tmp_path / "pump.csv", "--warm-up", 2000))
    for flags in ((), ("--interval", "1s")):
        assert (
            alerts_in(grbf("replay", tmp_path / "long.csv", "--tags", "{key}.{feature}", "--warm-up", 2000, *flags))
            == expected
            != []
        )


def test_from_trial_to_live(tmp_path):
    trial, state = log(5000), tmp_path / "state"
    trial.loc[1000:1499, "f5"] += 8
    trial.loc[4800:, "f5"] += 8
    trial.to_csv(tmp_path / "pump.csv", index=False)
    ranges = [
        text for span in ((0, 999), (1500, 2799)) for text in ("--healthy", "..".join(str(trial.time[i]) for i in span))
    ]
    output = grbf("replay", tmp_path / "pump.csv", *ranges, "--state", state)
    assert re.findall(r"pump@(\d\d)\d\d opened", output) == ["30", "48"]
    with child.serve(state) as daemon, Client(daemon.address) as client:
        status, (last, first) = client.status("pump"), client.alerts()
        assert (status.stage, status.samples, last.is_open, last.pages) == ("watching", 5000, True, False)
        assert client.label("leak", alert=first.id).samples > 250
        client.publish("pump", trial.iloc[-1][names(8)].to_dict(), ts=START + 5000)
        assert [(alert.id, alert.pages) for alert in client.status("pump").alerts] == [(last.id, True)]


def test_known_incidents(tmp_path):
    trial = log(6000)
    trial.loc[5000:5100, "f0"] += 8
    trial.to_csv(tmp_path / "pump.csv", index=False)
    (tmp_path / "known.csv").write_text(f"Start;End\n{trial.time[3200]};{trial.time[3300]}\n{trial.time[4000]};\n")
    output = grbf(
        "replay", tmp_path / "pump.csv", "--warm-up", 2000, "--incidents", tmp_path / "known.csv", "--lead", "5m"
    )
    assert re.search(r"1/week +1 of 2 +3 minutes early +1 +151\.2", output)


def test_an_alert_that_is_still_open_caught_its_incident_and_one_that_matches_nothing_is_an_error(tmp_path):
    trial, known, report = log(3300, key="pump"), tmp_path / "known.csv", tmp_path / "report.html"
    trial.to_csv(tmp_path / "log.csv", index=False)

    def backtest(row, **options):
        known.write_text(f"key,start\n{row}\n")
        flags = "--warm-up", 2000, "--incidents", known, "--lead", "10s", "--report", report
        return grbf("replay", tmp_path / "log.csv", *flags, **options)

    assert re.search(r"1/week +1 of 1 +5 minutes early +0 ", backtest(f"pump,{trial.time[3299]}"))
    assert "5 minutes early" in report.read_text()
    assert "'pmup', which is no key" in backtest(f"pmup,{trial.time[3299]}", fails=True)
    assert "incident 2 has no start" in backtest(f"pump,{trial.time[3299]}\npump,", fails=True)
    assert "outside the log" in backtest("pump,2001-01-01 00:00", fails=True)


@pytest.fixture
def hostile(tmp_path):
    labels = np.where(np.arange(4000) < 1500, np.where(healthy(4000)[:, 0] > 0, HOSTILE, "plain"), None)
    log(key=HOSTILE, label=labels).rename(columns={"f2": HOSTILE}).to_csv(tmp_path / "log.csv", index=False)
    return grbf(
        "replay",
        tmp_path / "log.csv",
        "--warm-up",
        2000,
        "--out",
        tmp_path / "out.csv",
        "--report",
        tmp_path / "report.html",
        color=True,
    )


def test_users_text_is_no_formula_or_escape(tmp_path, hostile):
    out = pd.read_csv(tmp_path / "out.csv")
    assert set(out.key) == {"'" + HOSTILE} and set(out.label.dropna()) == {"'" + HOSTILE, "plain"}
    assert "\x1b[2J" not in hostile and "\\x1b[2J" in hostile


def test_the_report_in_a_browser(tmp_path, hostile, program):
    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=program("chromium", "chromium")).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        shown = HOSTILE.replace("\x1b", "\\x1b")
        assert (len(requests), page.locator("img").count(), page.title()) == (1, 0, "Replay of log.csv")
        assert page.locator("h2").all_inner_texts() == [shown, "Confusion matrix"]
        assert shown in page.locator(".alerts td").last.inner_text()
        assert {shown, "threshold", "f0"} <= set(page.locator("svg text").all_text_contents())
        assert page.locator("svg").bounding_box()["height"] > 500
