"""The plan for a network under a schedule, and the plan that given groups and mappings make."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tilewright.errors import UserError
from tilewright.hardware import Hardware, Schedule
from tilewright.mapping import Constraints, Residence, Rules, check_structure
from tilewright.plan import Group, Leaf, Plan
from tilewright.plan.footprint import Footprint
from tilewright.plan.fusion import Fuser, Fusion
from tilewright.plan.pieces import OWN
from tilewright.plan.prefetch import fetched_ahead
from tilewright.plan.pricing import Mappings, Pricer
from tilewright.plan.replay import Replay
from tilewright.plan.stages import grouped, stages
from tilewright.plan.uses import Uses
from tilewright.search.network import DEFAULT_WORK, Progress, map_network, prepare, solve_all
from tilewright.search.request import Objective, Request
from tilewright.workload import Network

_FIRST_WORK = 6e8  # for the layers alone, where the plan will most likely beat them
_MARGIN = 1.02  # tiles that do not divide their loops may gain that much on a proof


def default_schedule(network: Network, hardware: Hardware, rules: Rules, strategy: str, even: bool) -> Schedule:
    """The best that the chip can run. The classic strategies, even mappings and pinned ones are about single layers."""
    if _fuses(rules):
        return Schedule.FUSED
    if _brings_plan(rules):
        return Schedule.RESIDENT
    pinned = any(rules.for_layer(layer).mapping for layer in network.layers)
    return Schedule.LAYERWISE if strategy != "exact" or even or pinned else hardware.schedule


def plan_network(
    network: Network,
    hardware: Hardware,
    *,
    schedule: Schedule | None = None,
    objective: Objective = Objective.EDP,
    rules: Rules | None = None,
    strategy: str = "exact",
    even: bool = False,
    time_limit: float | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Plan:
    """Layer by layer the objective is each layer's, and otherwise the network's."""
    prepare(strategy=strategy)
    start, rules, objective = time.monotonic(), rules or Rules(), Objective(objective)
    schedule = schedule or default_schedule(network, hardware, rules, strategy, even)
    if rules.groups and schedule is not Schedule.FUSED:
        raise UserError(f"The constraints pin a fused group, and the schedule is {schedule}. Add --fuse.")
    if _brings_plan(rules):
        if schedule is Schedule.LAYERWISE or (schedule is Schedule.RESIDENT and _fuses(rules)):
            kind = "fused plan" if _fuses(rules) else "plan across layers"
            raise UserError(f"The constraints are a {kind}, and the schedule is {schedule}. Drop one.")
        plan = replayed(network, hardware, rules, objective)
        # What they leave open is searched for its own objective, which proves nothing about the network's.
        gap = 0.0 if all(_is_pinned(leaf, rules) for leaf in plan.layers) else None
        return replace(plan, gap=gap, search_seconds=time.monotonic() - start)
    uses = Uses(network, hardware)
    footprint, alone = Footprint(uses), schedule is Schedule.LAYERWISE or len(network.layers) < 2
    footprint.check_static()
    alone_with = partial(
        map_network, network, hardware, objective=objective, rules=rules, strategy=strategy, even=even, threads=threads
    )
    apart = None
    try:
        advice = "Keep tiles of them on the chip with --fuse" * (len(network.layers) > 1)
        footprint.check(((range(place, place + 1), ()) for place in range(len(network.layers))), advice)
        if alone:
            return replace(alone_with(time_limit=time_limit, progress=progress), rules=rules)
        apart = alone_with(time_limit=time_limit and time_limit / 3, progress=_half(progress, 0), work=_FIRST_WORK)
    except UserError:
        if alone:
            raise
    from tilewright.search.planner.planning import Options, Planner

    deadline = None if time_limit is None else start + time_limit
    options = Options(objective, rules, strategy, even, deadline, threads, _half(progress, 1))
    plan = Planner(uses, footprint, options).plan(schedule, apart)
    if apart and apart.gap and deadline is None and not rules.groups and not _surely_beats(plan, apart, objective):
        rival = replace(fetched_ahead(alone_with(), uses), gap=plan.gap, search_work=plan.search_work)
        plan = min(plan, rival, key=lambda x: objective.rank(x.energy_pj, x.cycles))
    if progress:
        progress(2000, 2000)
    return replace(plan, search_seconds=time.monotonic() - start, rules=rules)


def _surely_beats(plan: Plan, apart: Plan, objective: Objective) -> bool:
    """Whether a plan is better than layer by layer would be, had that been searched to the end.

    By Cauchy and Schwarz, total energy times total time is at least the square of the sum of each product's root.
    """
    least = [objective.rank(x.cost.energy_pj, x.cost.cycles)[0] / (1 + (x.gap or 0)) for x in apart.layers]
    total = sum(map(math.sqrt, least)) ** 2 if objective is Objective.EDP else sum(least)
    return objective.rank(plan.energy_pj, plan.cycles)[0] * _MARGIN <= total


def replayed(network: Network, hardware: Hardware, rules: Rules, objective: Objective | None = None) -> Plan:
    """The plan of the whole mappings that rules pin, and of a stored plan's groups."""
    stored = rules if isinstance(rules, Replay) else Replay()
    if stored.widths:
        network = replace(
            network, layers=tuple(replace(x, bits=stored.widths.get(x.name, x.bits)) for x in network.layers)
        )
    pinned = ((layer.name, rules.for_layer(layer).mapping) for layer in network.layers)
    mappings = {name: {OWN: mapping, **stored.parts.get(name, {})} for name, mapping in pinned if mapping}
    objective = objective or Objective(stored.objective or Objective.EDP)
    return complete(
        network, hardware, stored.tree, mappings, overlaps=stored.overlaps, objective=objective, rules=rules
    )


