"""Constraint files: ours, ZigZag's mapping files, and saved results."""

import math
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from tilewright.errors import UserError, located, suggestion
from tilewright.formats import saved, zigzag_mapping
from tilewright.formats.documents import Source, load_data, parse_yaml, read_text
from tilewright.formats.fields import Count, Format2, Listed
from tilewright.formats.foreign import refuse_foreign
from tilewright.formats.mappings import MappingEntry, mapping_from
from tilewright.formats.notation import WrittenLoop, note_lacking
from tilewright.formats.validation import Document, validate
from tilewright.hardware import Hardware, Unroll
from tilewright.mapping import Constraints, Loop, Ordered, PinnedGroup, Rules, check_structure
from tilewright.plan.result import Result
from tilewright.workload import Layer, LoopKind, Network


class _Entry(Document):
    spatial: dict[str, Annotated[list[WrittenLoop], Listed]] = Field(default_factory=dict)
    order: Annotated[list[WrittenLoop], Listed] = Field(default_factory=list)
    tiles: dict[str, Annotated[list[WrittenLoop], Listed]] = Field(default_factory=dict)
    mapping: MappingEntry | None = None


_Names = Annotated[list[str], Listed, Field(min_length=1)]


class _PinnedGroup(Document):
    layers: _Names
    loop: str = ""
    tile: Count | None = None
    overlap: Literal["kept", "recomputed"] | None = None


class ConstraintsFile(Document):
    format: Format2 = 1
    layers: dict[str, _Entry] = Field(default_factory=dict)
    fuse: list[_PinnedGroup] = Field(default_factory=list)
    apart: list[_Names] = Field(default_factory=list)


Pins = Source | Result | dict[str, object] | Rules | Constraints | None


def load_rules(constraints: Pins, network: Network, hardware: Hardware) -> Rules:
    """A file's constraints, checked against the network and the accelerator. One `Constraints` covers all layers."""
    if isinstance(constraints, Constraints):
        return Rules({"default": constraints})
    if constraints is None or isinstance(constraints, Rules):
        return constraints or Rules()
    if isinstance(constraints, Result):
        return rules_from(constraints.to_dict(), "the result", network, hardware)
    if isinstance(constraints, dict):
        return rules_from(constraints, "the constraints", network, hardware)
    return rules_from(load_pins(constraints), constraints, network, hardware)


def load_pins(path: Source) -> object:
    if Path(path).suffix.lower() == ".json":
        return load_data(path)
    refuse_foreign(text := read_text(path), path)
    return parse_yaml(text, path)


def rules_from(data: object, source: Source, network: Network, hardware: Hardware) -> Rules:
    if isinstance(data, list):
        return zigzag_mapping.read(data, source, network, hardware)
    if saved.is_result(data):
        result = saved.read_result(data, source, hardware)
        chips = result.settings.chips
        with located(source if chips == 1 else f"{source} is for {chips:,} chips, so only `evaluate` takes it"):
            return saved.replay_of(result, network, hardware)
    covered: dict[str, list[Layer]] = {"default": list(network.layers)}
    for layer in network.layers:
        for key in dict.fromkeys(name for name in (layer.op, layer.name) if name != "default"):
            covered.setdefault(key, []).append(layer)
    entries, file = {}, validate(ConstraintsFile, data, source)
    if not file.model_fields_set - {"format"}:
        raise UserError(f"{source} pins nothing. Give layers, fuse or apart.")
    for key, entry in file.layers.items():
        with located(f"{source}, at layers > {key}"):
            if key not in covered:
                raise UserError(f"{network.name} has no layer or operator of that name. {suggestion(key, covered)}")
            entries[key] = _constraints(entry, covered[key], hardware)
    with located(f"{source}, at fuse"):
        groups = tuple(_pinned(group, network) for group in file.fuse)
    with located(f"{source}, at apart"):
        rules = Rules(entries, groups, tuple(_named(names, network) for names in file.apart))
    lacking: dict[str, list[str]] = {}
    with located(source):
        for layer in network.layers:
            own = rules.for_layer(layer)
            if own.mapping:
                check_structure(layer, hardware, own.mapping)
            named = {str(x[0]) for _, loops in (*own.spatial, *own.tiles, ("", own.order)) for x in loops}
            for loop in named - layer.sizes.keys() - set(LoopKind):
                lacking.setdefault(loop, []).append(layer.name)
    note_lacking(source, lacking)
    return rules


