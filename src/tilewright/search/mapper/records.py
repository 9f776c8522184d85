"""The exact mapper's working memory.

Each class describes a NumPy record, and none is instantiated. The kernels get one pointer, to a `Search`,
and allocate nothing, which keeps them free of reference counting and quick to compile.
"""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from tilewright.cost.boundary import Boundary
from tilewright.cost.traffic import Dim, Nest, Side
from tilewright.search.space import Freedom
from tilewright.workload.layer import MAX_LOOPS
from tilewright.workload.windows import Window

MAX_AXES = 12
MAX_LEVELS = 8  # on one operand's route
MAX_MEMORIES = 3 * MAX_LEVELS
MAX_PORTS = 128
MAX_ORDER = 64
MAX_EDGES = 3 * MAX_LEVELS * (MAX_LEVELS + 1) // 2
MAX_STATES = 2 * (MAX_LEVELS + 1) ** 3
MAX_DIVISORS = 1024
DIVISOR_LISTS = 512
MAX_TILES = 4096
MEMO_SLOTS = 512

Flag = Annotated[bool, np.uint8]
Memory = Annotated[list[float], MAX_MEMORIES + 1]
PortCycles = Annotated[list[float], MAX_PORTS]


class Rank(NamedTuple):
    """A value of the objective, and of the metric that breaks its ties."""

    primary: float
    secondary: float


class Excess(NamedTuple):
    """What refetching costs: energy above the floors, and the whole load on the busiest port that it adds to."""

    energy: float
    load: float


class Lanes(NamedTuple):
    """The least that any way here costs, by each measure on its own.

    Cycles are at least `inner + exposed`, and at least `peak + felt`.
    """

    energy: float
    inner: float  # the steps, or the busiest port that is not a home's
    exposed: float
    peak: float  # the busiest of all ports
    felt: float  # the exposed cycles that every port waits for: under a home, only the tail
    mixed: float  # energy + exchange * the likelier limit's exposed cycles, which knows that the two trade


class StoredLanes:
    """The lanes as fields that can be changed."""

    energy: float
    inner: float
    exposed: float
    peak: float
    felt: float
    mixed: float


class Loop(Dim):
    """A loop in the current candidate. Its tile sizes are `tile_count` entries from `first_tile`."""

    freedom: Freedom
    length: int  # the product of its temporal factors, which may overshoot `steps`
    reuses: int  # the one operand to which it is irrelevant, or -1
    is_taps: bool
    slides: bool
    room_extent: int
    mirror: int  # the loop that it can swap with, all at once with the others, at no change in cost
    first_tile: int
    tile_count: int
    stride: int
    per_lap: float  # 1 / (stride * tile_count)
    at: int  # the current point's entry
    placed: int  # and its size, which unlike `tile` may overshoot
    fields: int  # its bits in a packed point


class Memo:
    key: int
    first: int
    second: int


class MemoWindow(Window):
    tiled_memo: Annotated[list[Memo], MEMO_SLOTS]
    fresh_memo: Annotated[list[Memo], MEMO_SLOTS]


class Curve:
    """What a cut costs above its floor when data is fetched `r` times over: `jump + slope * (r - 1)`."""

    jump: float
    slope: float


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


class Rival:
    """One operand's cut among three that compete for the same inner loops."""

    memory: int  # negative, and its own, if it shares with nobody
    capacity: float
    unit: float  # the room of its tile grows at least as this times the other operands' reuse
    wide_unit: float
    windowed: bool
    reuse: float  # the most by which irrelevant loops under the cut can divide its traffic
    energy: Curve
    cycles: Curve
    port: int
    port_floor: float


class Orders:
    """Of the six orders in which three rivals can be cut: those still possible, and the one that last won."""

    open: int
    likeliest: int


class Level:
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
    least_room: float
    one_step: Annotated[list[float], MAX_AXES + 1]  # the least room that the axes before each ask of it
    rival: Rival
    held: float  # elements, at the point `held_at`
    held_at: int
    open_memories: int  # those in which the cuts from the MAC units to here may lie
    port_floors: PortCycles  # the least load of the edges from the MAC units to here


class DivisorList:
    """Where a number's divisors are in an operand's pool."""

    number: float
    first: int
    count: int


class Operand:
    home: int
    bits: int
    partial_bits: int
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
    tail_share: float
    felt_wait: float
    wait: float  # the least that this cut exposes at the current point or above
    home_room: float  # what partial sums take in the home beyond the results' room
    reuse_steps: float  # of the loops that are irrelevant to it alone
    reused: float  # this and the next three are at the current point: the tile along those loops
    taps_left: float  # the positions along those of them that are taps
    unused: float  # what is left of those loops
    span: float  # the tile along the spanning loops
    growths: DivisorList  # of `unused`
    lists: Annotated[list[DivisorList], DIVISOR_LISTS]
    divisor_count: int
    divisors: Annotated[list[float], 4 * MAX_DIVISORS]
    levels: Annotated[list[Level], MAX_LEVELS + 1]


