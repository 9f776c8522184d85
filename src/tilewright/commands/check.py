"""The model against the executor: run a mapping on real values and set the two accounts side by side."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.cost import Cost, evaluate
from tilewright.execute import Execution, execute
from tilewright.hardware import REGISTERS, Flow, Hardware
from tilewright.mapping import Mapping
from tilewright.workload import Layer


class Count(NamedTuple):
    """One figure from both sides. `memory` is empty for hops."""

    operand: str
    memory: str
    what: str  # a flow such as "read down", "hops" or "bits held"
    model: int
    executed: int
    tolerance: int = 0  # where zeros lie at random

    @property
    def agrees(self) -> bool:
        """Traffic must be equal. The model sets room aside for padding too, so it may hold more but never less."""
        if self.what == "bits held":
            return self.executed <= self.model
        return abs(self.executed - self.model) <= self.tolerance

    def __str__(self) -> str:
        place = f"{self.operand} in {self.memory}" if self.memory else self.operand
        within = f" ± {self.tolerance:,}" if self.tolerance else ""
        return f"{place}, {self.what}: the model has {self.model:,}{within} and the executor {self.executed:,}"


@dataclass(frozen=True)
class Check:
    """One layer, priced and run. The model only estimates cycles, so they never count as a difference."""

    layer: Layer
    cost: Cost
    execution: Execution
    counts: tuple[Count, ...]

    @property
    def differences(self) -> tuple[str, ...]:
        wrong_outputs = () if self.execution.correct else ("the outputs differ from NumPy's",)
        return (*wrong_outputs, *(str(count) for count in self.counts if not count.agrees))

    @property
    def agrees(self) -> bool:
        return not self.differences

    @property
    def cycle_error(self) -> float:
        """How far the model's cycles lie above the executor's, as a fraction of the executor's."""
        return self.cost.cycles / self.execution.cycles - 1


def check(
    layer: Layer,
    hardware: Hardware,
    mapping: Mapping,
    *,
    seed: int = 0,
    progress: Callable[[float], None] | None = None,
) -> Check:
    """Price a mapping and run it. `progress` is told the share of the layer that is done."""
    cost = evaluate(layer, hardware, mapping)
    return compare(layer, cost, execute(layer, hardware, mapping, seed=seed, progress=progress))


def compare(layer: Layer, cost: Cost, execution: Execution) -> Check:
    """Pair every figure that is not zero on both sides."""
    sides = (cost, execution)
    sparse = {(x.operand, x.memory, flow) for side in sides for x in side.levels for flow in Flow if x.spared[flow]}
    model, executed = dict(_figures(cost, sparse)), dict(_figures(execution, sparse))
    keys = [key for key in model | executed if not cost.unit or key[1] != REGISTERS]
    counts = [Count(*key, model.get(key, 0), executed.get(key, 0)) for key in keys]
    variances = {(x.operand, x.memory, _words(flow)): x.variances[flow] for x in execution.levels for flow in Flow}
    counts = [_tolerant(count, variances.get(count[:3], 0), layer) for count in counts]
    if cost.spared_macs or execution.spared_macs:
        done = Count("MACs", "", "done", cost.macs - cost.spared_macs, cost.macs - execution.spared_macs)
        counts.append(_tolerant(done, execution.mac_variance, layer))
    return Check(layer, cost, execution, tuple(count for count in counts if count.model or count.executed))


def _tolerant(count: Count, variance: float, layer: Layer) -> Count:
    """Five standard deviations: from the tensors' own non-zeros, and from which of them meet. One repeat was run."""
    mean = count.model / layer.repeats + 1
    return count._replace(
        tolerance=math.ceil(5 * math.sqrt(variance * mean**2 + mean)) * layer.repeats * (variance > 0)
    )


def _words(flow: Flow) -> str:
    return flow.name.lower().replace("_", " ")


def _figures(
    account: Cost | Execution, sparse: set[tuple[str, str, Flow]]
) -> Iterator[tuple[tuple[str, str, str], int]]:
    for level in account.levels:
        for flow in Flow:
            yield (level.operand, level.memory, _words(flow)), level.accesses[flow]
            if (level.operand, level.memory, flow) in sparse:
                yield (
                    (level.operand, level.memory, f"{_words(flow)}, zeros too"),
                    level.accesses[flow] + level.spared[flow],
                )
        yield (level.operand, level.memory, "bits held"), level.held_bits
    for operand, hops in account.hops.items():
        yield (operand, "", "hops"), hops
