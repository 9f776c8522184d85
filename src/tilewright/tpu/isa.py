"""The instruction set. The encoder, the assembler and the simulator all read this one table.

The paper names the instructions but publishes no encoding, so the fields and their widths are ours.
Addresses count bytes, or words in the accumulators. A `pitch` counts the elements between two rows; 0 packs them.
The instructions of format 2, from `Hold` on, name tiles instead, and wait for them by themselves.
"""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, NamedTuple, TypeAlias, dataclass_transform

from tilewright.tpu.numbers import Type


class Digit(NamedTuple):
    """`step` is in elements, or with a `window`, counted from 1, in that window's coordinate."""

    size: int
    step: int
    window: int = 0


class Window(NamedTuple):
    """A coordinate that starts at `offset`, is real within `range(extent)`, and is worth `stride` elements."""

    offset: int
    extent: int
    stride: int


class Span(NamedTuple):
    """Adjacent iterations of one loop."""

    first: int
    length: int


# Each kind of field carries its `struct` code.
Address: TypeAlias = Annotated[int, "q"]
Count: TypeAlias = Annotated[int, "I"]
Signed: TypeAlias = Annotated[int, "i"]
Real: TypeAlias = Annotated[float, "d"]
Flag: TypeAlias = Annotated[bool, "?"]
Digits: TypeAlias = Annotated[tuple[Digit, ...], "IQB"]
Windows: TypeAlias = Annotated[tuple[Window, ...], "iIQ"]
Box: TypeAlias = Annotated[tuple[Span, ...], "QQ"]  # a span of each of a layer's loops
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


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclass(frozen=True)
class Instruction:
    """Each kind is a frozen record of named fields."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)


class Block(Instruction):
    """Takes `rows` × `columns` elements at `source`. A pattern is entered at the corner (`row`, `column`)."""

    source: Address = 0
    rows: Count = 1
    columns: Count = 1
    pitch: Count = 0
    row: Count = 0
    column: Count = 0


class Activation(Block):
    """Multiplies its results by `scale`, applies `function`, clamps them, and stores them as the output's type."""

    target: Address = 0
    target_pitch: Count = 0
    scale: Real = 1.0
    function: Function = Function.NONE
    low: Real = -math.inf
    high: Real = math.inf


class Nop(Instruction):
    """Do nothing."""


class Halt(Instruction):
    """End the program when every unit has finished."""


class Tag(Instruction):
    """Count what follows towards a layer."""

    layer: Count = 0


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


class Sync(Instruction):
    """Hold every unit until all earlier instructions have finished."""


class Wait(Instruction):
    """Hold one unit until all but the last `behind` earlier instructions of another have finished."""

    unit: Unit = Unit.MATRIX
    on: Unit = Unit.LINK_IN
    behind: Count = 0


class ReadHost(Block):
    """Copy a block from the host to the buffer."""

    target: Address = 0


class LoadWeights(Block):
    """Copy a block from the host to the weight memory."""

    target: Address = 0


class WriteHost(Block):
    """Copy a block from the buffer to the host."""

    target: Address = 0
    target_pitch: Count = 0


class ReadWeights(Block):
    """Queue a block of weights in the FIFO, once it has room. `zeros` holds a zero point for each column."""

    zeros: Address = NOWHERE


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


class Activate(Activation):
    """Move sums to the buffer. `parameters`, in the weight memory, holds a float32 scale and bias for each column."""

    parameters: Address = NOWHERE


class Pool(Activation):
    """Reduce each row of a block to one value, passing over what the pattern of `mask` says is padding."""

    reduction: Reduction = Reduction.MAX
    mask: Role = Role.INPUT


class Combine(Activation):
    """Copy a block, or combine it with a second, element by element."""

    operator: Operator = Operator.COPY
    second: Address = 0


class CallHost(Instruction):
    """Interrupt the host to run one of the program's routines on its own memory."""

    routine: Count = 0


class Order(Instruction):
    """Carries out one of the program's tasks, whose descriptor gives its tensors and their views."""

    task: Count = 0


class Hold(Order):
    """Claim room on the chip for a buffer."""


class Release(Order):
    """Free a buffer's room, once it has been read."""


class Copy(Order):
    """Copy between a buffer and the outermost memory."""


class Rotate(Order):
    """Rotate the addresses of a line buffer."""


class Call(Order):
    """Claim room for the tiles of the kernel that starts at instruction `at`, and run it on the task's tensors."""

    at: Count = 0


class Return(Instruction):
    """End a kernel, and free the room of its tiles."""


class Launch(Instruction):
    """Hold every unit until all are done, and then for the start-up time. With `ahead`, weights are not held."""

    ahead: Flag = False


class Move(Instruction):
    """Moves what a box touches of an operand, between a `tile` and its `parent` in the next memory out."""

    tile: Count = 0
    parent: Count = 0
    box: Box = ()


class ReadTile(Move):
    """Fetch inputs, weights or partial sums."""


class WriteTile(Move):
    """Send sums outwards. Finished ones pass through the layer's epilogue."""


class Work(Instruction):
    """Does the points of a box, on the tiles that hold its operands."""

    weights: Count = 0
    inputs: Count = 0
    sums: Count = 0
    box: Box = ()


class MatmulTile(Work):
    """On the array, fold by fold. With `resume`, what the cells hold goes on working."""

    resume: Flag = False


class VectorTile(Work):
    """On the unit that the mapping names."""


@dataclass(frozen=True)
class Format:
    opcode: int
    mnemonic: str
    unit: Unit | None = None  # of an instruction on addresses; the others have none
    version: int = 1


FORMATS: dict[type[Instruction], Format] = {
    Nop: Format(0, "nop"),
    Halt: Format(1, "halt"),
    Tag: Format(2, "tag"),
    SetConfig: Format(3, "set_config"),
    Sync: Format(4, "sync"),
    Wait: Format(5, "wait"),
    ReadHost: Format(6, "read_host", Unit.LINK_IN),
    LoadWeights: Format(7, "load_weights", Unit.LINK_IN),
    WriteHost: Format(8, "write_host", Unit.LINK_OUT),
    ReadWeights: Format(9, "read_weights", Unit.WEIGHTS),
    Matmul: Format(10, "matmul", Unit.MATRIX),
    Activate: Format(11, "activate", Unit.ACTIVATION),
    Pool: Format(12, "pool", Unit.ACTIVATION),
    Combine: Format(13, "combine", Unit.ACTIVATION),
    CallHost: Format(14, "call_host"),
    Hold: Format(15, "hold", version=2),
    Release: Format(16, "release", version=2),
    Copy: Format(17, "copy", version=2),
    Rotate: Format(18, "rotate", version=2),
    Call: Format(19, "call", version=2),
    Return: Format(20, "return", version=2),
    Launch: Format(21, "launch", version=2),
    ReadTile: Format(22, "read_tile", version=2),
    WriteTile: Format(23, "write_tile", version=2),
    MatmulTile: Format(24, "matmul_tile", version=2),
    VectorTile: Format(25, "vector_tile", version=2),
}
