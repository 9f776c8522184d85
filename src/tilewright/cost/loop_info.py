"""What a mapping's loops mean for each operand at each level, whatever the technology."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from tilewright.cost.boundary import Flux, Link
from tilewright.cost.model import Dissection, cover, dissect, evaluate
from tilewright.cost.records import Accesses, LevelCost
from tilewright.cost.traffic import block, held, share_out, summed
from tilewright.hardware import Hardware
from tilewright.mapping import Level, Loop, Mapping, resolved
from tilewright.workload import Layer, Relevance
from tilewright.workload.windows import distinct


class Bandwidth(NamedTuple):
    """Bits a cycle at one instance's port: what would hide a level's transfers, and what the port has."""

    memory: str
    required: float
    actual: float


class LevelInfo(NamedTuple):
    """One operand at one level. docs/loop-information.md defines each figure."""

    memory: str | None  # None for the MAC units
    temporal: tuple[Loop, ...]  # above the level below and under the slid cut, from the innermost
    spatial: tuple[Loop, ...]  # unrolled across this level's instances under one parent
    data_per_unit: int
    data_in_all_units: int
    roof: int | None  # how many such tiles the memory could hold; None if it has no limit
    macs_served: int
    turnaround_cycles: int
    temporal_reuse: float
    spatial_reuse: float
    total_units: int
    unique_units: int
    accesses: Accesses
    bandwidths: tuple[Bandwidth, ...]  # of the transfers to and from the level above, at both ends

    @property
    def duplicate_units(self) -> float:
        """The instances that hold each distinct tile. It is a mean where diagonals of different lengths share."""
        return self.total_units / self.unique_units


class OperandInfo(NamedTuple):
    elements: int
    relevance: dict[str, Relevance]  # of each loop that runs more than once
    levels: tuple[LevelInfo, ...]  # from the MAC units to the home


@dataclass(frozen=True)
class LoopInfo:
    temporal: tuple[Loop, ...]
    operands: dict[str, OperandInfo]


def loop_info(layer: Layer, hardware: Hardware, mapping: Mapping) -> LoopInfo:
    """The loop information of a mapping. Accesses cover all repeats of the layer, and the other figures one."""
    layer, hardware, mapping = resolved(layer, hardware, mapping)
    costs = evaluate(layer, hardware, mapping).levels
    parts = dissect(layer, hardware, mapping)
    operands = {}
    for name in layer.operands:
        relevance = {loop: layer.relevance(name, loop) for loop, size in layer.loops if size > 1}
        levels = _Ladder(parts, mapping, name).levels([cost for cost in costs if cost.operand == name])
        operands[name] = OperandInfo(layer.elements(name), relevance, tuple(levels))
    return LoopInfo(_moving(mapping.temporal), operands)


def _moving(loops: tuple[Loop, ...]) -> tuple[Loop, ...]:
    return tuple(loop for loop in loops if loop.size > 1)


def _bits_a_cycle(link: Link) -> float:
    return link.width_bits / link.access_cycles


def _tightest(flux: Flux, link: Link, back: Link) -> tuple[int, Link]:
    """The elements through the port that has least to spare. Partial sums come back down the same one or another."""
    if link.port == back.port:
        return flux.elements + flux.returned, link
    return max((flux.elements, link), (flux.returned, back), key=lambda way: way[0] / _bits_a_cycle(way[1]))


class _Ladder:
    """One operand's levels, numbered from the MAC units. Crossing n lies above level n."""

    def __init__(self, parts: Dissection, mapping: Mapping, operand: str) -> None:
        nest, used = parts.nest, parts.used[operand]
        self.nest, self.mapping, self.operand, self.crossings = nest, mapping, operand, parts.crossings[operand]
        self.route: list[Level | None] = [None, *used]
        self.cuts = [*(crossing.loops for crossing in self.crossings), len(mapping.temporal)]
        self.served = [frozenset[str](), *(level.served for level in used), frozenset(nest.axes)]
        numbers = [nest.side(operand, axes) for axes in self.served]
        self.sides = [nest.sides[number] for number in numbers]
        for side in self.sides:
            share_out(nest, side)

    def levels(self, costs: list[LevelCost]) -> Iterator[LevelInfo]:
        nest, layer = self.nest, self.nest.layer
        unique = [self._unique(number) for number in range(len(self.route))]
        # The elements that pass each end of each boundary, from the MACs' own work to the operand's size.
        ends = (end.elements for x in self.crossings for end in (x.price.child, x.price.parent))
        flow = [layer.iterations, *ends, layer.elements(self.operand), layer.elements(self.operand)]
        for number, (level, cost) in enumerate(zip(self.route, [None, *costs], strict=True)):
            cover(nest, self.mapping, self.cuts[number])
            size_bits = level.memory.size_bits if level else None
            shares = self.sides[number + 1].shares
            yield LevelInfo(
                memory=level.memory.name if level else None,
                temporal=self._temporal(number),
                spatial=self._spatial(number),
                data_per_unit=held(nest, self.sides[number]),
                data_in_all_units=held(nest, self.sides[number + 1]),
                roof=size_bits // cost.held_bits if size_bits and cost else None,
                macs_served=math.prod(min(x.size, x.tile * y.served) for x, y in zip(nest.dims, shares, strict=True)),
                turnaround_cycles=math.prod(min(dim.tile, dim.steps) for dim in nest.dims),
                temporal_reuse=flow[2 * number] / max(flow[2 * number + 1], 1),
                spatial_reuse=flow[2 * number + 1] / max(flow[2 * number + 2], 1),
                total_units=self.sides[number].instances,
                unique_units=math.prod(unique[number:]),
                accesses=cost.accesses if cost else Accesses(),
                bandwidths=tuple(self._bandwidths(number)),
            )

    def _temporal(self, number: int) -> tuple[Loop, ...]:
        return _moving(self.mapping.temporal[self.cuts[number - 1] if number else 0 : self.cuts[number]])

    def _spatial(self, number: int) -> tuple[Loop, ...]:
        axes = [axis for axis in self.nest.axes if axis in self.served[number + 1] - self.served[number]]
        return _moving(tuple(loop for axis in axes for loop in self.mapping.spatial.get(axis, ())))

    def _unique(self, number: int) -> int:
        """The distinct tiles among a level's instances under one parent."""
        nest, side = self.nest, self.sides[number]
        cover(nest, self.mapping, self.cuts[number])
        copies = [x.served // y.served for x, y in zip(self.sides[number + 1].shares, side.shares, strict=True)]
        count = math.prod(units for d, units in enumerate(copies) if (side.relevant & ~side.in_windows) >> d & 1)
        for window in nest.windows if side.in_windows else ():
            tile = block(nest, side, window)
            origins = window._replace(stride=window.stride * tile.outputs, spacing=window.spacing * tile.taps)
            count *= distinct(origins, copies[window.outer], copies[window.taps])
        return count

    def _bandwidths(self, number: int) -> Iterator[Bandwidth]:
        if number == len(self.crossings):
            return
        nest, (boundary, price, *_), child = self.nest, self.crossings[number], self.route[number]
        cycles = math.prod(dim.steps for dim in nest.dims) * nest.step_cycles
        if child and self.mapping.cuts[self.operand][child.memory.name].buffers == 1:
            # A single buffer's data is needed until the last round of the irrelevant loops at its top.
            relevant = nest.layer.operands[self.operand].loops
            top = takewhile(lambda loop: loop.name not in relevant, reversed(self._temporal(number)))
            cycles /= math.prod(loop.size for loop in top)
        ends = (
            (child, boundary.child_link, boundary.child_back, price.child, boundary.child),
            (self.route[number + 1], boundary.parent_link, boundary.parent_back, price.parent, boundary.parent),
        )
        for level, link, back, flux, side in ends:
            if level:
                alone = boundary.packs_sums or summed(nest, nest.sides[side], boundary.reduction, False)
                narrow = boundary.child_bits if level is child else boundary.parent_bits
                bits = narrow if price.finished and alone else boundary.partial_bits
                elements, port = _tightest(flux, link, back)
                required = elements * bits / nest.sides[side].instances / cycles
                yield Bandwidth(level.memory.name, required, _bits_a_cycle(port))
