"""Fetching a layer's first tiles of weights while the layers before it are still running."""

from dataclasses import replace

from tilewright.cost import Cost
from tilewright.hardware import Flow, Hardware
from tilewright.plan.jobs import spare_room
from tilewright.plan.tree import Leaf, Plan
from tilewright.plan.uses import Uses
from tilewright.workload import LoopKind


def fetched_ahead(plan: Plan, uses: Uses) -> Plan:
    """Weights go ahead for as long as their port has been idle, as far as their buffers have room for them."""
    if plan.hardware.startup_cycles:  # nothing moves until a layer has been started
        return replace(plan, overlaps=True)
    home = plan.hardware.levels("W")[-1]
    port = home.name, next(port.name for port in home.ports if ("W", Flow.READ_DOWN) in port.carries)
    within = {place for group in plan.groups for fused in group.fused() for place in fused.places[1:]}
    leaves, ends, idle = list(plan.layers), [0], 0.0
    for place, leaf in enumerate(plan.layers):
        busy = sum(load.busy_cycles for load in leaf.cost.ports if load[:2] == port)
        ahead, cost = 0.0, leaf.cost
        fetches = "W" in leaf.layer.operands and cost.prefetch.cycles and "W" not in dict(leaf.mapping.residence.homes)
        if (
            place
            and fetches
            and leaf.layer.is_product
            and place not in within
            and _has_room(leaves[place - 1], leaf, plan)
        ):
            written = [ends[-1] - ends[x + 1] for x in uses.writers[leaf.layer.operands["W"].tensor] if x < place]
            if room_needed(cost, plan.hardware)[1]:  # the room is known only for the layer before
                written.append(leaves[place - 1].cost.cycles)
            idle = min([idle, *written])
            ahead = min(idle, busy, _depth(leaf, plan.hardware) * cost.prefetch.cycles)
            cost = shortened(cost, _gain(leaf, port, idle, ahead))
        leaves[place] = leaf._replace(cost=cost)
        ends.append(ends[-1] + cost.cycles)
        idle = max(0.0, cost.cycles - busy + (ahead if fetches and leaf.layer.is_product else idle))
    return replace(plan, layers=tuple(leaves), overlaps=True)


def _depth(leaf: Leaf, hardware: Hardware) -> int:
    """The tiles that can wait on the chip. One that fits the second buffers below leaves room for another."""
    cuts = leaf.mapping.cuts["W"]
    *below, entry, _ = (cuts[memory.name] for memory in hardware.memories if memory.name in cuts)
    between = leaf.mapping.temporal[below[-1].loops : entry.loops] if below else ()
    passes = (
        below
        and below[-1].buffers > 1
        and all(leaf.mapped.kind(x) is LoopKind.POSITIONS for x, _ in between if x in leaf.mapped.sizes)
    )
    return entry.buffers + bool(passes)


def _gain(leaf: Leaf, port: tuple[str, str], idle: float, ahead: float) -> int:
    """The wait for the first tile shrinks to that for the inputs, and a port that is the limit has less left to do."""
    cost, (each, least) = leaf.cost, leaf.cost.prefetch
    if leaf.tile or leaf.layer.repeats > 1:
        return int(min(least, idle, cost.cycles - 1))
    inputs = sum(level.exposed_cycles for level in cost.levels if level.operand == "I")
    first = min(idle, max(least, cost.phases.first_fetches - inputs))
    loads = {load[:2]: load.busy_cycles for load in cost.ports}
    steps = cost.compute_cycles + cost.spatial_stall_cycles - cost.fill_cycles
    others = max(steps, cost.vector_cycles, *(cycles for name, cycles in loads.items() if name != port))
    own = min(loads[port] - each, cost.phases.steady)
    gain = min(first + max(0, cost.phases.steady - others), cost.phases.steady - own + ahead)
    return int(max(0, min(gain, cost.cycles - 1)))


def shortened(cost: Cost, overlapped: int) -> Cost:
    """The cost with some of its cycles spent beside other layers."""
    cycles = cost.cycles - overlapped
    utilisation = min(1.0, cost.utilisation * cost.cycles / max(cycles, 1))
    return replace(cost, cycles=cycles, overlapped_cycles=cost.overlapped_cycles + overlapped, utilisation=utilisation)


def room_needed(cost: Cost, hardware: Hardware) -> tuple[str, int]:
    """Where weights first arrive on the chip, and the bits that they need free there.

    A memory that holds nothing else needs none: it frees its tiles as the layer before uses them up.
    """
    *_, entry, _ = (level for level in cost.levels if level.operand == "W")
    return entry.memory, entry.held_bits * (hardware.memory(entry.memory).operands != ("W",))


def _has_room(before: Leaf, leaf: Leaf, plan: Plan) -> bool:
    memory, bits = room_needed(leaf.cost, plan.hardware)
    spare = spare_room(before.mapped, plan.hardware, before.mapping.unit, before.cost)[memory]
    return not bits or bits <= spare - dict(before.mapping.residence.reserved_bits).get(memory, 0)
