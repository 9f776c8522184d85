"""`evaluate`: the cost of given mappings and, on request, the proof of it by running them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tilewright import cost
from tilewright.commands.arguments import Bits, Sizes, checked, parse_bits, parse_sizes
from tilewright.errors import UserError, located
from tilewright.formats import saved
from tilewright.formats.constraints import rules_from, rules_of_result
from tilewright.formats.documents import Source, load_data
from tilewright.formats.hardware import Arch, load_hardware
from tilewright.formats.workloads import Workload, load_network
from tilewright.hardware import Hardware
from tilewright.mapping import Constraints, Mapping, Rules, alike
from tilewright.plan import Leaf, Plan
from tilewright.plan.result import Result, Settings, case_of, find_layer
from tilewright.workload import Layer, Network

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
    mapping: Source | Result | Mapping | dict[str, object],
    *,
    execute: bool = False,
    size: Sizes = None,
    bits: Bits = None,
    layer: str | int | None = None,
    example_inputs: object = None,
    progress: Callable[[int, int], None] | None = None,
) -> Evaluation:
    """Price the mappings of a result, of a constraints file, or one `Mapping` for every layer.

    A result brings the sizes and bit widths that it was made with; `size` and `bits` override them.
    `execute` also runs the mappings, or only that of `layer`, on real values.
    """
    hardware = load_hardware(arch)
    source, data = _content(mapping)
    settings = Settings(parse_sizes(size), parse_bits(bits))
    remembered: dict[str, int] = {}
    if before := saved.read_result(data, source, hardware) if saved.is_result(data) else None:
        remembered = {} if isinstance(workload, Network | Layer) else before.settings.size
        settings = Settings(remembered | settings.size, settings.bits.over(parse_bits(before.settings.bits)))
    made_with = ",".join(f"{name}={value}" for name, value in remembered.items())
    with located(f"{source} was made with --size {made_with}") if remembered else nullcontext():
        network = load_network(workload, settings.size, example_inputs).with_bits(settings.bits)
    chosen = None if layer is None else find_layer(network, layer)
    if isinstance(data, Mapping):
        rules = Rules({"default": Constraints(mapping=data)})
    elif before:
        rules = rules_of_result(before, source, network, hardware)
    else:
        rules = rules_from(data, source, network, hardware)
    plans = tuple(_priced(network, hardware, rules, source))
    to_run = [plan for plan in plans if execute and chosen in (None, plan.layer.name)]
    checks = _run(to_run, hardware, progress or (lambda done, total: None)) if to_run else ()
    return Evaluation.of(Plan.layerwise(network, hardware, plans), settings=settings, chosen=chosen, checks=checks)


def _content(mapping: Source | Result | Mapping | dict[str, object]) -> tuple[Source, object]:
    if isinstance(mapping, Result):
        return "the result", mapping.to_dict()
    if isinstance(mapping, Mapping | dict):
        return "the mapping", mapping
    return mapping, load_data(mapping)


def _priced(network: Network, hardware: Hardware, rules: Rules, source: Source) -> Iterator[Leaf]:
    """Layers that are alike and mapped alike are priced once."""
    costs: dict[Hashable, cost.Cost] = {}
    for layer in network.layers:
        mapping = rules.for_layer(layer).mapping
        if mapping is None:
            raise UserError(
                f"{source} has no whole mapping for layer {layer.name}. "
                "Give a result of `map --json` for this workload, or pass the file to `map --constraints`."
            )
        if (case := (alike(layer, hardware), repr(mapping))) not in costs:
            costs[case] = cost.evaluate(layer, hardware, mapping)
        yield Leaf(layer, mapping, costs[case])


def _run(plans: list[Leaf], hardware: Hardware, progress: Callable[[int, int], None]) -> tuple[Check, ...]:
    """Layers that are alike and mapped alike run once."""
    from tilewright.commands.check import check

    keys = [case_of(plan.layer, plan.mapping) for plan in plans]
    distinct = dict(zip(keys, plans, strict=True))
    checks: dict[Hashable, Check] = {}

    def advance(share: float) -> None:
        progress(int((len(checks) + share) * _STEPS_A_LAYER), len(distinct) * _STEPS_A_LAYER)

    for key, plan in distinct.items():
        checks[key] = check(plan.layer, hardware, plan.mapping, progress=advance)
    return tuple(replace(checks[key], layer=plan.layer) for key, plan in zip(keys, plans, strict=True))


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
