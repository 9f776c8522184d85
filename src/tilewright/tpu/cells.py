"""The matrix unit at register level: every value moves through every cell, one cycle at a time.

It shares no timing and no arithmetic with `matrix.py`. Its controller only asks, each cycle, what may begin.
"""

import copy
import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tilewright.errors import UserError
from tilewright.tpu.machine import Dataflow, Machine
from tilewright.tpu.matrix import KINDS_OF, Fold, Task, readiness
from tilewright.tpu.numbers import Values

MAX_CELL_CYCLES = 2**32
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


def check_work(machine: Machine, folds: int, streamed: int) -> None:
    """A cycle of a small array still takes as long as one of a few thousand cells."""
    cycles = streamed + folds * (2 * machine.rows + machine.columns)
    if (work := cycles * max(machine.hardware.units, 2**12)) > MAX_CELL_CYCLES:
        raise UserError(
            f"At register level this run would take {work:.2g} cell-cycles, and the limit is {MAX_CELL_CYCLES:.2g}. "
            "Use a smaller array or model, or leave out --registers: the values and the cycles are the same."
        )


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
        assert task.operands
        dataflow, places = self._machine.dataflow, task.shape.places
        names = "WI" if dataflow is Dataflow.INPUT else "IW"  # from the left, and from the top
        sources = [_padded(task.operands.of(name), 1) for name in names]
        sums = _padded(task.operands.sums, 1)
        on_rows, on_columns, stream = dataflow.loops
        steps = itertools.product(*(range(len(places[kind])) for kind in ("G", on_columns, on_rows)))
        folds = []
        for (group, column, row), width in zip(steps, task.shape.widths, strict=True):
            chosen = {"G": places["G"][group], on_rows: places[on_rows][row], on_columns: places[on_columns][column]}
            chosen[stream] = places[stream][:, :, 0].T
            shares = [dict(zip(chosen, share, strict=True)) for share in itertools.product(*chosen.values())]
            sides = (stream, on_rows), (stream if self._stays else on_rows, on_columns)
            left, top = (
                np.stack([matrices[_corner(name, share, side)] for share in shares])
                for matrices, name, side in zip(sources, names, sides, strict=True)
            )
            seen = self._fold(task, left, top, width)
            for share, results in zip(shares, seen.results, strict=False):
                side = (on_rows if self._stays else stream, on_columns)
                results = results[: len(share[side[0]]), : len(share[side[1]])]
                sums[_corner("O", share, side)] += results.astype(np.int64 if sums.dtype.kind == "i" else np.float32)
            assert seen.start is not None and seen.fed is not None and seen.done is not None
            shift, shifted = (seen.start if cycle is None else cycle for cycle in (seen.shift, seen.shifted))
            folds.append(Fold(shift, shifted, seen.start, seen.fed, seen.done))
        task.operands.sums[...] = sums[:-1, :-1, :-1]
        return folds

    def _fold(self, task: Task, left: Values, top: Values, width: int) -> _Progress:
        machine, number = self._machine, max(self._jobs, default=-1) + 1
        height = left.shape[1] if self._stays else machine.rows
        assert task.operands
        self._jobs[number] = _Job(
            _padded(left, np.subtract((machine.arrays, left.shape[1], machine.rows), left.shape)),
            _padded(top, np.subtract((machine.arrays, height, machine.columns), top.shape)),
            task.operands.sums.dtype.kind == "i",
            machine.columns if machine.folds else width,
            not (self._stays or task.resume),
            task.resume,
            *readiness(machine, task),
        )
        return self._rerun(number)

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


def _padded(matrices: Values, zeros: int | Values) -> Values:
    """With zeros at the end of each axis. An idle lane has the index -1, and so finds one."""
    return np.pad(matrices, [(0, count) for count in np.broadcast_to(zeros, 3)])


def _corner(operand: str, share: dict[str, Values], side: tuple[str, str]) -> tuple[Values, ...]:
    """The index of one array's part of an operand, as a matrix with the two kinds of loop in `side`."""
    spread = {"G": share["G"][0], side[0]: share[side[0]][:, None], side[1]: share[side[1]]}
    return tuple(spread[kind] for kind in KINDS_OF[operand])
