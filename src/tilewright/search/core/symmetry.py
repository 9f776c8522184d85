"""Symmetries that spare the survey from trying equal unrollings."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from tilewright.cost.anatomy import Anatomy
from tilewright.hardware import Axis, Hardware
from tilewright.search.space import Freedom
from tilewright.workload.pruning import grouped_loop


def kind(hardware: Hardware, axis: Axis) -> tuple[bool, ...]:
    """Equal for axes between which a loop can move at no change in traffic."""
    served = (hardware.served(memory, operand) for memory in hardware.memories for operand in memory.operands)
    wires = (axis.name == name for name in (hardware.macro.kinds if hardware.macro else ()))
    return (axis.systolic, axis.multicast, *wires, *(axis.name in axes for axes in served))


@lru_cache(maxsize=64)
def grouped(hardware: Hardware) -> tuple[Hardware, list[int]]:
    """The hardware with axes of a kind side by side, the largest family first, and where each axis's family starts."""
    kinds = {axis.name: kind(hardware, axis) for axis in hardware.axes}
    listed = list(kinds.values())
    axes = sorted(hardware.axes, key=lambda axis: (-listed.count(kinds[axis.name]), listed.index(kinds[axis.name])))
    listed = [kinds[axis.name] for axis in axes]
    return replace(hardware, axes=tuple(axes)), [listed.index(own) for own in listed]


def mirror(nest: Anatomy, freedoms: list[Freedom], limits: list[list[int]]) -> list[int]:
    """Each loop's image under a swap that leaves the problem as it is, such as rows for columns. Or the loop itself."""
    layer = nest.layer
    sparse = (x.name for x in layer.inputs if layer.sparsity.of(x.name).sparse)
    grouped_loops = [loop for name in sparse if (loop := grouped_loop(layer, name))]
    for swap in _swaps(nest):
        image = [swap.get(d, d) for d in range(nest.dim_count)]
        alike = all(
            freedoms[d] == freedoms[other]
            and limits[d] == limits[other]
            and all(mask >> d & 1 == mask >> other & 1 for mask in nest.relevant.values())
            for d, other in enumerate(image)
        )
        alike = alike and all(image[nest.loops.index(loop)] == nest.loops.index(loop) for loop in grouped_loops)
        if alike and image != sorted(image):
            return image
    return list(range(nest.dim_count))


def _swaps(nest: Anatomy) -> Iterator[dict[int, int]]:
    for one, two in itertools.combinations(nest.windows, 2):
        if one._replace(outer=two.outer, taps=two.taps) == two:
            yield {one.outer: two.outer, two.outer: one.outer, one.taps: two.taps, two.taps: one.taps}
    plain = [d for d in range(nest.dim_count) if not nest.in_windows >> d & 1]
    for first, second in itertools.combinations(plain, 2):
        yield {first: second, second: first}
