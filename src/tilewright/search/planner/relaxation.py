"""A lower bound for any way to run some layers: each as if its activations were on a chip with unlimited room, and
the traffic off the chip in closed form."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple, cast

from tilewright.mapping import Constraints
from tilewright.plan.pieces import scores_of
from tilewright.plan.pricing import Pricer
from tilewright.search.planner.leaves import Ask, Homes, Leaves
from tilewright.search.planner.staging import Traffic
from tilewright.search.planner.weighting import ENERGY, Weighting
from tilewright.workload import Expr

Shares = list[tuple[Ask, float]]


class Relaxation:
    """Each member's search, with its share of the layer. `vector` work may run beside the `early` products."""

    def __init__(self) -> None:
        self.early, self.vector, self.others = Shares(), Shares(), Shares()
        self.energy_pj = self.port_cycles = self.saved_cycles = 0.0
        self._known: tuple[Weighting, float] | None = None

    def bound(self, weighting: Weighting) -> float:
        if self._known is None or self._known[0] != weighting:
            self._known = weighting, self._bound(weighting)
        return self._known[1]

    def renew(self) -> None:
        """After its members' searches have proven more."""
        self._known = None

    def _bound(self, weighting: Weighting) -> float:
        kinds = (self.early, self.vector, self.others)
        early, vector, others = (_least(members, weighting.share) for members in kinds)
        early_pj, vector_pj, others_pj = (_least(members, ENERGY) * weighting.of_energy for members in kinds)
        working = others + max(early + vector_pj, early_pj + vector) - weighting.of_cycles * self.saved_cycles
        waiting = early_pj + vector_pj + others_pj + weighting.of_cycles * self.port_cycles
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
        self._roomy: dict[tuple[int, Homes, bool], _Roomy] = {}

    def asks(self) -> list[Ask]:
        every = ((place, False) for place in range(len(self.uses.layers)))
        running = ((place, True) for place, layer in enumerate(self.uses.layers) if layer.row and scores_of(layer))
        return [self._member(place, {}, is_running).ask for place, is_running in (*every, *running)]

    def of(
        self,
        shares: dict[int, float],
        traffic: Traffic,
        resident: dict[str, str],
        running: Collection[int] = (),
        may_overlap: bool = True,
        apart: dict[int, Ask] | None = None,
    ) -> Relaxation:
        """`running` are the softmaxes that may be computed a part of each row at a time.

        A member in `apart` is bounded by its search alone instead, less what fusing could spare it.
        """
        apart = apart or {}
        relaxation, uses, ports = Relaxation(), self.uses, defaultdict[tuple[str, str], float](float)
        members = {place: self._member(place, resident, place in running) for place in shares}
        for place, share in shares.items():
            readers = (x for x in uses.readers[uses.layers[place].output.tensor] if x in shares)
            is_early = may_overlap and any(map(uses.unit, readers))
            kind = relaxation.vector if uses.unit(place) else relaxation.early if is_early else relaxation.others
            kind.append((apart.get(place) or members[place].ask, min(share, 1.0)))
        relaxation.saved_cycles = uses.hardware.startup_cycles * (len(shares) - 1)
        for (place, operand), elements in traffic.items():
            channel, layer = self.pricer.channel(place, operand), uses.layers[place]
            elements = int(elements * min(shares[place], 1.0)) if operand != "O" and shares[place] < 1 else elements
            ports[channel.far[:2]] += channel.far.cycles(elements)
            if place in apart:
                continue
            if operand not in members[place].homes:
                elements = max(0, elements - layer.elements(operand) * layer.repeats)
            relaxation.energy_pj += channel.least_added_pj(elements)
        for place in apart:
            self._spare(relaxation, place, traffic, resident)
        relaxation.port_cycles = max(ports.values(), default=0.0)
        return relaxation

    def cramped(self, places: range, resident: dict[str, str]) -> dict[int, Ask]:
        """The products that are too large for the chip, each with its search alone in all of the room.

        Copying a fused member's tiles out and in would make it a mapping of the layer alone. So it cannot be much
        cheaper than the best of those, unless it shares what it fetches with another member.
        """
        uses, asks, fetched = self.uses, {}, set[str]()
        made = {uses.layers[place].output.tensor for place in places}
        for place in places:
            layer, memory = uses.layers[place], uses.staging(place, "O")
            own = {x.tensor for x in layer.inputs} - made - resident.keys()
            size = (memory and uses.hardware.memory(memory).size_bits) or math.inf
            is_plain = layer.is_product and not layer.windows(layer.windowed) and own.isdisjoint(fetched)
            if is_plain and any(uses.bits(tensor) > size for tensor in own):
                homes = tuple(
                    sorted((name, resident[x.tensor]) for name, x in layer.operands.items() if x.tensor in resident)
                )
                asks[place] = Ask(self.leaves.family(layer, self.constraints[place], homes), ())
            fetched |= own
        return asks

    def _spare(self, relaxation: Relaxation, place: int, traffic: Traffic, resident: dict[str, str]) -> None:
        """A member saves the copies of what stays within its group, and may hide the time of any activation's."""
        layer = self.uses.layers[place]
        for name, operand in layer.operands.items():
            if operand.tensor not in resident and not self.uses.is_constant(operand.tensor):
                channel, elements = self.pricer.channel(place, name), layer.elements(name)
                relaxation.saved_cycles += channel.cycles(elements)
                relaxation.energy_pj -= channel.energy_pj(elements) * ((place, name) not in traffic)

    def _member(self, place: int, resident: dict[str, str], is_running: bool) -> _Roomy:
        uses, layer = self.uses, self.uses.layers[place]
        movable = (name for name in layer.operands if (place, name) in self.movable)
        homes = {name: resident.get(layer.operands[name].tensor) or uses.memories(place, name)[-1] for name in movable}
        key = (place, tuple(sorted(homes.items())), is_running)
        if key not in self._roomy:
            if is_running:  # the division is left to the next layer, which has fewer results
                layer = replace(layer, body=cast(Expr, layer.body.arguments[1]))
            family = self.leaves.family(layer, self.constraints[place], key[1])
            self._roomy[key] = _Roomy(Ask(family, None if homes else ()), homes)
        return self._roomy[key]


def _least(members: Shares, share: float) -> float:
    return sum([part * family.bound(reserved, share) for (family, reserved), part in members])
