"""Messages in, events out. Nothing here does I/O or reads a clock, so every runner gives the same answers."""
