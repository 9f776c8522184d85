"""ZigZag's hardware files, of its version 3.9 and of 2024, and Stream's cores, which add a few keys."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import AliasChoices, Field

from tilewright.errors import UserError, listing, located, note, suggestion
from tilewright.formats.documents import Source
from tilewright.formats.fields import Count, Whole
from tilewright.formats.hardware_macro import checked_peak
from tilewright.formats.notation import WrittenLoop
from tilewright.formats.validation import Document, validate
from tilewright.formats.zigzag_costs import extracted_costs
from tilewright.hardware import COUNTINGS, Axis, Flow, Hardware, Memory, Port, Schedule, Unroll
from tilewright.hardware.in_memory import with_macro
from tilewright.hardware.macro import NODE_NM, Macro, selection_pj
from tilewright.hardware.technology import memory_costs
from tilewright.precision import Precision

OPERANDS = {"I2": "W", "I1": "I", "O": "O"}
_FLOWS = {"tl": Flow.READ_DOWN, "fl": Flow.WRITE_FROM_BELOW, "th": Flow.READ_UP, "fh": Flow.WRITE_FROM_ABOVE}
_PortType = Literal["read", "write", "read_write"]
_Cost = Annotated[float, Field(ge=0, lt=2**63)]


class _Port(Document):
    name: str
    type: _PortType
    bandwidth_min: Count
    bandwidth_max: Count
    allocation: list[str]


class _Level(Document):
    size: Count
    r_cost: _Cost | None = None
    w_cost: _Cost | None = None
    area: _Cost | None = None
    latency: Whole = 1  # ZigZag requires it, and its cost model does not use it
    mem_type: str = "sram"
    auto_cost_extraction: bool = False
    operands: list[Literal["I1", "I2", "O"]]
    served_dimensions: list[str]
    force_double_buffering: bool = False


class _Memory(_Level):
    ports: list[_Port]


class _Memory2024(_Level):
    """The ports are counted, and each operand names the one for each direction."""

    r_bw: Count
    w_bw: Count
    r_port: Whole
    w_port: Whole
    rw_port: Whole
    min_r_granularity: Count | None = None
    min_w_granularity: Count | None = None
    ports: list[dict[Literal["fh", "tl", "fl", "th"], str]]


class _Memories(Document):
    memories: dict[str, _Memory]


class _Memories2024(Document):
    memories: dict[str, _Memory2024]


class _Array(Document):
    dimensions: list[str]
    sizes: list[Whole]
    systolic_dimensions: list[str] = Field(default_factory=list)
    unit_energy: _Cost | None = Field(None, validation_alias=AliasChoices("unit_energy", "multiplier_energy"))
    unit_area: _Cost = Field(0.0, validation_alias=AliasChoices("unit_area", "multiplier_area"))
    input_precision: list[Whole] | None = None  # this and the rest only matter to in-memory computing
    is_imc: bool = False
    imc_type: Literal["analog", "digital"] | None = None
    adc_resolution: Whole | None = None
    bit_serial_precision: Count | None = None


class _File(Document):
    name: str
    memories: dict[str, dict[str, object]]
    operational_array: _Array
    dataflows: dict[str, list[WrittenLoop]] | None = None
    type: str = "compute"  # this and the rest are Stream's
    operator_types: list[str] | None = None
    operand_precision: dict[Literal["input", "accumulator"], str] | None = None


def recognises(data: object) -> bool:
    if not isinstance(data, dict):
        return False
    memories = data.get("memories")
    entries = memories.values() if isinstance(memories, dict) else ()
    return "operational_array" in data or any(isinstance(x, dict) and "served_dimensions" in x for x in entries)


def upper_limit(unroll: Unroll) -> Unroll:
    """ZigZag's unrollings are limits, and it calls the rows of a matrix product D."""
    return Unroll("M" if unroll.loop == "D" else unroll.loop, unroll.size)


