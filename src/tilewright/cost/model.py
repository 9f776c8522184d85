"""The cost of a whole mapping: the sum of its cuts."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tilewright.cost.anatomy import Anatomy
from tilewright.cost.arithmetic import mac_energy_pj, macro_energy_pj, step_cycles
from tilewright.cost.boundary import Boundary, Flux, Price, leaves_narrow, price, round_up, stays_put, unspared
from tilewright.cost.capacity import check_capacity
from tilewright.cost.records import Accesses, Cost, LevelCost, Phases, PortLoad, Prefetch
from tilewright.cost.storage import room
from tilewright.cost.timing import Tally, Timing, add_cut, loads_of, timed, total_cycles
from tilewright.cost.traffic import held, share_out
from tilewright.cost.zeros import passing_share
from tilewright.hardware import REGISTERS, Hardware
from tilewright.hardware.in_memory import circuits_of
from tilewright.mapping import Cut, Level, Mapping, check_structure, resolved
from tilewright.mapping.sparse import spared_operands
from tilewright.workload import Layer
from tilewright.workload.pruning import share_of

_SATURATED = 0.85


class Tile(NamedTuple):
    elements: int
    bits: int  # as an input or as finished outputs, in its memory's format


class End(NamedTuple):
    """For each element at one end of a boundary: the chance that zeros do not spare it, and the bits that move."""

    share: float
    bits: float


class Crossing(NamedTuple):
    """A priced boundary, the child's tile, and the temporal loops under its cut once that has slid."""

    boundary: Boundary
    price: Price
    held: Tile
    loops: int
    timing: Timing
    child: End
    parent: End


class Dissection(NamedTuple):
    """For each operand: the levels that have a cut, the crossing under each, and the tile in the last."""

    nest: Anatomy
    used: dict[str, list[Level]]
    crossings: dict[str, list[Crossing]]
    at_home: dict[str, Tile]


def evaluate(layer: Layer, hardware: Hardware, mapping: Mapping) -> Cost:
    """Price a mapping. Raises a UserError if it does not cover the layer, and DoesNotFit if a memory overflows."""
    plain = resolved(layer, hardware, mapping)
    check_structure(*plain)
    cost = _estimate(*plain)
    check_capacity(*plain, cost.levels)
    return _unplaced(cost, mapping)


def estimate(layer: Layer, hardware: Hardware, mapping: Mapping) -> Cost:
    """Price a well-formed mapping, whether or not it fits."""
    return _unplaced(_estimate(*resolved(layer, hardware, mapping)), mapping)


def _estimate(layer: Layer, hardware: Hardware, mapping: Mapping) -> Cost:
    nest, used, crossings, at_home = dissect(layer, hardware, mapping)
    levels = [level for x in used for level in _levels(nest, mapping, x, used[x], crossings[x], at_home[x])]
    return _total(nest, mapping, levels, crossings)


