"""When each unit of a simulated chip was busy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.report.html import charts
from tilewright.report.html.blocks import Chart
from tilewright.report.html.charts import Trace, label
from tilewright.tpu.isa import Unit
from tilewright.tpu.timeline import TRACKS, Event

Numbers = NDArray[np.float64]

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
_STALLS = "Array stalls"
_BUSY = ("#2b6cb0", "#6fa8dc")
_CAUSES = {
    "weight shift": (charts.YELLOW, ("shift",)),
    "weight fetch": (charts.RED, ("weights",)),
    "transfers": ("#a678c2", ("link_in", "link_out")),
    "vector work": (charts.GREEN, ("activation", "vector")),
    "the host": (charts.ORANGE, ("host",)),
    "latency": (charts.GREY, ()),
}
_ROW_HEIGHT = 0.8


class _Row(NamedTuple):
    """For each slice."""

    share: Numbers
    layer: NDArray[np.int64]
    tips: list[str]


def timeline(events: Sequence[Event], layers: Sequence[str], detail: int) -> Chart:
    """A row for each unit, filled to the share of each slice of time in which it is busy, and one for the stalls.

    Slices end where events do, unless that makes more than `detail`. Areas keep their weight at any width, where
    bars or an image would round a sliver up to a pixel.
    """
    spells = _by_track(events)
    moments = np.unique(np.concatenate([own[:, :2].ravel() for own in spells.values()] or [np.zeros(1)]))
    moments = moments if len(moments) > 1 else np.append(moments, moments + 1)
    edges = moments if len(moments) <= detail + 1 else np.linspace(moments[0], moments[-1], detail + 1)
    rows = {_NAMES.get(track, track): _unit(own, edges, layers) for track, own in spells.items()}
    areas = [
        _area(
            "Busy" if parity == 0 else "Busy, every second layer",
            colour,
            edges,
            [(place, 0 * row.share, row.share * (row.layer % 2 == parity)) for place, row in enumerate(rows.values())],
        )
        for parity, colour in enumerate(_BUSY)
    ]
    if Unit.MATRIX in spells:
        stalls = _stalls(spells, moments, edges)
        rows[_STALLS] = _waiting(stalls, spells[Unit.MATRIX], edges, layers)
        tops = np.cumsum(list(stalls.values()), axis=0)
        for (cause, share), top in zip(stalls.items(), tops, strict=True):
            areas.append(_area(f"Stall: {cause}", _CAUSES[cause][0], edges, [(len(rows) - 1, top - share, top)]))
    cover = {
        "type": "heatmap",
        "x": edges.tolist(),
        "z": [row.share.round(3).tolist() for row in rows.values()],
        "customdata": [row.layer.tolist() for row in rows.values()],
        "text": [row.tips for row in rows.values()],
        "hovertemplate": "%{text}<br>%{z:.0%} of the time near cycle %{x:,d}<extra></extra>",
        "opacity": 0,  # it only takes the mouse
        "showscale": False,
    }
    x = charts.Unit("Cycle").axis() | {"range": [edges[0], edges[-1]], "tickformat": ",d"}
    traces = [*(area for area in areas if area["x"]), cover]
    return charts.chart("Timeline", traces, x, charts.named_rows(list(rows)), legend=True, height=70 + 32 * len(rows))


def _by_track(events: Sequence[Event]) -> dict[str, Numbers]:
    """The start, end, instruction and layer of each event, from the earliest."""
    rows: dict[str, list[tuple[int, ...]]] = {track: [] for track in TRACKS}
    for event in events:
        rows[event.track].append(event[1:5])
    return {track: np.array(sorted(own), np.float64) for track, own in rows.items() if own}


def _busy(spells: Numbers, edges: Numbers) -> Numbers:
    """The share of each slice that at least one of the spells covers."""
    ends = np.maximum.accumulate(spells[:, 1])
    starts = np.maximum(spells[:, 0], np.append(0, ends[:-1]))
    busy = np.cumsum(ends - starts)
    # The busy time so far rises with the clock inside an event, and stands still between two.
    so_far = np.interp(edges, np.stack([starts, ends], 1).ravel(), np.stack([busy - (ends - starts), busy], 1).ravel())
    return np.asarray(np.diff(so_far) / np.diff(edges))


def _unit(spells: Numbers, edges: Numbers, layers: Sequence[str]) -> _Row:
    """A slice belongs to the layer that keeps this unit busy for longest in it, or else to the next that will."""
    owners, most = _next_layers(spells, edges), np.zeros(len(edges) - 1)
    by_layer = spells[np.argsort(spells[:, 3], kind="stable")]
    for own in np.split(by_layer, np.flatnonzero(np.diff(by_layer[:, 3])) + 1):
        share = _busy(own, edges)
        owners, most = np.where(share > most, int(own[0, 3]), owners), np.maximum(share, most)
    tips = [label(layers[number]) if busy else "Idle" for number, busy in zip(owners, most, strict=True)]
    covering = spells[np.maximum(np.searchsorted(spells[:, 0], edges[:-1], side="right") - 1, 0)]
    for place in np.flatnonzero((covering[:, 0] <= edges[:-1]) & (covering[:, 1] >= edges[1:])):
        start, end, instruction, _ = map(int, covering[place])
        tips[place] += f"<br>instruction {instruction:,}, cycles {start:,} to {end:,}"
    return _Row(_busy(spells, edges), owners, tips)


def _next_layers(spells: Numbers, edges: Numbers) -> NDArray[np.int64]:
    following = np.searchsorted(np.maximum.accumulate(spells[:, 1]), edges[:-1], side="right")
    return np.asarray(spells[np.minimum(following, len(spells) - 1), 3], np.int64)


def _stalls(spells: dict[str, Numbers], moments: Numbers, edges: Numbers) -> dict[str, Numbers]:
    """The share of each slice in which the array stands still, by the first of `_CAUSES` that is at work then."""
    left, shares = _busy(spells[Unit.MATRIX], moments) < 0.5, {}
    for cause, (_, tracks) in _CAUSES.items():
        working = [_busy(spells[track], moments) > 0.5 for track in tracks if track in spells]
        own = left & np.any(working, axis=0) if tracks else left
        left = left & ~own
        so_far = np.append(0, np.cumsum(own * np.diff(moments)))
        shares[cause] = np.diff(np.interp(edges, moments, so_far)) / np.diff(edges)
    return shares


def _waiting(stalls: dict[str, Numbers], array: Numbers, edges: Numbers, layers: Sequence[str]) -> _Row:
    shares, owners, causes = np.array(list(stalls.values())), _next_layers(array, edges), list(stalls)
    tips = [
        f"{label(layers[number])} waits: {causes[own.argmax()]}" if own.any() else "No stall"
        for number, own in zip(owners, shares.T, strict=True)
    ]
    return _Row(shares.sum(axis=0), owners, tips)


def _area(name: str, colour: str, edges: Numbers, bands: list[tuple[int, Numbers, Numbers]]) -> Trace:
    """A band is a row's place, and the shares between which each slice is filled."""
    x: list[float | None] = []
    y: list[float | None] = []
    for place, low, high in (band for band in bands if (band[2] > band[1]).any()):
        for shares, way in ((high, 1), (low, -1)):
            heights = (place + _ROW_HEIGHT * (0.5 - shares)).round(3)
            steps = np.flatnonzero(np.diff(heights, prepend=np.nan))
            x += np.repeat(edges[[*steps, -1]], 2)[1:-1].round(2).tolist()[::way]
            y += np.repeat(heights[steps], 2).tolist()[::way]
        x, y = [*x, None], [*y, None]
    look = {"mode": "none", "fill": "toself", "fillcolor": colour, "hoverinfo": "skip"}
    return {"type": "scatter", "name": name, "x": x, "y": y} | look
