"""What the user may say about how to read files."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    label: str | None = None
    time: str | None = None
    key: str | None = None
    ignore: tuple[str, ...] = ()
    name: str | None = None  # the key of files that have no key column
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    time_format: str | None = None
    timezone: str = "UTC"
    missing: tuple[str, ...] = ()
    quality: str | None = None
    good: tuple[str, ...] = ("good", "ok", "true", "192")
    tags: str | None = None
    interval: str | None = None
    max_age: str = "1h"
