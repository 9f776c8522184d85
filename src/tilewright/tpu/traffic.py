"""What an instruction on a box moves through each port, and what that costs. It shares no count with the cost model."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from tilewright.hardware import REGISTERS, Flow
from tilewright.mapping import Level
from tilewright.tpu.chip import PortKey, Tally, port_cycles
from tilewright.tpu.isa import Box, Span
from tilewright.tpu.kernel import Boundary, Kernel
from tilewright.tpu.machine import port_of
from tilewright.tpu.numbers import ceil_div
from tilewright.workload import Index
from tilewright.workload.windows import Block, Window, real


class Crossing(NamedTuple):
    """The elements that one side of a boundary moves, in so many transfers, by so many instances at once."""

    elements: int
    transfers: int
    instances: int


@dataclass
class Load:
    """One instruction's cycles on each port, and its share of the layer's accesses and energy."""

    ports: Counter[PortKey] = field(default_factory=Counter)
    tally: Tally = field(default_factory=Tally)

    def carry(self, operand: str, level: Level, flow: Flow, crossing: Crossing, bits: int) -> None:
        """Each transfer takes whole accesses, and whole words of energy."""
        if not crossing.elements or (memory := level.memory).name == REGISTERS:
            return
        port = port_of(memory, level.travels_as, flow)
        transfers = max(1, crossing.transfers)
        units = port.width_bits, port.word_bits
        accesses, words = (transfers * ceil_div(crossing.elements * bits, transfers * x) for x in units)
        self.ports[memory.name, port.name] += port_cycles(port, accesses / crossing.instances)
        self.tally.access(memory, operand, flow, crossing.elements, words * port.word_bits, port)

    def leave(self, outermost: Level, bits: int) -> None:
        """Bits cross the chip's edge."""
        if outermost.travels_as == "W":
            self.tally.weight_bits += bits
        else:
            self.tally.host_bits += bits


def cross(kernel: Kernel, boundary: Boundary, box: Box, load: Load, returns: bool = False) -> None:
    """Add a box's traffic over a boundary: inputs down, sums up, or with `returns` the partial sums that come back."""
    operand, child, parent = boundary.operand, boundary.child, boundary.parent
    below = child.served if child else frozenset()
    single = frozenset(axis.name for axis in kernel.hardware.axes if not axis.multicast and operand != "O")
    lower, upper, group = (
        moved(kernel, boundary, box, served, returns)
        for served in (below, below | parent.served - single, below | (parent.served & kernel.systolic))
    )
    if single:
        upper = upper._replace(instances=moved(kernel, boundary, box, parent.served).instances)
    bits = kernel.bits.of(operand) if boundary.finished else kernel.bits.partial
    apart = operand == "O" and any(
        summed and kernel.mapping.unrolled(loop) > kernel.mapping.unrolled(loop, below)
        for loop, summed in zip(kernel.loops, kernel.summed, strict=True)
    )
    child_bits = kernel.bits.partial if apart and not kernel.hardware.counting.packs_sums else bits
    down = operand != "O" or returns
    load.carry(operand, parent, Flow.READ_DOWN if down else Flow.WRITE_FROM_BELOW, upper, bits)
    if child:
        load.carry(operand, child, Flow.WRITE_FROM_ABOVE if down else Flow.READ_UP, lower, child_bits)
    if not returns:
        hop_bits = (lower.elements - group.elements) * child_bits
        load.tally.energy_pj["hops"] += hop_bits * kernel.hardware.hop_pj_per_bit
    if (
        child
        and child.memory.name != REGISTERS
        and parent.memory.name == kernel.hardware.levels(parent.travels_as)[-1].name
    ):
        load.leave(parent, upper.elements * bits)


