"""Readings from a relay, such as the MQTT bridge. They, their receipts and their samples share one commit."""

from grbf_service.api.ingest import Ingest
from grbf_service.engine.engine import KEY_RULE, is_key
from grbf_service.errors import EXPECTED, ServiceError, StorageError
from grbf_service.inputs.assembler import LiveAssembler, Sample
from grbf_service.store.durable import DurableEngine
from grbf_wire.basics import VERSION
from grbf_wire.replies import Done
from grbf_wire.requests import Delivery, Publish, Relay

MOST_PROBLEMS = 8  # that one outcome names


def relay(engine: DurableEngine, ingest: Ingest, request: Relay, now: float) -> Done | None:
    sources, name = engine.sources, request.source
    if request.claim:
        sources.claim(name, request.holder)
    elif name not in sources.by_name:
        raise ServiceError(f"there is no source {name!r}: claim it first", "unknown")
    elif sources.by_name[name].holder != request.holder:
        raise ServiceError(f"another relay has taken over {name!r}", "forbidden")
    source = sources.by_name[name]
    if request.is_new_session:
        sources.drop_receipts(name)
    if request.listened or source.listened_at > now:
        source.listened_at = now
    assembler = LiveAssembler(request.interval, request.max_age, sources.held(name))
    deliveries = _first_deliveries(engine, request)
    samples, keys = assembler.listen(request.listened) if request.listened else ([], set())
    for delivery in deliveries:
        samples += _hear(assembler, delivery, keys, engine.most_keys, now - source.listened_at)
    if request.is_last:
        samples += assembler.complete()
    keys.update(sample.key for sample in samples)
    if request.note is not None:
        source.note = request.note
    if request.claim or keys or deliveries or request.note is not None:
        sources.write(name, keys, [delivery.receipt for delivery in deliveries if delivery.receipt])
    problems = dict.fromkeys(assembler.oddities)
    for key, time, x in samples:
        try:
            ingest.publish(Publish(key, dict(x), ts=time, v=VERSION), now, (None, "", 0))
        except StorageError:
            raise
        except EXPECTED as error:
            problems[str(error)] = None
    return Done([], problems=list(problems)[:MOST_PROBLEMS]) if problems else None


def _first_deliveries(engine: DurableEngine, request: Relay) -> list[Delivery]:
    """Without a stamp, only the broker can tell a redelivery from the same value under a reused packet number."""
    stored = engine.sources.receipts(request.source)
    new = set()
    first = []
    for delivery in request.deliveries:
        is_known = delivery.receipt and (delivery.receipt in stored or delivery.receipt in new)
        if not (is_known and (delivery.is_repeat or delivery.is_stamped)):
            new.add(delivery.receipt)
            first.append(delivery)
    return first


def _hear(assembler: LiveAssembler, delivery: Delivery, keys: set[str], most_keys: int, outage: float) -> list[Sample]:
    """Adds the keys that it touches to `keys`."""
    samples = []
    for key, feature, value in delivery.readings:
        if key not in assembler.held and not (is_key(key) and len(assembler.held) < most_keys):
            assembler.oddities[f"readings were dropped: a key {KEY_RULE}, and there may be {most_keys:,}"] += 1
            continue
        keys.add(key)
        if delivery.is_retained:
            assembler.remember(key, feature, delivery.time if delivery.is_stamped else None, value)
        else:
            samples += assembler.hear(
                key, feature, delivery.time, value, delivery.is_stamped, outage * delivery.is_queued
            )
    return samples
