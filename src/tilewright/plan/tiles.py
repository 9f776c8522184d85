"""A tile of a layer is a smaller layer, whose views are of a part of each tensor."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from tilewright.plan.sharing import parted
from tilewright.plan.tree import Split
from tilewright.workload import Digit, Index, Layer, Operand, View
from tilewright.workload.view import address, merged


class Tile(NamedTuple):
    """A member's `total` tiles along a digit. Each has `size` values, and computes some `before` and `after` again."""

    split: Split
    size: int
    total: int
    before: int = 0
    after: int = 0

    @property
    def computed(self) -> int:
        """The values of all tiles together."""
        return Stripe(
            Digit(self.split.extent, 1), self.size, -self.before, self.before + self.size + self.after
        ).held_over(range(self.total))

    def values(self, step: int) -> range:
        start = step * self.size
        return range(max(0, start - self.before), min(self.split.extent, start + self.size + self.after))


class Stripe(NamedTuple):
    """The part of a tensor's axis that a buffer holds: in step `k`, `length` places from `start + k * pitch`."""

    axis: Digit
    pitch: int
    start: int
    length: int

    @property
    def capacity(self) -> int:
        return min(self.length, self.axis.size)

    def held(self, step: int) -> range:
        start = self.start + step * self.pitch
        return range(max(0, start), max(0, min(self.axis.size, start + self.length)))

    def fresh(self, step: int, steps: range) -> range:
        """What is held in one of some steps and was not in the one before."""
        held = self.held(step)
        return held if step == steps.start else range(max(held.start, self.held(step - 1).stop), held.stop)

    def held_over(self, steps: range) -> int:
        return _sum_over(self, steps, False)

    def fresh_over(self, steps: range) -> int:
        return _sum_over(self, steps, True)

    def origin(self, step: int) -> int:
        """The place that is first in the buffer."""
        return self.start + step * self.pitch if self.length < self.axis.size else 0


@lru_cache(maxsize=4096)
def _sum_over(stripe: Stripe, steps: range, fresh: bool) -> int:
    return sum(len(stripe.fresh(step, steps) if fresh else stripe.held(step)) for step in steps)


def restricted(layer: Layer, chosen: Iterable[tuple[Split, range]]) -> Layer:
    """The layer over some values of some of its digits."""
    for digit, values in sorted(chosen, key=lambda pair: -pair[0].inner):
        layer = _restricted(layer, digit, values)
    return layer


def box(tensor: str, elements: int, chosen: Iterable[tuple[Digit, range]]) -> View:
    """A tensor's elements that have some places along some of its axes."""
    digits, offset, top = [], 0, elements
    for axis, places in sorted(chosen, key=lambda pair: -pair[0].stride):
        above = axis.size * axis.stride
        digits += [Digit(top // above, above), Digit(len(places), axis.stride)]
        offset, top = offset + places.start * axis.stride, axis.stride
    return View(tensor, tuple((digit,) for digit in (*digits, Digit(top, 1)) if digit.size > 1), offset)


def folded(view: View, buffer: str, stripes: Iterable[tuple[Stripe, int]]) -> View:
    """Where a view's elements lie in a buffer that holds these stripes, each in its step."""
    dims, offset = view.dims, view.offset
    for stripe, step in sorted(stripes, key=lambda pair: -pair[0].axis.stride):
        extent, stride = stripe.axis
        top, shorter = extent * stride, stripe.capacity * stride
        dims = tuple(tuple(Digit(n, x // top * shorter if x >= top else x) for n, x in dim) for dim in dims)
        offset = offset // top * shorter + offset % top - stripe.origin(step) * stride
    return View(buffer, tuple(map(merged, dims)), offset)


def _restricted(layer: Layer, digit: Split, values: range) -> Layer:
    size = layer.sizes[digit.loop]
    shorter = size // digit.extent * len(values)

    def part(indices: tuple[Index, ...], view: View) -> tuple[tuple[Index, ...], View]:
        place = next((place for place, index in enumerate(indices) if digit.loop in index.loops), None)
        if place is None:
            return indices, view
        index, dim = indices[place], view.dims[place]
        if index == Index.plain(digit.loop, size):
            above, ((_, stride),), below = parted(dim, size, digit) or ()
            dim, offset = (*above, Digit(len(values), stride), *below), values.start * stride
            index = Index.plain(digit.loop, shorter)
        else:
            first = index.offset + dict(index.terms)[digit.loop] * values.start
            sizes = layer.sizes | {digit.loop: shorter}
            stop = first + 1 + sum(factor * (sizes[loop] - 1) for loop, factor in index.terms)
            start, stop = max(first, 0), min(stop, index.extent)
            dim, offset = (Digit(stop - start, dim[0].stride),), address(dim, start)
            index = Index(index.terms, stop - start, first - start)
        dims = (*view.dims[:place], tuple(x for x in dim if x.size > 1), *view.dims[place + 1 :])
        return (*indices[:place], index, *indices[place + 1 :]), View(view.tensor, dims, view.offset + offset)

    def operand(whole: Operand) -> Operand:
        indices, view = part(whole.indices, whole.view)
        return Operand(whole.name, indices, *view)

    def parameter(view: View) -> View:
        return part(layer.output.indices, view)[1] if view.shape == layer.output.extents else view

    return replace(
        layer.with_parameters(parameter) if digit.loop in layer.output.loops else layer,
        loops=tuple((loop, shorter if loop == digit.loop else own) for loop, own in layer.loops),
        inputs=tuple(map(operand, layer.inputs)),
        output=operand(layer.output),
    )
