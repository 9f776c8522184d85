"""When each tile's values are there, when its room may be used again, and when a tensor's addresses were last used."""

import heapq
import math
from bisect import bisect_left, bisect_right
from typing import NamedTuple

from tilewright.errors import DoesNotFit
from tilewright.units import format_size
from tilewright.workload import View


class Arrival(NamedTuple):
    """The cycles at which the `first` and the `last` of so many `tiles` are there. Making them took `cycles` in all."""

    first: int = 0
    last: int = 0
    tiles: int = 1
    cycles: int = 0


class Slot:
    """A tile's place. A burst passes through its `buffers` tile by tile, so its maker and its user run side by side."""

    __slots__ = ("buffers", "fetched", "free", "made", "written")

    def __init__(self, free: int, buffers: int = 1, ready: int = 0) -> None:
        self.free, self.buffers = free, buffers
        self.fetched, self.made = Arrival(ready, ready), Arrival()  # from above, and from below
        self.written: dict[object, int] = {}  # when the partial sums of each box came up

    def end_of_use(self, arrival: Arrival, cycles: int) -> int:
        """The earliest end of a user that takes so many cycles. With one buffer, it and the maker take turns."""
        first, last, tiles, making = arrival
        if tiles == 1:
            return last
        in_turns = first - making / tiles + (making + cycles - tiles) / self.buffers
        return math.ceil(max(last + cycles / tiles, in_turns))

    def used(self, arrival: Arrival, end: int, cycles: int) -> None:
        self.free = max(self.free, end - (self.buffers - 1) * cycles // arrival.tiles)


class Room:
    """A memory's free bits, by the cycle from which they are free. Addresses are translated, so any will do."""

    def __init__(self, name: str, bits: int) -> None:
        self._name, self._bits = name, bits
        self._free = [(0, bits)]

    def claim(self, bits: int) -> int:
        """The cycle from which so many bits can be had."""
        cycle, left = 0, bits
        while left > 0:
            if not self._free:
                raise DoesNotFit(
                    f"{self._name} holds {format_size(self._bits)}, and the plan needs {format_size(left)} more. "
                    "Map the network again for this hardware."
                )
            cycle, found = heapq.heappop(self._free)
            left -= found
        self.release(-left, cycle)
        return cycle

    def release(self, bits: int, cycle: int) -> None:
        if bits:
            heapq.heappush(self._free, (cycle, bits))


class Stamps:
    """For every address, the last number stamped on it, or -1. `stamps[i]` holds from `edges[i]`."""

    def __init__(self) -> None:
        self._edges, self._stamps = [-(2**70)], [-1]

    def within(self, start: int, stop: int) -> list[int]:
        return self._stamps[bisect_right(self._edges, start) - 1 : bisect_left(self._edges, stop)]

    def stamp(self, start: int, stop: int, stamp: int) -> None:
        first, last = bisect_left(self._edges, start), bisect_right(self._edges, stop)
        self._stamps[first:last] = stamp, self._stamps[last - 1]
        self._edges[first:last] = start, stop


class History:
    """When each address of a tensor was last written, and last used at all. A view counts as its whole span.

    A line buffer's addresses are taken within one `period` of it, a ring that turns as the buffer slides.
    """

    def __init__(self, period: int = 2**70) -> None:
        self._written, self._used = Stamps(), Stamps()
        self.period, self.turned = period, 0

    def readable(self, view: View | None) -> int:
        return max(0, *(cycle for span in self._spans(view) for cycle in self._written.within(*span)))

    def writable(self, view: View | None) -> int:
        return max(0, *(cycle for span in self._spans(view) for cycle in self._used.within(*span)))

    def read(self, view: View | None, end: int) -> None:
        for span in self._spans(view):
            self._used.stamp(*span, max(end, *self._used.within(*span)))

    def write(self, view: View | None, end: int) -> None:
        self.read(view, end)
        for span in self._spans(view):
            self._written.stamp(*span, end)

    def _spans(self, view: View | None) -> list[tuple[int, int]]:
        """None stands for all of it."""
        if view is None:
            return [(0, self.period)]
        reach = [(size - 1) * stride for dim in view.dims for size, stride in dim if stride % self.period]
        start = (view.offset + sum([x for x in reach if x < 0]) + self.turned) % self.period
        stop = start + min(1 + sum(map(abs, reach)), self.period)
        return [(start, stop)] if stop <= self.period else [(start, self.period), (0, stop - self.period)]


def period_of(kept: View, elements: int) -> int:
    """A buffer keeps one run of adjacent elements in each period when it slides."""
    run = 1
    for size, stride in sorted(kept.digits, key=lambda digit: digit.stride):
        if stride > run:
            return stride
        run += (size - 1) * stride
    return elements
