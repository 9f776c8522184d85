"""Tensorization in steps. Each takes a loop nest and returns a new one that computes the same."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilewright.errors import DoesNotFit, UserError
from tilewright.gpu.device import BLOCKS, FRAGMENTS, GLOBAL, INTRINSIC_AXES, SHARED, WARPS, Intrinsic
from tilewright.gpu.product import COLUMNS, DEPTH, ROWS
from tilewright.hardware import Hardware
from tilewright.mapping import Cut, Loop, Mapping, check_structure, precision_of
from tilewright.mapping.nest import loop_nest
from tilewright.units import format_size
from tilewright.workload import Layer, LoopKind, Operand


@dataclass(frozen=True)
class Nest:
    """A mapping of a layer on a GPU, and the step that led to it."""

    step: str
    layer: Layer
    hardware: Hardware
    mapping: Mapping
    intrinsic: Intrinsic | None = None

    def __post_init__(self) -> None:
        check_structure(self.layer, self.hardware, self.mapping)

    def blocks(self, loop: str) -> int:
        """How many blocks share out a loop."""
        return self.mapping.unrolled(loop, frozenset([BLOCKS]))

    def warps(self, loop: str) -> int:
        return self.mapping.unrolled(loop, frozenset([WARPS]))

    def tile(self, loop: str) -> int:
        """How much of a loop a block holds in shared memory at a time."""
        return self.mapping.unrolled(loop) // self.blocks(loop) * self.mapping.steps(loop, self._shared.loops)

    def steps(self, loop: str) -> int:
        """How many tiles along a loop a block works through."""
        return self.mapping.steps(loop) // self.mapping.steps(loop, self._shared.loops)

    @property
    def stages(self) -> int:
        return self._shared.buffers

    def lines(self) -> list[str]:
        """The nest as the program that every warp runs, under the loops that share out the work."""
        spatial = self.mapping.spatial
        outer = [
            f"parallel for {name.lower()} in range({size}):  # {axis}"
            for axis in (BLOCKS, WARPS)
            for name, size in reversed(spatial.get(axis, ()))
        ]
        inner = loop_nest(self.layer, self.hardware, replace(self.mapping, spatial={}))
        *inner, body = (line for line in inner if not line.startswith(("#", GLOBAL)))
        if self.intrinsic:
            covered = (" ".join(f"{x.lower()}:{size}" for x, size in reversed(spatial[a])) for a in INTRINSIC_AXES)
            body = body.replace(str(self.layer), f"{self.intrinsic.name}({', '.join(covered)})  # {self.layer}")
        lines = ["  " * depth + line for depth, line in enumerate(outer)]
        return lines + ["  " * len(outer) + line for line in (*inner, body)]

    def __str__(self) -> str:
        return "\n".join(self.lines())

    @property
    def _shared(self) -> Cut:
        return self.mapping.cuts["I"][SHARED]


def naive(layer: Layer, hardware: Hardware) -> Nest:
    """The layer's own loops on one thread, with every operand in global memory."""
    return _in_order("Start from the layer's loops", layer, hardware, [Loop(*x) for x in reversed(layer.loops)])


def tile(nest: Nest, loops: Sequence[Loop]) -> Nest:
    """Split and reorder into `loops`, from the innermost. What they overshoot is padded with zeros.

    for m in 100        for m in 2
      ...          →      for m in 64
    """
    if nest.mapping.spatial or any(len(cuts) > 1 for cuts in nest.mapping.cuts.values()):
        raise UserError("Only a nest that is neither bound nor staged can be tiled. Tile first.")
    covered = {name: math.prod(size for loop, size in loops if loop == name) for name in nest.layer.sizes}
    sizes = {name: max(size, covered[name]) for name, size in nest.layer.loops}
    grown = [f"{name.lower()} to {sizes[name]}" for name, size in nest.layer.loops if sizes[name] > size]
    step = "Tile" + (f", padding {', '.join(grown)} with zeros" if grown else "")
    return _in_order(step, _padded(nest.layer, sizes), nest.hardware, loops)


def bind(nest: Nest, axis: str, count: int) -> Nest:
    """Run the `count` outermost loops side by side, on the blocks or the warps.

    for m in 2          parallel m in 2  # blocks
      for m in 64  →      for m in 64
    """
    temporal = nest.mapping.temporal
    if not 0 <= count <= len(temporal):
        raise UserError(f"The nest has {len(temporal)} loops, so {count} cannot be bound to {axis}. Bind fewer.")
    kept = len(temporal) - count
    spatial = nest.mapping.spatial | {axis: temporal[kept:] + nest.mapping.spatial.get(axis, ())}
    cuts = {
        operand: {memory: cut._replace(loops=min(cut.loops, kept)) for memory, cut in cuts.items()}
        for operand, cuts in nest.mapping.cuts.items()
    }
    return replace(nest, step=f"Bind to {axis}", mapping=Mapping(spatial, temporal[:kept], cuts))


