"""The adapting density, which scores novelty."""
