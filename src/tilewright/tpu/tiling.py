"""From a product to the mapper's question, and from the mapper's `Mapping` to blocks that one instruction can do."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from tilewright.errors import DoesNotFit, UserError
from tilewright.hardware import Hardware, Unroll
from tilewright.mapping import Constraints, Mapping, Ordered, Residence
from tilewright.plan import Leaf
from tilewright.precision import Precision
from tilewright.search import Objective, Request
from tilewright.tpu.isa import Split
from tilewright.tpu.machine import Dataflow, Machine
from tilewright.tpu.numbers import ceil_div
from tilewright.workload import Layer, builders

Solve: TypeAlias = Callable[[Sequence[Request]], Sequence[Leaf | UserError]]
Sizes: TypeAlias = dict[str, int]
Ranges: TypeAlias = dict[str, range]

_BLOCK_ELEMENTS = 2**20  # bounds the simulator's working memory
_CHUNKS = 32  # a tensor crosses the host link in about this many parts, so that little of the first and last shows
_SMALLEST_CHUNK_BYTES = 2**12


class Problem(NamedTuple):
    """A product's sizes, the bytes in an element of W, I and O, and what it finds in the buffer."""

    groups: int
    rows: int
    depth: int
    filters: int
    itemsizes: tuple[int, int, int]
    input_resident: bool
    output_resident: bool
    room: int

    @property
    def sizes(self) -> Sizes:
        return {"M": self.rows, "C": self.depth, "K": self.filters}


class Step(NamedTuple):
    """One matmul's ranges, and those of the tiles in which its input, its weights and its sums lie."""

    block: Ranges
    inputs: Ranges
    weights: Ranges
    sums: Ranges


@dataclass(frozen=True)
class Tiling:
    """`tiles[n]` covers the `n` innermost `loops`. Each of the four `levels`, in the order of `Step`, is such an n."""

    plan: Leaf
    split: Split
    loops: tuple[str, ...]
    tiles: tuple[Sizes, ...]
    levels: tuple[int, int, int, int]
    input_bytes: int  # of the buffer's free room, the part for inputs
    whole: bool  # inputs and sums move in the mapping's own tiles, not block by block

    def steps(self) -> Iterator[Step]:
        path = [{loop: range(size) for loop, size in self.tiles[-1].items()}] * len(self.tiles)

        def descend(level: int) -> Iterator[Step]:
            if level == self.levels[0]:
                yield Step(*(path[wanted] for wanted in self.levels))
                return
            loop = self.loops[level - 1]
            whole, step = path[level][loop], self.tiles[level - 1][loop]
            for start in range(0, len(whole), step):
                path[level - 1] = path[level] | {loop: whole[start : start + step]}
                yield from descend(level - 1)

        return descend(len(self.loops))


def tile_all(machine: Machine, problems: dict[Problem, str], solve: Solve) -> dict[Problem, Tiling]:
    """The best mapping that the machine can run, for each problem, which is given with a layer's name.

    The mapper is free to send partial sums through the buffer, which the machine cannot do. Where it does, it is
    asked again with the reduction pinned inside the accumulators.
    """
    found: dict[Problem, Tiling] = {}
    errors: dict[Problem, UserError] = {}
    for order in (_free_order, _order_within_accumulators):
        asked = [(x, split) for x in problems if x not in found for split in _splits(machine, x)]
        requests = [_request(machine, x, problems[x], split, order) for x, split in asked]
        for (problem, split), plan in zip(asked, solve(requests) if requests else (), strict=True):
            if isinstance(plan, UserError):
                errors[problem] = plan
            elif tiling := tiling_of(machine, problem, plan, split):
                found[problem] = min(found.get(problem, tiling), tiling, key=_rank)
    for problem in (x for x in problems if x not in found):
        raise errors.get(problem) or DoesNotFit(
            f"Layer {problems[problem]}: one tile's sums do not fit the accumulators. Enlarge them."
        )
    return found


def _rank(tiling: Tiling) -> tuple[float, float]:
    return Objective.EDP.rank(tiling.plan.cost.energy_pj, tiling.plan.cost.cycles)


def _splits(machine: Machine, problem: Problem) -> list[Split]:
    stream = problem.sizes[machine.dataflow.loops[2]]
    shares_stream = 1 < machine.arrays <= stream and machine.dataflow is not Dataflow.OUTPUT
    return [Split.COLUMNS, Split.STREAM] if shares_stream else [Split.COLUMNS]


def _free_order(machine: Machine, steps: Sizes) -> tuple[Ordered, ...]:
    """An array that folds streams the whole of a loop past each tile, as SCALE-Sim's does."""
    stream = machine.dataflow.loops[2]
    return (Ordered(stream),) if machine.folds and steps[stream] > 1 else ()


