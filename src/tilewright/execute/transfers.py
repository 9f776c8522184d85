"""The transfers across a boundary as lists of addresses, found by going through the points of its tiles.

Periods differ only where a loop runs out or a window meets padding, so a few lists serve them all.
Each strand is enumerated alone, and a transfer is the product of its strands' parts.
"""

import math
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.execute import limits
from tilewright.execute.boundary import Boundary
from tilewright.execute.nest import Digit, Ints, Layout, Nest, Stop, Strand, radices, spread

Mask = NDArray[np.bool_]
NO_WORK, PADDING, REAL = range(3)


class Side(NamedTuple):
    """The elements that pass one end of a transfer, with those that carry no value: padding and unheard copies."""

    elements: int
    busiest: int  # in one instance

    def times(self, other: "Side") -> "Side":
        return Side(self.elements * other.elements, self.busiest * other.busiest)


class Transfer(NamedTuple):
    """One period's moves. Each list has a row of lanes, which are addresses in the parent, and one in the child."""

    reads: Ints  # between the parent and the bus
    writes: Ints  # between the bus and the children
    recalls: Ints  # from the children's last tiles, for a sliding window
    keeps: Ints  # to their new places in the children that held them
    parent: Side
    child: Side
    chain: Side  # the elements that enter or leave each systolic chain
    room: int  # the elements that the fullest child makes room for

    @property
    def lists(self) -> tuple[Ints, ...]:
        return self.reads, self.writes, self.recalls, self.keeps

    def times(self, other: "Transfer") -> "Transfer":
        reads, writes, recalls, keeps = map(_pairs, self.lists, other.lists)
        sides = self.parent.times(other.parent), self.child.times(other.child), self.chain.times(other.chain)
        return Transfer(reads, writes, recalls, keeps, *sides, self.room * other.room)


class Periods(NamedTuple):
    """A strand's part in each period: `kinds` picks one of `parts` for every combination of `digits`."""

    digits: tuple[Digit, ...]
    kinds: Ints
    parts: list[Transfer]


def _pairs(first: Ints, second: Ints) -> Ints:
    return (first[:, :, None] + second[:, None, :]).reshape(len(first), -1)


def periods_of(boundary: Boundary, strand: Strand) -> Periods:
    outer = tuple(sorted(filter(boundary.changes_period, strand.digits), key=lambda digit: digit.position))
    inner = tuple(digit for digit in strand.digits if digit not in outer)
    now = _survey(boundary.nest, strand, outer, inner)
    before, shift = np.zeros_like(now), 0
    if slides := bool(boundary.child.window and outer and outer[0].position == boundary.child.loops):
        before[1:], shift = now[:-1], strand.shift(outer[0])
        before[:: outer[0].size] = NO_WORK
    examples, kinds = _distinct_rows(np.hstack([now, before]))
    points = _Points(boundary, strand, inner, shift)
    parts = [points.transfer(now[row], before[row]) for row in examples]
    if not slides:
        parts = [part._replace(recalls=part.writes, keeps=part.writes) for part in parts]
    return Periods(outer, kinds, parts)


def transfers_of(boundary: Boundary, periods: list[Periods]) -> list[Transfer]:
    """Every combination of the strands' parts, the last strand running fastest."""
    sizes = (sum(max(moves.shape[1] for moves in part.lists) for part in strand.parts) for strand in periods)
    limits.ADDRESSES.enforce(boundary.nest.layer.name, math.prod(sizes))
    transfers = [_single(boundary)]
    for strand in periods:
        transfers = [transfer.times(part) for transfer in transfers for part in strand.parts]
    return transfers


def home_contents(nest: Nest, operand: str, home: Stop) -> tuple[Ints, int]:
    """The addresses in an operand's home over their places in the flat tensor, and the fullest instance's room."""
    layout, pitch = nest.layout(operand, home), 1
    parts, room = [np.zeros((2, 1), np.int64)], 1
    for strand in reversed(nest.strands(operand)):
        points = _survey(nest, strand, (), strand.digits)[0]
        real = points == REAL
        places = (spread(strand.digits, strand.shift) + (strand.index.offset if strand.index else 0)) * pitch
        parts.append(_moves(spread(strand.digits, layout.stride)[real], places[real], by=0))
        room *= _Holder.of(home, strand, strand.digits, 0).room(strand, points != NO_WORK)
        pitch *= strand.index.extent if strand.index else 1
    return reduce(_pairs, reversed(parts)), room


