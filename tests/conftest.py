import os
import shutil
import subprocess

import pytest
from hypothesis import settings

import released
from grbf_client import Client
from grbf_service import compiling
from grbf_service.server import child

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the long tests at their whole length")
    parser.addoption("--no-skips", action="store_true", help="fail where a system program is missing")


@pytest.fixture(scope="session")
def full(request):
    return request.config.getoption("--full")


@pytest.fixture(scope="session")
def program(request):
    """Finds a system program, or skips the test and says which package has it."""

    def find(name, package):
        path = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin")
        if not path:
            (pytest.fail if request.config.getoption("--no-skips") else pytest.skip)(f"needs {name}, from {package}")
        return path

    return find


@pytest.fixture(scope="session", autouse=True)
def compiled():
    """Fill the kernels' cache once, before any child process needs it."""
    compiling.warm_up()


@pytest.fixture(scope="session")
def daemon(tmp_path_factory):
    """One daemon for the tests that only need keys of their own."""
    state = tmp_path_factory.mktemp("daemon") / "state"
    with child.serve(state, "--warm-up", "2000", "--silent-after", "never") as running:
        yield running


@pytest.fixture
def client(daemon):
    with Client(daemon.address) as connected:
        yield connected


@pytest.fixture
def key(request):
    return "".join(letter if letter.isalnum() else "_" for letter in request.node.name)


@pytest.fixture(scope="session")
def release(request, program):
    try:
        return released.Release(request.config.cache.mkdir(f"release-{released.COMMIT}"), program("git", "git"))
    except subprocess.CalledProcessError:
        (pytest.fail if request.config.getoption("--no-skips") else pytest.skip)("needs the repository's whole history")
