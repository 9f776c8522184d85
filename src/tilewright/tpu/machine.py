"""A hardware description, read as the parts of a TPU."""

import math
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from tilewright.errors import UserError, located
from tilewright.formats.scalesim_config import UNLIMITED_RATE
from tilewright.hardware import Axis, Flow, Hardware, Memory, Port
from tilewright.tpu.numbers import Type, ceil_div
from tilewright.workload import LoopKind

DEFAULT_CLOCK_HZ = 1e9
UNLIMITED_BYTES = 2**40
MAX_SCRATCH_BYTES = 2**30  # of a larger buffer, only this much is used
_EXAMPLE = "Run `tilewright show tpu-v1` for an example."


class Dataflow(StrEnum):
    """Named by the operand that stays in the cells."""

    WEIGHT = "W"
    INPUT = "I"
    OUTPUT = "O"

    @cached_property
    def loops(self) -> tuple[str, ...]:
        """Of the product O[M, K] += I[M, C] * W[C, K], the loop on the rows, that on the columns, and the stream."""
        return tuple({"W": "CKM", "I": "CMK", "O": "MKC"}[self.value])


class Link(NamedTuple):
    """A way between two memories. Links that use the same `port` of the outer memory take turns."""

    port: tuple[str, str]
    bits_per_cycle: float

    @property
    def is_instant(self) -> bool:
        return self.bits_per_cycle >= UNLIMITED_RATE

    def cycles(self, size_bytes: int) -> int:
        return 0 if self.is_instant else math.ceil(8 * size_bytes / self.bits_per_cycle)


@dataclass(frozen=True)
class Machine:
    """The input and output buffers are one memory on a TPU. Without `accumulators`, sums build up in place."""

    hardware: Hardware
    dataflow: Dataflow
    row_axis: Axis
    column_axis: Axis
    array_axis: Axis | None
    cells: Memory
    fifo: Memory
    weight_memory: Memory
    input_buffer: Memory
    output_buffer: Memory
    accumulators: Memory | None
    host: Memory
    number: Type

    @staticmethod
    def of(hardware: Hardware) -> "Machine":
        with located(f"{hardware.name} cannot be simulated"):
            return _read(hardware)

    @cached_property
    def rows(self) -> int:
        return self.row_axis.size

    @cached_property
    def columns(self) -> int:
        return self.column_axis.size

    @cached_property
    def arrays(self) -> int:
        return self.array_axis.size if self.array_axis else 1

    @cached_property
    def folds(self) -> bool:
        """Whether the array drains before the next tile comes in."""
        return self.cells.folds

    @cached_property
    def has_shadow(self) -> bool:
        """Whether the next tile can shift in while this one works."""
        return self.cells.buffers != 1 and self.size_bytes(self.cells) >= 2 * self.number.bytes * self.hardware.units

    @cached_property
    def is_unified(self) -> bool:
        return self.input_buffer is self.output_buffer

    @cached_property
    def clock_hz(self) -> float:
        return self.hardware.clock_hz or DEFAULT_CLOCK_HZ

    @cached_property
    def peak_tops(self) -> float:
        return 2 * self.hardware.units * self.clock_hz / 1e12

    @cached_property
    def ridge(self) -> float:
        """The MACs per weight byte from which the array, not the weight memory, is the limit."""
        return 0.0 if self.weight_link.is_instant else self.hardware.units / (self.weight_link.bits_per_cycle / 8)

    @cached_property
    def buffer_bytes(self) -> int:
        """Separate buffers share one range of addresses, the inputs' first."""
        return self.input_bytes + (0 if self.is_unified else self._scratch_bytes(self.output_buffer))

    @cached_property
    def input_bytes(self) -> int:
        return self._scratch_bytes(self.input_buffer)

    @cached_property
    def accumulator_words(self) -> int:
        return (self._scratch_bytes(self.accumulators) if self.accumulators else MAX_SCRATCH_BYTES) // 4

    @cached_property
    def lanes(self) -> int | None:
        """The values that the activation unit takes a cycle. Without accumulators it sits on the array's outputs."""
        if self.accumulators is None:
            return None
        drained = self.bits_per_cycle(self.accumulators, "O", Flow.READ_UP) / 32
        stored = self.bits_per_cycle(self.output_buffer, "O", Flow.WRITE_FROM_BELOW) / (8 * self.number.bytes)
        return max(1, int(min(drained, stored, self.columns * self.arrays)))

    @cached_property
    def weight_link(self) -> Link:
        return self._link(self.weight_memory, Flow.READ_DOWN, self.fifo, Flow.WRITE_FROM_ABOVE, "W")

    @cached_property
    def link_in(self) -> Link:
        return self._link(self.host, Flow.READ_DOWN, self.input_buffer, Flow.WRITE_FROM_ABOVE, "I")

    @cached_property
    def link_out(self) -> Link:
        return self._link(self.host, Flow.WRITE_FROM_BELOW, self.output_buffer, Flow.READ_UP, "O")

    def size_bytes(self, memory: Memory) -> int:
        """The size of all instances together."""
        return UNLIMITED_BYTES if memory.size_bits is None else memory.size_bits * self.hardware.instances(memory) // 8

    def bits_per_cycle(self, memory: Memory, operand: str, flow: Flow) -> float:
        port = _port(memory, operand, flow)
        return port.width_bits * port.rate * self.hardware.instances(memory)

    def fetched_elements(self, rows: int, columns: int) -> int:
        """The size of a block of weights in the FIFO."""
        if not self.fifo.whole_tiles:
            return rows * columns
        sides = dict(zip(self.dataflow.loops, (self.rows, self.columns, 1), strict=True))
        return ceil_div(rows, sides["C"]) * sides["C"] * ceil_div(columns, sides["K"]) * sides["K"]

    def _scratch_bytes(self, memory: Memory) -> int:
        return min(self.size_bytes(memory), MAX_SCRATCH_BYTES)

    def _link(self, outer: Memory, outer_flow: Flow, inner: Memory, inner_flow: Flow, operand: str) -> Link:
        speed = min(self.bits_per_cycle(outer, operand, outer_flow), self.bits_per_cycle(inner, operand, inner_flow))
        return Link((outer.name, _port(outer, operand, outer_flow).name), speed)


