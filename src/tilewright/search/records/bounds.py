"""What the lower bounds know of a candidate."""

from typing import Annotated, NamedTuple

from tilewright.search.records.limits import (
    MAX_LEVELS,
)


class Rank(NamedTuple):
    """A value of the objective, and of the metric that breaks its ties."""

    primary: float
    secondary: float


class Excess(NamedTuple):
    """What refetching costs: energy above the floors, and the whole load on the busiest port that it adds to."""

    energy: float
    load: float


class Curve:
    """What a cut costs above its floor when data is fetched `r` times over: `jump + slope * (r - 1)`."""

    jump: float
    slope: float


class Contender:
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
    """Of the six orders in which three contenders can be cut: those still possible, and the one that last won."""

    open: int
    likeliest: int


class ConflictGroup:
    targets: Annotated[list[int], 3]  # each operand's level above the cut; 0 if it takes no part
    contenders: Annotated[list[Contender], 3]
    orders: Orders
    surplus: float


class DivisorList:
    """Where a number's divisors are in an operand's pool."""

    number: float
    first: int
    count: int


class Conflicts:
    """The groups of cuts that compete for reuse."""

    groups: Annotated[list[ConflictGroup], 2 * MAX_LEVELS]
    count: int
    partitions: Annotated[list[int], 2]  # sets of groups that share no edge
    vetoing: int  # the group that ruled the last candidate out
    listed: bool  # every operand's divisors are
    outer_surplus: float  # this and the next are of group 0 at the current point; negative until known
    outer_load: float
    outer_allowed: Annotated[list[float], 2]


class Floors:
    """What the layer costs if each cut has its own best tile."""

    fixed_energy: float  # of the candidate, whatever its temporal loops
    side_energy: float  # the part of that which is not the MACs'
    least_energy: float  # this and the next hold for every unrolling
    least_cycles: float
    energy: float
    cycles: float  # of the steps or the busiest port, without the fill
    at_homes: float  # what refetching puts on a home's port
    contested_load: float  # this and the next are the same for the other groups
    contested_port: int
    steady: float  # the steps, or a port that feeds the MAC units
    peak: float  # the busiest of the hot ports
    port_bound: bool  # a hot port's floor is above `steady`
    homes_are_hot: bool
    hottest: int  # the one hot port, unless the homes' are
    vetoing: int  # the operand that ruled the last candidate out
