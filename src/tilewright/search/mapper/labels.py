"""Labels: what the ways to an entry cost for the room that they take in shared memories.

An entry's lanes forget that room, so each operand in turn may have nearly all of a memory, and the bounds on deep
hierarchies are a tenth too low. A hard search therefore keeps a few labels beside the lanes. Each is the least of
several ways by every measure, so merging two labels only ever weakens a bound.
"""

import math

from tilewright.search.bounds.cost_to_go import with_waits
from tilewright.search.compiler.jit import kernel
from tilewright.search.core.capacity import footprint
from tilewright.search.core.objective import beats_incumbent, loaded, lower, rank, store, with_cut
from tilewright.search.records.limits import MAX_LABELS, MAX_TRACKED
from tilewright.search.records.pools import Entry, Label, Pools, PricedCut
from tilewright.search.records.progress import Frame, Lanes, State
from tilewright.search.records.search import Search

UNREACHED = Lanes(math.inf, math.inf, math.inf, math.inf, math.inf, math.inf, math.inf)
ALIKE_ROOM = 0.04  # of a memory
ALIKE_COST = 0.001


@kernel
def start_labels(search: Search, pools: Pools, lanes: Lanes) -> None:
    """The pool begins with room for each state's labels at the current point, and one spare."""
    search.sweep.label_count = search.state_count * MAX_LABELS + 1
    for s in range(search.state_count):
        state = search.states[s]
        state.label_count = state.later_memories = 0
        for x in range(3):
            for number in range(state.levels[x], search.operands[x].home):
                state.later_memories |= 1 << search.operands[x].levels[number].memory
    search.sweep.scale = max(search.floors.energy + search.goal.exchange * search.floors.cycles, 1e-300)
    first = pools.labels[0]
    store(first.lanes, lanes)
    for k in range(MAX_TRACKED):
        first.used[k] = 0.0
    search.states[0].label_count = 1


@kernel
def inherit_labels(search: Search, pools: Pools, entry: Entry) -> None:
    for number in range(entry.first_label, entry.end_label):
        _add(search, pools, entry.state, pools.labels[number])


@kernel
def keep_fitting_labels(search: Search, pools: Pools, s: int, count: int) -> int:
    """Copy those that leave room for the state's next cuts to the pool's end, and return how many there are."""
    state, kept = search.states[s], 0
    store(state.lanes, UNREACHED)
    for number in range(s * MAX_LABELS, s * MAX_LABELS + count):
        label = pools.labels[number]
        if _leaves_room(search, label, -1, 0.0):
            lower(state.lanes, loaded(label.lanes))
            _copy(pools.labels[search.sweep.label_count + kept], label)
            kept += 1
    return kept


@kernel
def extend_labels(search: Search, pools: Pools, entry: Entry, cut: PricedCut, target: int, arrives: bool) -> Lanes:
    """The least lanes after a cut, over the labels and buffers that fit. If it `arrives` now, the target gets them."""
    edge, after = search.edges[cut.edge], search.states[target]
    memory = search.operands[edge.operand].levels[edge.source].memory
    new, least = pools.labels[search.state_count * MAX_LABELS], search.sweep.least
    is_jump = arrives and cut.run > 1  # the current point is then its end, and nothing is measured there yet
    store(least, UNREACHED)
    for buffered in range(2):
        room = footprint(search, cut, search.states[entry.state], buffered == 1)
        is_of_use = cut.buffered[buffered].exposed < (cut.buffered[0].exposed if buffered else math.inf)
        for number in range(entry.first_label, entry.end_label if is_of_use else 0):
            label = pools.labels[number]
            search.budget.work -= 25
            if is_jump or _leaves_room(search, label, edge.operand, room):
                lanes = with_cut(search, loaded(label.lanes), cut, buffered)
                if beats_incumbent(
                    search, rank(search, lanes if is_jump else with_waits(search, after, lanes), after.remaining)
                ):
                    lower(least, lanes)
                    if arrives and not after.done:
                        store(new.lanes, lanes)
                        _take_room(search, new, label, memory, room, after)
                        _add(search, pools, target, new)
    return loaded(least)


@kernel
def lanes_that_fit(
    search: Search, pools: Pools, entry: Entry, frame: Frame, memory: int, room: float
) -> tuple[Lanes, int]:
    """The least lanes of the labels that fit beside a frame's cuts and one more, and the memories that others miss."""
    least, missed = search.sweep.least, 0
    store(least, UNREACHED)
    for number in range(entry.first_label, entry.end_label):
        label, full = pools.labels[number], 0
        for k in range(search.sweep.tracked_count):
            own = search.sweep.tracked[k]
            if full == 0 and label.used[k] + frame.used[own] + room * (own == memory) > search.memories.free[own]:
                full = 1 << own
        missed |= full
        if full == 0:
            lower(least, loaded(label.lanes))
    search.budget.work -= 10 * (entry.end_label - entry.first_label)
    return loaded(least), missed


@kernel
def _leaves_room(search: Search, label: Label, cutting: int, room: float) -> bool:
    """For the next cuts as `fits` measured them, but with the given room for the operand that is `cutting`."""
    for k in range(search.sweep.tracked_count):
        memory, used = search.sweep.tracked[k], label.used[k]
        for x in range(3):
            if search.operands[x].memory == memory:
                used += room if x == cutting else search.operands[x].room
        if used > search.memories.free[memory]:
            return False
    return True


@kernel
def _take_room(search: Search, new: Label, old: Label, memory: int, room: float, after: State) -> None:
    """Room is forgotten once no cut is left to want it."""
    for k in range(search.sweep.tracked_count):
        own = search.sweep.tracked[k]
        new.used[k] = old.used[k] + room * (own == memory) if after.later_memories >> own & 1 else 0.0


@kernel
def _add(search: Search, pools: Pools, s: int, new: Label) -> None:
    """Merge it with the label that loses least by that, unless both are worth keeping and there is a place."""
    state, first = search.states[s], s * MAX_LABELS
    nearest, least = first, math.inf
    for number in range(first, first + state.label_count):
        search.budget.work -= 12
        loss = _loss(search, pools.labels[number], new)
        if loss < least:
            nearest, least = number, loss
    if least > ALIKE_ROOM * ALIKE_COST and state.label_count < MAX_LABELS:
        _copy(pools.labels[first + state.label_count], new)
        state.label_count += 1
    else:
        old = pools.labels[nearest]
        lower(old.lanes, loaded(new.lanes))
        for k in range(search.sweep.tracked_count):
            old.used[k] = min(old.used[k], new.used[k])


@kernel
def _loss(search: Search, one: Label, other: Label) -> float:
    """The share of room that the cheaper label would be spared by a merge, times the share by which it is cheaper."""
    saving, spared = (other.lanes.mixed - one.lanes.mixed) / search.sweep.scale, 0.0
    for k in range(search.sweep.tracked_count):
        more = one.used[k] - other.used[k] if saving > 0 else other.used[k] - one.used[k]
        spared = max(spared, more * search.sweep.per_bit[k])
    return abs(saving) * spared


@kernel
def _copy(new: Label, old: Label) -> None:
    store(new.lanes, loaded(old.lanes))
    for k in range(MAX_TRACKED):
        new.used[k] = old.used[k]
