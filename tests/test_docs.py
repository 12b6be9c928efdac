"""The manual's examples run, its links lead somewhere, and its lists are whole."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from grbf_service.server import child
from grbf_wire.requests import AnyRequest
from grbf_wire.settings import FeatureSettings, Settings
from plant import grbf

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, languages, port=5570):
    text = (ROOT / page).read_text().replace(":5570", f":{port}").replace(":5571", f":{port + 1}")
    return re.findall(rf"^```({languages})\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", ["README.md", "docs/clients.md", "docs/protocol.md", "docs/river.md", "docs/classic.md"]
)
def test_python_examples(daemon, page):
    examples = blocks(page, "python", daemon.port)
    assert examples
    subprocess.run([sys.executable, "-c", "\n".join(code for _, code in examples)], check=True, timeout=200)


def test_the_tutorial(tmp_path):
    port = child.free_ports()
    steps = [
        code if kind == "sh" else f"python - <<'END'\n{code}END"
        for kind, code in blocks("docs/tutorial.md", "sh|python", port)
    ]
    variables = {
        "GRBF_PORT": str(port),
        "GRBF_TIMEOUT": "60",
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    script = "\n".join(["trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT", *steps])
    printed = subprocess.check_output(["bash", "-ec", script], cwd=tmp_path, env=os.environ | variables, text=True)
    assert set(blocks("docs/tutorial.md", "text")[0][1].splitlines()) <= set(printed.splitlines())


def test_the_example_configuration(tmp_path):
    (tmp_path / "grbf.toml").write_text(blocks("docs/settings.md", "toml")[0][1])
    (tmp_path / "pump-1.csv").write_text("Current,Ambient\n" + "0,20\n" * 50)
    assert "0.0% done" in grbf("replay", tmp_path / "pump-1.csv", "--config", tmp_path / "grbf.toml")


def test_links():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
            assert not anchor or f"# {anchor.replace('-', ' ')}\n" in (page.parent / target).read_text().lower(), anchor


def test_the_references_are_whole(daemon):
    expected = {
        "metrics.md": re.findall(r"^# TYPE (grbf_\w+)", daemon.get("/metrics")[1], re.MULTILINE),
        "settings.md": [
            name.replace("_", "-") for name in Settings.__struct_fields__[:-1] + FeatureSettings.__struct_fields__
        ],
        "protocol.md": [kind.__struct_config__.tag for kind in get_args(AnyRequest)],
    }
    for page, names in expected.items():
        assert names and [name for name in names if f"`{name}" not in (ROOT / "docs" / page).read_text()] == []
