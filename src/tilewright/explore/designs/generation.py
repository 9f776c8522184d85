"""The valid designs of a space under an area budget: an array, a stack inside its PEs and a stack outside."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import UserError, suggestion
from tilewright.explore.designs.hierarchies import Placement, Stack, count_stacks, is_even, path_of, stacks
from tilewright.formats.ports import parse_carried
from tilewright.hardware import Hardware, Memory, Port, VectorUnit
from tilewright.hardware.estimates import sized_for, vector_estimate, with_bits
from tilewright.hardware.space import Array, Space
from tilewright.hardware.validity import OPERANDS
from tilewright.mapping import precision_of
from tilewright.precision import Precision
from tilewright.units import format_area, format_share, format_size
from tilewright.workload import Layer, LoopKind

MAX_STACKS = 100_000
MAX_DESIGNS = 2_000_000
AREA_DECIMALS = 12  # sums of the same areas in another order must tie
_USUAL_LOOPS = ("B", "G", "K", "C", "M", "OZ", "OY", "OX", "FZ", "FY", "FX")

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]


class NoDesign(UserError):
    """Nothing in a space keeps its rules and the budget."""


@dataclass(frozen=True, eq=False)
class Designs:
    """Designs by rising area. Each is a row of `choices`: the numbers of its array, two stacks and vector unit."""

    space: Space
    inner: tuple[Stack, ...]
    outer: tuple[Stack, ...]
    choices: Indices
    areas_mm2: Floats

    def __len__(self) -> int:
        return len(self.choices)

    def leakages_mw(self) -> Floats:
        space, (array, inner, outer, vector) = self.space, self.choices.T
        in_pe, outside = (np.array([sum(x.part.leakage_mw for x in y) for y in xs]) for xs in (self.inner, self.outer))
        units, vectors = np.array([units_of(x) for x in space.arrays]), [x.leakage_mw for x in space.vector_units]
        rest_mw = space.rest_leakage_mw + np.array(vectors or [0.0])[vector]
        return np.asarray(units[array] * (space.mac_leakage_mw + in_pe[inner]) + outside[outer] + rest_mw)

    def hardware(self, number: int) -> Hardware:
        space, (array, inner, outer, vector) = self.space, self.choices[number]
        levels, units = self.inner[inner] + self.outer[outer], space.vector_units[vector : vector + 1]
        return build(space, space.arrays[array], levels, f"{space.name}-{number + 1}", units)


class _Family(NamedTuple):
    """Some inner stacks on one array, and outer stacks by rising area, such that any two go together."""

    array: int
    vector: int
    inner: Indices
    inner_mm2: Floats  # with the MACs and the vector unit
    outer: Indices
    outer_mm2: Floats

    def spans(self, least_mm2: float, most_mm2: float) -> tuple[Indices, Indices]:
        """For each inner stack, the first outer stack that is large enough, and the first that is too large."""
        slack = 10.0**-AREA_DECIMALS
        starts = np.searchsorted(self.outer_mm2, least_mm2 - self.inner_mm2 - slack)
        return starts, np.searchsorted(self.outer_mm2, most_mm2 - self.inner_mm2 + slack)


def generate(space: Space, budget_mm2: float) -> Designs:
    """Every design that keeps the space's rules and the budget."""
    inner, outer = _stacks(space, in_pe=True), _stacks(space, in_pe=False)
    count, choices, areas = 0, [], []
    for family in _families(space, inner, outer):
        starts, ends = family.spans(space.least_share * budget_mm2 if budget_mm2 < math.inf else 0, budget_mm2)
        lengths = ends - starts
        count += int(lengths.sum())
        if count <= MAX_DESIGNS and lengths.any():
            rows = np.repeat(np.arange(len(lengths)), lengths)
            columns = np.arange(len(rows)) + (ends - np.cumsum(lengths))[rows]
            parts = family.array, family.inner[rows], family.outer[columns], family.vector
            choices.append(np.stack(np.broadcast_arrays(*parts), 1))
            areas.append(family.inner_mm2[rows] + family.outer_mm2[columns])
    if count > MAX_DESIGNS:
        under = f" under {format_area(budget_mm2)}" if budget_mm2 < math.inf else ""
        raise UserError(
            f"The space {space.name} has {count:,} designs{under} and the limit is "
            f"{MAX_DESIGNS:,}. List fewer arrays, sizes, widths or banks, or raise size_ratio or least_share."
        )
    if not count:
        raise NoDesign(_why_none(space, list(_families(space, inner, outer)), budget_mm2))
    all_choices, all_areas = np.concatenate(choices), np.concatenate(areas).round(AREA_DECIMALS)
    order = np.lexsort((*all_choices.T, all_areas))
    return Designs(space, inner, outer, all_choices[order], all_areas[order])


