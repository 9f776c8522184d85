"""The instruction set. The encoder, the assembler and the simulator all read this one table.

The paper names the instructions but publishes no encoding, so the fields and their widths are ours.
Addresses count bytes, or words in the accumulators. A `pitch` counts the elements between two rows; 0 packs them.
"""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, TypeAlias

from tilewright.tpu.numbers import Type
from tilewright.tpu.patterns import Digit, Window

# Each kind of field carries its `struct` code.
Address: TypeAlias = Annotated[int, "q"]
Count: TypeAlias = Annotated[int, "I"]
Signed: TypeAlias = Annotated[int, "i"]
Real: TypeAlias = Annotated[float, "d"]
Flag: TypeAlias = Annotated[bool, "?"]
Digits: TypeAlias = Annotated[tuple[Digit, ...], "IQB"]
Windows: TypeAlias = Annotated[tuple[Window, ...], "iIQ"]
NOWHERE = -1


class Unit(StrEnum):
    """Each unit runs its own instructions in order, and all units run at once."""

    LINK_IN = "link_in"
    WEIGHTS = "weights"
    MATRIX = "matrix"
    ACTIVATION = "activation"
    LINK_OUT = "link_out"
    HOST = "host"
    FEED = "feed"  # the matrix unit's input side, which is done with the buffer before the sums are out


class Role(StrEnum):
    """The configuration registers, one for each operand."""

    HOST = "host"  # what read_host and load_weights take
    INPUT = "input"  # what matmul, pool and combine take
    SECOND = "second"  # combine's other operand
    WEIGHTS = "weights"  # what read_weights takes
    OUTPUT = "output"  # what activate, pool and combine make, and write_host sends


class Function(StrEnum):
    NONE = "none"
    RELU = "relu"
    SIGMOID = "sigmoid"
    TANH = "tanh"


class Operator(StrEnum):
    COPY = "copy"
    ADD = "add"
    SUBTRACT = "subtract"
    MULTIPLY = "multiply"


class Reduction(StrEnum):
    MAX = "max"
    SUM = "sum"
    MEAN = "mean"  # over the elements that are not padding


class Split(StrEnum):
    """What several arrays share out among themselves."""

    COLUMNS = "columns"
    STREAM = "stream"


@dataclass(frozen=True, kw_only=True)
class Instruction:
    pass


@dataclass(frozen=True, kw_only=True)
class Block(Instruction):
    """Takes `rows` × `columns` elements at `source`. A pattern is entered at the corner (`row`, `column`)."""

    source: Address = 0
    rows: Count = 1
    columns: Count = 1
    pitch: Count = 0
    row: Count = 0
    column: Count = 0


@dataclass(frozen=True, kw_only=True)
class Activation(Block):
    """Multiplies its results by `scale`, applies `function`, clamps them, and stores them as the output's type."""

    target: Address = 0
    target_pitch: Count = 0
    scale: Real = 1.0
    function: Function = Function.NONE
    low: Real = -math.inf
    high: Real = math.inf


@dataclass(frozen=True, kw_only=True)
class Nop(Instruction):
    """Do nothing."""


@dataclass(frozen=True, kw_only=True)
class Halt(Instruction):
    """End the program when every unit has finished."""


@dataclass(frozen=True, kw_only=True)
class Tag(Instruction):
    """Count what follows towards a layer."""

    layer: Count = 0


@dataclass(frozen=True, kw_only=True)
class SetConfig(Instruction):
    """Set an operand's type, scale, zero point and address pattern. `zero_at` takes the zero point from the host."""

    operand: Role = Role.INPUT
    type: Type = Type.INT8
    scale: Real = 1.0
    zero: Signed = 0
    zero_at: Address = NOWHERE
    rows: Digits = ()
    columns: Digits = ()
    windows: Windows = ()


@dataclass(frozen=True, kw_only=True)
class Sync(Instruction):
    """Hold every unit until all earlier instructions have finished."""


@dataclass(frozen=True, kw_only=True)
class Wait(Instruction):
    """Hold one unit until all but the last `behind` earlier instructions of another have finished."""

    unit: Unit = Unit.MATRIX
    on: Unit = Unit.LINK_IN
    behind: Count = 0


@dataclass(frozen=True, kw_only=True)
class ReadHost(Block):
    """Copy a block from the host to the buffer."""

    target: Address = 0


@dataclass(frozen=True, kw_only=True)
class LoadWeights(Block):
    """Copy a block from the host to the weight memory."""

    target: Address = 0


@dataclass(frozen=True, kw_only=True)
class WriteHost(Block):
    """Copy a block from the buffer to the host."""

    target: Address = 0
    target_pitch: Count = 0


@dataclass(frozen=True, kw_only=True)
class ReadWeights(Block):
    """Queue a block of weights in the FIFO, once it has room. `zeros` holds a zero point for each column."""

    zeros: Address = NOWHERE


@dataclass(frozen=True, kw_only=True)
class Matmul(Block):
    """Multiply a block of the buffer, tile by tile, by the FIFO's oldest weights. A pattern makes it a convolution.

    The weights are `columns` × `filters`, from the corner (`weight_row`, `weight_column`) of their block, which
    leaves the FIFO unless `keep` is set. With `resume`, the tile that is already in the array goes on working.
    """

    filters: Count = 1
    weight_row: Count = 0
    weight_column: Count = 0
    target: Address = 0
    target_pitch: Count = 0
    accumulate: Flag = False
    keep: Flag = False
    resume: Flag = False
    split: Split = Split.COLUMNS


@dataclass(frozen=True, kw_only=True)
class Activate(Activation):
    """Move sums to the buffer. `parameters`, in the weight memory, holds a float32 scale and bias for each column."""

    parameters: Address = NOWHERE


@dataclass(frozen=True, kw_only=True)
class Pool(Activation):
    """Reduce each row of a block to one value, passing over what the pattern of `mask` says is padding."""

    reduction: Reduction = Reduction.MAX
    mask: Role = Role.INPUT


@dataclass(frozen=True, kw_only=True)
class Combine(Activation):
    """Copy a block, or combine it with a second, element by element."""

    operator: Operator = Operator.COPY
    second: Address = 0


@dataclass(frozen=True, kw_only=True)
class CallHost(Instruction):
    """Interrupt the host to run one of the program's routines on its own memory."""

    routine: Count = 0


@dataclass(frozen=True)
class Format:
    opcode: int
    mnemonic: str
    unit: Unit | None  # None takes effect as it is decoded


FORMATS: dict[type[Instruction], Format] = {
    Nop: Format(0, "nop", None),
    Halt: Format(1, "halt", None),
    Tag: Format(2, "tag", None),
    SetConfig: Format(3, "set_config", None),
    Sync: Format(4, "sync", None),
    Wait: Format(5, "wait", None),
    ReadHost: Format(6, "read_host", Unit.LINK_IN),
    LoadWeights: Format(7, "load_weights", Unit.LINK_IN),
    WriteHost: Format(8, "write_host", Unit.LINK_OUT),
    ReadWeights: Format(9, "read_weights", Unit.WEIGHTS),
    Matmul: Format(10, "matmul", Unit.MATRIX),
    Activate: Format(11, "activate", Unit.ACTIVATION),
    Pool: Format(12, "pool", Unit.ACTIVATION),
    Combine: Format(13, "combine", Unit.ACTIVATION),
    CallHost: Format(14, "call_host", Unit.HOST),
}
