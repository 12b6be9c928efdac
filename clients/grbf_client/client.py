"""The client: publish samples, ask questions, and give an operator's commands."""

import uuid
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
MODEL_PART = 8 << 20  # bytes; a larger model is uploaded in parts

Time = float | datetime


class Client:
    """A connection to the daemon, for one thread.

    Publishing does not wait. Samples stay in a bounded buffer until they are on the daemon's disk, and are sent
    again after a restart, never to be learned twice. `flush`, and leaving the `with` block, wait for that, and
    raise `Refused` for any sample that was not taken.

    Parameters
    ----------
    address
        The daemon's request port, as `tcp://HOST:PORT`.
    credentials
        A file from `grbf keygen`, for a daemon that runs with `--curve`. Without that, the user who runs the daemon
        is an operator, and others are sensors.
    timeout
        The seconds to wait for a silent daemon: by default 10, or 30 once it has answered.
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

    @property
    def skipped(self) -> int:
        """How many acknowledged rows were skipped, because their keys already held them. See `publish_many`."""
        return self._channel.skipped

    def publish(self, key: str, x: Mapping[str, Any], label: Label | None = None, ts: Time | None = None) -> None:
        """Send one sample.

        Parameters
        ----------
        key
            The machine or stream that it comes from.
        x
            Each feature's value: a number or a boolean. None and NaN are missing values.
        label
            The state that the machine is in, if that is known.
        ts
            Its time, as a datetime or in seconds since 1970. By default that is its arrival.
        """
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
        source: str = "",
    ) -> None:
        """Send n samples of one `key`.

        Parameters
        ----------
        rows
            Lists, an array or a pandas frame, of shape (n, len(features)).
        features
            The columns' names. A frame gives its own.
        labels, ts
            n labels, with None for an unlabelled row; and n times. Both are as for `publish`.
        backfill
            These are old samples, whose alerts page nobody.
        source
            Any name for this one pass over a file, of up to 64 characters. With it, a row is skipped if the key
            had one of the same time and values from elsewhere.
        """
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
                source,
            )

    def predict(self, key: str, x: Mapping[str, Any]) -> Prediction:
        """Score the sample `x`, and learn nothing. A key that has had no label answers with the label None."""
        return self._channel.ask(requests.Predict, key, x)

    def status(self, key: str) -> Status:
        """How one `key` stands."""
        found = [status for status in self._channel.ask(requests.GetStatus, key, 1).keys if status.key == key]
        if not found:
            raise Refused(f"there is no key {key!r}: `statuses` takes patterns", "unknown")
        return found[0]

    def statuses(self, keys: str = "*", limit: int | None = None) -> list[Status]:
        """Up to `limit` of the keys that match the pattern `keys`, those that most need attention first."""
        found: list[Status] = []
        while limit is None or len(found) < limit:
            page = self._channel.ask(requests.GetStatus, keys, min(limit or 250, 250), len(found))
            found += page.keys
            if len(found) >= page.total:
                break
        return found[:limit]

    def alerts(self, keys: str = "*", limit: int = 100) -> list[Alert]:
        """Up to `limit` alerts of the `keys` that match, as they now stand, open or closed, newest first."""
        return self._channel.ask(requests.GetAlerts, keys, limit).alerts

    def history(self, key: str | None = None, *, alert: str | None = None) -> History:
        """A `key`'s latest stored samples, or those around the `alert` with this id."""
        return self._channel.ask_as_operator(requests.GetHistory, key, alert)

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
        """Teach a state. The answer's `teaching` is what `undo` takes.

        Parameters
        ----------
        label
            Its name.
        alert
            The id of an alert that showed it.
        key, samples, since, until
            Or else a key, with a sample's number, the first and last numbers, or a range of times as for `publish`.
        normal
            The state is no fault, and must not alert.
        also
            A pattern of other keys to teach the same.
        """
        first, last = (samples, samples) if samples is None or isinstance(samples, int) else samples
        times = packing.seconds(since), packing.seconds(until)
        return self._channel.command(requests.Teach, label, normal, alert, key, first, last, *times, also)

    def accept(self, keys: str, feature: str | None = None) -> Done:
        """Take the present behaviour of the `keys`, or only that of a `feature`, as normal. Both may be patterns.

        The answer's `teaching` is what `undo` takes.
        """
        return self._channel.command(requests.Accept, keys, feature)

    def undo(self, teaching: int | None = None) -> Done:
        """Take back the `teaching` with this number, by default the latest, from every key that had it."""
        return self._channel.command(requests.Undo, teaching)

    def acknowledge(self, alert: str) -> Done:
        """Say that someone is on the `alert` with this id. It stays open, and stops paging until it gets worse."""
        return self._channel.command(requests.Acknowledge, alert)

    def end_warm_up(self, keys: str) -> Done:
        """Start watching now. Here and in the commands below, `keys` is a key or a pattern."""
        return self.control("end-warm-up", keys)

    def mute(self, keys: str, span: str | None = None) -> Done:
        """Page nobody for a `span` such as `"4h"`, or until `unmute`."""
        return self.control("mute", keys, span=span)

    def unmute(self, keys: str) -> Done:
        """Page about these `keys` again."""
        return self.control("unmute", keys)

    def freeze(self, keys: str, span: str | None = None) -> Done:
        """Learn nothing for a `span` such as `"4h"`, or until `unfreeze`."""
        return self.control("freeze", keys, span=span)

    def unfreeze(self, keys: str) -> Done:
        """Let these `keys` learn again."""
        return self.control("unfreeze", keys)

    def reanneal(self, keys: str, keep_faults: bool = False) -> Done:
        """Learn what is normal afresh; `keep_faults` keeps the named ones. The old model is saved for `rollback`."""
        return self.control("reanneal", keys, keep_faults=keep_faults)

    def save(self, keys: str) -> Done:
        """Save the model as a version for `rollback`."""
        return self.control("save", keys)

    def rollback(self, keys: str, version: int | None = None) -> Done:
        """Go back to a numbered `version`: by default the last that a command saved, or else the last daily one."""
        return self.control("rollback", keys, version=version)

    def delete(self, keys: str) -> Done:
        """Remove keys with their models, versions and samples."""
        return self.control("delete", keys)

    def control(
        self,
        action: requests.Action,
        keys: str,
        span: str | None = None,
        version: int | None = None,
        keep_faults: bool = False,
    ) -> Done:
        """Any of the commands above, by the name of its `action`, with its `span`, `version` or `keep_faults`."""
        return self._channel.command(requests.Control, action, keys, span, version, keep_faults)

    def versions(self, key: str) -> list[Version]:
        """The saved models of a `key`, newest first."""
        return self._channel.ask(requests.GetVersions, key).versions

    def export_model(self, key: str) -> bytes:
        """The model of a `key`, in the lasting format."""
        return self._channel.ask_as_operator(requests.Export, key).model

    def import_model(self, key: str, model: bytes) -> Done:
        """Give a `key` an exported `model`. Its old one is saved for `rollback`."""
        if len(model) <= MODEL_PART:
            return self._channel.command(requests.Import, key, model)
        name = uuid.uuid4().hex
        for start in range(0, len(model), MODEL_PART):
            self._channel.command(requests.Upload, name, start, model[start : start + MODEL_PART])
        return self._channel.command(requests.Import, key, upload=name)

    def copy_model(self, source: str, key: str) -> Done:
        """Start `key` from the model of `source`."""
        return self._channel.command(requests.Import, key, None, source)

    def configure(self, keys: str, **settings: Any) -> Done:
        """Change the `settings` of docs/settings.md for good. With none given, drop those set for these `keys`."""
        return self._channel.command(requests.Configure, keys, settings or None)

    def settings(self, key: str) -> Settings:
        """The settings in force for a `key`."""
        return self._channel.ask(requests.GetSettings, key).settings
