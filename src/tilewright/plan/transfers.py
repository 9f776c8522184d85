"""What it costs to copy an operand between its outermost memory and the memory next to that on the chip."""

import math
from typing import NamedTuple

from tilewright.cost import Accesses, LevelCost, PortLoad
from tilewright.cost.anatomy import Anatomy
from tilewright.cost.boundary import Link
from tilewright.hardware import Flow, Hardware
from tilewright.mapping import Level, Residence, placed, unit_for
from tilewright.mapping.sparse import Storage
from tilewright.workload import Layer


class End(NamedTuple):
    memory: str
    port: str
    flow: Flow
    link: Link
    stored: Storage

    def energy_pj(self, elements: float) -> float:
        return math.ceil(elements * self.stored.bits / self.link.word_bits) * self.link.word_pj

    def cycles(self, elements: float) -> float:
        return elements * self.stored.bits / self.link.width_bits * self.link.access_cycles

    def level(self, operand: str, elements: int) -> LevelCost:
        kept = round(elements * self.stored.share)
        accesses, spared = (Accesses(*(n * (x is self.flow) for x in Flow)) for n in (kept, elements - kept))
        moved_bits = elements * self.stored.bits
        return LevelCost(operand, self.memory, accesses, self.energy_pj(elements), 0, 0.0, spared, moved_bits)


class Channel(NamedTuple):
    """`near` is on the chip; None if the operand has no memory there.

    An operand that may bypass that memory would be `spared` its accesses there.
    """

    operand: str
    far: End
    near: End | None
    spared: End | None
    latency_cycles: int

    @property
    def ends(self) -> tuple[End, ...]:
        return (self.near, self.far) if self.near else (self.far,)

    def energy_pj(self, elements: float) -> float:
        return sum([end.energy_pj(elements) for end in self.ends])

    def least_added_pj(self, elements: float) -> float:
        """What it costs at least that elements are off the chip and not in the near memory."""
        return (
            max(0.0, self.far.energy_pj(elements) - self.spared.energy_pj(elements))
            if self.spared
            else self.energy_pj(elements)
        )

    def cycles(self, elements: float, transfers: int = 0) -> int:
        return math.ceil(max([end.cycles(elements) for end in self.ends])) + transfers * self.latency_cycles

    def levels(self, elements: int) -> list[LevelCost]:
        return [end.level(self.operand, elements) for end in self.ends]

    def ports(self, elements: int) -> list[PortLoad]:
        return [PortLoad(end.memory, end.port, end.cycles(elements)) for end in self.ends]


def channels(layer: Layer, hardware: Hardware) -> dict[str, Channel]:
    nest = Anatomy(*placed(layer, hardware, unit_for(layer, hardware)), Residence())
    found = {}
    for operand, (*inner, home) in nest.routes.items():
        flows = (Flow.WRITE_FROM_BELOW, Flow.READ_UP) if operand == "O" else (Flow.READ_DOWN, Flow.WRITE_FROM_ABOVE)
        far = _end(nest, operand, home, flows[0])
        near = _end(nest, operand, inner[-1], flows[1]) if inner else None
        spared = _end(nest, operand, inner[-1], flows[0]) if inner and inner[-1].optional else None
        latency = 0 if operand == "O" else home.memory.latency_cycles
        found[operand] = Channel(operand, far, near, spared, latency)
    return found


def _end(nest: Anatomy, operand: str, level: Level, flow: Flow) -> End:
    link = nest.link(level, flow)
    return End(*nest.ports[link.port], flow, link, nest.storage(operand, level))