def complete(
    network: Network,
    hardware: Hardware,
    groups: Sequence[Group],
    mappings: dict[str, Mappings],
    *,
    overlaps: bool = False,
    objective: Objective = Objective.EDP,
    exchange: float | None = None,
    rules: Rules | None = None,
    work: float = DEFAULT_WORK,
) -> Plan:
    """Price groups with the `mappings` of their layers, by name. What has no mapping yet is searched.

    Without groups, each mapping keeps the residence that it comes with.
    """
    uses, rules = Uses(network, hardware), rules or Rules()
    pricer = Pricer(uses)
    known = [dict(mappings.get(layer.name, {})) for layer in network.layers]
    kept = (x for group in groups for inner in group.nested() if not inner.loop for x in inner.kept)
    resident = {x.tensor: x.memory for x in kept} if groups else _resident_by(uses, known)
    every = [
        (x, [pricer.jobs.of(y) for y in x.flat()]) for x in stages(Fuser(uses), groups or grouped(uses, (), resident))
    ]
    Footprint(uses).check((stage.places, stage.on_chip) for stage, _ in every)
    for fusion in (stage for stage, _ in every if isinstance(stage, Fusion)):
        pricer.check_room(fusion)
    requests: dict[tuple[int, str], Request] = {}
    for place, jobs in (pair for stage, own in every for pair in zip(stage.places, own, strict=True)):
        for _, part, layer, residence, _ in {job.part: job for job in reversed(jobs)}.values():  # the full tiles
            if part not in known[place]:
                constraints = Constraints() if part else rules.for_layer(network.layers[place])
                requests[place, part] = Request(layer, hardware, objective, constraints, False, residence, exchange)
            elif groups:
                known[place][part] = replace(known[place][part], residence=residence)
                check_structure(layer, hardware, known[place][part])
    for (place, part), answer in zip(
        requests, solve_all(list(requests.values()), work=work) if requests else (), strict=True
    ):
        if isinstance(answer, UserError):
            raise answer
        known[place][part] = answer.mapping
    leaves = list[Leaf]()
    for stage, own in every:
        leaves += pricer.leaves(stage, [known[place] for place in stage.places], own)
    fused = [stage.group for stage, _ in every if isinstance(stage, Fusion)]
    plan = Plan(network, hardware, tuple(leaves), grouped(uses, fused, resident))
    return fetched_ahead(plan, uses) if overlaps else plan


def _resident_by(uses: Uses, mappings: list[Mappings]) -> dict[str, str]:
    homes = (
        (x.output.tensor, dict(own[OWN].residence.homes).get("O"))
        for x, own in zip(uses.layers, mappings, strict=True)
        if own
    )
    return {tensor: memory for tensor, memory in homes if memory and memory in uses.homes(tensor)}


def replan(
    plan: Plan, hardware: Hardware, objective: Objective, rules: Rules | None = None, work: float = DEFAULT_WORK
) -> Plan:
    """The same groups on another accelerator, with each leaf searched anew."""
    exchange = plan.energy_pj / plan.cycles if plan.overlaps and objective is Objective.EDP else None
    return complete(
        plan.network,
        hardware,
        plan.groups,
        {},
        overlaps=plan.overlaps,
        objective=objective,
        exchange=exchange,
        rules=rules,
        work=work,
    )


def _fuses(rules: Rules) -> bool:
    stored = rules.tree if isinstance(rules, Replay) else ()
    return bool(rules.groups) or any(inner.loop for group in stored for inner in group.nested())


def _is_pinned(leaf: Leaf, rules: Rules) -> bool:
    parts = rules.parts.get(leaf.layer.name, {}) if isinstance(rules, Replay) else {}
    return bool(rules.for_layer(leaf.layer).mapping) and all(part in parts for part, _ in leaf.parts)


def _brings_plan(rules: Rules) -> bool:
    stored = isinstance(rules, Replay) and (rules.tree or rules.overlaps)
    return bool(stored) or any(x.mapping and x.mapping.residence != Residence() for x in rules.entries.values())


def _half(progress: Progress | None, half: int) -> Progress | None:
    return progress and (lambda done, total: progress(half * 1000 + 1000 * done // total, 2000))
