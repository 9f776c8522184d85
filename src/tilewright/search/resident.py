"""Planning across layers: which activations stay on chip, and each layer's mapping in the room that is left.

A plan is a shortest path. Between two layers the state is the set of activations on chip; an edge is one layer's best
mapping for the homes of its operands and the room that the others take. Less room never makes a layer cheaper, so an
edge is first priced with nothing reserved, and only searched again if it is on the best path and no longer fits.
"""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tilewright.cost.capacity import overflows
from tilewright.errors import UserError
from tilewright.hardware import Hardware
from tilewright.mapping import Residence, Rules, alike
from tilewright.plan import Leaf, Plan
from tilewright.search.lifetimes import Kept, Lifetime, lifetimes, residence_of
from tilewright.search.network import DEFAULT_TIME_LIMIT, Progress, map_network, solve_all
from tilewright.search.request import Objective, Request
from tilewright.workload import Network

MAX_STATES = 64  # between two layers; only a graph with more than six activations alive at once has more

Score = tuple[float, float]
Scoring = Callable[[float, float], Score]


class _Edge(NamedTuple):
    """Unless `settled`, the plan is for more room than the layer has, and only bounds its cost."""

    place: int
    residence: Residence
    plan: Leaf
    settled: bool


class _Path(NamedTuple):
    score: Score
    edge: _Edge | None = None
    before: "_Path | None" = None

    def edges(self) -> list[_Edge]:
        path, edges = self, []
        while path.edge and path.before:
            edges.append(path.edge)
            path = path.before
        return edges[::-1]


