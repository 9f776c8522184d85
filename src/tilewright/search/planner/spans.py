"""The runs of layers that are worth fusing, and which of them are alike."""

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from tilewright.mapping import Constraints
from tilewright.plan.fusion import Fuser
from tilewright.plan.sharing import views_of
from tilewright.plan.tiling import MAX_MEMBERS, Sharing
from tilewright.plan.uses import Uses
from tilewright.workload.body import POSITIONS

PRESSED = 1 / 2  # of the memory, when whole tensors leave the layers too little
EASY = 1 / 8  # and when they hardly take any
FEW_LAYERS = 8  # in so small a network, every span is tried
BUFFERED = 15 / 16  # of the room, at most; the members' own tiles need the rest


class Span(NamedTuple):
    """Spans with the same `pattern` differ only in their names. `tensors` lists them in the same order for each."""

    places: range
    pattern: int
    tensors: tuple[str, ...]


class Need(NamedTuple):
    """The bits that some layers need under one shared loop, which has at most `steps` steps.

    The tensors `between` them shrink with the tile, and their `halos` do not. The weights that do not move with the
    loop are read in every step unless they are kept; those that are `streamed` cannot be.
    """

    memory: str
    steps: int
    between: int = 0
    halos: float = 0.0
    weights: int = 0
    streamed: int = 0

    def with_member(self, sharing: Sharing, place: int) -> "Need":
        uses, need = sharing.uses, self
        for name, operand in uses.layers[place].operands.items():
            tensor, bits = operand.tensor, uses.room(operand.tensor, self.memory)
            if name == "O" and place < sharing.last and uses.writers[tensor][-1] == place:
                reaches = [x for _, x in sharing.reaches(tensor, range(place + 1, sharing.last + 1)) if x]
                halo = max(0, min(max(x.span - x.scale for x in reaches), reaches[0].axis.size // 2))
                need = need._replace(between=need.between + bits, halos=need.halos + halo * bits / reaches[0].axis.size)
            elif (
                uses.is_constant(tensor)
                and name not in sharing.shares[place].reaches
                and uses.readers[tensor] == [place]
            ):
                bits = min(bits, uses.layers[place].elements(name) * uses.widths[tensor])
                kind = "weights" if uses.staging(place, name) else "streamed"
                need = need._replace(**{kind: getattr(need, kind) + bits})
        return need

    def reread_bits(self, room: float, nests: bool) -> float:
        """That is concave in the steps, so it is least with the fewest that fit or with the most."""
        if nests:
            return max(0.0, self.weights - room) + self.streamed
        left = room - self.halos
        if left * self.steps < self.between:
            return math.inf
        fewest = max(2.0, self.between / left)
        return min(
            (max(0.0, self.weights + self.between / n - left) + self.streamed) * (n - 1) for n in (fewest, self.steps)
        )


def sharings(fuser: Fuser, places: range) -> list[Sharing]:
    """The loops that all of some layers can share."""
    return [sharing for sharing in fuser.sharings(places[-1]) if sharing.first <= places.start]


class Spans:
    """A span has a layer that whole tensors press on, and no cut that they cross with ease. Attention always is one."""

    def __init__(self, fuser: Fuser, constraints: list[Constraints]) -> None:
        self.fuser, self.uses = fuser, fuser.uses
        self._patterns: dict[Hashable, int] = {}
        self._reaches: dict[int, int] = {}
        self._needs: dict[int, list[Need]] = {}
        self._partial_needs: dict[tuple[Sharing, int], Need] = {}
        self._constraints = constraints
        self._forms: dict[int, int] = {}

    def worth_fusing(self) -> Iterator[Span]:
        """In the order of their last layers."""
        during, across = _alive(self.uses)
        first, pressed = 0, -1
        for last, layer in enumerate(self.uses.layers):
            sizes = (self.uses.hardware.memory(x).size_bits for name in "IO" if (x := self._staging(last, name)))
            size = max((bits or math.inf for bits in sizes), default=math.inf)
            if len(self.uses.layers) <= FEW_LAYERS:
                size = -1
            first = last if across[last] <= EASY * size else max(first, last + 1 - MAX_MEMBERS)
            pressed = last if during[last] + self._wide_sums(last) > PRESSED * size else pressed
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

    def _wide_sums(self, place: int) -> int:
        """The further room that a whole result takes while it is summed, if no memory below it can do that."""
        uses, bits = self.uses, self.uses.precision(place)
        accumulates = uses.layers[place].is_product and len(uses.hardware.levels("O")) <= 2
        return uses.layers[place].elements("O") * (bits.partial - bits.O) * accumulates

    def _staging(self, place: int, operand: str) -> str:
        return self.uses.staging(place, operand) if operand in self.uses.layers[place].operands else ""

    def reread_bits(self, span: Span, held: Counter[str], nests: bool) -> float:
        """The least bits of weights that a span must read again. Infinite if it fits in no way."""
        if span.pattern not in self._needs:
            self._needs[span.pattern] = [self.need(x, span.places) for x in sharings(self.fuser, span.places)]
        rooms = {x.name: BUFFERED * ((x.size_bits or math.inf) - held[x.name]) for x in self.uses.hardware.memories}
        return min((x.reread_bits(rooms[x.memory], nests) for x in self._needs[span.pattern]), default=math.inf)

    def need(self, sharing: Sharing, places: range) -> Need:
        need = self._partial_needs.get((sharing, places.start))
        if need is None:
            later = self.need(sharing, places[1:]) if len(places) > 1 else Need(sharing.memory, sharing.split.extent)
            need = self._partial_needs[sharing, places.start] = later.with_member(sharing, places.start)
        return need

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
                    (x.tensor in uses.bound, x.tensor in uses.untiled),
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
