"""Fetching a layer's first tiles of weights while the layers before it are still running."""

from dataclasses import replace

from tilewright.cost import Cost
from tilewright.hardware import Flow, Hardware
from tilewright.plan.jobs import spare_room
from tilewright.plan.tree import Leaf, Plan
from tilewright.plan.uses import Uses


def fetched_ahead(plan: Plan, uses: Uses) -> Plan:
    """Weights go ahead for as long as their port has been idle, as far as their buffers have room for them."""
    if plan.hardware.startup_cycles:  # nothing moves until a layer has been started
        return replace(plan, overlaps=True)
    home = plan.hardware.levels("W")[-1]
    port = home.name, next(port.name for port in home.ports if ("W", Flow.READ_DOWN) in port.carries)
    within = {place for group in plan.groups for fused in group.fused() for place in fused.places[1:]}
    leaves, ends, idle = list(plan.layers), [0], 0.0
    for place, leaf in enumerate(plan.layers):
        cost = leaf.cost
        fetches = leaf.layer.is_product and leaf.cost.prefetch.cycles and "W" not in dict(leaf.mapping.residence.homes)
        if fetches and place and place not in within and _has_room(leaves[place - 1], leaf, plan):
            limits = [ends[-1] - ends[x + 1] for x in uses.writers[leaf.layer.operands["W"].tensor] if x < place]
            if room_needed(cost, plan.hardware)[1]:  # the room is known only for the layer before
                limits.append(ends[-1] - ends[-2])
            gain, idle = _gain(leaf, plan.hardware, port, min([idle, *limits]))
            leaves[place] = leaf._replace(cost=(cost := shortened(cost, gain)))
        elif fetches:
            idle = 0.0
        ends.append(ends[-1] + cost.cycles)
        idle = max(0.0, idle + cost.cycles - sum(load.busy_cycles for load in cost.ports if load[:2] == port))
    return replace(plan, layers=tuple(leaves), overlaps=True)


def _gain(leaf: Leaf, hardware: Hardware, port: tuple[str, str], idle: float) -> tuple[int, float]:
    """The cycles that a layer saves, and those for which its port works ahead.

    Its wait for the first tile shrinks to that for its inputs, and if the port is its limit, that has less left to do.
    """
    cost, (each, least), phases = leaf.cost, leaf.cost.prefetch, leaf.cost.phases
    if leaf.tile or leaf.layer.repeats > 1:
        return int(min(least, idle, cost.cycles - 1)), min(each, idle)
    loads = {load[:2]: load.busy_cycles for load in cost.ports}
    depth = _depth(leaf, hardware)
    ahead = min(idle, loads[port], depth * each)
    inputs = sum(level.exposed_cycles for level in cost.levels if level.operand == "I")
    steps = cost.compute_cycles + cost.spatial_stall_cycles - cost.fill_cycles
    others = max(steps, cost.vector_cycles, *(cycles for name, cycles in loads.items() if name != port))
    by_others = min(idle, max(least, phases.first_fetches - inputs)) + max(0, phases.steady - others)
    by_port = max(0, phases.steady - loads[port] + each) + min(ahead, max(least, depth * each - inputs))
    return int(min(by_others, by_port, cost.cycles - 1)), ahead


def _depth(leaf: Leaf, hardware: Hardware) -> int:
    """The tiles that can wait on the chip. One that moves on into a second buffer leaves room for another."""
    cuts, temporal = leaf.mapping.cuts["W"], leaf.mapping.temporal
    *below, entry, _ = (cuts[memory.name] for memory in hardware.memories if memory.name in cuts)
    if not below or below[-1].buffers == 1:
        return entry.buffers
    between = {name for name, _ in temporal[below[-1].loops : entry.loops]}
    return entry.buffers + between.isdisjoint(leaf.layer.operands["W"].loops)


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
