"""The client: publish samples, ask questions, and give an operator's commands."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from types import TracebackType
from typing import Any, Self

from grbf_client import packing
from grbf_client.channel import Channel
from grbf_client.errors import Refused, Unavailable
from grbf_client.sockets import CredentialsPath
from grbf_wire import requests
from grbf_wire.basics import DEFAULT_ADDRESS, Label
from grbf_wire.events import Alert
from grbf_wire.replies import Done, History, Prediction, Status, Version
from grbf_wire.settings import Settings

BATCH_VALUES = 1 << 16  # a longer `publish_many` goes as several requests

Time = float | datetime


class Client:
    """A connection to the daemon, for one thread.

    Publishing does not wait. Samples stay in a bounded buffer until they are on the daemon's disk, and are sent
    again after a restart, never to be learned twice. `flush`, and leaving the `with` block, wait for that, and
    raise `Refused` for any sample that was not taken.

    `timeout` is how long to wait for a silent daemon: by default 10 seconds, or 30 once it has answered.
    """

    def __init__(
        self, address: str = DEFAULT_ADDRESS, *, credentials: CredentialsPath = None, timeout: float | None = None
    ) -> None:
        self._channel = Channel(address, credentials, timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if isinstance(error, Unavailable | KeyboardInterrupt):
            self._channel.close()
        else:
            self.close()

    def close(self) -> None:
        """Flush, and disconnect."""
        try:
            self.flush()
        finally:
            self._channel.close()

    def flush(self) -> None:
        """Return once all that was sent is on the daemon's disk."""
        self._channel.flush()

    def publish(self, key: str, x: Mapping[str, Any], label: Label | None = None, ts: Time | None = None) -> None:
        """Send one sample. None and NaN are missing values. With no `ts`, its time is its arrival."""
        self._channel.send(requests.Publish, key, x, packing.label(label), packing.seconds(ts))

    def publish_many(
        self,
        key: str,
        rows: Any,
        features: Sequence[str] | None = None,
        labels: Any = None,
        ts: Any = None,
        *,
        backfill: bool = False,
    ) -> None:
        """Send lists, a 2-D array or a pandas frame. Alerts that `backfill` raises page nobody."""
        if hasattr(rows, "columns"):
            features, rows = rows.columns if features is None else features, rows.to_numpy()
        if features is None or not len(features):
            raise Refused("name the rows' columns with `features`")
        for name, values in (("labels", labels), ("times", ts)):
            if values is not None and len(values) != len(rows):
                raise Refused(f"there are {len(rows)} rows but {len(values)} {name}")
        names, step = list(features), min(max(1, BATCH_VALUES // len(features)), 8192)
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            self._channel.send(
                requests.Batch,
                key,
                names,
                packing.rows(rows[part], len(names)),
                None if labels is None else packing.labels(labels[part]),
                None if ts is None else packing.times(ts[part]),
                backfill,
            )

    def predict(self, key: str, x: Mapping[str, Any]) -> Prediction:
        """Score a sample, and learn nothing. A key that has had no label answers with the label None."""
        return self._channel.ask(requests.Predict, key, x)

    def status(self, key: str) -> Status:
        found = [status for status in self._channel.ask(requests.GetStatus, key, 1).keys if status.key == key]
        if not found:
            raise Refused(f"there is no key {key!r}: `statuses` takes patterns", "unknown")
        return found[0]

    def statuses(self, keys: str = "*", limit: int | None = None) -> list[Status]:
        """The keys that match a pattern, those that most need attention first."""
        found: list[Status] = []
        while limit is None or len(found) < limit:
            page = self._channel.ask(requests.GetStatus, keys, min(limit or 250, 250), len(found))
            found += page.keys
            if len(found) >= page.total:
                break
        return found[:limit]

    def alerts(self, keys: str = "*", limit: int = 100) -> list[Alert]:
        """Alerts as they now stand, open or closed, newest first."""
        return self._channel.ask(requests.GetAlerts, keys, limit).alerts

    def history(self, key: str | None = None, *, alert: str | None = None) -> History:
        """A key's latest stored samples, or those around an alert."""
        return self._channel.ask(requests.GetHistory, key, alert)

    def label(
        self,
        label: Label | None = None,
        *,
        alert: str | None = None,
        key: str | None = None,
        samples: int | tuple[int, int] | None = None,
        since: Time | None = None,
        until: Time | None = None,
        normal: bool = False,
        also: str | None = None,
    ) -> Done:
        """Name an alert, a key's samples or a range of its times as a fault, or mark it `normal`.

        `also` teaches the same to the keys that match a pattern. The answer's `teaching` is what `undo` takes.
        """
        first, last = (samples, samples) if samples is None or isinstance(samples, int) else samples
        times = packing.seconds(since), packing.seconds(until)
        return self._channel.command(requests.Teach, label, normal, alert, key, first, last, *times, also)

    def undo(self, teaching: int | None = None) -> Done:
        """Take back a teaching, by default the latest, from every key that had it."""
        return self._channel.command(requests.Undo, teaching)

    def acknowledge(self, alert: str) -> Done:
        """Say that someone is on it. The alert stays open, and stops paging until it gets worse."""
        return self._channel.command(requests.Acknowledge, alert)

    def end_warm_up(self, keys: str) -> Done:
        """Freeze the reference now. Like the commands below, this takes a key or a pattern."""
        return self.control("end-warm-up", keys)

    def mute(self, keys: str, span: str | None = None) -> Done:
        """Page nobody for a span such as `"4h"`, or until `unmute`."""
        return self.control("mute", keys, span=span)

    def unmute(self, keys: str) -> Done:
        return self.control("unmute", keys)

    def freeze(self, keys: str, span: str | None = None) -> Done:
        """Learn nothing for a span, or until `unfreeze`."""
        return self.control("freeze", keys, span=span)

    def unfreeze(self, keys: str) -> Done:
        return self.control("unfreeze", keys)

    def reanneal(self, keys: str) -> Done:
        """Learn what is normal afresh. The old model is saved for `rollback`."""
        return self.control("reanneal", keys)

    def save(self, keys: str) -> Done:
        """Save the model as a version for `rollback`."""
        return self.control("save", keys)

    def rollback(self, keys: str, version: int | None = None) -> Done:
        """Go back to one of the `versions`: by default the last that a command saved, or else the last daily one."""
        return self.control("rollback", keys, version=version)

    def delete(self, keys: str) -> Done:
        """Remove keys with their models, versions and samples."""
        return self.control("delete", keys)

    def control(self, action: requests.Action, keys: str, span: str | None = None, version: int | None = None) -> Done:
        return self._channel.command(requests.Control, action, keys, span, version)

    def versions(self, key: str) -> list[Version]:
        return self._channel.ask(requests.GetVersions, key).versions

    def export_model(self, key: str) -> bytes:
        return self._channel.ask(requests.Export, key).model

    def import_model(self, key: str, model: bytes) -> Done:
        """Give a key an exported model. Its old one is saved for `rollback`."""
        return self._channel.command(requests.Import, key, model)

    def copy_model(self, source: str, key: str) -> Done:
        """Start `key` from the model of `source`."""
        return self._channel.command(requests.Import, key, None, source)

    def configure(self, keys: str, **settings: Any) -> Done:
        """Change settings for a key or a pattern, now and for good. With none given, drop the pattern's."""
        return self._channel.command(requests.Configure, keys, settings or None)

    def settings(self, key: str) -> Settings:
        """The settings in force for a key."""
        return self._channel.ask(requests.GetSettings, key).settings
