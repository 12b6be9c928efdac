"""The last release, run from this repository's own history."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

COMMIT = "d0c8bca"
ROOT = Path(__file__).parent.parent


class Release:
    def __init__(self, folder, git):
        """Raises `CalledProcessError` in a copy that lacks the history. `folder` also keeps its compiled kernels."""
        self.folder = folder
        if not (folder / "pyproject.toml").exists():
            archive = subprocess.run([git, "archive", COMMIT], cwd=ROOT, check=True, capture_output=True).stdout
            with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                files.extractall(folder, filter="data")
        self.path = os.pathsep.join(str(folder / part) for part in ("", "service", "clients", "tests"))

    def run(self, code, *arguments):
        """Run Python, with the release's packages and its tests' helpers. Returns what it printed."""
        command = [sys.executable, "-c", code, *map(str, arguments)]
        variables = os.environ | {"PYTHONPATH": self.path}
        return subprocess.run(command, cwd=self.folder, env=variables, check=True, stdout=subprocess.PIPE).stdout
