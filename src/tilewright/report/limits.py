"""What limits a whole network, and the rooflines that say why."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilewright.explore.analysis.advice import LEAST_GAIN, advice
from tilewright.explore.analysis.doubling import Doubled
from tilewright.hardware import Hardware, Schedule
from tilewright.plan import Leaf
from tilewright.plan.result import Result
from tilewright.search import Objective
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
    """Where the cycles go, and what would save the most of them."""
    if len(result.layers) > 1:
        shares = (f"{cause} {format_share(share)}" for cause, share in causes(result) if share >= _LEAST_SHARE)
        yield f"Cycles by bottleneck: {', '.join(shares)}."
    settings = result.settings
    if settings.search != "exact" or settings.even or not result.rules or result.hardware.chips > 1:
        return
    gains = advice(result, Objective(str(settings.objective)), Schedule(str(settings.schedule)))
    if not gains or gains[0].cycles < LEAST_GAIN:
        return
    best, *others = gains
    energy = f" and {format_share(best.energy)} of the energy" * (best.energy >= LEAST_GAIN)
    dearer = f", for {format_share(-best.energy)} more energy" * (best.energy <= -LEAST_GAIN)
    rest = "".join(f"; twice {_part(x.doubling)} {format_share(max(x.cycles, 0))}" for x in others[:2])
    yield f"Twice {_part(best.doubling)} would save {format_share(best.cycles)} of the cycles{energy}{dearer}{rest}."
    if best.doubling.what == "bandwidth":
        yield from _roofline(result, best.doubling.name)


def _part(doubling: Doubled) -> str:
    name = doubling.name
    if doubling.what == "axis":
        return f"the {name}" if name.endswith("s") else f"the units along {name}"
    return f"the {doubling.what} of {name}"


def _roofline(result: Result, memory: str) -> Iterator[str]:
    limited = [leaf for leaf in result.layers if leaf.cost.bottleneck == f"{memory} bandwidth"]
    if roof := next((x for x in roofs(limited, result.hardware) if x.memory == memory), None):
        intensity = sum(limited[place].cost.macs for place in roof.moved) / sum(roof.moved.values())
        if intensity < roof.ridge:
            yield (
                f"Where {roof.memory} is the limit, it feeds {_figure(intensity)} MACs a byte and the array needs "
                f"{_figure(roof.ridge)}."
            )


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
