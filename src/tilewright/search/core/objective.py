"""From lower bounds on energy and cycles to a lower bound on the objective."""

import math

from tilewright.search.compiler.jit import kernel
from tilewright.search.records.bounds import Excess, Rank
from tilewright.search.records.pools import PricedCut
from tilewright.search.records.progress import Lanes, StoredLanes
from tilewright.search.records.search import Search

EDP, ENERGY, LATENCY, WEIGHTED = range(4)

# Values closer than these shares are ties: the first absorbs the order of floating-point sums.
PRIMARY_TIE = 1e-11
SECONDARY_TIE = 1e-6


@kernel
def plain_rank(search: Search, energy: float, cycles: float) -> Rank:
    """The candidate's systolic fill is added to the cycles here."""
    cycles += search.candidate.fill
    if search.goal.objective == ENERGY:
        return Rank(energy, cycles)
    if search.goal.objective == WEIGHTED:
        return Rank(energy + search.goal.cycle_pj * cycles, cycles)
    return Rank(cycles if search.goal.objective == LATENCY else energy * cycles, energy)


@kernel
def loaded(stored: StoredLanes) -> Lanes:
    return Lanes(stored.energy, stored.steady, stored.exposed, stored.peak, stored.felt, stored.busiest, stored.mixed)


@kernel
def store(record: StoredLanes, lanes: Lanes) -> None:
    record.energy, record.steady, record.exposed, record.peak, record.felt, record.busiest, record.mixed = lanes


@kernel
def lower(old: StoredLanes, lanes: Lanes) -> None:
    old.energy, old.mixed = min(old.energy, lanes.energy), min(old.mixed, lanes.mixed)
    old.steady, old.exposed = min(old.steady, lanes.steady), min(old.exposed, lanes.exposed)
    old.peak, old.felt = min(old.peak, lanes.peak), min(old.felt, lanes.felt)
    old.busiest = min(old.busiest, lanes.busiest)


@kernel
def raised(lanes: Lanes, steady: float, peak: float, busiest: float) -> Lanes:
    """The lanes with resources that are at least this busy."""
    steady, peak, busiest = max(lanes.steady, steady), max(lanes.peak, peak), max(lanes.busiest, busiest)
    return Lanes(lanes.energy, steady, lanes.exposed, peak, lanes.felt, busiest, lanes.mixed)


@kernel
def busier(lanes: Lanes, load: float, hot: bool) -> Lanes:
    """The lanes with a port at least this busy."""
    load *= 1 - 1e-12
    return raised(lanes, 0.0, load if hot else 0.0, load)


@kernel
def added(search: Search, lanes: Lanes, energy: float, exposed: float, felt: float) -> Lanes:
    mixed = lanes.mixed + energy + search.goal.exchange * (felt if search.floors.port_bound else exposed)
    energy, exposed, felt = lanes.energy + energy, lanes.exposed + exposed, lanes.felt + felt
    return Lanes(energy, lanes.steady, exposed, lanes.peak, felt, lanes.busiest, mixed)


@kernel
def with_cut(search: Search, lanes: Lanes, cut: PricedCut, buffered: int) -> Lanes:
    time = cut.buffered[buffered]
    return added(search, raised(lanes, time.steady, cut.peak, cut.busiest), cut.energy, time.via_weights, time.felt)


@kernel
def least_cycles(lanes: Lanes) -> float:
    return max(lanes.steady + lanes.exposed, lanes.peak + lanes.felt, lanes.busiest)


@kernel
def rank(search: Search, lanes: Lanes, more_energy: float) -> Rank:
    """The best that a mapping can be, given that it costs at least `lanes` and `more_energy` besides.

    Where only a tie with the incumbent is left, the mixed lane turns the incumbent into a bound on the other metric.
    """
    energy, mixed = lanes.energy + more_energy, lanes.mixed + more_energy
    base, exchange = (
        (lanes.peak if search.floors.port_bound else lanes.steady) + search.candidate.fill,
        search.goal.exchange,
    )
    cycles = least_cycles(lanes) + search.candidate.fill
    if search.goal.objective == ENERGY:
        return Rank(energy, max(cycles, base + (mixed - search.incumbent.primary * (1 + PRIMARY_TIE)) / exchange))
    if search.goal.objective == LATENCY:
        return Rank(cycles, max(energy, mixed - exchange * (search.incumbent.primary - base)))
    if search.goal.objective == WEIGHTED:
        return Rank(max(energy + exchange * cycles, mixed + exchange * base), cycles)
    # A product is least at a corner of the region that the lanes leave.
    fastest = max(energy, mixed - exchange * (cycles - base)) * cycles
    leanest = energy * max(cycles, base + (mixed - energy) / exchange)
    return Rank(min(fastest, leanest), energy)


@kernel
def allowance(search: Search, incumbent: Rank, energy: float, cycles: float) -> Excess:
    """What a mapping of at least this cost can add to its energy, or put on a port, and still reach the incumbent."""
    most, cycles = incumbent.primary * (1 + 2 * PRIMARY_TIE), cycles + search.candidate.fill
    if search.goal.objective == ENERGY:
        return Excess(most - energy, math.inf)
    if search.goal.objective == LATENCY:
        return Excess(math.inf, most - search.candidate.fill)
    if search.goal.objective == WEIGHTED:
        return Excess(
            most - energy - search.goal.cycle_pj * cycles,
            (most - energy) / search.goal.cycle_pj - search.candidate.fill,
        )
    return Excess(most / cycles - energy, most / max(energy, 1e-300) - search.candidate.fill)


@kernel
def beats(one: Rank, other: Rank) -> bool:
    if one.primary < other.primary * (1 - PRIMARY_TIE):
        return True
    return one.primary <= other.primary * (1 + PRIMARY_TIE) and one.secondary < other.secondary * (1 - SECONDARY_TIE)


@kernel
def beats_incumbent(search: Search, bound: Rank) -> bool:
    if beats(bound, Rank(search.incumbent.primary, search.incumbent.secondary)):
        return True
    search.incumbent.pruned = True
    return False


@kernel
def set_exchange(search: Search, energy: float, cycles: float) -> None:
    """Price a cycle as the objective does near this cost."""
    weight = 1e-4 if search.goal.objective == ENERGY else 1e4 if search.goal.objective == LATENCY else 1.0
    search.goal.exchange = (
        search.goal.cycle_pj if search.goal.objective == WEIGHTED else weight * max(energy, 1e-9) / cycles
    )