def read(data: object, source: Source, offchip: Sequence[tuple[object, Source]] = ()) -> Hardware:
    """The memories of Stream's `offchip` cores go behind the core's own."""
    file = validate(_File, data, source)
    unit = file.operational_array
    with located(source):
        if not file.type.endswith("compute") or 0 in unit.sizes:
            raise UserError(
                "this has no MAC units. If it is a memory of Stream's, give it after a core: "
                f"--arch CORE.yaml,{source}."
            )
        axes = _axes(unit, file.dataflows or {})
        bits = _widths(file)
        if unit.is_imc:
            macro, bits = _macro(unit, bits)
            file = file.model_copy(update={"memories": file.memories | {"cells": _cells(file, macro, bits)}})
        elif unit.unit_energy is None or unit.imc_type:
            raise UserError("operational_array needs a unit_energy, or `is_imc: True` with an imc_type. Give one.")
    memories = _memories(file, source)
    for outer, place in offchip:
        if (behind := validate(_File, outer, place)).type.endswith(
            "compute"
        ) and 0 not in behind.operational_array.sizes:
            raise UserError(f"{source} and {place} are both cores. Give one, and after it only its off-chip memory.")
        memories += [replace(memory, serves=tuple(unit.dimensions)) for memory in _memories(behind, place)]
    if "type" in file.model_fields_set and not offchip:
        note(f"{file.name} is one core of Stream's, so the tensors live in its own memories. Add a DRAM after a comma.")
    if file.operator_types:
        note(f"Stream gives {file.name} only {listing(file.operator_types)}. Here it runs every layer.")
    hardware = Hardware(
        file.name,
        axes,
        tuple(memories),
        unit.unit_energy or 0.0,
        unit.unit_area,
        bits,
        counting=COUNTINGS["zigzag"],
        schedule=Schedule.LAYERWISE,
    )
    return with_macro(hardware, macro) if unit.is_imc else hardware


def _macro(array: _Array, bits: Precision) -> tuple[Macro, Precision]:
    """By their names' order, the first dimension runs along a wordline and the second along a bitline."""
    widths = array.input_precision or []
    if not (array.imc_type and array.bit_serial_precision and len(widths) == 2 <= len(array.sizes) and all(widths)):
        raise UserError(
            "an in-memory array needs an imc_type, a bit_serial_precision, two dimensions or more, "
            "and an input_precision of [activations, weights]. Add what is missing."
        )
    (inputs, weights), (columns, rows, *_) = widths, sorted(array.dimensions)
    macro = Macro(array.imc_type, rows, columns, array.bit_serial_precision, array.adc_resolution or 0)
    bits = bits._replace(W=weights, I=inputs)
    checked_peak(macro, dict(zip(array.dimensions, array.sizes, strict=True)), bits)
    return macro, bits


