"""When each unit of a simulated chip was busy."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tilewright.report.html import charts
from tilewright.report.html.blocks import Chart
from tilewright.report.html.charts import Trace, label
from tilewright.tpu.timeline import TRACKS, Event

_NAMES = {
    "link_in": "From the host",
    "weights": "Weight fetch",
    "shift": "Weight shift",
    "matrix": "Matrix unit",
    "activation": "Activation",
    "vector": "Vector unit",
    "link_out": "To the host",
    "host": "Host",
}


def timeline(events: Sequence[Event], layers: Sequence[str], detail: int) -> Chart:
    """A bar for each event. With more than `detail` events, the busy share of each of that many slices of time."""
    start, end = min((x.start for x in events), default=0), max((x.end for x in events), default=1)
    tracks = [track for track in TRACKS if any(event.track == track for event in events)] or list(TRACKS)
    edges = np.linspace(start, end, detail + 1)
    trace = _bars(events, tracks, layers) if len(events) <= detail else _shades(events, tracks, layers, edges)
    x = charts.Unit("Cycle").axis() | {"range": [start, end], "tickformat": ",d"}
    rows = charts.named_rows([_NAMES.get(track, track) for track in tracks])
    return charts.chart("Timeline", [trace], x, rows, height=100 + 32 * len(tracks), barmode="overlay", bargap=0.25)


def busy_shares(events: Sequence[Event], edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """The share of each slice that at least one of the events covers."""
    starts, ends = np.array(sorted((event.start, event.end) for event in events), np.float64).T
    ends = np.maximum.accumulate(ends)
    starts[1:] = np.maximum(starts[1:], ends[:-1])
    busy = np.cumsum(ends - starts)
    # The busy time so far rises with the clock inside an event, and stands still between two.
    so_far = np.interp(edges, np.stack([starts, ends], 1).ravel(), np.stack([busy - (ends - starts), busy], 1).ravel())
    return np.asarray(np.diff(so_far) / np.diff(edges))


def _bars(events: Sequence[Event], tracks: list[str], layers: Sequence[str]) -> Trace:
    tips = (
        f"{label(layers[x.layer])}<br>instruction {x.instruction:,}, cycles {x.start:,} to {x.end:,}" for x in events
    )
    return {
        "type": "bar",
        "orientation": "h",
        "base": [event.start for event in events],
        "x": [event.end - event.start for event in events],
        "y": [tracks.index(event.track) for event in events],
        "customdata": [event.layer for event in events],
        "hovertext": list(tips),
        "hoverinfo": "text",
        "marker": {
            "color": [charts.PALETTE[(4 + x.layer) % len(charts.PALETTE)] for x in events],
            "line": {"width": 0},
        },
    }


def _shades(events: Sequence[Event], tracks: list[str], layers: Sequence[str], edges: NDArray[np.float64]) -> Trace:
    ends = np.zeros(len(layers))
    np.maximum.at(ends, [event.layer for event in events], [event.end for event in events])
    numbers = np.searchsorted(np.maximum.accumulate(ends), (edges[:-1] + edges[1:]) / 2).tolist()
    return {
        "type": "heatmap",
        "x": edges.tolist(),
        "z": [busy_shares([x for x in events if x.track == track], edges).round(2).tolist() for track in tracks],
        "customdata": [numbers] * len(tracks),
        "text": [[label(layers[number]) for number in numbers]] * len(tracks),
        "hovertemplate": "%{text}<br>%{z:.0%} busy near cycle %{x:,d}<extra></extra>",
        "colorscale": [[0, "#f4f6f9"], [1, charts.PALETTE[4]]],
        "colorbar": {"title": {"text": "Busy"}, "tickformat": ".0%", "thickness": 12, "outlinewidth": 0},
        "zmin": 0,
        "zmax": 1,
        "ygap": 8,
    }
