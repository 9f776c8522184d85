"""The mapping: the one value that the model prices, the executor runs and the compilers lower."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple


class Loop(NamedTuple):
    name: str
    size: int


class Cut(NamedTuple):
    """An operand's tile in a memory covers this many temporal `loops`, counted from the innermost.

    With `window`, the tile slides along the next loop and only its new part is fetched.
    """

    loops: int
    buffers: int = 1
    window: bool = False


class Residence(NamedTuple):
    """What a plan across layers asks of one layer."""

    homes: tuple[tuple[str, str], ...] = ()  # (operand, memory): the whole tensor lives there, not further out
    reserved_bits: tuple[tuple[str, int], ...] = ()  # (memory, bits) taken by other layers' tensors


@dataclass(frozen=True)
class Mapping:
    """Loops unrolled on each axis, temporal loops from the innermost, and each operand's cut in each memory.

    A memory without a cut is bypassed. Factors may overshoot a size; the last tile is then short.
    The loops and axes are those of the layer as `placed` on a vector `unit`, or with `packed` groups in each tile.
    """

    spatial: dict[str, tuple[Loop, ...]]
    temporal: tuple[Loop, ...]
    cuts: dict[str, dict[str, Cut]]
    residence: Residence = Residence()
    unit: str = ""  # the MAC array if empty
    packed: int = 1

    def unrolled(self, loop: str, axes: frozenset[str] | None = None) -> int:
        """The loop's unrolling over the given axes, or over all."""
        chosen = self.spatial.values() if axes is None else [self.spatial.get(axis, ()) for axis in axes]
        return math.prod([size for loops in chosen for name, size in loops if name == loop])

    def steps(self, loop: str, under: int | None = None) -> int:
        """The loop's temporal factor within the `under` innermost loops, or within all."""
        return math.prod([size for name, size in self.temporal[:under] if name == loop])

    def merged(self) -> Mapping:
        """The same schedule with adjacent loops of one dimension as one, unless a cut or a window's end parts them."""
        every = [cut for cuts in self.cuts.values() for cut in cuts.values()]
        parted = {0, *(cut.loops for cut in every), *(cut.loops + cut.window for cut in every)}
        temporal: list[Loop] = []
        places = [0]
        for place, (name, size) in enumerate(self.temporal):
            joins = place not in parted and temporal[-1].name == name
            temporal.append(Loop(name, size * temporal.pop().size if joins else size))
            places.append(len(temporal))
        cuts = {
            operand: {memory: cut._replace(loops=places[cut.loops]) for memory, cut in own.items()}
            for operand, own in self.cuts.items()
        }
        return replace(self, temporal=tuple(temporal), cuts=cuts)
