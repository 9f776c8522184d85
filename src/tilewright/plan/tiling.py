"""One shared loop over a run of layers: each member's tiles, and how far each must run ahead of the last.

step        -1   0   1   2         The second layer's tile 0 needs a row of the first's tile 1,
first        0   1   2             so the first leads by one step.
second           0   1   2
"""

from collections.abc import Iterator
from fractions import Fraction
from functools import cache

from tilewright.plan.pieces import scores_of
from tilewright.plan.sharing import Reach, Share, is_aligned, share_of, splits_of, writer_share
from tilewright.plan.tiles import Stripe, Tile
from tilewright.plan.tree import SharedLoop, Split
from tilewright.plan.uses import Uses

MAX_MEMBERS = 32
MAX_STEPS = 2**12


class Known:
    """Facts about single layers that every shared loop through them asks for."""

    def __init__(self, uses: Uses) -> None:
        self.uses = uses
        self.is_aligned = cache(lambda place, name, axis: is_aligned(uses.layers[place].operands[name], axis))
        self.writer_share = cache(lambda place, axis: writer_share(uses.layers[place], axis, Fraction(1)))


class Sharing:
    """A digit of the layer at `last`, followed back through as many layers as can share it.

    `obstacle` says why the layer before `first` cannot. `memory` is where the tensors between them would stay.
    `softmax` is the place of a member whose rows the loop runs along, or -1.
    """

    def __init__(self, known: Known, last: int, split: Split) -> None:
        self.known, self.uses, self.last, self.first, self.split = known, known.uses, last, last + 1, split
        self.shares: dict[int, Share] = {}
        self.memory, self.softmax = "", -1
        self.obstacle = f"a group has at most {MAX_MEMBERS} layers"
        self._tilings: dict[SharedLoop, Tiling] = {}
        self._wanted: dict[tuple[str, range], tuple[Reach, Fraction] | None] = {}
        for place in range(last, max(-1, last - MAX_MEMBERS), -1):
            if isinstance(share := self._share(place), str):
                self.obstacle = share
                break
            self.shares[place], self.first = share, place

    def tiling(self, loop: SharedLoop) -> "Tiling":
        if loop not in self._tilings:
            self._tilings[loop] = Tiling(self, loop)
        return self._tilings[loop]

    def moves(self, tensor: str, places: range) -> bool:
        return any(reach for _, reach in self.reaches(tensor, places))

    def reaches(self, tensor: str, places: range) -> list[tuple[int, Reach | None]]:
        """How each reader of a tensor among some members moves through it; None for one that stays."""
        return [(place, self.shares[place].reaches.get(name)) for place, name in self.uses.operands(tensor, places)]

    def wanted(self, tensor: str, places: range) -> tuple[Reach, Fraction] | None:
        """A reader's reach and the places along the axis for each value of the loop, if all readers agree on those."""
        if (tensor, places) not in self._wanted:
            self._wanted[tensor, places] = self._agreed(tensor, places)
        return self._wanted[tensor, places]

    def _agreed(self, tensor: str, places: range) -> tuple[Reach, Fraction] | None:
        found = {}
        for place, name in self.uses.operands(tensor, places):
            reach = self.shares[place].reaches.get(name)
            if reach is None or not self.known.is_aligned(place, name, reach.axis):
                return None
            found[reach.axis, reach.scale * self.shares[place].rate] = reach
        return next(((reach, rate) for (_, rate), reach in found.items()), None) if len(found) == 1 else None

    def _share(self, place: int) -> Share | str:
        uses, layer = self.uses, self.uses.layers[place]
        tensor = layer.writes[0].tensor
        if layer.opaque or layer.repeats > 1:
            return f"{layer.name} ({layer.op}) needs all of {layer.reads[0].tensor} at once"
        if place == self.last:
            share = share_of(layer, self.split, Fraction(1))
            if share is None or layer.row == self.split.loop or (share.sums and layer.windows("O")):
                return f"{layer.name} cannot be cut into tiles along {self.split.loop}"
            return share
        later = range(place + 1, self.last + 1)
        readers = list(uses.operands(tensor, later))
        if tensor in uses.bound or tensor in uses.untiled or not readers or uses.writers[tensor][-1] >= self.last:
            return f"{tensor} has to be whole in the outermost memory" if readers else f"no later member reads {tensor}"
        usable = {uses.staging(*user) for user in [(place, "O"), *readers]}
        if len((usable | {self.memory}) - {""}) > 1 or "" in usable:
            return f"no memory on the chip holds {tensor} both for {layer.name} and for its readers"
        wanted = self.wanted(tensor, later)
        share = wanted and self.known.writer_share(place, wanted[0].axis)
        if not wanted or not share or not self.known.is_aligned(place, "O", wanted[0].axis):
            return f"a tile of {uses.layers[self.last].name} along {self.split.loop} needs more than a tile of {tensor}"
        if share.split.loop == layer.row:
            if not self._runs_softmax(place, share):
                return f"{layer.name} ({layer.op}) needs whole rows of {layer.operands['I'].tensor}"
            self.softmax = place
        self.memory = usable.pop()
        return share._replace(rate=share.rate * wanted[1])

    def _runs_softmax(self, place: int, share: Share) -> bool:
        """Its result is not yet divided by the total, so only a product that sums along the row may read it."""
        uses, layer, after = self.uses, self.uses.layers[place], self.uses.layers[self.last]
        readers = list(uses.operands(layer.output.tensor, range(len(uses.layers))))
        if scores_of(layer) is None or layer.output.tensor in uses.network.outputs or len(readers) != 1:
            return False
        (reader, name), whole = readers[0], layer.sizes[layer.row]
        summed = (
            {loop for loop in after.operands[name].loops if loop not in after.output.loops}
            if reader == self.last
            else None
        )
        return (
            summed == {self.split.loop}
            and after.is_product
            and after.reduce == "sum"
            and share.split.extent == whole == after.sizes[self.split.loop]
            and not after.windows(after.windowed)
        )


