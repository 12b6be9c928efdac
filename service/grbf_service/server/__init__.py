"""The daemon: sockets, requests, and the loop that ties them to the store."""
