"""The page of `explore`."""

from collections.abc import Callable, Iterator
from itertools import cycle
from typing import NamedTuple

from tilewright.explore.results import Exploration
from tilewright.explore.search.incumbents import Point
from tilewright.formats.documents import dump_yaml
from tilewright.formats.hardware import hardware_to_dict
from tilewright.report import explore as views
from tilewright.report.html import charts
from tilewright.report.html.blocks import Block, Chart, Code, Columns, Page, Panel, Picker, Section, Tabs
from tilewright.report.html.charts import Trace, Unit
from tilewright.report.html.hierarchy import diagram
from tilewright.report.spreadsheet import Record
from tilewright.report.tables import plain, table
from tilewright.units import format_count, format_energy

_CLICK = "Click a design for its memories and its hardware file."
_PARTS = ("array", "in_pe", "outside_pe")


class _Figure(NamedTuple):
    unit: Unit
    of: Callable[[Point], float]
    digits: str = "~s"

    def value(self, point: Point) -> float:
        return self.of(point) * self.unit.scale


_AREA = _Figure(Unit("Area, mm²"), lambda point: point.area_mm2, "~r")
_ENERGY = _Figure(charts.ENERGY, lambda point: point.energy_pj)
_CYCLES = _Figure(charts.CYCLES, lambda point: point.cycles)
_VIEWS = {
    "Energy and cycles": (_CYCLES, _ENERGY, _AREA),
    "Energy and area": (_AREA, _ENERGY, _CYCLES),
    "Cycles and area": (_AREA, _CYCLES, _ENERGY),
}


def page(result: Exploration) -> Page:
    designs = _designs(result)
    blocks: list[Block] = []
    subtitle = ""
    if result.sweep:
        subtitle = views.heading(result)
        curves = Tabs({name: [_curves(name, result, *figure)] for name, figure in _curve_views(result).items()})
        blocks += [Section("Sweep", [curves], _CLICK), Section("Values", [views.sweep_table(result)])]
    elif result.pareto:
        subtitle, front = views.heading(result), views.front_table(result)
        plots = Tabs({name: [_plot(name, result, designs, *figures)] for name, figures in _VIEWS.items()})
        marked = next((row for row, point in enumerate(result.pareto) if point is result.chosen), None)
        blocks += [Section("Pareto front", [plots], _CLICK), Section("Designs", [Picker(front, marked)], _CLICK)]
    chosen: list[Block] = [*views.about_chosen(result), Columns(_design("chosen", result.chosen))]
    blocks.append(Section("The chosen design", chosen))
    titles = ("Chosen area", *views.figure_titles(result)[1:])
    headlines = dict(zip(titles, views.figures(result.chosen, result), strict=True))
    title = f"Accelerators for {', '.join(network.name for network in result.networks)}"
    panels = [_panel(name, point, result) for name, point in designs]
    return Page(title, subtitle, headlines, blocks, panels, list(views.notes(result)))


def records(result: Exploration) -> Iterator[Record]:
    """A row for each variant of a sweep; or for each design on the front, then for a given design and the baseline."""
    for row, (values, _, point) in enumerate(result.sweep, 1):
        head = {"design": f"Row {row}", **values, "fits": bool(point), "chosen": point is result.chosen}
        yield head | ({**result.figures(point), "gap": point.gap} if point else {})
    for name, point in () if result.sweep else _designs(result):
        parts = {key: text.strip("-") for key, text in zip(_PARTS, views.parts(point.hardware), strict=True)}
        figures = result.figures(point)
        first = {key: figures.pop(key) for key in ("area_mm2", "energy_pj", "cycles")}
        yield {
            "design": name,
            "name": point.hardware.name,
            "chosen": point is result.chosen,
            **first,
            "gap": point.gap,
            **parts,
            **figures,
        }


def _designs(result: Exploration) -> list[tuple[str, Point]]:
    rows = [variant.point for variant in result.sweep] or result.pareto
    designs = [(f"Row {row}", point) for row, point in enumerate(rows, 1) if point]
    if not any(point is result.chosen for _, point in designs):
        designs.append(("Given" if result.answers else "Nearest", result.chosen))
    return [*designs, ("Baseline", result.baseline)] if result.baseline else designs


