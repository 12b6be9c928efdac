"""`/metrics`, `/healthz` and `/readyz`."""

import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Iterable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.registry import Collector

from grbf_service.errors import ServiceError


class NotReady(Exception):
    """There are no metrics to give. The scrape must fail, or it would say that no alert is open."""


class _Collector(Collector):
    def __init__(self, read: Callable[[], Iterable[Metric]]) -> None:
        self._read = read

    def collect(self) -> Iterable[Metric]:
        return self._read()


def start(
    host: str, port: int, collect: Callable[[], Iterable[Metric]], trouble: Callable[[], str]
) -> ThreadingHTTPServer:
    """Serve on a thread. `trouble` says why the daemon is not ready, or returns nothing."""
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Collector(collect))

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path, problem = self.path.partition("?")[0], trouble()
            if path == "/metrics":
                try:
                    self.answer(200, generate_latest(registry), "text/plain; version=0.0.4")
                except NotReady:
                    self.answer(503, b"stopping\n")
            elif path == "/healthz" or (path == "/readyz" and not problem):
                self.answer(200, b"ok\n")
            elif path == "/readyz":
                self.answer(503, f"{problem}\n".encode())
            else:
                self.answer(404, b"try /metrics, /healthz or /readyz\n")

        def answer(self, code: int, body: bytes, kind: str = "text/plain") -> None:
            self.send_response(code)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("X-Content-Type-Options", "nosniff")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def server_bind(self) -> None:
            # HTTPServer's own would look the host's name up in DNS.
            socketserver.TCPServer.server_bind(self)

        def handle_error(self, request: Any, address: Any) -> None:
            if not isinstance(sys.exception(), OSError):
                super().handle_error(request, address)

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise ServiceError(f"cannot serve HTTP on {host}:{port} ({error.strerror}): try another --port") from None
    threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
    return server
