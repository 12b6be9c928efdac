"""A key's status."""

from grbf_service import config
from grbf_service.engine.stream import Stream
from grbf_wire.replies import Status, Teaching


def status_of(stream: Stream) -> Status:
    model, state = stream.model, stream.state
    return Status(
        **model.summary()._asdict(),
        key=stream.key,
        samples=state.samples,
        time=state.latest if state.is_timed else None,
        features=list(model.columns.names),
        level=stream.level,
        odd_times=stream.clock.oddities,
        is_running=state.gate.is_running,
        is_muted=stream.is_muted,
        is_frozen=stream.is_frozen,
        unmatched=config.unmatched(stream.settings, model.columns.names),
        teachings=[Teaching(n, each.label, each.is_fault, each.samples) for n, each in model.teachings.items()],
    )
