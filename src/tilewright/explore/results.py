"""What `explore` returns."""

from dataclasses import dataclass
from typing import NamedTuple

from tilewright.errors import UserError
from tilewright.explore.analysis.robustness import Outcome
from tilewright.explore.analysis.sensitivity import Doubling, Limits
from tilewright.explore.search.incumbents import Point
from tilewright.formats.fields import FORMAT
from tilewright.formats.hardware import hardware_to_dict
from tilewright.search import Objective
from tilewright.viewable import Viewable
from tilewright.workload import Network


class Answers(NamedTuple):
    limits: Limits
    doublings: tuple[Doubling, ...]
    robustness: tuple[Outcome, ...]


@dataclass(frozen=True)
class Exploration(Viewable):
    """`chosen` is the design that was picked or given, or else the best under the objective."""

    networks: tuple[Network, ...]
    weights: tuple[float, ...]
    objective: Objective
    space: str | None
    budget_mm2: float | None
    considered: int  # valid designs settled, by mapping or by a bound
    mapped: int  # those of them with at least one layer mapped
    layers_mapped: int
    layers_recalled: int  # from the store
    gap: float  # the largest that the time limit left in any layer of any design; 0 proves the front
    pareto: tuple[Point, ...]
    chosen: Point
    answers: Answers | None
    baseline: Point | None
    search_seconds: float
    best_only: bool = False  # then `pareto` has only the best design

    def to_dict(self) -> dict[str, object]:
        return {
            "format": FORMAT,
            "networks": [{"name": x.name, "weight": w} for x, w in zip(self.networks, self.weights, strict=True)],
            "objective": str(self.objective),
            "space": self.space,
            "budget_mm2": self.budget_mm2,
            "considered": self.considered,
            "mapped": self.mapped,
            "layers_mapped": self.layers_mapped,
            "layers_recalled": self.layers_recalled,
            "gap": self.gap,
            "search_seconds": self.search_seconds,
            "best_only": self.best_only,
            "pareto": [_design(point) for point in self.pareto],
            "chosen": _design(self.chosen),
            "baseline": self.baseline and _design(self.baseline),
            "answers": self.answers and _answers(self.answers),
        }


class Unfinished(UserError):
    """A mistake that only the search could show. `result` has all that was found in spite of it."""

    result: Exploration


def _figures(point: Point) -> dict[str, object]:
    return {"area_mm2": point.area_mm2, "energy_pj": point.energy_pj, "cycles": point.cycles}


def _design(point: Point) -> dict[str, object]:
    networks = [{"energy_pj": energy_pj, "cycles": cycles} for energy_pj, cycles in point.networks]
    return _figures(point) | {"gap": point.gap, "networks": networks, "arch": hardware_to_dict(point.hardware)}


def _answers(answers: Answers) -> dict[str, object]:
    return {
        "limits": answers.limits._asdict(),
        "doublings": [{"part": part, **_figures(point)} for part, point in answers.doublings],
        "robustness": [
            {"scenario": x.scenario, **_figures(x.point), "fits": x.fits, "survives": x.survives}
            | {"rival": x.rival and _design(x.rival)}
            for x in answers.robustness
        ],
    }