def _single(boundary: Boundary) -> Transfer:
    """The transfer of a tile without strands: one element, or a whole array of them."""
    padded = boundary.padded_axes

    def side(stop: Stop) -> Side:
        return Side(math.prod(padded.values()), math.prod(padded[axis] for axis in padded.keys() & stop.served))

    move = np.zeros((2, 1), np.int64)
    slides = boundary.child.window and any(digit.position == boundary.child.loops for digit in boundary.nest.temporal)
    kept = move if slides else move[:, :0]
    child = side(boundary.child)
    return Transfer(move, move, kept, kept, side(boundary.parent), child, side(boundary.chain), child.busiest)


def _survey(nest: Nest, strand: Strand, outer: tuple[Digit, ...], inner: tuple[Digit, ...]) -> NDArray[np.int8]:
    """What each point is, with a row for each combination of the outer digits and a column for the inner ones."""

    def below(bound: int, weights: dict[Digit, int]) -> Mask:
        rows, columns = (spread(digits, lambda digit: weights.get(digit, 0)) for digits in (outer, inner))
        return columns < (bound - rows)[:, None]

    state = np.full((math.prod(x.size for x in outer), math.prod(x.size for x in inner)), REAL, np.int8)
    if index := strand.index:
        shifts = {digit: strand.shift(digit) for digit in strand.digits}
        state[below(-index.offset, shifts) | ~below(index.extent - index.offset, shifts)] = PADDING
    for loop in strand.loops:
        state[~below(nest.layer.sizes[loop], {x: x.place for x in strand.digits if x.loop == loop})] = NO_WORK
    return state


def _distinct_rows(rows: NDArray[np.int8]) -> tuple[list[int], Ints]:
    """The first row of each kind, and each row's kind."""
    starts = np.append(True, (rows[1:] != rows[:-1]).any(axis=1))
    seen: dict[bytes, tuple[int, int]] = {}
    kinds = [seen.setdefault(rows[row].tobytes(), (len(seen), int(row)))[0] for row in np.flatnonzero(starts)]
    return [row for _, row in seen.values()], np.array(kinds)[np.cumsum(starts) - 1]


def _moves(lanes: Ints, addresses: Ints, by: int) -> Ints:
    """The pairs, once for each distinct value in row `by`."""
    pairs = np.array([lanes, addresses])
    return pairs[:, np.unique(pairs[by], return_index=True)[1]]


