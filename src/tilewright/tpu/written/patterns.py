"""The address generators: how a matrix's rows and columns find their elements in a flat memory.

A row or column number is a mixed-radix number. Each digit adds a step to the address, or to the coordinate of a
window, outside whose extent lies padding. That covers transposes, broadcasts, convolution and pooling.
"""

import math
from typing import NamedTuple

import numpy as np

from tilewright.tpu.isa import Digit, Window
from tilewright.tpu.numbers import Values


class Pattern(NamedTuple):
    """The digits run from the most significant."""

    rows: tuple[Digit, ...]
    columns: tuple[Digit, ...]
    windows: tuple[Window, ...] = ()

    @staticmethod
    def plain(rows: int, columns: int, pitch: int = 0) -> "Pattern":
        return Pattern((Digit(rows, pitch or columns),), (Digit(columns, 1),))

    @property
    def whole(self) -> "Rectangle":
        return Rectangle(0, math.prod(x.size for x in self.rows), 0, math.prod(x.size for x in self.columns))


class Rectangle(NamedTuple):
    row: int
    rows: int
    column: int
    columns: int

    @property
    def size(self) -> int:
        return self.rows * self.columns


def span(pattern: Pattern, box: Rectangle) -> tuple[int, int]:
    """A range of element offsets that holds every real element of the box."""
    least = [0, *(window.offset for window in pattern.windows)]
    most = least.copy()
    for digits, first, count in ((pattern.rows, box.row, box.rows), (pattern.columns, box.column, box.columns)):
        last = first + count - 1
        for size, step, window in reversed(digits):
            (first, low), (last, high) = divmod(first, size), divmod(last, size)
            carries = first != last
            least[window] += 0 if carries else low * step
            most[window] += (size - 1 if carries else high) * step
    for index, window_ in enumerate(pattern.windows, 1):
        for bound in (least, most):
            bound[0] += min(max(bound[index], 0), window_.extent - 1) * window_.stride
    return least[0], most[0] + 1


def places(pattern: Pattern, box: Rectangle) -> tuple[Values, Values]:
    """The offset of each element of a box, and whether it is real."""
    moves: list[Values] = [np.zeros((1, 1), np.int64) + x for x in (0, *(window.offset for window in pattern.windows))]
    numbers = np.arange(box.rows)[:, None] + box.row, np.arange(box.columns) + box.column
    for digits, number in zip((pattern.rows, pattern.columns), numbers, strict=True):
        for size, step, window in reversed(digits):
            number, digit = np.divmod(number, size)
            moves[window] = moves[window] + digit * step
    offsets, real = moves[0], np.ones((box.rows, box.columns), bool)
    for coordinate, (_, extent, stride) in zip(moves[1:], pattern.windows, strict=True):
        offsets = offsets + coordinate * stride
        real &= (coordinate >= 0) & (coordinate < extent)
    return np.broadcast_to(offsets, real.shape), real
