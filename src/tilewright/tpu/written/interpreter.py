"""Values are computed in program order, and each instruction is placed in time on its own unit."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tilewright.errors import UserError
from tilewright.tpu import isa
from tilewright.tpu.chip import Chip
from tilewright.tpu.isa import FORMATS, NOWHERE, Operator, Role, Split, Unit
from tilewright.tpu.machine import Dataflow
from tilewright.tpu.matrix import Operands, Shape, Spread, Task
from tilewright.tpu.numbers import Encoding, Type, Values, ceil_div
from tilewright.tpu.written.accesses import Access, Configuration, Dependencies, Footprint, Space
from tilewright.tpu.written.activation import OPERATORS, activated, pooled
from tilewright.tpu.written.fifo import Entry, Fifo
from tilewright.tpu.written.memory import Store
from tilewright.tpu.written.meter import Meter
from tilewright.tpu.written.patterns import places

MAX_BLOCK_ELEMENTS = 2**30
_FLOAT32 = Type.FLOAT32.dtype


class Interpreter:
    """One run of a program on the memories in `stores`. Afterwards `layers` is the number that its tags made."""

    def __init__(self, chip: Chip, instructions: Sequence[isa.Instruction], stores: dict[Space, Store]) -> None:
        self._chip, self._machine, self._timeline = chip, chip.machine, chip.timeline
        self._instructions, self.stores, self._meter = instructions, stores, Meter(chip)
        self._config, self._dependencies = Configuration(chip.machine.number), Dependencies()
        self._fifo = Fifo(chip.machine.size_bytes(chip.machine.fifo))
        self._free = dict.fromkeys(Unit, 0)  # the cycle from which each unit may start its next instruction
        self._finished: dict[Unit, list[tuple[int, int]]] = {unit: [] for unit in Unit}  # cycle and instruction
        self._last: tuple[isa.Matmul, Operands] | None = None
        self.layers = 1
        self.sent: list[tuple[Access, np.dtype[Any]]] = []  # what write_host wrote

    def run(self) -> Self:
        """To the first `halt`, or to the end."""
        for number, instruction in enumerate(self._instructions):
            self._timeline.instruction, form = number, FORMATS[type(instruction)]
            if isinstance(instruction, isa.Halt):
                break
            try:
                if isinstance(instruction, isa.Block) and form.unit:
                    self._step(instruction, form.unit)
                else:
                    self._decode(instruction)
            except UserError as error:
                raise UserError(f"Instruction {number} ({form.mnemonic}): {error}") from None
        return self

    def _step(self, instruction: isa.Block, unit: Unit) -> None:
        if isinstance(instruction, isa.Activation):
            _check_activation(instruction)
        footprint = self._config.footprint(instruction)
        if footprint.reads[0].box.size > MAX_BLOCK_ELEMENTS:
            raise UserError(f"its block has more than {MAX_BLOCK_ELEMENTS:,} elements, which is the limit. Split it.")
        start, end = self._execute(instruction, footprint)
        for other, count, access, overwrites in self._dependencies.add(unit, footprint):
            finished, number = self._finished[other][count]
            if finished > start:
                raise UserError(
                    f"it {'overwrites' if overwrites else 'reads'} {access} in cycle {start:,}, but instruction "
                    f"{number} ({FORMATS[type(self._instructions[number])].mnemonic}) is not done with them "
                    f"until cycle {finished:,}. Put `sync` or `wait unit={unit} on={other}` before it."
                )
        if unit is not Unit.MATRIX:
            self._free[unit] = end
            self._timeline.note(unit, start, end)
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
                self._free = dict.fromkeys(Unit, self._timeline.end)
            case isa.Tag(layer=layer) if layer != self.layers - 1:
                if layer != self.layers:
                    raise UserError(f"layer {layer} follows layer {self.layers - 1}. Count up from 0 in ones.")
                self.layers += 1
                self._timeline.begin(layer)
                self._meter.tally = self._chip.tallies[layer]
            case isa.CallHost():
                raise UserError("the program has 0 host routines, since a file holds only instructions. Remove it.")
            case _ if FORMATS[type(instruction)].version > 1:
                raise UserError("it needs a compiled model's tasks, which no file holds. Simulate the model itself.")

    def _execute(self, instruction: isa.Block, footprint: Footprint) -> tuple[int, int]:
        """Do an instruction's work, and return the cycles in which it starts and ends."""
        match instruction:
            case isa.Matmul():
                return self._matmul(instruction, footprint)
            case isa.ReadWeights():
                return self._read_weights(instruction, footprint)
            case isa.Activation():
                return self._activation(instruction, footprint)
        return self._transfer(instruction, footprint)

    def _transfer(self, instruction: isa.Block, footprint: Footprint) -> tuple[int, int]:
        outwards, (target,) = isinstance(instruction, isa.WriteHost), footprint.writes
        values = self._stored(Role.OUTPUT if outwards else Role.HOST, footprint.reads[0])
        self.stores[target.space].write(target, values)
        if outwards:
            self.sent.append((target, values.dtype))
        return self._meter.move(target.space, values, self._free[Unit.LINK_OUT if outwards else Unit.LINK_IN])

    def _read_weights(self, instruction: isa.ReadWeights, footprint: Footprint) -> tuple[int, int]:
        kind, elements = self._array_type(Role.WEIGHTS), self._meter.fetched(instruction.rows, instruction.columns)
        earliest = max(self._free[Unit.WEIGHTS], self._fifo.make_room(elements * kind.bytes))
        zero: int | Values = self._zero(Role.WEIGHTS)
        if instruction.zeros != NOWHERE:
            zero = self.stores[Space.WEIGHTS].read(footprint.reads[-1], kind.dtype).T
        weights = np.subtract(self._stored(Role.WEIGHTS, footprint.reads[0]), zero, dtype=np.float32)
        start, end = self._meter.read_weights(elements, kind.bytes, earliest)
        self._fifo.push(Entry(weights, kind.integer, elements * kind.bytes, end))
        return start, end

    def _matmul(self, x: isa.Matmul, footprint: Footprint) -> tuple[int, int]:
        machine, entry, dataflow = self._machine, self._fifo.head(), self._machine.dataflow
        operands, sizes = self._operands(x, footprint, entry), _sizes(x)
        on_rows, on_columns, stream = dataflow.loops
        shared = on_columns if x.split is Split.COLUMNS else stream
        lanes = {on_rows: machine.rows, on_columns: machine.columns, stream: 1}
        spreads = {loop: [Spread(sizes[loop], lanes[loop], machine.arrays if loop == shared else 1)] for loop in sizes}
        shape = Shape(dataflow, spreads)
        if x.resume:
            operands = self._resumed(x, shape, operands)
        self._last = x, operands
        folds = self._chip.matrix.run(Task(shape, self._free[Unit.MATRIX], entry.arrival, x.resume, operands))
        self.stores[Space.ACCUMULATORS].write(footprint.writes[0], operands.sums[0])
        for fold in folds:
            self._timeline.note_fold(fold, entry.arrival)
        first, last = folds[0], folds[-1]
        if dataflow is not Dataflow.WEIGHT or not x.resume:
            entry.last_use = last.shifted if dataflow is Dataflow.WEIGHT else last.fed
        if not x.keep:
            self._fifo.release()
        self._meter.matmul(x, sizes)
        self._finish(Unit.FEED, last.shifted if dataflow is Dataflow.INPUT else last.fed)
        return first.shift if dataflow is Dataflow.INPUT else first.start, max(fold.done for fold in folds)

    def _operands(self, x: isa.Matmul, footprint: Footprint, entry: Entry) -> Operands:
        weights = entry.weights[x.weight_row : x.weight_row + x.columns, x.weight_column : x.weight_column + x.filters]
        if weights.shape != (x.columns, x.filters):
            raise UserError(
                f"it takes {x.columns} × {x.filters} weights from row {x.weight_row} and column {x.weight_column} of "
                f"a block of {len(entry.weights)} × {entry.weights.shape[1]}. Match it to its read_weights."
            )
        if x.split is Split.STREAM and self._machine.dataflow is Dataflow.OUTPUT:
            raise UserError("output-stationary arrays cannot share a stream. Use split=columns.")
        dtype = (Type.INT32 if self._array_type(Role.INPUT).integer and entry.integer else Type.FLOAT32).dtype
        inputs = np.subtract(self._stored(Role.INPUT, footprint.reads[0]), self._zero(Role.INPUT), dtype=np.float32)
        sums = np.zeros((x.rows, x.filters), dtype)
        if x.accumulate:
            sums = self.stores[Space.ACCUMULATORS].read(footprint.writes[0], dtype)
        return Operands(inputs[None], weights[None], sums[None])

    def _resumed(self, x: isa.Matmul, shape: Shape, operands: Operands) -> Operands:
        """With the tile that is in the array."""
        dataflow, (last, before) = self._machine.dataflow, self._last or (None, operands)
        same = last and last.split == x.split and all(_sizes(last)[y] == _sizes(x)[y] for y in dataflow.loops[:2])
        if not same or len(shape.widths) > 1:
            raise UserError("resume needs one tile, of the same sizes as the last matmul's. Leave it out.")
        if dataflow is Dataflow.WEIGHT:
            return operands._replace(weights=before.weights)
        return operands._replace(inputs=before.inputs) if dataflow is Dataflow.INPUT else operands

    def _activation(self, x: isa.Activation, footprint: Footprint) -> tuple[int, int]:
        (target,), lanes = footprint.writes, self._meter.lanes
        if isinstance(x, isa.Activate):
            values = self._sums(footprint)
            arrays = self._machine.arrays  # each drains a row of its own a cycle
            cycles = ceil_div(x.rows * math.ceil(x.columns * arrays / lanes), arrays)
        else:
            values = self._vector(x, footprint)
            cycles = math.ceil(target.box.size / lanes) * ceil_div(x.rows * x.columns, target.box.size)
        output = self._encoding(Role.OUTPUT)
        values = output.encode(activated(values, x.scale, x.function, x.low, x.high))
        self.stores[Space.BUFFER].write(target, values)
        self._meter.activation(footprint)
        return self._free[Unit.ACTIVATION], self._free[Unit.ACTIVATION] + cycles

    def _sums(self, footprint: Footprint) -> Values:
        """The accumulators are read as the kind of number that the last matmul made."""
        dtype = _FLOAT32 if self._last is None else self._last[1].sums.dtype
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
            return pooled(x.reduction, values, places(*self._config.region(x.mask, x))[1])
        if isinstance(x, isa.Combine) and x.operator is not Operator.COPY:
            second = self._encoding(Role.SECOND).decode(self._stored(Role.SECOND, footprint.reads[1]))
            return np.asarray(OPERATORS[x.operator](values, second, dtype=np.float32))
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

    def _finish(self, unit: Unit, end: int) -> None:
        """Instructions retire in order, even if a narrow tile's sums overtake a wide one's."""
        finished = self._finished[unit]
        finished.append((max(end, finished[-1][0]) if finished else end, self._timeline.instruction))
        self._timeline.end = max(self._timeline.end, end)


def _sizes(x: isa.Matmul) -> dict[str, int]:
    return {"M": x.rows, "C": x.columns, "K": x.filters}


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
