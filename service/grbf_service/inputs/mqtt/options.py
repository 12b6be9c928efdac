"""How a bridge is set up."""

from dataclasses import dataclass
from pathlib import Path

from grbf_service.errors import ServiceError
from grbf_service.inputs.mqtt import topics


@dataclass
class BridgeOptions:
    broker: str
    topics: tuple[str, ...]
    alerts: str
    mqtt_user: str | None
    mqtt_password: str | None
    tls: bool
    ca_file: Path | None
    client_id: str | None

    def __post_init__(self) -> None:
        for text in self.topics:
            if not topics.is_filter(text):
                raise ServiceError(f"{text!r} is not a topic filter: write it like 'plant/#' or 'plant/+/temp'")
        if not topics.is_topic(self.alerts):
            raise ServiceError(f"alerts cannot go to {self.alerts!r}: give --alerts a topic with no + or #")
        if self.client_id is not None and not 0 < len(self.client_id) <= 128:
            raise ServiceError("--client-id must have 1 to 128 characters")
