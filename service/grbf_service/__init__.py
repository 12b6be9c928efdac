"""The grbf-stream daemon and its command line."""
