"""The least off-chip traffic of a network against the size of the chip's shared buffer."""

from typing import NamedTuple

from tilewright.hardware import Schedule


class Traffic(NamedTuple):
    """The best plan that was found moves `bits` off the chip, and none moves fewer than `bound`."""

    bits: int
    bound: int

    @property
    def gap(self) -> float:
        return self.bits / self.bound - 1 if self.bits > self.bound else 0.0


class Point(NamedTuple):
    """A schedule is missing where none of its plans fits."""

    size_bits: int
    traffic: dict[Schedule, Traffic]


class Curve(NamedTuple):
    """`points` go from the smallest size of `memory`, which has `own_bits` now.

    The weights, inputs and results alone take `least_bits`.
    """

    memory: str
    own_bits: int | None
    least_bits: int
    points: tuple[Point, ...]
