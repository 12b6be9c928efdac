"""Where samples come from: files, MQTT and plain feeds."""
