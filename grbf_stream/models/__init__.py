"""The models as Python objects: they own the kernels' state, make room in it, and store it as plain data."""
