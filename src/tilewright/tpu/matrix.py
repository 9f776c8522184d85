"""The matrix unit, stepped by instructions. `cells.py` is the same unit, stepped by cycles."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from tilewright.tpu.arithmetic import add_float_product, add_integer_product
from tilewright.tpu.isa import Split
from tilewright.tpu.machine import Dataflow, Machine
from tilewright.tpu.numbers import Values, ceil_div


class Task(NamedTuple):
    """One matmul: `sums += inputs @ weights`, with the cycles from which each operand can be had."""

    inputs: Values
    weights: Values
    sums: Values
    inputs_ready: int
    weights_ready: int
    resume: bool = False
    split: Split = Split.COLUMNS

    @property
    def sizes(self) -> dict[str, int]:
        return {"M": len(self.inputs), "C": len(self.weights), "K": self.weights.shape[1]}


class Fold(NamedTuple):
    """One tile's turn in the array. Without a shift, `shift` and `shifted` are both its start."""

    shift: int
    shifted: int
    start: int  # the first row of the stream enters
    fed: int  # the last has entered
    done: int  # the last sum has left


class MatrixUnit(Protocol):
    def run(self, task: Task) -> list[Fold]: ...


class Tile(NamedTuple):
    """The part of a task that lies on the array's rows and on its columns."""

    rows: slice
    columns: slice


def tiles(machine: Machine, task: Task) -> Iterator[Tile]:
    """A task's tiles in the order in which they run. Arrays that split the columns work as one wide array."""
    rows, columns, _ = (task.sizes[loop] for loop in machine.dataflow.loops)
    width = machine.columns * (machine.arrays if task.split is Split.COLUMNS else 1)
    for column in range(0, columns, width):
        for row in range(0, rows, machine.rows):
            yield Tile(slice(row, min(row + machine.rows, rows)), slice(column, min(column + width, columns)))


def readiness(machine: Machine, task: Task) -> tuple[int, int]:
    """The cycles from which the tile may shift in, and from which the stream may start."""
    tile_ready = task.inputs_ready if machine.dataflow is Dataflow.INPUT else task.weights_ready
    return tile_ready, max(task.inputs_ready, task.weights_ready)


class SteppedUnit:
    """Finds each fold's cycles from the last one's, and all of an instruction's sums at once."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._has_shadow = machine.has_shadow
        self._last = Fold(0, 0, 0, 0, 0)
        self._swapped = 0  # when the tile in use left the shadow registers

    def run(self, task: Task) -> list[Fold]:
        machine = self._machine
        if task.sums.dtype.kind == "i":
            add_integer_product(task.sums, task.inputs, task.weights)
        else:
            depth = len(task.weights) if machine.dataflow is Dataflow.OUTPUT else machine.rows
            add_float_product(task.sums, task.inputs, task.weights, depth)
        length = ceil_div(task.sizes[machine.dataflow.loops[2]], machine.arrays if task.split is Split.STREAM else 1)
        ready = readiness(machine, task)
        return [self._fold(tile, length, task.resume, *ready) for tile in tiles(machine, task)]

    def _fold(self, tile: Tile, length: int, resume: bool, tile_ready: int, stream_ready: int) -> Fold:
        machine, last = self._machine, self._last
        rows, columns, folds = machine.rows, machine.columns, machine.folds
        free = last.done if folds and not resume else last.fed
        if resume or machine.dataflow is Dataflow.OUTPUT:
            shift = shifted = start = max(free, stream_ready)
        else:
            shift = max(tile_ready, self._swapped if self._has_shadow and not folds else free)
            shifted = shift + rows
            start = self._swapped = max(shifted, free, stream_ready)
        if not folds:
            columns = min(columns, tile.columns.stop - tile.columns.start)
        self._last = Fold(shift, shifted, start, start + length, start + length + rows + columns - 2)
        return self._last