class _Holder(NamedTuple):
    """A number for the copy that each point uses: equal where both the instance and the element are."""

    copies: Ints
    pitch: int  # between instances

    @staticmethod
    def of(stop: Stop, strand: Strand, digits: tuple[Digit, ...], margin: int) -> "_Holder":
        elements = spread(digits, strand.shift) + margin
        instances = radices(filter(stop.selects, digits))
        pitch = int(elements.max()) + 1
        return _Holder(spread(digits, lambda digit: instances.get(digit, 0)) * pitch + elements, pitch)

    @property
    def instances(self) -> Ints:
        return self.copies // self.pitch

    def counts(self, chosen: Mask) -> Ints:
        """The distinct elements of the chosen points in each instance."""
        return np.bincount(np.unique(self.copies[chosen]) // self.pitch)

    def room(self, strand: Strand, chosen: Mask) -> int:
        """The most that one instance needs: a tile keeps places for its padding, but never outgrows the tensor."""
        return min(int(self.counts(chosen).max(initial=0)), strand.index.extent if strand.index else 1)


class _Points:
    """The points of one strand in one period, across all instances. A window has moved by `shift` since the last."""

    def __init__(self, boundary: Boundary, strand: Strand, digits: tuple[Digit, ...], shift: int) -> None:
        self.boundary, self.strand, self.digits, self.shift = boundary, strand, digits, shift
        self.lanes = self._addresses(boundary.parent_layout)
        self.addresses = self._addresses(boundary.child_layout)
        stops = boundary.child, boundary.parent, boundary.chain, boundary.audience
        self.holders = {stop: _Holder.of(stop, strand, digits, shift) for stop in dict.fromkeys(stops)}
        # A whole tile is counted as its first unit's part, which `_single` multiplies by the array.
        self.counted = spread(digits, lambda digit: digit.axis in boundary.padded_axes) == 0
        level = boundary.child.level
        self.shares = level is not None and level.memory.window == "neighbours"
        overlaps_shared = boundary.nest.hardware.counting.shares_overlaps or self.shares or boundary.operand == "O"
        self.only_twins = not overlaps_shared and len(strand.loops) > 1
        self.apart = self.only_twins and not boundary.nest.hardware.counting.shares_diagonals
        self.only_twins &= any(map(boundary.child.spans, digits))

    def transfer(self, now: NDArray[np.int8], before: NDArray[np.int8]) -> Transfer:
        child, audience = self.boundary.child, self.boundary.audience
        real, held = now == REAL, before == REAL
        supplier = audience if self.shares else child
        fetched, written = (real & self._lacks(stop, held) for stop in (supplier, child))
        kept = real & ~written
        return Transfer(
            reads=_moves(self.lanes[fetched], self.lanes[fetched], by=0),
            writes=_moves(self.lanes[written], self.addresses[written], by=1),
            recalls=self._recalls(supplier, real, held),
            keeps=_moves(self.lanes[kept], self.addresses[kept], by=1),
            parent=self._side(audience, now, before, self.boundary.parent),
            child=self._side(child, now, before, child),
            chain=self._side(self.boundary.chain, now, before, self.boundary.chain),
            room=self.holders[child].room(self.strand, (now != NO_WORK) & self.counted),
        )

    @cached_property
    def _reached(self) -> int:
        return self.strand.reached(self.boundary.nest.layer.sizes)

    def _addresses(self, layout: Layout) -> Ints:
        return spread(self.digits, layout.stride)

    def _lacks(self, stop: Stop, held: Mask) -> Mask:
        """The points whose element their instance of the stop did not hold in the last period."""
        copies = self.holders[stop].copies
        return ~np.isin(copies, copies[held] - self.shift) if self.shift else np.ones(len(copies), np.bool_)

    def _recalls(self, supplier: Stop, real: Mask, held: Mask) -> Ints:
        if not self.shift:
            return np.zeros((2, 0), np.int64)
        copies = self.holders[supplier].copies
        _, wanted, found = np.intersect1d(copies[real], copies[held] - self.shift, return_indices=True)
        return np.array([self.lanes[real][wanted], self.addresses[held][found]])

    def _side(self, stop: Stop, now: NDArray[np.int8], before: NDArray[np.int8], port: Stop) -> Side:
        """What the instances of `stop` move. Those within one instance of `port` take turns."""
        nest, index = self.boundary.nest, self.strand.index
        pads = nest.hardware.counting.moves_padding and self.boundary.slides_along not in self.strand.loops
        least = PADDING if pads else REAL
        if index is None and any(stop.spans(x) and x.axis not in self.boundary.padded_axes for x in self.digits):
            least = NO_WORK  # a multicast reaches idle instances too
        new = self._lacks(stop if self.shares else self.boundary.child, before >= least)
        chosen = (now >= least) & new & self.counted
        streams = self._streams(stop, now != NO_WORK)
        counts = streams.counts(chosen)
        if index and pads:
            counts = np.minimum(counts, self._reached)
        owners = np.zeros(len(counts), np.int64)
        owners[streams.instances[chosen]] = self.holders[port].instances[chosen]
        return Side(int(counts.sum()), int(np.bincount(owners, counts).max(initial=0)))

    def _streams(self, stop: Stop, working: Mask) -> _Holder:
        """The stop's instances; or, where overlaps are not shared, each set of its children that have the same tile."""
        holder, child = self.holders[stop], self.boundary.child
        if self.apart:
            return self.holders[child]
        if not self.only_twins:
            return holder
        children = self.holders[child].instances
        marks = [holder.instances, spread(self.digits, lambda x: 0 if child.spans(x) else self.strand.shift(x))]
        for loop in self.strand.loops:
            reach = np.zeros(children.max() + 1, np.int64)
            places = {x: x.place for x in self.digits if x.loop == loop and child.spans(x)}
            np.maximum.at(reach, children[working], spread(self.digits, lambda x: places.get(x, 0))[working] + 1)  # noqa: B023
            marks.append(reach[children])
        twins = np.unique(marks, axis=1, return_inverse=True)[1].ravel()
        return _Holder(twins * holder.pitch + holder.copies % holder.pitch, holder.pitch)