class State:
    """Where each operand's next cut is, and whether the outputs reach theirs as partial sums."""

    levels: Annotated[list[int], 3]
    wide: bool
    done: bool
    frozen: int  # the loops that cannot run while its cuts at the MAC units are still to come
    stuck: int  # in an even mapping, those that cannot run until the rest of a tier is cut
    pending_groups: int
    later_groups: int  # those of them without any of its next cuts
    nears_home: bool  # one of its next cuts may use a home's port
    orders: Orders
    left: Annotated[list[float], 3]
    floors: float  # of the cuts to come
    remaining: float  # the same with their groups' surplus
    lanes: StoredLanes  # at the current point
    first_arc: int
    last_visit: int


class Group:
    targets: Annotated[list[int], 3]  # each operand's level above the cut; 0 if it takes no part
    rivals: Annotated[list[Rival], 3]
    orders: Orders
    surplus: float


class Tile:
    size: int
    positions: int
    packed: int


class LatticeAxis:
    """The powers of one prime in one loop."""

    dim: int
    prime: int  # no step is smaller
    stride: int
    shift: int
    mask: int
    top: int


class Ordered(NamedTuple):
    dim: int
    size: int  # 0 for all that is left


class Frame:
    """One depth of the search through chains, which places cuts from the outermost inwards."""

    entry: int
    state: int
    point: int
    packed: int
    energy: float  # this and the next four are of the cuts placed so far
    exposed: float
    peak: float
    busy: PortCycles  # less `overlap`
    overlap: float
    used: Memory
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


class Search(Nest):
    """One layer on one accelerator, the candidate being worked on, and the best mapping so far."""

    dims: Annotated[Sequence[Loop], MAX_LOOPS + 1]
    windows: Annotated[Sequence[MemoWindow], MAX_LOOPS]
    unrolled: Annotated[Sequence[Annotated[list[int], MAX_AXES]], MAX_LOOPS + 1]
    sides: Annotated[Sequence[Side], 12 * (MAX_LEVELS + 1)]
    side_count: int
    operands: Annotated[list[Operand], 3]
    edges: Annotated[list[Edge], MAX_EDGES]
    edge_count: int
    states: Annotated[list[State], MAX_STATES]
    state_count: int
    groups: Annotated[list[Group], 2 * MAX_LEVELS]
    group_count: int
    partitions: Annotated[list[int], 2]  # sets of groups that share no edge
    listed: bool  # every operand's divisors are
    outer_surplus: float  # this and the next are of group 0 at the current point; negative until known
    outer_load: float
    outer_allowed: Annotated[list[float], 2]
    capacity: Memory
    memory_count: int
    port_count: int
    home_ports: Annotated[list[Flag], MAX_PORTS]
    order: Annotated[list[Ordered], MAX_ORDER]
    order_count: int
    option_ends: Annotated[list[int], MAX_AXES + 1]
    kind_starts: Annotated[list[int], MAX_AXES]  # the first of the adjacent axes that only the fill tells apart
    spare_units: Annotated[list[float], MAX_AXES + 1]  # on this axis and the later ones
    objective: int
    cycle_pj: float  # of a weighted objective
    tolerance: float  # a mapping is only wanted if it beats the best by more than this share
    even: bool
    fills_once: bool
    packs_sums: bool
    awkward: int
    fixed_energy: float
    least_energy: float  # this and the next hold for every unrolling
    least_cycles: float
    version: int

    choice: Annotated[list[int], MAX_AXES + 1]
    cursor: Annotated[list[int], MAX_AXES + 1]  # the survey's own choices, up to axis `depth`
    depth: int
    mirrored: Annotated[list[Flag], MAX_AXES + 1]  # the options before this axis are their own mirror image
    padding: int
    free: Memory  # beside the whole tensors
    unclaimed: Memory  # and beside every level's least room
    step_count: float
    fill: float  # the systolic fill and drain that is paid once
    floor_energy: float
    floor_cycles: float  # of the steps or the busiest port, without the fill
    inner_floor: float  # the same without the homes' ports
    home_bound: bool
    exchange: float  # picojoules for a cycle

    tiles: Annotated[list[Tile], MAX_TILES]
    lattice: Annotated[list[LatticeAxis], 32]
    lattice_count: int
    steps: Annotated[list[int], 64]  # the factors along the axis being laid out
    guards: int
    live: Annotated[list[int], MAX_STATES // 32 + 1]
    reached: Annotated[list[int], MAX_LOOPS + 1]
    least_swept_energy: float
    swept_bound: float  # the least that the sweep leaves possible
    entry_count: int
    cut_count: int
    arc_count: int
    visit_count: int
    frames: Annotated[list[Frame], 3 * MAX_LEVELS + 1]

    sums: Annotated[list[float], MAX_PORTS]

    work: float  # what is left of the slice, in roughly nanoseconds
    halted: bool  # set from another thread when time is up
    priced: int
    vetoing_operand: int  # this and the next ruled the last candidate out
    vetoing_group: int
    next_candidate: int
    thinning: int
    pruned: bool
    bar_primary: float  # what a mapping must beat
    bar_secondary: float
    found: bool
    best_value: float
    best_choice: Annotated[list[int], MAX_AXES]
    best_lengths: Annotated[list[int], MAX_LOOPS]
    best_cuts: Annotated[list[Placed], 3 * MAX_LEVELS]
    best_count: int
