"""The chart of least off-chip traffic against the size of the shared buffer."""

import math

from tilewright.hardware import Schedule
from tilewright.plan.curve import Curve
from tilewright.report import curve as words
from tilewright.report.html import charts
from tilewright.report.html.blocks import Chart, Columns, Section
from tilewright.report.html.charts import Trace, Unit
from tilewright.units import format_size

# Each lies on the last where they are equal, so each is thinner.
_STYLES = {
    Schedule.LAYERWISE: (charts.ORANGE, 5),
    Schedule.RESIDENT: (charts.GREEN, 3.25),
    Schedule.FUSED: (charts.BLUE, 1.5),
}
_MOST_TICKS = 7


def section(curve: Curve) -> Section:
    return Section(words.title(curve), [Columns([_chart(curve), words.traffic_table(curve)])], words.legend(curve))


def _chart(curve: Curve) -> Chart:
    sizes = [point.size_bits for point in curve.points]
    least = {"type": "scatter", "mode": "lines", "name": words.LEAST, "hoverinfo": "skip"}
    floor = {"x": [sizes[0], sizes[-1]], "y": [curve.least_bits] * 2, "marker": {"color": charts.INK}}
    traces = [least | floor | {"line": {"width": 1, "dash": "dash"}}, *(_line(curve, x) for x in Schedule)]
    moved = [curve.least_bits, *(x.bits for point in curve.points for x in point.traffic.values())]
    across, up = _size_axis(f"Size of {charts.label(curve.memory)}", sizes), _size_axis("Off the chip", moved)
    return charts.chart("Traffic against buffer size", traces, across, up, legend=True)


def _line(curve: Curve, schedule: Schedule) -> Trace:
    """A point that is not proven optimal is hollow."""
    points = {point.size_bits: point.traffic[schedule] for point in curve.points if schedule in point.traffic}
    (colour, width), name = _STYLES[schedule], words.LABELS[schedule]
    symbols = ["circle-open" if x.gap else "circle" for x in points.values()]
    return {
        "type": "scatter",
        "mode": "lines+markers",
        "name": name,
        "x": list(points),
        "y": [x.bits for x in points.values()],
        "hovertext": [f"{name} in {format_size(size)}: {words.cell(x)}" for size, x in points.items()],
        "hoverinfo": "text",
        "line": {"width": width},
        "marker": {"color": colour, "size": 6 + 1.5 * width, "symbol": symbols},
    }


def _size_axis(title: str, bits: list[int]) -> dict[str, object]:
    """Logarithmic, with ticks at powers of two."""
    low, high = math.floor(math.log2(min(bits)) - 0.1), math.ceil(math.log2(max(bits)) + 0.1)
    ticks = [2**power for power in range(low, high + 1, math.ceil((high - low) / _MOST_TICKS))]
    scale = {"type": "log", "range": [power * math.log10(2) for power in (low, high)], "rangemode": "normal"}
    return Unit(title).axis() | scale | {"tickvals": ticks, "ticktext": list(map(format_size, ticks))}
