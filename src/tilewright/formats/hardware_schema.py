"""The keys of our hardware file. docs/hardware.md explains each."""

from typing import Annotated, Literal

from pydantic import Field

from tilewright.formats.fields import (
    Area,
    Bandwidth,
    Count,
    Duration,
    Energy,
    Format2,
    Frequency,
    Listed,
    Node,
    Power,
    Share,
    Size,
)
from tilewright.formats.hardware_links import Chips, LinkEntry, NarrowEntry
from tilewright.formats.hardware_macro import MacroEntry
from tilewright.formats.hardware_zeros import MacZeros, MemoryZeros
from tilewright.formats.notation import WrittenLoop
from tilewright.formats.shorthands import Shorthand
from tilewright.formats.validation import Document
from tilewright.hardware import Throughput
from tilewright.hardware.zeros import CONFIDENCE
from tilewright.precision import MAX_BITS

HARDWARE_FORMAT = 2

Name = Annotated[str, Field(min_length=1, max_length=200)]
Width = Annotated[Count, Field(le=MAX_BITS)]
OperandName = Annotated[Literal["W", "I", "O"], Shorthand(lambda name: str(name).upper(), Literal["w", "i", "o"])]


class PortSpeed(Document):
    width: Size | None = None
    word: Size | None = None
    bandwidth: Bandwidth | None = None
    rate: Annotated[float, Field(gt=0)] | None = None
    efficiency: Share | None = None


class PortEntry(PortSpeed):
    name: Name
    carries: Annotated[list[str], Listed]


class MemoryEntry(PortSpeed, MemoryZeros):
    name: Name
    size: Annotated[
        Size | None,
        Shorthand(lambda size: None if size == "unlimited" else "" if size is None else size, Literal["unlimited"]),
    ]
    operands: Annotated[list[OperandName], Listed]
    serves: Annotated[list[str], Listed]
    energy: Energy | None = None
    read_energy: Energy | None = None
    write_energy: Energy | None = None
    area: Area | None = None
    leakage: Power | None = None
    node: Node | None = None
    banks: Annotated[Count, Field(le=2**16)] = 1
    ports: Literal["separate", "shared"] | list[PortEntry] | None = None
    bypass: Annotated[list[OperandName], Listed] = Field(default_factory=list)
    buffers: Count | None = None
    window: Literal["none", "time", "neighbours"] = "none"
    whole_tiles: bool = False
    folds: bool = False
    latency: Duration | None = None
    block: Count = 1
    cluster: Count = 1


class AxisEntry(Document):
    name: Name
    size: Count
    systolic: bool = False
    multicast: bool = True
    dataflow: Annotated[list[WrittenLoop] | None, Listed] = None


class MacEntry(MacZeros):
    energy: Energy | None = None
    area: Area | None = None
    leakage: Power | None = None
    cycles: Annotated[float, Field(ge=1, le=2**20)] = 1.0
    narrow: list[NarrowEntry] = Field(default_factory=list)


class ThroughputEntry(Document):
    rate: Annotated[float, Field(ge=2**-16, le=2**16)] = 1.0
    energy: Energy


class OperationsEntry(Document):
    arithmetic: ThroughputEntry | None = None
    sigmoid: ThroughputEntry | None = None
    special: ThroughputEntry | None = None
    opaque: ThroughputEntry | None = None

    def throughputs(self) -> tuple[Throughput, ...]:
        return tuple(Throughput(name, own.rate, own.energy) for name, own in self if own)


class VectorUnitEntry(Document):
    name: Name
    lanes: Count
    memory: Name
    operations: OperationsEntry | None = None
    area: Area | None = None
    leakage: Power | None = None
    bandwidth: Bandwidth | None = None


class BitsEntry(Document):
    W: Width = 8
    I: Width = 8  # noqa: E741
    O: Width = 8  # noqa: E741
    partial: Width | None = None


Widths = Annotated[BitsEntry, Shorthand(lambda x: x if isinstance(x, dict) else dict.fromkeys("WIO", x), Width)]


class CountingEntry(Document):
    holds_inputs: Literal["never", "shared", "one access", "always"] = "one access"
    skips_first_read: bool = True
    packs_sums: bool = False
    moves_padding: bool = False
    shares_overlaps: bool = True
    shares_diagonals: bool = True
    pays_drains: bool = True
    compresses_sums: bool = False


class HardwareFile(Document):
    format: Format2 = HARDWARE_FORMAT
    name: Name | None = None
    clock: Frequency | None = None
    node: Node | None = None
    bits: Widths = Field(default_factory=BitsEntry)
    number_format: Literal["int", "bfloat16", "float16"] = "int"
    counting: Literal["tilewright", "zigzag", "timeloop"] | CountingEntry = "tilewright"
    mac: MacEntry = Field(default_factory=MacEntry)
    macro: MacroEntry | None = None
    confidence: Share = CONFIDENCE
    hop_energy_per_bit: Energy = 0.0
    leakage: Power = 0.0
    startup: Duration | None = None
    array: list[AxisEntry]
    memories: list[MemoryEntry]
    vector_units: list[VectorUnitEntry] = Field(default_factory=list)
    schedule: Literal["layerwise", "resident", "fused"] = "fused"
    fusion: Literal["any", "attention"] = "any"
    links: list[LinkEntry] = Field(default_factory=list)
    chips: Chips = 1
    kernel: dict[str, object] | None = None  # read by `gpu.catalog`
