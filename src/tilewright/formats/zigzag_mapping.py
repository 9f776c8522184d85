"""ZigZag's mapping files, as of its version 3.9, read as constraints."""

import re
from typing import Literal

from pydantic import Field, RootModel

from tilewright.errors import UserError, located
from tilewright.formats.documents import Source
from tilewright.formats.fields import Count
from tilewright.formats.notation import WrittenLoop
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
    memory_operand_links: dict[str, str] = Field(default_factory=dict)


def read(data: object, source: Source, network: Network, hardware: Hardware) -> Rules:
    """A layer takes the first entry with its name, else with its operator, else `default`. Others are ignored."""
    entries = {entry.name: entry for entry in reversed(validate(RootModel[list[_Entry]], data, source).root)}
    constraints, unrolled = {}, dict[str, None]()
    for layer in network.layers:
        keys = (layer.name, layer.op, "Pooling" if "Pool" in layer.op else layer.op, "default")
        if entry := next((entries[key] for key in keys if key in entries), None):
            unrolled |= dict.fromkeys(x.loop for loops in (entry.spatial_mapping or {}).values() for x in loops)
            with located(f"{source}, at {entry.name}"):
                _check_links(entry)
                constraints[layer.name] = Constraints(
                    _spatial(entry, layer, hardware), _order(entry, layer), lenient=True
                )
    if not constraints:
        raise UserError(f"{source} has no entry for any layer of {network.name}. Add one with `name: default`.")
    if unrolled and not any(_loop(name, layer) for name in unrolled for layer in network.layers):
        known = dict.fromkeys(loop for layer in network.layers for loop in layer.sizes)
        raise UserError(
            f"{source} unrolls {', '.join(unrolled)}, and no layer of {network.name} has such a loop, so the array "
            f"would stand idle. Use the layers' loops: {', '.join(known)}."
        )
    return Rules(constraints)


def _check_links(entry: _Entry) -> None:
    for operand, slot in entry.memory_operand_links.items():
        if _LINKS.get(operand) != slot:
            raise UserError(
                f"memory_operand_links sends {operand} to {slot}, and only W: I2, I: I1 and O: O are supported. "
                "Rename the operands in the hardware file instead."
            )


def _spatial(entry: _Entry, layer: Layer, hardware: Hardware) -> tuple[tuple[str, tuple[Unroll, ...]], ...]:
    def limits(loops: list[Unroll]) -> tuple[Unroll, ...]:
        return tuple(Unroll(name, x.size) for x in loops if (name := _loop(x.loop, layer)))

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


def _order(entry: _Entry, layer: Layer) -> tuple[Ordered, ...]:
    ordering = entry.temporal_ordering or []
    if any(loop == "*" for loop, _ in ordering[:-1]):
        raise UserError('temporal_ordering pins outermost loops, after ["*", "*"]. Only the innermost can be pinned.')
    return tuple(
        Ordered(name, None if size == "*" else size) for loop, size in ordering if (name := _loop(loop, layer))
    )


def _loop(name: str, layer: Layer) -> str | None:
    """ZigZag calls the rows of a matrix product D."""
    return next((loop for loop in (name, "M" if name == "D" else name) if loop in layer.sizes), None)


def _axes(hardware: Hardware) -> dict[str, str]:
    """The axes by the names that a file may give them. On an array with names of its own, D1 is the first."""
    names = [axis.name for axis in hardware.axes]
    numbered = {} if any(re.fullmatch(r"D\d", x) for x in names) else {f"D{n}": x for n, x in enumerate(names, 1)}
    return {name: name for name in names} | numbered
