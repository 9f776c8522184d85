"""An exploration as text."""

from collections.abc import Iterator

from tilewright.explore.analysis.robustness import ERROR, Outcome
from tilewright.explore.analysis.sensitivity import Limits
from tilewright.explore.designs.places import Place, place_of
from tilewright.explore.results import Exploration
from tilewright.explore.search.incumbents import Point, figure_of
from tilewright.formats.notation import format_loop
from tilewright.hardware import Hardware, Memory
from tilewright.mapping import precision_of
from tilewright.report.tables import Table, plain, table
from tilewright.search import Objective
from tilewright.units import format_area, format_count, format_energy, format_share, format_size

_FIGURES = ("Area", "Energy", "Cycles", "EDP, J·cycles")
_PARTS = ("Array", "In each PE", "Outside")
_OBJECTIVES = {Objective.EDP: "EDP", Objective.ENERGY: "energy", Objective.LATENCY: "cycles"}


def report(result: Exploration) -> Iterator[str]:
    """Blocks of text."""
    if result.pareto:
        yield from (heading(result), front_table(result))
    yield from about_chosen(result)


def front_table(result: Exploration) -> Table:
    rows = (
        (f"{'*' if point is result.chosen else ''}{row}", *figures(point), *parts(point.hardware))
        for row, point in enumerate(result.pareto, 1)
    )
    return table(("Row", *_FIGURES, *_PARTS), rows, align="rrrrrlll")


def about_chosen(result: Exploration) -> Iterator[str]:
    yield from _chosen(result)
    if result.answers:
        yield _limits(result.answers.limits)
        doubled = ((part, *_changes(point, result.chosen)) for part, point in result.answers.doublings)
        yield table(("Doubling, at the same energy per access", "Area", "Energy", "Cycles", "EDP"), doubled)
        yield from _robustness(result, result.answers.robustness)


def notes(result: Exploration) -> Iterator[str]:
    products = (layer for network in result.networks for layer in network.layers if layer.macs)
    for bits in dict.fromkeys(precision_of(layer, result.chosen.hardware) for layer in products):
        yield f"Bits: W {bits.W}, I {bits.I}, O {bits.O}, partial sums {bits.partial}."
    for network in result.networks:
        yield from network.notes
        if network.not_modelled:
            operators = ", ".join(dict.fromkeys(skipped.op for skipped in network.not_modelled))
            yield f"Not modelled in {network.name}: {operators}."
    if result.gap:
        yield f"Not proven: some layers are up to {format_share(result.gap)} from their optimum. Raise --time-limit."


def figures(point: Point) -> tuple[str, ...]:
    cycles = format_count(point.cycles)
    area = format_area(point.area_mm2) if point.area_mm2 else "unknown"
    return area, format_energy(point.energy_pj), cycles, f"{point.edp / 1e12:.4g}"


def parts(hardware: Hardware) -> tuple[str, ...]:
    """The array with its dataflow, the memories in the PE, and those outside."""
    shape = "×".join(str(axis.size) for axis in hardware.axes) or "1"
    flows = ("free" if x.dataflow is None else "+".join(map(format_loop, x.dataflow)) or "-" for x in hardware.axes)
    places = (
        ", ".join(_memory(x) for x in hardware.memories if place_of(hardware, x) is place) or "-"
        for place in (Place.IN_PE, Place.OUTSIDE_PE)
    )
    return f"{shape} {' | '.join(flows)}", *places


def _memory(memory: Memory) -> str:
    port = memory.ports[0]
    banks = f"{port.width_bits // port.word_bits}×" if port.width_bits > port.word_bits else ""
    return f"{''.join(memory.operands)} {format_size(memory.size_bits or 0)}/{banks}{port.word_bits}b"


def heading(result: Exploration) -> str:
    weighted = zip(result.networks, result.weights, strict=True)
    names = " + ".join(network.name if weight == 1 else f"{weight:g} × {network.name}" for network, weight in weighted)
    found = "only the best sought" if result.best_only else f"{len(result.pareto):,} on the front"
    return (
        f"{plain(names)} in {plain(result.space)}, up to {format_area(result.budget_mm2 or 0)}: "
        f"{result.considered:,} designs, {result.considered - result.mapped:,} ruled out by a bound, "
        f"{result.mapped:,} mapped, {found}.\n"
        f"Each layer is mapped for the least {_OBJECTIVES[result.objective]}. Memories: operands, size/banks×word."
    )


def _chosen(result: Exploration) -> Iterator[str]:
    chosen, baseline = result.chosen, result.baseline
    rows = [(point.hardware.name, *figures(point), *parts(point.hardware)) for point in (chosen, baseline) if point]
    yield table(("Chosen", *_FIGURES, *_PARTS), rows, align="lrrrrlll")
    if baseline:
        ratio = _ratio(figure_of(chosen, result.objective), figure_of(baseline, result.objective))
        yield f"{plain(chosen.hardware.name)} has {ratio:.2f} of the baseline's {_OBJECTIVES[result.objective]}."
    if len(result.networks) > 1:
        runs = zip(result.networks, chosen.networks, strict=True)
        yield table(
            ("Network", "Energy", "Cycles"), ((x.name, format_energy(pj), format_count(n)) for x, (pj, n) in runs)
        )
    if result.pareto and not result.answers:
        others = "" if result.best_only else "--pick ROW chooses another design, "
        yield f"{others}--explain examines it and --save FILE writes it for `map --arch`."


def _limits(limits: Limits) -> str:
    titles = ("Cycles, by each layer's bottleneck", "Energy", "Area")
    return "\n".join(
        f"{title}: {', '.join(f'{plain(name)} {format_share(share)}' for name, share in shares.items())}"
        for title, shares in zip(titles, limits, strict=True)
        if shares
    )


def _robustness(result: Exploration, outcomes: tuple[Outcome, ...]) -> Iterator[str]:
    header = (f"If costs are {ERROR:.0%} off", "Area", "Energy", "Cycles", "EDP")
    rows = [(outcome.scenario, *_changes(outcome.point, result.chosen)) for outcome in outcomes]
    if not result.pareto:
        yield table(header, rows)
        return
    verdicts = (_verdict(outcome, result.objective) for outcome in outcomes)
    yield table(
        (*header, "Still the best?"), ((*row, x) for row, x in zip(rows, verdicts, strict=True)), align="lrrrrl"
    )
    yield f"It is the best in {sum(bool(outcome.survives) for outcome in outcomes)} of {len(outcomes)} cases."


def _verdict(outcome: Outcome, objective: Objective) -> str:
    if not outcome.fits:
        return "no: over the budget"
    if not outcome.rival:
        return "yes"
    saved = 1 - _ratio(figure_of(outcome.rival, objective), figure_of(outcome.point, objective))
    return f"no: {format_share(saved)} less {_OBJECTIVES[objective]} with {'; '.join(parts(outcome.rival.hardware))}"


def _changes(point: Point, before: Point) -> Iterator[str]:
    for name in ("area_mm2", "energy_pj", "cycles", "edp"):
        yield f"{_ratio(getattr(point, name), getattr(before, name)) - 1:+z.1%}"


def _ratio(value: float, reference: float) -> float:
    return value / reference if reference else 1.0
