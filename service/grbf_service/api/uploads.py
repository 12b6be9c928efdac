"""Models that arrive in parts."""

from msgspec.structs import replace

from grbf_service.errors import ServiceError
from grbf_wire import requests
from grbf_wire.basics import LARGEST_MODEL
from grbf_wire.replies import Done

MOST_UPLOADS = 4  # at once; past this the one that has waited longest is dropped


class Uploads:
    """They are kept in memory alone, so one that a restart interrupts is refused, and must be sent again."""

    def __init__(self) -> None:
        self._by_name: dict[str, bytearray] = {}

    def add(self, part: requests.Upload) -> Done:
        data = self._by_name.pop(part.name, bytearray())
        if part.start != len(data):
            raise _interrupted()
        if len(data) + len(part.data) > LARGEST_MODEL:
            raise ServiceError(f"a model may take {LARGEST_MODEL:,} bytes at most", "limit")
        data += part.data
        self._by_name[part.name] = data
        if len(self._by_name) > MOST_UPLOADS:
            del self._by_name[next(iter(self._by_name))]
        return Done([])

    def attached(self, command: requests.Command) -> requests.Command:
        """The command, with the model of any upload that it names."""
        if not isinstance(command, requests.Import) or command.upload is None:
            return command
        if command.upload not in self._by_name:
            raise _interrupted()
        return replace(command, model=bytes(self._by_name.pop(command.upload)))


def _interrupted() -> ServiceError:
    return ServiceError("the upload of the model was interrupted: import it again", "unknown")
