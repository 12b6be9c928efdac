"""The service's error, and the library's errors in its terms."""

from grbf_stream.errors import GRBFError, LimitError, StateError
from grbf_wire.replies import Cause


class ServiceError(Exception):
    """Something that the user can put right. The message says how."""

    def __init__(self, message: str, cause: Cause = "invalid") -> None:
        super().__init__(message)
        self.cause: Cause = cause


class StorageError(ServiceError):
    """The state folder cannot be written just now."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "storage")


EXPECTED = (ServiceError, GRBFError)


def cause_of(error: Exception) -> Cause:
    if isinstance(error, ServiceError):
        return error.cause
    return "limit" if isinstance(error, LimitError) else "damaged" if isinstance(error, StateError) else "invalid"