def moved(kernel: Kernel, boundary: Boundary, box: Box, served: frozenset[str], returns: bool = False) -> Crossing:
    """On the side whose instances serve these axes."""
    crossing = _walked(kernel, boundary, box, served)
    if boundary.cut.window:
        return crossing._replace(elements=_fresh(kernel, boundary, box, served))
    if not returns:
        return crossing
    if boundary.finished:
        return Crossing(0, 0, 1)
    pairs = list(zip(box, boundary.tile, kernel.summed, strict=True))
    if not skips_first(kernel) or any(span.first for span, _, summed in pairs if summed):
        return crossing
    opening = tuple(Span(0, min(span.length, size)) if summed else span for span, size, summed in pairs)
    first = _walked(kernel, boundary, opening, served)
    return Crossing(crossing.elements - first.elements, crossing.transfers - first.transfers, crossing.instances)


def skips_first(kernel: Kernel) -> bool:
    """Whether sums start from nothing, instead of being read."""
    return kernel.hardware.counting.skips_first_read and not kernel.overlaps


def periods(boundary: Boundary, box: Box) -> int:
    """The tiles in a box."""
    return math.prod(ceil_div(span.length, size) for span, size in zip(box, boundary.tile, strict=True))


def _walked(kernel: Kernel, boundary: Boundary, box: Box, served: frozenset[str]) -> Crossing:
    """The box is walked tile by tile. A tile that began before it, along a loop that the operand lacks, is there."""
    layer, mapping, operand = kernel.layer, kernel.mapping, boundary.operand
    windows, used = layer.windows(operand), layer.operands[operand].loops
    padded = boundary.child is not None and boundary.child.memory.whole_tiles and operand != "O" and not windows
    ignored = kernel.systolic if padded else frozenset()
    elements = transfers = instances = 1
    walks = {}
    for loop, (first, length), tile in zip(kernel.loops, box, boundary.tile, strict=True):
        lanes = mapping.unrolled(loop, ignored)
        first, length, tile = first // lanes, ceil_div(length, lanes), tile // lanes
        copies = mapping.unrolled(loop) // mapping.unrolled(loop, served | ignored)
        begun = ceil_div(first + length, tile) - ceil_div(first, tile)
        visits = length if tile == copies else max(begun, loop in used) * copies
        transfers *= visits
        instances *= min(copies, length) if loop in used or tile == copies else copies
        if any(loop in index.loops for index in windows):
            walks[loop] = first, length, tile // copies
        else:
            elements *= length if loop in used else visits
    for index in windows:
        elements *= _reached(index, tuple(walks.get(loop, (0, 1, 1)) for loop in index.loops))
    for axis in (x for x in kernel.hardware.axes if x.name in ignored):
        elements, apart = elements * axis.size, 1 if axis.name in served else axis.size
        transfers, instances = transfers * apart, instances * apart
    return Crossing(elements, transfers, instances)


def _fresh(kernel: Kernel, boundary: Boundary, box: Box, served: frozenset[str]) -> int:
    """A window that slides is written only what its last tile lacked: the two tiles together, less the last."""
    d = kernel.loops.index(kernel.mapping.temporal[boundary.loops].name)
    size, run, stop = boundary.tile[d], kernel.sizes(boundary.loops + 1)[d], sum(box[d])
    joined = boundary._replace(tile=(*boundary.tile[:d], 2 * size, *boundary.tile[d + 1 :]))

    def elements(first: int, last: int) -> int:
        part = (*box[:d], Span(first, last - first), *box[d + 1 :])
        return _walked(kernel, joined, part, served).elements if first < last else 0

    starts = {x: x - size if x % run else x for x in range(box[d].first, stop, size)}
    return sum(elements(before, min(x + size, stop)) - elements(before, x) for x, before in starts.items())


@lru_cache(maxsize=2**14)
def _reached(index: Index, walks: tuple[tuple[int, int, int], ...]) -> int:
    """The real elements along a window, summed over its tiles. Each loop has a first step, a length and a tile."""
    terms = sorted(zip(walks, (stride for _, stride in index.terms), strict=True), key=lambda x: -x[0][1])
    ((first, outputs, step), stride), ((tap, taps, taken), spacing) = [*terms, ((0, 1, 1), 1), ((0, 1, 1), 1)][:2]
    window = Window(outputs, taps, stride, spacing, index.offset + first * stride + tap * spacing, index.extent)
    starts = (Block(x, y) for x in range(0, outputs, step) for y in range(0, taps, taken))
    return sum(real(window, start, Block(step, taken)) for start in starts)
