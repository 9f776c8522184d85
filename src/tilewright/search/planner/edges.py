"""The edges of the search: a layer alone or a fused span, each with a lower bound that rises as it is looked into."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from tilewright.errors import UserError
from tilewright.mapping import Constraints, PinnedGroup
from tilewright.plan import Group, Leaf
from tilewright.plan.fusion import Fusion, Member
from tilewright.plan.jobs import Job
from tilewright.plan.pieces import OWN, least_live_share, scores_of
from tilewright.plan.pricing import Pricer
from tilewright.search.planner.candidates import MAX_NESTED_MEMBERS, Candidates
from tilewright.search.planner.leaves import Ask, Family, Leaves
from tilewright.search.planner.relaxation import Relaxation, Relaxer
from tilewright.search.planner.spans import FEW_LAYERS, Span, Spans
from tilewright.search.planner.staging import BareFusions, Candidate, bits_of, compulsory
from tilewright.search.planner.weighting import Weighting, interpolated


class Outcome(NamedTuple):
    """A way to run an edge."""

    leaves: tuple[Leaf, ...]
    energy_pj: float
    cycles: int
    group: Group | None = None

    @staticmethod
    def of(leaves: list[Leaf], group: Group | None = None) -> "Outcome":
        return Outcome(tuple(leaves), sum(x.cost.energy_pj for x in leaves), sum(x.cost.cycles for x in leaves), group)


class Standing(NamedTuple):
    """Once `searched`, nothing more can be learnt for this weighting."""

    bound: float
    best: Outcome | None
    searched: bool


class Edge(Protocol):
    def standing(self, weighting: Weighting) -> Standing: ...

    def refine(self, weighting: Weighting) -> list[Ask]:
        """Take one step toward the edge's best outcome, or name the searches that the step needs first."""


class Workshop(NamedTuple):
    """What all edges of a network share."""

    leaves: Leaves
    pricer: Pricer
    bare: BareFusions
    relaxer: Relaxer
    constraints: list[Constraints]
    finder: Spans
    apart_bits: list[float]  # what each layer moves off the chip when it runs alone

    @property
    def work(self) -> int:
        """Spent in Python so far, in roughly nanoseconds."""
        return 70_000 * self.bare.count + 700_000 * self.pricer.work


class Alone:
    """A layer with some homes on the chip, in the room that other tensors leave."""

    def __init__(self, shop: Workshop, place: int, job: Job, resident: dict[str, str]) -> None:
        self.residence, self.reserved = job.residence, job.residence.reserved_bits
        self.family = shop.leaves.family(job.layer, shop.constraints[place], job.residence.homes)
        traffic = compulsory(shop.bare.fuser, range(place, place + 1), resident)
        self.relaxation = shop.relaxer.of({place: 1.0}, traffic, resident)

    def standing(self, weighting: Weighting) -> Standing:
        bound = max(self.family.bound(self.reserved, weighting.share), self.relaxation.bound(weighting))
        leaf = self.family.best(self.reserved, weighting)
        return Standing(bound, leaf and Outcome.of([leaf]), self.family.is_searched(self.reserved, weighting))

    def refine(self, weighting: Weighting) -> list[Ask]:
        searched = self.family.is_searched(self.reserved, weighting)
        return [] if searched else [Ask(self.family, self.reserved)]


