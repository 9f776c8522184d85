"""A space of accelerators: the arrays and memories that designs are built from, and the rules for joining them."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from tilewright.hardware.accelerator import Axis, Schedule
from tilewright.hardware.vector import VectorUnit
from tilewright.precision import Precision

Array = tuple[Axis, ...]


class Part(NamedTuple):
    """A memory of the pool. Size and area cover all banks; an access is to one word of one bank."""

    size_bits: int
    word_bits: int
    read_pj: float
    write_pj: float
    area_mm2: float
    banks: int = 1
    leakage_mw: float = 0.0
    node_nm: float | None = None  # if any cost is an estimate
    shared: tuple["Part", ...] = ()  # in a PE: the same with the ports for two operands, and for three

    def serving(self, operands: int) -> "Part":
        return self.shared[operands - 2] if self.shared and operands > 1 else self


class Pool(NamedTuple):
    """The memories of one place, by rising size, and how many of them an operand passes there."""

    parts: tuple[Part, ...]
    least_levels: int
    most_levels: int


@dataclass(frozen=True)
class Space:
    """All that may vary between designs, and what they have in common."""

    name: str
    arrays: tuple[Array, ...]
    in_pe: Pool
    outside_pe: Pool
    dram: Part
    dram_rate: float
    bits: Precision
    mac_pj: float
    mac_area_mm2: float
    size_ratio: float = 1.0
    least_share: float = 0.0
    hierarchies: Literal["all", "even", "uneven"] = "all"
    clock_hz: float | None = None
    node_nm: float | None = None
    mac_leakage_mw: float = 0.0
    rest_leakage_mw: float = 0.0
    schedule: Schedule = Schedule.FUSED
    vector_units: tuple[VectorUnit, ...] = ()  # a design has one of them, if there are any
