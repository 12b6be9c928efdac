"""MQTT's topics and filters."""

from itertools import zip_longest


def is_filter(text: str) -> bool:
    *inner, last = text.split("/")
    parts = [*inner, "+" if last == "#" else last]
    return bool(text) and "\0" not in text and all(part == "+" or not set(part) & set("+#") for part in parts)


def is_topic(text: str) -> bool:
    return not set(text) & set("+#\0") and len(text) < 10_000


def overlap(a: str, b: str) -> bool:
    """Whether some topic matches both filters. A topic is a filter that matches only itself."""
    for one, other in zip_longest(_levels(a), _levels(b)):
        if "#" in (one, other):
            return True
        if None in (one, other) or not (one == other or "+" in (one, other)):
            return False
    return True


def _levels(text: str) -> list[str]:
    levels = text.split("/")
    return levels[2:] if levels[0] == "$share" else levels[1:] if levels[0] == "$queue" else levels
