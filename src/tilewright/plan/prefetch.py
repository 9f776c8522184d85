"""Fetching a layer's first tile of weights while the layer before it is still running."""

from dataclasses import replace

from tilewright.cost import Cost
from tilewright.hardware import Hardware
from tilewright.plan.jobs import spare_room
from tilewright.plan.tree import Leaf, Plan
from tilewright.plan.uses import Uses


def fetched_ahead(plan: Plan, uses: Uses) -> Plan:
    """A fetch goes ahead for as long as its port was idle during the layer before, if there is room for the tile."""
    if plan.hardware.startup_cycles:  # nothing moves until a layer has been started
        return replace(plan, overlaps=True)
    leaves = list(plan.layers)
    for place, (before, leaf) in enumerate(zip(plan.layers, plan.layers[1:], strict=False), 1):
        weights = leaf.layer.operands.get("W")
        if weights and leaf.cost.prefetch.gain and not uses.writers[weights.tensor] and _has_room(before, leaf, plan):
            home = uses.home(place, "W")
            busy = max((port.busy_cycles for port in before.cost.ports if port.memory == home), default=0.0)
            gain = max(0, min(leaf.cost.prefetch.gain, int(before.cost.cycles - busy), leaf.cost.cycles - 1))
            leaves[place] = leaf._replace(cost=shortened(leaf.cost, gain))
    return replace(plan, layers=tuple(leaves), overlaps=True)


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
    if "W" in dict(leaf.mapping.residence.homes):
        return False
    memory, bits = room_needed(leaf.cost, plan.hardware)
    spare = spare_room(before.mapped, plan.hardware, before.mapping.unit, before.cost)[memory]
    return not bits or bits <= spare - dict(before.mapping.residence.reserved_bits).get(memory, 0)
