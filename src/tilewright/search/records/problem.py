"""The layer and the accelerator as the kernels see them."""

from typing import Annotated, NamedTuple

from tilewright.cost.boundary import Boundary
from tilewright.cost.traffic import Dim
from tilewright.mapping.sparse import Storage
from tilewright.search.records.bounds import Contender, Curve, DivisorList
from tilewright.search.records.limits import (
    DIVISOR_LISTS,
    MAX_AXES,
    MAX_DIVISORS,
    MAX_LEVELS,
    MAX_ORDER,
    MAX_PORTS,
    MEMO_SLOTS,
    Flag,
    MemoryBits,
    PortCycles,
)
from tilewright.search.space import Freedom
from tilewright.workload.layer import MAX_LOOPS
from tilewright.workload.windows import Window


class LoopState(Dim):
    """A loop in the current candidate. Its tile sizes are `tile_count` entries from `first_tile`."""

    freedom: Freedom
    length: int  # the product of its temporal factors, which may overshoot `steps`
    extra: int  # its tile sizes divide the least common multiple of this and `length`
    reuses: int  # the one operand to which it is irrelevant, or -1
    is_taps: bool
    slides: bool
    held_extent: int
    mirror: int  # the loop that it can swap with, all at once with the others, at no change in cost
    first_tile: int
    tile_count: int
    stride: int
    per_lap: float  # 1 / (stride * tile_count)
    at: int  # the current point's entry
    fields: int  # its bits in a packed point


class Memo:
    key: int
    first: int
    second: int


class MemoWindow(Window):
    tiled_memo: Annotated[list[Memo], MEMO_SLOTS]
    fresh_memo: Annotated[list[Memo], MEMO_SLOTS]


class Edge:
    """A way for an operand to go from one level to a higher one: one cut."""

    boundary: Boundary
    ideal: Boundary  # no dearer at any tile: without rounding to words
    operand: int
    source: int  # this and the next are levels of the operand; 0 is the MAC units
    target: int
    ports: Annotated[list[int], 4]  # of the child and then the parent, each on the main way and the way back
    is_fixed: bool  # its floor is the same for every unrolling
    holds: bool
    floor_loads: Annotated[list[float], 4]
    floor: float  # the least energy at any tile
    energy: Curve
    cycles: Curve  # on the parent's port on the main way
    priced_at: int  # the point for which the cuts from `first_cut` to `end_cut` were priced
    first_cut: int
    end_cut: int


class RouteLevel:
    """A place where an operand's next cut can be: the MAC units, or a memory."""

    side: int
    memory: int
    tier: int
    buffers: int  # 0 lets the search choose
    slides: bool
    first_edge: int
    end_edge: int
    remaining: float  # the least energy of the edges from here to the home
    optional: bool
    least_footprint: float
    dividing: int  # the loops in windows that are unrolled across its instances
    contender: Contender
    storage: Storage
    limited: int  # the loops of which a tile may span only `most_steps`
    most_steps: Annotated[list[int], MAX_LOOPS]
    partial_bits: int  # 0 for an input
    room: float  # this and the next are one tile's bits at the point `held_at`
    wide_room: float  # as partial sums
    held_at: int
    open_memories: int  # those in which the cuts from the MAC units to here may lie
    port_floors: PortCycles  # the least load of the edges from the MAC units to here


class OperandState:
    home: int
    relevant: int
    spanning: int  # the loops with which its tile grows in proportion
    state_stride: int
    first_side: int
    end_side: int
    least_energy: float  # for any unrolling
    fields: int  # the bits of its relevant loops in a packed point
    memory: int  # this and the next two are of its next cut, in the state being looked at
    room: float
    spare: float
    home_load: float  # the least that its outermost cut puts on the home's port
    delays_weights: bool  # this and the next: that cut's first transfer counts as exposed, and as felt
    is_felt: bool
    wait: float  # the least that this cut exposes at the current point or above
    home_footprint: float  # what partial sums take in the home beyond the results' room
    reuse_steps: float  # of the loops that are irrelevant to it alone
    ragged: bool  # some of their tiles are
    unused: float  # this and the next three are at the current point: the positions along those loops
    taps_left: float  # and along those of them that are taps
    span: float  # the mean tile along the spanning loops
    factors: DivisorList  # of `unused`
    lists: Annotated[list[DivisorList], DIVISOR_LISTS]
    divisor_count: int
    divisors: Annotated[list[float], 4 * MAX_DIVISORS]
    levels: Annotated[list[RouteLevel], MAX_LEVELS + 1]


class PinnedLoop(NamedTuple):
    dim: int
    size: int  # 0 for all that is left


class Memories:
    count: int
    capacity: MemoryBits
    free: MemoryBits  # beside the whole tensors
    unclaimed: MemoryBits  # and beside every level's least footprint
    packs_sums: bool


class Ports:
    count: int
    at_home: Annotated[list[Flag], MAX_PORTS]
    hot: Annotated[list[Flag], MAX_PORTS]
    fed: PortCycles  # the least load of the cuts at the MAC units
    sums: PortCycles  # scratch


class NarrowLevel:
    """A memory that holds fewer elements than it serves units."""

    loops: int
    axes: int
    elements: int


class Space:
    """What the request leaves open."""

    order: Annotated[list[PinnedLoop], MAX_ORDER]
    order_count: int
    even: bool
    windowed: int  # the operand
    units: Annotated[list[int], MAX_AXES]  # that the pins leave
    limits: Annotated[list[Annotated[list[int], MAX_AXES]], MAX_LOOPS]  # on the factors, by loop and axis
    narrow: Annotated[list[NarrowLevel], 3 * MAX_LEVELS]
    narrow_count: int
    fill_differs: bool  # between the arrangements of the same factors
    extras: Annotated[list[int], MAX_LOOPS]  # each loop's `extra`


class Goal:
    objective: int
    cycle_pj: float  # of a weighted objective
    tolerance: float  # a mapping is only wanted if it beats the best by more than this share
    exchange: float  # the picojoules that a cycle is worth near the current candidate's cost
