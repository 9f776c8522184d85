"""The plan, a tree: groups of layers that keep tensors on the chip, and at each leaf a layer's mapping.

Layer by layer is groups of one. Residency is a group without a shared loop, whose tensors stay whole. Under a shared
loop the members run tile by tile, and only a few tiles of the tensors between them exist at a time.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tilewright.cost import Cost
from tilewright.hardware import Hardware
from tilewright.mapping import Mapping, Rules
from tilewright.workload import Layer, Network


class Leaf(NamedTuple):
    """A layer's mapping, and its share of the plan's cost. Under a shared loop it is that of a full `tile`.

    `parts` has the mappings of the steps that a tile takes beside its own work, such as adding to the sums so far.
    """

    layer: Layer
    mapping: Mapping
    cost: Cost
    gap: float | None = None
    priced: int = 0
    tile: Layer | None = None
    parts: tuple[tuple[str, Mapping], ...] = ()

    @property
    def mapped(self) -> Layer:
        """The layer that the mapping is of."""
        return self.tile or self.layer


class Split(NamedTuple):
    """A digit of a loop: it has `extent` values, each of which covers `inner` adjacent iterations."""

    loop: str
    extent: int
    inner: int = 1


class SharedLoop(NamedTuple):
    """A step takes `tile` values of a digit of the last member. The other members make what that needs.

    Where windows overlap, the overlap waits in a line buffer unless it is `recomputed`. An `overlapped` loop
    has second buffers, so that transfers and vector work run beside the array.
    """

    split: Split
    tile: int
    recomputed: bool = False
    overlapped: bool = False


class Kept(NamedTuple):
    """A tensor that a group keeps in a memory on the chip, and the room that it takes there."""

    tensor: str
    memory: str
    bits: int = 0


class Group(NamedTuple):
    """Members that run in turn. Each is a layer's place in the network, or a group."""

    members: tuple[int | Group, ...]
    kept: tuple[Kept, ...] = ()
    loop: SharedLoop | None = None

    @property
    def places(self) -> range:
        first, last = self.members[0], self.members[-1]
        while isinstance(first, Group):
            first = first.members[0]
        while isinstance(last, Group):
            last = last.members[-1]
        return range(first, last + 1)

    def nested(self) -> Iterator[Group]:
        """This group and all within it, each before its members."""
        yield self
        for member in self.members:
            if isinstance(member, Group):
                yield from member.nested()

    def fused(self) -> Iterator[Group]:
        """The outermost groups that have a shared loop."""
        if self.loop:
            yield self
        else:
            yield from (inner for member in self.members if isinstance(member, Group) for inner in member.fused())


@dataclass(frozen=True)
class Plan:
    """`layers` has a leaf for each layer of the network, and their costs add up to the plan's.

    `groups` are in order, and a layer in none runs alone. `gap` is the proven distance from the optimum, if any.
    """

    network: Network
    hardware: Hardware
    layers: tuple[Leaf, ...]
    groups: tuple[Group, ...] = ()
    overlaps: bool = False  # weights are fetched ahead; layer by layer, each waits for the last to end
    gap: float | None = None
    search_seconds: float = 0.0
    search_work: int = 0  # across layers, in roughly nanoseconds that are the same on every machine
    rules: Rules | None = field(default=None, compare=False, repr=False)  # under which it was searched

    @staticmethod
    def layerwise(network: Network, hardware: Hardware, layers: Sequence[Leaf], search_seconds: float = 0.0) -> Plan:
        """Each layer has an objective of its own, so the gap is the widest of theirs."""
        gaps = [layer.gap for layer in layers if layer.gap is not None]
        gap = max(gaps, default=0.0) if len(gaps) == len(layers) else None
        return Plan(network, hardware, tuple(layers), gap=gap, search_seconds=search_seconds)

    @property
    def macs(self) -> int:
        return sum(layer.cost.macs for layer in self.layers)

    @property
    def energy_pj(self) -> float:
        return sum(layer.cost.energy_pj for layer in self.layers)

    @property
    def cycles(self) -> int:
        return sum(layer.cost.cycles for layer in self.layers)

    @cached_property
    def offchip_bits(self) -> float:
        return sum(map(self.offchip_bits_of, self.layers))

    def offchip_bits_of(self, leaf: Leaf) -> float:
        """Read and written in the outermost memories."""
        outermost = {self.hardware.levels(x)[-1].name for x in "WIO"}
        moved = (level.moved_bits for level in leaf.cost.levels if level.memory in outermost)
        return sum(moved) + leaf.cost.parameter_bits

    def accesses(self) -> dict[str, int]:
        """The elements read and written in each memory."""
        counts = Counter({memory.name: 0 for memory in self.hardware.memories})
        for level in (level for layer in self.layers for level in layer.cost.levels):
            counts[level.memory] += sum(level.accesses)
        return dict(counts)
