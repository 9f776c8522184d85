"""Whether a design stays the best when memory costs turn out other than modelled."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from tilewright.explore.designs.generation import NoDesign, generate
from tilewright.explore.designs.places import Place, place_of
from tilewright.explore.search.explorer import BEST_EFFORT, Explorer
from tilewright.explore.search.incumbents import Point, figure_of
from tilewright.hardware import Hardware
from tilewright.hardware.space import Part, Space

ERROR = 0.3
_TIE = 1e-9  # the same design, scaled as a whole or from its scaled parts, differs by rounding


class Scenario(NamedTuple):
    name: str
    place: Place | None = None  # whose energy is off
    energy: float = 1.0
    area: float = 1.0  # of all memories

    def energy_at(self, place: Place) -> float:
        return self.energy if place is self.place else 1.0


class Trial(NamedTuple):
    scenario: str
    point: Point  # the design under the scenario
    fits: bool
    rival: Point | None  # the space's best under the scenario, if that is better or the design no longer fits
    survives: bool | None  # None without a space to compete with
    open: int = 0  # designs that the effort left unsettled


SCENARIOS = (
    *(Scenario(f"{x} energy {error:+.0%}", x, energy=1 + error) for x in Place for error in (-ERROR, ERROR)),
    *(Scenario(f"memory area {error:+.0%}", area=1 + error) for error in (-ERROR, ERROR)),
)


def robustness(explorer: Explorer, hardware: Hardware, space: Space | None, budget_mm2: float) -> tuple[Trial, ...]:
    """The whole space is searched anew in each scenario, with a share of the effort."""
    points = explorer.points([_scaled_hardware(hardware, scenario) for scenario in SCENARIOS])
    brief, outcomes = replace(explorer, effort=(explorer.effort or BEST_EFFORT) / len(SCENARIOS)), []
    for scenario, point in zip(SCENARIOS, points, strict=True):
        assert point is not None, "costs do not change what fits"
        fits = point.area_mm2 <= budget_mm2 * (1 + _TIE) and explorer.requirement.is_met(point)
        to_beat = figure_of(point, explorer.objective) * (1 - _TIE) if fits else math.inf
        rivals, left = tuple[Point, ...](), 0
        if space:
            with suppress(NoDesign):
                rivals, _, (left, _) = brief.best(generate(_scaled_space(space, scenario), budget_mm2), to_beat)
        rival = next(iter(rivals), None)
        outcomes.append(Trial(scenario.name, point, fits, rival, fits and not rival if space else None, left))
    return tuple(outcomes)


def _scaled_hardware(hardware: Hardware, scenario: Scenario) -> Hardware:
    memories = (
        replace(x, read_pj=energy * x.read_pj, write_pj=energy * x.write_pj, area_mm2=scenario.area * x.area_mm2)
        for x in hardware.memories
        for energy in [scenario.energy_at(place_of(hardware, x))]
    )
    return replace(hardware, memories=tuple(memories))


def _scaled_space(space: Space, scenario: Scenario) -> Space:
    def scaled(x: Part, place: Place) -> Part:
        energy = scenario.energy_at(place)
        x = x._replace(shared=tuple(scaled(each, place) for each in x.shared))
        return x._replace(read_pj=energy * x.read_pj, write_pj=energy * x.write_pj, area_mm2=scenario.area * x.area_mm2)

    return replace(
        space,
        in_pe=space.in_pe._replace(parts=tuple(scaled(x, Place.IN_PE) for x in space.in_pe.parts)),
        outside_pe=space.outside_pe._replace(parts=tuple(scaled(x, Place.OUTSIDE_PE) for x in space.outside_pe.parts)),
        dram=scaled(space.dram, Place.DRAM),
    )
