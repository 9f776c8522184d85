"""What the search through chains has learnt: frames that led nowhere, and why.

Many ways to place the outer cuts cost nearly the same, and all of them fail on the same inner cuts. A finished frame
is remembered with only the ports and memories that played a part in its failure, so that it rules out the others.
"""

import math

from tilewright.search.mapper.jit import kernel
from tilewright.search.mapper.lattice import within
from tilewright.search.mapper.pools import MAX_VISITS, VISIT_SUMS, Pools, Visit
from tilewright.search.mapper.ranking import ENERGY, LATENCY, WEIGHTED
from tilewright.search.mapper.records import Frame, Search

LOOK_BACK = 64
CLEAR_MARGIN = 1e-9  # of the bar: well beyond a tie


@kernel
def port_bit(port: int) -> int:
    """Ports may share a bit, which only makes a visit rule out less."""
    return 1 << (port & 31)


@kernel
def remember(search: Search, pools: Pools, frame: Frame) -> None:
    state, entry = search.states[frame.state], pools.entries[frame.entry]
    visit = pools.visits[search.visit_count % MAX_VISITS]
    visit.earlier, visit.earlier_here = state.last_visit, entry.last_visit
    state.last_visit = entry.last_visit = search.visit_count
    search.visit_count += 1
    visit.packed, visit.ports, visit.memories = frame.packed, frame.blamed_ports, frame.blamed_memories
    visit.energy, visit.exposed, visit.peak, visit.overlap = frame.energy, frame.exposed, frame.peak, frame.overlap
    count = 0
    for memory in range(search.memory_count):
        if frame.blamed_memories >> memory & 1 and frame.used[memory]:
            count = _note(visit, count, memory, frame.used[memory])
    visit.memory_count = count
    for port in range(search.port_count):
        if frame.blamed_ports & port_bit(port) and frame.busy[port]:
            count = _note(visit, count, port, frame.busy[port])
    visit.count = count


@kernel
def _note(visit: Visit, count: int, which: int, value: float) -> int:
    if count == VISIT_SUMS:
        visit.energy = math.inf  # too much to remember
        return count
    visit.which[count], visit.sums[count] = which, value
    return count + 1


@kernel
def is_outdone(search: Search, pools: Pools, frame: Frame) -> bool:
    """Whether a visit to its state, at a point no lower, shows that the frame leads nowhere. It takes on the blame."""
    for same_point in (True, False):
        number = pools.entries[frame.entry].last_visit if same_point else search.states[frame.state].last_visit
        for _ in range(LOOK_BACK):
            if number < max(0, search.visit_count - MAX_VISITS):
                break
            visit = pools.visits[number % MAX_VISITS]
            search.work -= 6
            if within(search, frame.packed, visit.packed) and _outdoes(search, visit, frame):
                frame.blamed_ports, frame.blamed_memories = visit.ports, visit.memories
                return True
            number = visit.earlier_here if same_point else visit.earlier
    return False


@kernel
def _outdoes(search: Search, visit: Visit, frame: Frame) -> bool:
    for k in range(visit.memory_count):
        if frame.used[visit.which[k]] < visit.sums[k]:
            return False
    relief = max(0.0, visit.peak - frame.peak, frame.overlap - visit.overlap)
    for k in range(visit.memory_count, visit.count):
        relief = max(relief, visit.sums[k] * (1 - 1e-14) - frame.busy[visit.which[k]])
    energy, cycles = frame.energy - visit.energy * (1 - 1e-14), frame.exposed - visit.exposed - math.ceil(relief)
    return visit.energy < math.inf and _is_no_gain(search, energy, cycles)


@kernel
def _is_no_gain(search: Search, energy: float, cycles: float) -> bool:
    """Whether this much more energy, and at least this many more cycles, improve no mapping that is near the bar."""
    bar = search.bar_primary
    if (energy >= 0 and cycles >= 0) or bar == math.inf:  # without a bar, only room can have failed
        return True
    if search.objective == ENERGY or search.objective == LATENCY:
        return (energy if search.objective == ENERGY else cycles) > bar * CLEAR_MARGIN
    if search.objective == WEIGHTED:
        return energy + search.cycle_pj * cycles > bar * CLEAR_MARGIN
    # Under the bar, a mapping's cycles for each picojoule lie between these two cases.
    leanest, fastest = max(search.least_swept_energy, 1e-300), search.floor_cycles + search.fill
    if energy < 0:
        return cycles * leanest + energy * bar / leanest > bar * CLEAR_MARGIN
    return energy * fastest + cycles * bar / fastest > bar * CLEAR_MARGIN
