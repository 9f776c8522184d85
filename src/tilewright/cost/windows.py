"""Counting along one window, over all the positions of a tile.

Like traffic.py and boundary.py, this is plain Python that Numba can also compile: `evaluate` runs it on
exact integers and the search runs it as machine code.
"""

import math
from functools import lru_cache
from typing import NamedTuple

from tilewright.workload.windows import Block, Window, distinct, real


class Slide(NamedTuple):
    """A tile that moves by `step` along one loop, `run` times in a row."""

    child: Block
    group: Block  # the children whose needs are counted as one
    step: Block
    along_taps: bool
    run: int
    shared: bool  # children pass elements to each other


def count_tiled(window: Window, length: Block) -> tuple[int, int]:
    """Summed over all positions of a tile: the elements moved, and the positions that move any."""
    outputs, taps = min(length.outputs, window.outputs), min(length.taps, window.kernel)
    pitch = window.stride * outputs
    elements = transfers = 0
    for tap in range(0, window.kernel, taps):
        width = min(taps, window.kernel - tap)
        first = window.offset + window.spacing * tap
        last = first + pitch - window.stride + window.spacing * (width - 1)
        # The whole tiles before this one end inside the tensor: once one also starts inside, they are all alike.
        alike_to = window.outputs // outputs
        if not window.moves_padding:
            alike_to = min(alike_to, -((last - window.extent) // pitch))
        position = 0
        # Tiles that start past the tensor's end move nothing, and an opaque layer's smaller operand has many.
        end = (
            window.outputs if window.moves_padding else min(window.outputs, -((first - window.extent) // window.stride))
        )
        while position * outputs < end:
            inside = window.moves_padding or first + position * pitch >= 0
            alike = max(1, alike_to - position) if inside else 1
            count = carried(window, Block(position * outputs, tap), Block(outputs, taps))
            elements += alike * count
            transfers += alike if count else 0
            position += alike
    return elements, transfers


def carried(window: Window, start: Block, length: Block) -> int:
    """The elements that a fetch of the whole tile at `start` moves."""
    if not window.moves_padding:
        return real(window, start, length)
    outputs, taps = min(length.outputs, window.outputs - start.outputs), min(length.taps, window.kernel - start.taps)
    return min(distinct(window, outputs, taps), window.touched)


def apart(window: Window, slide: Slide, twins: bool) -> int:
    """As `fresh`, or `tiled` with a run of 1, where children share a read only as `twins`, with equal tiles."""
    child, group = slide.child, slide.group
    alone = Slide(child, child, slide.step, slide.along_taps, slide.run, False)
    total = fresh(window, alone) if slide.run > 1 else tiled(window, child)[0]
    if not twins:
        return total
    # A tile has a twin on its diagonal: this many elements further along the outputs, and as many back along the taps.
    down, across = window.stride * child.outputs, window.spacing * child.taps
    distance = down * across // math.gcd(down, across)
    twin = Block(distance // window.stride, distance // window.spacing)
    back = Block(0, slide.step.taps) if slide.along_taps else Block(slide.step.outputs, 0)
    for tap in range(0, window.kernel - child.taps + 1, child.taps):
        if tap % group.taps >= twin.taps and twin.outputs < group.outputs:
            for output in range(0, window.outputs - twin.outputs - child.outputs + 1, child.outputs):
                if output % group.outputs + twin.outputs < group.outputs:
                    total -= needed(window, alone, Block(output, tap), back)
    return total


def needed(window: Window, slide: Slide, start: Block, back: Block) -> int:
    """What the child at `start` fetches."""
    if slide.run == 1:
        return carried(window, start, slide.child)
    place = start.taps // slide.step.taps if slide.along_taps else start.outputs // slide.step.outputs
    return lacking(window, slide, start, back) if place % slide.run else real(window, start, slide.child)


def count_fresh(window: Window, slide: Slide) -> int:
    """The elements that groups of children lack, summed over all positions of a sliding tile."""
    total, starting, following = 0, -1, -1  # the last two are rows that meet no border, and are all alike
    for tap in range(0, window.kernel, slide.group.taps):
        first = window.offset + window.spacing * (tap - slide.step.taps)
        last = window.offset + window.spacing * (tap + slide.group.taps - 1) + window.stride * (window.outputs - 1)
        clear = first >= 0 and last < window.extent and tap + slide.group.taps <= window.kernel
        begins = starts(slide, tap, 1) == 1
        count = starting if begins else following
        if count < 0 or not clear:
            count = count_row(window, slide, tap)
        if clear:
            starting, following = (count, following) if begins else (starting, count)
        total += count
    return total


def count_row(window: Window, slide: Slide, tap: int) -> int:
    """The part of `count_fresh` that comes from the tiles that begin at one tap."""
    group, pitch = slide.group, window.stride * slide.group.outputs
    back = Block(0, slide.step.taps) if slide.along_taps else Block(slide.step.outputs, 0)
    first = window.offset + window.spacing * (tap - back.taps) - window.stride * back.outputs
    last = window.offset + window.spacing * (min(tap + group.taps, window.kernel) - 1) + pitch - window.stride
    # The whole tiles before this one end inside the tensor: once one also comes from inside, they are all alike.
    alike_to = min(window.outputs // group.outputs, -((last - window.extent) // pitch))
    total = position = 0
    while position * group.outputs < window.outputs:
        start = Block(position * group.outputs, tap)
        inside = start.outputs >= back.outputs and first + position * pitch >= 0
        end = max(alike_to, position + 1) if inside else position + 1
        whole = starts(slide, tap, end) - starts(slide, tap, position)
        if whole:
            total += whole * real(window, start, group)
        if whole < end - position:
            total += (end - position - whole) * lacking(window, slide, start, back)
        position = end
    return total


def starts(slide: Slide, tap: int, positions: int) -> int:
    """How many of the first positions along the outputs begin a run, and so fetch their whole tile."""
    if slide.along_taps:
        return positions if tap // slide.step.taps % slide.run == 0 else 0
    abreast = slide.step.outputs // slide.group.outputs
    period = abreast * slide.run
    return positions // period * abreast + min(positions % period, abreast)


def lacking(window: Window, slide: Slide, start: Block, back: Block) -> int:
    """The elements that some child at `start` needs and that were not at hand one step `back`."""
    group = slide.group
    holder = group if slide.shared else slide.child
    if holder.outputs == group.outputs == slide.step.outputs and holder.taps == group.taps == slide.step.taps:
        before = Block(start.outputs - back.outputs, start.taps - back.taps)
        both = Block(group.outputs + back.outputs, group.taps + back.taps)
        return real(window, before, both) - real(window, before, group)
    end = Block(min(start.outputs + group.outputs, window.outputs), min(start.taps + group.taps, window.kernel))
    first = window.offset + window.stride * start.outputs + window.spacing * start.taps
    last = window.offset + window.stride * (end.outputs - 1) + window.spacing * (end.taps - 1)
    count = 0
    for element in range(max(first, 0), min(last + 1, window.extent)):
        least, beyond = taps_for(window, element, start, end)
        for tap in range(least, beyond):
            output = output_of(window, element, tap)
            if output >= 0:
                held = Block(output - output % holder.outputs - back.outputs, tap - tap % holder.taps - back.taps)
                if not covers(window, held, holder, element):
                    count += 1
                    break
    return count


def output_of(window: Window, element: int, tap: int) -> int:
    """The output that reads an element through a tap, or -1."""
    distance = element - window.offset - window.spacing * tap
    return distance // window.stride if distance % window.stride == 0 else -1


def taps_for(window: Window, element: int, start: Block, end: Block) -> tuple[int, int]:
    """The range of a tile's taps that come within reach of an element from one of its outputs."""
    reach = element - window.offset
    least = -((window.stride * (end.outputs - 1) - reach) // window.spacing)
    return max(start.taps, least), min(end.taps, (reach - window.stride * start.outputs) // window.spacing + 1)


def covers(window: Window, start: Block, length: Block, element: int) -> bool:
    end = Block(min(start.outputs + length.outputs, window.outputs), min(start.taps + length.taps, window.kernel))
    tap, beyond = taps_for(window, element, start, end)
    while tap < beyond and output_of(window, element, tap) < 0:
        tap += 1
    return tap < beyond


tiled = lru_cache(maxsize=4096)(count_tiled)
fresh = lru_cache(maxsize=4096)(count_fresh)