def _pinned(entry: _PinnedGroup, network: Network) -> PinnedGroup:
    if len(set(_named(entry.layers, network))) < 2:
        raise UserError(f"it has only {entry.layers[0]}. Name the first and the last layer of the group.")
    if entry.tile and not entry.loop:
        raise UserError("it gives a tile and no loop. Name the loop that is cut into tiles.")
    recomputed = None if entry.overlap is None else entry.overlap == "recomputed"
    return PinnedGroup(tuple(entry.layers), entry.loop.upper(), entry.tile or 0, recomputed)


def _named(names: list[str], network: Network) -> tuple[str, ...]:
    for unknown in (name for name in names if name not in network.places):
        raise UserError(f"{network.name} has no layer {unknown}. {suggestion(unknown, network.places)}")
    return tuple(names)


def _constraints(entry: _Entry, covered: list[Layer], hardware: Hardware) -> Constraints:
    if entry.mapping:
        if entry.spatial or entry.order or entry.tiles:
            raise UserError("a mapping pins everything. Remove spatial, order and tiles beside it.")
        return Constraints(mapping=mapping_from(entry.mapping))
    for axis, unrolls in entry.spatial.items():
        _check_axis(axis, unrolls, hardware)
        _check_loops([unroll for unroll in unrolls if unroll.loop not in list(LoopKind)], covered)
    _check_loops(entry.order, covered)
    if limited := [loop.loop for loop in entry.order if loop.size and not loop.exact]:
        raise UserError(f"order gives a limit for {limited[0]}. Give its exact size, or none for all that is left.")
    return Constraints(
        spatial=tuple((axis, tuple(unrolls)) for axis, unrolls in entry.spatial.items()),
        order=tuple(Ordered(loop.loop, loop.size) for loop in entry.order),
        lenient=len(covered) > 1,
        tiles=tuple((memory, _tile(memory, loops, covered, hardware)) for memory, loops in entry.tiles.items()),
    )


def _tile(memory: str, loops: list[Unroll], covered: list[Layer], hardware: Hardware) -> tuple[Loop, ...]:
    homes = {hardware.levels(operand)[-1].name for operand in "WIO"}
    inner = [x.name for x in hardware.memories if x.size_bits and x.name not in homes]
    if memory not in inner:
        raise UserError(f"{memory} is no memory of {hardware.name} that holds tiles. {suggestion(memory, inner)}")
    _check_loops(loops, covered)
    if other := [loop.loop for loop in loops if not loop.size or (loop.exact and loop.size > 1)]:
        raise UserError(f"tiles takes limits. Write it like {other[0]} <= 4.")
    return tuple(Loop(loop.loop, loop.size or 1) for loop in loops)


def _check_axis(axis: str, unrolls: list[Unroll], hardware: Hardware) -> None:
    units = {axis.name: axis.size for axis in hardware.axes}
    if axis not in units:
        raise UserError(f"{hardware.name} has no axis {axis}. {suggestion(axis, units)}")
    if (used := math.prod(unroll.size or 1 for unroll in unrolls if unroll.exact)) > units[axis]:
        raise UserError(f"axis {axis} has {units[axis]} units and this unrolls {used} on it. Unroll less.")
    if len({unroll.loop for unroll in unrolls}) < len(unrolls):
        raise UserError(f"axis {axis} lists a loop twice. Name each once.")


def _check_loops(loops: list[Unroll], layers: list[Layer]) -> None:
    """A loop that only some of the layers have is passed over in the others; one that none has is a mistake."""
    known = dict.fromkeys(name for layer in layers for name in layer.sizes)
    for loop in loops:
        if loop.loop not in known:
            raise UserError(f"no layer that it covers has a loop {loop.loop}. Their loops are {', '.join(known)}.")
