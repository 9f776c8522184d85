"""What a mapping costs. Every figure covers all instances of a memory and all repeats of the layer."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Accesses(NamedTuple):
    """Elements moved across a memory's edge, in the order of `Flow`."""

    read_down: int = 0
    write_from_below: int = 0
    read_up: int = 0
    write_from_above: int = 0


class LevelCost(NamedTuple):
    """One operand in one memory."""

    operand: str
    memory: str
    accesses: Accesses
    energy_pj: float
    held_bits: int  # in one instance, with all its buffers
    exposed_cycles: float  # spent waiting for this tile to come from, or go to, the level above
    spared: Accesses = Accesses()  # what a format, gating or skipping has taken off `accesses`
    moved_bits: float = 0.0  # in all four flows, at their real widths and with their metadata


class PortLoad(NamedTuple):
    memory: str
    port: str
    busy_cycles: float


class Phases(NamedTuple):
    """The cycles in the order in which they pass. Their sum is the total."""

    startup: int
    first_fetches: int  # until the array can take its first step
    steady: int  # the array's steps, or the busiest port's load if that is more
    refills: int  # in between, the array waits for single buffers
    fill: int  # of a systolic array, and its drain
    last_writebacks: int


class Prefetch(NamedTuple):
    """The first tile of weights, which a plan may fetch from its home while the layer before is running."""

    cycles: int = 0  # that the fetch takes
    gain: int = 0  # by which this layer then ends earlier


@dataclass(frozen=True)
class Cost:
    """`cycles` is the sum of the start-up, the compute cycles and the two kinds of stall."""

    macs: int
    energy_pj: float
    mac_energy_pj: float
    hop_energy_pj: float
    fused_energy_pj: float
    levels: tuple[LevelCost, ...]
    hops: dict[str, int]  # elements passed between neighbours, per operand
    cycles: int
    startup_cycles: int  # once for all repeats; a fused group pays it once for all its layers
    compute_cycles: int  # with every unit busy
    spatial_stall_cycles: int  # idle units, and the systolic fill and drain
    temporal_stall_cycles: int  # waiting for data
    fill_cycles: int  # the systolic part of the spatial stalls
    phases: Phases  # the same cycles, by when they pass
    prefetch: Prefetch
    ports: tuple[PortLoad, ...]
    utilisation: float  # the share of unit-cycles that do work
    # "compute", "start-up", "idle units", "imbalance", "vector unit", "<memory> bandwidth" or "<memory> refill"
    bottleneck: str
    unit: str = ""  # the vector unit that the compute cycles are spent on; the MAC array if empty
    vector_cycles: int = 0  # for which that unit is busy, or the first one with a product's epilogue
    vector_energy_pj: float = 0.0
    parameter_bits: int = 0  # read from the weights' home for fused operators, and not among its accesses
    spared_macs: int = 0  # gated or skipped, and still among `macs`
    imbalance_cycles: int = 0  # of the spatial stalls, the wait for units that had fewer zeros to skip
    macro_energy_pj: dict[str, float] = field(default_factory=dict)  # `mac_energy_pj` by an in-memory array's circuits
    overlapped_cycles: int = 0  # spent beside other layers of a plan, and left out of `cycles`
