"""The records of which a search needs many. They are beside the `Search`, one set for each thread."""

from collections.abc import Sequence
from typing import Annotated

from tilewright.cost.timing import Tally
from tilewright.search.records.limits import MAX_POINTS, MAX_TRACKED, Index
from tilewright.search.records.progress import StoredLanes

NOGOOD_SUMS = 10
MAX_CUTS = 1 << 18
MAX_NOGOODS = 1 << 17

# A candidate is an unrolling with a lower bound. Its factors take a column for each loop and axis.
Candidates = Sequence[list[float]]
PRIMARY, SECONDARY, FACTORS = range(3)


class Point:
    first_entry: Index
    end_entry: Index
    jumps: Index  # the first arc that a sliding window carries here


class Entry:
    """A state that can be reached at a point."""

    state: int
    last_nogood: int
    lanes: StoredLanes
    first_label: Index
    end_label: Index


class Label:
    lanes: StoredLanes
    used: Annotated[list[float], MAX_TRACKED]


class Buffered:
    """A cut's `Timing` with some number of buffers, and what that adds to the lanes."""

    exposed: float  # all its waits; infinite where this number of buffers is ruled out
    via_weights: float
    via_inputs: float
    pace: float
    loads: Annotated[list[float], 4]
    steady: float
    felt: float


class PricedCut:
    """An edge at a point. A sliding window ends at a higher point than it starts."""

    edge: int
    along: int
    run: int
    start: int
    end: int
    packed_start: int
    packed_end: int
    finished: bool
    first_shorter: int  # the shorter runs along the same loop; -1 while they are still to be priced
    end_shorter: int
    energy: float
    room: float  # this and the next: the bits of one tile, and of one of partial sums
    wide_room: float
    peak: float  # this and the next are as in `Lanes`, with the floors of the other cuts
    busiest: float
    buffered: Annotated[list[Buffered], 2]  # with one buffer, and with more


class Arc:
    """A cut made from an entry."""

    entry: Index
    cut: Index
    next: Index  # into the same state
    next_jump: Index  # to the same point
    buffered: Index


class Nogood:
    """A frame that has been searched: its point, and those of its sums that can still matter."""

    earlier: int  # the nogood before it of the same state
    earlier_here: int  # and at the same point
    packed: int
    energy: float
    time: Tally
    felt: float
    ports: int
    memories: int
    memory_count: int  # the sums are of this many memories, and then of ports
    count: int
    which: Annotated[list[Index], NOGOOD_SUMS]
    sums: Annotated[list[float], NOGOOD_SUMS]


class Pools:
    """One record, so that a kernel is passed one pointer and not seven arrays."""

    most_points: int
    points: Annotated[list[Point], MAX_POINTS]
    wanted: Annotated[list[int], MAX_POINTS // 32 + 1]  # a bit for each point; the others hold nothing of this sweep
    entries: Annotated[list[Entry], 1 << 20]
    labels: Annotated[list[Label], 1 << 19]
    cuts: Annotated[list[PricedCut], MAX_CUTS]
    arcs: Annotated[list[Arc], 1 << 20]
    nogoods: Annotated[list[Nogood], MAX_NOGOODS]  # the latest, as a ring
