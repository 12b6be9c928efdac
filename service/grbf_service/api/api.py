"""The one way in for every transport."""

import logging

from grbf_service.api import commands, queries
from grbf_service.api.ingest import Ingest, Sender
from grbf_service.api.queries import LongRead
from grbf_service.api.relays import relay
from grbf_service.api.uploads import Uploads
from grbf_service.errors import ServiceError
from grbf_service.store.durable import DurableEngine
from grbf_wire import requests
from grbf_wire.replies import Done, Reply

MOST_LISTED = 1000  # keys in a command's outcome

_log = logging.getLogger(__name__)


class Api:
    """Requests are applied in memory. Answers may be given out once `ingest` is drained and the engine commits."""

    def __init__(self, engine: DurableEngine) -> None:
        self.engine = engine
        self.ingest = Ingest(engine)
        self._uploads = Uploads()
        self._taught: list[str] = []  # keys that may still be fitting, in the order of their fits

    def is_fitting(self) -> bool:
        """Whether any key's teaching is still being fitted."""
        streams = self.engine.streams
        while self._taught and not (self._taught[-1] in streams and streams[self._taught[-1]].model.is_fitting):
            self._taught.pop()
        return bool(self._taught)

    def take(
        self, request: requests.Publish | requests.Batch | requests.Relay, now: float, sender: Sender
    ) -> Done | None:
        """Take samples that arrived at `now`. A refusal may be raised, or come later in `ingest.failed`."""
        if isinstance(request, requests.Publish):
            self.ingest.publish(request, now, sender)
            return None
        if isinstance(request, requests.Batch):
            return self.ingest.batch(request, now, sender)
        return relay(self.engine, self.ingest, request, now)

    def carry_out(self, command: requests.Command, who: str, is_operator: bool) -> Done:
        _require_operator(is_operator)
        if isinstance(command, requests.Upload):
            return self._uploads.add(command)
        self.ingest.drain()
        done = commands.carry_out(self.engine, self._uploads.attached(command))
        if isinstance(command, requests.Teach):
            self._taught += done.keys
        action = getattr(command, "action", type(command).__name__.lower())
        _log.info("%s carried out %s on %d keys", who, action, len(done.keys))
        return Done(done.keys[:MOST_LISTED], done.teaching, done.samples)

    def answer(self, query: requests.Query, is_operator: bool) -> Reply | LongRead:
        """The answer; or what finishes it, to be run by `Readers` after the commit."""
        if isinstance(query, requests.Export | requests.GetHistory):
            _require_operator(is_operator)
        self.ingest.drain()
        self.engine.log_events()
        return queries.answer(self.engine, query)

    def must_wait(self, request: requests.Envelope) -> bool:
        """Whether the request is for a key whose teaching is still being fitted, so that it would hold up the rest."""
        if isinstance(request, requests.Relay):
            keys = {key for delivery in request.deliveries for key, _, _ in delivery.readings}
        else:
            keys = {getattr(request, name, None) or "" for name in ("key", "source")}
            keys |= {request.keys} if isinstance(request, requests.Accept | requests.Control) else set()
        streams = self.engine.streams
        return any(streams[key].model.is_fitting for key in keys if key in streams)

    def tick(self, listened: float, now: float) -> None:
        """End the mutes and freezes that are over at `now`, and count `listened` more seconds of silence."""
        engine = self.engine
        commands.end_spans(engine, now)
        engine.events += engine.heartbeats.tick(
            engine.heartbeats.now + listened, engine.deadlines.of("mute").__contains__
        )


def _require_operator(is_operator: bool) -> None:
    if not is_operator:
        raise ServiceError(
            "this needs an operator: the daemon's own user, on its machine (a script sends its token),"
            " or credentials from `grbf keygen --operator`",
            "forbidden",
        )
