"""An accelerator as a frozen value."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from functools import cached_property
from typing import Literal, NamedTuple

from tilewright.hardware.links import Link
from tilewright.hardware.macro import Macro
from tilewright.hardware.vector import VectorUnit
from tilewright.hardware.zeros import CONFIDENCE, Encoding, Sparing, Zeros
from tilewright.precision import Precision


class Flow(IntEnum):
    """The four ways in which data crosses a memory's edge. The MACs are below; inputs only travel down."""

    READ_DOWN = 0
    WRITE_FROM_BELOW = 1
    READ_UP = 2
    WRITE_FROM_ABOVE = 3

    @property
    def reads(self) -> bool:
        return self in (Flow.READ_DOWN, Flow.READ_UP)

    @property
    def words(self) -> str:
        """What happens to the elements, as a report says it."""
        return ("read down", "written from below", "read up", "written from above")[self]


class Port(NamedTuple):
    """A port makes `rate` accesses of `width_bits` a cycle. Energy is paid in whole words of `word_bits`."""

    name: str
    width_bits: int
    word_bits: int
    carries: frozenset[tuple[str, Flow]]
    rate: float = 1.0
    efficiency: float = 1.0  # the share of that rate which transfers reach

    @property
    def reached_rate(self) -> float:
        return self.rate * self.efficiency


class Unroll(NamedTuple):
    """Leave to unroll a loop, given by name or by kind, on an axis: by at most `size`, or by exactly that."""

    loop: str
    size: int | None = None
    exact: bool = False


class Axis(NamedTuple):
    """One side of the array. Several arrays are one more axis.

    A `dataflow` lists all that a product may unroll here; None leaves the axis free.
    """

    name: str
    size: int
    systolic: bool = False
    dataflow: tuple[Unroll, ...] | None = None
    multicast: bool = True  # without it, an input is read again for each instance along this axis


@dataclass(frozen=True)
class Memory:
    """One level. An instance feeds all units along the axes that it `serves`; size and area are an instance's."""

    name: str
    size_bits: int | None  # None is unlimited
    operands: tuple[str, ...]
    serves: tuple[str, ...]
    ports: tuple[Port, ...]
    read_pj: float  # per access of a port's full width
    write_pj: float
    area_mm2: float = 0.0
    bypass: tuple[str, ...] = ()  # the operands that may skip this level
    buffers: int | None = None  # tiles held of each operand; None lets the mapper choose one or two
    window: Literal["none", "time", "neighbours"] = "none"  # where the overlap of a sliding window comes from
    whole_tiles: bool = False  # every fill covers the whole systolic array, padded with zeros
    folds: bool = False  # the systolic array fills and drains for each tile held here, not once a layer
    latency_cycles: int = 0  # from asking for a tile until it starts to come down; the port is free meanwhile
    formats: tuple[tuple[str, Encoding], ...] = ()  # by operand; the others are stored dense
    sparing: tuple[Sparing, ...] = ()
    block: int = 1  # over a layer, an instance pays for a whole number of blocks of this many words
    cluster: int = 1  # instances that share one array, and are paid for together

    def encoding(self, operand: str) -> Encoding | None:
        return dict(self.formats).get(operand)

    leakage_mw: float = 0.0
    node_nm: float | None = None  # if any cost is an estimate
    banks: int = 1  # for the estimates

    def port(self, operand: str, flow: Flow) -> Port | None:
        return next((port for port in self.ports if (operand, flow) in port.carries), None)


class Counting(NamedTuple):
    """The points on which the field's tools count differently. docs/cost-model.md explains each."""

    holds_inputs: Literal["never", "shared", "one access", "always"] = "one access"
    skips_first_read: bool = True
    packs_sums: bool = False
    moves_padding: bool = False
    shares_overlaps: bool = True
    shares_diagonals: bool = True
    pays_drains: bool = True
    compresses_sums: bool = False


COUNTINGS = {
    "tilewright": Counting(),
    "zigzag": Counting(holds_inputs="always", skips_first_read=False, packs_sums=True, moves_padding=True),
    "timeloop": Counting(holds_inputs="shared", shares_overlaps=False, pays_drains=False, compresses_sums=True),
}


class Schedule(StrEnum):
    """What may stay on the chip between layers: nothing, whole tensors, or tiles too."""

    LAYERWISE = "layerwise"
    RESIDENT = "resident"
    FUSED = "fused"


class Narrow(NamedTuple):
    """Where both factors have at most `bits`, a unit adds up `rate` products a step, each for `energy_pj`."""

    bits: int
    rate: int
    energy_pj: float


class Power(NamedTuple):
    """Mean power with leakage, the energy that leaks for each run, and the runs a second."""

    watts: float
    leakage_pj: float
    rate: float


