"""A mapping taken apart: the digits of each loop's index, and the stops on each operand's way to the MACs."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.hardware import Flow, Hardware
from tilewright.mapping import Level, Mapping, precision_of, route
from tilewright.workload import Index, Layer

Ints = NDArray[np.int64]


class Digit(NamedTuple):
    """One factor of a loop, whose index is the sum of each digit's value times its `place`."""

    loop: str
    size: int
    place: int
    axis: str | None  # None for a digit in time
    position: int  # among the temporal loops, or on its axis


class Stop(NamedTuple):
    """Where an operand's tiles rest: in a memory, or without a `level` in the MAC units."""

    level: Level | None
    loops: int  # the temporal loops under the cut, once it has slid
    served: frozenset[str]
    buffers: int = 1
    window: bool = False

    def spans(self, digit: Digit) -> bool:
        """Whether one tile in one instance covers all values of the digit."""
        return digit.position < self.loops if digit.axis is None else digit.axis in self.served

    def selects(self, digit: Digit) -> bool:
        """Whether the digit tells instances apart."""
        return digit.axis is not None and digit.axis not in self.served


@dataclass(frozen=True)
class Strand:
    """The loops of one index, or one loop that the operand ignores. A tile is the product of its strands."""

    loops: tuple[str, ...]
    index: Index | None
    digits: tuple[Digit, ...]

    def shift(self, digit: Digit) -> int:
        """How far a step of the digit moves along the tensor."""
        return dict(self.index.terms)[digit.loop] * digit.place if self.index else 0

    def overlaps(self, sizes: dict[str, int]) -> bool:
        """Whether two of its points meet in one element."""
        if self.index is None or len(self.loops) < 2:
            return False
        places = _places(self.index, sizes)
        return len(np.unique(places)) < len(places)

    def reached(self, sizes: dict[str, int]) -> int:
        """The distinct real elements of all its points."""
        if self.index is None:
            return 1
        places = np.unique(_places(self.index, sizes))
        return int(np.count_nonzero((places >= 0) & (places < self.index.extent)))


def _places(index: Index, sizes: dict[str, int]) -> Ints:
    terms = np.ix_(*(np.arange(sizes[loop]) * stride for loop, stride in index.terms))
    return np.ravel(sum(terms, np.int64(index.offset)))


class Layout(NamedTuple):
    """Where a stop keeps its elements: a point's address is the sum of its digits times their strides."""

    strides: dict[Digit, int]
    words: int  # in one buffer of all instances

    def stride(self, digit: Digit) -> int:
        return self.strides.get(digit, 0)


def spread(digits: Iterable[Digit], weight: Callable[[Digit], int]) -> Ints:
    """The weighted sum of the digits for every combination of their values, the first digit running fastest."""
    sums = np.zeros(1, np.int64)
    for digit in digits:
        sums = np.add.outer(np.arange(digit.size) * weight(digit), sums).ravel()
    return sums


def radices(digits: Iterable[Digit]) -> dict[Digit, int]:
    """The weights that number the combinations of the digits in the order of `spread`."""
    weights, weight = {}, 1
    for digit in digits:
        weights[digit] = weight
        weight *= digit.size
    return weights


