"""How the simulation is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])
Record = Any
TINY = 1e-6  # of a cycle: less than this is rounding


def kernel(function: _Function) -> _Function:
    """Compile a part of `simulate` into it. A call would copy the machine's arrays and count references to them."""
    options = {
        "_nrt": False,
        "no_cpython_wrapper": True,
        "no_cfunc_wrapper": True,
        "error_model": "numpy",
        "forceinline": True,
    }
    return cast(_Function, numba.njit(**options)(function))
