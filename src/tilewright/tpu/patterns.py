"""The address generators: how a matrix's rows and columns find their elements in a flat memory.

A row or column number is a mixed-radix number. Each digit adds a step to the address, or to the coordinate of a
window, outside whose extent lies padding. That covers transposes, broadcasts, convolution and pooling.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from tilewright.tpu.numbers import Values


class Digit(NamedTuple):
    """`step` is in elements, or with a `window`, counted from 1, in that window's coordinate."""

    size: int
    step: int
    window: int = 0


class Window(NamedTuple):
    """A coordinate that starts at `offset`, is real within `range(extent)`, and is worth `stride` elements."""

    offset: int
    extent: int
    stride: int


class Pattern(NamedTuple):
    """The digits run from the most significant."""

    rows: tuple[Digit, ...]
    columns: tuple[Digit, ...]
    windows: tuple[Window, ...] = ()

    @staticmethod
    def plain(rows: int, columns: int, pitch: int = 0) -> "Pattern":
        return Pattern((Digit(rows, pitch or columns),), (Digit(columns, 1),))

    @staticmethod
    def of(rows: Iterable[Digit], columns: Iterable[Digit], windows: Iterable[Window] = ()) -> "Pattern":
        """The pattern with the fewest digits that gives the same addresses."""
        return Pattern(merged(rows), merged(columns), tuple(windows))

    @property
    def whole(self) -> "Box":
        return Box(0, math.prod(x.size for x in self.rows), 0, math.prod(x.size for x in self.columns))

    @property
    def is_strided(self) -> bool:
        return len(self.rows) == len(self.columns) == 1 and not self.windows


class Box(NamedTuple):
    """A rectangle of a matrix."""

    row: int
    rows: int
    column: int
    columns: int

    @property
    def size(self) -> int:
        return self.rows * self.columns


def merged(digits: Iterable[Digit]) -> tuple[Digit, ...]:
    kept: list[Digit] = []
    for digit in digits:
        if kept and (kept[-1].window, kept[-1].step) == (digit.window, digit.size * digit.step):
            kept[-1] = digit._replace(size=kept[-1].size * digit.size)
        elif digit.size > 1:
            kept.append(digit)
    return tuple(kept) or (Digit(1, 1),)


def span(pattern: Pattern, box: Box) -> tuple[int, int]:
    """A range of element offsets that holds every real element of the box."""
    if pattern.is_strided:
        row_step, column_step = pattern.rows[0].step, pattern.columns[0].step
        first = box.row * row_step + box.column * column_step
        return first, first + (box.rows - 1) * row_step + (box.columns - 1) * column_step + 1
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


def gather(elements: Values, origin: int, pattern: Pattern, box: Box, padding: float = 0) -> Values:
    """A box of the matrix whose offset 0 is `elements[origin]`. It may share memory with `elements`.

    The caller has checked that the box's span lies within `elements`.
    """
    if pattern.is_strided:
        steps = pattern.rows[0].step, pattern.columns[0].step
        start = origin + box.row * steps[0] + box.column * steps[1]
        return strided(elements, start, (box.rows, box.columns), steps)
    raw = np.dtype(f"u{elements.itemsize}")
    rows = _places(pattern.rows, pattern.windows, True)[box.row : box.row + box.rows]
    columns = _places(pattern.columns, pattern.windows, False)[box.column : box.column + box.columns]
    extents = np.array([0, *(window.extent for window in pattern.windows)])
    fill = np.array(padding, elements.dtype).view(raw)[()]
    matrix = np.empty((box.rows, box.columns), raw)
    _gather(np.require(elements, requirements=["A", "W"]).view(raw), origin, rows, columns, extents, fill, matrix)
    return matrix.view(elements.dtype)


def is_real(pattern: Pattern, box: Box) -> Values:
    """Which elements of a box are not padding: those for which the pattern, with no steps, finds a lone 1."""
    rows, columns = (tuple(x if x.window else x._replace(step=0) for x in side) for side in pattern[:2])
    windows = tuple(window._replace(stride=0) for window in pattern.windows)
    return gather(np.ones(1, bool), 0, Pattern(rows, columns, windows), box)


def strided(elements: Values, start: int, shape: tuple[int, ...], steps: tuple[int, ...]) -> Values:
    """A view of a flat array. NumPy checks that it lies within the array."""
    size = elements.itemsize
    return np.ndarray(shape, elements.dtype, elements.view(np.uint8), start * size, tuple(size * x for x in steps))


@lru_cache(maxsize=8)
def _places(digits: tuple[Digit, ...], windows: tuple[Window, ...], with_offsets: bool) -> NDArray[np.int64]:
    """For each row or column, what it adds to the address and then to each window's coordinate."""
    strides = [1, *(window.stride for window in windows)]
    places = np.zeros((1, len(strides)), np.int64)
    if with_offsets:
        places[0] = [sum(window.offset * window.stride for window in windows), *(window.offset for window in windows)]
    for size, step, window in digits:
        move = np.zeros(len(strides), np.int64)
        move[window] = step
        move[0] = step * strides[window]
        places = (places[:, None] + np.arange(size)[:, None] * move).reshape(-1, len(strides))
    return places


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _gather(
    elements: Values, origin: int, rows: Values, columns: Values, extents: Values, fill: int, matrix: Values
) -> None:
    # Columns come in runs that are adjacent in memory and share their coordinates, so each is one plain copy.
    starts = np.empty(len(columns) + 1, np.int64)
    runs = 0
    for column in range(len(columns)):
        joins = column > 0 and columns[column, 0] == columns[column - 1, 0] + 1
        for window in range(1, len(extents)):
            joins = joins and columns[column, window] == columns[column - 1, window]
        if not joins:
            starts[runs] = column
            runs += 1
    starts[runs] = len(columns)
    for row in range(len(rows)):
        for run in range(runs):
            first = starts[run]
            real = True
            for window in range(1, len(extents)):
                real &= 0 <= rows[row, window] + columns[first, window] < extents[window]
            source, target = np.uint64(origin + rows[row, 0] + columns[first, 0]), np.uint64(first)
            lanes = np.uint64(starts[run + 1] - first)
            if real:
                for lane in range(lanes):
                    matrix[row, target + lane] = elements[source + lane]
            else:
                for lane in range(lanes):
                    matrix[row, target + lane] = fill
