"""The charts of a mapped network."""

from collections.abc import Callable, Iterable, Sequence

from tilewright.cost import Cost, LevelCost
from tilewright.hardware import Hardware
from tilewright.plan import Leaf
from tilewright.plan.result import Result
from tilewright.report.html import charts
from tilewright.report.html.blocks import Block, Chart, Tabs
from tilewright.report.html.charts import CYCLES, ENERGY, GREY, OPERAND_COLOURS, Unit, series_of
from tilewright.report.limits import Roof, roofs
from tilewright.report.tables import plain
from tilewright.units import format_share

_MACS, _OTHERS = "MACs", "Other layers' tensors"
_COLOURS = OPERAND_COLOURS | {_MACS: GREY, _OTHERS: GREY, "Hops": charts.INK, "Fused parameters": "#6b7686"}
_CYCLE_COLOURS = {
    "Compute": charts.BLUE,
    "Idle units": GREY,
    "Systolic fill and drain": "#e0b43a",
    "Waiting for data": charts.RED,
}
_GROUPINGS: dict[str, Callable[[LevelCost], str]] = {
    "By level": lambda level: level.memory,
    "By operand": lambda level: level.operand,
    "By both": lambda level: f"{level.operand} in {level.memory}",
}


def energy_by_layer(result: Result) -> Tabs:
    names, pages = [plan.layer.name for plan in result.layers], {}
    for title, group in _GROUPINGS.items():
        series = series_of([_energy_parts([plan.cost], result.hardware, group) for plan in result.layers])
        pages[title] = [charts.by_layer(f"Energy {title.lower()}", names, series, ENERGY, _COLOURS)]
    return Tabs(pages)


def energy_by_level(result: Result) -> Chart:
    """The whole network's energy: a bar for each memory, from the outermost, split by operand."""
    memories = {memory.name: dict.fromkeys("WIO", 0.0) for memory in reversed(result.hardware.memories)}
    for level in (level for plan in result.layers for level in plan.cost.levels):
        memories[level.memory][level.operand] += level.energy_pj
    parts = [*memories.values(), _array_energy([plan.cost for plan in result.layers])]
    return charts.by_row("Energy in all", [*memories, "MAC units"], series_of(parts), ENERGY, _COLOURS)


def cycles_by_layer(result: Result) -> Chart:
    series = series_of([_cycle_parts([plan.cost]) for plan in result.layers])
    return charts.by_layer("Stalls", [plan.layer.name for plan in result.layers], series, CYCLES, _CYCLE_COLOURS)


def totals(results: Sequence[Result], labels: Sequence[str]) -> list[Chart]:
    """Several accelerators on one scale."""
    costs = [[plan.cost for plan in result.layers] for result in results]
    energy = [_energy_parts(each, x.hardware, _GROUPINGS["By operand"]) for each, x in zip(costs, results, strict=True)]
    return [
        charts.by_row("Energy by accelerator", labels, series_of(energy), ENERGY, _COLOURS),
        charts.by_row(
            "Cycles by accelerator", labels, series_of(list(map(_cycle_parts, costs))), CYCLES, _CYCLE_COLOURS
        ),
    ]


def rooflines(result: Result) -> Block:
    """One for each port of a memory that the whole array shares, from the busiest."""
    pages = {f"{x.memory} {x.port}": [_roofline(result, x)] for x in roofs(result.layers, result.hardware)}
    return Tabs(pages) if pages else "No layer that multiplies uses a memory that the whole array shares."


def memory_fill(plan: Leaf, hardware: Hardware) -> Block:
    """The share of one instance of each memory that each operand's tiles take."""
    sizes = {memory.name: memory.size_bits for memory in reversed(hardware.memories) if memory.size_bits}
    reserved = dict(plan.mapping.residence.reserved_bits)
    shares = [
        dict.fromkeys("WIO", 0.0)
        | {x.operand: x.held_bits / size for x in plan.cost.levels if x.memory == name}
        | {_OTHERS: reserved.get(name, 0) / size}
        for name, size in sizes.items()
    ]
    if not shares:
        return "No memory has a limit."
    unit = Unit("Share of the capacity", "%", 100)
    return charts.by_row("Memory fill", list(sizes), series_of(shares), unit, _COLOURS, range=[0, 100])


def _roofline(result: Result, roof: Roof) -> Chart:
    points = {}
    for number, moved in roof.moved.items():
        layer, cost = result.layers[number].layer, result.layers[number].cost
        tip = f"{number + 1}. {plain(layer.name)}\n{format_share(cost.utilisation)} utilised: {plain(cost.bottleneck)}"
        points[number] = cost.macs / moved, cost.macs / cost.cycles, tip
    return charts.roofline("Roofline", result.hardware.units, roof.ridge, points, "MACs per byte through the port")


def _energy_parts(costs: Sequence[Cost], hardware: Hardware, group: Callable[[LevelCost], str]) -> dict[str, float]:
    """From the array outwards, so that a stack reads like the hierarchy."""
    heights = {memory.name: height for height, memory in enumerate(hardware.memories)}
    parts = _array_energy(costs)
    for level in sorted((level for cost in costs for level in cost.levels), key=lambda level: heights[level.memory]):
        parts[group(level)] = parts.get(group(level), 0) + level.energy_pj
    return parts


def _array_energy(costs: Iterable[Cost]) -> dict[str, float]:
    columns = zip(
        *((x.mac_energy_pj, x.hop_energy_pj, x.vector_energy_pj, x.fused_energy_pj) for x in costs), strict=True
    )
    return dict(zip((_MACS, "Hops", "Vector work", "Fused parameters"), map(sum, columns), strict=True))


def _cycle_parts(costs: Iterable[Cost]) -> dict[str, float]:
    rows = (
        (x.compute_cycles, x.spatial_stall_cycles - x.fill_cycles, x.fill_cycles, x.temporal_stall_cycles)
        for x in costs
    )
    return dict(zip(_CYCLE_COLOURS, map(sum, zip(*rows, strict=True)), strict=True))
