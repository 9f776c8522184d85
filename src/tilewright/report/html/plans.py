"""The page of `map` and `evaluate`."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tilewright.commands.evaluate import Evaluation
from tilewright.cost.loop_info import loop_info
from tilewright.hardware import Hardware
from tilewright.plan import Leaf
from tilewright.plan.result import Comparison, Result, case_of
from tilewright.report import arithmetic, checks, groups, language, layers, overview, plans
from tilewright.report import loop_info as loop_views
from tilewright.report.html import curve, plan_charts
from tilewright.report.html.blocks import Block, Code, Columns, Page, Panel, Picker, Renumbered, Section, Tabs
from tilewright.report.html.hierarchy import diagram
from tilewright.report.spreadsheet import Record
from tilewright.report.tables import plain, table
from tilewright.units import format_count, format_energy, format_power, format_share, format_size, format_time

_MOST_ROWS = 24
_CLICK = "Click a layer for its loop nest, its loop information and its memory fill."
_KEPT = "A fused group's loops are in the details of each of its layers."
_STALLS = "Compute is what the layer would take with every unit busy."
_MACRO, _NOISE = "Energy by circuit", "Noise and accuracy are not modelled."
_TOPICS: dict[str, tuple[Callable[[Result], Block], str]] = {
    "Roofline": (plan_charts.rooflines, "One for each port of a shared memory, from the busiest."),
    "Energy by level and operand": (plan_charts.energy_by_level, "Over the whole network."),
    "Memory hierarchy": (lambda result: diagram(result.hardware), "Each operand has a lane from its home."),
}


def page(result: Result | Comparison) -> Page:
    results = _results(result)
    if len(results) > 1:
        return _comparison_page(results)
    only = results[0]
    energy = Tabs({title: [chart] for title, (chart,) in plan_charts.energy_by_layer(results).items()})
    stalls = Section("Cycles and stalls", plan_charts.time_by_layer(results), _STALLS)
    roofline, *others = (Section(title, [view(only)], hint) for title, (view, hint) in _TOPICS.items())
    blocks: list[Block] = [Section("Energy by layer", [energy], _CLICK), Columns([stalls, roofline]), Columns(others)]
    blocks.append(Section("Layers", [_tables(only)], _CLICK))
    blocks[2:2] = [Section("On the chip", kept, _KEPT)] if (kept := _on_chip(only)) else []
    totals, *shares = _overview(only)
    blocks[:1] = [totals, blocks[0], *shares, *([curve.section(only.curve)] if only.curve else [])]
    if isinstance(only, Evaluation) and only.checks:
        blocks.append(Section("Model against executor", [*checks.report(only), *checks.differences(only)]))
    title = f"{only.network.name} on {language.chips(only)}"
    subtitle = " ".join([f"{plans.facts(only)}.", *plans.proof(only)])
    return Page(title, subtitle, _headlines(only), blocks, _panels(results)[0], plans.notes(only), _chosen(only))


def records(result: Result | Comparison) -> Iterator[Record]:
    """A row for each layer on each accelerator."""
    results = _results(result)
    for label, each in zip(plans.labels_of(results), results, strict=True):
        content: dict[str, Any] = each.to_dict()
        for entry in content["layers"]:
            levels = {f"{x['operand']}.{x['memory']}": x["energy_pj"] for x in entry["levels"]}
            figures = {key: value for key, value in entry.items() if key not in ("mapping", "loops")}
            yield {"arch": label} | figures | {"energy_pj_of": levels}


def _results(result: Result | Comparison) -> tuple[Result, ...]:
    return result.results if isinstance(result, Comparison) else (result,)


def _comparison_page(results: tuple[Result, ...]) -> Page:
    labelled = dict(zip(plans.labels_of(results), results, strict=True))
    panels, numbers = _panels(results)

    def opening(views: Iterable[Block]) -> dict[str, list[Block]]:
        return {x: [Renumbered(own, [view])] for x, own, view in zip(labelled, numbers, views, strict=True)}

    def beside(views: Iterable[Block]) -> Columns:
        return Columns([Section(*each) for each in opening(views).items()])

    totals = Columns(plan_charts.totals(results, list(labelled)))
    clocked = all(result.seconds for result in results)
    hint = "" if clocked else "An accelerator has no clock, so time is charted in cycles, which may differ in length."
    energy = Tabs({title: [beside(views)] for title, views in plan_charts.energy_by_layer(results).items()})
    blocks = [
        Section("Side by side", [*_answers(results), totals, *plans.comparison(results)], hint),
        Section("Energy by layer", [energy], f"On one scale. {_CLICK}"),
        Section("Time and stalls", [beside(plan_charts.time_by_layer(results))], f"On one scale. {_STALLS}"),
        *(Section(title, [beside(map(view, results))], hint) for title, (view, hint) in _TOPICS.items()),
    ]
    if macros := [Section(x, [arithmetic.macro_table(y)]) for x, y in labelled.items() if arithmetic.macro_energies(y)]:
        blocks.append(Section(_MACRO, [Columns(macros)], _NOISE))
    if kept := {label: own for label, x in labelled.items() if (own := _on_chip(x))}:
        blocks.append(Section("On the chip", [Tabs(kept)], _KEPT))
    if curves := {label: [curve.section(x.curve)] for label, x in labelled.items() if x.curve}:
        blocks.append(Section("Traffic against buffer size", [Tabs(curves)]))
    blocks.append(Section("Layers", [Tabs(opening(map(_tables, results)))], _CLICK))
    title = f"{results[0].network.name} on {', '.join(labelled)}"
    subtitle = "\n".join(f"{label}: {' '.join(plans.proof(x))}" for label, x in labelled.items())
    return Page(title, subtitle, {}, blocks, panels, plans.notes(Comparison(results)), _chosen(results[0]))


def _chosen(result: Result) -> int | None:
    return next((number for number, leaf in enumerate(result.layers) if leaf.layer.name == result.chosen), None)


def _headlines(result: Result) -> dict[str, str]:
    return {
        "Energy": format_energy(result.energy_pj),
        "Cycles": f"{result.cycles:,}",
        **({"Time": format_time(result.seconds)} if result.seconds else {}),
        **({"Power": format_power(1e3 * result.power.watts)} if result.power else {}),
        "Off chip": format_size(round(result.offchip_bits)),
        "Utilisation": format_share(result.utilisation),
        "MACs": format_count(result.macs),
        **({"Energy per MAC": format_energy(result.energy_pj / result.macs)} if result.macs else {}),
    }


def _tables(result: Result) -> Tabs:
    return Tabs({"Costs": [Picker(plans.cost_table(result))], "Mappings": [Picker(plans.mapping_table(result))]})


def _answers(results: Sequence[Result]) -> list[Block]:
    return [language.answer_table(results)] if results[0].tokens else []


def _overview(result: Result) -> list[Block]:
    """What the terminal shows."""
    blocks: list[Block] = [Section("Totals and limits", [*_answers([result]), *map(plain, plans.totals(result))])]
    if arithmetic.macro_energies(result):
        blocks.append(Section(_MACRO, [arithmetic.macro_table(result)], _NOISE))
    if len(result.layers) > _MOST_ROWS / 2:
        tables = (overview.kind_table(result), overview.block_table(result, _MOST_ROWS))
        blocks.append(Section("Where the time goes", list(filter(None, tables))))
    return blocks


def _on_chip(result: Result) -> list[Block]:
    tables: dict[str, Sequence[Block]] = {each.header[0]: [each] for each in groups.tables(result)}
    return [Tabs({"In short": list(map(plain, groups.summary(result))), **tables})] if tables else []


class _Mapped(NamedTuple):
    """A layer in one of the results, with the loops of its fused group."""

    label: str
    hardware: Hardware
    leaf: Leaf
    group: str


def _panels(results: tuple[Result, ...]) -> tuple[list[Panel], list[list[int]]]:
    """A panel for each layer, and each result's panels by number: their phases and chips may give other layers.

    Layers that are alike and mapped alike share their blocks.
    """
    found: dict[Hashable, tuple[int, str, list[_Mapped]]] = {}
    numbers: list[list[int]] = []
    for label, result in zip(plans.labels_of(results), results, strict=True):
        fused = ((x.places, groups.loop_nest(result, x)) for x in groups.fused_groups(result))
        nests = {place: nest for places, nest in fused for place in places}
        numbers.append([])
        for place, leaf in enumerate(result.layers):
            first = len(found), f"{place + 1}. {leaf.layer.name}", list[_Mapped]()
            number, _, mapped = found.setdefault((result.settings.phase, leaf.layer.name), first)
            mapped.append(_Mapped(label, result.hardware, leaf, nests.get(place, "")))
            numbers[-1].append(number)
    known: dict[Hashable, Sequence[Block]] = {}
    panels = []
    for _, title, mapped in found.values():
        if (case := tuple((x.label, case_of(x.leaf), x.leaf.cost.cycles) for x in mapped)) not in known:
            details = [_details(x.leaf, x.hardware) for x in mapped]
            beside = Columns([Section(x.label, own) for x, own in zip(mapped, details, strict=True)])
            known[case] = [_layer_on_each(mapped), beside] if len(mapped) > 1 else details[0]
        loops = [Section(f"Its fused group on {x.label}", [Code(x.group)]) for x in mapped if x.group]
        panels.append(Panel(title, layers.description(mapped[0].leaf), known[case], loops))
    return panels, numbers


def _layer_on_each(mapped: Sequence[_Mapped]) -> Block:
    rows = []
    for label, hardware, leaf, _ in mapped:
        time = format_time(leaf.cost.cycles / hardware.clock_hz) if hardware.clock_hz else "-"
        rows.append((label, format_energy(leaf.cost.energy_pj), time, f"{leaf.cost.cycles:,}", leaf.cost.bottleneck))
    return table(("Accelerator", "Energy", "Time", "Cycles", "Bottleneck"), rows, align="lrrrl")


def _details(plan: Leaf, hardware: Hardware) -> list[Block]:
    cost = plan.cost
    info = loop_info(plan.mapped, hardware, plan.mapping)
    return [
        f"{format_energy(cost.energy_pj)} and {cost.cycles:,} cycles. {layers.verdict(cost)}",
        Section("Loop nest", [Code(layers.nest(plan, hardware))]),
        Section("Memory fill", [plan_charts.memory_fill(plan, hardware)]),
        Section("Loop information", [Code(loop_views.memory_centric_nest(info)), *loop_views.operand_tables(info)]),
        Section("Energy", [layers.energy_table(cost, hardware)]),
        Section("Cycles", list(layers.cycle_tables(cost))),
    ]
