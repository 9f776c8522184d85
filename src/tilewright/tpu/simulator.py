"""The chip. Values are computed in program order, and each instruction is placed in time on its own unit."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tilewright.errors import UserError
from tilewright.tpu import isa
from tilewright.tpu.accesses import Access, Configuration, Dependencies, Footprint, Space
from tilewright.tpu.arithmetic import activated, centred, combined, pooled
from tilewright.tpu.energy import Meter
from tilewright.tpu.fifo import Entry, Fifo
from tilewright.tpu.isa import FORMATS, NOWHERE, Operator, Role, Split, Unit
from tilewright.tpu.machine import Dataflow, Link, Machine
from tilewright.tpu.matrix import MatrixUnit, SteppedUnit, Task
from tilewright.tpu.memory import Store
from tilewright.tpu.numbers import Encoding, Type, Values, ceil_div
from tilewright.tpu.program import Program, Segment
from tilewright.tpu.timeline import SHIFT, Activity, Channel, Cycles, Event, Tally

MAX_BLOCK_ELEMENTS = 2**30
_FLOAT32 = Type.FLOAT32.dtype


class Simulator:
    """One run of a program. Afterwards `stores` has the memories, and `events` and `tallies` what happened."""

    def __init__(
        self, machine: Machine, program: Program, host: Iterable[Segment] = (), matrix: MatrixUnit | None = None
    ) -> None:
        self._machine, self._program = machine, program
        self._matrix = matrix or SteppedUnit(machine)
        sizes = {
            Space.HOST: program.host_bytes,
            Space.BUFFER: machine.buffer_bytes,
            Space.ACCUMULATORS: 4 * machine.accumulator_words,
        }
        self.stores = {space: Store(size, range(size)) for space, size in sizes.items()}
        self.stores[Space.WEIGHTS] = Store(
            machine.size_bytes(machine.weight_memory), program.spare_weights, program.weights
        )
        for address, raw in ((segment.address, segment.raw) for segment in host):
            self.stores[Space.HOST].content[address : address + len(raw)] = raw
            self.stores[Space.HOST].mark(address, address + len(raw))
        self._config, self._dependencies = Configuration(machine.number, program.routines), Dependencies()
        self._fifo = Fifo(machine.size_bytes(machine.fifo))
        self._channels: dict[tuple[str, str], Channel] = defaultdict(Channel)
        self._free = dict.fromkeys(Unit, 0)  # the cycle from which each unit may start its next instruction
        self._finished: dict[Unit, list[tuple[int, int]]] = {unit: [] for unit in Unit}  # cycle and instruction
        self._last_task: Task | None = None
        self._meter, self._activity = Meter(machine), Activity()
        self._number = self._layer = 0
        self.sent: list[tuple[Access, np.dtype[Any]]] = []  # what write_host wrote
        self.events: list[Event] = []
        self.tallies = [self._meter.tally]

    def run(self, after_layer: Callable[[int], None] = lambda layer: None) -> list[Cycles]:
        """Run to the first `halt`, or to the end, and return each layer's cycles."""
        for number, instruction in enumerate(self._program.instructions):
            self._number = number
            if isinstance(instruction, isa.Halt):
                break
            if isinstance(instruction, isa.Tag) and instruction.layer != self._layer:
                after_layer(self._layer)
            try:
                self._step(instruction)
            except UserError as error:
                raise UserError(
                    f"Instruction {self._number} ({FORMATS[type(instruction)].mnemonic}): {error}"
                ) from None
        after_layer(self._layer)
        return self._activity.between([tally.end for tally in self.tallies])

    def _step(self, instruction: isa.Instruction) -> None:
        unit = FORMATS[type(instruction)].unit
        if unit is None:
            self._decode(instruction)
            return
        if isinstance(instruction, isa.Activation):
            _check_activation(instruction)
        footprint = self._config.footprint(instruction)
        if isinstance(instruction, isa.Block) and footprint.reads[0].box.size > MAX_BLOCK_ELEMENTS:
            raise UserError(f"its block has more than {MAX_BLOCK_ELEMENTS:,} elements, which is the limit. Split it.")
        start, end = self._execute(instruction, footprint)
        for other, count, access, overwrites in self._dependencies.add(unit, footprint):
            finished, number = self._finished[other][count]
            if finished > start:
                raise UserError(
                    f"it {'overwrites' if overwrites else 'reads'} {access} in cycle {start:,}, but instruction "
                    f"{number} ({FORMATS[type(self._program.instructions[number])].mnemonic}) is not done with them "
                    f"until cycle {finished:,}. Put `sync` or `wait unit={unit} on={other}` before it."
                )
        if unit is not Unit.MATRIX:
            self._free[unit] = end
            self._record(unit, start, end)
        self._finish(unit, end)

    def _decode(self, instruction: isa.Instruction) -> None:
        match instruction:
            case isa.Wait():
                if instruction.behind < len(finished := self._finished[instruction.on]):
                    unit = Unit.MATRIX if instruction.unit is Unit.FEED else instruction.unit
                    self._free[unit] = max(self._free[unit], finished[-1 - instruction.behind][0])
            case isa.SetConfig():
                _check_config(instruction)
                self._config.registers[instruction.operand] = instruction
            case isa.Sync():
                self._free = dict.fromkeys(Unit, self._meter.tally.end)
            case isa.Tag() if instruction.layer != self._layer:
                if instruction.layer != self._layer + 1:
                    raise UserError(f"layer {instruction.layer} follows layer {self._layer}. Count up from 0 in ones.")
                self._layer += 1
                self._meter.tally = Tally(end=self._meter.tally.end)
                self.tallies.append(self._meter.tally)

    def _execute(self, instruction: isa.Instruction, footprint: Footprint) -> tuple[int, int]:
        """Do an instruction's work, and return the cycles in which it starts and ends."""
        match instruction:
            case isa.Matmul():
                return self._matmul(instruction, footprint)
            case isa.ReadWeights():
                return self._read_weights(instruction, footprint)
            case isa.Activation():
                return self._activation(instruction, footprint)
            case isa.CallHost():
                self._program.routines[instruction.routine].run(self.stores[Space.HOST].content)
                for access in footprint.writes:
                    self.stores[Space.HOST].mark(access.start, access.stop)
                return self._free[Unit.HOST], self._free[Unit.HOST]
        return self._transfer(instruction, footprint)

    def _transfer(self, instruction: isa.Instruction, footprint: Footprint) -> tuple[int, int]:
        machine, outwards = self._machine, isinstance(instruction, isa.WriteHost)
        values = self._stored(Role.OUTPUT if outwards else Role.HOST, footprint.reads[0])
        (target,) = footprint.writes
        self.stores[target.space].writable(target, values.dtype)[...] = values
        if outwards:
            self.sent.append((target, values.dtype))
            self._meter.write_host(values.nbytes)
            return self._occupy(machine.link_out, self._free[Unit.LINK_OUT], values.nbytes)
        (self._meter.read_host if target.space is Space.BUFFER else self._meter.load_weights)(values.nbytes)
        return self._occupy(machine.link_in, self._free[Unit.LINK_IN], values.nbytes)

    def _read_weights(self, instruction: isa.ReadWeights, footprint: Footprint) -> tuple[int, int]:
        machine, kind = self._machine, self._array_type(Role.WEIGHTS)
        size = machine.fetched_elements(instruction.rows, instruction.columns) * kind.bytes
        earliest = max(self._free[Unit.WEIGHTS], self._fifo.make_room(size))
        zero: int | Values = self._zero(Role.WEIGHTS)
        if instruction.zeros != NOWHERE:
            zero = self.stores[Space.WEIGHTS].read(footprint.reads[-1], kind.dtype).T
        weights = centred(self._stored(Role.WEIGHTS, footprint.reads[0]), zero)
        start, end = self._occupy(machine.weight_link, earliest, size)
        self._fifo.push(Entry(weights, kind.integer, size, end))
        self._meter.read_weights(size)
        return start, end

    def _matmul(self, instruction: isa.Matmul, footprint: Footprint) -> tuple[int, int]:
        entry, dataflow = self._fifo.head(), self._machine.dataflow
        task = self._last_task = self._task(instruction, footprint, entry)
        folds = self._matrix.run(task)
        for fold in folds:
            self._activity.note(fold, entry.arrival)
            self._record(SHIFT, fold.shift, fold.shifted)
            self._record(Unit.MATRIX, fold.start, fold.fed)
        first, last = folds[0], folds[-1]
        if dataflow is not Dataflow.WEIGHT or not task.resume:
            entry.last_use = last.shifted if dataflow is Dataflow.WEIGHT else last.fed
        if not instruction.keep:
            self._fifo.release()
        self._meter.matmul(task, instruction.accumulate)
        self._finish(Unit.FEED, last.shifted if dataflow is Dataflow.INPUT else last.fed)
        return first.shift if dataflow is Dataflow.INPUT else first.start, max(fold.done for fold in folds)

    def _task(self, x: isa.Matmul, footprint: Footprint, entry: Entry) -> Task:
        weights = entry.weights[x.weight_row : x.weight_row + x.columns, x.weight_column : x.weight_column + x.filters]
        if weights.shape != (x.columns, x.filters):
            raise UserError(
                f"it takes {x.columns} × {x.filters} weights from row {x.weight_row} and column {x.weight_column} of "
                f"a block of {len(entry.weights)} × {entry.weights.shape[1]}. Match it to its read_weights."
            )
        if x.split is Split.STREAM and self._machine.dataflow is Dataflow.OUTPUT:
            raise UserError("output-stationary arrays cannot share a stream. Use split=columns.")
        dtype = (Type.INT32 if self._array_type(Role.INPUT).integer and entry.integer else Type.FLOAT32).dtype
        inputs = centred(self._stored(Role.INPUT, footprint.reads[0]), self._zero(Role.INPUT))
        accumulators, (target,) = self.stores[Space.ACCUMULATORS], footprint.writes
        sums = accumulators.read(target, dtype) if x.accumulate else accumulators.writable(target, dtype)
        if not x.accumulate:
            sums.fill(0)
        task = Task(inputs, weights, sums, self._free[Unit.MATRIX], entry.arrival, x.resume, x.split)
        return self._resumed(task) if x.resume else task

    def _resumed(self, task: Task) -> Task:
        """The task with the tile that is in the array."""
        machine, last = self._machine, self._last_task
        on_rows, on_columns, _ = machine.dataflow.loops
        rows, columns = task.sizes[on_rows], task.sizes[on_columns]
        width = machine.columns * (machine.arrays if task.split is Split.COLUMNS else 1)
        same = last and (last.sizes[on_rows], last.sizes[on_columns], last.split) == (rows, columns, task.split)
        if last is None or not same or rows > machine.rows or columns > width:
            raise UserError("resume needs one tile, of the same sizes as the last matmul's. Leave it out.")
        if machine.dataflow is Dataflow.WEIGHT:
            return task._replace(weights=last.weights)
        return task._replace(inputs=last.inputs) if machine.dataflow is Dataflow.INPUT else task

    def _activation(self, x: isa.Activation, footprint: Footprint) -> tuple[int, int]:
        (target,), lanes = footprint.writes, self._machine.lanes or math.inf
        result_bytes = target.box.size * target.itemsize
        if isinstance(x, isa.Activate):
            values = self._sums(footprint)
            arrays = self._machine.arrays  # each drains a row of its own a cycle
            cycles = ceil_div(x.rows * math.ceil(x.columns * arrays / lanes), arrays)
            self._meter.activate(values.size, sum(y.stop - y.start for y in footprint.reads[1:]), result_bytes)
        else:
            values = self._vector(x, footprint)
            cycles = math.ceil(target.box.size / lanes) * ceil_div(x.rows * x.columns, target.box.size)
            self._meter.vector(sum(y.box.size * y.itemsize for y in footprint.reads), result_bytes)
        output = self._encoding(Role.OUTPUT)
        values = output.encode(activated(values, x.scale, x.function, x.low, x.high))
        self.stores[Space.BUFFER].writable(target, output.dtype)[...] = values
        return self._free[Unit.ACTIVATION], self._free[Unit.ACTIVATION] + cycles

    def _sums(self, footprint: Footprint) -> Values:
        """The accumulators are read as the kind of number that the last matmul made."""
        dtype = _FLOAT32 if self._last_task is None else self._last_task.sums.dtype
        sums = self.stores[Space.ACCUMULATORS].read(footprint.reads[0], dtype)
        for table in footprint.reads[1:]:
            scales, biases = np.ascontiguousarray(self.stores[Space.WEIGHTS].read(table, _FLOAT32).T)
            sums = sums.astype(np.float32)
            sums *= scales
            sums += biases
        return sums

    def _vector(self, x: isa.Activation, footprint: Footprint) -> Values:
        values = self._encoding(Role.INPUT).decode(self._stored(Role.INPUT, footprint.reads[0]))
        if isinstance(x, isa.Pool):
            return pooled(x.reduction, values, *self._config.region(x.mask, x))
        if isinstance(x, isa.Combine) and x.operator is not Operator.COPY:
            second = self._encoding(Role.SECOND).decode(self._stored(Role.SECOND, footprint.reads[1]))
            return combined(x.operator, values, second)
        return values

    def _stored(self, role: Role, access: Access) -> Values:
        """Padding reads as the zero point."""
        return self.stores[access.space].read(access, self._config.registers[role].type.dtype, self._zero(role))

    def _zero(self, role: Role) -> int:
        config = self._config.registers[role]
        if config.zero_at == NOWHERE:
            return config.zero
        place = Access.plain(Space.HOST, config.zero_at, config.type.bytes, 1, 1)
        return int(self.stores[Space.HOST].read(place, config.type.dtype).item())

    def _encoding(self, role: Role) -> Encoding:
        config = self._config.registers[role]
        return Encoding(config.type.dtype, config.scale, self._zero(role))

    def _array_type(self, role: Role) -> Type:
        kind, number = self._config.registers[role].type, self._machine.number
        if kind not in (allowed := dict.fromkeys((Type.INT8, Type.UINT8, number))):
            raise UserError(f"the array cannot multiply {kind}. Set the type of {role} to {' or '.join(allowed)}.")
        return kind

    def _occupy(self, link: Link, earliest: int, size: int) -> tuple[int, int]:
        return self._channels[link.port].reserve(earliest, link.cycles(size))

    def _record(self, track: str, start: int, end: int) -> None:
        if start < end or track is Unit.HOST:
            self.events.append(Event(track, start, end, self._number, self._layer))

    def _finish(self, unit: Unit, end: int) -> None:
        """Instructions retire in order, even if a narrow tile's sums overtake a wide one's."""
        finished = self._finished[unit]
        finished.append((max(end, finished[-1][0]) if finished else end, self._number))
        self._meter.tally.end = max(self._meter.tally.end, end)