@dataclass(frozen=True)
class Hardware:
    """A MAC array and its memories, innermost first. An operand starts and ends in the last one that holds it."""

    name: str
    axes: tuple[Axis, ...]
    memories: tuple[Memory, ...]
    mac_pj: float
    mac_area_mm2: float = 0.0
    bits: Precision = Precision(W=8, I=8, O=8, partial=16)
    number_format: Literal["int", "bfloat16", "float16"] = "int"
    hop_pj_per_bit: float = 0.0  # between neighbours on a systolic axis
    clock_hz: float | None = None
    counting: Counting = Counting()
    mac_cycles: float = 1.0  # of one step of the array; 1 or more
    startup_cycles: int = 0  # before each layer or fused group, in which nothing moves
    schedule: Schedule = Schedule.FUSED
    vector_units: tuple[VectorUnit, ...] = ()  # epilogues run on the first
    zeros: Zeros = Zeros()
    confidence: float = CONFIDENCE  # that a compressed tile fits the room set aside for it
    macro: Macro | None = None  # set by `in_memory.with_macro`, with the figures that follow from it
    stands_for: str = ""  # set by `mapping.placed`: the vector unit whose lanes this array is
    node_nm: float | None = None
    mac_leakage_mw: float = 0.0
    rest_leakage_mw: float = 0.0  # of all that is neither a unit nor a memory
    narrow: tuple[Narrow, ...] = ()
    fusion: Literal["any", "attention"] = "any"  # the groups that may run tile by tile
    links: tuple[Link, ...] = ()  # from the nearest
    chips: int = 1  # all else describes one of them

    @property
    def units(self) -> int:
        return math.prod(axis.size for axis in self.axes)

    @property
    def area_mm2(self) -> float:
        memories = sum(self.instances(memory) * memory.area_mm2 for memory in self.memories)
        vectors = sum(self.instances(self.memory(unit.memory)) * unit.area_mm2 for unit in self.vector_units)
        return self.units * self.mac_area_mm2 + memories + vectors

    @property
    def leakage_mw(self) -> float:
        memories = sum(self.instances(memory) * memory.leakage_mw for memory in self.memories)
        vectors = sum(self.instances(self.memory(unit.memory)) * unit.leakage_mw for unit in self.vector_units)
        return self.units * self.mac_leakage_mw + memories + vectors + self.rest_leakage_mw

    def power(self, energy_pj: float, cycles: float, rate: float | None = None) -> Power | None:
        """Of runs with this dynamic energy: one after the other or, if the chip can keep up, `rate` a second.

        None without a clock. The chip leaks between runs too.
        """
        if not self.clock_hz or not cycles:
            return None
        rate = min(rate or math.inf, self.clock_hz / cycles)
        leakage_mw = self.leakage_mw * self.chips
        return Power(energy_pj / 1e12 * rate + leakage_mw / 1e3, leakage_mw * 1e9 / rate, rate)

    def vector_unit(self, name: str) -> VectorUnit:
        return next(unit for unit in self.vector_units if unit.name == name)

    @property
    def holding_axes(self) -> tuple[str, ...]:
        """Units that no memory parts can hand on an input that they share, and so read it once while it stays put."""
        return self.memories[0].serves if self.counting.holds_inputs == "shared" else ()

    def memory(self, name: str) -> Memory:
        return next(memory for memory in self.memories if memory.name == name)

    def levels(self, operand: str) -> tuple[Memory, ...]:
        return tuple(memory for memory in self.memories if operand in memory.operands)

    def served(self, memory: Memory, operand: str) -> frozenset[str]:
        """The axes that a memory serves for an operand: its own, and those served by any level below it."""
        return self._served[memory.name, operand]

    @cached_property
    def _served(self) -> dict[tuple[str, str], frozenset[str]]:
        served, reached = {}, dict[str, frozenset[str]]()
        for memory in self.memories:
            for operand in memory.operands:
                served[memory.name, operand] = reached[operand] = reached.get(operand, frozenset()).union(memory.serves)
        return served

    def instances(self, memory: Memory) -> int:
        served = frozenset[str]().union(*(self.served(memory, operand) for operand in memory.operands))
        return math.prod(axis.size for axis in self.axes if axis.name not in served)

    def tiers(self) -> dict[str, int]:
        """Each memory's height above the MACs, from 0. An even mapping cuts a tier's memories at one place."""
        tiers: dict[str, int] = {}
        reached: dict[str, int] = {}
        for memory in self.memories:
            tiers[memory.name] = max(reached.get(operand, -1) for operand in memory.operands) + 1
            reached |= dict.fromkeys(memory.operands, tiers[memory.name])
        return tiers
