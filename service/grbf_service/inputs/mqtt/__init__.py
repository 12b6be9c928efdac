"""The MQTT bridge. See docs/files.md."""