def stage(nest: Nest, memory: str, loops: dict[str, int], buffers: int = 1) -> Nest:
    """Keep in `memory`, for each operand in `loops`, the tile of that many innermost loops.

    for c in 12         for c in 12
      for c in 64  →      copy the tile of I to shared
                          for c in 64
    """
    order = [level.name for level in nest.hardware.memories]
    if memory not in order[:-1]:
        raise UserError(f"Nothing can be staged in {memory}. Choose from {', '.join(order[:-1])}.")
    cuts = dict(nest.mapping.cuts)
    for operand, covered in loops.items():
        added = cuts[operand] | {memory: Cut(covered, buffers)}
        cuts[operand] = {name: added[name] for name in order if name in added}
    staged = replace(nest, step=f"Stage {' and '.join(loops)} in {memory}", mapping=replace(nest.mapping, cuts=cuts))
    needed, size = _bits_held(staged, memory), nest.hardware.memory(memory).size_bits
    if size is not None and needed > size:
        raise DoesNotFit(
            f"{memory} holds {format_size(size)} and these tiles need {format_size(needed)}. "
            "Use smaller tiles or fewer stages."
        )
    return staged


def tensorize(nest: Nest, intrinsic: Intrinsic) -> Nest:
    """Replace the innermost loops by one matrix instruction, or say why they do not match it.

    for m in 16
      for k in 16    →    wmma 16×16×16
        for c in 16
    """
    _check_operands(nest, intrinsic)
    count, sides = _match(nest, intrinsic)
    matched, rest = nest.mapping.temporal[:count], nest.mapping.temporal[count:]
    unrolled = {
        axis: tuple(loop for loop in matched if nest.layer.kind(loop.name) is side)
        for axis, side in zip(INTRINSIC_AXES, sides, strict=True)
    }
    cuts = {
        operand: {memory: cut._replace(loops=cut.loops - count) for memory, cut in cuts.items()}
        for operand, cuts in nest.mapping.cuts.items()
    }
    shape = "×".join(str(math.prod(loop.size for loop in loops)) for loops in unrolled.values())
    mapping = Mapping(nest.mapping.spatial | unrolled, rest, cuts)
    return replace(nest, step=f"Tensorize with {intrinsic.name} {shape}", mapping=mapping, intrinsic=intrinsic)


def _in_order(step: str, layer: Layer, hardware: Hardware, loops: Sequence[Loop]) -> Nest:
    cuts = {operand: {GLOBAL: Cut(len(loops))} for operand in layer.operands}
    return Nest(step, layer, hardware, Mapping({}, tuple(loops), cuts))


def _padded(layer: Layer, sizes: dict[str, int]) -> Layer:
    """Longer loops over longer tensors. A window keeps its extent: it reads zeros past the end already."""

    def grow(operand: Operand) -> Operand:
        indices = []
        for index in operand.indices:
            last = index.offset + sum(factor * (sizes[loop] - 1) for loop, factor in index.terms)
            indices.append(index if index in layer.windows(operand.name) else index._replace(extent=last + 1))
        return operand._replace(indices=tuple(indices))

    return replace(layer, loops=tuple(sizes.items()), inputs=tuple(map(grow, layer.inputs)), output=grow(layer.output))


def _bits_held(nest: Nest, memory: str) -> int:
    """A tile is laid out as a matrix, so overlapping windows take room each time that they appear."""
    bits, total = precision_of(nest.layer, nest.hardware), 0
    for name, operand in nest.layer.operands.items():
        if cut := nest.mapping.cuts[name].get(memory):
            served = nest.hardware.served(nest.hardware.memory(memory), name)
            tile = (nest.mapping.unrolled(x, served) * nest.mapping.steps(x, cut.loops) for x in operand.loops)
            total += math.prod(tile) * cut.buffers * (bits.partial if name == "O" else bits.of(name))
    return total


def _check_operands(nest: Nest, intrinsic: Intrinsic) -> None:
    layer = nest.layer
    if not layer.is_product or layer.reduce != "sum":
        raise UserError(f"{intrinsic.name} sums products and the nest computes {layer}. Leave it untensorized.")
    bits = precision_of(layer, nest.hardware)
    if not bits.W == bits.I == intrinsic.bits:
        raise UserError(
            f"{intrinsic.name} multiplies {intrinsic.bits}-bit numbers, and W has {bits.W} bits and I {bits.I}. "
            "Choose an intrinsic for their type."
        )
    for operand, cuts in nest.mapping.cuts.items():
        memory = FRAGMENTS if operand == "O" else intrinsic.reads
        if next(iter(cuts)) != memory:
            raise UserError(
                f"{intrinsic.name} needs {operand} in {memory} and the nest takes it from {next(iter(cuts))}. "
                f"Stage it in {memory} last."
            )


def _match(nest: Nest, intrinsic: Intrinsic) -> tuple[int, tuple[LoopKind, ...]]:
    """The fewest innermost loops that have the intrinsic's shape, and the side that each of its axes takes."""
    covered = dict.fromkeys((ROWS, COLUMNS, DEPTH), 1)
    under_every_cut = min(cut.loops for cuts in nest.mapping.cuts.values() for cut in cuts.values())
    for count, (name, size) in enumerate(nest.mapping.temporal[:under_every_cut], 1):
        if (kind := nest.layer.kind(name)) not in covered:
            raise UserError(
                f"{intrinsic.name} computes one product and the loop {name.lower()} runs over several. "
                "Move it further out."
            )
        covered[kind] *= size
        for sides in ((ROWS, COLUMNS, DEPTH), (COLUMNS, ROWS, DEPTH)):
            if intrinsic.has_shape(*(covered[side] for side in sides)):
                return count, sides
    raise UserError(
        f"{intrinsic.name} takes {intrinsic.shape}, and no run of the innermost loops has that shape: "
        f"together they cover {'×'.join(map(str, covered.values()))}. Tile them to match."
    )
