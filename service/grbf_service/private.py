"""Files that only their owner can read."""

import os
from pathlib import Path


def write_private(path: Path, data: bytes, may_replace: bool = False) -> None:
    flags = os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if may_replace else os.O_EXCL)
    with os.fdopen(os.open(path, flags, 0o600), "wb") as file:
        file.write(data)
