"""What one side of a boundary moves and holds, for the tile that `nest.dims` describes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Protocol

from tilewright.cost.windows import tiled
from tilewright.workload.layer import MAX_LOOPS
from tilewright.workload.windows import Block, Window, distinct

# Exact in Python. Compiled, it is a float, so that products past 2**63 cannot wrap.
Count = Annotated[int, float]


@dataclass(slots=True)
class Dim:
    """One loop of the layer, and the part of it under the cut being priced."""

    size: Count
    systolic: int = 1  # its unrolling on systolic axes
    steps: int = 1  # temporal steps that have work
    starters: int = 1  # units with work in the first step
    tile: int = 1
    positions: int = 1  # of the tile: steps / tile, rounded up


@dataclass(slots=True)
class Share:
    """How the instances on one side divide a loop: each feeds `served` of its units, and there are `copies`."""

    size: Count = 1
    served: int = 1
    copies: int = 1


@dataclass(slots=True)
class Side:
    """One operand in the instances that serve a set of axes. Sets of loops and axes are bit masks."""

    relevant: int
    in_windows: int
    axes: int
    padded_units: int  # with whole tiles, the units on all systolic axes; otherwise 0
    padded_served: int  # and those of them under one instance
    instances: int
    shares: Annotated[Sequence[Share], MAX_LOOPS + 1]


class Nest(Protocol):
    """The loops of a layer. The last is a dummy of size 1, for windows with fewer than two loops."""

    dim_count: int
    window_count: int
    axis_count: int
    systolic_axes: int
    step_cycles: float
    dims: Sequence[Dim]
    windows: Sequence[Window]
    unrolled: Sequence[Sequence[int]]  # by loop, then axis
    sides: Sequence[Side]


class Moved(NamedTuple):
    elements: int
    transfers: int
    first: int  # the elements moved before any irrelevant loop has stepped
    instances: float  # all the traffic over that of the busiest instance, for which the others wait


def share_out(nest: Nest, side: Side) -> None:
    """Divide the unrolled loops among the side's instances."""
    ignored = nest.systolic_axes if side.padded_units else 0
    side.instances = side.padded_units // side.padded_served if side.padded_units else 1
    for d in range(nest.dim_count):
        served = copies = 1
        for axis in range(nest.axis_count):
            if not ignored >> axis & 1:
                if side.axes >> axis & 1:
                    served *= nest.unrolled[d][axis]
                else:
                    copies *= nest.unrolled[d][axis]
        dim, share = nest.dims[d], side.shares[d]
        share.size = -(-dim.size // dim.systolic) if ignored else dim.size
        share.served, share.copies = served, copies
        side.instances *= copies


def block(nest: Nest, side: Side, window: Window) -> Block:
    """The tile of one instance along a window."""
    return Block(
        nest.dims[window.outer].tile * side.shares[window.outer].served,
        nest.dims[window.taps].tile * side.shares[window.taps].served,
    )


def moved(nest: Nest, side: Side) -> Moved:
    """The traffic of all the side's instances over all periods: a product over the loops."""
    elements = transfers = first = nest.dims[nest.dim_count].size  # 1, in the number type of the caller
    instances = 1.0 * side.instances
    for d in range(nest.dim_count):
        dim, share = nest.dims[d], side.shares[d]
        single = dim.tile * share.served == 1
        if share.copies > 1 and (single or side.relevant >> d & 1):
            instances *= max(1.0, share.size / (dim.steps * share.served)) / share.copies
        if side.in_windows >> d & 1:
            continue
        visits = share.size if single else dim.positions * share.copies
        transfers *= visits
        if side.relevant >> d & 1:
            elements *= share.size
            first *= share.size
        else:
            elements *= visits
            first *= dim.starters if single else share.copies
    if side.in_windows:
        for w in range(nest.window_count):
            count, visits = tiled(nest.windows[w], block(nest, side, nest.windows[w]))
            elements, transfers, first = elements * count, transfers * visits, first * count
    if side.padded_units:
        return Moved(
            elements * side.padded_units, transfers * (side.padded_units // side.padded_served), first, instances
        )
    return Moved(elements, transfers, first, instances)


def held(nest: Nest, side: Side) -> int:
    """The elements for which one instance needs room."""
    elements = nest.dims[nest.dim_count].size * side.padded_served
    for d in range(nest.dim_count):
        if (side.relevant & ~side.in_windows) >> d & 1:
            elements *= min(side.shares[d].size, nest.dims[d].tile * side.shares[d].served)
    if side.in_windows:
        for w in range(nest.window_count):
            window = nest.windows[w]
            tile = block(nest, side, window)
            halo = distinct(window, min(tile.outputs, window.outputs), min(tile.taps, window.kernel))
            elements *= min(halo, window.extent)
    return elements


def summed(nest: Nest, side: Side, reduction: int, in_time: bool) -> bool:
    """Whether one instance sees all of the reduction loops: all their units, and with `in_time` all their steps."""
    for d in range(nest.dim_count):
        if reduction >> d & 1 and (side.shares[d].copies > 1 or (in_time and nest.dims[d].positions > 1)):
            return False
    return True
