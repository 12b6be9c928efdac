"""numba's plumbing: how kernels are compiled and cached, their states, and vectors of sixteen lanes.

Nothing else in the project touches numba or LLVM.
"""
