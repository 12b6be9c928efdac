"""How a daemon is set up."""

from dataclasses import dataclass, field
from pathlib import Path

from grbf_wire.basics import DEFAULT_PORT
from grbf_wire.settings import Settings


@dataclass
class Options:
    state: Path
    port: int = DEFAULT_PORT
    bind: str = "127.0.0.1"
    http_bind: str = "127.0.0.1"
    curve: Path | None = None
    trusted_sensors: bool = False
    trusted_network: bool = False
    pull_port: int | None = None
    subscribe: tuple[str, ...] = ()
    max_keys: int = 100_000
    memory_mb: int = 4096
    history: str = "7d"
    history_mb: int = 4096
    metric_keys: int = 500
    settings: list[tuple[str, Settings]] = field(default_factory=list)
