"""Going through the unrollings, and keeping those whose bound beats the incumbent."""

from collections.abc import Sequence

from tilewright.cost.arithmetic import mac_energy_pj, step_cycles
from tilewright.cost.boundary import round_up
from tilewright.search.bounds.contenders import set_surpluses, surplus
from tilewright.search.bounds.floors import set_floors
from tilewright.search.compiler.jit import MIXER, kernel
from tilewright.search.core.objective import beats, plain_rank
from tilewright.search.records.bounds import Rank
from tilewright.search.records.pools import Candidate, Seen
from tilewright.search.records.search import Search
from tilewright.search.space import admissible, temporal_size

# Each row is one way to fill an axis: a factor for every loop.
Options = Sequence[Sequence[int]]


@kernel
def unroll(search: Search, option: Sequence[int], axis: int) -> bool:
    """Put an option on an axis. False if the unrolling up to this axis is not admissible."""
    for d in range(search.dim_count):
        search.unrolled[d][axis] = option[d]
    for d in range(search.dim_count):
        if option[d] > 1 and not admissible(search.dims[d].freedom, search.unrolled[d], axis + 1):
            return False
    return True


@kernel
def set_steps(search: Search, axes: int) -> float:
    """Size the loops for the unrolling on the first `axes` axes. Returns the cycles of the layer's steps."""
    steps = 1.0
    for d in range(search.dim_count):
        dim = search.dims[d]
        dim.starters = dim.systolic = 1
        for axis in range(axes):
            dim.starters *= search.unrolled[d][axis]
            dim.systolic *= search.unrolled[d][axis] if search.systolic_axes >> axis & 1 else 1
        dim.steps = -(-dim.freedom.extent // dim.starters)
        steps *= dim.steps
    if search.arithmetic.varies:
        _set_arithmetic(search, axes == search.axis_count)
    steps *= search.step_cycles
    search.candidate.steps = max(round_up(steps), search.candidate.vector_cycles)
    search.candidate.fill = search.candidate.startup
    for axis in range(axes):
        if search.candidate.fills_once and search.systolic_axes >> axis & 1:
            used = 1
            for d in range(search.dim_count):
                used *= search.unrolled[d][axis]
            search.candidate.fill += used - 1
    return steps


@kernel
def _set_arithmetic(search: Search, complete: bool) -> None:
    arithmetic = search.arithmetic
    search.step_cycles = step_cycles(search, arithmetic) if complete else arithmetic.least_step_cycles
    search.floors.fixed_energy = search.floors.side_energy + (
        mac_energy_pj(search, arithmetic) if complete else arithmetic.least_energy_pj
    )


@kernel
def set_lengths(search: Search) -> bool:
    """Pad the loops in `search.candidate.padding`. False if that is not one of the candidate's choices."""
    for d in range(search.dim_count):
        dim = search.dims[d]
        dim.length = temporal_size(
            dim.freedom, search.unrolled[d], search.axis_count, search.candidate.padding >> d & 1 == 1
        )
        if dim.length == 0:
            return False
    return True


@kernel
def survey(search: Search, options: Options, seen: list[Seen], kept: list[Candidate], greedy: bool) -> int:
    """Go on from the cursor until work or room runs out, and return how many were kept. `depth` ends at -1.

    A greedy survey keeps only candidates that beat the bounds of all before them.
    """
    incumbent = Rank(search.incumbent.primary, search.incumbent.secondary)
    count, axis = 0, search.survey.depth
    for earlier in range(axis):
        unroll(search, options[search.survey.cursor[earlier]], earlier)
    set_steps(search, axis)
    while axis >= 0 and count < len(kept) // 2 and (search.budget.work > 0 or (greedy and count == 0)):
        if axis == search.axis_count:
            count, incumbent = _keep(search, kept, count, incumbent, greedy)
            axis -= 1
            continue
        search.budget.work -= 30
        search.survey.cursor[axis] += 1
        if search.survey.cursor[axis] == search.space.option_ends[axis + 1]:
            axis -= 1
        elif _is_worth_a_look(search, options[search.survey.cursor[axis]], axis, incumbent) and _is_new(
            search, seen, axis
        ):
            axis += 1
            search.survey.cursor[axis] = search.space.option_ends[axis] - 1
    search.survey.depth = axis
    return count


@kernel
def _is_worth_a_look(search: Search, option: Sequence[int], axis: int, incumbent: Rank) -> bool:
    """Whether the option is the first of its mirror pair, fits, is admissible, and leaves enough units."""
    difference = 0
    for d in range(search.dim_count if search.survey.mirrored[axis] else 0):
        difference = difference or option[d] - option[search.dims[d].mirror]
    search.survey.mirrored[axis + 1] = search.survey.mirrored[axis] and difference == 0
    if difference < 0 or not _may_fit(search, option, axis) or not unroll(search, option, axis):
        return False
    cycles = set_steps(search, axis + 1) / search.space.spare_units[axis + 1]
    return beats(plain_rank(search, search.floors.least_energy, max(cycles, search.floors.least_cycles)), incumbent)


@kernel
def _may_fit(search: Search, option: Sequence[int], axis: int) -> bool:
    """Whether each memory can hold one step of the unrolling up to this axis. Later axes only add to that."""
    for x in range(3):
        operand, grown = search.operands[x], 1
        for d in range(search.dim_count):
            dim = search.dims[d]
            grown *= option[d] if operand.spanning >> d & 1 and dim.held_extent == dim.freedom.extent else 1
        for number in range(1, operand.home):
            level = operand.levels[number]
            level.one_step[axis + 1] = level.one_step[axis] * (
                grown if search.sides[level.side].axes >> axis & 1 else 1
            )
            if level.one_step[axis + 1] > search.memories.capacity[level.memory]:
                return False
    return True


@kernel
def _is_new(search: Search, seen: list[Seen], last: int) -> bool:
    """False if the same loops were spread otherwise over interchangeable axes before, with no longer a fill."""
    if search.space.kind_starts[last] == last:
        return True
    key = last * MIXER  # mixed on its own, or one more axis would look like one more unit
    for d in range(search.dim_count):
        unrolled = largest = 1
        for axis in range(last, -1, -1):
            unrolled, largest = unrolled * search.unrolled[d][axis], max(largest, search.unrolled[d][axis])
            if search.space.kind_starts[axis] == axis:
                key, unrolled = _mix(key, unrolled), 1
        if last + 1 < search.axis_count and not search.dims[d].freedom.spreads_evenly:
            key = _mix(key, largest)  # it decides which factors on the later axes still save a step
    slot = seen[key >> 40 & len(seen) - 1]
    if slot.key == key and slot.fill <= search.candidate.fill:
        return False
    slot.key, slot.fill = key, search.candidate.fill
    return True


@kernel
def _mix(key: int, value: int) -> int:
    return ((key ^ key >> 29) + value) * MIXER


@kernel
def _keep(search: Search, kept: list[Candidate], count: int, incumbent: Rank, greedy: bool) -> tuple[int, Rank]:
    """Keep the current unrolling with each of its paddings whose bound beats `incumbent`."""
    if not set_floors(search, incumbent):
        return count, incumbent
    floor_cycles = search.floors.cycles
    search.candidate.padding = search.space.awkward
    while count < len(kept):
        search.floors.cycles = floor_cycles
        if set_lengths(search) and set_surpluses(search, incumbent):
            bound = plain_rank(search, search.floors.energy + surplus(search, -1), search.floors.cycles)
            candidate = kept[count]
            candidate.primary, candidate.secondary, candidate.padding = (
                bound.primary,
                bound.secondary,
                search.candidate.padding,
            )
            for axis in range(search.axis_count):
                candidate.choice[axis] = search.survey.cursor[axis]
            count, incumbent = count + 1, bound if greedy else incumbent
        if search.candidate.padding == 0:
            break
        search.candidate.padding = search.candidate.padding - 1 & search.space.awkward
    return count, incumbent
