"""The three questions of `explore`: a space is searched, an accelerator is swept, or one is examined."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tilewright.errors import DoesNotFit, UserError, located
from tilewright.explore.analysis.sweep import Variant
from tilewright.explore.designs.generation import Designs
from tilewright.explore.results import Exploration
from tilewright.explore.search.explorer import Explorer
from tilewright.explore.search.incumbents import Point, best_of, pareto
from tilewright.explore.search.pruning import Tally
from tilewright.hardware import Hardware
from tilewright.plan.adapt import adapted
from tilewright.search import Objective, plan_network
from tilewright.units import format_area, format_power, format_rate


def searched(
    explorer: Explorer, designs: Designs, budget_mm2: float | None, best: bool, given: Hardware | None
) -> Exploration:
    """A given design is priced first, so that one which does not fit costs no search."""
    chosen = given and _priced(explorer, given)
    front, tally, remainder = explorer.best(designs) if best else explorer.front(designs)
    if not front and explorer.requirement.binds and not chosen:
        nearest, tally, remainder = explorer.nearest(designs)
        front, chosen = tuple(filter(explorer.requirement.is_met, nearest)), next(iter(nearest), None)
    if not (chosen := chosen or best_of(front, explorer.objective)):
        with located(f"No design of {designs.space.name} can run every layer. In the largest"):
            chosen = _priced(explorer, designs.hardware(len(designs) - 1))
    found = {"pareto": front, "remainder": remainder, "best_only": best}
    return _result(explorer, chosen, tally, space=designs.space.name, budget_mm2=budget_mm2, **found)


def examined(explorer: Explorer, hardware: Hardware) -> Exploration:
    return _result(explorer, _priced(explorer, hardware), Tally())


def swept(explorer: Explorer, variants: Sequence[Variant], budget_mm2: float | None) -> Exploration:
    """Where clocks differ, designs are compared by their time."""
    tally = Tally(considered=len(variants), mapped=len(variants))
    points = explorer.points([variant.hardware for variant in variants], tally, explorer.progress)
    sweep = tuple(variant._replace(point=point) for variant, point in zip(variants, points, strict=True))
    if not (fitting := {point.number: point for point in points if point}):
        with located(f"No value fits the workload. With {' '.join(map('='.join, sweep[-1].values.items()))}"):
            _priced(explorer, sweep[-1].hardware)
    result = _result(explorer, next(iter(fitting.values())), tally, budget_mm2=budget_mm2, sweep=sweep)
    timed = [x._replace(cycles=x.cycles / (x.hardware.clock_hz or 1)) for x in fitting.values() if result.meets(x)]

    def shortfall(point: Point) -> float:
        return max(explorer.requirement.missed_by(point), point.area_mm2 / budget_mm2 if budget_mm2 else 0)

    chosen = best_of(timed, explorer.objective) or min(fitting.values(), key=shortfall)
    front = tuple(fitting[point.number] for point in pareto(timed))
    return replace(result, chosen=fitting[chosen.number], pareto=front, gap=max(x.gap for x in fitting.values()))


def check_met(result: Exploration) -> None:
    if not result.meets(result.chosen):
        which = "of those planned " * bool(result.remainder.designs)
        slow = result.requirement.rate and result.requirement._replace(power_mw=None).missed_by(result.chosen) > 1
        faster = " --objective latency plans for speed." * bool(slow and result.objective is not Objective.LATENCY)
        raise UserError(
            f"No design {which}meets the requirement. The nearest {' and '.join(lacks(result, result.chosen))}. "
            f"Ask for less, or allow more area, another --clock or --node, or fewer --bits.{faster}"
        )


def lacks(result: Exploration, point: Point) -> Iterator[str]:
    """What keeps a design from meeting the requirement. Its power is that of the rate that is asked for."""
    (power_mw, rate), hardware = result.requirement, point.hardware
    if power := hardware.power(point.energy_pj, point.cycles):
        if rate and power.rate < rate:
            yield f"reaches {format_rate(power.rate)} of {format_rate(rate)} inferences a second"
        drawn_mw = result.requirement.drawn_mw(point) or 0
        if power_mw and drawn_mw > power_mw:
            pace = f"at {format_rate(rate)} a second" if rate else "without a rest"
            yield f"needs {format_power(drawn_mw)} {pace}, {format_power(drawn_mw - power_mw)} too much"
    if result.sweep and result.budget_mm2 and point.area_mm2 > result.budget_mm2:
        yield f"takes {format_area(point.area_mm2)}, {format_area(point.area_mm2 - result.budget_mm2)} too much"


def _result(explorer: Explorer, chosen: Point, tally: Tally, **more: Any) -> Exploration:
    mix, front = explorer.mix, more.get("pareto", ())
    counts = {name: getattr(tally, name) for name in ("considered", "mapped", "layers_mapped", "layers_recalled")}
    gap = max(tally.gap, chosen.gap, *(point.gap for point in front))
    return Exploration(
        mix.networks, mix.network_weights, explorer.objective, explorer.requirement, chosen, gap=gap, **counts, **more
    )


def _priced(explorer: Explorer, hardware: Hardware) -> Point:
    if point := explorer.points([hardware])[0]:
        return point
    # The planner knows best why a network does not fit.
    for network in explorer.mix.networks:
        plan_network(adapted(network, hardware), hardware, objective=explorer.objective)
    raise DoesNotFit(f"A layer does not fit {hardware.name}. Enlarge its memories.")
