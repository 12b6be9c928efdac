"""One self-contained HTML page about a replay, a live key or an alert."""
