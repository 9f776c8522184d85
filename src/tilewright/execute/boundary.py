"""One operand's crossing between two stops, and the form in which its elements make it."""

import math
from dataclasses import dataclass
from functools import cached_property

from tilewright.execute.nest import Digit, Layout, Nest, Stop, Strand
from tilewright.mapping import precision_of, vector_work
from tilewright.mapping.work import finishes_between


@dataclass(frozen=True)
class Boundary:
    nest: Nest
    operand: str
    child: Stop
    parent: Stop

    @cached_property
    def strands(self) -> tuple[Strand, ...]:
        return self.nest.strands(self.operand)

    @cached_property
    def child_layout(self) -> Layout:
        return self.nest.layout(self.operand, self.child)

    @cached_property
    def parent_layout(self) -> Layout:
        return self.nest.layout(self.operand, self.parent)

    @cached_property
    def chain(self) -> Stop:
        """The children that hand elements to one another along systolic axes, taken as one instance."""
        return self.child._replace(served=self.child.served | (self.parent.served & self.nest.systolic.keys()))

    @cached_property
    def audience(self) -> Stop:
        """The children that hear one read of the parent, taken as one instance."""
        deaf = frozenset[str]() if self.operand == "O" else self.nest.unicast - self.child.served
        return self.parent._replace(served=self.parent.served - deaf)

    @cached_property
    def padded_axes(self) -> dict[str, int]:
        """The axes, with their sizes, that every transfer covers in full."""
        asked = self.child.level is not None and self.child.level.memory.whole_tiles
        return self.nest.systolic if asked and self.operand != "O" and not self.nest.layer.windows(self.operand) else {}

    @cached_property
    def overlapping(self) -> frozenset[str]:
        """The loops along which the output's windows overlap."""
        strands = self.nest.strands("O")
        return frozenset(loop for x in strands if x.overlaps(self.nest.layer.sizes) for loop in x.loops)

    @property
    def slides_along(self) -> str | None:
        """The loop that the child's window follows."""
        above = self.nest.mapping.temporal[self.child.loops] if self.child.window else None
        return above.name if above and above.size > 1 else None

    def changes_period(self, digit: Digit) -> bool:
        return digit.axis is None and not self.child.spans(digit)

    def reduces(self, digit: Digit) -> bool:
        return digit.loop in self.overlapping or digit.loop not in self.nest.layer.output.loops

    @cached_property
    def finished(self) -> bool:
        """Whether outputs that cross here are complete once they reach the parent."""
        summed = filter(self.reduces, self.nest.digits)
        return not any(self.changes_period(digit) or self.parent.selects(digit) for digit in summed)

    @property
    def finishing_cycles(self) -> float:
        """What the epilogue takes for each output that goes up here. Partial sums that come again share it."""
        layer, hardware = self.nest.layer, self.nest.hardware
        home = self.parent == self.nest.stops("O")[-1]
        if not finishes_between(layer, hardware, self.child.level, self.parent.level, home):
            return 0.0
        summed = filter(self.reduces, self.nest.digits)
        visits = math.prod(x.size for x in summed if self.changes_period(x) or self.parent.selects(x))
        return vector_work(layer, hardware).cycles / layer.elements("O") / visits

    @property
    def always_returns(self) -> bool:
        """Whether partial sums come down even in the first period of their reduction."""
        return not self.finished and (bool(self.overlapping) or not self.nest.hardware.counting.skips_first_read)

    @property
    def parent_bits(self) -> int:
        bits = precision_of(self.nest.layer, self.nest.hardware)
        return bits.of(self.operand) if self.operand != "O" or self.finished else bits.partial

    @property
    def is_shared(self) -> bool:
        """Whether the children's outputs are still to be added together, and so are as wide as partial sums."""
        shared = any(self.reduces(digit) and self.child.selects(digit) for digit in self.nest.digits)
        return self.operand == "O" and shared and not self.nest.hardware.counting.packs_sums

    @property
    def child_bits(self) -> int:
        return precision_of(self.nest.layer, self.nest.hardware).partial if self.is_shared else self.parent_bits
