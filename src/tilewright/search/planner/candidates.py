"""The ways to fuse a span: its shared loops, their tiles, and what waits in buffers instead of coming in again."""

import bisect
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from functools import cache
from typing import NamedTuple

from tilewright.errors import UserError
from tilewright.mapping import PinnedGroup
from tilewright.plan.fusion import Buffer, Fuser, Fusion, Member, Stream
from tilewright.plan.tiling import MAX_STEPS, Sharing
from tilewright.plan.tree import Group, Kept, SharedLoop
from tilewright.plan.uses import Uses
from tilewright.search.planner.spans import BUFFERED, Spans, sharings

MAX_NESTED_MEMBERS = 8
MAX_DEPTH = 3
_NEAR = 1.05
_FREE = PinnedGroup(())

Wrap = Callable[[Group], Group]  # puts a group into the loops around it
Traffic = dict[tuple[int, str], int]  # elements off the chip, by member and operand


class Candidate(NamedTuple):
    """`shares` has, for each member, the points that it computes as a share of its layer's."""

    group: Group
    traffic: Traffic
    shares: dict[int, float]


class Candidates:
    """For one span, with some tensors on the chip whole. Each must move fewer than `limit` bits off the chip."""

    def __init__(
        self, bare: "BareFusions", places: range, resident: dict[str, str], held: Counter[str], limit: float
    ) -> None:
        self.bare, self.fuser, self.uses = bare, bare.fuser, bare.fuser.uses
        self.places, self.resident, self.held, self.limit = places, resident, held, limit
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
        return found

    def _flat(self, sharing: Sharing, places: range, wrap: Wrap, pin: PinnedGroup = _FREE) -> list[Candidate]:
        found: list[Candidate] = []
        for recomputed in _overlap_choices(sharing, places, pin):
            for overlapped in (True, False):
                tiles = [pin.tile] if pin.tile else tiles_of(sharing, places)
                loops = [SharedLoop(sharing.split, tile, recomputed, overlapped) for tile in tiles]
                own = list(self._largest([wrap(Group(tuple(places), loop=loop)) for loop in loops]))
                found += own
                if own and (self._bits(own[-1].traffic) <= self.least or not _is_helped(own[-1], self)):
                    break
        return found

    def _largest(self, groups: list[Group]) -> Iterator[Candidate]:
        """Of groups with ever smaller tiles: the two largest that fit, and those that make room to save traffic."""
        if not groups or (self.bare.of(groups[0]) is None and self.bare.of(groups[-1]) is None):
            return
        start = bisect.bisect_left(
            groups, True, key=lambda x: (own := self.bare.of(x)) is None or self._spare(own) >= 0
        )
        best, given = math.inf, 0
        for fusion in filter(None, map(self.bare.of, groups[start:])):
            candidate, cramped = self._staged(fusion)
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

    def _reread(self, sharing: Sharing, tile: int) -> float:
        """The bits of weights that cannot be kept under a loop, over all its steps but the first."""
        need = self.bare.need(sharing, self.places)
        room = BUFFERED * (
            (self.uses.hardware.memory(sharing.memory).size_bits or math.inf) - self.held[sharing.memory]
        )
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

    def _staged(self, fusion: Fusion) -> tuple[Candidate, bool]:
        """Buffers go first to the tensors that save most for their room. Also: might smaller tiles let in more?"""
        members = {member.place: member for member in fusion.flat()}
        shares = {place: _share(member) for place, member in members.items()}
        traffic: Traffic = {}
        for part in fusion.nested():
            for member in (x for x in part.members if isinstance(x, Member)):
                traffic |= self._direct(part, member)
        offers = []
        for tensor, keys in _by_tensor(self.fuser, traffic).items():
            for part in fusion.nested():
                if all(place in part.group.places for place, _ in keys) and (staged := self.bare.staged(tensor, part)):
                    saved = sum(traffic[key] for key in keys) - staged[2].elements
                    if saved > 0 or (saved == 0 and self._hides(part, *staged)):
                        offers.append(
                            (saved / staged[0].elements, saved, part.group.places, len(part.tilings), keys, staged)
                        )
        kept: dict[str, tuple[range, int]] = {}
        spare, taken = self._spare(fusion), dict[str, tuple[int, int]]()
        for _, saved, places, depth, keys, (buffer, place, stream) in sorted(offers, key=lambda x: -x[0]):
            before = taken.get(buffer.tensor, (-1, 0))
            if saved > before[0] and buffer.bits - before[1] <= spare and buffer.memory == _memory(fusion):
                spare -= buffer.bits - before[1]
                kept[buffer.tensor], taken[buffer.tensor] = (places, depth), (saved, buffer.bits)
                traffic |= dict.fromkeys(keys, 0) | {(place, stream.operand): stream.elements}
        for place, member in members.items():
            traffic |= {(place, stream.operand): stream.elements for stream in member.streams}
        left = [x[-1][0] for x in offers if x[1] > taken.get(x[-1][0].tensor, (0, 0))[0]]
        free = BUFFERED * self._room(fusion) - self._spare(fusion) + spare
        cramped = any(buffer.bits <= free or buffer.stripes[-1] for buffer in left)
        return Candidate(_keeping(fusion.group, kept, _memory(fusion)), traffic, shares), cramped

    def _hides(self, fusion: Fusion, buffer: Buffer, place: int, stream: Stream) -> bool:
        """A buffer that saves no traffic still lets an activation move while the other members work."""
        skips = stream.operand in self.uses.hardware.memory(buffer.memory).bypass
        return stream.awaited < stream.elements and not skips and not self.uses.is_constant(buffer.tensor)

    def _direct(self, fusion: Fusion, member: Member) -> Traffic:
        """What a member takes from off the chip, or sends there, if no buffer has it."""
        layer, traffic = self.uses.layers[member.place], {}
        for name, operand in layer.operands.items():
            if operand.tensor not in member.homes and operand.tensor not in self.resident:
                elements = float(layer.elements(name))
                for tiling in fusion.tilings if name != "O" else ():
                    tile, reach = tiling.tiles[member.place], tiling.sharing.shares[member.place].reaches.get(name)
                    halo = max(0, reach.span + reach.scale * (tile.before + tile.after - 1)) if reach else 0
                    elements *= 1 + halo * (tile.total - 1) / reach.axis.size if reach else tile.total
                traffic[member.place, name] = int(elements * (_live_share(member) if name != "O" else 1))
        return traffic

    def _bits(self, traffic: Traffic) -> int:
        return bits_of(self.uses, traffic)

    def _room(self, fusion: Fusion) -> float:
        return (self.uses.hardware.memory(_memory(fusion)).size_bits or math.inf) - self.held[_memory(fusion)]

    def _spare(self, fusion: Fusion) -> float:
        return BUFFERED * self._room(fusion) - max([member.held[_memory(fusion)] for member in fusion.flat()])


