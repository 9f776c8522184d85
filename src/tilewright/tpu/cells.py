"""The matrix unit at register level: every value moves through every cell, one cycle at a time.

It shares no timing and no arithmetic with `matrix.py`. Its controller only asks, each cycle, what may begin.
"""

import copy
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tilewright.tpu.isa import Split
from tilewright.tpu.machine import Dataflow, Machine
from tilewright.tpu.matrix import Fold, Task, Tile, readiness, tiles
from tilewright.tpu.numbers import Values, ceil_div

_EMPTY = -1
_WATCHED_SIDE = 32
_WATCHED_CELLS = 2**22  # over all kept cycles, which bounds their memory
_LEAD_CYCLES = 8  # kept before the first work, for which a large array shifts weights for hundreds


class CellState(NamedTuple):
    """The first array's registers at the end of a cycle, each rows × columns, up to its top left 32 × 32.

    `stream` moves right. `held` is the stationary operand and `sums` move down; in an output-stationary array
    `held` moves down and `sums` stay. `busy` marks the cells that did a multiply-accumulate.
    """

    cycle: int
    stream: Values
    held: Values
    shadow: Values
    sums: Values
    busy: Values


class _Job(NamedTuple):
    """One fold, padded to the array, with a leading axis for the arrays."""

    left: Values  # arrays × length × rows
    top: Values  # arrays × rows × columns to shift in, or arrays × length × columns to stream
    integer: bool
    width: int  # the columns whose sums are awaited
    loads: bool
    resume: bool
    tile_ready: int
    stream_ready: int


@dataclass
class _Progress:
    """What has been seen of a job so far."""

    results: Values
    awaited: int
    shift: int | None = None
    shifted: int | None = None
    start: int | None = None
    fed: int | None = None
    done: int | None = None


@dataclass
class _Registers:
    """`job` and `step` travel with the stream, and say which element of which job a cell is working on."""

    stream: Values
    held: Values
    shadow: Values
    sums: Values
    job: Values
    step: Values
    cycle: int = 0
    progress: dict[int, _Progress] = field(default_factory=dict)


