"""A log saved in the ways that people and spreadsheets save them reads as the clean one does."""

import gzip
import io
import re

import numpy as np
import pandas as pd
import pytest

from grbf_service.errors import ServiceError
from grbf_service.inputs.files import text
from grbf_service.inputs.files.options import ReadOptions
from grbf_service.inputs.files.reader import Reader

TIMES = pd.date_range("2024-03-13 23:50", periods=40, freq="min")
_random = np.random.default_rng(0)
LOG = pd.DataFrame(
    {"time": TIMES, "temp °C": _random.normal(0, 20, 40).round(2), "rpm": _random.integers(1400, 1500, 40)}
)
LOG["label"] = _random.choice(["idle", "load, high"], 40)
CLEAN = LOG.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = LOG.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")


def dated(form):
    return LOG.to_csv(index=False, date_format=form)


def parquet():
    LOG.to_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


FORMS = {
    "clean": CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16 with tabs": LOG.to_csv(index=False, sep="\t").encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "all quoted": LOG.to_csv(index=False, quoting=1),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": LOG.to_csv(index=False, decimal=","),
    "thousands": re.sub(r",1(4\d\d),", r',"1,\1",', CLEAN),
    "European thousands": re.sub(r";1(4\d\d);", r";1.\1;", EUROPEAN),
    "sep line": "sep=;\n" + EUROPEAN,
    "title rows": "Pump 1 log,,,\nExported 2024-03-14\n\n" + CLEAN,
    "unit row": f"{HEADER}\n,°C,1/min,\n{BODY}",
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n", 7),
    "repeated header": CLEAN.replace("2024-03-14 00:00", f"{HEADER}\n2024-03-14 00:00"),
    "footer": CLEAN + "End of report\n",
    "totals": CLEAN + "Total,12.5,58000,\n",
    "separator ends the data rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "separator ends every row": CLEAN.replace("\n", ",\n"),
    "pandas's index": LOG.to_csv(),
    "R's row names": LOG.to_csv(index_label=False),
    "spaces": CLEAN.replace(",", ", ", 3),
    "trailing minus": re.sub(r",-([\d.]+)", r",\1-", CLEAN),
    "units in cells": re.sub(r"(\d),(14\d\d),", r"\1 °C,\2,", CLEAN),
    "day first": dated("%d/%m/%Y %H:%M"),
    "month first": dated("%m/%d/%y %I:%M:%S %p"),
    "month's name": dated("%d-%b-%Y %H:%M:%S"),
    "slashed ISO": dated("%Y/%m/%d %H:%M:%S"),
    "Zulu": dated("%Y-%m-%dT%H:%M:%SZ"),
    "offset": LOG.assign(time=TIMES.tz_localize("UTC").tz_convert("Asia/Tokyo")).to_csv(index=False),
    "milliseconds": LOG.assign(time=TIMES.as_unit("ms").astype(int)).to_csv(index=False),
    "date and time": LOG.assign(Date=TIMES.date, time=TIMES.time).to_csv(index=False),
    "German names": LOG.assign(Datum=TIMES.strftime("%d.%m.%Y"), Uhrzeit=TIMES.time).iloc[:, 1:].to_csv(index=False),
    "newest first": LOG[::-1].to_csv(index=False),
    "JSON Lines": LOG.to_json(orient="records", lines=True, date_format="iso"),
    "Parquet": parquet(),
}


def read(tmp_path, content, **options):
    (tmp_path / "log").write_bytes(content if isinstance(content, bytes) else content.encode())
    told = []
    reader = Reader([tmp_path / "log"], ReadOptions(**options), told.extend)
    frames = [pd.DataFrame(c.values, columns=c.features).assign(time=c.times, label=c.labels) for c in reader]
    return pd.concat(frames, ignore_index=True), "\n".join(told + reader.gaps.describe())


@pytest.mark.parametrize("block", [text.BLOCK, 700])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_the_same(tmp_path, monkeypatch, form, block):
    monkeypatch.setattr(text, "BLOCK", block)
    found, _ = read(tmp_path, FORMS[form])
    assert set(found) == set(LOG)
    assert found.time.tolist() == TIMES.as_unit("s").astype(int).tolist() and found.label.tolist() == LOG.label.tolist()
    assert np.allclose(found[["temp °C", "rpm"]], LOG[["temp °C", "rpm"]], rtol=1e-12)


