"""A mapping as the machine takes it: the tiles that each operand passes through, and the blocks of work under them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tilewright.cost import estimate
from tilewright.errors import UserError
from tilewright.hardware import REGISTERS, Flow
from tilewright.mapping import Cut, Level, Mapping, precision_of, resolved, route
from tilewright.tpu.isa import Box, Span
from tilewright.tpu.machine import KINDS, Machine
from tilewright.tpu.matrix import Shape, Spread
from tilewright.workload import Layer

_GRAIN = 128  # steps; tiles that last fewer follow each other in one instruction, as a burst


class Boundary(NamedTuple):
    """An operand between two memories, or without a `child` under the MACs. A `tile` has iterations of each loop."""

    operand: str
    child: Level | None
    parent: Level
    loops: int  # the temporal loops for which a tile stays put
    tile: tuple[int, ...]
    cut: Cut
    finished: bool  # what crosses is not a partial sum


class Tile(NamedTuple):
    """Room in the child of a boundary, for one buffer or all those of a burst. A home has no boundary above it."""

    operand: str
    level: Level
    boundary: Boundary | None
    is_burst: bool = False


class Kernel:
    """What layers that are alike and mapped alike share. Loops that run once are left out.

    `moved` are the boundaries that instructions cross, from the outermost, and `inner` those within a unit.
    A block is the `block` innermost temporal loops, which one instruction does.
    """

    def __init__(self, machine: Machine, layer: Layer, mapping: Mapping) -> None:
        self.machine, self.unit, self.packed, self.macs = machine, mapping.unit, mapping.packed, layer.macs
        self.cost = estimate(layer, machine.hardware, mapping)
        self.layer, self.hardware, self.mapping = resolved(layer, machine.hardware, mapping)
        self.bits = precision_of(self.layer, self.hardware)
        self.loops = [name for name, size in self.layer.loops if size > 1]
        self.kinds = [KINDS[self.layer.kind(loop)] for loop in self.loops]
        self.whole: Box = tuple(Span(0, self.layer.sizes[loop]) for loop in self.loops)
        self.systolic = frozenset(axis.name for axis in self.hardware.axes if axis.systolic)
        self.overlaps = self._overlaps()
        self.summed = [kind == "C" or loop in self.overlaps for loop, kind in zip(self.loops, self.kinds, strict=True)]
        self.moved: list[Boundary] = []
        self.inner: list[Boundary] = []
        self.tiles: list[Tile] = []
        for operand in self.layer.operands:
            self._route(operand)
        self.block = self._block()
        for boundary in self.moved:
            assert boundary.child
            is_burst = boundary.loops < self.block
            copies = 1 if is_burst else boundary.cut.buffers
            self.tiles += [Tile(boundary.operand, boundary.child, boundary, is_burst)] * copies
        if self.layer.is_product:
            self._check()

    @property
    def shares_cells(self) -> bool:
        """Whether a cell keeps more than the one value that it works on."""
        stream = self.machine.dataflow.loops[2]
        tiles = [x.tile for x in self.inner if x.child and self.layer.is_product]
        loops = list(enumerate(zip(self.kinds, self.sizes(0), self.whole, strict=True)))
        return any(kind != stream and step < min(x[d], whole.length) for x in tiles for d, (kind, step, whole) in loops)

    def sizes(self, loops: int) -> tuple[int, ...]:
        """The iterations of each loop under so many temporal ones."""
        return tuple(self.mapping.unrolled(loop) * self.mapping.steps(loop, loops) for loop in self.loops)

    def shape(self, box: Box) -> Shape:
        spreads: dict[str, list[Spread]] = {}
        for loop, kind, span in zip(self.loops, self.kinds, box, strict=True):
            lanes = self.mapping.unrolled(loop, self.systolic)
            spreads.setdefault(kind, []).append(Spread(span.length, lanes, self.mapping.unrolled(loop) // lanes))
        return Shape(self.machine.dataflow, spreads)

    def _overlaps(self) -> set[str]:
        """The loops along which two points meet in one output, as in a transposed convolution."""
        sizes = self.layer.sizes
        unclipped = (index._replace(offset=0, extent=2**62) for index in self.layer.windows("O"))
        return {y for x in unclipped if x.touched(sizes) < math.prod(sizes[z] for z in x.loops) for y in x.loops}

    def _route(self, operand: str) -> None:
        cuts = self.mapping.cuts[operand]
        levels = [x for x in route(self.layer, self.hardware, operand, self.mapping.residence) if x.memory.name in cuts]
        self.tiles.append(Tile(operand, levels[-1], None))
        for child, parent in reversed(list(zip([None, *levels], levels, strict=False))):
            cut = cuts[child.memory.name] if child else Cut(0)
            loops = cut.loops
            if not cut.window and (child or self._stays_put(operand, parent)):
                used = self.layer.operands[operand].loops
                moving = (n for n, (name, size) in enumerate(self.mapping.temporal) if name in used and size > 1)
                loops = next((n for n in moving if n >= cut.loops), len(self.mapping.temporal))
            tile = self.sizes(loops)
            finished = operand != "O" or all(
                size >= whole.length and self.mapping.unrolled(loop) == self.mapping.unrolled(loop, parent.served)
                for loop, size, whole, summed in zip(self.loops, tile, self.whole, self.summed, strict=True)
                if summed
            )
            inside = child is None or child.memory.name in (self.machine.cells.name, REGISTERS)
            (self.inner if inside else self.moved).append(Boundary(operand, child, parent, loops, tile, cut, finished))

    def _stays_put(self, operand: str, parent: Level) -> bool:
        """Whether an input that does not change from step to step is read only once."""
        port, policy = parent.port(Flow.READ_DOWN), self.hardware.counting.holds_inputs
        if operand == "O" or port is None or policy != "one access":
            return operand != "O" and policy == "always"
        served = {loop: self.mapping.unrolled(loop, parent.served) for loop in self.layer.sizes}
        indices = self.layer.operands[operand].indices
        elements = math.prod(min(x.extent, x._replace(offset=0, extent=2**62).touched(served)) for x in indices)
        return elements * self.bits.of(operand) <= port.width_bits

    def _block(self) -> int:
        """The array streams all of a block past each fold in turn, so a block ends below a later loop of the stream."""
        temporal = self.mapping.temporal
        stream = highest = len(temporal)
        if self.layer.is_product:
            kinds = {
                n: KINDS[self.layer.kind(x)] for n, (x, size) in enumerate(temporal) if size > 1 and x in self.loops
            }
            streams = self.machine.dataflow.loops[2]
            stream = next((n for n, kind in kinds.items() if kind != streams), stream)
            highest = next((n for n, kind in kinds.items() if kind == streams and n > stream), highest)
        cuts = [x.loops for x in self.moved]
        return min([highest, *(n for n in cuts if n >= stream or math.prod(x.size for x in temporal[:n]) >= _GRAIN)])

    def _check(self) -> None:
        for problem in self._problems():
            raise UserError(f"Layer {self.layer.name}: {problem}")

    def _problems(self) -> Iterator[str]:
        machine = self.machine
        if self.layer.reduce != "sum":
            yield "it takes the maximum of its products, and the array can only add them. Write += for max=."
        for axis, wanted in zip((machine.row_axis, machine.column_axis), machine.dataflow.kinds, strict=True):
            for loop, size in self.mapping.spatial.get(axis.name, ()):
                if size > 1 and (kind := self.layer.kind(loop)) is not wanted:
                    yield (
                        f"its mapping unrolls {loop} ({kind}) on {axis.name}, where a {machine.dataflow.name.lower()}-"
                        f"stationary array takes only {wanted}. Give the axis `dataflow: [{wanted}]` and map it again."
                    )
