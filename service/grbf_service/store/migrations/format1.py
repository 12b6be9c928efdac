"""From a state folder of format 1 to one of format 2."""

import contextlib
import math
import time
from typing import Any

import msgspec

from grbf_service import config
from grbf_service.engine import envelope, snapshot
from grbf_service.engine.format1 import end_of_span, subject
from grbf_service.store import layout
from grbf_service.store.connection import Connection
from grbf_stream.errors import StateError

_ENDLESS_WARM_UP = 10**14  # which `replay --healthy` set


def upgrade(database: Connection) -> None:
    database.run_script(f"ALTER TABLE events ADD COLUMN key TEXT; {layout.TABLES}")
    events = database.read("SELECT offset, data FROM events")
    keys = [(database.decode(data, dict)["key"], offset) for offset, data in events]
    database.write_many("UPDATE events SET key = ? WHERE offset = ?", keys)
    _index_teachings(database)
    _rename_heartbeats(database)
    if not database.read("SELECT 1 FROM clients LIMIT 1"):
        _keep_replayed_settings(database)


def _index_teachings(database: Connection) -> None:
    """A teaching's record moves into its model, which already had all of it but the alerts that it named."""
    last = database.read("SELECT seq FROM sqlite_sequence WHERE name = 'teachings'")
    database.put("teachings", last[0][0] if last else 0)
    named: dict[str, dict[int, str]] = {}
    for number, data in database.read("SELECT number, data FROM teachings"):
        record = database.decode(data, dict)
        database.write_many("REPLACE INTO taught VALUES (?, ?)", [(key, number) for key in record["keys"]])
        for alert_id in record["renamed"][:1]:
            for key, group in database.read("SELECT key, coalesce(kin, id) FROM alerts WHERE id = ?", alert_id):
                named.setdefault(key, {})[number] = group
    for key, groups in named.items():
        for row, data in database.read("SELECT rowid, data FROM snapshots WHERE key = ?", key):
            with contextlib.suppress(StateError):  # a damaged one is dealt with when it is loaded
                stored = snapshot.read(data)
                for teaching in stored.model.monitor.teachings:
                    if teaching.number in groups:
                        teaching.subject = subject(groups[teaching.number], stored.state.samples)
                database.write("UPDATE snapshots SET data = ? WHERE rowid = ?", snapshot.write(stored), row)
    database.write("DROP TABLE teachings")


def _rename_heartbeats(database: Connection) -> None:
    """Mutes were kept in each key's stamps. They get the deadlines that those would have come to."""
    old: dict[str, Any] = database.get("silence", dict, {"now": 0.0, "pulses": {}})
    deadlines = {}
    for key, until in database.get("muted", dict[str, float], {}).items():
        heard, _, stamp, *_ = old["pulses"].get(key, (0.0, 0, None))
        left = math.inf if stamp is None else end_of_span(until, stamp) - stamp - (old["now"] - heard)
        deadlines[key] = time.time() + left if until > -math.inf else 0.0
    database.put("deadlines", {"mute": deadlines, "freeze": {}})
    database.put("heartbeats", old | {"by_key": old.pop("pulses")})
    database.write("DELETE FROM meta WHERE name IN ('silence', 'muted')")


def _keep_replayed_settings(database: Connection) -> None:
    """A folder that no client has used may be a replay's, whose keys' settings were nowhere but in their snapshots."""
    defaults = msgspec.to_builtins(config.SettingsBook().resolve(""))
    for key, row, _ in database.read("SELECT key, rowid, max(generation) FROM snapshots GROUP BY key"):
        with contextlib.suppress(StateError):
            ((data,),) = database.read("SELECT data FROM snapshots WHERE rowid = ?", row)
            old = database.decode(bytes(envelope.unseal(data)[1]), dict)
            given = {name: v for name, v in old["settings"].items() if v not in (defaults.get(name), _ENDLESS_WARM_UP)}
            if given and old.get("life", {}).get("is_backfill"):
                database.write("INSERT INTO key_settings VALUES (?, ?)", key, msgspec.msgpack.encode(given))
