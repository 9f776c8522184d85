"""What hardware does about zeros: formats that leave them out, and work that is gated or skipped."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from tilewright.sparsity import Density

CONFIDENCE = 0.999
MAX_LOOKAHEAD = 1024
DEFAULT_INDEX_BITS = {"coordinates": 8, "run-length": 5}


class Encoding(NamedTuple):
    """A compressed format. `index_bits` is the width of a coordinate, of a run, or of a place in a group."""

    kind: Literal["bitmask", "coordinates", "run-length", "pattern"]
    index_bits: int = 0
    pattern: Density = Density()

    @staticmethod
    def of_pattern(pattern: Density) -> "Encoding":
        return Encoding("pattern", (pattern.group - 1).bit_length(), pattern)

    def overhead_bits(self, share: float, bits: int) -> float:
        """For each element, zero or not, what the format takes beside its non-zeros and their indices."""
        block = 1 << self.index_bits
        if self.kind == "bitmask":
            return 1.0
        if self.kind == "coordinates":
            return (self.index_bits + 1) / block  # the count of each block that the coordinates can span
        if self.kind == "run-length":
            # A run that outgrows its counter is ended by a zero that is stored like a value.
            ended = -math.expm1(block * math.log1p(-share)) if share < 1 else 1.0
            return (share / ended - share if share else 1 / block) * (bits + self.index_bits)
        return 0.0

    def holds(self, density: Density) -> bool:
        return self.kind != "pattern" or follows(density, self.pattern)

    def __str__(self) -> str:
        return str(self.pattern) if self.kind == "pattern" else self.kind


class Sparing(NamedTuple):
    """A memory's accesses for the MAC units to one operand are spared where one of the `leaders` is zero."""

    operand: str
    leaders: tuple[str, ...]
    skips: bool  # they take no time either


class Zeros(NamedTuple):
    """The operands on whose zeros the MAC units save energy, and those on which they save the cycle too."""

    gates: tuple[str, ...] = ()
    skips: tuple[str, ...] = ()
    pattern: Density | None = None  # all that they can skip, if not any zeros
    lookahead: int = 16  # the elements that a unit works through before it waits for the others
    compacts: int = 0  # or: the elements whose non-zeros are dealt out among the units at once

    def problems(self) -> Iterator[str]:
        if both := [operand for operand in self.gates if operand in self.skips]:
            yield f"it both gates and skips {both[0]}. Keep one: skipping saves the energy too."
        if not self.skips and self != Zeros(self.gates):
            yield "pattern, lookahead and compacts say how it skips. Add `skips: W`, or remove them."


def follows(density: Density, pattern: Density) -> bool:
    """Whether no group of the pattern can have more non-zeros than it keeps."""
    if not density.group:
        return density.even and density.share <= pattern.share
    if pattern.group % density.group == 0:
        return density.share <= pattern.share
    return density.group % pattern.group == 0 and density.kept <= pattern.kept
