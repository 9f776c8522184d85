"""What would save a plan the most cycles: the doublings that look best are planned, so every gain is a computed one."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from tilewright.errors import UserError
from tilewright.explore.analysis.doubling import Doubled, doubled
from tilewright.explore.bounds.unrolling import most_unrolled
from tilewright.hardware import Hardware, Memory, Schedule
from tilewright.mapping import packings
from tilewright.plan import Leaf, Plan
from tilewright.search import Objective, plan_network, replan
from tilewright.search.network import DEFAULT_WORK

LEAST_GAIN = 0.01
_MOST_TRIED = 4
_FEW_SEARCHES = 16  # cost so little that every doubling is tried
_WORK = DEFAULT_WORK / 4  # for each doubling; most searches need far less


class Gain(NamedTuple):
    """Shares of the plan's cycles and energy that a doubling saves."""

    doubling: Doubled
    cycles: float
    energy: float


def advice(plan: Plan, objective: Objective, schedule: Schedule) -> list[Gain]:
    """The largest gain first. A doubling is planned only while its estimate is above the best gain so far."""
    estimates = [(_estimate(plan, x) / max(plan.cycles, 1), x) for x in doubled(plan.hardware) if not x.port]
    gains: list[Gain] = []
    every = len(estimates) * len(plan.layers) <= _FEW_SEARCHES and plan.gap == 0 and not plan.groups
    for estimate, doubling in sorted(estimates, key=lambda pair: -pair[0])[: None if every else _MOST_TRIED]:
        if every or estimate > max([LEAST_GAIN, *(gain.cycles for gain in gains)]):
            with suppress(UserError):  # such as whole tiles of a longer axis that no longer fit
                other = _planned(plan, doubling, objective, schedule)
                saved_pj = 1 - other.energy_pj / plan.energy_pj if plan.energy_pj else 0.0
                gains.append(Gain(doubling, 1 - other.cycles / plan.cycles, saved_pj))
    return sorted(gains, key=lambda gain: -gain.cycles)


def _planned(plan: Plan, doubling: Doubled, objective: Objective, schedule: Schedule) -> Plan:
    """The groups stay, unless they could grow."""
    hardware = doubling.hardware
    if doubling.what == "size" and schedule is not Schedule.LAYERWISE and _is_shared(hardware, doubling.name):
        return plan_network(plan.network, hardware, schedule=schedule, objective=objective, rules=plan.rules)
    return replan(plan, hardware, objective, plan.rules, _WORK)


def _is_shared(hardware: Hardware, name: str) -> bool:
    memory = hardware.memory(name)
    return hardware.instances(memory) == 1 and len(memory.operands) > 1 and "O" in memory.operands


def _estimate(plan: Plan, doubling: Doubled) -> float:
    """Hopeful: the cycles saved if each stage took only as long as its busiest other resource."""
    stages = {range(place, place + 1) for place in range(len(plan.layers))}
    for places in (inner.places for group in plan.groups for inner in group.fused()):
        stages = stages - {range(place, place + 1) for place in places} | {places}
    return sum(_saved(plan.layers[x.start : x.stop], plan.hardware, doubling) for x in sorted(stages, key=min))


def _saved(leaves: Sequence[Leaf], hardware: Hardware, doubling: Doubled) -> float:
    costs, loads = [leaf.cost for leaf in leaves], Counter[tuple[str, str]]()
    for port in (port for cost in costs for port in cost.ports):
        loads[port[:2]] += port.busy_cycles  # type: ignore[assignment]
    busy = {
        memory.name: max([0.0, *(x for key, x in loads.items() if key[0] == memory.name)])
        for memory in hardware.memories
    }
    cycles, vector = sum(cost.cycles - cost.startup_cycles for cost in costs), sum(cost.vector_cycles for cost in costs)
    steps = [0 if cost.unit else cost.compute_cycles + cost.spatial_stall_cycles - cost.fill_cycles for cost in costs]
    homes = {hardware.levels(operand)[-1].name for operand in "WIO"}
    off_chip = max(busy[name] for name in homes)
    if doubling.what == "axis":
        fewer = sum(own / _widening(leaf, hardware, doubling.hardware) for own, leaf in zip(steps, leaves, strict=True))
        shared = (x.name for x in hardware.memories if doubling.name in x.serves)
        floor = max(fewer, vector, off_chip, max([0.0, *(busy[name] for name in shared)]) * fewer / max(sum(steps), 1))
        return max(0.0, min(cycles - floor, cycles * (1 - fewer / max(sum(steps), 1)) if any(steps) else 0))
    if doubling.what == "lanes":
        return min(vector / 2, max(0.0, cycles - max(sum(steps), off_chip)))
    memory = hardware.memory(doubling.name)
    relieved = {memory.name} if doubling.what == "bandwidth" else _parents(hardware, memory)
    load = max([0.0, *(busy[name] for name in relieved)])
    least_steps = min(sum(steps), sum(_fewest_steps(leaf, hardware) for leaf in leaves))
    # A mapping leaves units idle, and loads other ports, to spare the one that binds.
    binds = load > cycles / 2 and any(hardware.instances(hardware.memory(name)) < hardware.units for name in relieved)
    floor = max(least_steps if binds else sum(steps), vector, *(busy[name] for name in homes - relieved))
    spare = 1.0 if doubling.what == "bandwidth" else _avoidable(leaves, hardware, memory, homes)
    # More room also allows second buffers, which hide the refills.
    waits = sum(level.exposed_cycles for cost in costs for level in cost.levels if level.memory == memory.name)
    refills = min(waits, sum(cost.phases.refills for cost in costs)) * (doubling.what == "size")
    return max(0.0, min(cycles - floor, load * min(0.5, spare) + refills))


def _parents(hardware: Hardware, memory: Memory) -> set[str]:
    paths = (hardware.levels(operand) for operand in memory.operands)
    return {parent.name for path in paths for parent in path[path.index(memory) + 1 :][:1]}


def _avoidable(leaves: Sequence[Leaf], hardware: Hardware, memory: Memory, homes: set[str]) -> float:
    """The share of the traffic above a memory that more room could spare: all but the weights' one pass."""
    parents = _parents(hardware, memory)
    moved = spared = 0.0
    for leaf in leaves:
        for level in (level for level in leaf.cost.levels if level.memory in parents):
            may_stay = (
                level.operand != "W"
                and hardware.schedule is not Schedule.LAYERWISE
                and _is_shared(hardware, memory.name)
            )
            is_own = level.operand in leaf.layer.operands  # and not only of a step that a fused tile takes
            needed = 0 if may_stay or not is_own else leaf.layer.elements(level.operand) * leaf.layer.repeats
            own = level.accesses.read_down + level.accesses.write_from_below
            moved, spared = moved + own, spared + max(0, own - needed) * (level.operand in memory.operands)
    return spared / max(moved, 1)


def _fewest_steps(leaf: Leaf, hardware: Hardware) -> float:
    layer = leaf.layer
    return (
        0
        if leaf.cost.unit
        else layer.iterations * layer.repeats * hardware.mac_cycles / most_unrolled(layer, hardware.axes, layer.sizes)
    )


def _widening(leaf: Leaf, hardware: Hardware, wider: Hardware) -> float:
    layer = leaf.layer
    before, after = (most_unrolled(layer, x.axes, layer.sizes) * max(packings(layer, x)) for x in (hardware, wider))
    return min(2.0, after / before)
