"""From bytes to a checked request, or to an error that says what is wrong with them."""

from typing import Any

import msgspec

from grbf_service.errors import ServiceError
from grbf_wire.basics import LARGEST_MESSAGE, VERSION
from grbf_wire.requests import AnyRequest, Envelope, Request

_FAULTS = (msgspec.DecodeError, UnicodeError, RecursionError, OverflowError)
_request = msgspec.msgpack.Decoder(AnyRequest).decode
_envelope = msgspec.msgpack.Decoder(Envelope).decode


class _Kind(msgspec.Struct):
    op: str = ""


_kind = msgspec.msgpack.Decoder(_Kind).decode


class _Heading(msgspec.Struct):
    key: str = ""
    x: dict[str, msgspec.Raw] = {}


class Undecodable(ServiceError):
    """`envelope` is as much of the request as could be read."""

    def __init__(self, message: str, cause: Any, data: Any) -> None:
        super().__init__(message[:600], cause)
        try:
            self.envelope: Envelope = _envelope(data)
        except _FAULTS:
            self.envelope = Envelope(v=VERSION)
        if self.envelope.v != VERSION:
            self.args = (f"version {self.envelope.v} is unknown: send v = {VERSION}",)
            self.cause = "version"


def decode(data: Any) -> Request:
    try:
        if len(data) > LARGEST_MESSAGE and _kind(data).op != "import":
            raise Undecodable(f"the message takes {len(data):,} bytes; the limit is {LARGEST_MESSAGE:,}", "limit", data)
        request: Request = _request(data)
    except msgspec.ValidationError as error:
        raise Undecodable(_describe(error, data), "limit" if "length <=" in str(error) else "invalid", data) from None
    except _FAULTS as error:
        raise Undecodable(f"the message is not one msgpack map: {error}", "malformed", b"") from None
    if request.v != VERSION:
        raise Undecodable("", "version", data)
    return request


def _describe(error: Exception, data: Any) -> str:
    """msgspec's message, with the key and the feature that it does not name."""
    text = str(error)
    if "`$.x[...]`" in text and len(data) < 1 << 20:
        try:
            heading = msgspec.msgpack.decode(data, type=_Heading)
            for name, raw in heading.x.items():
                if not isinstance(value := msgspec.msgpack.decode(raw), int | float | None):
                    return f"the feature {name!r} of {heading.key!r} must be a number or null, not {value!r:.60}"
        except _FAULTS:
            pass
    return f"the request is not valid: {text}" + (" (times are seconds since 1970)" if "$.ts" in text else "")
