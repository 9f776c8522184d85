"""Compiling the kernels with Numba."""
