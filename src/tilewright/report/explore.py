"""An exploration as text."""

from collections.abc import Iterator

from tilewright.explore.analysis.robustness import ERROR, Trial
from tilewright.explore.analysis.sensitivity import Limits
from tilewright.explore.designs.places import Place, place_of
from tilewright.explore.questions import lacks
from tilewright.explore.results import Exploration
from tilewright.explore.search.incumbents import Point, figure_of
from tilewright.formats.notation import format_loop
from tilewright.hardware import Hardware, Memory, Schedule
from tilewright.hardware.technology import LEAST_CACTI_NM
from tilewright.mapping import precision_of
from tilewright.report.tables import Table, plain, table
from tilewright.search import Objective
from tilewright.units import (
    format_area,
    format_count,
    format_energy,
    format_power,
    format_rate,
    format_share,
    format_size,
)

_FIGURES = ("Area", "Energy", "Cycles", "EDP, J·cycles")
_PARTS = ("Array", "In each PE", "Outside")
_OBJECTIVES = {Objective.EDP: "EDP", Objective.ENERGY: "energy", Objective.LATENCY: "cycles"}
_METHODS = {
    Schedule.LAYERWISE: "Each layer is mapped for the least {}.",
    Schedule.RESIDENT: "Networks are planned for the least {}, with whole tensors on the chip.",
    Schedule.FUSED: "Networks are planned for the least {}, with fusion.",
}
_NOTED_GAP = 5e-4  # less would show as 0.0%


def report(result: Exploration) -> Iterator[str]:
    """Blocks of text."""
    if result.sweep:
        yield from (heading(result), sweep_table(result))
    elif result.space:
        yield from (heading(result), front_table(result) if result.pareto else "")
    yield from about_chosen(result)


def front_table(result: Exploration) -> Table:
    rows = (
        (_row(row, point, result), *figures(point, result), *parts(point.hardware))
        for row, point in enumerate(result.pareto, 1)
    )
    titles = figure_titles(result)
    return table(("Row", *titles, *_PARTS), rows, align="r" * (1 + len(titles)) + "lll")


def sweep_table(result: Exploration) -> Table:
    titles, keys = figure_titles(result), result.sweep[0].values

    def cells(point: Point | None) -> tuple[str, ...]:
        if not point:
            return (*"-" * len(titles), "does not fit")
        return *figures(point, result), "; ".join(lacks(result, point))

    rows = [(_row(row, x.point, result), *x.values.values(), *cells(x.point)) for row, x in enumerate(result.sweep, 1)]
    header = ("Row", *keys, *titles, "Falls short")[: None if any(row[-1] for row in rows) else -1]
    return table(header, (row[: len(header)] for row in rows), align=("r" * (len(rows[0]) - 1) + "l")[: len(header)])


def _row(number: int, point: Point | None, result: Exploration) -> str:
    return f"{'*' if point is result.chosen else ''}{number}"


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
    yield from result.notes
    if any((x.hardware.node_nm or LEAST_CACTI_NM) < LEAST_CACTI_NM for x in result.sweep or [result.chosen]):
        yield f"Below {LEAST_CACTI_NM} nm, estimated energies may be several times too low. Give those that you know."
    if result.gap >= _NOTED_GAP:
        what = "layers" if result.chosen.hardware.schedule is Schedule.LAYERWISE else "designs' plans"
        yield f"Not proven: some {what} are up to {format_share(result.gap)} from their optimum. Raise --time-limit."
    count, margin = result.remainder
    if count:
        gain = f", none by more than {format_share(margin)}" * (margin < 0.99)
        yield (
            f"Not proven: {count:,} designs that were not planned could be better{gain}. "
            "--effort all settles them, and with --store it goes on from here."
        )


def figure_titles(result: Exploration) -> tuple[str, ...]:
    rate = result.requirement.rate
    clocked = ("Inferences/s", f"Power at {format_rate(rate)}/s" if rate else "Power")
    return *_FIGURES, *clocked * bool(result.chosen.hardware.clock_hz)


def figures(point: Point, result: Exploration | None = None) -> tuple[str, ...]:
    """With a result, those of its `figure_titles`."""
    area = format_area(point.area_mm2) if point.area_mm2 else "unknown"
    cells = area, format_energy(point.energy_pj), format_count(point.cycles), f"{point.edp / 1e12:.4g}"
    if not (result and result.chosen.hardware.clock_hz):
        return cells
    power, drawn_mw = point.hardware.power(point.energy_pj, point.cycles), result.requirement.drawn_mw(point)
    return *cells, *((format_rate(power.rate), format_power(drawn_mw or 0)) if power else "--")


def parts(hardware: Hardware) -> tuple[str, ...]:
    """The array with its dataflow, the memories in the PE, and those outside."""
    shape = "×".join(str(axis.size) for axis in hardware.axes) or "1"
    flows = ("free" if x.dataflow is None else "+".join(map(format_loop, x.dataflow)) or "-" for x in hardware.axes)
    places = (
        ", ".join(_memory(x) for x in hardware.memories if place_of(hardware, x) is place) or "-"
        for place in (Place.IN_PE, Place.OUTSIDE_PE)
    )
    lanes = "".join(f", {unit.lanes} lanes" for unit in hardware.vector_units)
    return f"{shape} {' | '.join(flows)}{lanes}", *places


