"""The tables of a state folder, in format 2. Each `data` is msgpack, except a chunk's samples and fingerprints."""

FORMAT = 2
FILE = "state.db"

# So that `grbf delete` can give space back. These two must come before the first table.
SET_UP = "PRAGMA page_size = 8192; PRAGMA auto_vacuum = INCREMENTAL;"

TABLES = """
CREATE TABLE IF NOT EXISTS meta (name TEXT PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS journal (position INTEGER PRIMARY KEY AUTOINCREMENT, data BLOB);
CREATE TABLE IF NOT EXISTS clients (name TEXT PRIMARY KEY, seen REAL, data BLOB) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS snapshots (
    key TEXT, generation INTEGER, position INTEGER, data BLOB, UNIQUE (key, generation));
CREATE TABLE IF NOT EXISTS versions (
    number INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT, saved REAL, reason TEXT, samples INTEGER, data BLOB);
CREATE INDEX IF NOT EXISTS versions_by_key ON versions (key);
CREATE TABLE IF NOT EXISTS key_settings (key TEXT PRIMARY KEY, data BLOB) WITHOUT ROWID;

-- Two indexes into the snapshots, so that a key need not be loaded to be listed or found.
CREATE TABLE IF NOT EXISTS statuses (key TEXT PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS taught (key TEXT, number INTEGER, PRIMARY KEY (key, number)) WITHOUT ROWID;

-- The alert log, and an index into it: each alert's last event.
CREATE TABLE IF NOT EXISTS events (offset INTEGER PRIMARY KEY AUTOINCREMENT, stored REAL, data BLOB, key TEXT);
CREATE INDEX IF NOT EXISTS events_by_key ON events (key);
CREATE TABLE IF NOT EXISTS alerts (
    id TEXT PRIMARY KEY, key TEXT, kin TEXT, first INTEGER, last INTEGER, is_open INTEGER, stored REAL, data BLOB);
CREATE INDEX IF NOT EXISTS alerts_by_key ON alerts (key, first);

CREATE TABLE IF NOT EXISTS history (
    id INTEGER PRIMARY KEY, key TEXT, first INTEGER, last INTEGER, since REAL, until REAL, stored REAL,
    size INTEGER, is_pinned INTEGER);
CREATE INDEX IF NOT EXISTS history_by_key ON history (key, last);
CREATE INDEX IF NOT EXISTS history_by_age ON history (is_pinned, id);
CREATE TABLE IF NOT EXISTS samples (id INTEGER PRIMARY KEY, features BLOB, data BLOB);
CREATE TABLE IF NOT EXISTS fingerprints (
    id INTEGER PRIMARY KEY, key TEXT, source TEXT, first INTEGER, since REAL, until REAL, stored REAL, data BLOB);
CREATE INDEX IF NOT EXISTS fingerprints_by_key ON fingerprints (key, until, since, source, first);
CREATE INDEX IF NOT EXISTS fingerprints_by_source ON fingerprints (key, source, first);

CREATE TABLE IF NOT EXISTS sources (name TEXT PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS held (source TEXT, key TEXT, data BLOB, PRIMARY KEY (source, key));
CREATE TABLE IF NOT EXISTS receipts (source TEXT, last INTEGER, data BLOB, PRIMARY KEY (source, last));

-- The rest of any `data` that is too long for one value.
CREATE TABLE IF NOT EXISTS parts (owner TEXT, place INTEGER, data BLOB, PRIMARY KEY (owner, place));
CREATE TRIGGER IF NOT EXISTS journal_parts AFTER DELETE ON journal
    BEGIN DELETE FROM parts WHERE owner = 'journal/' || old.position; END;
CREATE TRIGGER IF NOT EXISTS snapshot_parts AFTER DELETE ON snapshots
    BEGIN DELETE FROM parts WHERE owner = 'snapshot/' || old.generation || '/' || old.key; END;
CREATE TRIGGER IF NOT EXISTS version_parts AFTER DELETE ON versions
    BEGIN DELETE FROM parts WHERE owner = 'version/' || old.number; END;
"""
