"""A file or a pipe as blocks of whole lines."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from typing import Any

from charset_normalizer import from_bytes

from grbf_service.errors import ServiceError

BLOCK = 4 << 20  # bytes
LONGEST_LINE = 4 << 20
ENCODINGS = ("utf_8", "utf_16", "cp1252")
HEAD_LINES = 3  # that a pipe must have sent before its layout is judged


def blocks(stream: io.BufferedReader, encoding: str | None) -> Iterator[str]:
    """A live pipe's lines are passed on as they come. Line ends become `\\n`."""
    source: Any = gzip.GzipFile(fileobj=stream) if stream.peek(2)[:2] == b"\x1f\x8b" else stream
    read = stream.read1 if source is stream and not stream.seekable() else source.read
    try:
        data = b""
        while data.count(b"\n") < HEAD_LINES and len(data) < BLOCK and (more := read(BLOCK)):
            data += more
        encoding = encoding or _encoding(data)
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
        rest = ""
        while data:
            text = rest + decoder.decode(data)
            if stream.seekable() and not source.peek(1):
                rest = text
                break
            end = text.rfind("\n") + 1
            if '"' in text and text.count('"', 0, end) % 2 and len(text) < LONGEST_LINE and _is_open(text[:end]):
                end = 0  # a quoted cell runs on into the next block
            if len(text) - end > LONGEST_LINE + BLOCK:
                raise ServiceError(f"a line is longer than {LONGEST_LINE >> 20} MiB", "limit")
            if end:
                yield text[:end]
            rest, data = text[end:], read(BLOCK)
        if (rest := rest + decoder.decode(b"", final=True)).strip("\x1a"):
            yield rest.rstrip("\x1a")
    except UnicodeError as error:
        raise ServiceError(f"it is not all {encoding} text ({error}): name its encoding with --encoding") from None
    except LookupError:
        raise ServiceError(f"{encoding!r} is not an encoding: try utf-8, utf-16 or cp1252") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ServiceError(f"its compression is cut short or damaged ({error})") from None


def _is_open(text: str) -> bool:
    """Whether the last quote opens a cell, as against standing for inches."""
    at = text.rfind('"')
    return at == 0 or text[at - 1] in ',;\t|\n"'


def _encoding(head: bytes) -> str:
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ServiceError("it is a workbook or an archive: save it as CSV")
    whole = head[: len(head) & ~1] if b"\0" in head else head[: head.rfind(b"\n") + 1] or head
    matches = from_bytes(whole, cp_isolation=list(ENCODINGS), threshold=1.0)
    fitting = {name for match in matches for name in match.could_be_from_charset}
    # Almost any bytes are valid UTF-16 and cp1252, so those count only where UTF-8 cannot be meant.
    order = ENCODINGS[1:2] if head.count(0) > len(head) / 8 else ENCODINGS[::2]
    return next((name for name in order if name in fitting), "utf_8").replace("utf_8", "utf_8_sig")
