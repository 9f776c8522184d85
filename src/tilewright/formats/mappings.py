"""A mapping as results and constraint files write it."""

from typing import Annotated, TypeVar

from pydantic import Field, PlainValidator

from tilewright.errors import UserError
from tilewright.formats.fields import Count, Whole
from tilewright.formats.notation import LOOP_SCHEMA, parse_loop
from tilewright.formats.validation import Document, parsed_by
from tilewright.hardware import Hardware
from tilewright.mapping import Cut, Loop, Mapping, Residence

MAX_TEMPORAL_LOOPS = 256
T = TypeVar("T")


def _sized_loop(written: object) -> Loop:
    name, size, exact = parse_loop(written)
    if size is None or not exact:
        raise UserError(f"a mapping needs the exact size of {name}. Write it like [{name}, 32].")
    return Loop(name, size)


_Loop = Annotated[Loop, PlainValidator(parsed_by(_sized_loop)), LOOP_SCHEMA]


class _Residence(Document):
    homes: dict[str, str] = Field(default_factory=dict)
    reserved_bits: dict[str, Whole] = Field(default_factory=dict)


class MappingEntry(Document):
    unit: str = ""
    packed: Count = 1
    spatial: dict[str, list[_Loop]] = Field(default_factory=dict)
    temporal: list[_Loop] = Field(max_length=MAX_TEMPORAL_LOOPS)
    cuts: dict[str, dict[str, Whole]]
    buffers: dict[str, dict[str, Count]] = Field(default_factory=dict)
    windows: dict[str, list[str]] = Field(default_factory=dict)
    residence: _Residence = Field(default_factory=_Residence)


def mapping_from(entry: MappingEntry) -> Mapping:
    for key, named in (("buffers", entry.buffers), ("windows", entry.windows)):
        for operand, memories in named.items():
            if uncut := [memory for memory in memories if memory not in entry.cuts.get(operand, {})]:
                raise UserError(f"{key} names {uncut[0]} for {operand}, which has no cut there. Add one, or remove it.")
    cuts = {
        operand: {
            memory: Cut(loops, entry.buffers.get(operand, {}).get(memory, 1), memory in entry.windows.get(operand, ()))
            for memory, loops in memories.items()
        }
        for operand, memories in entry.cuts.items()
    }
    residence = Residence(tuple(entry.residence.homes.items()), tuple(entry.residence.reserved_bits.items()))
    spatial = {axis: tuple(loops) for axis, loops in entry.spatial.items()}
    return Mapping(spatial, tuple(entry.temporal), cuts, residence, entry.unit, entry.packed)


def mapping_to_dict(mapping: Mapping, hardware: Hardware) -> dict[str, object]:
    """`spatial` lists every axis; `unit`, `packed`, `windows` and `residence` appear where they are used."""
    buffers = {
        x: {name: cut.buffers for name, cut in cuts.items() if cut.buffers > 1} for x, cuts in mapping.cuts.items()
    }
    windows = {x: [name for name, cut in cuts.items() if cut.window] for x, cuts in mapping.cuts.items()}
    residence = {key: dict(pairs) for key, pairs in mapping.residence._asdict().items()}
    axes = dict.fromkeys([*(axis.name for axis in hardware.axes if not mapping.unit), *mapping.spatial])
    return {
        **_filled({"unit": mapping.unit, "packed": mapping.packed if mapping.packed > 1 else 0}),
        "spatial": {axis: [list(loop) for loop in mapping.spatial.get(axis, ())] for axis in axes},
        "temporal": [list(loop) for loop in mapping.temporal],
        "cuts": {x: {name: cut.loops for name, cut in cuts.items()} for x, cuts in mapping.cuts.items()},
        "buffers": _filled(buffers),
        **_filled({"windows": _filled(windows), "residence": _filled(residence)}),
    }


def _filled(entries: dict[str, T]) -> dict[str, T]:
    return {key: value for key, value in entries.items() if value}
