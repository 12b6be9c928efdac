"""The light client for the grbf-stream daemon. It needs only pyzmq and msgspec."""

from grbf_client.client import Client
from grbf_client.errors import ClientError, Refused, Unavailable
from grbf_client.subscriber import Subscriber
from grbf_wire.events import Alert, Finding, Result

__all__ = ["Alert", "Client", "ClientError", "Finding", "Refused", "Result", "Subscriber", "Unavailable"]
