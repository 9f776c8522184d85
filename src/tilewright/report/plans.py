"""A mapped network in the terminal, and several side by side."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from tilewright.hardware import Hardware
from tilewright.mapping import precision_of
from tilewright.mapping.nest import brief
from tilewright.plan import Leaf
from tilewright.plan.result import Comparison, Result, case_of
from tilewright.report import arithmetic, curve, groups, language, layers, limits, loop_info, overview
from tilewright.report.tables import Table, plain, table
from tilewright.units import (
    format_area,
    format_count,
    format_energy,
    format_frequency,
    format_power,
    format_share,
    format_time,
)

_FEW_LAYERS = 8
_NOTABLE_GAP = 0.02
_SCREEN = 48  # lines, which leaves two for notes


def report(result: Result | Comparison) -> Iterator[str]:
    """Blocks of text, with the answer first. A chosen layer, or the only one, is shown in full."""
    first = list(language.answer(result.results if isinstance(result, Comparison) else [result]))
    blocks = [*first, *_report(result, _FEW_LAYERS)]
    spare = _SCREEN - sum(block.count("\n") + 2 for block in blocks) + 1
    if spare > 0 and isinstance(result, Result) and blocks[-1].startswith("--all"):
        blocks[-2] = overview.block_table(result, _FEW_LAYERS + spare)
    yield from blocks
    results = result.results if isinstance(result, Comparison) else (result,)
    for label, each in zip(labels_of(results), results, strict=True):
        if each.curve:
            yield plain(f"{label}. " * (len(results) > 1) + f"{curve.title(each.curve)}:")
            yield from (curve.traffic_table(each.curve), curve.legend(each.curve))


def _report(result: Result | Comparison, most_rows: int = 0) -> Iterator[str]:
    if isinstance(result, Comparison) and len({each.settings.phase for each in result.results}) > 1:
        for each in result.results:
            yield from (
                _report(each)
                if each.chosen or each.every_row
                else ["\n".join(map(plain, (_heading(each), *_summary(each))))]
            )
        yield "--phase shows the layers of one phase."
        return
    if isinstance(result, Comparison):
        for each in result.results:
            if each.chosen or each.every_row:
                yield from _report(each)
        yield from comparison(result.results)
        return
    yield _heading(result)
    yield "\n".join(map(plain, _summary(result)))
    if any(leaf.cost.macro_energy_pj for leaf in result.layers):
        yield arithmetic.macro_table(result)
    if result.chosen or len(result.layers) == 1:
        info = result.loop_info(result.chosen) if result.chosen else None
        place = result.network.places[result.chosen] if result.chosen else 0
        yield from (groups.loop_nest(result, x) for x in groups.fused_groups(result) if place in x.places)
        yield from layers.report(result.layers[place], result.hardware, info)
    elif result.every_row or len(result.layers) <= _FEW_LAYERS:
        yield mapping_table(result)
        yield cost_table(result)
        yield from groups.tables(result)
        yield from (groups.loop_nest(result, x) for x in groups.fused_groups(result))
    else:
        yield from filter(None, (overview.kind_table(result), "\n".join(map(plain, groups.summary(result)))))
        yield overview.block_table(result, most_rows)
        yield "--all has every layer's row and mapping, and --layer NAME one layer in full."


def to_json(result: Result | Comparison) -> dict[str, Any]:
    """The result's own keys, and each layer's loop information. Layers that are alike and mapped alike share it."""
    content: dict[str, Any] = result.to_dict()
    parts = (
        zip(result.results, content["results"], strict=True) if isinstance(result, Comparison) else [(result, content)]
    )
    for part, entries in parts:
        known: dict[object, object] = {}
        for plan, entry in zip(part.layers, entries["layers"], strict=True):
            if (key := case_of(plan)) not in known:
                known[key] = loop_info.to_dict(part.loop_info(plan.layer.name))
            entry["loop_info"] = known[key]
    return content


def notes(result: Result | Comparison) -> list[str]:
    """What the reader assumed and what no layer prices, for standard error."""
    network = (result.results[0] if isinstance(result, Comparison) else result).network
    skipped = ", ".join(f"{op} × {count}" for op, count in Counter(x.op for x in network.not_modelled).items())
    said = (
        text for each in (result.results if isinstance(result, Comparison) else [result]) for text in each.network.notes
    )
    return [plain(text) for text in (*dict.fromkeys(said), *[f"Not modelled: {skipped}."] * bool(skipped))]


def _heading(result: Result) -> str:
    phase = f", {result.tokens.phase}," if result.tokens else ""
    return plain(f"{result.network.name}{phase} on {language.chips(result)}: {facts(result)}")


def facts(result: Result) -> str:
    hardware = result.hardware
    widths = (f"{name} {bits}" for name, bits in zip(("W", "I", "O", "sums"), _widths(result), strict=False))
    parts = [f"{_array(hardware)} MAC units", f"{', '.join(widths)} bit"]
    parts += [format_frequency(hardware.clock_hz)] if hardware.clock_hz else []
    parts += [format_area(hardware.area_mm2)] if hardware.area_mm2 else []
    return "; ".join(parts)


def _array(hardware: Hardware) -> str:
    return " × ".join(str(axis.size) for axis in hardware.axes) or "1"


def _widths(result: Result) -> list[str]:
    """The bit widths of the products, or of all layers where there are none."""
    plans = [plan for plan in result.layers if plan.cost.macs] or result.layers
    used = [precision_of(plan.layer, result.hardware) for plan in plans]
    return ["/".join(map(str, sorted(set(column)))) for column in zip(*used, strict=True)]


def mapping_table(result: Result) -> Table:
    axes = [axis.name for axis in result.hardware.axes]
    rows = [
        (number, x.layer.name, *(brief(x.mapping.spatial.get(axis, ())) for axis in axes), brief(x.mapping.temporal))
        for number, x in enumerate(result.layers, 1)
    ]
    return table(("#", "Layer", *axes, "In time, from the innermost"), rows, align="rll" + "l" * len(axes))


def cost_table(result: Result) -> Table:
    has_gaps = bool(result.gap) and not result.overlaps

    def figures(macs: int, energy_pj: float, cycles: int, utilisation: float) -> tuple[str, ...]:
        return format_count(macs), format_energy(energy_pj), f"{cycles:,}", format_share(utilisation)

    def row(number: int, plan: Leaf) -> tuple[object, ...]:
        cost = plan.cost
        gap = [format_share(plan.gap or 0)] if has_gaps else []
        return (
            number,
            plan.layer.name,
            *figures(cost.macs, cost.energy_pj, cost.cycles, cost.utilisation),
            cost.bottleneck,
            *gap,
        )

    header = ("#", "Layer", "MACs", "Energy", "Cycles", "Utilisation", "Bottleneck", *["Gap"] * has_gaps)
    total = ("", "Total", *figures(result.macs, result.energy_pj, result.cycles, result.utilisation))
    return table(header, [row(*x) for x in enumerate(result.layers, 1)], align="rlrrrrl", footer=total)


def _summary(result: Result) -> Iterator[str]:
    yield from totals(result)
    yield from proof(result)


def totals(result: Result) -> Iterator[str]:
    time = f" ({format_time(result.seconds)})" if result.seconds else ""
    each = f", {format_energy(result.energy_pj / result.macs)} a MAC" if result.macs else ""
    yield f"In all: {format_energy(result.energy_pj)} and {result.cycles:,} cycles{time}{each}."
    if power := result.power:
        rate = f"{power.rate:,.0f}" if power.rate >= 1000 else f"{power.rate:.4g}"
        yield f"{rate} inferences a second at {format_power(1e3 * power.watts)}."
    if len(result.layers) > 1:
        yield from () if result.spread else overview.memory_lines(result)
        yield groups.traffic(result)
    yield from language.spread_lines(result)
    yield from explanation(result)


def explanation(result: Result) -> Iterator[str]:
    """The part of the totals that other tools report, and what limits the network."""
    products = [plan.cost for plan in result.layers if plan.cost.macs]
    if 0 < len(products) < len(result.layers):
        energy_pj, cycles = sum(cost.energy_pj for cost in products), sum(cost.cycles for cost in products)
        yield f"Layers with MACs alone: {format_energy(energy_pj)} and {cycles:,} cycles."
    yield from arithmetic.summary(result)
    yield from limits.bottlenecks(result)


def proof(result: Result) -> Iterator[str]:
    """What the search proved, and its effort."""
    if result.settings.search:
        priced = sum(plan.priced for plan in result.layers)
        effort = f"{format_time(result.search_seconds)}, {priced:,} mappings priced"
        yield f"{_verdict(result)} ({result.settings.search} search, {effort})."
    if result.gap and (result.gap >= _NOTABLE_GAP or not result.overlaps):
        yield "A longer --time-limit narrows the gap."


def _verdict(result: Result) -> str:
    objective = {"edp": "EDP"}.get(str(result.settings.objective), result.settings.objective)
    space = " among even mappings" * result.settings.even + " under the constraints" * result.settings.constrained
    if result.gap is None:
        return f"Mapped for {objective}{space}, with no proof"
    space += " before weights are fetched ahead" * (_fetched_ahead(result) > _NOTABLE_GAP / 2 * result.cycles)
    subject = f"The {result.settings.schedule} plan" if result.overlaps else "Each layer"
    if result.gap:
        return f"{subject} is proven within {max(result.gap, 1e-4):.2%} of its best {objective}{space}"
    return f"{subject} is proven optimal in {objective}{space}"


def _fetched_ahead(result: Result) -> int:
    """The cycles that layers outside fused groups gain."""
    return sum(leaf.cost.overlapped_cycles for leaf in result.layers if not leaf.tile)


def labels_of(results: tuple[Result, ...]) -> list[str]:
    """The accelerators' names, numbered where they repeat."""
    phased = len({result.settings.phase for result in results}) > 1
    names = [language.label(result) if phased else result.hardware.name for result in results]
    return [f"{name} ({number})" if names.count(name) > 1 else name for number, name in enumerate(names, 1)]


