"""A hardware description, read as the parts of a TPU."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

from tilewright.errors import UserError, located
from tilewright.formats.scalesim_config import UNLIMITED_RATE
from tilewright.hardware import Axis, Flow, Hardware, Memory, Port, Unroll
from tilewright.tpu.numbers import Type
from tilewright.workload import LoopKind

DEFAULT_CLOCK_HZ = 1e9
UNLIMITED_BYTES = 2**40
KINDS = {LoopKind.GROUPS: "G", LoopKind.POSITIONS: "M", LoopKind.REDUCTION: "C", LoopKind.FILTERS: "K"}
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

    @cached_property
    def kinds(self) -> tuple[LoopKind, ...]:
        """What the rows and the columns unroll."""
        return tuple(kind for loop in self.loops[:2] for kind, letter in KINDS.items() if letter == loop)


@dataclass(frozen=True)
class Machine:
    """Any of the FIFO and the two buffers may be one memory. Without `accumulators`, sums build up in place."""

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
    def clock_hz(self) -> float:
        return self.hardware.clock_hz or DEFAULT_CLOCK_HZ

    @cached_property
    def peak_tops(self) -> float:
        return 2 * self.hardware.units * self.clock_hz / self.hardware.mac_cycles / 1e12

    @cached_property
    def ridge(self) -> float:
        """The MACs per weight byte from which the array, not the weight memory, is the limit."""
        ends = (self.weight_memory, Flow.READ_DOWN), (self.fifo, Flow.WRITE_FROM_ABOVE)
        bits = min(self.bits_per_cycle(memory, "W", flow) for memory, flow in ends)
        return 0.0 if bits >= UNLIMITED_RATE else self.hardware.units / self.hardware.mac_cycles / (bits / 8)

    def drain(self, width: int) -> int:
        """The cycles from a row's entry until its last sum has left, with so many columns in use."""
        return self.rows + (self.columns if self.folds else width) - 2

    def is_host(self, unit: str) -> bool:
        """Whether a mapping's unit works off the chip."""
        return bool(unit) and self.hardware.vector_unit(unit).memory == self.host.name

    def with_dataflow(self) -> Hardware:
        """The hardware, with what its systolic axes can unroll written down where the file leaves them free."""
        kinds = dict(zip((self.row_axis, self.column_axis), self.dataflow.kinds, strict=True))
        axes = (
            x._replace(dataflow=(Unroll(kinds[x]),)) if x in kinds and x.dataflow is None else x
            for x in self.hardware.axes
        )
        return replace(self.hardware, axes=tuple(axes))

    def size_bytes(self, memory: Memory) -> int:
        """The size of all instances together."""
        return UNLIMITED_BYTES if memory.size_bits is None else memory.size_bits * self.hardware.instances(memory) // 8

    def bits_per_cycle(self, memory: Memory, operand: str, flow: Flow) -> float:
        port = port_of(memory, operand, flow)
        return port.width_bits * port.reached_rate * self.hardware.instances(memory)


def port_of(memory: Memory, operand: str, flow: Flow) -> Port:
    port = memory.port(operand, flow)
    if port is None:
        raise UserError(f"{memory.name} has no port for the {flow.name.lower()} of {operand}. Add one.")
    return port


def _read(hardware: Hardware) -> Machine:
    if hardware.chips > 1:
        raise UserError(f"it has {hardware.chips} chips, and the simulator runs one. Set chips to 1, or use `map`.")
    if hardware.macro:
        raise UserError(
            "it is an in-memory macro, and the simulator runs systolic arrays. "
            "Price it with `map`, and run its values with `evaluate --execute`."
        )
    systolic = [axis for axis in hardware.axes if axis.systolic]
    others = [axis for axis in hardware.axes if not axis.systolic]
    if len(systolic) != 2 or len(others) > 1:
        raise UserError(
            f"it has {len(systolic)} systolic axes and {len(others)} others. The simulator takes two with "
            f"`systolic: true`, and at most one more that counts the arrays. {_EXAMPLE}"
        )
    cells = _cells(hardware, {axis.name for axis in systolic})
    dataflow = Dataflow(cells.operands[0])
    on_rows = dataflow.kinds[0]
    rows, columns = sorted(systolic, key=lambda axis: all(unroll.loop != on_rows for unroll in axis.dataflow or ()))
    weights, inputs, outputs = ([x for x in hardware.levels(operand) if x is not cells] for operand in "WIO")
    if min(map(len, (weights, inputs, outputs))) < 2 or inputs[-1] is not outputs[-1]:
        raise UserError(
            f"outside the cells, W has {len(weights)} memories, I has {len(inputs)} and O has {len(outputs)}. "
            f"Each needs one that feeds the array and one beyond it, and I and O must end in the same. {_EXAMPLE}"
        )
    machine = Machine(
        hardware,
        dataflow,
        rows,
        columns,
        array_axis=others[0] if others else None,
        cells=cells,
        fifo=weights[0],
        weight_memory=weights[-1],
        input_buffer=inputs[0],
        output_buffer=outputs[-2],
        accumulators=outputs[0] if len(outputs) > 2 else None,
        host=inputs[-1],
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
        if given / port_of(memory, operand, Flow.READ_DOWN).efficiency * machine.hardware.mac_cycles < needed - 1e-9:
            raise UserError(
                f"the array takes {needed} bits of {operand} a cycle and {memory.name} gives {given:g}. "
                f"Make its width {needed} bit."
            )
