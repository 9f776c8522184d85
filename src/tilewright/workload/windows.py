"""The elements under a window: an index `stride * o + spacing * f + offset` whose tiles overlap or meet padding.

The search compiles these functions with Numba.
"""

import math
from typing import NamedTuple


class Window(NamedTuple):
    """`outputs` and `kernel` are the sizes of the longer and the shorter loop. The last four serve the cost model."""

    outputs: int
    kernel: int
    stride: int
    spacing: int
    offset: int
    extent: int
    outer: int = 0  # this and the next number the two loops
    taps: int = 0
    touched: int = 0
    moves_padding: bool = False


class Block(NamedTuple):
    """A length, or a position, along both loops of a window."""

    outputs: int
    taps: int


def distinct(window: Window, outputs: int, taps: int) -> int:
    """The elements under a tile, padding included."""
    common = math.gcd(window.stride, window.spacing)
    return outputs * taps - max(0, taps - window.stride // common) * max(0, outputs - window.spacing // common)


def real(window: Window, start: Block, length: Block) -> int:
    """The elements under the tile at `start` that are not padding."""
    outputs, taps = min(length.outputs, window.outputs - start.outputs), min(length.taps, window.kernel - start.taps)
    first = window.offset + window.stride * start.outputs + window.spacing * start.taps
    last = first + window.stride * (outputs - 1) + window.spacing * (taps - 1)
    if first >= 0 and last < window.extent:
        return distinct(window, outputs, taps)
    if window.spacing == 1 and taps >= window.stride:
        return max(0, min(last + 1, window.extent) - max(first, 0))
    common = math.gcd(window.stride, window.spacing)
    count = 0
    for tap in range(taps):
        # A tap repeats all but the last few elements of the one `stride / common` before it.
        repeated = max(0, outputs - window.spacing // common) if tap >= window.stride // common else 0
        origin = first + window.spacing * tap
        inside = min(outputs, -((origin - window.extent) // window.stride))
        count += max(0, inside - max(repeated, -(origin // window.stride)))
    return count
