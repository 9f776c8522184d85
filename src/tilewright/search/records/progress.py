"""Where a search stands: in the unrollings, in one candidate's lattice, and in its chains."""

from typing import Annotated, NamedTuple

from tilewright.cost.timing import Tally
from tilewright.search.records.bounds import Orders
from tilewright.search.records.limits import (
    MAX_AXES,
    MAX_LEVELS,
    MAX_LINKS,
    MAX_SLOTS,
    MAX_STATES,
    MAX_TILES,
    MAX_TRACKED,
    Index,
    MemoryBits,
    PortCycles,
)
from tilewright.workload.layer import MAX_LOOPS


class Lanes(NamedTuple):
    """The least that any way here costs, by each measure on its own.

    Cycles are at least `steady + exposed`, at least `peak + felt`, and at least `busiest`. The *hot* ports are those
    that are the likeliest to limit the candidate.
    """

    energy: float
    steady: float  # the steps, or a port's load in the steady state
    exposed: float  # the waits, on the path of the weights' first fetches
    peak: float  # the whole load of a hot port
    felt: float  # the waits in which it stands idle; if it is not a home's, also its load beyond the floor
    busiest: float  # the whole load of any port
    mixed: float  # energy + exchange * the likelier limit's waits, which knows that the two trade


class StoredLanes:
    """The lanes as fields that can be changed."""

    energy: float
    steady: float
    exposed: float
    peak: float
    felt: float
    busiest: float
    mixed: float


class State:
    """Where each operand's next cut is, and whether the outputs reach theirs as partial sums."""

    levels: Annotated[list[int], 3]
    wide: bool
    done: bool
    frozen: int  # the loops that cannot run while its cuts at the MAC units are still to come
    stuck: int  # in an even mapping, those that cannot run until the rest of a tier is cut
    dividing: int  # those whose tiles cannot be ragged
    pending_groups: int
    later_groups: int  # those of them without any of its next cuts
    orders: Orders
    left: Annotated[list[float], 3]
    floors: float  # of the cuts to come
    remaining: float  # the same with their groups' surplus
    lanes: StoredLanes  # at the current point
    label_count: int
    later_memories: int  # those in which its cuts to come may lie
    first_arc: int
    last_nogood: int


class TileSize:
    size: int
    positions: int
    packed: int
    ragged: bool
    first_up: Index  # this and the next start lists of links
    first_down: Index


class TileLink:
    """From one size of a loop to a multiple of it."""

    distance: Index  # between the points' numbers
    next_up: Index
    next_down: Index
    factor: int


class Prime:
    """While a loop's sizes are listed."""

    value: int
    powers: int  # their bits in a packed point
    cursor: int  # the next size to multiply
    multiple: int  # its product, or 0 until it is known to be of use


class Frame:
    """One depth of the search through chains, which places cuts from the outermost inwards."""

    entry: int
    state: int
    point: int
    packed: int
    energy: float  # this and the next four are of the cuts placed so far
    time: Tally
    felt: float
    busy: PortCycles
    used: MemoryBits
    blamed_ports: int  # this and the next: those whose sums have ruled out a choice here or further in
    blamed_memories: int
    cursor: int  # the next choice to try: twice an arc's number, plus 1 for a single buffer
    favourite: int
    cut: int
    double: bool
    level_with: int  # in an even mapping, the frame at whose point this cut is written


class Placed:
    """A cut of the best chain."""

    edge: int
    double: bool
    along: int
    run: int
    level_with: int
    tile: Annotated[list[int], MAX_LOOPS]


class Slot:
    """One loop's factor in one family of axes."""

    dim: int
    axis: int
    end_axis: int
    most: int
    pinned: bool
    is_last: bool  # of its loop
    later_loops: int
    later_iterations: float
    later_units: float  # the most that the slots that follow can use
    later_pins: float
    factor: int
    left: int  # this and the rest are as the earlier slots leave them: the loop's steps
    steps: float  # of the earlier loops
    free: Annotated[list[int], MAX_AXES]  # the units of each family, at its first axis
    mirrored: bool  # the factors are their own mirror image


class Cell:
    """The part of a slot's factor that one axis takes."""

    dim: int
    axis: int
    first_axis: int
    end_axis: int
    need: int  # of this axis and the family's later ones
    rest: float  # what the loops that follow need of the family
    free: int
    factor: int


class Survey:
    slots: Annotated[list[Slot], MAX_SLOTS + 1]
    slot_count: int
    depth: int
    factors: Annotated[list[Annotated[list[int], MAX_AXES]], MAX_LOOPS]  # of the slots, by loop and first axis
    cells: Annotated[list[Cell], MAX_SLOTS + 1]
    free: Annotated[list[int], MAX_AXES]  # as the cells leave them
    rounds_up: bool  # the last arrangements did


class CurrentCandidate:
    number: int  # in its batch
    steps: float  # in cycles
    fills_once: bool
    startup: float  # one repeat's share
    fill: float  # that, and the systolic fill and drain that is paid once


class Lattice:
    tiles: Annotated[list[TileSize], MAX_TILES]
    tile_count: int
    links: Annotated[list[TileLink], MAX_LINKS]
    link_count: int
    primes: Annotated[list[Prime], 32]
    bits: int  # in use in a packed point
    ragged: int  # the loops that are, at the current point
    reached: Annotated[list[int], MAX_LOOPS + 1]
    thinning: int


class Sweep:
    live: Annotated[list[int], MAX_STATES // 32 + 1]
    least_energy: float
    bound: float  # the least that the sweep leaves possible
    entry_count: int  # this and the next four are in use in the pools
    cut_count: int
    arc_count: int
    nogood_count: int
    label_count: int
    tracked: Annotated[list[int], MAX_TRACKED]  # the memories in the labels; there are no labels without any
    tracked_count: int
    per_bit: Annotated[list[float], MAX_TRACKED]  # a bit's share of each
    scale: float  # of the mixed lane
    least: StoredLanes  # scratch


class Budget:
    work: float  # what is left of the slice, in roughly nanoseconds
    overdraft: float  # so that the chains get as much work as their sweep took
    halted: bool  # set from another thread when time is up
    optional: bool  # even a sweep may stop when the work runs out
    priced: int


class Incumbent:
    """The best mapping so far."""

    primary: float  # this and the next are what a mapping must beat
    secondary: float
    pruned: bool  # they have ruled something out
    found: bool
    value: float
    tie_breaker: float
    unrolled: Annotated[list[Annotated[list[int], MAX_AXES]], MAX_LOOPS]
    lengths: Annotated[list[int], MAX_LOOPS]
    cuts: Annotated[list[Placed], 3 * MAX_LEVELS]
    count: int
