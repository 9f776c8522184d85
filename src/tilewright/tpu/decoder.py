"""What the machine works out once for a kernel: each instruction's ports and cycles, and the room of its tiles."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from tilewright.tpu import isa
from tilewright.tpu.chip import PortKey, Tally
from tilewright.tpu.isa import Box, Unit
from tilewright.tpu.kernel import Boundary, Kernel
from tilewright.tpu.matrix import Shape
from tilewright.tpu.numbers import ceil_div
from tilewright.tpu.scoreboard import Arrival
from tilewright.tpu.timeline import VECTOR
from tilewright.tpu.traffic import Load, cross, moved, periods

Ports = tuple[tuple[PortKey, int], ...]


class Operation(NamedTuple):
    """An `engine` does its operations in order, each for `cycles` or until its `ports` have served it."""

    engine: Hashable
    track: str
    cycles: int
    ports: Ports
    tiles: int = 1  # that it fills, one after another
    latency: int = 0
    shape: Shape | None = None  # of work on the array, whose sums reach the `sum_ports` a drain later
    sum_ports: Ports = ()

    def arrival(self, start: int, end: int) -> Arrival:
        first = start + ceil_div(self.cycles, self.tiles) if self.tiles > 1 else end
        return Arrival(first, end, self.tiles, self.cycles)


class Decoded:
    """`operations` has one for each instruction. Those on boxes that differ only in their place are the same."""

    def __init__(self, kernel: Kernel, instructions: Sequence[isa.Move | isa.Work]) -> None:
        self._kernel = kernel
        self.instructions = instructions
        self.room_bits: Counter[Boundary] = Counter()  # of one buffer
        layer, cost = kernel.layer, kernel.cost
        windowed = {loop for index in layer.windows(layer.windowed) for loop in index.loops}
        repeating = [
            2**64 if loop in windowed else max(x.tile[d] for x in kernel.inner) for d, loop in enumerate(kernel.loops)
        ]
        outwards = [x for x in reversed(kernel.moved) if x.operand == "O"]
        self._finishing = next((x for x in outwards if x.finished), outwards[-1] if outwards else None)
        keys = [_key(x, repeating) for x in instructions]
        decoded = {key: self._decode(x) for key, x in dict(zip(keys, instructions, strict=True)).items()}
        self.operations = [decoded[key][0] for key in keys]
        self.tally = Tally(kernel.macs // layer.repeats)
        for key, times in Counter(keys).items():
            self.tally.add(decoded[key][1], times)
        priced = {"MACs": cost.mac_energy_pj, "vector work": cost.vector_energy_pj}
        for part, energy_pj in (*priced.items(), (kernel.machine.weight_memory.name, cost.fused_energy_pj)):
            self.tally.energy_pj[part] += energy_pj / layer.repeats

    def _decode(self, x: isa.Move | isa.Work) -> tuple[Operation, Tally]:
        load = Load()
        return self._move(x, load) if isinstance(x, isa.Move) else self._work(x.box, load), load.tally

    def _move(self, x: isa.Move, load: Load) -> Operation:
        kernel, boundary = self._kernel, self._kernel.tiles[x.tile].boundary
        assert boundary and boundary.child
        operand, down, tiles = boundary.operand, isinstance(x, isa.ReadTile), periods(boundary, x.box)
        cross(kernel, boundary, x.box, load, returns=down and operand == "O")
        self._note_room(boundary, moved(kernel, boundary, x.box, boundary.child.served).elements // tiles)
        if boundary is self._finishing and not down and not kernel.unit and kernel.cost.vector_cycles:
            sent, every = (moved(kernel, boundary, box, boundary.parent.served) for box in (x.box, kernel.whole))
            share = sent.elements / max(every.elements, 1) / kernel.layer.repeats
            load.ports[kernel.hardware.vector_units[0].name, ""] = round(kernel.cost.vector_cycles * share)
        track: str = Unit.WEIGHTS if boundary.parent.travels_as == "W" else Unit.LINK_IN if down else Unit.LINK_OUT
        if operand == "O" and boundary.parent.memory.name != kernel.machine.host.name:
            track = Unit.ACTIVATION
        engine, latency = (operand, boundary.child.memory.name, down), boundary.parent.memory.latency_cycles * down
        if not down:
            tiles = periods(above, x.box) if (above := kernel.tiles[x.parent].boundary) else 1
        return Operation(engine, track, max(load.ports.values(), default=0), tuple(load.ports.items()), tiles, latency)

    def _note_room(self, boundary: Boundary, elements: int) -> None:
        kernel, operand = self._kernel, boundary.operand
        below = next(x for x in kernel.moved + kernel.inner if x.operand == operand and x.parent == boundary.child)
        narrow = below.finished or (boundary.finished and kernel.hardware.counting.packs_sums)
        bits = elements * (kernel.bits.of(operand) if narrow else kernel.bits.partial)
        self.room_bits[boundary] = max(self.room_bits[boundary], bits)

    def _work(self, box: Box, load: Load) -> Operation:
        kernel, machine, of_sums = self._kernel, self._kernel.machine, Load(tally=load.tally)
        for boundary in kernel.inner:
            cross(kernel, boundary, box, of_sums if boundary.operand == "O" else load)
            if boundary.operand == "O":
                cross(kernel, boundary, box, of_sums, returns=True)
        steps = math.prod(ceil_div(span.length, size) for span, size in zip(box, kernel.sizes(0), strict=True))
        cycles = math.ceil(round(steps * kernel.hardware.mac_cycles, 6))
        tiles = next((periods(x, box) for x in reversed(kernel.moved) if x.operand == "O"), 1)
        if kernel.layer.is_product:
            shape = kernel.shape(box)
            hidden = max(cycles, len(shape.widths) * machine.rows * (machine.dataflow != "O"))
            ports, sum_ports = (self._contended(x, hidden) for x in (load, of_sums))
            return Operation(Unit.MATRIX, Unit.MATRIX, cycles, ports, tiles, shape=shape, sum_ports=sum_ports)
        load.ports.update(of_sums.ports)
        cycles = max(cycles, *load.ports.values(), 0)
        track = Unit.HOST if machine.is_host(kernel.unit) else VECTOR
        ports = (((kernel.unit, ""), cycles), *self._contended(load, cycles))
        return Operation(kernel.unit or Unit.MATRIX, track, cycles, ports, tiles)

    def _contended(self, load: Load, cycles: int) -> Ports:
        """The ports that can hold the work up: those that are slower, and those that carry anything else."""
        kernel, ports = self._kernel, []
        for memory in (x for x in kernel.hardware.memories if x.name != kernel.machine.cells.name):
            for port in memory.ports:
                shared = any((memory.name, *x) not in load.tally.accesses for x in port.carries)
                if load.ports[memory.name, port.name] > (0 if shared else cycles):
                    ports.append(((memory.name, port.name), load.ports[memory.name, port.name]))
        return tuple(ports)


def _key(x: isa.Move | isa.Work, repeating: list[int]) -> tuple[object, ...]:
    """Along each loop, a box's cost depends on whether it is the first, and on its place within a period."""
    spans = [(first and first % size + 1, length) for (first, length), size in zip(x.box, repeating, strict=True)]
    return type(x), x.tile if isinstance(x, isa.Move) else 0, *spans
