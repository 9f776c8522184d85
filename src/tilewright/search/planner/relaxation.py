"""A lower bound for any way to run some layers: each as if its activations were on a chip with unlimited room, and
the traffic off the chip in closed form."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from tilewright.mapping import Constraints
from tilewright.plan.pricing import Pricer
from tilewright.search.planner.candidates import Traffic
from tilewright.search.planner.leaves import Ask, Homes, Leaves
from tilewright.search.planner.weighting import ENERGY, Weighting


class Relaxation:
    """`array` and `vector` have each member's search with its share of the layer. The two may run side by side."""

    def __init__(self) -> None:
        self.array: list[tuple[Ask, float]] = []
        self.vector: list[tuple[Ask, float]] = []
        self.energy_pj = self.port_cycles = self.saved_cycles = 0.0
        self._known: tuple[float, float] | None = None

    def bound(self, weighting: Weighting) -> float:
        if self._known is None or self._known[0] != weighting.share:
            self._known = weighting.share, self._bound(weighting)
        return self._known[1]

    def _bound(self, weighting: Weighting) -> float:
        array, vector = (_least(members, weighting.share) for members in (self.array, self.vector))
        array_pj, vector_pj = (_least(members, ENERGY) * weighting.of_energy for members in (self.array, self.vector))
        working = max(array + vector_pj, array_pj + vector) - weighting.of_cycles * self.saved_cycles
        waiting = array_pj + vector_pj + weighting.of_cycles * self.port_cycles
        return max(working, waiting) + weighting.of_energy * self.energy_pj


class _Roomy(NamedTuple):
    ask: Ask
    homes: dict[str, str]


class Relaxer:
    """`movable` are the operands that some edge has on the chip, as (place, operand)."""

    def __init__(
        self, leaves: Leaves, pricer: Pricer, constraints: list[Constraints], movable: Collection[tuple[int, str]]
    ) -> None:
        self.leaves, self.pricer, self.uses = leaves, pricer, pricer.uses
        self.constraints, self.movable = constraints, movable
        self._roomy: dict[tuple[int, Homes], _Roomy] = {}

    def asks(self) -> list[Ask]:
        return [self._member(place, {}).ask for place in range(len(self.uses.layers))]

    def of(self, shares: dict[int, float], traffic: Traffic, resident: dict[str, str]) -> Relaxation:
        relaxation, uses, ports = Relaxation(), self.uses, Counter[tuple[str, str]]()
        members = {place: self._member(place, resident) for place in shares}
        beside = any(uses.unit(x) for x in shares) and any(not uses.unit(x) for x in list(shares)[:-1])
        for place, share in shares.items():
            (relaxation.vector if beside and uses.unit(place) else relaxation.array).append(
                (members[place].ask, min(share, 1.0))
            )
        relaxation.saved_cycles = uses.hardware.startup_cycles * (len(shares) - 1)
        for (place, operand), elements in traffic.items():
            channel, layer = self.pricer.channel(place, operand), uses.layers[place]
            elements = int(elements * min(shares[place], 1.0)) if operand != "O" and shares[place] < 1 else elements
            ports[channel.far[:2]] += channel.far.cycles(elements)  # type: ignore[assignment]
            if operand not in members[place].homes:
                elements = max(0, elements - layer.elements(operand) * layer.repeats)
            relaxation.energy_pj += channel.least_added_pj(elements)
        relaxation.port_cycles = max(ports.values(), default=0.0)
        return relaxation

    def _member(self, place: int, resident: dict[str, str]) -> _Roomy:
        uses, layer = self.uses, self.uses.layers[place]
        movable = (name for name in layer.operands if (place, name) in self.movable)
        homes = {name: resident.get(layer.operands[name].tensor) or uses.memories(place, name)[-1] for name in movable}
        key = (place, tuple(sorted(homes.items())))
        if key not in self._roomy:
            family = self.leaves.family(layer, self.constraints[place], key[1])
            self._roomy[key] = _Roomy(Ask(family, None if homes else ()), homes)
        return self._roomy[key]


def _least(members: list[tuple[Ask, float]], share: float) -> float:
    return sum([part * family.bound(reserved, share) for (family, reserved), part in members])
