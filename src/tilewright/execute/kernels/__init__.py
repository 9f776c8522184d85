"""The simulated machine, compiled by Numba."""

from tilewright.execute.kernels.engines import simulate

__all__ = ["simulate"]
