"""The state folder: one SQLite database in WAL mode. See docs/guarantees.md."""