def splits_at(uses: Uses, last: int) -> Iterator[Split]:
    """The digits of a layer's loops."""
    layer, tensors = uses.layers[last], uses.network.tensors
    shapes = {name: tensors[x.tensor].shape if x.tensor in tensors else () for name, x in layer.operands.items()}
    return iter(()) if layer.opaque else splits_of(layer, dict(shapes))


class Tiling:
    """The members from `first` on have whole tiles. A member's tile `k` runs in step `k - lead`."""

    def __init__(self, sharing: Sharing, loop: SharedLoop) -> None:
        self.sharing, self.loop, self.first = sharing, loop, sharing.last + 1
        self.early: set[int] = set()  # products that are a step ahead of the vector unit that reads them
        self.tiles: dict[int, Tile] = {}
        self.leads: dict[int, int] = {}
        self.made: dict[str, Stripe] = {}  # the tensors that members write for each other
        for place, share in sharing.shares.items():
            size, rest = divmod(loop.tile * share.rate.numerator, share.rate.denominator)
            if rest or share.split.extent > size * MAX_STEPS or not self._add(place, share, size):
                break
            self.first = place

    def steps(self, places: range) -> range:
        return range(-max(self.leads[x] for x in places), max(self.tiles[x].total - self.leads[x] for x in places))

    def read(self, tensor: str, places: range) -> Stripe | None:
        """What some members need of a tensor in a step; None unless they all move through it together."""
        if (wanted := self.sharing.wanted(tensor, places)) is None:
            return None
        needs = [reach.of(self._first_values(place)) for place, reach in self.sharing.reaches(tensor, places) if reach]
        start, stop = min(x.start for x in needs), max(x.stop for x in needs)
        return Stripe(wanted[0].axis, int(wanted[1] * self.loop.tile), start, stop - start)

    def written(self, place: int) -> Stripe | None:
        """What a member writes in a step; None if it sums along the loop."""
        if (reach := self.sharing.shares[place].reaches.get("O")) is None:
            return None
        made = reach.of(self._first_values(place))
        return Stripe(reach.axis, reach.scale * self.tiles[place].size, made.start, len(made))

    def _feeds_vector_unit(self, place: int) -> bool:
        uses = self.sharing.uses
        readers = uses.readers[uses.layers[place].output.tensor]
        return not uses.unit(place) and any(uses.unit(x) for x in readers if x <= self.sharing.last)

    def _first_values(self, place: int) -> range:
        tile, lead = self.tiles[place], self.leads[place]
        return range(lead * tile.size - tile.before, (lead + 1) * tile.size + tile.after)

    def _add(self, place: int, share: Share, size: int) -> bool:
        last, tensor = self.sharing.last, self.sharing.uses.layers[place].output.tensor
        tile, lead = Tile(share.split, size, -(-share.split.extent // size)), 0
        if place < last:
            need = self.read(tensor, range(place + 1, last + 1))
            assert need is not None
            scale, stop = share.reaches["O"].scale, need.start + need.length
            if self.loop.recomputed:
                before, after = max(0, -(need.start // scale)), max(0, -((need.pitch - stop) // scale))
                tile = Tile(share.split, size, self.tiles[last].total, before, after)
                if not tile.values(tile.total - 1):
                    return False
                stripe = need._replace(start=-before * scale, length=need.pitch + (before + after) * scale)
            else:
                lead = max(0, -(-stop // need.pitch) - 1)
                if self.loop.overlapped and self._feeds_vector_unit(place):
                    self.early.add(place)
                    lead += 1
                start = min(need.start, lead * need.pitch)
                stripe = need._replace(start=start, length=(lead + 1) * need.pitch - start)
            if self.made.setdefault(tensor, stripe) != stripe:
                return False
        self.tiles[place], self.leads[place] = tile, lead
        return True
