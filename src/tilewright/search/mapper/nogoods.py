"""Nogoods: frames that led nowhere, and why.

Many ways to place the outer cuts cost nearly the same, and all of them fail on the same inner cuts. A finished frame
is remembered with only the ports and memories that played a part in its failure, so that it rules out the others.
"""

import math

from tilewright.search.compiler.jit import kernel
from tilewright.search.core.lattice import within
from tilewright.search.core.objective import ENERGY, LATENCY, WEIGHTED
from tilewright.search.records.pools import MAX_NOGOODS, NOGOOD_SUMS, Nogood, Pools
from tilewright.search.records.progress import Frame
from tilewright.search.records.search import Search

LOOK_BACK = 64
CLEAR_MARGIN = 1e-9  # of the incumbent: well beyond a tie


@kernel
def port_bit(port: int) -> int:
    """Ports may share a bit, which only makes a nogood rule out less."""
    return 1 << (port & 31)


@kernel
def remember(search: Search, pools: Pools, frame: Frame) -> None:
    state, entry = search.states[frame.state], pools.entries[frame.entry]
    nogood = pools.nogoods[search.sweep.nogood_count % MAX_NOGOODS]
    nogood.earlier, nogood.earlier_here = state.last_nogood, entry.last_nogood
    state.last_nogood = entry.last_nogood = search.sweep.nogood_count
    search.sweep.nogood_count += 1
    nogood.packed, nogood.ports, nogood.memories = frame.packed, frame.blamed_ports, frame.blamed_memories
    nogood.energy, nogood.time, nogood.felt = frame.energy, frame.time, frame.felt
    count = 0
    for memory in range(search.memories.count):
        if frame.blamed_memories >> memory & 1 and frame.used[memory]:
            count = _note(nogood, count, memory, frame.used[memory])
    nogood.memory_count = count
    for port in range(search.ports.count):
        if frame.blamed_ports & port_bit(port) and frame.busy[port]:
            count = _note(nogood, count, port, frame.busy[port])
    nogood.count = count


@kernel
def _note(nogood: Nogood, count: int, which: int, value: float) -> int:
    if count == NOGOOD_SUMS:
        nogood.energy = math.inf  # too much to remember
        return count
    nogood.which[count], nogood.sums[count] = which, value
    return count + 1


@kernel
def is_ruled_out(search: Search, pools: Pools, frame: Frame) -> bool:
    """Whether a nogood to its state, at a point no lower, shows that the frame leads nowhere. It takes on the blame."""
    for same_point in (True, False):
        number = pools.entries[frame.entry].last_nogood if same_point else search.states[frame.state].last_nogood
        for _ in range(LOOK_BACK):
            if number < max(0, search.sweep.nogood_count - MAX_NOGOODS):
                break
            nogood = pools.nogoods[number % MAX_NOGOODS]
            search.budget.work -= 10
            if within(frame.packed, nogood.packed) and _rules_out(search, nogood, frame):
                frame.blamed_ports, frame.blamed_memories = nogood.ports, nogood.memories
                return True
            number = nogood.earlier_here if same_point else nogood.earlier
    return False


@kernel
def _rules_out(search: Search, nogood: Nogood, frame: Frame) -> bool:
    for k in range(nogood.memory_count):
        if frame.used[nogood.which[k]] < nogood.sums[k]:
            return False
    relief = max(0.0, nogood.time.steady - frame.time.steady)
    for k in range(nogood.memory_count, nogood.count):
        relief = max(relief, nogood.sums[k] * (1 - 1e-14) - frame.busy[nogood.which[k]])
    waits = min(frame.time.via_weights - nogood.time.via_weights, frame.time.via_inputs - nogood.time.via_inputs)
    energy, cycles = (
        frame.energy - nogood.energy * (1 - 1e-14),
        min(waits - math.ceil(relief), frame.felt - nogood.felt),
    )
    return nogood.energy < math.inf and _is_no_gain(search, energy, cycles)


@kernel
def _is_no_gain(search: Search, energy: float, cycles: float) -> bool:
    """Whether this much more energy, and at least this many more cycles, improve no mapping near the incumbent."""
    incumbent = search.incumbent.primary
    margin = incumbent * CLEAR_MARGIN
    if (energy >= 0 and cycles >= 0) or incumbent == math.inf:  # without an incumbent, only room can have failed
        return True
    if search.goal.objective == ENERGY or search.goal.objective == LATENCY:
        return (energy if search.goal.objective == ENERGY else cycles) > margin
    if search.goal.objective == WEIGHTED:
        return energy + search.goal.cycle_pj * cycles > margin
    # Under the incumbent, a mapping's cycles for each picojoule lie between these two cases.
    leanest, fastest = max(search.sweep.least_energy, 1e-300), search.floors.cycles + search.candidate.fill
    if energy < 0:
        return cycles * leanest + energy * incumbent / leanest > margin
    return energy * fastest + cycles * incumbent / fastest > margin