class Fused:
    """A span under shared loops. Its candidates are listed once it lies on the best path, and mapped one by one."""

    def __init__(
        self, shop: Workshop, span: Span, resident: dict[str, str], held: Counter[str], pin: PinnedGroup | None
    ) -> None:
        self.shop, self.span, self.resident, self.held, self.pin = shop, span, resident, held, pin
        layers, places = shop.bare.fuser.layers, span.places
        shares = dict.fromkeys(places, 1.0)
        for place in (x for x in places[:-1] if layers[x].mask):
            shares |= dict.fromkeys({max(place - 1, places.start), place, place + 1}, least_live_share(layers[place]))
        traffic = compulsory(shop.bare.fuser, places, resident)
        running = [x for x in places[:-1] if scores_of(layers[x])]
        self.cramped = shop.relaxer.cramped(places, resident) if not running else {}
        self.in_room = shop.relaxer.of(shares, traffic, resident, apart=self.cramped) if self.cramped else None
        reread = shop.finder.reread_bits(span, held, nests=len(places) <= MAX_NESTED_MEMBERS or pin is not None)
        unlimited = pin or len(layers) <= FEW_LAYERS or any(layers[x].mask for x in places)
        self.limit = math.inf if unlimited else sum(shop.apart_bits[x] for x in places)
        self.attempts: list[_Attempt] | None = None
        if not pin and reread + bits_of(shop.pricer.uses, traffic) >= self.limit:
            self.attempts = []
        elif 0 < reread < math.inf:
            key = max(
                (x for x in traffic if shop.pricer.uses.is_constant(layers[x[0]].operands[x[1]].tensor)),
                key=traffic.__getitem__,
            )
            traffic[key] += int(reread) // shop.pricer.uses.precision(key[0]).of(key[1])
        self.relaxation = shop.relaxer.of(shares, traffic, resident, running)
        self._renewed: set[Weighting] = set()
        self.outcomes: list[Outcome] = []
        self.error: UserError | None = None

    def standing(self, weighting: Weighting) -> Standing:
        best = min(self.outcomes, key=lambda x: weighting.value(x.energy_pj, x.cycles), default=None)
        value, floor = weighting.value(best.energy_pj, best.cycles) if best else math.inf, self._floor(weighting)
        if self.attempts is None:
            return Standing(floor, best, False)
        open_bound = max(floor, min((attempt.bound(weighting) for attempt in self._open(weighting)), default=math.inf))
        mapped = (x.mapped[weighting.share] for x in self.attempts if weighting.share in x.mapped)
        return Standing(min([open_bound, *mapped]), best, open_bound >= value)

    def refine(self, weighting: Weighting) -> list[Ask]:
        if self.cramped and weighting not in self._renewed:
            if asks := [x for x in self.cramped.values() if not x.family.is_searched((), weighting)]:
                return asks
            self._renewed.add(weighting)
            return []
        if self.attempts is None:
            candidates = Candidates(self.shop.bare, self.span.places, self.resident, self.held, self.limit).all(
                self.pin
            )
            self.attempts = [
                _Attempt(x, self.shop.relaxer.of(x.shares, x.traffic, self.resident, x.running, x.overlaps))
                for x in candidates
            ]
            return []
        attempt = min(self._open(weighting), key=lambda x: x.bound(weighting), default=None)
        return self._map(attempt, weighting) if attempt else []

    def _floor(self, weighting: Weighting) -> float:
        if self.in_room:
            self.in_room.renew()
        return max(self.relaxation.bound(weighting), self.in_room.bound(weighting) if self.in_room else 0.0)

    def _open(self, weighting: Weighting) -> Iterator["_Attempt"]:
        return (x for x in self.attempts or () if weighting.share not in x.mapped and not x.failed)

    def _map(self, attempt: "_Attempt", weighting: Weighting) -> list[Ask]:
        shop, share = self.shop, weighting.share
        fusion, jobs, asks = attempt.worked_out or self._work_out(attempt.candidate.group)
        attempt.worked_out = fusion, jobs, asks
        every = [ask for own in asks for ask in own.values()]
        hopeless = next((x for x, reserved in every if x.bound(reserved, share) == math.inf), None)
        if not hopeless and (wanted := [ask for ask in every if not ask.family.is_searched(ask.reserved, weighting)]):
            return wanted
        try:
            if hopeless:
                raise hopeless.error or UserError("")
            chosen = [{part: _best(ask, weighting) for part, ask in own.items()} for own in asks]
            leaves = shop.pricer.leaves(fusion, [{part: x.mapping for part, x in own.items()} for own in chosen], jobs)
        except UserError as error:
            attempt.failed, self.error = True, error
            return []
        proven = [
            leaf._replace(gap=max(x.gap or 0.0 for x in own.values()), priced=sum(x.priced for x in own.values()))
            for leaf, own in zip(leaves, chosen, strict=True)
        ]
        outcome = Outcome.of(proven, fusion.group)
        self.outcomes.append(outcome)
        costs = (weighting.value(x.cost.energy_pj, x.cost.cycles) / (1 + (x.gap or 0.0)) for x in outcome.leaves)
        attempt.mapped[share] = sum(costs)
        shop.bare.count += 6 * len(jobs)
        return []

    def _work_out(self, group: Group) -> tuple[Fusion, list[list[Job]], list[dict[str, Ask]]]:
        fusion = self.shop.bare.fuser.fusion(group, self.resident, self.held)
        jobs = [self.shop.pricer.jobs.of(member) for member in fusion.flat()]
        asks = [self._asks(member, own) for member, own in zip(fusion.flat(), jobs, strict=True)]
        return fusion, jobs, asks

    def _asks(self, member: Member, jobs: list[Job]) -> dict[str, Ask]:
        """A search for each part's full tile."""
        asks = {}
        for job in jobs:
            if job.part not in asks:
                constraints = self.shop.constraints[member.place] if job.part == OWN else Constraints()
                family = self.shop.leaves.family(job.layer, constraints, job.residence.homes)
                asks[job.part] = Ask(family, job.residence.reserved_bits)
        return asks


class _Attempt:
    def __init__(self, candidate: Candidate, relaxation: Relaxation) -> None:
        self.candidate, self.relaxation = candidate, relaxation
        self.mapped: dict[float, float] = {}  # its bound at each share that it has been mapped for
        self.failed = False
        self.worked_out: tuple[Fusion, list[list[Job]], list[dict[str, Ask]]] | None = None

    def bound(self, weighting: Weighting) -> float:
        if self.failed:
            return math.inf
        return self.mapped.get(weighting.share) or max(
            self.relaxation.bound(weighting), interpolated(self.mapped, weighting.share)
        )


def _best(ask: Ask, weighting: Weighting) -> Leaf:
    family: Family = ask.family
    leaf = family.best(ask.reserved or (), weighting)
    assert leaf is not None
    return leaf
