"""Lower bounds on each layer's energy and cycles, for thousands of designs at once.

A design is cut into *crossings*: one boundary for each operand, at the same place. Each crossing is bounded by itself,
so designs that differ in one level share all crossings that do not touch it.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.cost.anatomy import Anatomy
from tilewright.cost.bounds.reuse import CHILD, CYCLES, ENERGY, LEG, PARENT, Legs, least_traffic
from tilewright.explore.bounds.demands import (
    TABULATED_CAPACITY,
    Demand,
    Spread,
    demands,
    is_plain,
    least_anywhere,
    least_steps,
    spreads,
)
from tilewright.explore.bounds.unrolling import most_unrolled
from tilewright.explore.designs.generation import Designs, Floats, Indices, build
from tilewright.explore.designs.hierarchies import Placement, Stack, levels, path_of
from tilewright.hardware.validity import OPERANDS
from tilewright.mapping import Residence, precision_of
from tilewright.workload import Layer

_MARGIN = 1 - 1e-9  # keeps a bound that is exact on paper under the cost as computed
_LEGS_AT_ONCE = 20_000
_KEPT_BOUNDS = 1_000_000  # crossings times layers, at 56 bytes each
_OUTPUT = np.array([operand == "O" for operand in OPERANDS])


class _End(IntEnum):
    """The ends of a boundary that are no level of the pool. The levels are numbered after them."""

    NONE = 0  # as a child it holds anything; as a parent it leaves the operand out of the crossing
    FREE = 1  # a parent outside the PE that another crossing pays for
    MACS = 2
    DRAM = 3
    BEST = 4  # this and the next two: for each operand, a buffer of its own with the best of all in the pool


class _Traits(NamedTuple):
    """An end of a boundary, in the terms that bounds need."""

    size_bits: float = np.inf
    in_pe: float = False
    word_bits: float = 1
    width_bits: float = 1
    read_pj_per_bit: float = 0
    write_pj_per_bit: float = 0
    cycles_per_bit: float = 0


# Outside the PE, tiles include the unrolling. `first` says that the output's child takes sums straight from the MACs.
# The crossing at the array's edge also pays for the MACs' reads from the inputs' `registers`.
_CROSSING = np.dtype(
    [
        *((name, "i4") for name in ("array", "outside", "first")),
        *((x, "i4", 3) for x in ("child", "parent", "registers")),
    ]
)
_Crossings = NDArray[np.void]


class Freedom(NamedTuple):
    """What a plan may spare a layer."""

    kept: tuple[bool, ...] = (False,) * len(OPERANDS)  # by operand, its only pass off the chip
    anything: bool = False


class Bounds:
    """Bounds for some layers on any of the designs, of which `batch` are best asked for at a time."""

    def __init__(self, designs: Designs, layers: Sequence[Layer], freedoms: Sequence[Freedom] = ()) -> None:
        space, sample = designs.space, designs.hardware(0)
        self._designs, self._layers = designs, layers
        self.batch = max(1, _LEGS_AT_ONCE // len(layers))
        freedoms = freedoms or [Freedom()] * len(layers)
        self._free, self._bound = np.array([x.kept for x in freedoms]), np.array([not x.anything for x in freedoms])
        self._plain = np.array([[is_plain(layer, sample, array) for layer in layers] for array in space.arrays])
        bare = [
            build(space, sample.axes, (), "", space.vector_units[x : x + 1])
            for x in range(len(space.vector_units) or 1)
        ]
        floors = [
            [least_anywhere(x, chip, any(y.kept)) for x, y in zip(layers, freedoms, strict=True)] for chip in bare
        ]
        self._floors = np.moveaxis(np.array(floors), -1, 0)
        pool = [*levels(space, in_pe=True), *levels(space, in_pe=False)]
        numbers = {level: number for number, level in enumerate(pool, _End.BEST + len(OPERANDS))}
        dram = _traits(Placement(space.dram, OPERANDS, False), space.dram_rate)._replace(size_bits=np.inf)
        self._dram = dram
        best = [_best([_traits(level) for level in pool if not level.in_pe])] * len(OPERANDS)
        self._ends = _columns(_Traits, [_Traits(), _Traits(), _Traits(in_pe=True), dram, *best, *map(_traits, pool)])
        self._kept: dict[bytes, Floats] = {}
        self._inner = _paths(designs.inner, numbers, space.in_pe.most_levels)
        self._outer = _paths(designs.outer, numbers, space.outside_pe.most_levels)
        found, gains, halos = zip(*(demands(layer, sample) for layer in layers), strict=True)
        self._demand, self._gains, self._halos = _columns(Demand, found), np.array(gains), np.array(halos)
        self._spread = _columns(Spread, [[spreads(layer, array) for layer in layers] for array in space.arrays])
        self._steps = np.zeros((len(space.arrays), len(layers)))  # filled as needed, since each row takes the mapper
        self._units = np.array([[most_unrolled(x, array, x.sizes) for x in layers] for array in space.arrays], float)
        self._repeats = np.array([layer.repeats for layer in layers], float)
        self._mac_pj = np.array([Anatomy(layer, sample, Residence()).fixed_energy_pj for layer in layers])
        second_inputs = (x.elements("W") * precision_of(x, sample).W if _streams(x) else 0 for x in layers)
        self._streamed_bits = np.array(list(second_inputs), float) * ~self._free[:, 0]

    def of(self, numbers: Indices, rough: bool = False) -> Floats:
        """The least energy and the least cycles, by design and layer. Infinite where a layer cannot fit.

        Few designs share the crossing at the array's edge. Rough bounds, which are quick, give it the best of buffers.
        """
        return self._bounds(numbers, rough, 2)

    def parts(self, numbers: Indices, rough: bool = False) -> Floats:
        """As `of`, and then the least cycles without the traffic above the first buffers, and those of the DRAM."""
        return self._bounds(numbers, rough, 4)

    def _bounds(self, numbers: Indices, rough: bool, rows: int) -> Floats:
        arrays, inner, outer, vectors = self._designs.choices[numbers].T
        inner, outer = self._inner[inner], self._outer[outer]
        for array in np.unique(arrays[self._steps[arrays, 0] == 0]):
            self._steps[array] = [least_steps(layer, self._designs.space.arrays[array]) for layer in self._layers]
        least_pj = np.zeros((len(numbers), len(self._layers)))
        cycles = self._steps[arrays] if rough else self._least_steps(arrays, inner, outer)
        on_chip, off_chip = cycles, np.zeros_like(least_pj)
        for late in (False,) if outer[..., 0].all() else (False, True):
            crossings = _crossings(arrays, inner, outer, late, rough)
            least = self._recalled(crossings)
            least_pj = np.maximum(least_pj, least[:, :, 0].sum(axis=1))
            loads, dram = self._loads(crossings, least[:, :, 1:])
            cycles = np.maximum(cycles, loads.max(axis=1))
            if rows > 2:
                off_chip = np.maximum(off_chip, (loads * dram).max(axis=1))
                loads, _ = self._loads(crossings, least[:, :, 1:] * (crossings["outside"] == 0)[..., None, None])
                on_chip = np.maximum(on_chip, (loads * ~dram).max(axis=1))
        least_pj += self._streamed_bits * self._dram.read_pj_per_bit + self._mac_pj
        found = np.array([least_pj, np.where(np.isinf(least_pj), np.inf, cycles), on_chip, off_chip][:rows]) * _MARGIN
        if not self._plain.all():
            found = np.where(self._plain[arrays], found, self._floors[:rows, vectors] * _MARGIN)
        found[1] = np.ceil(found[1])
        return np.asarray(np.where(self._bound, found * self._repeats, 0))

    def _recalled(self, crossings: _Crossings) -> Floats:
        """As `_least`, but each crossing is bounded only once while there is room to keep it."""
        if len(self._kept) * len(self._layers) > _KEPT_BOUNDS:
            self._kept.clear()
        keys = crossings.reshape(-1).view(f"V{_CROSSING.itemsize}").tolist()
        if fresh := [key for key in dict.fromkeys(keys) if key not in self._kept]:
            self._kept.update(zip(fresh, self._least(np.frombuffer(b"".join(fresh), _CROSSING)), strict=True))
        return np.array([self._kept[key] for key in keys]).reshape(*crossings.shape, -1, len(self._layers))

    def _least(self, crossings: _Crossings) -> Floats:
        """For each crossing, rows by layer: its energy, and then the busy cycles of each end of a boundary."""
        batches = np.array_split(crossings, -(-len(crossings) * len(self._layers) // _LEGS_AT_ONCE))
        energies, busy = zip(*(least_traffic(self._legs(batch)) for batch in batches), strict=True)
        loads = np.concatenate(busy).reshape(len(crossings), len(self._layers), -1).swapaxes(1, 2)
        return np.concatenate([np.concatenate(energies)[:, None], np.nan_to_num(loads, posinf=0)], axis=1)

    def _loads(self, crossings: _Crossings, busy: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        """The busy cycles of each end's port, which serves the crossings on both sides, and which are the DRAM's."""
        ports = np.concatenate([crossings["child"], crossings["parent"]], axis=-1).reshape(len(crossings), -1)
        loads = (ports[:, :, None] == ports[:, None, :]).astype(float) @ busy.reshape(*ports.shape, -1)
        loads[ports == _End.DRAM] += self._streamed_bits * self._dram.cycles_per_bit
        return loads, (ports == _End.DRAM)[..., None]

    def _least_steps(self, arrays: Indices, inner: Indices, outer: Indices) -> Floats:
        """The cycles that the MACs need, at the pace of the memories that feed them directly."""
        lowest = np.where(inner[..., 0], inner[..., 0], np.where(outer[..., 0], outer[..., 0], _End.DRAM))
        feeder, demand, spread = _take(self._ends, lowest[:, None]), self._demand, _take(self._spread, arrays)
        # An input that stays put must fit one access, so it needs the port's width as if it were read in every step.
        elements = demand.elements * demand.reuse / spread.irrelevant * np.maximum(1, demand.halo / spread.diagonal)
        fed = np.where(feeder.in_pe, 0, elements * demand.bits / feeder.width_bits * ~_OUTPUT)
        fed *= np.minimum(1, feeder.cycles_per_bit * feeder.width_bits)
        # Every unit writes its output in every step.
        accesses = np.ceil(np.where(demand.reuse > 1, demand.partial_bits, demand.bits) / feeder.width_bits)
        writes = demand.elements * demand.reuse * demand.halo / self._units[arrays][..., None]
        written = np.where(feeder.in_pe * _OUTPUT, writes * accesses, 0)
        return np.asarray(np.maximum(self._steps[arrays], np.maximum(fed, written).max(axis=-1)))

    def _legs(self, crossings: _Crossings) -> Legs:
        """By crossing, layer and operand."""
        ends = np.stack([crossings["child"], crossings["parent"]])[:, :, None]
        child, demand, spread = _take(self._ends, ends[CHILD]), self._demand, _take(self._spread, crossings["array"])
        outside, first = (crossings[name][:, None, None] > 0 for name in ("outside", "first"))
        at_macs, pooled = ends[CHILD] == _End.MACS, outside & (child.in_pe > 0)
        # Sums arrive unfinished unless the array adds them all up on their way.
        partial = first & (demand.reuse > np.where(child.in_pe, 1, spread.irrelevant)) & ~pooled
        legs = np.zeros((len(crossings), *demand.bits.shape), LEG)
        legs["element_bits"] = np.where(partial, demand.partial_bits, demand.bits)
        legs["capacity_bits"] = np.where(at_macs, demand.bits, child.size_bits) * np.where(pooled, spread.relevant, 1)
        legs["holder"] = np.where(at_macs | pooled, -1 - np.arange(3), ends[CHILD])
        legs["reuse"], legs["squeeze"] = demand.reuse, demand.squeeze
        legs["most"] = np.where(at_macs & _OUTPUT, np.where(outside, spread.irrelevant, 1), demand.reuse)
        capacity = np.maximum(1, np.floor(legs["capacity_bits"] / np.maximum(legs["element_bits"], 1)))
        legs["gain"] = _at_capacity(self._gains, capacity)
        register = _take(self._ends, crossings["registers"][:, None])
        read_bits = demand.elements * demand.halo * np.maximum(demand.bits, register.word_bits)
        legs["read_pj"] = read_bits * register.read_pj_per_bit
        for side in (CHILD, PARENT):
            paid = (ends[PARENT] != _End.NONE) & ~(pooled & (side == CHILD))
            self._price_side(legs, side, np.where(paid, ends[side], _End.NONE), capacity, outside, spread)
        legs["once"][np.broadcast_to(outside & self._free, legs.shape)] = 0
        return legs

    def _price_side(self, legs: Legs, side: int, ends: Indices, capacity: Floats, outside: Any, spread: Any) -> None:
        """A memory in the PE moves a copy for every unit. One outside moves the union of the units' tiles."""
        end, demand = _take(self._ends, ends), self._demand
        union = ~outside & (end.in_pe == 0)
        legs["port"][..., side] = ends
        legs["shared_by"][..., side] = np.where(union, spread.irrelevant, 1)
        legs["starters"][..., side] = np.where(end.in_pe, spread.irrelevant, 1)
        halo = _at_capacity(self._halos, capacity * np.where(union, spread.windows, 1))
        halo = np.where(union, np.maximum(halo, demand.halo / (capacity * demand.squeeze * spread.diagonal)), halo)
        largest_transfer = capacity * np.where(union, spread.relevant, 1)
        reads = _OUTPUT if side == CHILD else ~_OUTPUT
        way_pj = np.where(reads, end.read_pj_per_bit, end.write_pj_per_bit)
        back_pj = np.where(reads, end.write_pj_per_bit, end.read_pj_per_bit)
        for measure, unit_bits, way, back in (
            (ENERGY, end.word_bits, way_pj, back_pj),
            (CYCLES, end.width_bits, end.cycles_per_bit, end.cycles_per_bit),
        ):
            narrow, wide = (np.maximum(x, unit_bits / largest_transfer) for x in (demand.bits, demand.partial_bits))
            legs["once"][..., side, measure] = demand.elements * halo * narrow * way
            legs["each"][..., side, measure] = demand.elements * halo * wide * way
            legs["back"][..., side, measure] = demand.elements * wide * back * _OUTPUT


