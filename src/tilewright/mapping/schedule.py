"""The mapping: the one value that the model prices, the executor runs and the compilers lower."""

from __future__ import annotations

import math
from dataclasses import dataclass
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
    """

    spatial: dict[str, tuple[Loop, ...]]
    temporal: tuple[Loop, ...]
    cuts: dict[str, dict[str, Cut]]
    residence: Residence = Residence()

    def unrolled(self, loop: str, axes: frozenset[str] | None = None) -> int:
        """The loop's unrolling over the given axes, or over all."""
        chosen = (loops for axis, loops in self.spatial.items() if axes is None or axis in axes)
        return math.prod(size for loops in chosen for name, size in loops if name == loop)

    def steps(self, loop: str, under: int | None = None) -> int:
        """The loop's temporal factor within the `under` innermost loops, or within all."""
        return math.prod(size for name, size in self.temporal[:under] if name == loop)
