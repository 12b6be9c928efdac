"""The engine on files, with no sockets."""