def with_widths(space: Space, bits: Precision, layers: Sequence[Layer]) -> Space:
    """The space as if its file gave these widths. Estimated MACs are then sized for the widest of the products."""
    before = build(space, (), (), space.name)
    wanted = bits.over(space.bits)
    if wanted != space.bits and not bits.partial:
        wanted = wanted._replace(partial=max(wanted.partial, wanted.W + wanted.I, wanted.O))
    chip = with_bits(before, wanted)
    chip = sized_for(chip, (precision_of(layer, chip) for layer in layers if layer.macs))
    units = space.vector_units
    if space.node_nm and all(unit == vector_estimate(unit, space.bits, space.node_nm) for unit in units):
        units = tuple(vector_estimate(unit, wanted, space.node_nm) for unit in units)
    costs = {name: getattr(chip, name) for name in ("mac_pj", "mac_area_mm2", "mac_leakage_mw")}
    return replace(space, bits=wanted, vector_units=units, **costs)


def check_unrollings(space: Space, layers: Sequence[Layer]) -> None:
    """A loop that no layer has leaves its axis idle. The usual ones may be missing, since a space serves many uses."""
    axes = [axis for array in space.arrays for axis in array]
    listed = {unroll.loop for axis in axes for unroll in axis.dataflow or ()}
    known = dict.fromkeys([*map(str, LoopKind), *_USUAL_LOOPS, *(loop for layer in layers for loop in layer.sizes)])
    if unknown := sorted(listed.difference(known)):
        raise UserError(
            f"The space {space.name} unrolls {unknown[0]}, which is no loop of the workloads and no kind of loop. "
            f"{suggestion(unknown[0], known)}"
        )
    products = [layer for layer in layers if layer.is_product]
    present = dict.fromkeys(name for x in products for loop in x.sizes for name in (loop, str(x.kind(loop))))
    if listed and present and listed.isdisjoint(present) and all(axis.dataflow is not None for axis in axes):
        raise UserError(
            f"The space {space.name} unrolls only {', '.join(sorted(listed))}, and no product has such a loop. "
            f"List some of {', '.join(sorted(present))}, or write `unrollings: free`."
        )


def _stacks(space: Space, in_pe: bool) -> tuple[Stack, ...]:
    if (count := count_stacks(space, in_pe)) > MAX_STACKS:
        place = "in_pe" if in_pe else "outside_pe"
        raise UserError(
            f"The space {space.name} has {count:,} hierarchies {'in' if in_pe else 'outside'} the PE alone and the "
            f"limit is {MAX_STACKS:,}. List fewer sizes or widths in pool > {place}, lower levels_{place}, "
            "or raise size_ratio."
        )
    return tuple(stacks(space, in_pe))


def _families(space: Space, inner: tuple[Stack, ...], outer: tuple[Stack, ...]) -> Iterator[_Family]:
    inner_mm2, outer_mm2 = (np.array([sum(x.part.area_mm2 for x in stack) for stack in xs]) for xs in (inner, outer))
    last_bits = np.array([_sizes(stack, -1, 0) for stack in inner]).reshape(-1, len(OPERANDS))
    even = np.array([is_even(stack) for stack in inner], dtype=bool)
    groups = defaultdict(list)
    for number in np.argsort(outer_mm2, kind="stable"):
        if not space.vector_units or any({"I", "O"} <= set(level.operands) for level in outer[number]):
            groups[_sizes(outer[number], 0, math.inf), is_even(outer[number])].append(number)
    for (first_bits, outer_even), members in groups.items():
        numbers = np.array(members)
        allowed = (space.hierarchies == "all") | ((even & outer_even) == (space.hierarchies == "even"))
        # A level outside is measured against all instances of the level under it.
        most_units = (np.array(first_bits) / np.maximum(space.size_ratio * last_bits, 1e-30)).min(axis=1)
        for array_number, array in enumerate(space.arrays):
            units = units_of(array)
            if len(fitting := np.flatnonzero(allowed & (units <= most_units))):
                area_mm2 = units * (space.mac_area_mm2 + inner_mm2[fitting])
                for vector, unit_mm2 in enumerate([unit.area_mm2 for unit in space.vector_units] or [0.0]):
                    yield _Family(array_number, vector, fitting, area_mm2 + unit_mm2, numbers, outer_mm2[numbers])


