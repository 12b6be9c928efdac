"""Reading logs as people save them. See docs/files.md."""
