"""A group with shared loops, worked out: its buffers, and each member's tiles."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Literal, NamedTuple

from tilewright.errors import UserError
from tilewright.plan.pieces import STATISTICS, SUMS, Carry, Work, band_of, scratch
from tilewright.plan.sharing import is_apart
from tilewright.plan.tiles import Stripe
from tilewright.plan.tiling import MAX_STEPS, Known, Sharing, Tiling, splits_at
from tilewright.plan.tree import Group, Kept, Split
from tilewright.plan.uses import Uses

Tilings = tuple[Tiling, ...]  # from the outermost loop
Source = Literal["made", "fetched", "scratch"]


class Buffer(NamedTuple):
    """Room for some of `tensor`, or for scratch values shaped like it: a stripe along each loop that moves it."""

    name: str
    tensor: str
    memory: str
    width: int
    elements: int
    stripes: tuple[Stripe | None, ...]
    source: Source
    bits: int


class Stream(NamedTuple):
    """All that a buffer takes from an operand's outermost memory, or sends there.

    The members wait `waits` times, for `awaited` elements in all. The rest moves while they work.
    """

    operand: str
    elements: int
    awaited: int
    waits: int


class Member(NamedTuple):
    """`homes` has the memory of each tensor that is on the chip, and `held` the bits of all of them."""

    place: int
    homes: dict[str, str]
    held: Counter[str]
    work: Work = Work()
    streams: tuple[Stream, ...] = ()
    runs_early: bool = False  # on the array, while a vector unit has its previous tile

    @property
    def places(self) -> range:
        return range(self.place, self.place + 1)

    @property
    def on_chip(self) -> set[str]:
        return set(self.homes)

    def flat(self) -> Iterator[Member]:
        yield self


class Fusion(NamedTuple):
    """`group` lists all that it keeps. `exported` are made here and are also needed after the loop."""

    group: Group
    tilings: Tilings
    buffers: tuple[Buffer, ...]
    members: tuple[Member | Fusion, ...]
    exported: frozenset[str]

    @property
    def places(self) -> range:
        return self.group.places

    @property
    def on_chip(self) -> set[str]:
        """The tensors that are never whole in the outermost memory."""
        outside = {
            x.name for part in self.nested() for x in part.buffers if x.source == "fetched" or x.name in part.exported
        }
        return {tensor for member in self.flat() for tensor in member.homes} - outside

    def flat(self) -> Iterator[Member]:
        for member in self.members:
            yield from member.flat()

    def nested(self) -> Iterator[Fusion]:
        yield self
        for member in self.members:
            if isinstance(member, Fusion):
                yield from member.nested()


class Fuser:
    """Works out the groups of one network. A group that cannot run is a UserError."""

    def __init__(self, uses: Uses) -> None:
        self.uses, self.layers = uses, uses.layers
        self.sharing = cache(self._sharing)
        self.sharings = cache(lambda last: [self.sharing(last, split) for split in splits_at(uses, last)])
        self._known = Known(uses)

    def fusion(self, group: Group, resident: dict[str, str], held: Counter[str]) -> Fusion:
        """`resident` has the memories of the tensors that are on the chip whole, and `held` their bits."""
        return self._fusion(group, (), group.places, resident, held, {})

    def staged(self, tensor: str, tilings: Tilings, places: range) -> tuple[Buffer, int, Stream] | None:
        """A buffer for a tensor from off the chip or for the group's result, and the member that fills or sends it."""
        uses, own = self.uses, tilings[-1]
        if tensor == self.layers[places[-1]].output.tensor:
            return self._sent(tensor, tilings, places[-1])
        readers = list(uses.operands(tensor, places))
        usable = {(uses.staging(*reader), uses.home(*reader)) for reader in readers}
        if len(usable) != 1 or not (memory := usable.pop()[0]) or any(x in places for x in uses.writers[tensor]):
            return None
        stripes = [tiling.read(tensor, places) for tiling in tilings]
        strays = (x.sharing.moves(tensor, places) for x, stripe in zip(tilings, stripes, strict=True) if not stripe)
        if any(strays) or not all(uses.is_whole(*x) for x in readers):
            return None
        if stripe := stripes[-1]:
            if self._work(readers[0][0], tilings, places).band:
                return None
            stripes[-1] = stripe._replace(length=stripe.length + stripe.pitch * own.loop.overlapped)
        buffer = self._buffer(tensor, tensor, memory, uses.widths[tensor], stripes, "fetched")
        elements, visits, steps = uses.elements[tensor], 1, own.steps(places)
        for tiling, stripe in zip(tilings[:-1], stripes, strict=False):
            turns = tiling.steps(places[:1])
            elements = elements // stripe.axis.size * stripe.held_over(turns) if stripe else elements * len(turns)
            visits *= len(turns)
        awaited, waits = elements, visits
        if stripe := stripes[-1]:
            awaited = (
                elements // stripe.axis.size * len(stripe._replace(length=stripe.length - stripe.pitch).held(steps[0]))
            )
            elements = elements // stripe.axis.size * stripe.fresh_over(steps)
            if not own.loop.overlapped:
                awaited, waits = elements, visits * len(steps)
        return buffer, readers[0][0], Stream(readers[0][1], elements, awaited, waits)

    def _sent(self, tensor: str, tilings: Tilings, place: int) -> tuple[Buffer, int, Stream] | None:
        uses, stripes = self.uses, [tiling.written(place) for tiling in tilings]
        memory, outermost = uses.staging(place, "O"), place == tilings[0].sharing.last
        if not (stripe := stripes[-1]) or not memory or not outermost or not uses.is_whole(place, "O"):
            return None
        spare = stripe.pitch * tilings[-1].loop.overlapped
        stripes[-1] = stripe._replace(start=stripe.start - spare, length=stripe.length + spare)
        buffer = self._buffer(tensor, tensor, memory, uses.widths[tensor], stripes, "made")
        return buffer, place, self._export(place, tilings)

    def _export(self, place: int, tilings: Tilings) -> Stream:
        elements, totals = self.layers[place].output.view.elements, [x.tiles[place].total for x in tilings]
        if tilings[-1].loop.overlapped:
            return Stream("O", elements, elements // totals[-1], math.prod(totals[:-1]))
        return Stream("O", elements, elements, math.prod(totals))

    def _sharing(self, last: int, split: Split) -> Sharing:
        return Sharing(self._known, last, split)

    def _fusion(
        self,
        group: Group,
        outer: Tilings,
        whole: range,
        homes: dict[str, str],
        held: Counter[str],
        streams: dict[int, tuple[Stream, ...]],
    ) -> Fusion:
        places, uses, streams = group.places, self.uses, dict(streams)
        tilings = (*outer, self._tiling(group, outer))
        buffers = [*self._made(group, tilings, homes), *self._scratch(group, tilings)]
        homes = homes | {x.name: x.memory for x in buffers}
        made = [x.tensor for x in buffers if x.source == "made"]
        for tensor in (x for x in made if self.outlives(x, whole)):
            if any(x.loop.recomputed for x in tilings):
                raise UserError(f"{tensor} is needed after {self._names(places)}, so they cannot recompute it.")
            for place in uses.writers[tensor]:
                streams[place] = (*streams.get(place, ()), self._export(place, tilings))
        for tensor in dict.fromkeys(x.tensor for x in group.kept if x.tensor not in homes):
            if tensor not in uses.widths or (staged := self.staged(tensor, tilings, places)) is None:
                raise UserError(f"{self._names(places)} cannot keep {tensor} on the chip. Leave it out of their list.")
            buffer, place, stream = staged
            buffers.append(buffer)
            homes[tensor], streams[place] = buffer.memory, (*streams.get(place, ()), stream)
        held = held.copy()
        for buffer in buffers:
            held[buffer.memory] += buffer.bits
        members = tuple(
            self._fusion(x, tilings, whole, homes, held, streams)
            if isinstance(x, Group)
            else Member(x, homes, held, self._work(x, tilings, places), streams.get(x, ()), x in tilings[-1].early)
            for x in group.members
        )
        inner = tuple(x.group if isinstance(x, Fusion) else x.place for x in members)
        kept = tuple(Kept(x.name, x.memory, x.bits) for x in buffers)
        exported = (
            x.tensor for x in buffers if x.source == "made" and (x.tensor not in made or self.outlives(x.tensor, whole))
        )
        return Fusion(Group(inner, kept, group.loop), tilings, tuple(buffers), members, frozenset(exported))

    def outlives(self, tensor: str, places: range) -> bool:
        return self.uses.last(tensor) >= places.stop or tensor in self.uses.network.outputs

    def _tiling(self, group: Group, outer: Tilings) -> Tiling:
        places, loop = group.places, group.loop
        if loop is None:
            raise UserError(
                f"{self._names(places)} are a group within a shared loop, so they need a loop too. Add one."
            )
        (name, extent, inner), last = loop.split, self.layers[places[-1]]
        if len(places) < 2:
            raise UserError(f"{last.name} has no other layer to share {name} with. Take one in, or drop the loop.")
        if name not in last.sizes or last.sizes[name] % (extent * inner):
            sizes = ", ".join(f"{own} {size:,}" for own, size in last.loops)
            raise UserError(
                f"{self._names(places)} cannot share {extent * inner:,} steps of a loop {name}. "
                f"Give a loop of {last.name} and a number that divides it: {sizes}."
            )
        sharing = self.sharing(places[-1], loop.split)
        if sharing.first > places.start:
            raise UserError(f"{self._names(places)} cannot share a loop: {sharing.obstacle}. End the group there.")
        tiling = sharing.tiling(loop)
        if tiling.first > places.start:
            raise UserError(
                f"{self._names(places)} cannot run in tiles of {loop.tile} along {loop.split.loop}: each needs whole "
                f"tiles of its own, and at most {MAX_STEPS:,}. Give a larger tile."
            )
        if not all(self._nests(around, sharing, places) for around in outer):
            raise UserError(f"{self._names(places)} cannot share {loop.split.loop} within their outer loop.")
        return tiling

    def _nests(self, around: Tiling, sharing: Sharing, places: range) -> bool:
        """The inner members must be at the same tile of the outer loop, and hand nothing on to its next step."""
        shares = around.sharing.shares
        between = (around.made[self.layers[x].output.tensor] for x in places[:-1])
        return (
            len({(around.leads[x], around.tiles[x].total) for x in places}) == 1
            and (around.loop.recomputed or all(stripe.length == stripe.pitch for stripe in between))
            and all(is_apart(shares[x].split, sharing.shares[x].split) for x in places)
            and not any(shares[x].sums or shares[x].split.loop == self.layers[x].row for x in places)
        )

    def _made(self, group: Group, tilings: Tilings, homes: dict[str, str]) -> Iterator[Buffer]:
        """A tensor belongs to the innermost group that has all its users among the outermost group's members."""
        uses, places = self.uses, group.places
        inner = [x.places for x in group.members if isinstance(x, Group)]
        for tensor in dict.fromkeys(self.layers[place].output.tensor for place in places[:-1]):
            users = [*uses.writers[tensor], *(x for x in uses.readers[tensor] if x in places)]
            if tensor in homes or any(users[0] in x and users[-1] in x for x in inner):
                continue
            if users[0] < places.start:
                raise UserError(f"{self._names(places)} make only a part of {tensor}. Take in its other writers.")
            stripes = [x.made[tensor] for x in tilings]
            yield self._buffer(tensor, tensor, tilings[-1].sharing.memory, uses.widths[tensor], stripes, "made")

    def _scratch(self, group: Group, tilings: Tilings) -> Iterator[Buffer]:
        sharing = tilings[-1].sharing
        if not sharing.shares[sharing.last].sums:
            return
        width, tensor = self.uses.precision(sharing.last).partial, self.layers[sharing.last].output.tensor
        stripes = [x.written(sharing.last) for x in tilings]
        yield from (self._buffer(scratch(tensor, x), tensor, sharing.memory, width, stripes, "scratch") for x in SUMS)
        if sharing.softmax in group.places:
            width, tensor = self.uses.precision(sharing.softmax).partial, self.layers[sharing.softmax].output.tensor
            stripes = [*(x.made[tensor] for x in tilings[:-1]), tilings[-1].made[tensor]._replace(length=1)]
            for part in STATISTICS:
                yield self._buffer(scratch(tensor, part), tensor, sharing.memory, width, stripes, "scratch")

    def _buffer(
        self, name: str, tensor: str, memory: str, width: int, stripes: Sequence[Stripe | None], source: Source
    ) -> Buffer:
        used = [x for x in stripes if x]
        elements = -(-self.uses.elements[tensor] // math.prod([x.axis.size for x in used]))
        elements *= math.prod([x.capacity for x in used])
        bits = elements * width if source == "scratch" else self.uses.room(tensor, memory, elements)
        return Buffer(name, tensor, memory, width, elements, (*stripes,), source, bits)

    def _work(self, place: int, tilings: Tilings, places: range) -> Work:
        sharing, tiles = tilings[-1].sharing, tuple([x.tiles[place] for x in tilings])
        if not sharing.shares[sharing.last].sums:
            return Work(tiles)
        if sharing.softmax not in places:
            return Work(tiles, Carry.SUMS if place == sharing.last else Carry.NOTHING)
        softmax, band = self.layers[sharing.softmax], None
        if place == sharing.last or self._may_skip(place, tilings[-1], places):
            band = band_of(softmax, tuple(x.tiles[sharing.softmax] for x in tilings))
        if place == sharing.last:
            _, shares = next(self.uses.operands(softmax.output.tensor, range(place, place + 1)))
            return Work(tiles, Carry.RESCALED_SUMS, band, shares)
        return Work(tiles, Carry.STATISTICS if place == sharing.softmax else Carry.NOTHING, band)

    def _may_skip(self, place: int, tiling: Tiling, places: range) -> bool:
        """A tile that the mask hides need not be made, if only the same tile of the softmax would read it."""
        tensor, softmax = self.layers[place].output.tensor, tiling.sharing.softmax
        alone = self.uses.readers[tensor] == [softmax] and not self.outlives(tensor, places)
        return place == softmax or alone

    def _names(self, places: range) -> str:
        return f"The layers {self.layers[places[0]].name} to {self.layers[places[-1]].name}"
