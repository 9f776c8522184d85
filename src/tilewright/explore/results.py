"""What `explore` returns."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tilewright.errors import UserError
from tilewright.explore.analysis.robustness import Trial
from tilewright.explore.analysis.sensitivity import Doubling, Limits
from tilewright.explore.analysis.sweep import Variant
from tilewright.explore.search.best_first import Remainder
from tilewright.explore.search.incumbents import Point
from tilewright.explore.search.requirement import Requirement
from tilewright.formats.hardware import hardware_to_dict
from tilewright.search import Objective
from tilewright.viewable import Viewable
from tilewright.workload import Network

FORMAT = 2


class Answers(NamedTuple):
    limits: Limits
    doublings: tuple[Doubling, ...]
    robustness: tuple[Trial, ...]


@dataclass(frozen=True)
class Exploration(Viewable):
    """`chosen` is the design that was picked or given, or else the best under the objective.

    If none meets the requirement, `pareto` is empty and `chosen` is the nearest.
    """

    networks: tuple[Network, ...]
    weights: tuple[float, ...]
    objective: Objective
    requirement: Requirement
    chosen: Point
    space: str | None = None
    budget_mm2: float | None = None
    considered: int = 0  # valid designs
    mapped: int = 0  # those of them with at least one layer mapped
    layers_mapped: int = 0
    layers_recalled: int = 0  # from the store
    gap: float = 0.0  # the largest that a layer's or a plan's search left
    remainder: Remainder = field(default_factory=Remainder)
    pareto: tuple[Point, ...] = ()
    best_only: bool = False  # then `pareto` has only the best design
    sweep: tuple[Variant, ...] = ()
    answers: Answers | None = None
    baseline: Point | None = None
    search_seconds: float = 0.0
    notes: tuple[str, ...] = ()

    def figures(self, point: Point) -> dict[str, float | bool | None]:
        """`watts` is at the required rate, if there is one."""
        flat_out, drawn_mw = point.hardware.power(point.energy_pj, point.cycles), self.requirement.drawn_mw(point)
        return {
            "area_mm2": point.area_mm2,
            "energy_pj": point.energy_pj,
            "cycles": point.cycles,
            "seconds": flat_out and 1 / flat_out.rate,
            "rate": flat_out and flat_out.rate,
            "watts": drawn_mw and drawn_mw / 1e3,
            "flat_out_watts": flat_out and flat_out.watts,
            "leakage_watts": point.hardware.leakage_mw / 1e3,
            "meets": self.meets(point),
        }

    def meets(self, point: Point) -> bool:
        """A sweep's area budget is one more requirement."""
        return self.requirement.is_met(point) and not (
            self.sweep and point.area_mm2 > (self.budget_mm2 or float("inf"))
        )

    def to_dict(self) -> dict[str, object]:
        return {
            "format": FORMAT,
            "networks": [{"name": x.name, "weight": w} for x, w in zip(self.networks, self.weights, strict=True)],
            "objective": str(self.objective),
            "space": self.space,
            "budget_mm2": self.budget_mm2,
            "required": {
                "watts": self.requirement.power_mw and self.requirement.power_mw / 1e3,
                "rate": self.requirement.rate,
            },
            "considered": self.considered,
            "mapped": self.mapped,
            "layers_mapped": self.layers_mapped,
            "layers_recalled": self.layers_recalled,
            "gap": self.gap,
            "open": self.remainder.designs,
            "open_margin": self.remainder.margin,
            "search_seconds": self.search_seconds,
            "best_only": self.best_only,
            "pareto": [self._design(point) for point in self.pareto],
            "chosen": self._design(self.chosen),
            "sweep": [{"values": x.values, "fits": bool(x.point)} | (self._design(x.point) or {}) for x in self.sweep],
            "baseline": self._design(self.baseline),
            "answers": self.answers and self._answers(self.answers),
            "notes": list(self.notes),
        }

    def _design(self, point: Point | None) -> dict[str, object] | None:
        if not point:
            return None
        networks = [{"energy_pj": energy_pj, "cycles": cycles} for energy_pj, cycles in point.networks]
        return {**self.figures(point), "gap": point.gap, "networks": networks, "arch": hardware_to_dict(point.hardware)}

    def _answers(self, answers: Answers) -> dict[str, object]:
        return {
            "limits": answers.limits._asdict(),
            "doublings": [{"part": part, **self.figures(point)} for part, point in answers.doublings],
            "robustness": [
                {"scenario": x.scenario, **self.figures(x.point), "fits": x.fits, "survives": x.survives}
                | {"open": x.open, "rival": self._design(x.rival)}
                for x in answers.robustness
            ],
        }


class Unfinished(UserError):
    """A mistake that only the search could show. `result` has all that was found in spite of it."""

    result: Exploration
