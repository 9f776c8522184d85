"""What the mapper has found and proven so far, shared by all the edges that a layer or a tile is part of."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from tilewright.errors import UserError
from tilewright.hardware import Hardware
from tilewright.mapping import Constraints, Residence, alike, placed
from tilewright.plan import Leaf
from tilewright.plan.jobs import spare_room
from tilewright.search.network import Solved
from tilewright.search.planner.weighting import ENERGY, TIME, Weighting, interpolated
from tilewright.search.request import Objective, Request
from tilewright.workload import Layer

Homes = tuple[tuple[str, str], ...]
Reserved = tuple[tuple[str, int], ...]
Solve = Callable[[Sequence[Request], Weighting], Sequence[Solved | UserError]]


class Answer(NamedTuple):
    """`reserved` is None for a search in unlimited room. `spare` is the room that the leaf leaves in each memory."""

    reserved: Reserved | None
    weighting: Weighting | None  # None for a leaf that comes with no proof
    bound: float
    leaf: Leaf | None
    spare: dict[str, float]

    def had_room_of(self, reserved: Reserved | None) -> bool:
        if not self.reserved or reserved is None:
            return self.reserved is None or reserved is not None
        taken = dict(reserved)
        return all(bits <= taken.get(memory, 0) for memory, bits in self.reserved)

    def settles(self, weighting: Weighting) -> bool:
        own = self.weighting
        return own is not None and own.share == weighting.share and own.effort >= weighting.effort

    def fits(self, reserved: Reserved) -> bool:
        return (
            self.leaf is not None
            and min(self.spare.values()) >= 0
            and all(bits <= self.spare[x] for x, bits in reserved)
        )


class Family:
    """A layer with given homes, in any room and for any weighting. Less room never makes it cheaper."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.answers: list[Answer] = []
        self.error: UserError | None = None
        self._bounds: dict[tuple[Reserved | None, float], float] = {}

    def bound(self, reserved: Reserved | None, share: float) -> float:
        if (reserved, share) not in self._bounds:
            known: dict[float, float] = {}
            for answer in self.answers:
                if answer.weighting and answer.had_room_of(reserved):
                    known[answer.weighting.share] = max(answer.bound, known.get(answer.weighting.share, 0.0))
            self._bounds[reserved, share] = math.inf if math.inf in known.values() else interpolated(known, share)
        return self._bounds[reserved, share]

    def best(self, reserved: Reserved, weighting: Weighting) -> Leaf | None:
        leaves = (answer.leaf for answer in self.answers if answer.leaf and answer.fits(reserved))
        return min(leaves, key=lambda x: weighting.value(x.cost.energy_pj, x.cost.cycles), default=None)

    def is_searched(self, reserved: Reserved | None, weighting: Weighting) -> bool:
        """Whether another search could not do better."""
        return any(
            answer.leaf is None
            or (answer.settles(weighting) and (answer.reserved == reserved or answer.fits(reserved or ())))
            for answer in self.answers
            if answer.had_room_of(reserved)
        )

    def add(self, answer: Answer) -> None:
        self.answers.append(answer)
        self._bounds.clear()


class Ask(NamedTuple):
    family: Family
    reserved: Reserved | None


class Leaves:
    def __init__(self, hardware: Hardware, even: bool, solve: Solve, tolerance: Callable[[Weighting], float]) -> None:
        self.hardware, self.even, self._solve, self._tolerance = hardware, even, solve, tolerance
        self._families: dict[tuple[Layer, Constraints, Homes], Family] = {}
        self._unlimited = cache(self._without_limits)

    def family(self, layer: Layer, constraints: Constraints, homes: Homes) -> Family:
        key = (alike(layer, self.hardware), constraints, homes)
        if key not in self._families:
            request = Request(layer, self.hardware, Objective.ENERGY, constraints, self.even, Residence(homes))
            self._families[key] = Family(request)
        return self._families[key]

    def learn(self, asks: Iterable[Ask], weighting: Weighting) -> None:
        distinct = list(dict.fromkeys(asks))
        answers = self._solve([self._request(ask, weighting) for ask in distinct], weighting) if distinct else ()
        unit = weighting.of_energy or weighting.of_cycles
        for (family, reserved), solved in zip(distinct, answers, strict=True):
            if isinstance(solved, UserError):
                family.error = solved
                family.add(Answer(reserved, weighting, math.inf, None, {}))
            else:
                finished = (
                    weighting._replace(effort=math.inf)
                    if (solved.leaf.gap or 0) <= self._tolerance(weighting)
                    else weighting
                )
                self.offer(Ask(family, reserved), solved.leaf, finished, unit * solved.lower_bound)

    def offer(self, ask: Ask, leaf: Leaf, weighting: Weighting | None = None, bound: float = 0.0) -> None:
        layer, unit = ask.family.request.layer, leaf.mapping.unit
        spare = spare_room(layer, self.hardware, unit, leaf.cost)
        if (
            layer.row
            and ask.reserved is None
            and placed(layer, self.hardware, unit)[0] != placed(layer, self._unlimited(), unit)[0]
        ):
            spare = dict.fromkeys(spare, -1)  # its rows fit only in unlimited room
        ask.family.add(Answer(ask.reserved, weighting, bound, leaf, spare))

    def _request(self, ask: Ask, weighting: Weighting) -> Request:
        request, share = ask.family.request, weighting.share
        return replace(
            request,
            hardware=self.hardware if ask.reserved is not None else self._unlimited(),
            objective=Objective.LATENCY if share == TIME else Objective.ENERGY,
            exchange=weighting.of_cycles / weighting.of_energy if ENERGY < share < TIME else None,
            residence=Residence(request.residence.homes, ask.reserved or ()),
        )

    def _without_limits(self) -> Hardware:
        """The memories next to the outermost ones, where tensors stay between layers, hold any amount."""
        hardware = self.hardware
        shared = {x.name for operand in "IO" for x in hardware.levels(operand)[-2:] if hardware.instances(x) == 1}
        memories = (replace(x, size_bits=None) if x.name in shared else x for x in hardware.memories)
        return replace(hardware, memories=tuple(memories))
