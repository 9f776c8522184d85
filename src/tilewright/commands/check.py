"""The model against the executor: run a mapping on real values and set the two accounts side by side."""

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

    @property
    def agrees(self) -> bool:
        """Traffic must be equal. The model sets room aside for padding too, so it may hold more but never less."""
        return self.executed <= self.model if self.what == "bits held" else self.executed == self.model

    def __str__(self) -> str:
        place = f"{self.operand} in {self.memory}" if self.memory else self.operand
        return f"{place}, {self.what}: the model has {self.model:,} and the executor {self.executed:,}"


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
    model, executed = dict(_figures(cost)), dict(_figures(execution))
    keys = [key for key in model | executed if not cost.unit or key[1] != REGISTERS]
    counts = (Count(*key, model.get(key, 0), executed.get(key, 0)) for key in keys)
    return Check(layer, cost, execution, tuple(count for count in counts if count.model or count.executed))


def _figures(account: Cost | Execution) -> Iterator[tuple[tuple[str, str, str], int]]:
    for operand, memory, accesses, held_bits in (
        (x.operand, x.memory, x.accesses, x.held_bits) for x in account.levels
    ):
        for flow in Flow:
            yield (operand, memory, flow.name.lower().replace("_", " ")), accesses[flow]
        yield (operand, memory, "bits held"), held_bits
    for operand, hops in account.hops.items():
        yield (operand, "", "hops"), hops
