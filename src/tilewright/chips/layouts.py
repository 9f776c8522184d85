"""Where a tensor's elements are among the chips of one axis, and what a view of it becomes on one chip.

A 4 × 6 matrix on two chips: by rows it is `Layout(24, 12)`, and by columns `Layout(6, 3)`.
"""

import math
from typing import NamedTuple

from tilewright.hardware.links import Collective
from tilewright.workload import Digit, View
from tilewright.workload.view import merged, size_of, split


class Layout(NamedTuple):
    """The element at an address is on chip `address % period // chunk`. Without a period, each chip has them all."""

    period: int = 0
    chunk: int = 0
    partial: bool = False  # each chip has one term of every element

    def elements(self, whole: int) -> int:
        """How many of a tensor's elements the fullest chip has."""
        return -(-whole // self.period) * self.chunk if self.period else whole


COPIED, PARTIAL = Layout(), Layout(partial=True)


class Division(NamedTuple):
    """A digit of a dimension, dealt out to `chips` in runs: it has `extent` values, of `inner` indices each."""

    extent: int
    inner: int
    chips: int

    @property
    def share(self) -> int:
        return -(-self.extent // self.chips)

    def size(self, whole: int) -> int:
        return whole // self.extent * self.share

    @staticmethod
    def of(extent: int, inner: int, chips: int) -> "Division":
        """The one form of each: where the chips divide the digit, a value for each."""
        return Division(extent, inner, chips) if extent % chips else Division(chips, inner * extent // chips, chips)


def divided(view: View, axis: int, division: Division) -> tuple[View, Layout] | None:
    """The first chip's part of a view, and the layout that gives each chip its part; COPIED if only that does."""
    dim, (extent, inner, _) = view.dims[axis], division
    parts = None if size_of(dim) % (extent * inner) else split(dim, (size_of(dim) // (extent * inner), extent, inner))
    if parts is None or len(merged(parts[1])) != 1:
        return None
    stride = parts[1][-1].stride
    dims = (*view.dims[:axis], merged((*parts[0], Digit(division.share, stride), *parts[2])), *view.dims[axis + 1 :])
    part, period = view._replace(dims=dims), extent * stride
    if stride <= 0:
        return part, COPIED
    others = [digit for own in (*view.dims[:axis], parts[0], parts[2], *view.dims[axis + 1 :]) for digit in own]
    reach = view.offset % period + sum((size - 1) * (step % period) for size, step in others)
    return part, Layout(period, division.share * stride) if reach < stride else COPIED


def local(view: View, layout: Layout) -> View:
    """A view within the first chip's part, with the addresses that it has there."""
    if not layout.period:
        return view

    def moved(address: int) -> int:
        return address // layout.period * layout.chunk + address % layout.period

    dims = tuple(merged(Digit(size, moved(stride)) for size, stride in dim) for dim in view.dims)
    return View(view.tensor, dims, moved(view.offset))


def division_for(view: View, axis: int, layout: Layout, chips: int) -> Division | None:
    """The division of a view's dimension that reads a tensor as it lies, if the layout's digit is in that dimension."""
    weight, step = 1, math.gcd(layout.period, layout.chunk)
    for size, stride in reversed(view.dims[axis]):
        if stride > 0 and step % stride == 0 and size * stride % layout.period == 0:
            return Division.of(layout.period // step, weight * step // stride, chips)
        weight *= size
    return None


def collective_for(held: Layout, needed: Layout) -> Collective | None:
    """None if a chip has what it needs. No collective makes terms."""
    if held in (needed, COPIED):
        return None
    if held.partial:
        return Collective.REDUCE_SCATTER if needed.period else Collective.ALL_REDUCE
    return Collective.ALL_TO_ALL if needed.period else Collective.ALL_GATHER