def _port(memory: Memory, operand: str, flow: Flow) -> Port:
    port = memory.port(operand, flow)
    if port is None:
        raise UserError(f"{memory.name} has no port for the {flow.name.lower()} of {operand}. Add one.")
    return port


def _read(hardware: Hardware) -> Machine:
    systolic = [axis for axis in hardware.axes if axis.systolic]
    others = [axis for axis in hardware.axes if not axis.systolic]
    if len(systolic) != 2 or len(others) > 1:
        raise UserError(
            f"it has {len(systolic)} systolic axes and {len(others)} others. The simulator takes two with "
            f"`systolic: true`, and at most one more that counts the arrays. {_EXAMPLE}"
        )
    cells = _cells(hardware, {axis.name for axis in systolic})
    dataflow = Dataflow(cells.operands[0])
    on_rows = LoopKind.POSITIONS if dataflow is Dataflow.OUTPUT else LoopKind.REDUCTION
    rows, columns = sorted(systolic, key=lambda axis: all(unroll.loop != on_rows for unroll in axis.dataflow or ()))
    weights, inputs, outputs = ([x for x in hardware.levels(operand) if x is not cells] for operand in "WIO")
    if len(weights) != 2 or len(inputs) != 2 or len(outputs) not in (2, 3) or inputs[-1] is not outputs[-1]:
        raise UserError(
            f"outside the cells, W has {len(weights)} memories, I has {len(inputs)} and O has {len(outputs)}. "
            "W needs a FIFO and a memory, I a buffer and the host, and O a buffer and the same host, "
            f"with or without accumulators below. {_EXAMPLE}"
        )
    if weights[0] in (inputs[0], *outputs[:-1]):
        raise UserError(f"{weights[0].name} holds weights and activations. Give the weights a buffer of their own.")
    machine = Machine(
        hardware,
        dataflow,
        rows,
        columns,
        array_axis=others[0] if others else None,
        cells=cells,
        fifo=weights[0],
        weight_memory=weights[1],
        input_buffer=inputs[0],
        output_buffer=outputs[-2],
        accumulators=outputs[0] if len(outputs) == 3 else None,
        host=inputs[1],
        number=_number(hardware),
    )
    _check_feeds(machine)
    return machine


def _cells(hardware: Hardware, systolic: set[str]) -> Memory:
    inside = [x for x in hardware.memories if not any(systolic & hardware.served(x, part) for part in x.operands)]
    if len(inside) != 1 or len(inside[0].operands) != 1:
        held = ", ".join(operand for memory in inside for operand in memory.operands) or "nothing"
        raise UserError(
            f"its cells hold {held}. Exactly one operand must stay in them, in a memory with `serves: []`. {_EXAMPLE}"
        )
    return inside[0]


def _number(hardware: Hardware) -> Type:
    number = Type.INT8 if hardware.number_format == "int" else Type(hardware.number_format)
    width = 8 * number.bytes
    if hardware.bits != (width, width, width, 32):
        raise UserError(
            f"its bits are {', '.join(map(str, hardware.bits))}. With number_format {hardware.number_format}, "
            f"write `bits: {{W: {width}, I: {width}, O: {width}, partial: 32}}`."
        )
    return number


def _check_feeds(machine: Machine) -> None:
    """A systolic array cannot pause, so each edge must get its values every cycle."""
    edges = (machine.columns, machine.rows) if machine.dataflow is Dataflow.INPUT else (machine.rows, machine.columns)
    for operand, memory, values in zip("IW", (machine.input_buffer, machine.fifo), edges, strict=True):
        needed, given = 8 * values * machine.number.bytes, machine.bits_per_cycle(memory, operand, Flow.READ_DOWN)
        if given < needed:
            raise UserError(
                f"the array takes {needed} bits of {operand} a cycle and {memory.name} gives {given:g}. "
                f"Make its width {needed} bit."
            )
