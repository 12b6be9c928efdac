"""The errors that the client raises."""


class ClientError(Exception):
    """Base of the client's errors."""


class Refused(ClientError, ValueError):
    """A request was refused, and changed nothing. `cause` is one of the protocol's causes."""

    def __init__(self, message: str, cause: str = "invalid") -> None:
        super().__init__(message)
        self.cause = cause


class Unavailable(ClientError, ConnectionError):
    """The daemon does not answer, or cannot store. What was published stays buffered, and is sent again."""
