"""The runs of layers that are worth fusing, and which of them are alike."""

import itertools
import math
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from tilewright.mapping import Constraints
from tilewright.plan.fusion import Fuser
from tilewright.plan.sharing import views_of
from tilewright.plan.tiling import MAX_MEMBERS, Sharing, splits_at
from tilewright.plan.uses import Uses
from tilewright.workload.body import POSITIONS

PRESSED = 1 / 2  # of the memory, when whole tensors leave the layers too little
EASY = 1 / 8  # and when they hardly take any


class Span(NamedTuple):
    """Spans with the same `pattern` differ only in their names. `tensors` lists them in the same order for each."""

    places: range
    pattern: int
    tensors: tuple[str, ...]


def sharings(fuser: Fuser, places: range) -> list[Sharing]:
    """The loops that all of some layers can share."""
    every = (fuser.sharing(places[-1], split) for split in splits_at(fuser.uses, places[-1]))
    return [sharing for sharing in every if sharing.first <= places.start]


class Spans:
    """A span has a layer that whole tensors press on, and no cut that they cross with ease. Attention always is one."""

    def __init__(self, fuser: Fuser, constraints: list[Constraints]) -> None:
        self.fuser, self.uses = fuser, fuser.uses
        self._patterns: dict[Hashable, int] = {}
        self._reaches: dict[int, int] = {}
        self._constraints = constraints
        self._forms: dict[int, int] = {}

    def worth_fusing(self) -> Iterator[Span]:
        """In the order of their last layers."""
        during, across = _alive(self.uses)
        first, pressed = 0, -1
        for last, layer in enumerate(self.uses.layers):
            sizes = (self.uses.hardware.memory(x).size_bits for name in "IO" if (x := self._staging(last, name)))
            size = max((bits or math.inf for bits in sizes), default=math.inf)
            first = last if across[last] <= EASY * size else max(first, last + 1 - MAX_MEMBERS)
            pressed = last if during[last] > PRESSED * size else pressed
            attention = [last - 2] * (last >= 2 and layer.is_product and self.uses.layers[last - 1].logits is not None)
            starts = {*range(first, min(last, pressed + 1)), *attention}
            if starts:
                reach = self._reach(self.span(range(min(starts), last + 1)))
                yield from (self.span(range(start, last + 1)) for start in sorted(starts) if last - start < reach)

    def span(self, places: range) -> Span:
        uses, numbers = self.uses, dict[str, int]()
        operands = (x for place in places for x in uses.layers[place].operands.values())
        wiring = tuple([numbers.setdefault(x.tensor, len(numbers)) for x in operands])
        outside = [
            (uses.last(x) >= places.stop, min(uses.writers[x], default=places.stop) < places.start) for x in numbers
        ]
        key = (wiring, *outside, *map(self._form, places))
        return Span(places, self._patterns.setdefault(key, len(self._patterns)), tuple(numbers))

    def _staging(self, place: int, operand: str) -> str:
        return self.uses.staging(place, operand) if operand in self.uses.layers[place].operands else ""

    def _reach(self, span: Span) -> int:
        """How many of a span's last layers can share a loop."""
        if span.pattern not in self._reaches:
            found = sharings(self.fuser, span.places[-1:])
            self._reaches[span.pattern] = max((span.places.stop - x.first for x in found), default=0)
        return self._reaches[span.pattern]

    def _form(self, place: int) -> int:
        """Equal for layers that differ only in their names."""
        if place not in self._forms:
            uses, layer = self.uses, self.uses.layers[place]
            operands = [
                (
                    x.dims,
                    x.offset,
                    uses.bits(x.tensor),
                    x.tensor in uses.bound,
                    x.tensor in uses.network.outputs,
                    known and (known.shape, known.role),
                )
                for x in layer.operands.values()
                for known in [uses.network.tensors.get(x.tensor)]
            ]
            views = [(x.dims, x.offset * (x.tensor == POSITIONS)) for x in views_of(layer)]
            key = (
                uses.kinds[place],
                self._constraints[place],
                bool(layer.opaque),
                bool(layer.epilogue),
                *operands,
                *views,
            )
            self._forms[place] = self._patterns.setdefault(key, len(self._patterns))
        return self._forms[place]


def _alive(uses: Uses) -> tuple[list[int], list[int]]:
    """The bits of the tensors between layers: those alive during each layer, and across the cut before it."""
    born, gone = [0] * (len(uses.layers) + 1), [0] * (len(uses.layers) + 1)
    for tensor, writers in list(uses.writers.items()):
        if writers and uses.readers[tensor] and tensor not in uses.bound:
            born[writers[0]] += uses.bits(tensor)
            gone[uses.last(tensor) + 1] += uses.bits(tensor)
    during = list(itertools.accumulate(new - old for new, old in zip(born, gone, strict=True)))
    return during, [bits - new for bits, new in zip(during, born, strict=True)]
