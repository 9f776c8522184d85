"""The page of `simulate`."""

from collections import defaultdict
from typing import Any

from tilewright.report import simulate as views
from tilewright.report.html import charts, systolic
from tilewright.report.html.blocks import Block, Chart, Code, Columns, Page, Panel, Picker, Section, Tabs
from tilewright.report.html.charts import CYCLES, ENERGY, series_of
from tilewright.report.html.timeline import timeline
from tilewright.report.layers import nest
from tilewright.report.spreadsheet import Record
from tilewright.report.tables import plain
from tilewright.tpu.results import Simulation
from tilewright.tpu.timeline import Event
from tilewright.units import format_count, format_energy, format_share, format_time

RUN_DETAIL, _LAYER_DETAIL = 1500, 300
_CLICK = "Click a layer for its own timeline and its loop nest."
_CYCLE_COLOURS = {
    "Array active": charts.BLUE,
    "Weight stall": charts.RED,
    "Weight shift": "#e0b43a",
    "Other": charts.GREY,
}


def page(result: Simulation) -> Page:
    names = [layer.name for layer in result.layers]
    cycles = series_of([dict(zip(_CYCLE_COLOURS, layer.cycles, strict=True)) for layer in result.layers])
    energy = series_of([layer.energy_by_part for layer in result.layers])
    by_layer: dict[str, list[Chart]] = {
        "Cycles": [charts.by_layer("Cycles by layer", names, cycles, CYCLES, _CYCLE_COLOURS)],
        "Energy": [charts.by_layer("Energy by layer", names, energy, ENERGY, {})],
    }
    blocks: list[Block] = [
        Section("Timeline", [timeline(result.timeline, names, RUN_DETAIL)], f"Drag to zoom. {_CLICK}"),
        Columns([systolic.section(result), Section("By layer", [Tabs({**by_layer, **_roofline(result)})])]),
        Section("Layers", [Picker(views.layer_table(result)), Code(views.summary(result))], _CLICK),
    ]
    title = f"{result.name} simulated on {result.machine.hardware.name}"
    return Page(title, views.facts(result), _headlines(result), blocks, _panels(result), list(views.notes(result)))


def records(result: Simulation) -> list[Record]:
    """A row for each layer."""
    content: dict[str, Any] = result.to_dict()
    return [{key: value for key, value in layer.items() if key != "accesses"} for layer in content["layers"]]


def _headlines(result: Simulation) -> dict[str, str]:
    return {
        "Time": format_time(result.seconds),
        "Cycles": f"{result.cycles:,}",
        "TOPS": f"{result.tops:.3g} of {result.machine.peak_tops:.3g}",
        "Array active": format_share(result.shares.array_active / max(result.cycles, 1)),
        "Energy": format_energy(result.energy_pj),
        "MACs": format_count(result.macs),
    }


def _roofline(result: Simulation) -> dict[str, list[Chart]]:
    """Nothing, if the weight memory sets no limit. A layer's time includes what was fetched ahead for it."""
    machine, fetching = result.machine, result.record.busy("weights", len(result.layers))
    points = {
        number: (
            x.macs / x.weight_bytes,
            x.macs / max(x.cycles.total, fetching[number]),
            f"{number + 1}. {plain(x.name)}",
        )
        for number, x in enumerate(result.layers)
        if x.macs and x.weight_bytes and x.cycles.total
    }
    if not points or not machine.ridge:
        return {}
    return {
        "Roofline": [charts.roofline("Roofline", machine.hardware.units, machine.ridge, points, "MACs per weight byte")]
    }


def _panels(result: Simulation) -> list[Panel]:
    names, panels = [layer.name for layer in result.layers], []
    events: dict[int, list[Event]] = defaultdict(list)
    for event in result.timeline:
        events[event.layer].append(event)
    for number, layer in enumerate(result.layers):
        blocks: list[Block] = [Section("Timeline", [timeline(events[number], names, _LAYER_DETAIL)])]
        blocks += [Section("Loop nest", [Code(nest(plan, result.machine.hardware))]) for plan in layer.plans]
        op = layer.op + " on the host" * layer.on_host
        facts = f"{op}: {layer.cycles.total:,} cycles, {format_energy(layer.energy_pj)}"
        panels.append(Panel(f"{number + 1}. {layer.name}", facts, blocks))
    return panels