@dataclass(frozen=True)
class Nest:
    """One layer's loops as a mapping lays them out on an accelerator."""

    layer: Layer
    hardware: Hardware
    mapping: Mapping

    @cached_property
    def digits(self) -> tuple[Digit, ...]:
        """Each loop's digits from the lowest, without the values in time that lie wholly past its size."""
        digits = []
        for loop, size in self.layer.loops:
            place = 1
            for factor in self._factors(loop):
                reached = factor.size if factor.axis is not None else min(factor.size, -(-size // place))
                digits.append(factor._replace(size=reached, place=place))
                place *= factor.size
        return tuple(digit for digit in digits if digit.size > 1)

    @cached_property
    def temporal(self) -> tuple[Digit, ...]:
        return tuple(sorted((digit for digit in self.digits if digit.axis is None), key=lambda x: x.position))

    @cached_property
    def systolic(self) -> dict[str, int]:
        return {axis.name: axis.size for axis in self.hardware.axes if axis.systolic}

    @cached_property
    def unicast(self) -> frozenset[str]:
        return frozenset(axis.name for axis in self.hardware.axes if not axis.multicast)

    @property
    def step_cycles(self) -> float:
        """When nothing is skipped."""
        macro, bits = self.hardware.macro, precision_of(self.layer, self.hardware).I
        return macro.cycles(bits) if macro and self.layer.is_product else self.hardware.mac_cycles

    def strands(self, operand: str) -> tuple[Strand, ...]:
        tensor = self.layer.operands[operand]
        ignored = [((loop,), None) for loop, size in self.layer.loops if size > 1 and loop not in tensor.loops]
        return tuple(
            Strand(loops, index, tuple(digit for digit in self.digits if digit.loop in loops))
            for loops, index in (*((index.loops, index) for index in tensor.indices), *ignored)
        )

    def stops(self, operand: str) -> tuple[Stop, ...]:
        """The MAC units, then each memory with a cut."""
        stops = []
        for level in self._levels(operand):
            cut = self.mapping.cuts[operand][level.memory.name]
            loops = cut.loops if cut.window else self._slide(operand, cut.loops)
            stops.append(Stop(level, loops, level.served, cut.buffers, cut.window))
        units = Stop(None, self._slide(operand, 0) if self._stays_in_units(operand, stops[0]) else 0, frozenset())
        return units, *stops[:-1], stops[-1]._replace(buffers=1)

    def layout(self, operand: str, stop: Stop) -> Layout:
        strides: dict[Digit, int] = {}
        words = 1
        for strand in reversed(self.strands(operand)):
            spanned = [digit for digit in strand.digits if stop.spans(digit) and strand.index]
            # Points of a window that meet in one element must meet in one address.
            meet = len({digit.loop for digit in spanned}) > 1
            local = {digit: strand.shift(digit) for digit in spanned} if meet else radices(spanned)
            strides |= {digit: stride * words for digit, stride in local.items()}
            words *= 1 + sum(stride * (digit.size - 1) for digit, stride in local.items())
        instances = radices(filter(stop.selects, self.digits))
        strides |= {digit: radix * words for digit, radix in instances.items()}
        return Layout(strides, words * math.prod(digit.size for digit in instances))

    def _levels(self, operand: str) -> list[Level]:
        levels = route(self.layer, self.hardware, operand, self.mapping.residence)
        return [level for level in levels if level.memory.name in self.mapping.cuts[operand]]

    def _factors(self, loop: str) -> list[Digit]:
        """A loop's factors from its lowest digit, with their places still open."""
        windowed = self.layer.windowed
        levels, cuts = self._levels(windowed), self.mapping.cuts[windowed]
        in_window = any(loop in index.loops for index in self.layer.windows(windowed))

        def height(digit: Digit) -> tuple[int, int, bool, bool]:
            if digit.axis is None:
                return digit.position, len(levels) + 1, False, False
            passed = [cuts[x.memory.name].loops for x in levels if in_window and digit.axis not in x.served]
            return max(passed, default=0), len(passed), digit.axis not in self.systolic, digit.axis in self.unicast

        places: dict[str | None, Iterable[tuple[str, int]]] = {None: self.mapping.temporal}
        places.update((axis.name, self.mapping.spatial.get(axis.name, ())) for axis in self.hardware.axes)
        factors = (
            Digit(name, size, 0, axis, position)
            for axis, loops in places.items()
            for position, (name, size) in enumerate(loops)
        )
        return sorted((factor for factor in factors if factor.loop == loop), key=height)

    def _slide(self, operand: str, loops: int) -> int:
        for name, size in self.mapping.temporal[loops:]:
            if size > 1 and name in self.layer.operands[operand].loops:
                break
            loops += 1
        return loops

    def _stays_in_units(self, operand: str, source: Stop) -> bool:
        rule = self.hardware.counting.holds_inputs
        if operand != "O" and rule == "shared":
            unrolled = (loop for axis in self.hardware.holding_axes for loop in self.mapping.spatial.get(axis, ()))
            return any(size > 1 and name not in self.layer.operands[operand].loops for name, size in unrolled)
        if operand == "O" or rule != "one access":
            return operand != "O" and rule == "always"
        elements = 1
        for strand in self.strands(operand):
            fed = (digit for digit in strand.digits if digit.axis in source.served)
            elements *= min(len(np.unique(spread(fed, strand.shift))), strand.index.extent if strand.index else 1)
        port = source.level.port(Flow.READ_DOWN) if source.level else None
        return port is None or elements * precision_of(self.layer, self.hardware).of(operand) <= port.width_bits
