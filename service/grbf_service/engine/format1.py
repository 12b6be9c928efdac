"""Reads a key of format 1. Its model is read by `grbf_stream.storage.format1`."""

import math
from typing import Any

import msgspec

from grbf_stream.storage import format1
from grbf_stream.storage.schema.monitor import Subject

LONGEST_SPAN = 10 * 365 * 86400  # a mute or freeze that ends later than this was measured from a wrong stamp


def upgrade(body: memoryview) -> dict[str, Any]:
    """The fields of a `Snapshot`."""
    old = msgspec.msgpack.decode(body)
    life = old["life"]
    episodes = old["life"]["episodes"]
    gate = old["life"]["gate"]
    clock, now = old["models"]["watch"]["state"]["clock"], life["latest"] or 0.0
    subjects = {group["teaching"]: subject(group["id"], life["samples"]) for group in episodes["groups"]}
    episodes["alerts"] = {name: episodes[name] for name in ("odd", "stuck") if episodes[name]}
    episodes["is_grave"] = bool(episodes["odd"]) and episodes["odd"]["severity"] == "critical"
    gate["frozen_until"] = end_of_span(gate["frozen_until"], life["latest"])
    # The key's clock starts from its last stamp, so that the spans and the settling time keep their meaning.
    started = {"observed": clock["seconds"], "now": now, "latest": now}
    return {
        "settings": old["settings"],
        "state": life | {"muted_until": end_of_span(episodes["muted_until"], life["latest"])},
        "clock": {} if life["latest"] is None else clock | started,
        "model": format1.model(old["models"], subjects),
    }


def subject(group: str, samples: int) -> Subject:
    """That of a teaching which names all the alerts so far of this group."""
    return Subject(key=group.rpartition("@")[0], group=group, given=samples)


def end_of_span(until: float, latest: float | None) -> float:
    return -math.inf if latest is not None and latest + LONGEST_SPAN < until < math.inf else until
