"""Where a design's time and energy go, and what twice as much of each of its parts would buy."""

from collections import defaultdict
from typing import NamedTuple

from tilewright.explore.analysis.doubling import doubled
from tilewright.explore.search.explorer import Explorer
from tilewright.explore.search.incumbents import Point
from tilewright.hardware import Hardware
from tilewright.plan.adapt import adapted
from tilewright.search import plan_network


class Limits(NamedTuple):
    """Shares of the whole, the largest first."""

    cycles: dict[str, float]  # by the bottleneck of the layers that take them
    energy: dict[str, float]  # by memory, and for the MACs
    area: dict[str, float]


class Doubling(NamedTuple):
    part: str
    point: Point


def limits(explorer: Explorer, hardware: Hardware) -> Limits:
    cycles, energy = defaultdict[str, float](float), defaultdict[str, float](float)
    for network, weight in zip(explorer.mix.networks, explorer.mix.network_weights, strict=True):
        for leaf in plan_network(
            adapted(network, hardware), hardware, objective=explorer.objective, time_limit=explorer.seconds
        ).layers:
            cost = leaf.cost
            cycles[cost.bottleneck] += weight * cost.cycles
            energy["MACs"] += weight * cost.mac_energy_pj
            energy["hops"] += weight * cost.hop_energy_pj
            energy["vector work"] += weight * cost.vector_energy_pj
            energy[hardware.levels("W")[-1].name] += weight * cost.fused_energy_pj
            for level in cost.levels:
                energy[level.memory] += weight * level.energy_pj
    area = {memory.name: hardware.instances(memory) * memory.area_mm2 for memory in hardware.memories}
    area |= {
        unit.name: hardware.instances(hardware.memory(unit.memory)) * unit.area_mm2 for unit in hardware.vector_units
    }
    return Limits(_shares(cycles), _shares(energy), _shares(area | {"MACs": hardware.units * hardware.mac_area_mm2}))


def _shares(amounts: dict[str, float]) -> dict[str, float]:
    total = sum(amounts.values())
    return {name: amount / total for name, amount in sorted(amounts.items(), key=lambda x: -x[1]) if amount}


def doublings(explorer: Explorer, hardware: Hardware) -> tuple[Doubling, ...]:
    """The design planned anew after each doubling, the most useful first."""
    changes = list(doubled(hardware))
    points = explorer.points([change.hardware for change in changes], progress=explorer.progress)
    found = (Doubling(change.part, point) for change, point in zip(changes, points, strict=True) if point)
    return tuple(sorted(found, key=lambda x: explorer.objective.rank(x.point.energy_pj, x.point.cycles)))
