"""Users' text on a terminal or in a log, where a control character could pass for something else."""

import json
import logging
import sys
import time


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


class _Formatter(logging.Formatter):
    def __init__(self, style: str) -> None:
        super().__init__()
        self._kind = style

    def format(self, record: logging.LogRecord) -> str:
        stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created)) + f".{int(record.msecs):03}Z"
        trace = self.formatException(record.exc_info) if record.exc_info else None
        if self._kind == "json":
            fields = {"time": stamp, "level": record.levelname.lower(), "message": record.getMessage()}
            return json.dumps(fields | getattr(record, "fields", {}) | ({"trace": trace} if trace else {}))
        line = printable(record.getMessage())
        line = line if self._kind == "plain" else f"{stamp} {record.levelname.lower()} {line}"
        return f"{line}\n{trace}" if trace else line


def start_logging(style: str) -> None:
    """`style` is `text`, `json`, or `plain` for the message alone."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(style))
    for name in ("grbf_service", "grbf_client"):
        logging.getLogger(name).handlers = [handler]
        logging.getLogger(name).setLevel(logging.INFO)
