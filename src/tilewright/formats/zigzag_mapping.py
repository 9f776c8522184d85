"""ZigZag's mapping files, of its version 3.9 and of 2024, read as constraints."""

import math
import re
from typing import Literal

from pydantic import Field, RootModel

from tilewright.errors import UserError, listing, located, note
from tilewright.formats.documents import Source
from tilewright.formats.fields import Count
from tilewright.formats.notation import WrittenLoop, note_lacking
from tilewright.formats.validation import Document, validate
from tilewright.formats.zigzag_hardware import OPERANDS
from tilewright.hardware import Hardware, Unroll
from tilewright.mapping import Constraints, Ordered, Rules
from tilewright.workload import Layer, Network

_LINKS = {operand: slot for slot, operand in OPERANDS.items()}


class _Entry(Document):
    name: str
    spatial_mapping: dict[str, list[WrittenLoop]] | None = None
    spatial_mapping_hint: dict[str, list[WrittenLoop]] | None = None
    temporal_ordering: list[tuple[str, Count | Literal["*"]]] | None = None
    core_allocation: list[int] | int | None = None  # of 2024, when an accelerator was a list of one core
    core_allocation_is_fixed: bool = False
    memory_operand_links: dict[str, str] = Field(default_factory=dict)


def read(data: object, source: Source, network: Network, hardware: Hardware) -> Rules:
    """A layer takes the first entry with its name, else with its operator, else `default`. Others are ignored."""
    entries = {entry.name: entry for entry in reversed(validate(RootModel[list[_Entry]], data, source).root)}
    constraints, unrolled, used = {}, dict[str, list[bool]](), set[str]()
    lacking: dict[str, list[str]] = {}
    for layer in network.layers:
        keys = (layer.name, layer.op, "Pooling" if "Pool" in layer.op else layer.op, "default")
        if entry := next((entries[key] for key in keys if key in entries), None):
            loops = _loops(layer, network)
            if entry.name == "default" and not layer.is_product and _named(entry).isdisjoint(loops):
                continue  # ZigZag skips such layers, so its default was not meant to leave them on one unit
            used.add(entry.name)
            for name in (x.loop for listed in (entry.spatial_mapping or {}).values() for x in listed):
                unrolled.setdefault(name, []).append(name in loops)
            for name in _named(entry) - loops.keys():
                lacking.setdefault(name, []).append(layer.name)
            with located(f"{source}, at {entry.name}"):
                _check_links(entry)
                constraints[layer.name] = Constraints(
                    _spatial(entry, loops, hardware), _order(entry, loops), lenient=True
                )
    if not constraints and "default" not in entries:
        raise UserError(f"{source} has no entry for any layer of {network.name}. Add one with `name: default`.")
    if unrolled and not any(map(any, unrolled.values())):
        known = dict.fromkeys(loop for layer in network.layers for loop in layer.sizes)
        raise UserError(
            f"{source} unrolls {', '.join(unrolled)}, and no layer of {network.name} has such a loop, so the array "
            f"would stand idle. Use the layers' loops: {', '.join(known)}."
        )
    note_lacking(source, lacking)
    if unused := [name for name in reversed(entries) if name not in used and name != "default"]:
        note(f"{source}: no layer takes the entry for {listing(unused)}.")
    if len({str(entry.core_allocation) for entry in entries.values()} - {"None"}) > 1:
        note(f"{source}: core_allocation is not used, since {hardware.name} is one core.")
    return Rules(constraints)


def _named(entry: _Entry) -> set[str]:
    unrolled = {x.loop for loops in (entry.spatial_mapping or {}).values() for x in loops}
    return unrolled | {loop for loop, _ in entry.temporal_ordering or () if loop != "*"}


def _loops(layer: Layer, network: Network) -> dict[str, Unroll]:
    """The layer's loops by ZigZag's names, each with the most that the name covers.

    ZigZag's matrix product has a batch B, heads H and rows D. We merge the first two into B if the second matrix
    differs along them, and otherwise into M, the rows.
    """
    sizes = layer.sizes
    loops = {name: Unroll(name) for name in sizes}
    if "M" in sizes:
        loops.setdefault("D", Unroll("M"))
    if sizes.keys() == set("BMKC") and layer.op != "Einsum":
        tensors = (network.tensors.get(operand.tensor) for operand in (layer.output, *reversed(layer.inputs)))
        leading = (tensor.shape[:-1] for tensor in tensors if tensor)
        outer = next((shape[:-1] for shape in leading if math.prod(shape) == sizes["B"] * sizes["M"]), ())
        merged = "B" if sizes["B"] > 1 else "M"
        if outer:
            loops["B"] = Unroll(merged, outer[0])
        if len(outer) > 1 or merged == "B":
            loops["H"] = Unroll(merged, math.prod(outer[1:]) if len(outer) > 1 else None)
    return loops


def _check_links(entry: _Entry) -> None:
    for operand, slot in entry.memory_operand_links.items():
        if _LINKS.get(operand) != slot:
            raise UserError(
                f"memory_operand_links sends {operand} to {slot}, and only W: I2, I: I1 and O: O are supported. "
                "Rename the operands in the hardware file instead."
            )


def _spatial(entry: _Entry, known: dict[str, Unroll], hardware: Hardware) -> tuple[tuple[str, tuple[Unroll, ...]], ...]:
    def limits(loops: list[Unroll]) -> tuple[Unroll, ...]:
        most: dict[str, list[int | None]] = {}
        for written in loops:
            if own := known.get(written.loop):
                most.setdefault(own.loop, []).append(min(filter(None, (written.size, own.size)), default=None))
        return tuple(Unroll(loop, math.prod(filter(None, x)) if all(x) else None) for loop, x in most.items())

    axes = _axes(hardware)
    # A hint narrows an axis that the mapping leaves open. As in ZigZag, one that does not apply is passed over.
    hints = (entry.spatial_mapping_hint or {}).items()
    spatial = {axes[axis]: limits(loops) for axis, loops in hints if axis in axes and limits(loops)}
    for axis, loops in (entry.spatial_mapping or {}).items():
        if axis not in axes:
            names = ", ".join(x.name for x in hardware.axes)
            raise UserError(f"{hardware.name} has no axis {axis}. Its axes are {names}.")
        spatial[axes[axis]] = limits(loops)
    return tuple(spatial.items())


def _order(entry: _Entry, known: dict[str, Unroll]) -> tuple[Ordered, ...]:
    ordering = entry.temporal_ordering or []
    if any(loop == "*" for loop, _ in ordering[:-1]):
        raise UserError('temporal_ordering pins outermost loops, after ["*", "*"]. Only the innermost can be pinned.')
    order = [(known[loop], size) for loop, size in ordering if loop in known]
    return tuple(Ordered(own.loop, own.size if size == "*" else size) for own, size in order)


def _axes(hardware: Hardware) -> dict[str, str]:
    """The axes by the names that a file may give them. On an array with names of its own, D1 is the first."""
    names = [axis.name for axis in hardware.axes]
    numbered = {} if any(re.fullmatch(r"D\d", x) for x in names) else {f"D{n}": x for n, x in enumerate(names, 1)}
    return {name: name for name in names} | numbered