def _order_within_accumulators(machine: Machine, steps: Sizes) -> tuple[Ordered, ...]:
    stream = machine.dataflow.loops[2]
    room = max(1, machine.accumulator_words // (2 * machine.columns * machine.arrays))
    run = 1 if stream == "C" else ceil_div(steps[stream], ceil_div(steps[stream], room))
    return (*([Ordered(stream, run)] if run > 1 else []), *([Ordered("C")] if steps["C"] > 1 else []))


def _request(
    machine: Machine, problem: Problem, name: str, split: Split, order: Callable[[Machine, Sizes], tuple[Ordered, ...]]
) -> Request:
    """The array is always filled as far as the product allows, since the machine cuts blocks into whole tiles."""
    on_rows, on_columns, stream = machine.dataflow.loops
    sizes = problem.sizes
    arrays = (
        machine.arrays if split is Split.STREAM else min(machine.arrays, ceil_div(sizes[on_columns], machine.columns))
    )
    shared = stream if split is Split.STREAM else on_columns
    wide = arrays if split is Split.COLUMNS else 1
    unrolled = {
        on_rows: min(machine.rows, sizes[on_rows]),
        on_columns: min(machine.columns, ceil_div(sizes[on_columns], wide)),
    }
    sizes[on_columns] = max(sizes[on_columns], unrolled[on_columns] * wide)
    axes = {
        machine.row_axis.name: (on_rows, unrolled[on_rows]),
        machine.column_axis.name: (on_columns, unrolled[on_columns]),
    }
    if machine.array_axis:
        axes[machine.array_axis.name] = shared, arrays
    steps = {
        x: ceil_div(size, math.prod(units for loop, units in axes.values() if loop == x)) for x, size in sizes.items()
    }
    spatial = tuple((axis, (Unroll(loop, units, True),) if units > 1 else ()) for axis, (loop, units) in axes.items())
    layer = builders.matrix_product(name, batch=problem.groups, rows=sizes["M"], columns=sizes["K"], depth=sizes["C"])
    layer = replace(layer, bits=Precision(*(8 * size for size in problem.itemsizes), partial=32))  # type: ignore[misc]
    resident = [
        part for part, stays in zip("IO", (problem.input_resident, problem.output_resident), strict=True) if stays
    ]
    return Request(
        layer,
        _as_the_mapper_sees_it(machine, layer, problem.room, resident),
        constraints=Constraints(spatial, order(machine, steps)),
        residence=Residence(tuple((part, machine.input_buffer.name) for part in resident)),
    )


def _as_the_mapper_sees_it(machine: Machine, layer: Layer, room: int, resident: list[str]) -> Hardware:
    """Nothing bypasses a memory, and the buffer is the free room plus what the mapper will count for residents."""
    memories = []
    for memory in machine.hardware.memories:
        size_bits = memory.size_bits
        if memory is machine.input_buffer and machine.is_unified:
            total = 8 * room + sum(layer.elements(part) * layer.bits.of(part) for part in resident)
            size_bits = ceil_div(total, machine.hardware.instances(memory))
        memories.append(replace(memory, size_bits=size_bits, bypass=(), window="none"))
    axes = tuple(axis._replace(dataflow=None) for axis in machine.hardware.axes)
    return replace(machine.hardware, axes=axes, memories=tuple(memories))


def tiling_of(machine: Machine, problem: Problem, plan: Leaf, split: Split) -> Tiling | None:
    """The mapping keeps its loop order and its reuse. None if its partial sums overflow the accumulators."""
    loops, tiles, level_of = _nest(plan.mapping, problem.sizes)
    cuts = {x: {name: level_of[cut.loops] for name, cut in plan.mapping.cuts[x].items()} for x in "WIO"}
    stream = machine.dataflow.loops[2]
    run = next((level for level, loop in enumerate(loops) if loop != stream), len(loops))
    sums = max(_above_last(loops, "C", len(loops)), 0 if machine.accumulators else run)
    if sum_words(machine, tiles[sums]["M"], tiles[sums]["K"]) > machine.accumulator_words:
        return None
    weights = _reuse_level(loops, cuts["W"][machine.fifo.name], "M")
    inputs = _reuse_level(loops, cuts["I"][machine.input_buffer.name], "K")
    drained = cuts["O"][machine.accumulators.name] if machine.accumulators else -1
    whole = machine.is_unified and drained >= sums
    whole = whole and sum_words(machine, tiles[drained]["M"], tiles[drained]["K"]) <= machine.accumulator_words
    if whole:
        inputs, sums = cuts["I"][machine.input_buffer.name], drained
    input_bytes, output_bytes = _rooms(machine, problem, tiles[inputs], tiles[sums if whole else 0])
    # The machine streams all of a block past each tile in turn, so a block ends below a later loop of the stream.
    highest = next((level for level in range(run, len(loops)) if loops[level] == stream), len(loops))
    block = max(
        level
        for level in range(highest + 1)
        if not level
        or (
            _leaves_room(machine, problem, tiles[level])
            and (
                (whole and level <= min(inputs, sums))
                or _is_chunk(machine, problem, tiles[level], input_bytes, output_bytes)
            )
        )
    )
    levels = (block, max(block, inputs), max(block, weights), max(block, sums))
    return Tiling(plan, split, tuple(loops), tuple(tiles), levels, input_bytes, whole)


def _rooms(machine: Machine, problem: Problem, inputs: Sizes, outputs: Sizes) -> tuple[int, int]:
    """The bytes for passing inputs and for passing outputs: half each, unless one of these tiles needs more."""
    if not machine.is_unified:
        return machine.input_bytes, machine.buffer_bytes - machine.input_bytes
    if problem.input_resident or problem.output_resident:
        return (0, problem.room) if problem.input_resident else (problem.room, 0)
    least = inputs["M"] * inputs["C"] * problem.itemsizes[1]
    most = problem.room - outputs["M"] * outputs["K"] * problem.itemsizes[2]
    input_bytes = max(least, min(most, problem.room // 2))
    return input_bytes, problem.room - input_bytes


def sum_words(machine: Machine, rows: int, filters: int) -> int:
    """Where each column has accumulators of its own, a narrow tile still takes whole rows of them."""
    width = min(machine.hardware.instances(machine.accumulators), machine.columns) if machine.accumulators else 1
    return rows * ceil_div(filters, width) * width


def _nest(mapping: Mapping, sizes: Sizes) -> tuple[list[str], list[Sizes], list[int]]:
    """The loops split into doublings, the tile under each, and the level of each of the mapping's own cuts.

    Groups share no data, so their loop is left out here and runs outermost.
    """
    loops, tiles, level_of = list[str](), [{x: min(size, mapping.unrolled(x)) for x, size in sizes.items()}], [0]
    for loop, factor in mapping.temporal:
        if loop in sizes:
            target = min(sizes[loop], tiles[-1][loop] * factor)
            while tiles[-1][loop] < target:
                loops.append(loop)
                tiles.append(tiles[-1] | {loop: min(2 * tiles[-1][loop], target)})
        level_of.append(len(loops))
    return loops, tiles, level_of


def _above_last(loops: list[str], loop: str, cut: int) -> int:
    return max((level + 1 for level in range(cut) if loops[level] == loop), default=0)


def _reuse_level(loops: list[str], cut: int, irrelevant: str) -> int:
    """The lowest level at which an operand is fetched no more often than at its cut."""
    while cut < len(loops) and loops[cut] == irrelevant:
        cut += 1
    level = _above_last(loops, irrelevant, cut)
    while level and loops[level - 1] == irrelevant:
        level -= 1
    return level


def _leaves_room(machine: Machine, problem: Problem, tile: Sizes) -> bool:
    """Whether one instruction may do a tile and still let the FIFO and the activation unit work beside it."""
    weights, size = machine.fetched_elements(tile["C"], tile["K"]), problem.itemsizes[0]
    fifo = machine.size_bytes(machine.fifo)
    if not machine.weight_link.is_instant:
        fifo = min(fifo, machine.fetched_elements(machine.rows, machine.columns * machine.arrays) * size)
    return (
        max(tile["M"] * tile["C"], tile["M"] * tile["K"], weights) <= _BLOCK_ELEMENTS
        and weights * size <= fifo
        and 2 * sum_words(machine, tile["M"], tile["K"]) <= machine.accumulator_words
    )


def _is_chunk(machine: Machine, problem: Problem, tile: Sizes, input_bytes: int, output_bytes: int) -> bool:
    """Whether a tile's inputs and outputs are small enough to cross the host link while others are worked on."""
    for resident, link, loop, size, room in (
        (problem.input_resident, machine.link_in, "C", problem.itemsizes[1], input_bytes),
        (problem.output_resident, machine.link_out, "K", problem.itemsizes[2], output_bytes),
    ):
        chunk = max(problem.groups * problem.rows * problem.sizes[loop] * size // _CHUNKS, _SMALLEST_CHUNK_BYTES)
        if not resident and tile["M"] * tile[loop] * size > (room if link.is_instant else min(room // 2, chunk)):
            return False
    return True
