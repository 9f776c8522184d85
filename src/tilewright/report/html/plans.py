"""The page of `map` and `evaluate`."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

from tilewright.commands.evaluate import Evaluation
from tilewright.cost.loop_info import loop_info
from tilewright.hardware import Hardware
from tilewright.plan import Leaf
from tilewright.plan.result import Comparison, Result, case_of
from tilewright.report import checks, layers, plans
from tilewright.report import loop_info as loop_views
from tilewright.report.html import plan_charts
from tilewright.report.html.blocks import Block, Code, Columns, Page, Panel, Picker, Section, Tabs
from tilewright.report.html.hierarchy import diagram
from tilewright.report.spreadsheet import Record
from tilewright.report.tables import plain, table
from tilewright.units import format_count, format_energy, format_share, format_time

_CLICK = "Click a layer for its loop nest, its loop information and its memory fill."
_STALLS = "Compute is what the layer would take with every unit busy."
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
    if lines := list(map(plain, plans.explanation(only))):
        blocks.insert(2, Section("Totals and limits", lines))
    if isinstance(only, Evaluation) and only.checks:
        blocks.append(Section("Model against executor", [*checks.report(only), *checks.differences(only)]))
    title = f"{only.network.name} on {only.hardware.name}"
    subtitle = " ".join([f"{plans.facts(only)}.", *plans.proof(only)])
    return Page(title, subtitle, _headlines(only), blocks, _panels(results), plans.notes(only), _chosen(only))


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

    def beside(views: Iterable[Block]) -> Columns:
        return Columns([Section(label, [view]) for label, view in zip(labelled, views, strict=True)])

    clocked = all(result.seconds for result in results)
    hint = "" if clocked else "An accelerator has no clock, so time is charted in cycles, which may differ in length."
    energy = Tabs({title: [beside(views)] for title, views in plan_charts.energy_by_layer(results).items()})
    blocks = [
        Section(
            "Side by side", [Columns(plan_charts.totals(results, list(labelled))), *plans.comparison(results)], hint
        ),
        Section("Energy by layer", [energy], f"On one scale. {_CLICK}"),
        Section("Time and stalls", [beside(plan_charts.time_by_layer(results))], f"On one scale. {_STALLS}"),
        *(Section(title, [beside(map(view, results))], hint) for title, (view, hint) in _TOPICS.items()),
    ]
    blocks.append(Section("Layers", [Tabs({label: [_tables(x)] for label, x in labelled.items()})], _CLICK))
    title = f"{results[0].network.name} on {', '.join(labelled)}"
    subtitle = "\n".join(f"{label}: {' '.join(plans.proof(x))}" for label, x in labelled.items())
    return Page(title, subtitle, {}, blocks, _panels(results), plans.notes(Comparison(results)), _chosen(results[0]))


def _chosen(result: Result) -> int | None:
    return next((number for number, leaf in enumerate(result.layers) if leaf.layer.name == result.chosen), None)


def _headlines(result: Result) -> dict[str, str]:
    return {
        "Energy": format_energy(result.energy_pj),
        "Cycles": f"{result.cycles:,}",
        **({"Time": format_time(result.seconds)} if result.seconds else {}),
        "Utilisation": format_share(result.utilisation),
        "MACs": format_count(result.macs),
        **({"Energy per MAC": format_energy(result.energy_pj / result.macs)} if result.macs else {}),
    }


def _tables(result: Result) -> Tabs:
    return Tabs({"Costs": [Picker(plans.cost_table(result))], "Mappings": [Picker(plans.mapping_table(result))]})


def _panels(results: tuple[Result, ...]) -> list[Panel]:
    """A panel for each layer. Layers that are alike and mapped alike share their blocks."""
    known: dict[Hashable, Sequence[Block]] = {}
    labels, panels = plans.labels_of(results), []
    for number, mapped in enumerate(zip(*(result.layers for result in results), strict=True), 1):
        if (case := tuple(map(case_of, mapped))) not in known:
            details = [_details(plan, result.hardware) for plan, result in zip(mapped, results, strict=True)]
            together = [_layer_on_each(mapped, results), Columns(list(map(Section, labels, details)))]
            known[case] = together if len(results) > 1 else details[0]
        panels.append(Panel(f"{number}. {mapped[0].layer.name}", layers.description(mapped[0]), known[case]))
    return panels


def _layer_on_each(mapped: Sequence[Leaf], results: tuple[Result, ...]) -> Block:
    rows = []
    for label, leaf, result in zip(plans.labels_of(results), mapped, results, strict=True):
        cost, clock_hz = leaf.cost, result.hardware.clock_hz
        time = format_time(cost.cycles / clock_hz) if clock_hz else "-"
        rows.append((label, format_energy(cost.energy_pj), time, f"{cost.cycles:,}", cost.bottleneck))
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
