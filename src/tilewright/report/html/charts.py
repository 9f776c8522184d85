"""Plotly figures as plain values. Its Python classes are left alone: they take longer to load than a page to write."""

import colorsys
import html
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tilewright.report.html.blocks import Chart
from tilewright.report.tables import plain

Trace = dict[str, Any]
Series = Mapping[str, Sequence[float]]

BLUE, ORANGE, GREEN, RED, GREY, INK = "#2b6cb0", "#dd7f1b", "#23916b", "#c9484d", "#a5afbd", "#6b7686"
YELLOW = "#e0b43a"
OPERAND_COLOURS = {"W": BLUE, "I": ORANGE, "O": GREEN}
PALETTE = ("#f0c24b", "#7cc47f", "#3fa7c4", "#e8795a", "#5a6fd0", "#a678c2", "#1f7a68", "#e79ac0", "#9a6b4f", "#b9d9eb")
_NAMED_BARS = 8  # more names than this do not fit under a chart
_SPACED_BARS = 100  # beyond this, the gaps between bars would be all that one sees
_MOST_BARS = 400  # beyond this, bars would be narrower than a pixel and hide each other


class Unit(NamedTuple):
    """How an axis shows its values. With a `symbol` they are multiplied by `scale`, to take an SI prefix."""

    title: str
    symbol: str = ""
    scale: float = 1.0

    def axis(self) -> dict[str, object]:
        return {"title": _title(self.title), "ticksuffix": self.symbol, "tickformat": "~s", "rangemode": "tozero"}

    def spread_axis(self, values: Sequence[float]) -> dict[str, object]:
        """For points: logarithmic if they spread widely, with ticks at 1, 2 and 5 where those have room."""
        spread = max(values) / min(values) if min(values) > 0 else 1
        scale = {"type": "log", "dtick": "D2" if spread < 3000 else 1} if spread > 8 else {}
        if min(values) == max(values):  # Plotly would pad it by 1, which may be a million times the value
            return self.axis() | {"range": [0, 2 * values[0] or 1]}
        return self.axis() | {"rangemode": "normal", "minorloglabels": "complete"} | scale

    def scaled(self, values: Iterable[float]) -> list[float]:
        return [value * self.scale for value in values]


ENERGY, CYCLES, TIME = Unit("Energy", "J", 1e-12), Unit("Cycles"), Unit("Time", "s")


def colours_of(names: Iterable[str]) -> dict[str, str]:
    """A colour of its own for each name. Past the palette, hues are a golden angle apart."""
    colours = {}
    for number, name in enumerate(dict.fromkeys(names)):
        rgb = colorsys.hls_to_rgb(number * 0.382 % 1, 0.4 + number % 3 * 0.13, 0.55)
        colours[name] = PALETTE[number] if number < len(PALETTE) else "#" + bytes(int(255 * x) for x in rgb).hex()
    return colours


def on_one_scale(charts: Sequence[Chart]) -> None:
    """Give charts of stacked bars the same vertical axis."""
    stacks = (zip(*(trace["y"] for trace in chart.figure["data"]), strict=True) for chart in charts)
    top = max((sum(stack) for each in stacks for stack in each), default=0)
    for chart in charts:
        chart.figure["layout"]["yaxis"]["range"] = [0, 1.05 * top]


def label(text: object) -> str:
    """Plotly reads tags and entities in every label, and `%{…}` in some."""
    return html.escape(plain(text), quote=False).replace("%{", "%&#123;")


def series_of(bars: Sequence[Mapping[str, float]]) -> Series:
    """Each bar's parts, turned into each part's values. A part that a bar lacks is zero there."""
    return {part: [bar.get(part, 0) for bar in bars] for part in dict.fromkeys(part for bar in bars for part in bar)}


def chart(
    name: str,
    traces: Sequence[Trace],
    x: Mapping[str, object],
    y: Mapping[str, object],
    legend: bool = False,
    **layout: object,
) -> Chart:
    """The page sets the legend above the chart, where it can wrap. Its style sheet colours text and grid."""
    axis = {"automargin": True, "ticklabelstandoff": 4}
    defaults = {
        "height": 300,
        "margin": {"l": 10, "r": 14, "t": 24, "b": 10},
        "font": {"family": "system-ui, Segoe UI, Arial, sans-serif", "size": 12},
        **dict.fromkeys(("paper_bgcolor", "plot_bgcolor"), "rgba(0,0,0,0)"),
        "showlegend": False,
        "hovermode": "closest",
        "barmode": "stack",
    }
    keys = [
        (number, trace["name"], trace.get("fillcolor") or trace["marker"]["color"])
        for number, trace in enumerate(traces)
        if legend and trace.get("showlegend", "name" in trace) and len(trace["x"])
    ]
    figure = {"data": traces, "layout": defaults | {"xaxis": axis | {**x}, "yaxis": axis | {**y}} | layout}
    return Chart(name, figure, keys)


