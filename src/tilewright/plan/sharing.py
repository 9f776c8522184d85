"""Following a shared loop from layer to layer, through the views of the tensors between them.

A loop's digit steps along one digit of a tensor's row-major order, its axis. The layer that writes the tensor must
have a digit on the same axis, and that in turn steps along axes of its own inputs.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from tilewright.plan.tree import Split
from tilewright.workload import Digit, Index, Layer, Operand, View
from tilewright.workload.body import steps_of
from tilewright.workload.view import Dimension, split


class Reach(NamedTuple):
    """Value `v` of a digit touches `span` places along a tensor's axis, from `scale * v + offset`."""

    axis: Digit
    scale: int = 1
    offset: int = 0
    span: int = 1

    def of(self, values: range) -> range:
        """Padding included."""
        return range(self.scale * values.start + self.offset, self.scale * (values.stop - 1) + self.offset + self.span)

    @property
    def is_plain(self) -> bool:
        """Whether tiles of the digit are tiles of the axis, with neither overlap nor gap."""
        return self.span == self.scale and not self.offset


class Share(NamedTuple):
    """A member's part in a shared loop. It takes `rate` values of its digit for each of the last member's.

    `reaches` has the operands that move with it. If the output does not, the loop is one of the member's reductions.
    """

    split: Split
    rate: Fraction
    reaches: dict[str, Reach]

    @property
    def sums(self) -> bool:
        return "O" not in self.reaches


