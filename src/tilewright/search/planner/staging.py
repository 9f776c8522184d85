"""What a fused group takes from off the chip, and which of that waits in buffers instead of coming in again."""

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from tilewright.errors import UserError
from tilewright.plan.fusion import Buffer, Fuser, Fusion, Member, Stream
from tilewright.plan.pieces import Carry
from tilewright.plan.tree import Group, Kept
from tilewright.plan.uses import Uses
from tilewright.search.planner.spans import BUFFERED, Spans

Traffic = dict[tuple[int, str], int]  # elements off the chip, by member and operand
_MOST_OFFERS = 4  # of which every subset is tried


class Candidate(NamedTuple):
    """`shares` has, for each member, the points that it computes as a share of its layer's."""

    group: Group
    traffic: Traffic
    shares: dict[int, float]
    running: list[int]  # its softmaxes that keep running statistics

    @property
    def overlaps(self) -> bool:
        return any(group.loop and group.loop.overlapped for group in self.group.nested())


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


class Offer(NamedTuple):
    """A buffer in one of a nest's groups, in place of the `direct` reads of some operands."""

    saved: int
    fusion: Fusion
    direct: list[tuple[int, str]]
    buffer: Buffer
    place: int
    stream: Stream


class Stager:
    """For groups that run while some tensors are on the chip whole."""

    def __init__(self, bare: BareFusions, resident: dict[str, str], held: Counter[str]) -> None:
        self.bare, self.uses, self.resident, self.held = bare, bare.fuser.uses, resident, held

    def room(self, memory: str) -> float:
        return BUFFERED * ((self.uses.hardware.memory(memory).size_bits or math.inf) - self.held[memory])

    def spare(self, fusion: Fusion) -> float:
        return self.room(_memory(fusion)) - max([member.held[_memory(fusion)] for member in fusion.flat()])

    def best(self, fusion: Fusion) -> tuple[Candidate, bool]:
        """Buffers go first to the tensors that save most for their room. Also: might smaller tiles let in more?"""
        traffic, offers = self._offers(fusion)
        spare, taken = self.spare(fusion), dict[str, Offer]()
        for offer in offers:
            before = taken.get(offer.buffer.tensor)
            more = offer.buffer.bits - (before.buffer.bits if before else 0)
            if (not before or offer.saved > before.saved) and more <= spare:
                spare, taken[offer.buffer.tensor] = spare - more, offer
        left = (x.buffer for x in offers if x.saved > (taken[x.buffer.tensor].saved if x.buffer.tensor in taken else 0))
        free = self.room(_memory(fusion)) - self.spare(fusion) + spare
        cramped = any(buffer.bits <= free or buffer.stripes[-1] for buffer in left)
        return _candidate(fusion, traffic, list(taken.values())), cramped

    def every(self, fusion: Fusion) -> Iterator[Candidate]:
        """For a group under one loop."""
        (traffic, offers), spare = self._offers(fusion, idle=True), self.spare(fusion)
        yield self.best(fusion)[0]
        for count in range(_MOST_OFFERS + 1):
            subsets = itertools.combinations(offers[:_MOST_OFFERS], count)
            yield from (_candidate(fusion, traffic, x) for x in subsets if sum(y.buffer.bits for y in x) <= spare)

    def _offers(self, fusion: Fusion, idle: bool = False) -> tuple[Traffic, list[Offer]]:
        """With `idle`, also for activations that it only spares the rounding to words."""
        traffic: Traffic = {}
        parts, readers, offers = list(fusion.nested()), dict[str, list[tuple[int, str]]](), []
        for part in parts:
            for member in (x for x in part.members if isinstance(x, Member)):
                traffic |= self._direct(part, member)
        for place, name in traffic:
            readers.setdefault(self.uses.layers[place].operands[name].tensor, []).append((place, name))
        for (tensor, keys), part in itertools.product(readers.items(), parts):
            places = part.places
            if all(place in places for place, _ in keys) and (staged := self.bare.staged(tensor, part)):
                saved = sum([traffic[key] for key in keys]) - staged[2].elements
                if staged[0].memory == _memory(fusion) and (
                    saved > 0 or (saved == 0 and self._hides(staged[0], staged[2], idle))
                ):
                    offers.append(Offer(saved, part, keys, *staged))
        return traffic, sorted(offers, key=lambda x: -x.saved / x.buffer.elements)

    def _hides(self, buffer: Buffer, stream: Stream, idle: bool) -> bool:
        """A buffer that saves no traffic still lets an activation move while the other members work."""
        skips = stream.operand in self.uses.hardware.memory(buffer.memory).bypass
        return (idle or (stream.awaited < stream.elements and not skips)) and not self.uses.is_constant(buffer.tensor)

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
                traffic[member.place, name] = int(elements * (member.work.live_share if name != "O" else 1))
        return traffic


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


def _candidate(fusion: Fusion, direct: Traffic, offers: Sequence[Offer]) -> Candidate:
    traffic, members = dict(direct), list(fusion.flat())
    for offer in offers:
        traffic |= dict.fromkeys(offer.direct, 0) | {(offer.place, offer.stream.operand): offer.stream.elements}
    traffic |= {(member.place, stream.operand): stream.elements for member in members for stream in member.streams}
    running = [member.place for member in members if member.work.carry is Carry.STATISTICS]
    return Candidate(_keeping(fusion, offers), traffic, {member.place: _share(member) for member in members}, running)


def _keeping(fusion: Fusion, offers: Sequence[Offer]) -> Group:
    members = tuple([_keeping(x, offers) if isinstance(x, Fusion) else x.place for x in fusion.members])
    kept = tuple([Kept(x.buffer.tensor, x.buffer.memory) for x in offers if x.fusion is fusion])
    return Group(members, kept, fusion.group.loop)


def _memory(fusion: Fusion) -> str:
    return fusion.tilings[0].sharing.memory


def _share(member: Member) -> float:
    return member.work.live_share * math.prod([tile.computed / tile.split.extent for tile in member.work.tiles])