def _crossings(arrays: Indices, inner: Indices, outer: Indices, late: bool, rough: bool) -> _Crossings:
    """Each design's crossings, from its paths by operand and depth.

    An operand without a level outside the PE goes from the array straight to DRAM. DRAM's side of that belongs with
    the others' way into the array or, if `late`, with their way to DRAM; either reading gives a bound.
    """
    in_pe = np.concatenate([np.full_like(inner[..., :1], _End.MACS), inner], axis=-1)
    pe_top, outer_top, buffered = in_pe.max(axis=-1), outer.max(axis=-1), outer[..., 0] > 0
    rows = [(False, False, in_pe[..., 0], inner[..., 0] * _OUTPUT)]
    rows += [(False, depth == 1, in_pe[..., depth], inner[..., depth]) for depth in range(1, inner.shape[-1])]
    buffer = _End.BEST + np.arange(len(OPERANDS)) if rough else outer[..., 0]
    feeder = np.where(buffered, buffer, _End.FREE if late else _End.DRAM)
    rows.append((False, pe_top[:, -1] == inner[:, -1, 0], pe_top, feeder))
    lowest = np.where(inner[:, -1, 0], _End.NONE, outer[:, -1, 0])
    rows += [(True, outer[:, -1, d - 1] == lowest, outer[..., d - 1], outer[..., d]) for d in range(1, outer.shape[-1])]
    last = np.where(buffered, outer_top, pe_top if late else _End.NONE)
    rows.append((True, outer_top[:, -1] == lowest, last, np.where(last, _End.DRAM, _End.NONE)))
    crossings = np.zeros((len(arrays), len(rows)), _CROSSING)
    for crossing, (outside, first, child, parent) in zip(crossings.T, rows, strict=True):
        crossing["array"], crossing["outside"], crossing["first"] = arrays, outside, first
        crossing["child"], crossing["parent"] = child, parent
    crossings["registers"][:, inner.shape[-1]] = inner[..., 0] * ~_OUTPUT
    return crossings