def comparison(results: tuple[Result, ...]) -> Iterator[str]:
    labels = labels_of(results)
    columns = [_overview(result) for result in results]
    rows = [(figure, *(column[figure] for column in columns)) for figure in columns[0]]
    yield table((results[0].network.name, *labels), rows)
    per_memory = [
        (label, memory, f"{count:,}", _per_mac(count, result))
        for label, result in zip(labels, results, strict=True)
        for memory, count in result.accesses().items()
    ]
    yield table(("Accelerator", "Memory", "Accesses", "Per MAC"), per_memory, align="ll")


def _overview(result: Result) -> dict[str, str]:
    hardware = result.hardware
    return {
        "MAC units": _array(hardware),
        "Bits of W, I, O, sums": ", ".join(_widths(result)),
        "Area": format_area(hardware.area_mm2) if hardware.area_mm2 else "-",
        "Memory accesses per MAC": _per_mac(sum(result.accesses().values()), result),
        "Energy": format_energy(result.energy_pj),
        "Energy per MAC": format_energy(result.energy_pj / result.macs) if result.macs else "-",
        "Cycles": f"{result.cycles:,}",
        "Time": format_time(result.seconds) if result.seconds else "-",
        "Utilisation": format_share(result.utilisation),
        "Main bottleneck": limits.causes(result)[0][0],
        "Proven gap": "-" if result.gap is None else format_share(result.gap),
    }


def _per_mac(count: int, result: Result) -> str:
    return f"{count / result.macs:.3g}" if result.macs else "-"
