"""ZigZag's hardware files, as of its version 3.9."""

import re
from typing import Annotated, Literal

from pydantic import Field

from tilewright.errors import UserError, located, suggestion
from tilewright.formats.documents import Source
from tilewright.formats.fields import Count, Whole
from tilewright.formats.memory_costs import ZIGZAG_NODE_NM, memory_costs
from tilewright.formats.notation import WrittenLoop
from tilewright.formats.validation import Document, validate
from tilewright.hardware import COUNTINGS, Axis, Flow, Hardware, Memory, Port, Schedule, Unroll

OPERANDS = {"I2": "W", "I1": "I", "O": "O"}
_FLOWS = {"tl": Flow.READ_DOWN, "fl": Flow.WRITE_FROM_BELOW, "th": Flow.READ_UP, "fh": Flow.WRITE_FROM_ABOVE}
_Cost = Annotated[float, Field(ge=0, lt=2**63)]


class _Port(Document):
    name: str
    type: Literal["read", "write", "read_write"]
    bandwidth_min: Count
    bandwidth_max: Count
    allocation: list[str]


class _Memory(Document):
    size: Count
    r_cost: _Cost | None = None
    w_cost: _Cost | None = None
    area: _Cost | None = None
    latency: Whole = 1  # ZigZag requires it, and its cost model does not use it
    mem_type: str = "sram"
    auto_cost_extraction: bool = False
    operands: list[Literal["I1", "I2", "O"]]
    ports: list[_Port]
    served_dimensions: list[str]
    force_double_buffering: bool = False


class _Array(Document):
    dimensions: list[str]
    sizes: list[Count]
    systolic_dimensions: list[str] = Field(default_factory=list)
    unit_energy: _Cost
    unit_area: _Cost = 0.0
    input_precision: list[Count] | None = None  # this and the rest only matter to in-memory computing
    is_imc: bool = False
    imc_type: None = None
    adc_resolution: float | None = None
    bit_serial_precision: None = None


class _File(Document):
    name: str
    memories: dict[str, _Memory]
    operational_array: _Array
    dataflows: dict[str, list[WrittenLoop]] | None = None


def recognises(data: object) -> bool:
    if not isinstance(data, dict):
        return False
    memories = data.get("memories")
    entries = memories.values() if isinstance(memories, dict) else ()
    return "operational_array" in data or any(isinstance(x, dict) and "served_dimensions" in x for x in entries)


def upper_limit(unroll: Unroll) -> Unroll:
    """ZigZag's unrollings are limits, and it calls the rows of a matrix product D."""
    return Unroll("M" if unroll.loop == "D" else unroll.loop, unroll.size)


def read(data: object, source: Source) -> Hardware:
    array = data.get("operational_array") if isinstance(data, dict) else None
    if isinstance(array, dict) and array.get("is_imc"):
        raise UserError(f"{source}: in-memory computing (is_imc) is not modelled. Use a digital MAC array.")
    file = validate(_File, data, source)
    memories = []
    with located(source):
        for name, entry in file.memories.items():
            with located(f"memory {name}"):
                memories.append(_memory(name, entry))
        axes = _axes(file.operational_array, file.dataflows or {})
    unit = file.operational_array
    return Hardware(
        file.name,
        axes,
        tuple(memories),
        unit.unit_energy,
        unit.unit_area,
        counting=COUNTINGS["zigzag"],
        schedule=Schedule.LAYERWISE,
    )


def _axes(array: _Array, dataflows: dict[str, list[Unroll]]) -> tuple[Axis, ...]:
    if len(array.dimensions) != len(array.sizes):
        raise UserError(
            f"the array has {len(array.dimensions)} dimensions and {len(array.sizes)} sizes. Give one each."
        )
    for name in (*array.systolic_dimensions, *dataflows):
        if name not in array.dimensions:
            raise UserError(f"the array has no dimension {name}. {suggestion(name, array.dimensions)}")
    fixed = {name: tuple(map(upper_limit, loops)) for name, loops in dataflows.items()}
    return tuple(
        Axis(name, size, name in array.systolic_dimensions, fixed.get(name))
        for name, size in zip(array.dimensions, array.sizes, strict=True)
    )


def _memory(name: str, entry: _Memory) -> Memory:
    ports = _ports(entry)
    read_pj, write_pj, area_mm2 = _costs(entry)
    return Memory(
        name=name,
        size_bits=entry.size,
        operands=tuple(OPERANDS[operand] for operand in entry.operands),
        serves=tuple(entry.served_dimensions),
        ports=ports,
        read_pj=read_pj,
        write_pj=write_pj,
        area_mm2=area_mm2,
        buffers=2 if entry.force_double_buffering else None,
    )


def _costs(entry: _Memory) -> tuple[float, float, float]:
    if entry.auto_cost_extraction:
        if entry.mem_type.lower() == "dram":
            raise UserError("auto_cost_extraction covers memories on the chip, not DRAM. Give r_cost, w_cost and area.")
        # As in ZigZag, the first read port's width is the word.
        readers = [port for kind in ("read", "read_write") for port in entry.ports if port.type == kind]
        if not readers:
            raise UserError("it has no port that reads. Add one.")
        return memory_costs(entry.size, readers[0].bandwidth_max, ZIGZAG_NODE_NM)
    if entry.r_cost is None or entry.w_cost is None or entry.area is None:
        raise UserError("its costs are missing. Give r_cost, w_cost and area, or set auto_cost_extraction.")
    return entry.r_cost, entry.w_cost, entry.area


def _ports(entry: _Memory) -> tuple[Port, ...]:
    # As in ZigZag, the last port that names a transfer carries it.
    carrier = {_transfer(text, port, entry): port.name for port in entry.ports for text in port.allocation}
    return tuple(
        Port(
            port.name, port.bandwidth_max, port.bandwidth_min, frozenset(x for x in carrier if carrier[x] == port.name)
        )
        for port in entry.ports
    )


def _transfer(text: str, port: _Port, entry: _Memory) -> tuple[str, Flow]:
    match = re.fullmatch(r"(\w+)\s*,\s*(\w+)", text.strip())
    if not match or match[1] not in entry.operands or match[2] not in _FLOWS:
        raise UserError(
            f'port {port.name} has the allocation "{text}". Write one of its operands ({", ".join(entry.operands)}) '
            f"and a direction ({', '.join(_FLOWS)}), like `O, tl`."
        )
    flow = _FLOWS[match[2]]
    if ("read" if flow.reads else "write") not in port.type:
        raise UserError(f'port {port.name} is a {port.type} port and cannot carry "{text}". Make it read_write.')
    return OPERANDS[match[1]], flow
