"""Going through the unrollings, and keeping those whose bound clears the bar."""

import math
from collections.abc import Sequence

from tilewright.search.mapper.floors import set_floors
from tilewright.search.mapper.jit import MIXER, kernel
from tilewright.search.mapper.ranking import beats, plain_rank
from tilewright.search.mapper.records import SEEN_SLOTS, Candidate, Rank, Search, Seen
from tilewright.search.mapper.rivalry import set_surpluses, surplus
from tilewright.search.space import admissible, temporal_size

# Each row is one way to fill an axis: a factor for every loop.
Options = Sequence[Sequence[int]]


@kernel
def unroll(search: Search, options: Options, axis: int) -> bool:
    """Put the axis's chosen option in place. False if the unrolling up to this axis is not admissible."""
    option = options[search.choice[axis]]
    for d in range(search.dim_count):
        search.unrolled[d][axis] = option[d]
    for d in range(search.dim_count):
        if (option[d] > 1 or axis == 0) and not admissible(search.dims[d].freedom, search.unrolled[d], axis + 1):
            return False
    return True


@kernel
def set_steps(search: Search, axes: int) -> float:
    """Size the loops for the unrolling on the first `axes` axes. Returns the steps of the whole layer."""
    steps = 1.0
    for d in range(search.dim_count):
        dim = search.dims[d]
        dim.starters = dim.systolic = 1
        for axis in range(axes):
            dim.starters *= search.unrolled[d][axis]
            dim.systolic *= search.unrolled[d][axis] if search.systolic_axes >> axis & 1 else 1
        dim.steps = -(-dim.freedom.extent // dim.starters)
        steps *= dim.steps
    search.base_cycles = steps
    for axis in range(axes):
        if search.fills_once and search.systolic_axes >> axis & 1:
            used = 1
            for d in range(search.dim_count):
                used *= search.unrolled[d][axis]
            search.base_cycles += used - 1
    return steps


@kernel
def set_lengths(search: Search) -> bool:
    """Pad the loops in `search.padding`. False if that is not one of the candidate's choices."""
    for d in range(search.dim_count):
        dim = search.dims[d]
        dim.length = temporal_size(dim.freedom, search.unrolled[d], search.axis_count, search.padding >> d & 1 == 1)
        if dim.length == 0:
            return False
    return True


@kernel
def survey(search: Search, options: Options, seen: list[Seen], kept: list[Candidate], greedy: bool) -> int:
    """Fill `kept` and return how many, or minus that less one if room or work ran out.

    A greedy survey keeps only candidates that beat the bounds of all before them.
    """
    search.surveys += 1
    bar = Rank(search.bar_primary, search.bar_secondary)
    count, axis = 0, 0
    search.choice[0] = -1
    while axis >= 0:
        if search.work < 0 and (count or not greedy):
            return -count - 1
        if axis == search.axis_count:
            if _is_new(search, seen):
                count, bar = _keep(search, kept, count, bar, greedy)
                if count == len(kept):
                    return -count - 1
            axis -= 1
            continue
        search.work -= 40
        search.choice[axis] += 1
        if search.choice[axis] == search.option_ends[axis + 1]:
            axis -= 1
        elif unroll(search, options, axis):
            cycles = set_steps(search, axis + 1) / search.spare_units[axis + 1]
            if beats(plain_rank(search, search.least_energy, max(cycles, search.least_cycles)), bar):
                axis += 1
                search.choice[axis] = search.option_ends[axis] - 1
    return count


@kernel
def _is_new(search: Search, seen: list[Seen]) -> bool:
    """False if the same loops were unrolled on interchangeable axes before, with no longer a fill."""
    key = 0
    for d in range(search.dim_count):
        for kind in range(search.axis_count):
            unrolled = 1
            for axis in range(kind, search.axis_count):
                unrolled *= search.unrolled[d][axis] if search.axis_kinds[axis] == kind else 1
            key = (key + unrolled) * MIXER
            key ^= key >> 29
    slot = seen[key * MIXER >> 40 & SEEN_SLOTS - 1]
    if slot.tag == key + search.surveys and slot.fill <= search.base_cycles:
        return False
    slot.tag, slot.fill = key + search.surveys, search.base_cycles
    return True


@kernel
def _keep(search: Search, kept: list[Candidate], count: int, bar: Rank, greedy: bool) -> tuple[int, Rank]:
    """Keep the current unrolling with each of its paddings whose bound beats `bar`."""
    search.work -= 1500
    if not set_floors(search) or not beats(plain_rank(search, search.floor_energy, search.floor_cycles), bar):
        return count, bar
    floor_cycles = search.floor_cycles
    search.padding = search.awkward
    while count < len(kept):
        if set_lengths(search):
            search.work -= 3000
            search.floor_cycles = floor_cycles
            set_surpluses(search)
            energy = search.floor_energy + surplus(search, -1)
            bound = plain_rank(search, energy, search.floor_cycles)
            if energy < math.inf and beats(bound, bar):
                candidate = kept[count]
                candidate.primary, candidate.secondary, candidate.padding = (
                    bound.primary,
                    bound.secondary,
                    search.padding,
                )
                for axis in range(search.axis_count):
                    candidate.choice[axis] = search.choice[axis]
                count, bar = count + 1, bound if greedy else bar
        if search.padding == 0:
            break
        search.padding = search.padding - 1 & search.awkward
    return count, bar
