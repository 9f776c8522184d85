"""The ways to fuse a span: its shared loops and their tiles."""

import bisect
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator

from tilewright.mapping import PinnedGroup
from tilewright.plan.tiling import MAX_STEPS, Sharing
from tilewright.plan.tree import Group, SharedLoop, Split
from tilewright.search.planner.spans import FEW_LAYERS, sharings
from tilewright.search.planner.staging import BareFusions, Candidate, Stager, Traffic, bits_of, compulsory

MAX_NESTED_MEMBERS = 8
MAX_DEPTH = 3
_MOST_TWICE = 3  # the largest tiles of a loop that is shared twice
_NEAR = 1.05
_FREE = PinnedGroup(())

Wrap = Callable[[Group], Group]  # puts a group into the loops around it


class Candidates:
    """For one span, with some tensors on the chip whole. Each must move fewer than `limit` bits off the chip."""

    def __init__(
        self, bare: BareFusions, places: range, resident: dict[str, str], held: Counter[str], limit: float
    ) -> None:
        self.bare, self.fuser, self.uses = bare, bare.fuser, bare.fuser.uses
        self.places, self.stager, self.limit = places, Stager(bare, resident, held), limit
        self.thorough = len(self.uses.layers) <= FEW_LAYERS and len(places) <= 4
        self.least = self._bits(compulsory(self.fuser, places, resident))

    def all(self, pin: PinnedGroup | None = None) -> list[Candidate]:
        """Loops are nested only where a single one fits no tile, reads something again, or cannot skip masked tiles."""
        pin = pin or _FREE
        loops = _distinct([x for x in sharings(self.fuser, self.places) if pin.loop in ("", x.split.loop)], self.places)
        found = [x for sharing in loops for x in self._flat(sharing, self.places, lambda group: group, pin)]
        masked = any(self.uses.layers[place].mask for place in self.places)
        lacking = masked or all(self._bits(x.traffic) > _NEAR * self.least for x in found)
        if lacking and (len(self.places) <= MAX_NESTED_MEMBERS or pin.layers):
            found += self._nested(loops, self.places, lambda group: group, 2, pin)
            found += (x for sharing in loops if not pin.tile for x in self._twice(sharing))
        return list({candidate.group: candidate for candidate in found}.values())

    def _flat(
        self, sharing: Sharing, places: range, wrap: Wrap, pin: PinnedGroup = _FREE, tight: bool = False
    ) -> list[Candidate]:
        """Doing without second buffers is tried where they might take something else's room, or it is `tight`."""
        found: list[Candidate] = []
        tiles = [pin.tile] if pin.tile else tiles_of(sharing, places)
        for recomputed in _overlap_choices(sharing, places, pin):
            for overlapped in (True, False):
                loops = [SharedLoop(sharing.split, tile, recomputed, overlapped) for tile in tiles]
                own = list(self._largest([wrap(Group(tuple(places), loop=loop)) for loop in loops]))
                found += own
                if own and not (self.thorough or tight) and self._bits(own[-1].traffic) <= self.least:
                    break
        return found

    def _largest(self, groups: list[Group]) -> Iterator[Candidate]:
        """Of groups with ever smaller tiles: the two largest that fit, and those that make room to save traffic."""
        if not groups or (self.bare.of(groups[0]) is None and self.bare.of(groups[-1]) is None):
            return
        start = bisect.bisect_left(
            groups, True, key=lambda x: not (own := self.bare.of(x)) or self.stager.spare(own) >= 0
        )
        best, given = math.inf, 0
        for fusion in filter(None, map(self.bare.of, groups[start:])):
            if self.thorough and len(fusion.group.places) == len(fusion.members):
                yield from self.stager.every(fusion)
                continue
            candidate, cramped = self.stager.best(fusion)
            bits = self._bits(candidate.traffic)
            if (given < 2 or bits < best) and bits < self.limit:
                yield candidate
            best, given = min(best, bits), given + 1
            if (given >= 2 or bits >= self.limit) and not cramped:
                return

    def _nested(
        self, loops: list[Sharing], places: range, wrap: Wrap, depth: int, pin: PinnedGroup = _FREE
    ) -> Iterator[Candidate]:
        """A loop along which nothing is read twice costs nothing, so it goes outermost with its smallest tile."""
        free = [x for x in loops if _is_free(x, places) and not pin.tile][:1]
        for sharing in free or loops:
            tiles = [pin.tile] if pin.tile else tiles_of(sharing, places)
            step = 2 if any(self.uses.layers[place].mask for place in places) else 4
            for tile in tiles[-1:] if free else _thinned(tiles, step):
                if depth == 2 and self.least + self._reread(sharing, tile) >= self.limit:
                    break
                loop = SharedLoop(sharing.split, tile, _overlaps(sharing, places))
                for inner in self._inner_spans(sharing, places):
                    around = _wrapping(wrap, loop, places, inner)
                    others = [x for x in sharings(self.fuser, inner) if self._nests(x, inner, around)]
                    for other in others:
                        yield from self._flat(other, inner, around)
                    if depth < MAX_DEPTH and len(others) > 1 and (free or any(_is_free(x, inner) for x in others)):
                        yield from self._nested(others, inner, around, depth + 1)

    def _twice(self, sharing: Sharing) -> Iterator[Candidate]:
        """One loop as two digits: several heads are projected at a time, and then attend one by one."""
        places, (loop, extent, pitch) = self.places, sharing.split
        tiles = [tile for tile in tiles_of(sharing, places) if tile > 1 and extent % tile == 0][:_MOST_TWICE]
        for inner in () if _is_free(sharing, places) else self._inner_spans(sharing, places):
            for tile in tiles if inner.stop == places.stop and _is_free(sharing, inner) else ():
                high, low = Split(loop, extent // tile, pitch * tile), Split(loop, tile, pitch)
                outer = _wrapping(lambda group: group, SharedLoop(high, 1), places, inner)
                around = _wrapping(outer, SharedLoop(low, 1), inner, inner)
                for other in (x for x in sharings(self.fuser, inner) if self._nests(x, inner, around)):
                    yield from self._flat(other, inner, around, tight=True)

    def _reread(self, sharing: Sharing, tile: int) -> float:
        """The bits of weights that cannot be kept under a loop, over all its steps but the first."""
        need = self.bare.need(sharing, self.places)
        room = self.stager.room(sharing.memory)
        return need.reread_bits(room, nests=True) * ((sharing.split.extent - 1) // tile)

    def _nests(self, sharing: Sharing, places: range, wrap: Wrap) -> bool:
        smallest = (SharedLoop(sharing.split, tile) for tile in tiles_of(sharing, places)[-1:])
        return any(self.bare.of(wrap(Group(tuple(places), loop=loop))) for loop in smallest)

    def _inner_spans(self, sharing: Sharing, places: range) -> set[range]:
        """The layers around the largest tensors, and all of them."""
        uses = self.uses
        tensors = [uses.layers[place].output.tensor for place in places[:-1]]
        large = [tensor for tensor in tensors if 3 * uses.bits(tensor) > max(map(uses.bits, tensors))]
        stop = max(place for tensor in large for place in uses.readers[tensor] if place in places) + 1
        spans = {range(max(places.start, uses.writers[large[0]][0]), stop), places}
        return {x for x in spans if not (sharing.shares[sharing.last].sums and sharing.last in x)}

    def _bits(self, traffic: Traffic) -> int:
        return bits_of(self.uses, traffic)


def tiles_of(sharing: Sharing, places: range) -> list[int]:
    """From the largest: powers of two and halvings of the loop, in multiples that give each member whole tiles."""
    extent = sharing.split.extent
    unit = math.lcm(*(sharing.shares[place].rate.denominator for place in places))
    sizes = (size for power in range(extent.bit_length()) for size in (1 << power, -(-extent // (2 << power))))
    tiles = {-(-size // unit) * unit for size in sizes}
    return sorted((tile for tile in tiles if extent / MAX_STEPS <= tile < extent), reverse=True)


def _thinned(tiles: list[int], step: int) -> list[int]:
    """The smallest tile, and up to five of the largest that lie `step` times apart."""
    kept = tiles[:1]
    for tile in tiles:
        kept += [tile] * (tile * step <= kept[-1])
    return list(dict.fromkeys([*kept[:5], *tiles[-1:]]))


def _distinct(loops: list[Sharing], places: range) -> list[Sharing]:
    """Of mirror images, such as the rows and the columns of a square, only the first."""
    forms: dict[Hashable, Sharing] = {}
    for sharing in loops:
        shares = [sharing.shares[place] for place in places]
        form = [(x.split.extent, *((name, y.axis.size, *y[1:]) for name, y in x.reaches.items())) for x in shares]
        forms.setdefault(tuple(form), sharing)
    return list(forms.values())


def _overlaps(sharing: Sharing, places: range) -> bool:
    """Whether tiles of a tensor between the members overlap."""
    tensors = {sharing.uses.layers[place].output.tensor for place in places[:-1]}
    return any(x and x.span > x.scale for tensor in tensors for _, x in sharing.reaches(tensor, places))


def _overlap_choices(sharing: Sharing, places: range, pin: PinnedGroup) -> tuple[bool, ...]:
    if pin.recomputed is not None:
        return (pin.recomputed,)
    return (False, True) if _overlaps(sharing, places) else (False,)


def _is_free(sharing: Sharing, places: range) -> bool:
    shares = ((sharing.shares[place].reaches, sharing.uses.layers[place].operands) for place in places)
    return all(
        len(reaches) == len(operands) and all(x.is_plain for x in reaches.values()) for reaches, operands in shares
    )


def _wrapping(wrap: Wrap, loop: SharedLoop, places: range, inner: range) -> Wrap:
    before, after = range(places.start, inner.start), range(inner.stop, places.stop)
    return lambda group: wrap(Group((*before, group, *after), loop=loop))
