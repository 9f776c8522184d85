"""What limits a whole network, and the rooflines that say why."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilewright.hardware import Hardware
from tilewright.plan import Leaf
from tilewright.plan.result import Result
from tilewright.units import format_share

_LEAST_SHARE = 0.01


class Roof(NamedTuple):
    """A port of a memory that the whole array shares. `moved` has its bytes by the place of a layer with MACs."""

    memory: str
    port: str
    ridge: float  # the MACs a byte that keep every unit busy
    bytes_a_cycle: float
    moved: dict[int, float]


def roofs(plans: Sequence[Leaf], hardware: Hardware) -> list[Roof]:
    """From the busiest. A partly used access counts in full."""
    found: dict[tuple[str, str], Roof] = {}
    for memory in (memory for memory in hardware.memories if hardware.instances(memory) == 1):
        for port in memory.ports:
            speed = port.width_bits * port.rate / 8
            found[memory.name, port.name] = Roof(memory.name, port.name, hardware.units / speed, speed, {})
    for place, plan in enumerate(plans):
        for name, port_name, cycles in plan.cost.ports:
            if cycles and plan.cost.macs and (roof := found.get((name, port_name))):
                roof.moved[place] = cycles * roof.bytes_a_cycle
    return sorted((x for x in found.values() if x.moved), key=lambda x: -sum(x.moved.values()) / x.bytes_a_cycle)


def causes(result: Result) -> list[tuple[str, float]]:
    """The layers' bottlenecks with their shares of the cycles, from the largest."""
    cycles = Counter[str]()
    for plan in result.layers:
        cycles[plan.cost.bottleneck] += plan.cost.cycles
    return [(cause, count / cycles.total()) for cause, count in cycles.most_common()]


def bottlenecks(result: Result) -> Iterator[str]:
    """The causes and, if the first is a bandwidth, what would mend it."""
    ranked = causes(result)
    if len(result.layers) > 1:
        shares = (f"{cause} {format_share(share)}" for cause, share in ranked if share >= _LEAST_SHARE)
        yield f"Cycles by bottleneck: {', '.join(shares)}."
    worst = ranked[0][0]
    limited = [plan for plan in result.layers if plan.cost.bottleneck == worst]
    if roof := next((x for x in roofs(limited, result.hardware) if worst == f"{x.memory} bandwidth"), None):
        intensity = sum(limited[place].cost.macs for place in roof.moved) / sum(roof.moved.values())
        if intensity < roof.ridge:
            yield (
                f"Where {roof.memory} is the limit, it feeds {_figure(intensity)} MACs a byte and the array needs "
                f"{_figure(roof.ridge)}. Try more bandwidth, fewer --bits, or more reuse, as in a larger batch."
            )


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
