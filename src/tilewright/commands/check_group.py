"""The model against the executor for a fused group: every tile runs on real values, from and into its buffers."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import add
from typing import Any

import numpy as np

from tilewright.commands.check import Check, compare
from tilewright.errors import UserError
from tilewright.execute import Execution, Executor
from tilewright.execute.records import LevelTraffic
from tilewright.hardware import REGISTERS
from tilewright.plan import Plan
from tilewright.plan.actions import Hold, Release, Run, Slide, Transfer, stage_actions
from tilewright.plan.fusion import Fuser, Fusion
from tilewright.plan.pricing import Pricer
from tilewright.plan.stages import stages
from tilewright.plan.transfers import Channel
from tilewright.plan.uses import Uses
from tilewright.workload import View, values
from tilewright.workload.values import Values

MAX_ELEMENTS = 2**28
_TOLERANCE = 1e-6  # of the largest result; a running softmax adds in another order


def check_group(plan: Plan, places: range, progress: Callable[[float], None] = lambda share: None) -> list[Check]:
    """A check for each member of the group at these places. It starts from seeded random values."""
    uses = Uses(plan.network, plan.hardware)
    fusion = next(x for x in stages(Fuser(uses), plan.groups) if isinstance(x, Fusion) and x.places == places)
    return list(_Machine(plan, uses, fusion, np.random.default_rng(0)).checks(progress))


class _Account:
    """What one member's tiles and transfers have done."""

    def __init__(self) -> None:
        self.levels: list[LevelTraffic] = []
        self.hops: Counter[str] = Counter()
        self.transferred: Counter[str] = Counter()
        self.steps = self.cycles = self.spared_macs = 0
        self.mac_variance = 0.0

    def add(self, execution: Execution, unit: str) -> None:
        self.levels = _merged([*self.levels, *(x for x in execution.levels if not unit or x.memory != REGISTERS)])
        self.hops.update(execution.hops)
        self.steps += execution.steps
        self.cycles += execution.cycles
        self.spared_macs += execution.spared_macs
        self.mac_variance = max(self.mac_variance, execution.mac_variance)

    def execution(self, correct: bool, channel: Callable[[str], Channel]) -> Execution:
        moved = (x for operand, elements in self.transferred.items() for x in channel(operand).levels(elements))
        levels = _merged([*self.levels, *(LevelTraffic(*x[:3], 0, x.spared) for x in moved)])
        counts = (self.steps, self.cycles, correct, np.empty(0), self.spared_macs, self.mac_variance)
        return Execution(tuple(levels), dict(self.hops), (), *counts)


def _merged(levels: list[LevelTraffic]) -> list[LevelTraffic]:
    merged: dict[tuple[str, str], LevelTraffic] = {}
    for level in levels:
        if before := merged.get(level[:2]):
            flows = ("accesses", "spared")
            sums: dict[str, Any] = {x: tuple(map(add, getattr(before, x), getattr(level, x))) for x in flows}
            sums["variances"] = tuple(map(max, before.variances, level.variances))
            level = level._replace(held_bits=max(before.held_bits, level.held_bits), **sums)
        merged[level[:2]] = level
    return list(merged.values())