def _paths(stacks: Sequence[Stack], numbers: dict[Placement, int], depth: int) -> Indices:
    """The levels' numbers by stack, operand and depth. They rise along a path, which ends in NONE if it is short."""
    paths = np.zeros((len(stacks), len(OPERANDS), max(depth, 1)), np.intp)
    for row, stack in zip(paths, stacks, strict=True):
        for path, operand in zip(row, OPERANDS, strict=True):
            passed = [numbers[level] for level in path_of(stack, operand)]
            path[: len(passed)] = passed
    return paths


def _traits(level: Placement, rate: float = 1.0) -> _Traits:
    part = level.part
    width_bits = part.banks * part.word_bits
    return _Traits(
        size_bits=part.size_bits,
        in_pe=level.in_pe,
        word_bits=part.word_bits,
        width_bits=width_bits,
        read_pj_per_bit=part.read_pj / part.word_bits,
        write_pj_per_bit=part.write_pj / part.word_bits,
        cycles_per_bit=0 if level.in_pe else 1 / (width_bits * rate),
    )


def _best(buffers: Sequence[_Traits]) -> _Traits:
    """A parent that moves any transfer for no more energy and in no more cycles than any of the buffers."""
    least = _Traits(*np.min(buffers or [_Traits()], axis=0))
    return least._replace(width_bits=max((x.width_bits for x in buffers), default=1))


def _streams(layer: Layer) -> bool:
    return not layer.is_product and "W" in layer.operands


def _columns(record: Any, rows: Any) -> Any:
    """Nested lists of a named tuple, as one such tuple of arrays."""
    return record(*np.moveaxis(np.array(rows, float), -1, 0))


def _take(columns: Any, index: Indices) -> Any:
    return columns._make(column[index] for column in columns)


def _at_capacity(tables: Floats, capacity: Floats) -> Floats:
    layers, operands = np.indices(tables.shape[:2])
    return np.asarray(tables[layers, operands, np.minimum(capacity, TABULATED_CAPACITY + 1).astype(np.intp)])
