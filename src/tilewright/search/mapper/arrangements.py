"""Spreading the loops' factors over the axes of their families.

On axes of 12 and 14, K 26 and C 6 become K 2 C 6 and K 13. K 17 has no arrangement of its own, so it is rounded up to
18, if that takes as many steps. Nothing is rounded up where the factors can be arranged as they are.
"""

from collections.abc import Sequence

from tilewright.search.compiler.jit import kernel
from tilewright.search.core.unrolling import systolic_fill
from tilewright.search.records.pools import FACTORS, SECONDARY, Candidates
from tilewright.search.records.progress import Cell
from tilewright.search.records.search import Search
from tilewright.search.space import admissible, least_factor


@kernel
def load(search: Search, row: Sequence[float]) -> None:
    """Make a candidate's unrolling the nest's."""
    for d in range(search.dim_count):
        for axis in range(search.axis_count):
            search.unrolled[d][axis] = int(row[FACTORS + d * search.axis_count + axis])


@kernel
def load_slots(search: Search) -> None:
    """Put each slot's factor on its family's first axis, which gives the traffic of any arrangement."""
    for d in range(search.dim_count):
        for axis in range(search.axis_count):
            search.unrolled[d][axis] = search.survey.factors[d][axis]


@kernel
def arrange(search: Search, rows: Candidates, first: int) -> int:
    """Write the arrangements that no other outdoes into the rows from `first`, and return where they end."""
    count, end = _list_cells(search), first
    search.survey.rounds_up = False
    if count == 0:
        return _add(search, rows, first, end)
    cells = search.survey.cells
    for rounds_up in range(2):
        depth = 0 if end == first else -1
        search.survey.rounds_up = rounds_up == 1 and end == first
        while depth >= 0:
            if depth == count:
                end, depth = _add(search, rows, first, end), depth - 1
                if not rounds_up and not search.space.fill_differs:
                    break
            elif not _next_factor(search, cells[depth]):
                depth -= 1
            elif _may_follow(search, cells[depth], cells[depth + 1], rounds_up):
                depth += 1
    return end


@kernel
def _list_cells(search: Search) -> int:
    """A cell for each axis of each slot that has a choice, the last first. The others' factors are placed."""
    survey, count = search.survey, 0
    for axis in range(search.axis_count):
        survey.free[axis] = search.space.units[axis]
    load_slots(search)
    for number in range(survey.slot_count - 1, -1, -1):
        slot = survey.slots[number]
        for axis in range(slot.axis, slot.end_axis if slot.factor > 1 and slot.end_axis > slot.axis + 1 else 0):
            cell = survey.cells[count]
            cell.dim, cell.axis, cell.end_axis, cell.need, cell.factor = slot.dim, axis, slot.end_axis, slot.factor, 0
            cell.first_axis = slot.axis
            count += 1
    survey.cells[count].dim = -1
    for number in range(count):
        cell = survey.cells[number]
        cell.rest = 1.0
        for later in range(number + 1, count):
            cell.rest *= survey.cells[later].need if survey.cells[later].axis == cell.first_axis else 1
    search.budget.work -= 60
    return count


@kernel
def _next_factor(search: Search, cell: Cell) -> bool:
    """As for a slot. The family's last axis takes all that is left."""
    free = search.survey.free
    search.budget.work -= 25
    if cell.factor == 0:
        cell.free = free[cell.axis]
    most = cell.factor - 1 if cell.factor else min(cell.free, search.space.limits[cell.dim][cell.axis])
    later = 1.0
    for axis in range(cell.axis + 1, cell.end_axis):
        later *= min(free[axis], search.space.limits[cell.dim][axis])
    cell.factor = least_factor(cell.need, most) if most * later >= cell.need else 0
    search.unrolled[cell.dim][cell.axis] = max(cell.factor, 1)
    free[cell.axis] = cell.free // max(cell.factor, 1)
    return cell.factor > 0


@kernel
def _may_follow(search: Search, cell: Cell, following: Cell, rounds_up: int) -> bool:
    if cell.axis + 1 < cell.end_axis:
        following.need = -(-cell.need // cell.factor)
        return rounds_up == 1 or following.need * cell.factor == cell.need
    units = 1.0
    for axis in range(cell.first_axis, cell.end_axis):
        units *= search.survey.free[axis]
    if units < cell.rest:
        return False
    freedom, factors = search.dims[cell.dim].freedom, search.unrolled[cell.dim]
    if following.dim == cell.dim or not (rounds_up or freedom.spreads_evenly):
        return True
    asked = given = 1
    for axis in range(search.axis_count):
        asked, given = asked * search.survey.factors[cell.dim][axis], given * factors[axis]
    same_steps = (freedom.extent - 1) // asked == (freedom.extent - 1) // given
    return same_steps and admissible(freedom, factors, search.axis_count)


@kernel
def _add(search: Search, rows: Candidates, first: int, end: int) -> int:
    """Add the nest's unrolling unless one of the rows outdoes it, and drop those that it outdoes."""
    if end == len(rows):
        return end
    new = rows[end]
    new[SECONDARY] = systolic_fill(search)
    for d in range(search.dim_count):
        for axis in range(search.axis_count):
            new[FACTORS + d * search.axis_count + axis] = search.unrolled[d][axis]
    for row in range(first, end):
        if _outdoes(search, rows[row], new):
            return end
    kept = first
    for row in range(first, end + 1):
        if row == end or not _outdoes(search, new, rows[row]):
            for column in range(len(new) if kept < row else 0):
                rows[kept][column] = rows[row][column]
            kept += 1
    return kept


@kernel
def _outdoes(search: Search, one: Sequence[float], other: Sequence[float]) -> bool:
    """Whether it has no longer a fill, and in no slot a larger factor."""
    search.budget.work -= 30
    for number in range(search.survey.slot_count):
        slot, ours, theirs = search.survey.slots[number], 1.0, 1.0
        start = FACTORS + slot.dim * search.axis_count
        for column in range(start + slot.axis, start + slot.end_axis):
            ours, theirs = ours * one[column], theirs * other[column]
        if ours > theirs:
            return False
    return one[SECONDARY] <= other[SECONDARY]
