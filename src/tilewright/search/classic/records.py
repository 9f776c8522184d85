"""The classic strategies' working memory: NumPy records, described as in the exact mapper.

A mapping is built from the innermost loop by *moves*. A move runs a loop, cuts an operand's next memory, or does
both, for a sliding window. The loops between two cuts are a *virtual level*.
"""

from typing import Annotated, Any, NamedTuple

from tilewright.cost.timing import Tally
from tilewright.search.records.limits import MAX_LEVELS, MemoryBits, PortCycles
from tilewright.search.records.pools import PricedCut
from tilewright.workload.layer import MAX_LOOPS

MAX_MOVES = 512  # a loop has at most 32 prime factors, a layer about 80, and there are at most 24 cuts
NONE = -1


class Stage:
    """One cut on a route. The first is at the MAC units."""

    edge: int
    memory: int
    buffers: int  # 0 lets the search choose
    slides: bool
    optional: bool
    tier: int  # as a bit
    tiers_left: int  # of this stage and the later ones
    cut: int  # this and the rest belong to the mapping being built; the cut is an entry of the pool
    room: float  # of one buffer
    double: bool


class Route:
    """An operand's way to its home, once it is settled which memories it bypasses."""

    length: int
    home: int
    stages: Annotated[list[Stage], MAX_LEVELS]


class Move(NamedTuple):
    operand: int
    dim: int
    tile: int  # the entry of the lattice's tiles that the loop reaches


class Frame:
    """The mapping after some moves. Cuts that are placed but not priced are still sliding."""

    point: int
    packed: int
    volume: float  # the product of the loops so far
    energy: float  # of the priced cuts
    placed: Annotated[list[int], 3]
    priced: Annotated[list[int], 3]
    sliding: int  # the operands with such cuts
    used: MemoryBits
    level_dims: int  # the loops of the current virtual level
    level_start: int  # the first frame of those of them that may be reordered
    next_operand: int  # cuts at one place are made in the order of their operands
    tiers: int  # that have a cut
    closed: bool  # an iterative search has ended its one new virtual level
    option: int  # this and the next two say which move from here is being tried
    tile: int
    at: int
    operand: int  # this and the next two are the last move made from here
    dim: int
    reached: int


class Step:
    """A move of a finished mapping."""

    operand: int
    dim: int
    tile: int
    size: int
    stage: int
    edge: int
    double: bool
    roof: float


class Path:
    primary: float
    secondary: float
    length: int
    steps: Annotated[list[Step], MAX_MOVES]


class Walk:
    """One strategy's way through the mappings of one unrolling."""

    stationary: bool
    reuse: bool
    iterative: bool
    windowed: int
    first_routes: Annotated[list[int], 4]  # where each operand's routes start
    route_count: int  # the combinations of them
    pinned_volume: float
    points: int
    top: int  # the packed point of all loops
    ignoring: Annotated[list[int], MAX_LOOPS]  # for each loop, the operands that it is irrelevant to
    reuse_fields: Annotated[list[int], 3]

    combination: int
    routes: Annotated[list[int], 3]
    depth: int  # NONE between combinations
    floor: int  # the moves below are settled
    frames: Annotated[list[Frame], MAX_MOVES + 1]
    time: Tally
    busy: PortCycles
    used: MemoryBits
    work: int
    random: int
    version: int

    mappings: int
    improved: bool
    best: Path
    lead: Path  # the best of an iterative search's current round


class Tables(NamedTuple):
    routes: list[Route]
    cuts: list[PricedCut]
    spans: Any  # by edge and point: where its cuts start and end in `cuts`, or zeros until they are priced
