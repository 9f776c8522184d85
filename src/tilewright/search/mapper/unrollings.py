"""The survey: going through the unrollings, and keeping those whose bound beats the incumbent.

Axes between which a loop can move at no change in traffic are a *family*. The survey gives each loop a factor in each
family, one *slot* after another, and only then asks how the factors can be arranged on the axes. Its bounds hold for
tiles of any size.
"""

import math

from tilewright.search.bounds.contenders import set_surpluses, surplus
from tilewright.search.bounds.floors import partial_rank, set_floors
from tilewright.search.compiler.jit import kernel
from tilewright.search.core.objective import beats, plain_rank
from tilewright.search.core.unrolling import set_lengths, set_steps
from tilewright.search.mapper.arrangements import arrange, load, load_slots
from tilewright.search.records.bounds import Rank
from tilewright.search.records.pools import PRIMARY, SECONDARY, Candidates
from tilewright.search.records.progress import Slot
from tilewright.search.records.search import Search
from tilewright.search.space import admissible, least_factor

WORTH_A_BOUND = 6  # with fewer units to spare, the unrollings that follow are bounded as quickly one by one


@kernel
def survey(search: Search, kept: Candidates, greedy: bool) -> int:
    """Go on from the cursor until work or room runs out, and return how many were kept. `depth` ends at -1.

    A greedy survey keeps only candidates that beat the bounds of all before them.
    """
    cutoff = Rank(search.incumbent.primary, search.incumbent.secondary)
    count, depth, slots = 0, search.survey.depth, search.survey.slots
    while depth >= 0 and count < len(kept) // 2 and search.budget.work > 0:
        if depth == search.survey.slot_count:
            count, cutoff = _keep(search, kept, count, cutoff, greedy)
            depth -= 1
        elif not _next_factor(search, slots[depth]):
            depth -= 1
        elif _is_worth_a_look(search, slots[depth], slots[depth + 1], cutoff):
            depth += 1
    search.survey.depth = depth
    return count


@kernel
def _next_factor(search: Search, slot: Slot) -> bool:
    """Go down to the next factor that is the least for its number of steps. A factor of 0 is the start and the end."""
    search.budget.work -= 40
    if slot.pinned:
        slot.factor = slot.most - slot.factor
    else:
        most = slot.factor - 1 if slot.factor else min(slot.most, slot.free[slot.axis], _most_that_fits(search, slot))
        slot.factor = least_factor(slot.left, most) if most > 0 else 0
    search.survey.factors[slot.dim][slot.axis] = max(slot.factor, 1)
    return slot.factor > 0


@kernel
def _most_that_fits(search: Search, slot: Slot) -> int:
    """The largest factor of which every memory can hold one step. Later slots only add to that."""
    most = slot.most
    for k in range(search.space.narrow_count):
        narrow = search.space.narrow[k]
        if narrow.loops >> slot.dim & 1 and narrow.axes >> slot.axis & 1:
            elements = narrow.elements
            for other in range(search.survey.slot_count):
                taken = search.survey.slots[other]
                if narrow.loops >> taken.dim & 1 and narrow.axes >> taken.axis & 1:
                    elements //= max(taken.factor, 1)
            most = min(most, elements)
    return most


@kernel
def _is_worth_a_look(search: Search, slot: Slot, following: Slot, cutoff: Rank) -> bool:
    """Whether the factor leaves enough units, is the first of its mirror pair, is admissible and may win."""
    left, units = -(-slot.left // slot.factor), 1.0
    for axis in range(search.axis_count):
        following.free[axis] = (
            slot.free[axis] // slot.factor if axis == slot.axis and not slot.pinned else slot.free[axis]
        )
        units *= following.free[axis]
    steps = slot.steps * left * slot.later_iterations / (min(units * slot.later_pins, slot.later_units))
    cycles = max(steps * search.arithmetic.least_step_cycles, search.floors.least_cycles)
    search.candidate.fill = search.candidate.startup
    if not beats(plain_rank(search, search.floors.least_energy, cycles * (1 - 1e-13)), cutoff):
        return False
    following.mirrored = slot.mirrored
    if not slot.is_last:
        following.left, following.steps = left, slot.steps
        return True
    dim, factors = search.dims[slot.dim], search.survey.factors[slot.dim]
    following.left, following.steps = search.dims[following.dim].freedom.extent, slot.steps * left
    difference = 0
    for axis in range(search.axis_count if slot.mirrored and dim.mirror < slot.dim else 0):
        difference = difference or factors[axis] - search.survey.factors[dim.mirror][axis]
    following.mirrored &= difference == 0
    if difference > 0 or not admissible(dim.freedom, factors, search.axis_count):
        return False
    if min(units, slot.later_units) < WORTH_A_BOUND or cutoff.primary == math.inf:
        return True
    _load_without_fill(search)
    return beats(partial_rank(search, slot.later_loops, units * slot.later_pins, cycles), cutoff)


@kernel
def _load_without_fill(search: Search) -> None:
    load_slots(search)
    set_steps(search)
    if search.space.fill_differs:
        search.candidate.fill = search.candidate.startup


@kernel
def _may_win(search: Search, cutoff: Rank) -> bool:
    return set_lengths(search, True) and set_floors(search, cutoff) and set_surpluses(search, cutoff)


@kernel
def _keep(search: Search, kept: Candidates, count: int, cutoff: Rank, greedy: bool) -> tuple[int, Rank]:
    """Keep those arrangements of the slots' factors whose bounds beat the cutoff. Bounding is the quicker test."""
    _load_without_fill(search)
    if not _may_win(search, cutoff):
        return count, cutoff
    for row in range(count, arrange(search, kept, count)):
        load(search, kept[row])
        set_steps(search)
        if not search.survey.rounds_up or _may_win(search, cutoff):
            bound = plain_rank(search, search.floors.energy + surplus(search, -1), search.floors.cycles)
            for column in range(len(kept[row])):
                kept[count][column] = kept[row][column]
            kept[count][PRIMARY], kept[count][SECONDARY] = bound
            count, cutoff = count + 1, bound if greedy and beats(bound, cutoff) else cutoff
    return count, cutoff
