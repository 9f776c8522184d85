"""How a network is spread over several chips."""

import math
from typing import NamedTuple

SPLITS = ("tensor", "expert", "data", "pipeline")


class Wanted(NamedTuple):
    """The chips to use, or None for the fewest that will do. `split` pins the size of each kind of parallelism."""

    chips: int | None = 1
    split: tuple[tuple[str, int], ...] = ()


class Demand(NamedTuple):
    """The bits that a chip needs in one of its outermost memories, which has `size_bits`."""

    memory: str
    size_bits: int | None
    weights: int
    caches: int
    activations: int

    @property
    def bits(self) -> int:
        return self.weights + self.caches + self.activations

    @property
    def fits(self) -> bool:
        return self.size_bits is None or self.bits <= self.size_bits


class Mesh(NamedTuple):
    """A pipeline of `stages`. The chips of a stage share each of its layers, along `axes` from the outermost."""

    stages: int = 1
    axes: tuple[int, ...] = ()

    @property
    def stage_chips(self) -> int:
        return math.prod(self.axes)

    @property
    def chips(self) -> int:
        return self.stages * self.stage_chips


class Spread(NamedTuple):
    """A mesh, the kinds of parallelism that were found on each axis, and the fullest chip's memories."""

    mesh: Mesh = Mesh()
    kinds: tuple[tuple[str, ...], ...] = ()
    demands: tuple[Demand, ...] = ()

    def __str__(self) -> str:
        axes = zip(self.mesh.axes, self.kinds, strict=True)
        parts = [f"{' and '.join(kinds) or 'copied'} over {size}" for size, kinds in axes]
        return ", ".join([f"a pipeline of {self.mesh.stages} stages"] * (self.mesh.stages > 1) + parts)
