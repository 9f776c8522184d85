"""Where a design's time and energy go, and what twice as much of each of its parts would buy."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

from tilewright.explore.search.explorer import Explorer
from tilewright.explore.search.incumbents import Point
from tilewright.hardware import Hardware
from tilewright.search import map_network

T = TypeVar("T")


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
    seconds = explorer.seconds * len(explorer.mix.layers)
    for network, weight in zip(explorer.mix.networks, explorer.mix.network_weights, strict=True):
        for layer in map_network(network, hardware, objective=explorer.objective, time_limit=seconds).layers:
            cost = layer.cost
            cycles[cost.bottleneck] += weight * cost.cycles
            energy["MACs"] += weight * cost.mac_energy_pj
            energy["hops"] += weight * cost.hop_energy_pj
            energy[hardware.levels("W")[-1].name] += weight * cost.fused_energy_pj
            for level in cost.levels:
                energy[level.memory] += weight * level.energy_pj
    area = {memory.name: hardware.instances(memory) * memory.area_mm2 for memory in hardware.memories}
    return Limits(_shares(cycles), _shares(energy), _shares(area | {"MACs": hardware.units * hardware.mac_area_mm2}))


def _shares(amounts: dict[str, float]) -> dict[str, float]:
    total = sum(amounts.values())
    return {name: amount / total for name, amount in sorted(amounts.items(), key=lambda x: -x[1]) if amount}


def doublings(explorer: Explorer, hardware: Hardware) -> tuple[Doubling, ...]:
    """The design mapped anew after each doubling, the most useful first."""
    parts, variants = zip(*_doubled(hardware), strict=True)
    found = (Doubling(part, point) for part, point in zip(parts, explorer.points(variants), strict=True) if point)
    return tuple(sorted(found, key=lambda x: explorer.objective.rank(x.point.energy_pj, x.point.cycles)))


def _doubled(hardware: Hardware) -> Iterator[tuple[str, Hardware]]:
    """Energies per access stay as they are, so each gain is the most that the doubling can bring."""
    for axis in hardware.axes:
        dataflow = axis.dataflow and tuple(x._replace(size=x.size and 2 * x.size, exact=False) for x in axis.dataflow)
        longer = axis._replace(size=2 * axis.size, dataflow=dataflow)
        yield f"axis {axis.name}", replace(hardware, axes=_swapped(hardware.axes, axis, longer))
    for memory in hardware.memories:
        changes = {}
        if memory.size_bits is not None:
            changes["size"] = replace(memory, size_bits=2 * memory.size_bits, area_mm2=2 * memory.area_mm2)
        for port in memory.ports:
            name = "bandwidth" if len(memory.ports) == 1 else f"{port.name} bandwidth"
            changes[name] = replace(memory, ports=_swapped(memory.ports, port, port._replace(rate=2 * port.rate)))
        for name, changed in changes.items():
            yield f"{memory.name} {name}", replace(hardware, memories=_swapped(hardware.memories, memory, changed))


def _swapped(items: tuple[T, ...], old: T, new: T) -> tuple[T, ...]:
    return tuple(new if item is old else item for item in items)