class BareFusions:
    """Groups worked out with only the buffers that they cannot do without. `count` measures the work done."""

    def __init__(self, finder: Spans) -> None:
        self.fuser, self.need, self.count = finder.fuser, finder.need, 0
        self.of = cache(self._of)
        self._staged: dict[Hashable, tuple[Buffer, int, Stream] | None] = {}

    def staged(self, tensor: str, fusion: Fusion) -> tuple[Buffer, int, Stream] | None:
        if (key := (tensor, fusion.tilings, fusion.group.places)) not in self._staged:
            self._staged[key] = self.fuser.staged(*key)
        return self._staged[key]

    def _of(self, group: Group) -> Fusion | None:
        self.count += len(group.places)
        try:
            return self.fuser.fusion(group, {}, Counter())
        except UserError:
            return None


def bits_of(uses: Uses, traffic: Traffic) -> int:
    return sum([elements * uses.precision(place).of(name) for (place, name), elements in traffic.items()])


def compulsory(fuser: Fuser, places: range, resident: dict[str, str]) -> Traffic:
    """Each tensor that comes from outside a span or outlives it crosses the chip's edge once."""
    uses, traffic, largest = fuser.uses, dict[tuple[int, str], int](), dict[str, tuple[int, str]]()
    made = {uses.layers[place].output.tensor for place in places[:-1]}
    for place in places:
        layer = uses.layers[place]
        for name, operand in layer.operands.items():
            tensor, elements = operand.tensor, layer.elements(name) * layer.repeats
            if tensor in resident or (tensor in made and not (name == "O" and fuser.outlives(tensor, places))):
                continue
            if name != "O" and len(places) > 1:
                if elements <= traffic.get(rival := largest.get(tensor, (place, name)), 0):
                    continue
                traffic.pop(rival, None)
                largest[tensor], elements = (place, name), min(elements, uses.elements[tensor])
            traffic[place, name] = elements
    return traffic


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


def _is_helped(candidate: Candidate, candidates: Candidates) -> bool:
    """Whether doing without second buffers would leave a larger tile or more room for others."""
    fusion = candidates.bare.of(_keeping(candidate.group, {}, ""))
    return fusion is None or any(x.kept for x in candidate.group.nested()) or any(x.runs_early for x in fusion.flat())


def _wrapping(wrap: Wrap, loop: SharedLoop, places: range, inner: range) -> Wrap:
    before, after = range(places.start, inner.start), range(inner.stop, places.stop)
    return lambda group: wrap(Group((*before, group, *after), loop=loop))


def _keeping(group: Group, kept: dict[str, tuple[range, int]], memory: str, depth: int = 1) -> Group:
    members = tuple(_keeping(x, kept, memory, depth + 1) if isinstance(x, Group) else x for x in group.members)
    return Group(members, tuple(Kept(x, memory) for x, at in kept.items() if at == (group.places, depth)), group.loop)


def _by_tensor(fuser: Fuser, traffic: Traffic) -> dict[str, list[tuple[int, str]]]:
    keys: dict[str, list[tuple[int, str]]] = {}
    for place, name in traffic:
        keys.setdefault(fuser.layers[place].operands[name].tensor, []).append((place, name))
    return keys


def _memory(fusion: Fusion) -> str:
    return fusion.tilings[0].sharing.memory


def _share(member: Member) -> float:
    return _live_share(member) * math.prod([tile.computed / tile.split.extent for tile in member.work.tiles])


def _live_share(member: Member) -> float:
    return member.work.live_share if member.work.band else 1.0
