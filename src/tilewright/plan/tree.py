"""The plan, a tree: groups of layers that keep tensors on the chip, and at each leaf a layer's mapping."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tilewright.cost import Cost
from tilewright.hardware import Hardware
from tilewright.mapping import Mapping
from tilewright.workload import Layer, Network


class Leaf(NamedTuple):
    """A layer's mapping, and its share of the plan's cost."""

    layer: Layer
    mapping: Mapping
    cost: Cost
    gap: float | None = None
    priced: int = 0


class Kept(NamedTuple):
    """A tensor that a group keeps in a memory on the chip, and the room that it takes there."""

    tensor: str
    memory: str
    bits: int


class Group(NamedTuple):
    """Members that run in turn. Each is a layer's place in the network, or a group."""

    members: tuple[int | Group, ...]
    kept: tuple[Kept, ...] = ()


@dataclass(frozen=True)
class Plan:
    """`layers` has a leaf for each layer of the network, and their costs add up to the plan's."""

    network: Network
    hardware: Hardware
    layers: tuple[Leaf, ...]
    search_seconds: float = 0.0
    overlaps: bool = False  # weights are fetched ahead; layer by layer, each waits for the last to end

    @property
    def macs(self) -> int:
        return sum(layer.cost.macs for layer in self.layers)

    @property
    def energy_pj(self) -> float:
        return sum(layer.cost.energy_pj for layer in self.layers)

    @property
    def cycles(self) -> int:
        return sum(layer.cost.cycles for layer in self.layers)
