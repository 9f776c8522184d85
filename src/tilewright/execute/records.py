"""What the executor saw. Every count covers all instances of a memory and all repeats of the layer."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class LevelTraffic(NamedTuple):
    """One operand in one memory."""

    operand: str
    memory: str
    accesses: tuple[int, ...]  # elements, in the order of `Flow`
    held_bits: int  # the largest tile that one instance held, times its buffers
    spared: tuple[int, ...] = (0, 0, 0, 0)  # what a format, gating or skipping took off `accesses`
    variances: tuple[float, ...] = (0, 0, 0, 0)  # of `accesses`, over their squares, where they are left to chance


class PortActivity(NamedTuple):
    memory: str
    port: str
    busy_cycles: float


@dataclass(frozen=True)
class Execution:
    """`correct` says whether the results equal NumPy's for the same inputs. `outputs` have had the epilogue too."""

    levels: tuple[LevelTraffic, ...]
    hops: dict[str, int]  # elements passed between neighbours, per operand
    ports: tuple[PortActivity, ...]
    steps: int  # cycles in which the array worked
    cycles: int
    correct: bool
    outputs: NDArray[np.float64] = field(compare=False, repr=False)
    spared_macs: int = 0
    mac_variance: float = 0.0  # of the others, likewise
