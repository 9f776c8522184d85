"""`evaluate`: the cost of given mappings and, on request, the proof of it by running them."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tilewright.commands.arguments import Bits, Sizes, checked
from tilewright.commands.planning import Given, given_plan
from tilewright.commands.sparsity import Densities
from tilewright.errors import UserError
from tilewright.formats.hardware import Arch
from tilewright.formats.workloads import Workload
from tilewright.plan import Plan
from tilewright.plan.result import Result, case_of, find_layer

if TYPE_CHECKING:
    from tilewright.commands.check import Check

_STEPS_A_LAYER = 100


@dataclass(frozen=True, repr=False)
class Evaluation(Result):
    """`checks` has, for each layer that was run, the model's and the executor's counts."""

    checks: tuple[Check, ...] = ()

    @property
    def agrees(self) -> bool:
        return all(check.agrees for check in self.checks)

    def to_dict(self) -> dict[str, object]:
        execution = {"agrees": self.agrees, "layers": [_check_to_dict(check) for check in self.checks]}
        return super().to_dict() | ({"execution": execution} if self.checks else {})


@checked
def evaluate(
    workload: Workload,
    arch: Arch,
    mapping: Given,
    *,
    execute: bool = False,
    size: Sizes = None,
    bits: Bits = None,
    sparsity: Densities = None,
    layer: str | int | None = None,
    all: bool = False,
    example_inputs: object = None,
    progress: Callable[[int, int], None] | None = None,
) -> Evaluation:
    """Price the plan of a result, of a constraints file, or one `Mapping` for every layer.

    A result brings the sizes, bit widths and densities that it was made with; those given here override them.
    `execute` also runs the plan, or only `layer` with those fused to it, on real values.
    """
    plan, settings = given_plan(workload, arch, mapping, size, bits, example_inputs, sparsity)
    if execute and plan.hardware.chips > 1:
        raise UserError(f"--execute runs one chip, and the plan is for {plan.hardware.chips:,}. Leave it out.")
    chosen = None if layer is None else find_layer(plan.network, layer)
    places = range(len(plan.layers)) if chosen is None else [plan.network.places[chosen]]
    checks = _run(plan, set(places), progress or (lambda done, total: None)) if execute else ()
    return Evaluation.of(plan, settings=settings, chosen=chosen, every_row=all, checks=checks)


def _run(plan: Plan, places: set[int], progress: Callable[[int, int], None]) -> tuple[Check, ...]:
    """Layers and groups that are alike and mapped alike run once."""
    from tilewright.commands.check import check
    from tilewright.commands.check_group import check_group

    fused = {place: inner.places for group in plan.groups for inner in group.fused() for place in inner.places}
    runs = dict.fromkeys(fused.get(place, range(place, place + 1)) for place in sorted(places))
    keys = {run: tuple(case_of(plan.layers[place]) for place in run) for run in runs}
    distinct = {key: run for run, key in reversed(keys.items())}
    checks: dict[Hashable, list[Check]] = {}

    def advance(share: float) -> None:
        progress(int((len(checks) + share) * _STEPS_A_LAYER), len(distinct) * _STEPS_A_LAYER)

    for key, run in reversed(distinct.items()):
        layer, mapping, *_ = plan.layers[run.start]
        alone = run.start not in fused
        checks[key] = (
            [check(layer, plan.hardware, mapping, progress=advance)] if alone else check_group(plan, run, advance)
        )
    pairs = (pair for run, key in keys.items() for pair in zip(run, checks[key], strict=True))
    return tuple(replace(own, layer=plan.layers[place].layer) for place, own in pairs)


def _check_to_dict(check: Check) -> dict[str, object]:
    return {
        "name": check.layer.name,
        "agrees": check.agrees,
        "outputs_correct": check.execution.correct,
        "model_cycles": check.cost.cycles,
        "executed_cycles": check.execution.cycles,
        "counts": [count._asdict() for count in check.counts],
        "ports": [port._asdict() for port in check.execution.ports],
        "differences": list(check.differences),
    }
