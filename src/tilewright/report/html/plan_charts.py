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
_COLOURS = OPERAND_COLOURS | {_MACS: GREY, _OTHERS: GREY, "Hops": charts.INK, "Fused parameters": "#8a7f6b"}
_COLOURS |= {"Vector work": "#c26fa0"}
_CYCLE_COLOURS = {
    "Compute": charts.BLUE,
    "Idle units": GREY,
    "Systolic fill and drain": charts.YELLOW,
    "Start-up": "#a678c2",
    "Waiting for data": charts.RED,
}
_GROUPINGS: dict[str, Callable[[LevelCost], str]] = {
    "By level": lambda level: level.memory,
    "By operand": lambda level: level.operand,
    "By both": lambda level: f"{level.operand} in {level.memory}",
}


def energy_by_layer(results: Sequence[Result]) -> dict[str, list[Chart]]:
    """For each grouping a chart of each result, on one scale. A memory has one colour in all of them."""
    views = {}
    for title, group in _GROUPINGS.items():
        series = [series_of([_energy_parts([x.cost], each.hardware, group) for x in each.layers]) for each in results]
        colours = charts.colours_of(part for each in series for part in each if part not in _COLOURS) | _COLOURS
        views[title] = [
            charts.by_layer(f"Energy {title.lower()}", _names(result), own, ENERGY, colours)
            for result, own in zip(results, series, strict=True)
        ]
        charts.on_one_scale(views[title])
    return views


def energy_by_level(result: Result) -> Chart:
    """The whole network's energy: a bar for each memory, from the outermost, split by operand."""
    memories = {memory.name: dict.fromkeys("WIO", 0.0) for memory in reversed(result.hardware.memories)}
    for level in (level for plan in result.layers for level in plan.cost.levels):
        memories[level.memory][level.operand] += level.energy_pj
    parts = [*memories.values(), _array_energy([plan.cost for plan in result.layers])]
    return charts.by_row("Energy in all", [*memories, "MAC units"], series_of(parts), ENERGY, _COLOURS)


def time_by_layer(results: Sequence[Result]) -> list[Chart]:
    unit, ticks = _time_unit(results)
    views = []
    for result, tick in zip(results, ticks, strict=True):
        series = series_of([_cycle_parts([plan.cost], tick) for plan in result.layers])
        views.append(charts.by_layer("Stalls", _names(result), series, unit, _CYCLE_COLOURS))
    charts.on_one_scale(views)
    return views


def totals(results: Sequence[Result], labels: Sequence[str]) -> list[Chart]:
    """Several accelerators on one scale."""
    costs, (unit, ticks) = [[plan.cost for plan in result.layers] for result in results], _time_unit(results)
    energy = [_energy_parts(each, x.hardware, _GROUPINGS["By operand"]) for each, x in zip(costs, results, strict=True)]
    times = series_of(list(map(_cycle_parts, costs, ticks)))
    return [
        charts.by_row("Energy by accelerator", labels, series_of(energy), ENERGY, _COLOURS),
        charts.by_row(f"{unit.title} by accelerator", labels, times, unit, _CYCLE_COLOURS),
    ]


def _time_unit(results: Sequence[Result]) -> tuple[Unit, list[float]]:
    """With the length of each result's cycle. Accelerators are compared in seconds, if all have a clock."""
    clocks = [result.hardware.clock_hz or 0 for result in results]
    return (charts.TIME, [1 / hz for hz in clocks]) if len(clocks) > 1 and all(clocks) else (CYCLES, [1] * len(clocks))


def _names(result: Result) -> list[str]:
    return [plan.layer.name for plan in result.layers]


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


def _cycle_parts(costs: Iterable[Cost], tick: float) -> dict[str, float]:
    """What a layer spends beside other layers comes off its waits first, so that its parts add up to its cycles."""
    parts = dict.fromkeys(_CYCLE_COLOURS, 0.0)
    for x in costs:
        idle, left = x.spatial_stall_cycles - x.fill_cycles, x.cycles
        own = (x.compute_cycles, idle, x.fill_cycles, x.startup_cycles, x.temporal_stall_cycles)
        for name, cycles in zip(parts, own, strict=True):
            parts[name] += tick * min(cycles, left)
            left -= min(cycles, left)
    return parts
