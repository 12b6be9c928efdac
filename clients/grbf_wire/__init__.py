"""The messages between the daemon and its clients, defined once for both ends. See docs/protocol.md."""
