"""The matrix unit, stepped by instructions. `cells.py` is the same unit, stepped by cycles."""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from tilewright.tpu.machine import Dataflow, Machine
from tilewright.tpu.numbers import Values, ceil_div

KINDS_OF = {"W": "GCK", "I": "GMC", "O": "GMK"}  # groups, positions, reductions and filters


class Spread(NamedTuple):
    """A loop's iterations, of which a step takes `lanes` along a side of each of so many `arrays`."""

    iterations: int
    lanes: int = 1
    arrays: int = 1

    @property
    def steps(self) -> int:
        return ceil_div(self.iterations, self.lanes * self.arrays)


class Shape:
    """How a block lies on the arrays: the loops of each kind, the stream's `length`, and each fold's width."""

    def __init__(self, dataflow: Dataflow, spreads: Mapping[str, Sequence[Spread]]) -> None:
        self._spreads = {kind: spreads.get(kind, ()) for kind in "GMCK"}
        steps = {kind: math.prod(x.steps for x in loops) for kind, loops in self._spreads.items()}
        on_rows, on_columns, stream = dataflow.loops
        used = [
            [min(x.lanes, x.iterations - step * x.lanes * x.arrays) for step in range(x.steps)]
            for x in self._spreads[on_columns]
        ]
        self.length = steps[stream]
        self.widths = [math.prod(x) for x in itertools.product(*used) for _ in range(steps[on_rows])] * steps["G"]

    @cached_property
    def places(self) -> dict[str, Values]:
        """For each kind, step, array and lane, the index among that kind's iterations, or -1 where it is idle."""
        places = {}
        for kind, loops in self._spreads.items():
            index = np.arange(math.prod(x.iterations for x in loops)).reshape([x.iterations for x in loops] or 1)
            digits = [(x.steps, x.arrays, x.lanes) for x in loops] or [(1, 1, 1)]
            idle = [(0, math.prod(own) - size) for own, size in zip(digits, index.shape, strict=True)]
            index = np.pad(index, idle, constant_values=-1).reshape(np.ravel(digits))
            order = np.arange(index.ndim).reshape(-1, 3).T.ravel()
            places[kind] = index.transpose(order).reshape(np.prod(digits, axis=0))
        return places


class Operands(NamedTuple):
    """For each group, `sums += inputs @ weights`. Inputs and weights are float32, less their zero points."""

    inputs: Values
    weights: Values
    sums: Values

    def of(self, name: str) -> Values:
        return self["IWO".index(name)]


class Task(NamedTuple):
    """One matmul, with the cycles from which each operand can be had. A run for time alone has no `operands`."""

    shape: Shape
    inputs_ready: int
    weights_ready: int
    resume: bool = False
    operands: Operands | None = None


class Fold(NamedTuple):
    """One tile's turn in the array. Without a shift, `shift` and `shifted` are both its start."""

    shift: int
    shifted: int
    start: int  # the first row of the stream enters
    fed: int  # the last has entered
    done: int  # the last sum has left


class MatrixUnit(Protocol):
    def run(self, task: Task) -> list[Fold]: ...


def readiness(machine: Machine, task: Task) -> tuple[int, int]:
    """The cycles from which the tile may shift in, and from which the stream may start."""
    tile_ready = task.inputs_ready if machine.dataflow is Dataflow.INPUT else task.weights_ready
    return tile_ready, max(task.inputs_ready, task.weights_ready)


class SteppedUnit:
    """Finds each fold's cycles from the last one's, and all of an instruction's sums at once."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._shifts = machine.dataflow is not Dataflow.OUTPUT
        self._hides_shift = machine.has_shadow and not machine.folds
        self._last = Fold(0, 0, 0, 0, 0)
        self._swapped = 0  # when the tile in use left the shadow registers

    def run(self, task: Task) -> list[Fold]:
        if task.operands:
            self._multiply(task.shape, *task.operands)
        tile_ready, stream_ready = readiness(self._machine, task)
        return [self._fold(x, task.shape.length, task.resume, tile_ready, stream_ready) for x in task.shape.widths]

    def _multiply(self, shape: Shape, inputs: Values, weights: Values, sums: Values) -> None:
        from tilewright.tpu.arithmetic import add_float_product, add_integer_product

        places = shape.places["C"]
        chains = places.reshape(-1, places.shape[2]) if self._shifts else places[:, :, 0].T
        for group in zip(sums, inputs, weights, strict=True):
            if sums.dtype.kind == "i":
                add_integer_product(*group)
            else:
                add_float_product(*group, chains)

    def _fold(self, width: int, length: int, resume: bool, tile_ready: int, stream_ready: int) -> Fold:
        machine, last = self._machine, self._last
        free = last.done if machine.folds and not resume else last.fed
        if resume or not self._shifts:
            shift = shifted = start = max(free, stream_ready)
        else:
            shift = max(tile_ready, self._swapped if self._hides_shift else free)
            shifted = shift + machine.rows
            start = self._swapped = max(shifted, free, stream_ready)
        self._last = Fold(shift, shifted, start, start + length, start + length + machine.drain(width))
        return self._last