class _Machine:
    """A buffer holds NaN wherever the plan has put nothing, so that reading it spoils the results."""

    def __init__(self, plan: Plan, uses: Uses, fusion: Fusion, rng: np.random.Generator) -> None:
        self.plan, self.uses, self.fusion, self.pricer = plan, uses, fusion, Pricer(uses)
        self.layers = [uses.layers[place] for place in fusion.places]
        tensors = dict.fromkeys(view.tensor for layer in self.layers for view in (*layer.reads, *layer.writes))
        if (elements := sum(uses.elements[x] for x in tensors)) > MAX_ELEMENTS:
            raise UserError(
                f"The group of {self.layers[0].name} has {elements:,} elements, and NumPy's reference is limited to "
                f"{MAX_ELEMENTS:,}. Give smaller sizes with --size."
            )
        self.expected = self._reference(tensors, rng, [-1.0, 1.0])
        if any(np.isnan(x).any() for x in self.expected.values()):  # a root or a logarithm met a negative number
            self.expected = self._reference(tensors, rng, [1.0])
        if np.isnan(values.read(last := self.layers[-1].output.view, self.expected[last.tensor])).all():
            raise UserError(
                f"The group of {self.layers[0].name} gives only NaN on random values, so a run would check nothing. "
                "Leave out --execute, or choose another layer with --layer."
            )
        made = {layer.output.tensor for layer in self.layers}
        self.outside = {x: given.copy() if x in made else given for x, given in self.expected.items()}
        for layer in self.layers:  # the rest of a concatenation, such as a skip connection, was there before
            values.store(layer.output.view, self.outside[layer.output.tensor], np.nan)
        buffers = {x.name for part in fusion.nested() for x in part.buffers}
        self.chip = {x: self.outside.pop(x) for x in next(fusion.flat()).homes if x in tensors and x not in buffers}
        self.executor = Executor()
        self.accounts = {place: _Account() for place in fusion.places}

    def checks(self, progress: Callable[[float], None]) -> Iterator[Check]:
        cycles = sum(self.plan.layers[place].cost.cycles for place in self.accounts)
        for action in stage_actions(self.plan, self.uses, self.fusion):
            match action:
                case Hold():
                    self.chip[action.buffer] = np.full(action.elements, np.nan)
                case Release():
                    del self.chip[action.buffer]
                case Slide(source, target):
                    kept = values.read(source, self.chip[source.tensor]).copy()
                    self.chip[source.tensor][:] = np.nan
                    values.store(target, self.chip[target.tensor], kept)
                case Transfer():
                    self._transfer(action)
                case Run():
                    self._run(action)
                    progress(min(1.0, sum(account.cycles for account in self.accounts.values()) / cycles))
        fuser, places, results = Fuser(self.uses), self.fusion.places, self.outside | self.chip
        wanted = [x.output.view for x in self.layers if x is self.layers[-1] or fuser.outlives(x.output.tensor, places)]
        correct = all(_close(*(values.read(x, side[x.tensor]) for side in (results, self.expected))) for x in wanted)
        for place, account in self.accounts.items():
            execution = account.execution(correct, partial(self.pricer.channel, place))
            yield compare(self.uses.layers[place], self.plan.layers[place].cost, execution)

    def _reference(self, tensors: Iterable[str], rng: np.random.Generator, signs: list[float]) -> dict[str, Values]:
        """Every tensor after the layers have run one by one."""
        flat = {x: rng.uniform(0.1, 1.0, self.uses.elements[x]) * self._factors(x, rng, signs) for x in tensors}
        for layer in self.layers:
            (result,) = values.compute(layer, lambda view: values.read(view, flat[view.tensor]))
            values.store(layer.output.view, flat[layer.output.tensor], result)
        return flat

    def _factors(self, tensor: str, rng: np.random.Generator, signs: list[float]) -> Values | float:
        """Parameters stay positive, since they may be variances or scales. Weights shrink, so that sums stay near 1."""
        uses = self.uses
        readers = [x for x in self.layers if any(operand.tensor == tensor for operand in x.inputs)]
        depth = max((x.iterations / x.elements("O") for x in readers), default=1) if uses.is_constant(tensor) else 1
        return rng.choice(signs, uses.elements[tensor]) * 2 / depth**0.5 if readers else 1.0

    def _transfer(self, transfer: Transfer) -> None:
        place, operand, source, target = transfer
        origin, destination = (self.chip, self.outside) if operand == "O" else (self.outside, self.chip)
        moved = values.read(source, origin[source.tensor])
        values.store(target, destination[target.tensor], moved.reshape(target.shape))
        self.accounts[place].transferred[operand] += moved.size

    def _run(self, run: Run) -> None:
        on_chip = {run.layer.operands[operand].tensor for operand, _ in run.mapping.residence.homes}

        def flat(view: View) -> Values:
            return (self.chip if view.tensor in on_chip else self.outside)[view.tensor]

        run_with = partial(self.executor.run, run.layer, self.plan.hardware, run.mapping)
        execution = run_with(read=lambda view: values.read(view, flat(view)))
        values.store(run.layer.output.view, flat(run.layer.output.view), execution.outputs)
        if any(run.layer.sparsity):  # the counts follow the zeros, which must be as many as the layer states
            execution = run_with(seed=self.accounts[run.place].steps)
        self.accounts[run.place].add(execution, run.mapping.unit)


def _close(got: Values, expected: Values) -> bool:
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return bool(np.allclose(got, expected, rtol=_TOLERANCE, atol=_TOLERANCE * largest, equal_nan=True))
