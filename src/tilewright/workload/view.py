"""Views: index maps onto a tensor. They move nothing.

A dimension's index is a mixed-radix number, and each digit steps through the tensor's row-major order by a stride of
its own. Two stored heads of 64 keys, each repeated four times, are the dimension `(2, 64), (4, 0)`.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from operator import mul
from typing import NamedTuple


class Digit(NamedTuple):
    size: int
    stride: int


Dimension = tuple[Digit, ...]  # from the most significant digit; empty for a size of 1


class View(NamedTuple):
    """Elements of `tensor`. A transformation returns None where digits cannot express it, and it takes a copy."""

    tensor: str
    dims: tuple[Dimension, ...]
    offset: int = 0

    @staticmethod
    def whole(tensor: str, shape: Sequence[int]) -> View:
        return View(tensor, row_major(tuple(shape)))

    @property
    def shape(self) -> tuple[int, ...]:
        return _facts(self.dims)[0]

    @property
    def digits(self) -> Dimension:
        return _facts(self.dims)[1]

    @property
    def elements(self) -> int:
        """The distinct elements: a digit that repeats them counts once."""
        return _facts(self.dims)[2]

    def transposed(self, axes: Sequence[int]) -> View:
        return self._replace(dims=tuple(self.dims[axis] for axis in axes))

    def broadcast(self, shape: Sequence[int]) -> View:
        """As NumPy broadcasts."""
        own = ((),) * (len(shape) - len(self.dims)) + self.dims
        return self._replace(dims=tuple(dim or merged([Digit(size, 0)]) for dim, size in zip(own, shape, strict=True)))

    def reshaped(self, shape: Sequence[int]) -> View | None:
        dims = split(self.digits, shape)
        return None if dims is None else self._replace(dims=dims)

    def sliced(self, axis: int, chosen: range) -> View | None:
        """`chosen` has at least one index."""
        dim, start, count = self.dims[axis], chosen.start, len(chosen)
        if len(dim) > 1 and count > 1:
            block = math.gcd(start, count, size_of(dim))
            parts = split(dim, (size_of(dim) // block, block)) if chosen.step == 1 else None
            if parts is None or (len(parts[0]) > 1 and count > block):
                return None
            kept = (*(Digit(count // block, stride) for _, stride in parts[0][:1]), *parts[1])
        else:
            kept = tuple(Digit(count, stride * chosen.step) for _, stride in dim[:1])
        dims = (*self.dims[:axis], merged(kept), *self.dims[axis + 1 :])
        return View(self.tensor, dims, self.offset + address(dim, start))

    def within(self, place: View) -> View | None:
        """The same elements, if this view's tensor is itself `place`, read in row-major order."""
        found = _within(self.dims, self.offset, place.digits)
        return found and View(place.tensor, found[0], place.offset + found[1])

    def inverse(self, elements: int) -> View | None:
        """For each of the tensor's `elements`, its place in this view's row-major order, if it has just one."""
        digits, weight = [], 1
        for size, stride in reversed(self.digits):
            digits.append((stride, size, weight))
            weight *= size
        expected = 1
        for stride, size, _ in sorted(digits):
            if stride != expected:
                return None
            expected *= size
        if self.offset or expected != elements:
            return None
        return View("", (tuple(Digit(size, weight) for _, size, weight in sorted(digits, reverse=True)),))


# The blocks of a network have the same few shapes, so these three are remembered.
@lru_cache(maxsize=4096)
def row_major(shape: tuple[int, ...]) -> tuple[Dimension, ...]:
    dims, stride = [], 1
    for size in reversed(shape):
        dims.append(merged([Digit(size, stride)]))
        stride *= size
    return tuple(reversed(dims))


@lru_cache(maxsize=4096)
def _facts(dims: tuple[Dimension, ...]) -> tuple[tuple[int, ...], Dimension, int]:
    digits = [digit for dim in dims for digit in dim]
    return tuple(map(size_of, dims)), merged(digits), math.prod(size for size, stride in digits if stride)


@lru_cache(maxsize=4096)
def _within(dims: tuple[Dimension, ...], offset: int, place: Dimension) -> tuple[tuple[Dimension, ...], int] | None:
    outer = place[::-1]
    if len(outer) < 2:
        step = outer[0].stride if outer else 0
        scaled = tuple(merged(Digit(size, stride * step) for size, stride in dim) for dim in dims)
        return scaled, offset * step
    weights = [1, *accumulate((size for size, _ in outer), mul)]
    reach = [offset // weight % size for weight, (size, _) in zip(weights, outer, strict=False)]
    found = []
    for dim in dims:
        digits = []
        for size, stride in reversed(dim):
            while stride and size > 1:
                at = bisect_right(weights, stride) - 1
                if not 0 <= at < len(outer) or stride % weights[at]:
                    return None
                step = stride // weights[at]
                part = min(size, -(-outer[at].size // step))
                if size % part or (part < size and outer[at].size % step):
                    return None
                reach[at] += (part - 1) * step
                digits.append(Digit(part, step * outer[at].stride))
                size, stride = size // part, stride * part
            digits.append(Digit(size, 0))
        found.append(merged(reversed(digits)))
    if any(most >= size for most, (size, _) in zip(reach, outer, strict=True)):  # a digit would carry
        return None
    return tuple(found), address(place, offset)


def size_of(dim: Dimension) -> int:
    return math.prod([size for size, _ in dim])


def address(dim: Dimension, index: int) -> int:
    """What an index adds to the place in the tensor."""
    total = 0
    for size, stride in reversed(dim):
        index, value = divmod(index, size)
        total += value * stride
    return total


def merged(digits: Iterable[Digit]) -> Dimension:
    """The fewest digits that give the same places."""
    kept: list[Digit] = []
    for size, stride in digits:
        if kept and kept[-1].stride == size * stride:
            kept[-1] = Digit(kept[-1].size * size, stride)
        elif size != 1:
            kept.append(Digit(size, stride))
    return tuple(kept)


def split(dim: Dimension, sizes: Sequence[int]) -> tuple[Dimension, ...] | None:
    """One dimension as several, if their sizes go with its digits."""
    left, dims = list(dim), []
    for size in reversed(sizes):
        taken: list[Digit] = []
        while size > 1 and left:
            whole, stride = left.pop()
            part = min(size, whole)
            if max(size, whole) % part:
                return None
            if whole > part:
                left.append(Digit(whole // part, stride * part))
            taken.insert(0, Digit(part, stride))
            size //= part
        if size != 1:
            return None
        dims.append(tuple(taken))
    return None if left else tuple(reversed(dims))
