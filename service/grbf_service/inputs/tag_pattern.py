"""How a tag names its key and feature."""

import re

from grbf_service.errors import ServiceError
from grbf_wire.basics import LONGEST_NAME

MOST_TAGS = 1_000_000


class TagPattern:
    """`plant/{key}/{feature}` or `{key}.{feature}`: `*` matches anything, and with no `{key}` all tags share one."""

    def __init__(self, pattern: str, key: str, is_key_greedy: bool = False) -> None:
        if pattern.count("{feature}") != 1 or pattern.count("{key}") > 1:
            raise ServiceError(f"the tag pattern {pattern!r} needs one {{feature}}, as in '{{key}}.{{feature}}'")
        parts = {
            "{key}": "(?P<key>.+)" if is_key_greedy else "(?P<key>.+?)",
            "{feature}": "(?P<feature>.+)",
            "*": ".*?",
        }
        pieces = re.split(r"(\{key\}|\{feature\}|\*)", pattern)
        self._regex = re.compile("".join(parts.get(piece) or re.escape(piece) for piece in pieces), re.S)
        self._key = key
        self._known: dict[str, tuple[str, str] | None] = {}

    def split(self, tag: str) -> tuple[str, str] | None:
        """The tag's key and feature, or None if it does not match."""
        if tag not in self._known:
            if len(self._known) >= MOST_TAGS:
                self._known.clear()
            match = self._regex.fullmatch(tag) if len(tag) <= 2 * LONGEST_NAME else None
            found = match and (match.groupdict().get("key", self._key), match["feature"])
            self._known[tag] = found if found and max(map(len, found)) <= LONGEST_NAME else None
        return self._known[tag]