class RegisterUnit:
    """An instruction's cycles are needed before the next is known, yet the next may overlap it.

    So each new fold reruns the array from the cycle in which the last tile was swapped in, this time with the
    new fold in the queue, and the earlier folds must come out as they did before.
    """

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._stays = machine.dataflow is Dataflow.OUTPUT
        self._has_shadow = machine.has_shadow
        self._jobs: dict[int, _Job] = {}
        self._answers: dict[int, _Progress] = {}
        values = (np.zeros((machine.arrays, machine.rows, machine.columns)) for _ in range(4))
        tags = (np.full((machine.rows, machine.columns), _EMPTY) for _ in range(2))
        self._checkpoint = _Registers(*values, *tags)  # type: ignore[arg-type]
        self.states: list[CellState] = []

    def run(self, task: Task) -> list[Fold]:
        oriented = task
        if self._machine.dataflow is Dataflow.INPUT:
            oriented = task._replace(inputs=task.weights.T, weights=task.inputs.T, sums=task.sums.T)
        ready = readiness(self._machine, task)
        return [self._fold(oriented, tile, ready) for tile in tiles(self._machine, task)]

    def _fold(self, task: Task, tile: Tile, ready: tuple[int, int]) -> Fold:
        if self._stays:
            left, top, sums = task.inputs[tile.rows].T, task.weights[:, tile.columns], task.sums[tile]
        else:
            left, top, sums = task.inputs[:, tile.rows], task.weights[tile], task.sums[:, tile.columns]
        number = max(self._jobs, default=-1) + 1
        self._jobs[number] = self._job(task, left, top, ready)
        seen = self._rerun(number)
        joined = np.concatenate(list(seen.results), axis=0 if task.split is Split.STREAM else 1)
        joined = joined[: len(sums), : sums.shape[1]]
        sums += joined.astype(np.int64).astype(np.int32) if sums.dtype.kind == "i" else joined.astype(np.float32)
        assert seen.start is not None and seen.fed is not None and seen.done is not None
        if seen.shift is None or seen.shifted is None:
            return Fold(seen.start, seen.start, seen.start, seen.fed, seen.done)
        return Fold(seen.shift, seen.shifted, seen.start, seen.fed, seen.done)

    def _job(self, task: Task, left: Values, top: Values, ready: tuple[int, int]) -> _Job:
        machine = self._machine
        arrays, rows, columns = machine.arrays, machine.rows, machine.columns
        width = columns if machine.folds else min(columns, top.shape[1])
        height = len(top) if self._stays else rows
        if task.split is Split.STREAM:
            left = _padded(left, arrays * ceil_div(len(left), arrays), rows).reshape(arrays, -1, rows)
            top = np.stack([_padded(top, height, columns)] * arrays)
        else:
            left = np.stack([_padded(left, len(left), rows)] * arrays)
            top = np.stack(np.hsplit(_padded(top, height, arrays * columns), arrays))
        loads = not (self._stays or task.resume)
        return _Job(left, top, task.sums.dtype.kind == "i", width, loads, task.resume, *ready)

    def _rerun(self, number: int) -> _Progress:
        registers, job, machine = copy.deepcopy(self._checkpoint), self._jobs[number], self._machine
        for queued in self._jobs.keys() - registers.progress.keys():
            other = self._jobs[queued]
            height = machine.rows if self._stays else other.left.shape[1]
            results = np.zeros((machine.arrays, height, machine.columns))
            registers.progress[queued] = _Progress(results, height * other.width)
        while self.states and self.states[-1].cycle >= registers.cycle:
            self.states.pop()
        seen = registers.progress[number]
        while any(progress.done is None for progress in registers.progress.values()):
            self._control(registers)
            if seen.start == registers.cycle and (job.loads or self._stays):
                self._save(registers)
            self._clock(registers)
        for earlier, answer in self._answers.items():
            again = registers.progress.get(earlier, answer)
            assert again.done == answer.done and np.array_equal(again.results, answer.results, equal_nan=True)
        self._answers = registers.progress
        return seen

    def _save(self, registers: _Registers) -> None:
        """Jobs that have left the array can no longer be disturbed, and are dropped."""
        self._checkpoint = saved = copy.deepcopy(registers)
        for number, progress in registers.progress.items():
            if progress.done is not None and number not in saved.job and number < max(self._jobs) - 1:
                del saved.progress[number], self._jobs[number]

    def _control(self, registers: _Registers) -> None:
        """Begin whatever shift and whatever stream may begin in this cycle."""
        waiting = [number for number in sorted(self._jobs) if registers.progress[number].start is None]
        if not waiting:
            return
        if all(x.done is not None or (x.start is None and x.shift is None) for x in registers.progress.values()):
            self._skip_idle(registers, waiting)
        first, now = waiting[0], registers.cycle
        job, progress = self._jobs[first], registers.progress[first]
        loaded = not job.loads or progress.shifted is not None
        drained = self._machine.folds and not job.resume
        if loaded and job.stream_ready <= now and self._is_clear(registers, first, drained):
            progress.start = now
        for number in waiting:
            job, progress = self._jobs[number], registers.progress[number]
            if job.loads and progress.start is None:
                hidden = self._has_shadow and not self._machine.folds
                free = hidden or self._is_clear(registers, number, self._machine.folds)
                if progress.shift is None and job.tile_ready <= now and free:
                    progress.shift = now
                break

    def _skip_idle(self, registers: _Registers, waiting: list[int]) -> None:
        """An empty array does not change, so the clock may jump to the first cycle in which anything is ready."""
        if (registers.job == _EMPTY).all():
            jobs = (self._jobs[number] for number in waiting)
            registers.cycle = max(registers.cycle, min(x.tile_ready if x.loads else x.stream_ready for x in jobs))

    def _is_clear(self, registers: _Registers, number: int, drained: bool) -> bool:
        earlier = (progress for other, progress in registers.progress.items() if other < number)
        return all((progress.done if drained else progress.fed) is not None for progress in earlier)

    def _clock(self, registers: _Registers) -> None:
        self._move_stream(registers)
        active = [(number, self._jobs[number]) for number in self._jobs if number in registers.job]
        for number, job in active:
            if job.loads:
                swaps = (registers.job == number) & (registers.step == 0)
                registers.held[:, swaps] = registers.shadow[:, swaps]
        self._move_tops(registers)
        busy = registers.job != _EMPTY
        if self._stays:
            before = np.where(registers.step == 0, 0, registers.sums)
        else:
            before = np.concatenate([np.zeros_like(registers.sums[:, :1]), registers.sums[:, :-1]], axis=1)
        for number, job in active:
            cells, exact = registers.job == number, np.float64 if job.integer else np.float32
            product = registers.stream[:, cells].astype(exact) * registers.held[:, cells].astype(exact)
            registers.sums[:, cells] = before[:, cells].astype(exact) + product
            self._collect(registers, number, cells)
        self._watch(registers, busy)
        registers.cycle += 1

    def _watch(self, registers: _Registers, busy: Values) -> None:
        corner = np.s_[:_WATCHED_SIDE, :_WATCHED_SIDE]
        if len(self.states) * busy[corner].size < _WATCHED_CELLS:
            seen = (registers.stream[0], registers.held[0], registers.shadow[0], registers.sums[0], busy)
            self.states.append(CellState(registers.cycle, *(values[corner].copy() for values in seen)))
        if len(self.states) == _LEAD_CYCLES + 1 and not any(state.busy.any() for state in self.states):
            del self.states[0]

    def _move_stream(self, registers: _Registers) -> None:
        """Every value moves one cell right. Row r takes each element r cycles after row 0."""
        for register, empty in ((registers.stream, 0), (registers.job, _EMPTY), (registers.step, _EMPTY)):
            register[..., 1:] = register[..., :-1].copy()
            register[..., 0] = empty
        for number, job in self._jobs.items():
            progress, length = registers.progress[number], job.left.shape[1]
            if progress.start is not None:
                rows, steps = _skewed(registers.cycle - progress.start, self._machine.rows, length)
                registers.stream[:, rows, 0] = job.left[:, steps, rows]
                registers.job[rows, 0], registers.step[rows, 0] = number, steps
                if registers.step[0, 0] == length - 1 and registers.job[0, 0] == number:
                    progress.fed = registers.cycle + 1

    def _move_tops(self, registers: _Registers) -> None:
        """What enters from the top moves one cell down. Column c takes each element c cycles after column 0."""
        rows, columns = self._machine.rows, self._machine.columns
        register = registers.held if self._stays else registers.shadow
        below = np.concatenate([np.zeros_like(register[:, :1]), register[:, :-1]], axis=1)
        moves = np.full((rows, columns), self._stays)
        for number, job in self._jobs.items():
            progress = registers.progress[number]
            begun = progress.start if self._stays else progress.shift
            if begun is None:
                continue
            lanes, steps = _skewed(registers.cycle - begun, columns, job.top.shape[1])
            below[:, 0, lanes] = job.top[:, steps if self._stays else rows - 1 - steps, lanes]
            # A shift reaches only as deep as its first value has come, so it follows the last swap down the column.
            moves[:, lanes] |= np.arange(rows)[:, None] <= steps
            if job.loads and registers.cycle - begun == rows - 1:
                progress.shifted = registers.cycle + 1
        register[:, moves] = below[:, moves]

    def _collect(self, registers: _Registers, number: int, cells: Values) -> None:
        """Sums leave from the bottom row, or from their own cell once the stream's last element has passed."""
        job, progress = self._jobs[number], registers.progress[number]
        last_row = np.arange(len(cells))[:, None] == len(cells) - 1
        leaving = cells & (registers.step == job.left.shape[1] - 1 if self._stays else last_row)
        rows, columns = np.nonzero(leaving[:, : job.width])
        places = rows if self._stays else registers.step[rows, columns]
        progress.results[:, places, columns] = registers.sums[:, rows, columns]
        progress.awaited -= len(rows)
        if len(rows) and not progress.awaited:
            progress.done = registers.cycle + 1


def _skewed(elapsed: int, lanes: int, length: int) -> tuple[Values, Values]:
    """The lanes of an edge that take an element in this cycle, and which element each takes."""
    taking = np.arange(max(0, elapsed - length + 1), min(lanes, elapsed + 1))
    return taking, elapsed - taking


def _padded(matrix: Values, rows: int, columns: int) -> Values:
    return np.pad(matrix, ((0, rows - len(matrix)), (0, columns - matrix.shape[1])))