def _check_activation(x: isa.Activation) -> None:
    if not math.isfinite(x.scale) or math.isnan(x.low) or math.isnan(x.high):
        raise UserError(f"scale, low and high are {x.scale}, {x.low} and {x.high}. Give numbers, and a finite scale.")


def _check_config(config: isa.SetConfig) -> None:
    if not 0 < config.scale < math.inf:
        raise UserError(f"the scale is {config.scale}. Give a positive number.")
    limits = np.iinfo(config.type.dtype) if config.type.integer else None
    if not (limits.min <= config.zero <= limits.max if limits else not config.zero and config.zero_at == NOWHERE):
        raise UserError(f"a zero point of {config.zero} is no value of {config.type}; floats have none. Correct it.")
    digits = (*config.rows, *config.columns)
    if (
        bool(config.rows) != bool(config.columns)
        or not all(x.size for x in digits)
        or not all(x.extent for x in config.windows)
    ):
        raise UserError("the pattern is empty along a dimension. Give it rows and columns, with sizes of 1 or more.")
    if (window := max((digit.window for digit in digits), default=0)) > len(config.windows):
        raise UserError(f"a digit moves window {window}, and there are {len(config.windows)}. Add it to windows.")
    if max(math.prod(x.size for x in side) for side in (config.rows, config.columns)) > MAX_BLOCK_ELEMENTS:
        raise UserError(f"the pattern has over {MAX_BLOCK_ELEMENTS:,} rows or columns, which is the limit. Split it.")