def by_layer(name: str, layers: Sequence[str], series: Series, unit: Unit, colours: Mapping[str, str]) -> Chart:
    """A stacked bar for each layer, which opens its panel. Where bars sum several layers, each opens its largest."""
    each = max(1, math.ceil(len(layers) / _MOST_BARS))
    runs = [range(first, min(first + each, len(layers))) for first in range(0, len(layers), each)]
    opens = [max(run, key=lambda number: sum(values[number] for values in series.values())) for run in runs]
    tips = [
        f"Layers {run.start + 1} to {run.stop}; the largest is " * (each > 1) + f"{number + 1}. {label(layers[number])}"
        for run, number in zip(runs, opens, strict=True)
    ]
    places = [run.start + (each + 1) / 2 for run in runs]
    hover = f"%{{hovertext}}<br>%{{y:.3s}}{unit.symbol}"
    shared = {"x": places, "customdata": opens, "hovertext": tips, "hovertemplate": hover}
    sums = {part: [sum(values[run.start : run.stop]) for run in runs] for part, values in series.items()}
    traces = [bar | shared | {"y": values} for bar, values in _bars(sums, unit, colours)]
    title = _title("Layer" + f", {each} to a bar" * (each > 1))
    x: dict[str, object] = {"range": [0.4, each * len(runs) + 0.6], "title": title, "showgrid": False}
    if len(layers) <= _NAMED_BARS:
        x |= {"tickvals": places, "ticktext": [label(_shortened(layer)) for layer in layers]}
        x["ticklabeloverflow"] = "allow"
    gap = 0.5 if len(layers) <= _NAMED_BARS else 0.15 if len(layers) <= _SPACED_BARS else 0
    return chart(name, traces, x, unit.axis(), legend=True, bargap=gap)


def by_row(
    name: str, rows: Sequence[str], series: Series, unit: Unit, colours: Mapping[str, str], **x: object
) -> Chart:
    """A stacked horizontal bar for each row, from the top."""
    hover = f"%{{x:{'.3~r' if unit.symbol == '%' else '.3s'}}}{unit.symbol}"
    shared = {"y": list(range(len(rows))), "orientation": "h", "hovertemplate": hover}
    traces = [bar | shared | {"x": values} for bar, values in _bars(series, unit, colours)]
    height = 90 + 30 * len(rows)
    return chart(name, traces, unit.axis() | x, named_rows(rows), len(series) > 1, height=height, bargap=0.3)


def named_rows(rows: Sequence[str]) -> dict[str, object]:
    """An axis with a name at each of 0, 1, 2 and so on, from the top."""
    names = [label(_shortened(row)) for row in rows]
    ticks: dict[str, object] = {"tickvals": list(range(len(rows))), "ticktext": names, "range": [len(rows) - 0.5, -0.5]}
    return ticks | {"showgrid": False, "zeroline": False, "fixedrange": True}


def dots(name: str, points: Mapping[int, tuple[float, float, str]], **marker: object) -> Trace:
    """Points by the number of the panel that each opens, with the lines of their tooltips."""
    x, y, tips = zip(*points.values(), strict=True) if points else ((), (), ())
    return {
        "type": "scatter",
        "mode": "markers",
        "name": label(name),
        "x": x,
        "y": y,
        "customdata": list(points),
        "hovertext": ["<br>".join(map(label, tip.split("\n"))) for tip in tips],
        "hoverinfo": "text",
        "marker": {"size": 9, "color": BLUE, "opacity": 0.85, "line": {"color": GREY, "width": 0.5}} | marker,
    }


def roofline(name: str, peak: float, ridge: float, points: Mapping[int, tuple[float, float, str]], x: str) -> Chart:
    """MACs a cycle against intensity. The roof rises to `peak`, which it reaches at the intensity `ridge`."""
    intensities = [ridge, *(intensity for intensity, _, _ in points.values())]
    corners = [min(intensities) / 3, ridge, max(intensities) * 3]
    roof = {"type": "scatter", "mode": "lines", "x": corners, "y": [peak * min(1, each / ridge) for each in corners]}
    traces = [roof | {"line": {"color": INK, "width": 1.5}, "hoverinfo": "skip"}, dots("Layers", points)]
    spans = {x: corners, "MACs per cycle": [peak * corners[0] / ridge / 3, peak, *(y for _, y, _ in points.values())]}
    across, up = (Unit(title).spread_axis(span) | {"tickformat": ",~r"} for title, span in spans.items())
    return chart(name, traces, across, up, height=280)


def _bars(series: Series, unit: Unit, colours: Mapping[str, str]) -> Iterable[tuple[Trace, list[float]]]:
    spare = colours_of(series)
    for part, values in series.items():
        if any(values):
            marker = {"color": colours.get(part) or spare[part], "line": {"width": 0}}
            yield {"type": "bar", "name": label(part), "marker": marker}, unit.scaled(values)


def _title(text: str) -> dict[str, object]:
    return {"text": text, "standoff": 8, "font": {"size": 12}}


def _shortened(name: str, most: int = 28) -> str:
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-most // 2 :]}"
