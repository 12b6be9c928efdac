"""Samples, commands and queries, written once for every transport. Nothing here knows of sockets or SQL."""
