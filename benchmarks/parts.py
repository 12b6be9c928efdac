"""What each part of the monitor is worth: the plants again, with a copy of the library that lacks it."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import grbf_stream
import plant_logs
import tables
from plant_logs import Judged

# The file of `monitor` to change, a pattern in it, and what replaces that.
WITHOUT = {
    "nothing": ("views.py", "^COUNT", "COUNT"),
    "all neurons but one": ("baseline.py", r"^NEURONS = \S+", "NEURONS = 1.0"),
    "relations": ("views.py", r"(Chart\(RELATION, \S+) [\d.]+", r"\1 1e9"),
    "the time of day": ("views.py", r"(Chart\(HOUR, \S+) [\d.]+", r"\1 1e9"),
    "steps": ("views.py", r"(Chart\(STEP, \S+) [\d.]+", r"\1 1e9"),
    "spreads": ("views.py", r"(Chart\((?:JITTER|SWING), \S+) [\d.]+", r"\1 1e9"),
    "plain values": ("views.py", r"(Chart\(VALUE, \S+) [\d.]+", r"\1 1e9"),
    "following the seasons": ("baseline.py", r"^(\w*FOLLOWING) = \S+", r"\1 = 0.0"),
    "habits": ("habits.py", r"^    return \(length <= BRIEF.*", "    return False"),
    "standing changes": ("standing.py", r"^HOURS = \S+", "HOURS = 1e9"),
}


def run(folder):
    headings = ["without", "mean F1", "Tennessee Eastman", "BATADAL", "NAB", "transformers-7d", "wind-turbines-7d"]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        tables.show(headings, pool.map(partial(_without, folder), WITHOUT))


def _without(folder, part):
    name, pattern, replacement = WITHOUT[part]
    with tempfile.TemporaryDirectory() as scratch:
        path = shutil.copytree(Path(grbf_stream.__file__).parent, Path(scratch, "grbf_stream")) / "monitor" / name
        text, count = re.subn(pattern, replacement, path.read_text(), flags=re.MULTILINE)
        assert count, part
        path.write_text(text)
        printed = subprocess.check_output([sys.executable, __file__, folder], env=os.environ | {"PYTHONPATH": scratch})
    return [part, *json.loads(printed)]


def _measure(folder):
    faulty, healthy = plant_logs.load_all(folder)
    judged = {name: {key: Judged.of(each) for key, each in runs.items()} for name, runs in faulty.items()}
    weeks = [map(Judged.of, healthy[name].values()) for name in ("transformers-7d", "wind-turbines-7d")]
    return [
        f"{np.mean([plant_logs.events(runs.values())[-1] for runs in judged.values()]):.3f}",
        f"{plant_logs.detection_rate(judged['tennessee-eastman'].values()):.1%}",
        f"{plant_logs.batadal_s(judged['batadal']['2017']):.3f}",
        f"{plant_logs.nab_score(judged['nab'].values()):.1f}",
        *(f"{plant_logs.share_of_health(runs, 'is_alert'):.1%}" for runs in weeks),
    ]


if __name__ == "__main__":
    print(json.dumps(_measure(Path(sys.argv[1]))))