def _sizes(stack: Stack, position: int, default: float) -> tuple[float, ...]:
    paths = (path_of(stack, operand) for operand in OPERANDS)
    return tuple(path[position].part.size_bits if path else default for path in paths)


def _why_none(space: Space, families: list[_Family], budget_mm2: float) -> str:
    if not families:
        unit = " with a buffer of I and O for its vector unit" * bool(space.vector_units)
        return (
            f"No hierarchy{unit} keeps the rules of {space.name}. "
            "Lower size_ratio, allow fewer levels, or add memories."
        )
    smallest = min(family.inner_mm2.min() + family.outer_mm2[0] for family in families)
    if smallest > budget_mm2:
        # Rounded up, so that the figure works as a budget.
        step = 10.0 ** (math.floor(math.log10(smallest)) - 2)
        return (
            f"Nothing in {space.name} fits {format_area(budget_mm2)}: its smallest design takes "
            f"{format_area(math.ceil(round(smallest / step, 9)) * step)}. Raise --area, or add a smaller array."
        )
    return (
        f"No design of {space.name} uses {format_share(space.least_share)} or more of {format_area(budget_mm2)}. "
        "Lower least_share or --area, or add larger arrays or memories."
    )


def units_of(array: Array) -> int:
    return math.prod(axis.size for axis in array)


def build(space: Space, array: Array, levels: Stack, name: str, units: tuple[VectorUnit, ...] = ()) -> Hardware:
    """The accelerator with these levels, innermost first, and the space's DRAM above them."""
    axes, dram = tuple(axis.name for axis in array), space.dram
    link = Port("port", dram.word_bits, dram.word_bits, parse_carried("all", OPERANDS), space.dram_rate)
    memories = (
        *(memory_of(level, axes) for level in levels),
        Memory("dram", None, OPERANDS, axes, (link,), dram.read_pj, dram.write_pj),
    )
    return Hardware(
        name,
        array,
        memories,
        space.mac_pj,
        space.mac_area_mm2,
        space.bits,
        clock_hz=space.clock_hz,
        schedule=space.schedule,
        vector_units=attached(units, memories, axes),
        node_nm=space.node_nm,
        mac_leakage_mw=space.mac_leakage_mw,
        rest_leakage_mw=space.rest_leakage_mw,
    )


def attached(units: Sequence[VectorUnit], memories: Sequence[Memory], axes: Sequence[str]) -> tuple[VectorUnit, ...]:
    """A vector unit works from the innermost memory that holds inputs and outputs for the whole array."""
    able = (x.name for x in memories if {"I", "O"} <= set(x.operands) and set(x.serves) == set(axes))
    return tuple(unit._replace(memory=next(able)) for unit in units)


@lru_cache(maxsize=2**12)
def memory_of(level: Placement, axes: tuple[str, ...]) -> Memory:
    """In the PE each operand has a read and a write port. Outside, all share one port that reaches every bank."""
    part, operands = level.part, level.operands
    if level.in_pe:
        ways = [f"{x} {way}" if len(operands) > 1 else way for x in operands for way in ("read", "write")]
        carried = {way.replace(" ", "_"): way for way in ways}
    else:
        carried = {"port": "all"}
    width_bits = part.banks * part.word_bits
    size = format_size(part.size_bits, exact=True).replace(" ", "")
    return Memory(
        name=f"{'pe' if level.in_pe else 'buffer'}_{''.join(operands)}_{size}",
        size_bits=part.size_bits,
        operands=operands,
        serves=() if level.in_pe else axes,
        ports=tuple(
            Port(name, width_bits, part.word_bits, parse_carried(way, operands)) for name, way in carried.items()
        ),
        read_pj=part.banks * part.read_pj,
        write_pj=part.banks * part.write_pj,
        area_mm2=part.area_mm2,
        leakage_mw=part.leakage_mw,
        node_nm=part.node_nm,
        banks=part.banks,
    )