def _curve_views(result: Exploration) -> dict[str, tuple[Unit, str]]:
    clocked = {"Inferences a second": (Unit("Inferences a second"), "rate"), "Power": (Unit("Power", "W"), "watts")}
    always = {
        "Energy": (charts.ENERGY, "energy_pj"),
        "Cycles": (charts.CYCLES, "cycles"),
        "Area": (_AREA.unit, "area_mm2"),
    }
    return always | clocked if result.chosen.hardware.clock_hz else always


def _curves(name: str, result: Exploration, unit: Unit, figure: str) -> Chart:
    """Along the key with the most values, with a line for each combination of the others."""
    values = {key: list(dict.fromkeys(x.values[key] for x in result.sweep)) for key in result.sweep[0].values}
    along, lines = max(values, key=lambda key: len(values[key])), dict[str, dict[int, tuple[float, float, str]]]()
    for panel, (own, point) in enumerate((x.values, x.point) for x in result.sweep if x.point):
        others = ", ".join(f"{key}={text}" for key, text in own.items() if key != along)
        tip = f"{', '.join(map('='.join, own.items()))}\n{', '.join(views.figures(point)[:3])} cycles"
        height = unit.scale * (result.figures(point)[figure] or 0)
        lines.setdefault(others, {})[panel] = values[along].index(own[along]), height, tip
    traces = [
        charts.dots(title or name, points, color=colour) | {"mode": "lines+markers", "line": {"color": colour}}
        for (title, points), colour in zip(lines.items(), cycle((charts.BLUE, *charts.PALETTE)))
    ]
    ticks = {"tickvals": list(range(len(values[along]))), "ticktext": list(map(charts.label, values[along]))}
    x = {"title": {"text": charts.label(along)}, "zeroline": False, **ticks}
    y = unit.axis() | ({"tickformat": _AREA.digits} if unit is _AREA.unit else {})
    return charts.chart(name, traces, x, y, height=400, legend=len(lines) > 1)


def _plot(
    name: str, result: Exploration, designs: list[tuple[str, Point]], x: _Figure, y: _Figure, shade: _Figure
) -> Chart:
    def dots(title: str, wanted: Callable[[int, Point], bool], **marker: object) -> Trace:
        points = {
            number: (x.value(point), y.value(point), _tip(label, point))
            for number, (label, point) in enumerate(designs)
            if wanted(number, point)
        }
        return charts.dots(title, points, **marker)

    bar: Trace = {"title": {"text": shade.unit.title}, "tickformat": shade.digits, "ticksuffix": shade.unit.symbol}
    bar |= {"thickness": 12, "outlinewidth": 0}
    shades = list(map(shade.value, result.pareto))
    shading = {"color": shades, "colorscale": "Viridis", "colorbar": bar, "showscale": len(set(shades)) > 1}
    ring = {"size": 20, "symbol": "circle-open", "color": charts.RED, "line": {"width": 2}}
    traces = [
        dots("On the front", lambda number, _: number < len(result.pareto), size=11, **shading) | {"showlegend": False},
        dots("Baseline", lambda _, point: point is result.baseline, size=12, symbol="diamond", color=charts.INK),
        # Of the marks under the mouse Plotly names the smallest. A click anywhere in the ring is the page's to take.
        dots("Chosen", lambda _, point: point is result.chosen, size=6, color=charts.RED),
        dots("", lambda _, point: point is result.chosen, **ring) | {"showlegend": False, "meta": "ring"},
    ]
    across, up = (
        each.unit.spread_axis([each.value(point) for _, point in designs]) | {"tickformat": each.digits}
        for each in (x, y)
    )
    return charts.chart(name, traces, across, up, legend=True, height=440)


def _tip(label: str, point: Point) -> str:
    return "\n".join(
        (f"{label}: {', '.join(views.figures(point)[:3])} cycles", *map(plain, views.parts(point.hardware)))
    )


def _design(label: str, point: Point) -> list[Block]:
    file = Code(dump_yaml(hardware_to_dict(point.hardware)), f"design-{label.lower().replace(' ', '-')}.yaml")
    return [Section("Memory hierarchy", [diagram(point.hardware)]), Section("Hardware file", [file])]


def _panel(label: str, point: Point, result: Exploration) -> Panel:
    runs = zip(result.networks, point.networks, strict=True)
    rows = ((network.name, format_energy(pj), format_count(cycles)) for network, (pj, cycles) in runs)
    blocks = [table(("Network", "Energy", "Cycles"), rows), *_design(label, point)]
    return Panel(f"{label}: {point.hardware.name}", f"{', '.join(views.figures(point)[:3])} cycles", blocks)
