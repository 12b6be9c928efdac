"""A file or a pipe as blocks of whole lines."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from typing import IO

from charset_normalizer import from_bytes

from grbf_service.errors import ServiceError

BLOCK = 2 << 20  # bytes
LONGEST_LINE = 4 << 20
HEAD_LINES = 3  # that a pipe must have sent before its layout is judged


def blocks(stream: io.BufferedReader, encoding: str | None) -> Iterator[str]:
    """A live pipe's lines are passed on as they come. Line ends become `\\n`."""
    source: IO[bytes] = gzip.GzipFile(fileobj=stream) if stream.peek(2)[:2] == b"\x1f\x8b" else stream  # type: ignore[assignment]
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
    whole = head if b"\0" in head else head[: head.rfind(b"\n") + 1] or head
    match = from_bytes(whole[: len(whole) & ~1] if b"\0" in head else whole, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0, enable_fallback=False)
    names = [name for found in match for name in found.could_be_from_charset]
    order = ["utf_16"] if b"\0" in head else ["utf_8", "cp1252"]
    if not (name := next((name for name in order if name in names or not head), None)):
        raise ServiceError("it is not UTF-8, UTF-16 or Windows text: name its encoding with --encoding")
    return "utf_8_sig" if name == "utf_8" else name