@pytest.mark.parametrize(
    ("content", "message", "option"),
    [
        (
            "time,a\n02/03/2024 10:00,1\n02/03/2024 10:01,2\n",
            "day and month.*--time-format",
            {"time_format": "%d/%m/%Y %H:%M"},
        ),
        ("time,a\n45364.5,1\n45364.6,2\n", "--time-format excel", {"time_format": "excel"}),
        ('a,b\n"1,234",5\n"2,345",6\n', "--decimal", {"decimal": ","}),
        ("a,b\n1,2\n3,4\n5,6,7\n8,9\n", "line 4.*more cells", None),
        ("a,a\n1,2\n", "two columns are named 'a'", None),
        ("time,a\n2024-01-01,1\n2024-13-45,2\n", "'2024-13-45' is not a time", None),
        ("key,a\npump,1\n,2\n", "key column", None),
        ('{"a": 1}\n{"a": 2,}\n', "line 2 is not JSON", None),
        (gzip.compress(CLEAN.encode())[:-30], "cut short", None),
        (b"PK\x03\x04", "workbook", None),
        ("time,unit,a\n" + "".join(f"{i // 2},P{i % 2},1.5\n" for i in range(30)), "--key 'unit'", None),
        ("", "empty", None),
        (HEADER, "no rows", None),
    ],
)
def test_doubt_gets_a_message_and_a_flag_settles_it(tmp_path, content, message, option):
    with pytest.raises(ServiceError, match=message):
        read(tmp_path, content)
    assert option is None or len(read(tmp_path, content, **option)[0]) == 2


def test_midnight_settles_day_and_month(tmp_path):
    found, _ = read(tmp_path, "time,a\n02/03/2024 23:59,1\n03/03/2024 00:00,2\n")
    assert found.time.tolist() == [1709423940, 1709424000]


def test_the_hour_that_comes_twice(tmp_path):
    stamps = pd.date_range("2024-10-26 23:00", periods=12, freq="20min", tz="UTC")
    content = pd.DataFrame({"time": stamps.tz_convert("Europe/Berlin").tz_localize(None), "a": 1}).to_csv(index=False)
    assert (
        read(tmp_path, content, timezone="Europe/Berlin")[0].time.tolist() == stamps.as_unit("s").astype(int).tolist()
    )


def test_no_header_loses_no_row(tmp_path):
    found, told = read(tmp_path, "1.5,20\n3.5,40\n")
    assert found["column 1"].tolist() == [1.5, 3.5] and "no header" in told


def test_historian_values_are_counted_gaps(tmp_path):
    content = "flow;flow quality;on;note\nI/O Timeout;Good;ON;a\n1,5;Good;OFF;b\n-9999;192;ON;c\n"
    content += "2,5;Bad;ON;d\n;Good;ON;e\n3,5;;ON;f\n"
    found, told = read(tmp_path, content, missing=("-9999",))
    assert np.array_equal(found.flow, [np.nan, 1.5, np.nan, np.nan, np.nan, 3.5], equal_nan=True)
    assert found.on.tolist() == [1, 0, 1, 1, 1, 1]
    assert all(
        part in told
        for part in ("1 'I/O Timeout'", "1 declared missing", "1 of bad quality", "1 empty", "left out: note")
    )


def test_tags_are_held_up_to_their_age(tmp_path):
    content = "tag,time,value\npump.b,0,5\npump.a,1,1\npump.a,22,2\npump.a,100,3\nother,3,1\n"
    found, told = read(tmp_path, content, tags="{key}.{feature}", interval="10s", max_age="25s")
    assert found.time.tolist() == [0, 10, 20, 30, 40, 100] and "'other'" in told
    assert np.array_equal(found[["a", "b"]].fillna(0).T, [[0, 1, 1, 2, 2, 3], [5, 5, 5, 0, 0, 0]])


def test_an_accent_is_one_letter_however_it_is_spelt(tmp_path):
    (path := tmp_path / "log.csv").write_text("key,de\u0301bit\npu\u0308mp,1\np\u00fcmp,2\n", "utf-8")
    (chunk,) = Reader([path], ReadOptions(), list)
    assert (chunk.keys, chunk.features) == (["p\u00fcmp"], ["d\u00e9bit"])
