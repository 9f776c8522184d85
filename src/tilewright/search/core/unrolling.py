"""What the unrolling in `search.unrolled` leaves to the temporal loops."""

from tilewright.cost.arithmetic import mac_energy_pj, step_cycles
from tilewright.cost.boundary import round_up
from tilewright.search.compiler.jit import kernel
from tilewright.search.records.search import Search
from tilewright.search.space import COARSE, temporal_size


@kernel
def set_steps(search: Search) -> None:
    steps = 1.0
    for d in range(search.dim_count):
        dim = search.dims[d]
        dim.starters = dim.systolic = 1
        for axis in range(search.axis_count):
            dim.starters *= search.unrolled[d][axis]
            dim.systolic *= search.unrolled[d][axis] if search.systolic_axes >> axis & 1 else 1
        dim.steps = -(-dim.freedom.extent // dim.starters)
        steps *= dim.steps
    if search.arithmetic.varies:
        search.step_cycles = step_cycles(search, search.arithmetic)
        search.floors.fixed_energy = search.floors.side_energy + mac_energy_pj(search, search.arithmetic)
    search.candidate.steps = round_up(steps * search.step_cycles)
    search.candidate.fill = search.candidate.startup + systolic_fill(search)


@kernel
def systolic_fill(search: Search) -> int:
    """The cycles of fill and drain that are paid once."""
    fill = 0
    for axis in range(search.axis_count if search.candidate.fills_once else 0):
        if search.systolic_axes >> axis & 1:
            used = 1
            for d in range(search.dim_count):
                used *= search.unrolled[d][axis]
            fill += used - 1
    return fill


@kernel
def set_lengths(search: Search, any_size: bool) -> bool:
    """Settle which tile sizes each loop has. False if the pinned order does not go with the unrolling."""
    for d in range(search.dim_count):
        dim = search.dims[d]
        dim.length = dim.steps
        if dim.freedom.ordered > 1:
            dim.length = temporal_size(dim.freedom, search.unrolled[d], search.axis_count)
        if dim.length == 0:
            return False
        has_ragged_sizes = dim.steps == 3 or dim.steps > 4
        dim.extra = (COARSE if any_size else search.space.extras[d]) if has_ragged_sizes else 1
    return True