def map_resident(
    network: Network,
    hardware: Hardware,
    *,
    objective: Objective = Objective.EDP,
    rules: Rules | None = None,
    strategy: str = "exact",
    even: bool = False,
    time_limit: float | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Plan:
    """Map a network and keep activations on chip where that pays.

    `map_network` comes first, with half of the time, and the totals are never worse than its own.
    """
    objective, rules = Objective(objective), rules or Rules()
    limit = 2 * DEFAULT_TIME_LIMIT if time_limit is None else time_limit
    best = map_network(
        network,
        hardware,
        objective=objective,
        rules=rules,
        strategy=strategy,
        even=even,
        time_limit=limit / 2,
        threads=threads,
        progress=_stage(progress, 0),
    )
    start = time.perf_counter() - best.search_seconds

    def seconds_left() -> float:
        return max(0.0, start + limit - time.perf_counter())

    def solve(requests: list[Request], progress: Progress | None) -> list[Leaf | UserError]:
        """Another round may follow, so none takes all the time."""
        return solve_all(requests, strategy=strategy, time_limit=seconds_left() / 2, threads=threads, progress=progress)

    # Pinned mappings bring a plan of their own.
    if not seconds_left() or any(layer.mapping.residence != Residence() for layer in best.layers):
        return best

    requests = [Request(layer, hardware, objective, rules.for_layer(layer), even) for layer in network.layers]
    pinned = {place for place, request in enumerate(requests) if request.constraints.mapping}
    prices, alive = _Prices(requests, best.layers, solve), lifetimes(network, hardware, pinned)
    prices.learn(_unreserved(network, alive), _stage(progress, 1))
    while True:
        scoring = _scoring(objective, best)
        path = _best_path(prices, alive, scoring, settled_only=not seconds_left())
        while unsettled := [(edge.place, edge.residence) for edge in path if not edge.settled]:
            prices.learn(unsettled)
            path = _best_path(prices, alive, scoring, settled_only=not seconds_left())
        plan = replace(best, layers=tuple(edge.plan._replace(layer=network.layers[edge.place]) for edge in path))
        if objective.rank(plan.energy_pj, plan.cycles) >= objective.rank(best.energy_pj, best.cycles):
            return Plan.layerwise(network, hardware, best.layers, time.perf_counter() - start)
        best = plan


class _Prices:
    """The best mappings found so far. Layers that differ only in their names share theirs."""

    def __init__(
        self,
        requests: Sequence[Request],
        apart: Sequence[Leaf],
        solve: Callable[[list[Request], Progress | None], list[Leaf | UserError]],
    ) -> None:
        self.requests, self._solve = requests, solve
        firsts: dict[Request, int] = {}
        self._kinds = [
            firsts.setdefault(replace(request, layer=alike(request.layer, request.hardware)), place)
            for place, request in enumerate(requests)
        ]
        self._found: dict[tuple[int, Residence], dict[Residence, Leaf | None]] = {
            (place, Residence()): {Residence(): apart[place]} for place in firsts.values()
        }

    def learn(self, wanted: Iterable[tuple[int, Residence]], progress: Progress | None = None) -> None:
        keys = list(dict.fromkeys((self._kinds[place], residence) for place, residence in wanted))
        answers = self._solve([replace(self.requests[kind], residence=asked) for kind, asked in keys], progress)
        for (kind, asked), answer in zip(keys, answers, strict=True):
            plan = None if isinstance(answer, UserError) else self._placed(answer, asked)
            self._found.setdefault((kind, Residence(asked.homes)), {})[asked] = plan

    def edge(self, place: int, residence: Residence, scoring: Scoring) -> _Edge | None:
        """None if the layer is known not to fit."""
        reserved = dict(residence.reserved_bits)
        roomier = [
            plan
            for asked, plan in self._found[self._kinds[place], Residence(residence.homes)].items()
            if all(bits <= reserved.get(memory, 0) for memory, bits in asked.reserved_bits)
        ]
        plans = sorted(filter(None, roomier), key=lambda plan: scoring(plan.cost.energy_pj, plan.cost.cycles))
        if fitting := next(filter(None, (self._placed(plan, residence) for plan in plans)), None):
            return _Edge(place, residence, fitting, settled=True)
        return _Edge(place, residence, plans[-1], settled=False) if len(plans) == len(roomier) else None

    def _placed(self, plan: Leaf, residence: Residence) -> Leaf | None:
        """Reserved room changes what fits, and no cost."""
        mapping = replace(plan.mapping, residence=residence)
        fits = not any(overflows(self.requests[0].hardware, mapping, plan.cost.levels))
        return plan._replace(mapping=mapping) if fits else None


def _stage(progress: Progress | None, stage: int) -> Progress | None:
    return progress and (lambda done, total: progress(stage * total + done, 2 * total))


def _unreserved(network: Network, alive: dict[int, Lifetime]) -> Iterator[tuple[int, Residence]]:
    """Each layer with each choice of homes for its own tensors."""
    memories = {lifetime.tensor: lifetime.memories for lifetime in alive.values()}
    for place, layer in enumerate(network.layers):
        tensors = [x for x in dict.fromkeys(operand.tensor for operand in layer.operands.values()) if x in memories]
        for choice in itertools.product(*(("", *memories[tensor]) for tensor in tensors)):
            chosen = dict(zip(tensors, choice, strict=True))
            if homes := sorted((name, chosen[x.tensor]) for name, x in layer.operands.items() if chosen.get(x.tensor)):
                yield place, Residence(tuple(homes))


def _scoring(objective: Objective, around: Plan) -> Scoring:
    """A score that adds up over layers. The product of the totals does not, so it is replaced by its tangent at the
    best plan so far; a plan below that tangent has a smaller product."""
    if objective is not Objective.EDP:
        return objective.rank
    energy_weight, cycle_weight = around.cycles, around.energy_pj
    return lambda energy_pj, cycles: (energy_pj * energy_weight + cycles * cycle_weight, energy_pj)


def _best_path(prices: _Prices, alive: dict[int, Lifetime], scoring: Scoring, settled_only: bool) -> list[_Edge]:
    """The state with nothing on chip is never dropped, so layer by layer is always among the paths."""
    paths: dict[Kept, _Path] = {(): _Path((0.0, 0.0))}
    for place, request in enumerate(prices.requests):
        choices: list[Kept] = [(), *(((alive[place], x),) for x in (alive[place].memories if place in alive else ()))]
        longer: dict[Kept, _Path] = {}
        for (before, path), choice in itertools.product(paths.items(), choices):
            kept = before + choice
            edge = prices.edge(place, residence_of(request.layer, place, kept, request.hardware), scoring)
            if edge is None or (settled_only and not edge.settled):
                continue
            first, second = scoring(edge.plan.cost.energy_pj, edge.plan.cost.cycles)
            score = (path.score[0] + first, path.score[1] + second)
            after = tuple(entry for entry in kept if entry[0].last_reader > place)
            if after not in longer or score < longer[after].score:
                longer[after] = _Path(score, edge, path)
        paths = {(): longer[()]} | dict(sorted(longer.items(), key=lambda item: item[1].score)[:MAX_STATES])
    return paths[()].edges()
