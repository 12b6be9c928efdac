"""The wrapping of all stored bytes: `GRBF`, the format's number and a CRC-32 (little-endian), and then msgpack."""

import struct
import zlib

from grbf_stream.errors import StateError

FORMAT = 2

_MAGIC = b"GRBF"
_HEADER = struct.Struct("<4sII")


class NewerFormatError(StateError):
    """The bytes were written by a later version."""


def seal(body: bytes) -> bytes:
    return _HEADER.pack(_MAGIC, FORMAT, zlib.crc32(body)) + body


def unseal(data: bytes) -> tuple[int, memoryview]:
    """The format's number, and the body."""
    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise StateError("this is not a grbf-stream model: make one with `grbf export`")
    _, number, checksum = _HEADER.unpack_from(data)
    body = memoryview(data)[_HEADER.size :]
    if zlib.crc32(body) != checksum or number < 1:
        raise StateError("the stored bytes are damaged: their checksum is wrong")
    if number > FORMAT:
        raise NewerFormatError(f"this has format {number}, and this version reads up to {FORMAT}: upgrade grbf-stream")
    return number, body