def _unplaced(cost: Cost, mapping: Mapping) -> Cost:
    """A lane's registers are no memory of the accelerator, and the zeros between packed groups are no work."""
    if not mapping.unit and mapping.packed == 1:
        return cost
    hidden = mapping.unit and REGISTERS
    compute = -(-cost.compute_cycles // mapping.packed)
    return replace(
        cost,
        macs=cost.macs // mapping.packed,
        spared_macs=cost.spared_macs // mapping.packed,
        levels=tuple(level for level in cost.levels if level.memory != hidden),
        ports=tuple(port for port in cost.ports if port.memory != hidden),
        compute_cycles=compute,
        spatial_stall_cycles=cost.spatial_stall_cycles + cost.compute_cycles - compute,
        utilisation=cost.utilisation / mapping.packed,
    )


def dissect(layer: Layer, hardware: Hardware, mapping: Mapping) -> Dissection:
    nest = Anatomy(layer, hardware, mapping.residence)
    used = {x: [level for level in nest.routes[x] if level.memory.name in mapping.cuts[x]] for x in layer.operands}
    boundaries = {x: [nest.boundary(x, *pair) for pair in zip([None, *used[x]], used[x], strict=False)] for x in used}
    homes = {x: nest.holder(x, used[x][-1]) for x in used}
    _unroll(nest, mapping, used[layer.windowed])
    crossings = {x: list(_cross(nest, mapping, x, used[x], boundaries[x])) for x in used}
    cover(nest, mapping, len(mapping.temporal))
    return Dissection(nest, used, crossings, {x: _tile(nest, homes[x], x, used[x][-1]) for x in used})


def _unroll(nest: Anatomy, mapping: Mapping, windowed_levels: list[Level]) -> None:
    """Spread the loops over the array, and find which of their steps and units have work."""
    axes = [frozenset([axis]) for axis in nest.axes]
    nest.unrolled = [[mapping.unrolled(loop, axis) for axis in axes] for loop in [*nest.loops, ""]]
    for d, (loop, dim) in enumerate(zip(nest.loops, nest.dims, strict=False)):
        dim.systolic, dim.starters = mapping.unrolled(loop, nest.systolic), mapping.unrolled(loop)
        dim.steps = -(-dim.size // dim.starters)
        if nest.in_windows >> d & 1 and dim.starters > 1:
            digits = list(_digits(mapping, loop, windowed_levels, mapping.cuts[nest.layer.windowed]))
            dim.steps, dim.starters = _in_range(digits, dim.size, False), _in_range(digits, dim.size, True)
    for side in nest.sides:
        share_out(nest, side)
    if nest.arithmetic.varies:
        nest.step_cycles, nest.mac_energy_pj = step_cycles(nest, nest.arithmetic), mac_energy_pj(nest, nest.arithmetic)


def _digits(mapping: Mapping, loop: str, levels: list[Level], cuts: dict[str, Cut]) -> Iterator[tuple[int, bool]]:
    """The radices of a window loop's index, lowest first, and whether each is unrolled."""
    units = steps = 1
    for level in levels:
        served, under = mapping.unrolled(loop, level.served), mapping.steps(loop, cuts[level.memory.name].loops)
        yield from ((served // units, True), (under // steps, False))
        units, steps = served, under
    yield mapping.unrolled(loop) // units, True


def _in_range(digits: list[tuple[int, bool]], size: int, unrolled: bool) -> int:
    """How many values of the unrolled, or the temporal, digits give an index below `size` while the others are 0."""
    count, left = 0, size - 1
    for place in reversed(range(len(digits))):
        radix, kind = digits[place]
        if kind == unrolled:
            weight = math.prod(lower for lower, _ in digits[:place])
            value = min(left // weight, radix - 1)
            count, left = count * radix + value, left - value * weight
    return count + 1


def cover(nest: Anatomy, mapping: Mapping, loops: int) -> None:
    """Make the nest's tile the innermost `loops` loops."""
    under = dict.fromkeys(nest.loops, 1)
    for loop, size in mapping.temporal[:loops]:
        if loop in under:
            under[loop] *= size
    for steps, dim in zip(under.values(), nest.dims, strict=False):
        dim.tile = min(steps, dim.steps)
        dim.positions = -(-dim.steps // dim.tile)


def _cross(
    nest: Anatomy, mapping: Mapping, operand: str, levels: list[Level], boundaries: list[Boundary]
) -> Iterator[Crossing]:
    relevant = nest.layer.operands[operand].loops
    cuts = [Cut(0), *(mapping.cuts[operand][level.memory.name] for level in levels)]
    for boundary, cut, child, parent in zip(boundaries, cuts, [None, *levels], levels, strict=False):
        loops, along, run = cut.loops, -1, 1
        cover(nest, mapping, loops)
        if cut.window:
            along, run = nest.loops.index(mapping.temporal[loops].name), mapping.temporal[loops].size
        elif stays_put(nest, boundary):
            moving = (n for n, (name, size) in enumerate(mapping.temporal) if name in relevant and size > 1)
            loops = next((n for n in moving if n >= cut.loops), len(mapping.temporal))
            if loops > cut.loops:
                cover(nest, mapping, loops)
        priced = price(nest, boundary, along, run)
        ends = _ends(nest, operand, boundary, priced.finished, child, parent)
        timing = timed(boundary, priced, cut.buffers)
        yield Crossing(boundary, priced, _tile(nest, boundary.child, operand, child), loops, timing, *ends)


def _tile(nest: Anatomy, side: int, operand: str, level: Level | None) -> Tile:
    elements = held(nest, nest.sides[side])
    return Tile(elements, int(room(nest, nest.sides[side], nest.storage(operand, level), elements)))


def _ends(
    nest: Anatomy, operand: str, boundary: Boundary, finished: bool, child: Level | None, parent: Level
) -> tuple[End, End]:
    """The child's and the parent's. Outputs are compressed only once they are finished and have left the MAC units."""
    density = nest.layer.sparsity.of(operand)

    def end(level: Level | None, narrow: bool) -> End:
        stored = nest.storage(operand, level if child or operand != "O" else None)
        packed = stored.compressed and (narrow or nest.hardware.counting.compresses_sums)
        bits = stored.bits if narrow else boundary.partial_bits * (stored.ratio if packed else 1)
        return End(share_of(nest.layer, operand, density) if packed else 1.0, bits)

    above, made = end(parent, finished), unspared(nest, boundary) if boundary.passing < 1 else 1.0
    return end(child, finished and leaves_narrow(nest, boundary)), End(above.share * made, above.bits * made)


def _levels(
    nest: Anatomy, mapping: Mapping, operand: str, levels: list[Level], crossings: list[Crossing], at_home: Tile
) -> Iterator[LevelCost]:
    repeats = nest.layer.repeats
    for level, below, above in zip(levels, crossings, [*crossings[1:], None], strict=True):
        lower = below.price.parent
        upper = above.price.child if above else Flux(0, 0, 0.0, 0.0, 0.0)
        if operand == "O":
            counts = (lower.returned, lower.elements, upper.elements, upper.returned)
        else:
            counts = (lower.elements, 0, 0, upper.elements)
        narrow = below.price.finished or (below.boundary.packs_sums and (not above or above.price.finished))
        tile = above.held if above else at_home
        flows = list(zip(counts, (below.parent,) * 2 + (above.child if above else End(1.0, 0.0),) * 2, strict=True))
        made = [count if end.share == 1 else round(count * end.share) for count, end in flows]
        buffers = mapping.cuts[operand][level.memory.name].buffers
        exposed = above.timing.first + above.timing.refills if above else 0.0
        yield LevelCost(
            operand,
            level.memory.name,
            Accesses(*(count * repeats for count in made)),
            (lower.energy_pj + upper.energy_pj) * repeats,
            (tile.bits if narrow else tile.elements * below.boundary.partial_bits) * buffers,
            exposed * repeats,
            Accesses(*((count - own) * repeats for count, own in zip(counts, made, strict=True))),
            sum(count * end.bits for count, end in flows) * repeats,
        )


def _phases(nest: Anatomy, mapping: Mapping, crossings: list[Crossing]) -> tuple[Phases, tuple[PortLoad, ...]]:
    """The time, and the ports' loads."""
    repeats, busy, steady = nest.layer.repeats, [0.0] * len(nest.ports), [0.0] * len(nest.ports)
    tally = Tally(_step_cycles(nest), 0, 0)
    for boundary, cut, _, _, timing, *_ in crossings:
        add_cut(tally, steady, boundary.ports, timing)
        for port, cycles in zip(boundary.ports, loads_of(cut), strict=True):
            busy[port] += cycles
    refills = sum(x.timing.refills for x in crossings)
    fill = sum(x.price.fill_cycles for x in crossings)
    writebacks = sum(x.timing.first for x in crossings if x.boundary.is_output)
    fetches = total_cycles(tally) - tally.steady - refills - fill - writebacks
    if nest.fills_once:
        fill += sum(math.prod(size for _, size in mapping.spatial.get(axis, ())) - 1 for axis in nest.systolic)
    each = (fetches, tally.steady, refills, fill, writebacks)
    return (
        Phases(nest.hardware.startup_cycles, *(int(cycles) * repeats for cycles in each)),
        tuple(PortLoad(*names, round_up(load) * repeats) for names, load in zip(nest.ports, busy, strict=True)),
    )


def _prefetch(crossings: dict[str, list[Crossing]]) -> Prefetch:
    if "W" not in crossings:
        return Prefetch()
    timings, top = [x.timing for own in crossings.values() for x in own], crossings["W"][-1]
    via_weights, via_inputs = sum(x.via_weights for x in timings), sum(x.via_inputs for x in timings)
    ahead = Tally(0, via_weights - top.timing.first, via_inputs - top.timing.first * top.boundary.delays_inputs)
    return Prefetch(int(top.timing.first), int(total_cycles(Tally(0, via_weights, via_inputs)) - total_cycles(ahead)))


def _step_cycles(nest: Anatomy) -> int:
    return _cycles(math.prod(dim.steps for dim in nest.dims), nest.step_cycles)


def _total(nest: Anatomy, mapping: Mapping, levels: list[LevelCost], crossings: dict[str, list[Crossing]]) -> Cost:
    layer, repeats = nest.layer, nest.layer.repeats
    every = [crossing for operand in crossings.values() for crossing in operand]
    phases, ports = _phases(nest, mapping, every)
    cycles, steps = sum(phases), _step_cycles(nest) * repeats
    count, balanced = math.prod(dim.steps for dim in nest.dims), nest.arithmetic.least_step_cycles
    compute = _cycles(-(-layer.iterations // nest.hardware.units), balanced) * repeats
    at_random = nest.arithmetic.skipping.weights.share * nest.arithmetic.skipping.inputs.share < 1
    imbalance = steps - _cycles(count, balanced) * repeats if at_random else 0
    idle, stalls = steps + phases.fill - compute, cycles - steps - phases.fill - phases.startup
    vector_cycles, busiest = math.ceil(nest.vector_cycles) * repeats, max(ports, key=lambda port: port.busy_cycles)
    causes = {"start-up": phases.startup, "idle units": idle - imbalance, "imbalance": imbalance}
    if vector_cycles > max(steps, busiest.busy_cycles) and 2 * vector_cycles > cycles:
        causes["vector unit"] = vector_cycles
    elif busiest.busy_cycles > _SATURATED * (cycles - phases.startup) > 2 * compute and _is_home(nest, busiest.memory):
        causes[f"{busiest.memory} bandwidth"] = cycles - phases.startup  # more units at work would only wait for it
    elif busiest.busy_cycles > steps and 2 * busiest.busy_cycles > cycles:
        causes[f"{busiest.memory} bandwidth"] = stalls
    else:
        causes = {"compute": compute, **causes}
        causes[f"{max(levels, key=lambda level: level.exposed_cycles).memory} refill"] = stalls
    mac_pj, fused_pj = nest.mac_energy_pj * repeats, nest.fused_energy_pj * repeats
    hop_pj = sum(crossing.price.hop_energy_pj for crossing in every) * repeats
    return Cost(
        macs=layer.macs,
        energy_pj=nest.fixed_energy_pj * repeats + hop_pj + sum(level.energy_pj for level in levels),
        mac_energy_pj=mac_pj,
        hop_energy_pj=hop_pj,
        fused_energy_pj=fused_pj,
        levels=tuple(levels),
        hops={x: sum(crossing.price.hops for crossing in crossings[x]) * repeats for x in crossings},
        cycles=cycles,
        startup_cycles=phases.startup,
        compute_cycles=compute,
        spatial_stall_cycles=idle,
        temporal_stall_cycles=stalls,
        fill_cycles=phases.fill,
        phases=phases,
        prefetch=_prefetch(crossings),
        ports=ports,
        utilisation=layer.iterations * repeats * balanced / (cycles * nest.hardware.units),
        bottleneck=max(causes, key=causes.__getitem__),
        unit=nest.hardware.stands_for,
        vector_cycles=vector_cycles,
        vector_energy_pj=nest.vector_energy_pj * repeats,
        spared_macs=_spared_macs(layer, nest.hardware),
        parameter_bits=nest.parameter_bits * repeats,
        imbalance_cycles=imbalance,
        macro_energy_pj={
            circuit.name: macro_energy_pj(nest, nest.arithmetic, circuit.draw) * repeats
            for circuit in (circuits_of(nest.hardware) if layer.is_product else ())
        },
    )


def _cycles(steps: int, each: float) -> int:
    return steps * int(each) if each == int(each) else int(round_up(steps * each))


def _spared_macs(layer: Layer, hardware: Hardware) -> int:
    done = passing_share(layer, spared_operands(layer, hardware)) if any(layer.sparsity) else 1
    return 0 if done == 1 else layer.macs - round(layer.iterations * done) * layer.repeats


def _is_home(nest: Anatomy, memory: str) -> bool:
    return any(x.name == memory for operand in "WIO" for x in nest.hardware.levels(operand)[-1:])
