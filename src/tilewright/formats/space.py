"""The file that describes a space of accelerators. docs/explore.md explains each key."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from tilewright.errors import UserError, located
from tilewright.formats import presets
from tilewright.formats.documents import Source, load_yaml
from tilewright.formats.fields import Area, Bandwidth, Count, Energy, Format2, Frequency, Node, Power, Size, Whole
from tilewright.formats.hardware_schema import BitsEntry, Name, OperationsEntry, Widths
from tilewright.formats.notation import WrittenLoop
from tilewright.formats.shorthands import Shorthand
from tilewright.formats.validation import Document, validate
from tilewright.hardware import Axis, Schedule, Unroll, VectorUnit
from tilewright.hardware.estimates import vector_estimate
from tilewright.hardware.space import Array, Part, Pool, Space
from tilewright.hardware.technology import MacCosts, MemoryCosts, mac_costs, memory_costs
from tilewright.hardware.validity import MAX_AXES, MAX_LANES, MAX_MEMORIES, MAX_UNITS
from tilewright.precision import Precision
from tilewright.units import format_size, parse_frequency, parse_node

MAX_LEVELS = 3
MAX_LEVELS_IN_ALL = (MAX_MEMORIES - 1) // 3  # each private to an operand, under one DRAM
MAX_PARTS = 100
MAX_ARRAYS = 1000
_PE_PORTS = (2, 4, 6)  # one each way for each operand


def _share(value: object) -> object:
    return float(value[:-1]) / 100 if isinstance(value, str) and re.fullmatch(r"\d*\.?\d+ ?%", value) else value


_Several = Shorthand(lambda value: value if isinstance(value, list) else [value])
_Shape = Annotated[
    list[Count],
    Field(min_length=1, max_length=MAX_AXES),
    Shorthand(lambda shape: shape if isinstance(shape, list) else re.split(r"[xX×*]", str(shape)), str | int),
]
_AxisLoops = Annotated[
    list[WrittenLoop] | None,
    Shorthand(lambda loops: None if loops == "free" else loops if isinstance(loops, list) else [loops]),
]
_Level = Annotated[Whole, Field(le=MAX_LEVELS)]
_Levels = Annotated[tuple[_Level, _Level], Shorthand(lambda x: x if isinstance(x, list) else [0, x], _Level)]


class _Priced(Document):
    energy: Energy | None = None
    read_energy: Energy | None = None
    write_energy: Energy | None = None

    def energies(self) -> tuple[float | None, float | None]:
        read_pj, write_pj = (self.energy if own is None else own for own in (self.read_energy, self.write_energy))
        return read_pj, write_pj


class _PartEntry(_Priced):
    size: Annotated[list[Size], Field(min_length=1, max_length=MAX_PARTS), _Several]
    width: Annotated[list[Size], Field(min_length=1, max_length=MAX_PARTS), _Several]
    area: Area | None = None
    leakage: Power | None = None


class _DramEntry(_Priced):
    width: Size
    bandwidth: Bandwidth | None = None


class _PoolEntry(Document):
    in_pe: Annotated[list[_PartEntry], _Several] = Field(default_factory=list)
    outside_pe: Annotated[list[_PartEntry], _Several] = Field(default_factory=list)


class _MacEntry(Document):
    energy: Energy
    area: Area
    leakage: Power = 0.0


class _VectorEntry(Document):
    lanes: Annotated[list[Annotated[Count, Field(le=MAX_LANES)]], Field(min_length=1, max_length=MAX_PARTS), _Several]
    operations: OperationsEntry | None = None
    area: Area | None = None
    leakage: Power | None = None


class _RulesEntry(Document):
    levels_in_pe: _Levels = (0, 1)
    levels_outside_pe: _Levels = (0, 1)
    size_ratio: Annotated[float, Field(ge=1)] = 1
    least_share: Annotated[float, Field(ge=0, le=1), Shorthand(_share, str)] = 0
    banks: Annotated[list[Count], Field(min_length=1), _Several] = Field(default_factory=lambda: [1])
    hierarchies: Literal["all", "even", "uneven"] = "all"


class SpaceFile(Document):
    format: Format2 = 2
    name: Name | None = None
    node: Node | None = None
    clock: Frequency | None = None
    bits: Widths = Field(default_factory=BitsEntry)
    mac: _MacEntry | None = None
    arrays: Annotated[list[_Shape], Field(min_length=1, max_length=MAX_ARRAYS), _Several]
    unrollings: Annotated[
        list[list[_AxisLoops]] | None,
        Field(max_length=MAX_ARRAYS),
        Shorthand(lambda listed: None if listed == "free" else listed, Literal["free"]),
    ] = None
    pool: _PoolEntry
    dram: _DramEntry
    rules: _RulesEntry = Field(default_factory=_RulesEntry)
    vector_unit: _VectorEntry | None = None
    leakage: Power = 0.0
    schedule: Literal["layerwise", "resident", "fused"] = "fused"


def load_space(space: Source | Space | dict[str, object], node: str | None = None, clock: str | None = None) -> Space:
    """A space from a built-in's name, a file, a file's content as a dict, or the value itself.

    `node` and `clock` take the place of the file's.
    """
    changes: dict[str, float] = {}
    for key, text, parse in (("node", node, parse_node), ("clock", clock, parse_frequency)):
        with located(f"--{key}"):
            if text is not None and not changes.setdefault(key, parse(text)) > 0:
                raise UserError(f"{text} is too small. Give more than zero.")
    if isinstance(space, Space):
        if changes:
            raise UserError("--node and --clock change a space's file, and this one is already read. Give the file.")
        return space
    if isinstance(space, dict):
        return _space(validate(SpaceFile, space, "the space").model_copy(update=changes), "space")
    path = presets.find(space, "spaces")
    file = validate(SpaceFile, load_yaml(path), path).model_copy(update=changes)
    with located(path):
        return _space(file, path.stem)


def _space(file: SpaceFile, name: str) -> Space:
    rules, given = file.rules, file.bits
    bits = Precision(given.W, given.I, given.O, given.partial or max(given.W + given.I, given.O))
    if (levels := rules.levels_in_pe[1] + rules.levels_outside_pe[1]) > MAX_LEVELS_IN_ALL:
        raise UserError(f"the rules allow {levels} levels in all and the limit is {MAX_LEVELS_IN_ALL}. Allow fewer.")
    with located("mac"):
        mac = MacCosts(file.mac.energy, file.mac.area, file.mac.leakage) if file.mac else mac_costs(bits, _node(file))
    with located("pool > in_pe"):
        in_pe = _pool(file.pool.in_pe, [1], _PE_PORTS, rules.levels_in_pe, file)
    with located("pool > outside_pe"):
        outside_pe = _pool(file.pool.outside_pe, rules.banks, (1,), rules.levels_outside_pe, file)
    with located("vector_unit"):
        vector_units = tuple(_vector_units(file.vector_unit, bits, file)) if file.vector_unit else ()
    with located("dram"):
        dram, dram_rate = _dram(file.dram, file.clock)
    return Space(
        name=file.name or name,
        arrays=_arrays(file),
        in_pe=in_pe,
        outside_pe=outside_pe,
        dram=dram,
        dram_rate=dram_rate,
        bits=bits,
        mac_pj=mac.energy_pj,
        mac_area_mm2=mac.area_mm2,
        size_ratio=rules.size_ratio,
        least_share=rules.least_share,
        hierarchies=rules.hierarchies,
        clock_hz=file.clock,
        node_nm=file.node,
        mac_leakage_mw=mac.leakage_mw,
        rest_leakage_mw=file.leakage,
        schedule=Schedule(file.schedule),
        vector_units=vector_units,
    )


def _vector_units(entry: _VectorEntry, bits: Precision, file: SpaceFile) -> Iterator[VectorUnit]:
    """The file's area and leakage are a lane's."""
    if lacking := [name for name, own in entry.operations or () if not own]:
        raise UserError(f"its operations lack {', '.join(lacking)}. A design has no host, so give every class.")
    for lanes in sorted(set(entry.lanes)):
        unit = VectorUnit("vector", lanes, "", entry.operations.throughputs() if entry.operations else ())
        if entry.area is None or not entry.operations:
            estimate = vector_estimate(unit, bits, _node(file))
            unit = estimate._replace(operations=unit.operations or estimate.operations)
        if entry.area is not None:
            unit = unit._replace(area_mm2=lanes * entry.area, leakage_mw=0.0)
        yield unit if entry.leakage is None else unit._replace(leakage_mw=lanes * entry.leakage)


def _node(file: SpaceFile) -> float:
    if file.node is None:
        raise UserError(
            "its costs are missing. Give its energy and area, or give the space a node, like `node: 45 nm`."
        )
    return file.node


def _dram(entry: _DramEntry, clock_hz: float | None) -> tuple[Part, float]:
    read_pj, write_pj = entry.energies()
    if read_pj is None or write_pj is None:
        raise UserError("its energy is missing. Give that of one access, like `energy: 512 pJ`.")
    rate = entry.bandwidth.bits_per_cycle(clock_hz) / entry.width if entry.bandwidth else 1.0
    return Part(0, entry.width, read_pj, write_pj, 0.0), rate


def _pool(
    entries: list[_PartEntry], banks: list[int], ports: tuple[int, ...], levels: tuple[int, int], file: SpaceFile
) -> Pool:
    least, most = levels
    if least > most:
        raise UserError(f"the rules ask for {least} to {most} levels here. Put the smaller number first.")
    if least and not entries:
        raise UserError(f"it is empty and the rules ask for {least} or more levels here. Add a memory, or allow 0.")
    parts = {
        part._replace(
            size_bits=count * part.size_bits,
            area_mm2=count * part.area_mm2,
            leakage_mw=count * part.leakage_mw,
            banks=count,
        )
        for entry in entries
        for part in _parts(entry, ports, file)
        for count in banks
    }
    if len(parts) > MAX_PARTS:
        raise UserError(
            f"it has {len(parts):,} memories, with banks, and the limit is {MAX_PARTS}. List fewer sizes or widths."
        )
    return Pool(tuple(sorted(parts, key=lambda part: (*part[:7], part.node_nm or 0))), least, most)


def _parts(entry: _PartEntry, ports: tuple[int, ...], file: SpaceFile) -> list[Part]:
    """Each size with each width that fits in it."""
    shapes = [(size, width) for size in entry.size for width in entry.width if width <= size]
    given = (*entry.energies(), entry.area)
    if not shapes:
        raise UserError(f"a word of {min(entry.width)} bit does not fit in {format_size(max(entry.size))}. Narrow it.")
    if len(shapes) > 1 and any(cost is not None for cost in (*given, entry.leakage)):
        raise UserError(
            f"the entry with {format_size(entry.size[0])} gives one cost for {len(shapes)} memories. "
            "Give each size and width an entry of its own."
        )
    parts = []
    for size, width in shapes:
        with located(f"{format_size(size)} with {width} bit"):
            first, *shared = (_part(entry, size, width, count, file) for count in ports)
        parts.append(first._replace(shared=tuple(shared) if first.node_nm else ()))
    return parts


def _part(entry: _PartEntry, size: int, width: int, ports: int, file: SpaceFile) -> Part:
    given = (*entry.energies(), entry.area)
    node_nm = _node(file) if None in given else None
    estimate = memory_costs(size, width, node_nm, ports) if node_nm else MemoryCosts(0.0, 0.0, 0.0)
    read_pj, write_pj, area_mm2, leakage_mw = estimate.under(*given, entry.leakage)
    return Part(size, width, read_pj, write_pj, area_mm2, 1, leakage_mw, node_nm)


def _arrays(file: SpaceFile) -> tuple[Array, ...]:
    """Every shape with every unrolling for its number of axes. A transposed array is the same hardware."""
    arrays: dict[tuple[str, ...], Array] = {}
    for shape in file.arrays:
        written = "x".join(map(str, shape))
        if math.prod(shape) > MAX_UNITS:
            raise UserError(f"the array {written} has more than the limit of {MAX_UNITS:,} units. Shrink it.")
        listed = [[None] * len(shape)] if file.unrollings is None else file.unrollings
        if not (fitting := [unrolling for unrolling in listed if len(unrolling) == len(shape)]):
            raise UserError(
                f"no unrolling has {len(shape)} entries, one for each axis of the array {written}. "
                "Add one, like `- [K, C]`, or write `unrollings: free`."
            )
        for unrolling in fitting:
            array = tuple(map(_axis, itertools.count(1), shape, unrolling))
            arrays.setdefault(tuple(sorted(repr(axis._replace(name="")) for axis in array if axis.size > 1)), array)
        if len(arrays) > MAX_ARRAYS:
            raise UserError(f"shapes times unrollings are more than the limit of {MAX_ARRAYS:,}. List fewer.")
    return tuple(arrays.values())


def _axis(number: int, size: int, loops: list[Unroll] | None) -> Axis:
    """Listed sizes are upper limits, and one that the axis cannot reach is none."""
    limits: dict[str, int] = {}
    for loop, limit, _ in loops or ():
        limits[loop] = max(limit or size, limits.get(loop, 0))
    dataflow = tuple(Unroll(loop, limit if limit < size else None) for loop, limit in sorted(limits.items()))
    return Axis(f"D{number}", size, dataflow=None if loops is None else dataflow)