def _cells(file: _File, macro: Macro, bits: Precision) -> dict[str, object]:
    """ZigZag's macro also pays for choosing among the weights of a cell, and estimates its cells as one array."""
    if "cells" not in file.memories:
        raise UserError("an in-memory array keeps its weights in a memory called cells. Add it.")
    written = file.memories["cells"]
    cells = validate(_Level, {key: written[key] for key in _Level.model_fields if key in written}, "memory cells")
    if cells.auto_cost_extraction:
        sizes = dict(zip(file.operational_array.dimensions, file.operational_array.sizes, strict=True))
        count, columns = sizes[macro.rows] * sizes[macro.columns], sizes[macro.columns]
        with located("memory cells"):
            array = memory_costs(count * cells.size, columns * bits.W, NODE_NM)
        note(f"The cells' write energy and area are estimated from an SRAM of the macro's size, at {NODE_NM} nm.")
        written = written | {"w_cost": array.write_pj / columns, "area": array.area_mm2 / count}
    read_pj = (cells.r_cost or 0.0) + selection_pj(bits.W, cells.size // bits.W)
    return written | {"r_cost": read_pj, "auto_cost_extraction": False}


def _widths(file: _File) -> Precision:
    """Stream names types, such as bf16."""
    widths = {}
    for part, name in (file.operand_precision or {}).items():
        if not (match := re.fullmatch(r"[a-z]*([1-9]\d?)(_?e\dm\d\w*)?", name.lower())):
            raise UserError(f"operand_precision gives {name[:40]} for {part}. Name a type like int8 or bf16.")
        widths[part] = int(match[1])
    operand = widths.get("input", 8)
    return Precision(operand, operand, operand, widths.get("accumulator", 2 * operand))


def _memories(file: _File, source: Source) -> list[Memory]:
    memories = []
    for name, written in file.memories.items():
        own = {"memories": {name: written}}
        read = validate(_Memories2024, own, source) if "r_bw" in written else validate(_Memories, own, source)
        entry = read.memories[name]
        with located(f"{source}: memory {name}"):
            memories.append(_memory(name, entry))
    return memories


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


def _memory(name: str, entry: _Memory | _Memory2024) -> Memory:
    ports = entry.ports if isinstance(entry, _Memory) else _ports_of_2024(entry)
    read_pj, write_pj, area_mm2 = _costs(name, entry, ports)
    return Memory(
        name=name,
        size_bits=entry.size,
        operands=tuple(OPERANDS[operand] for operand in entry.operands),
        serves=tuple(entry.served_dimensions),
        ports=_ports(ports, entry),
        read_pj=read_pj,
        write_pj=write_pj,
        area_mm2=area_mm2,
        buffers=2 if entry.force_double_buffering else None,
    )


def _ports_of_2024(entry: _Memory2024) -> list[_Port]:
    if len(entry.ports) < len(entry.operands):
        raise UserError(f"it has {len(entry.operands)} operands and ports for {len(entry.ports)}. Give one entry each.")
    reading = entry.r_bw, entry.min_r_granularity
    kinds: dict[str, tuple[_PortType, int, int, int | None]] = {
        "r": ("read", entry.r_port, *reading),
        "w": ("write", entry.w_port, entry.w_bw, entry.min_w_granularity),
        "rw": ("read_write", entry.rw_port, *reading),
    }
    carried: dict[str, list[str]] = {}
    for operand, ways in zip(entry.operands, entry.ports, strict=False):
        for way, port in ways.items():
            carried.setdefault(port, []).append(f"{operand}, {way}")
    ports = []
    for name, allocation in carried.items():
        match = re.fullmatch(r"(r|w|rw)_port_(\d{1,9})", name)
        if not match or not 1 <= int(match[2]) <= kinds[match[1]][1]:
            raise UserError(f"it has no port {name}. Name one like r_port_1, within r_port, w_port and rw_port.")
        kind, _, width, word = kinds[match[1]]
        ports.append(
            _Port(name=name, type=kind, bandwidth_min=word or width, bandwidth_max=width, allocation=allocation)
        )
    return ports


def _costs(name: str, entry: _Level, ports: list[_Port]) -> tuple[float, float, float]:
    if entry.auto_cost_extraction:
        if entry.mem_type.lower() == "dram":
            raise UserError("auto_cost_extraction covers memories on the chip, not DRAM. Give r_cost, w_cost and area.")
        # As in ZigZag, the first read port's width is the word.
        readers = [port for kind in ("read", "read_write") for port in ports if port.type == kind]
        if not readers:
            raise UserError("it has no port that reads. Add one.")
        count = entry.r_port + entry.w_port + entry.rw_port if isinstance(entry, _Memory2024) else 2
        if isinstance(entry, _Memory) and len(ports) != count:
            note(f"As in ZigZag 3.9, {name} is priced with one port that reads and one that writes.")
        return extracted_costs(name, entry.size, readers[0].bandwidth_max, count, entry.mem_type.lower())
    if entry.r_cost is None or entry.w_cost is None or entry.area is None:
        raise UserError("its costs are missing. Give r_cost, w_cost and area, or set auto_cost_extraction.")
    return entry.r_cost, entry.w_cost, entry.area


def _ports(ports: list[_Port], entry: _Level) -> tuple[Port, ...]:
    # As in ZigZag, the last port that names a transfer carries it.
    carrier = {_transfer(text, port, entry): port.name for port in ports for text in port.allocation}
    return tuple(
        Port(
            port.name, port.bandwidth_max, port.bandwidth_min, frozenset(x for x in carrier if carrier[x] == port.name)
        )
        for port in ports
    )


def _transfer(text: str, port: _Port, entry: _Level) -> tuple[str, Flow]:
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