def _memory(memory: Memory) -> str:
    port = memory.ports[0]
    banks = f"{port.width_bits // port.word_bits}×" if port.width_bits > port.word_bits else ""
    return f"{''.join(memory.operands)} {format_size(memory.size_bits or 0)}/{banks}{port.word_bits}b"


def heading(result: Exploration) -> str:
    weighted = zip(result.networks, result.weights, strict=True)
    names = " + ".join(network.name if weight == 1 else f"{weight:g} × {network.name}" for network, weight in weighted)
    hardware, (power_mw, rate) = result.chosen.hardware, result.requirement
    limits = [f"up to {format_area(result.budget_mm2)}"] if result.budget_mm2 else []
    limits += [f"{format_rate(rate)} inferences a second"] if rate else []
    limits += [f"within {format_power(power_mw)}"] if power_mw else []
    method = _METHODS[hardware.schedule].format(_OBJECTIVES[result.objective])
    if len({variant.hardware.schedule for variant in result.sweep}) > 1:
        method = f"Each is planned for the least {_OBJECTIVES[result.objective]}, by its own schedule."
    if result.sweep:
        count = f"{len(result.sweep):,} variant{'s' * (len(result.sweep) > 1)}"
        return f"{plain(', '.join([f'{names} on {hardware.name}', *limits]))}: {count}. {method}"
    found = "only the best sought" if result.best_only else f"{len(result.pareto):,} on the front"
    left = result.remainder.designs
    counts = [f"{result.considered:,} designs", f"{result.considered - result.mapped - left:,} ruled out by a bound"]
    counts += [f"{result.mapped:,} mapped", *[f"{left:,} open"] * bool(left), found]
    return (
        f"{plain(', '.join([f'{names} in {result.space}', *limits]))}: {', '.join(counts)}.\n"
        f"{method} Memories: operands, size/banks×word."
    )


def _chosen(result: Exploration) -> Iterator[str]:
    chosen, baseline, titles = result.chosen, result.baseline, figure_titles(result)
    rows = [(x.hardware.name, *figures(x, result), *parts(x.hardware)) for x in (chosen, baseline) if x]
    is_nearest = not result.meets(chosen) and not (result.pareto or result.answers)
    yield table(("Nearest" if is_nearest else "Chosen", *titles, *_PARTS), rows, align="l" + "r" * len(titles) + "lll")
    if not result.meets(chosen):
        yield f"It {' and '.join(lacks(result, chosen))}."
    if baseline:
        ratio = _ratio(figure_of(chosen, result.objective), figure_of(baseline, result.objective))
        schedule = baseline.hardware.schedule
        runs = f" The baseline's schedule is {schedule}." * (schedule != chosen.hardware.schedule)
        yield f"{plain(chosen.hardware.name)} has {ratio:.2f} of the baseline's {_OBJECTIVES[result.objective]}.{runs}"
    if len(result.networks) > 1:
        each = zip(result.networks, chosen.networks, strict=True)
        yield table(
            ("Network", "Energy", "Cycles"), ((x.name, format_energy(pj), format_count(n)) for x, (pj, n) in each)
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


def _robustness(result: Exploration, outcomes: tuple[Trial, ...]) -> Iterator[str]:
    header = (f"If costs are {ERROR:.0%} off", "Area", "Energy", "Cycles", "EDP")
    rows = [(outcome.scenario, *_changes(outcome.point, result.chosen)) for outcome in outcomes]
    if outcomes[0].survives is None:
        yield table(header, rows)
        return
    verdicts = (_verdict(outcome, result.objective) for outcome in outcomes)
    yield table(
        (*header, "Still the best?"), ((*row, x) for row, x in zip(rows, verdicts, strict=True)), align="lrrrrl"
    )
    survived = [outcome for outcome in outcomes if outcome.survives]
    which = " of those planned" * any(outcome.open for outcome in survived)
    yield f"It is the best{which} in {len(survived)} of {len(outcomes)} cases."


def _verdict(outcome: Trial, objective: Objective) -> str:
    if not outcome.fits:
        return "no: over the budget"
    if not outcome.rival:
        return "yes, of those planned" if outcome.open else "yes"
    saved = 1 - _ratio(figure_of(outcome.rival, objective), figure_of(outcome.point, objective))
    return f"no: {format_share(saved)} less {_OBJECTIVES[objective]} with {'; '.join(parts(outcome.rival.hardware))}"


def _changes(point: Point, before: Point) -> Iterator[str]:
    for name in ("area_mm2", "energy_pj", "cycles", "edp"):
        yield f"{_ratio(getattr(point, name), getattr(before, name)) - 1:+z.1%}"


def _ratio(value: float, reference: float) -> float:
    return value / reference if reference else 1.0