def splits_of(layer: Layer, shapes: dict[str, Sequence[int]]) -> Iterator[Split]:
    """The digits of a layer's loops, as its views and the `shapes` of its operands' tensors divide them."""
    for loop, size in layer.loops:
        edges = {1, size}
        for name, operand in layer.operands.items():
            strides = [digit.stride for dim in View.whole("", shapes[name]).dims for digit in dim]
            for index, dim in zip(operand.indices, operand.view.dims, strict=True):
                if _is_plain(index, layer) and index.loops == (loop,):
                    edges.update(_edges(dim, strides))
        for inner, outer in pairwise(sorted(edges)):
            if not outer % inner and not size % outer:
                yield Split(loop, outer // inner, inner)


def share_of(layer: Layer, digit: Split, rate: Fraction) -> Share | None:
    """None if a tile of this digit is no layer of its own."""
    if digit.extent < 2 or any(len(middle or ()) != 1 for middle in _middles(layer, digit)):
        return None
    reaches = {}
    for name, operand in layer.operands.items():
        for index, dim in zip(operand.indices, operand.view.dims, strict=True):
            if digit.loop in index.loops:
                if (reach := _reach(layer, index, dim, digit)) is None:
                    return None
                if reach.axis.stride:
                    reaches[name] = reach
    made = reaches.get("O")
    if made and layer.windows("O") and any(len(dim) > 1 for view in views_of(layer) for dim in view.dims):
        return None
    if made and not is_aligned(layer.output, made.axis):
        return None
    covers = made is None or (made.is_plain and made.axis.size == made.scale * digit.extent)
    return Share(digit, rate, reaches) if covers else None


def writer_share(layer: Layer, axis: Digit, rate: Fraction) -> Share | None:
    """The share of a layer whose output is wanted along an axis, `rate` places at a time."""
    top = axis.size * axis.stride
    for index, dim in zip(layer.output.indices, layer.output.view.dims, strict=True):
        if not _is_plain(index, layer):
            if dim == (axis,) and index.terms:
                loop, scale = max(index.terms, key=lambda term: (term[1], layer.sizes[term[0]]))
                return share_of(layer, Split(loop, layer.sizes[loop]), rate / scale)
            continue
        inner = 1
        for size, stride in reversed(dim):
            low = max(stride, axis.stride)
            if 0 < stride < top and not (size * stride % top or top % low or low % stride or low % axis.stride):
                digit = _coarsened(layer, Split(index.loops[0], top // low, inner * low // stride))
                share = digit and share_of(layer, digit, rate * digit.extent / axis.size)
                reach = Reach(axis, axis.size // digit.extent, 0, axis.size // digit.extent) if digit else None
                return share._replace(reaches=share.reaches | {"O": reach}) if share and reach else None
            inner *= size
    return None


def is_aligned(operand: Operand, axis: Digit) -> bool:
    """Whether an operand meets an axis only through one digit, which starts at the axis's start."""
    top, view = axis.size * axis.stride, operand.view
    below = view.offset % top
    for size, stride in (digit for dim in view.dims for digit in dim):
        if stride < 0 or (stride < top < size * stride and (top % stride or size * stride % top)):
            return False
        if stride >= top and stride % top:
            return False
        below += (min(size, top // stride) - 1) * stride if 0 < stride < top else 0
    return view.offset % top < axis.stride and below < top


def is_apart(one: Split, other: Split) -> bool:
    """Whether two digits can be tiled each on its own."""
    low, high = sorted((one, other), key=lambda digit: digit.inner)
    return one.loop != other.loop or not high.inner % (low.inner * low.extent)


def parted(dim: Dimension, size: int, digit: Split) -> tuple[Dimension, ...] | None:
    """A loop's dimension as the part above a digit, the digit, and the part below it."""
    return split(dim, (size // (digit.extent * digit.inner), digit.extent, digit.inner))


def plain_dims(layer: Layer, loop: str) -> Iterator[Dimension]:
    """The dimensions that are just this loop, in the operands and the parameters."""
    views = [(x.indices, x.view) for x in layer.operands.values()]
    views += [(layer.output.indices, x) for x in views_of(layer) if x.shape == layer.output.extents]
    for indices, view in views:
        yield from (
            dim for x, dim in zip(indices, view.dims, strict=True) if x.loops == (loop,) and _is_plain(x, layer)
        )


def views_of(layer: Layer) -> list[View]:
    """Those in the body and the epilogue, positions included."""
    steps = steps_of([layer.body, *(statement.value for statement in layer.epilogue)])
    return [argument for step in steps for argument in step.arguments if isinstance(argument, View)]


def _is_plain(index: Index, layer: Layer) -> bool:
    return len(index.terms) == 1 and index == Index.plain(index.terms[0][0], layer.sizes[index.terms[0][0]])


def _edges(dim: Dimension, strides: Sequence[int]) -> Iterator[int]:
    inner = 1
    for size, stride in reversed(dim):
        yield inner
        yield from (inner * x // stride for x in strides if 0 < stride < x < size * stride and not x % stride)
        inner *= size


def _middles(layer: Layer, digit: Split) -> Iterator[Dimension | None]:
    for dim in plain_dims(layer, digit.loop):
        parts = parted(dim, layer.sizes[digit.loop], digit)
        yield parts[1] if parts else None


def _coarsened(layer: Layer, digit: Split) -> Split | None:
    """The leading part of a digit that is a single digit in every view, as the source rows are in an upsampling."""
    while (middle := next((x for x in _middles(layer, digit) if x is None or len(x) > 1), ())) != ():
        if middle is None:
            return None
        digit = Split(digit.loop, middle[0].size, digit.inner * digit.extent // middle[0].size)
    return digit


def _reach(layer: Layer, index: Index, dim: Dimension, digit: Split) -> Reach | None:
    size = layer.sizes[digit.loop]
    if _is_plain(index, layer):
        parts = parted(dim, size, digit)
        return Reach(parts[1][0]) if parts else None
    taps = [(layer.sizes[loop], spacing) for loop, spacing in index.terms if loop != digit.loop]
    is_tap = len(index.terms) == 2 and digit.loop not in layer.output.loops
    if len(dim) != 1 or digit.extent != size or is_tap or dim[0].stride <= 0:
        return None
    reach = Reach(dim[0], dict(index.terms)[digit.loop], index.offset, 1 + sum((n - 1) * step for n, step in taps))
    # A tile that lay wholly in the padding would have no operand.
    return reach if reach.offset + reach.span > 0 and reach.of(range(size - 1, size)).start < index.extent else None
