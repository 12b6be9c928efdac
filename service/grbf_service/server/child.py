"""A daemon as a child process, on free loopback ports. The demo, the tests and the benchmarks start theirs so."""

import contextlib
import http.client
import os
import random
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from grbf_service.errors import ServiceError
from grbf_wire.basics import HTTP_OFFSET

START_WITHIN = 300.0  # seconds, compiling included


@dataclass
class Child:
    process: subprocess.Popen[bytes]
    port: int
    log: Path

    @property
    def address(self) -> str:
        return f"tcp://127.0.0.1:{self.port}"

    def get(self, path: str) -> tuple[int, str]:
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", self.port + HTTP_OFFSET, timeout=10)
        ) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()


def free_ports(count: int = 3) -> int:
    """The first of `count` free ports in a row, below the range that outgoing connections are given."""
    while True:
        first = random.SystemRandom().randrange(15_000, 32_000)
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
            for port in range(first, first + count):
                stack.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return first


@contextlib.contextmanager
def serve(state: Path, *flags: str, port: int | None = None) -> Iterator[Child]:
    """Yields once the daemon is ready, and stops it afterwards. The user's settings do not reach it."""
    port, log = port or free_ports(), state.with_suffix(".log")
    command = [sys.executable, "-m", "grbf_service", "serve", "--state", str(state), "--port", str(port), *flags]
    environment = {
        name: value for name, value in os.environ.items() if name == "GRBF_TOKEN_DIR" or not name.startswith("GRBF_")
    }
    with log.open("ab") as output, subprocess.Popen(command, stdout=output, stderr=output, env=environment) as process:
        child, deadline = Child(process, port, log), time.monotonic() + START_WITHIN
        try:
            while not _answers(child):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise ServiceError(f"the daemon did not start: {log.read_text()[-2000:]}", "internal")
                time.sleep(0.02)
            yield child
        finally:
            process.terminate()


def _answers(child: Child) -> bool:
    with contextlib.suppress(OSError):
        return child.get("/healthz")[0] == 200
    return False
