"""The rule for time, which `evaluate` and every search share.

    cycles = first fetches + busiest resource + refills + last write-backs

Each cut makes the array wait for a while, and those cycles add up. The rest of its transfers run beside the array,
where only the busiest port counts. Numba compiles these functions too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.cost.boundary import ROUNDING, Boundary, Price, round_up

# Cycles on a cut's ports: the child's and then the parent's, each on the main way and on the way back.
Loads = tuple[float, float, float, float]


class Timing(NamedTuple):
    """What one cut adds to the time, with a given number of buffers. Waits are whole cycles."""

    first: float  # the first fetch, or the last write-back
    refills: float  # a single buffer's other transfers
    via_weights: float  # this and the next: its waits on the path of each input's first fetches
    via_inputs: float
    pace: float  # the least steady time that its buffers and the epilogue allow
    loads: Loads  # in the steady state


@dataclass(slots=True)
class Tally:
    """The sums over some of a mapping's cuts."""

    steady: float  # the array's steps, or the busiest resource so far
    via_weights: float
    via_inputs: float


def loads_of(cut: Price) -> Loads:
    return cut.child.cycles, cut.child.back_cycles, cut.parent.cycles, cut.parent.back_cycles


def timed(boundary: Boundary, cut: Price, buffers: int) -> Timing:
    """Split a cut's transfers into those that the array waits for and those that run beside it."""
    if boundary.at_macs:
        return Timing(0.0, 0.0, 0.0, 0.0, round_up(boundary.finishing_cycles), loads_of(cut))
    first, again, back, latencies = single_waits(boundary, cut)
    pace = 0.0
    if buffers > 1:
        pace = buffered_pace(cut, buffers, max(again, back), latencies)
        again = back = latencies = 0.0
    pace = max(pace, round_up(boundary.finishing_cycles) - first - again)
    child, child_back, parent, parent_back = loads_of(cut)
    # After its last fetch, or before its first write-back, a home's port is left idle while one tile is used. For
    # about half of that time it has other tiles to move. The tile's outputs may take longer, on another port.
    idle = min(min(first, parent) // 1, round_up(max(cut.step_cycles / 2, boundary.trailing_cycles) / cut.periods))
    loads = (
        max(0.0, child - first - again),
        max(0.0, child_back - back),
        max(0.0, parent - first - again) + (idle if boundary.under_home and cut.periods > 1 else 0.0),
        max(0.0, parent_back - back),
    )
    first, refills = first + (0 if boundary.is_output else boundary.latency_cycles), again + back + latencies
    via_weights = refills + cut.fill_cycles + first * boundary.delays_weights
    via_inputs = refills + cut.fill_cycles + first * boundary.delays_inputs
    return Timing(first, refills, via_weights, via_inputs, pace, loads)


def single_waits(boundary: Boundary, cut: Price) -> tuple[float, float, float, float]:
    """With one buffer: for the first transfer, for the others, for the sums that come back, and for the latencies.

    A transfer that follows on another, or on the last step, overlaps it by a cycle.
    """
    each, finishing = max(cut.child.cycles, cut.parent.cycles) / cut.periods, boundary.finishing_cycles / cut.tiles
    others, returns = cut.periods - 1, cut.periods * cut.parent.returned / max(cut.parent.elements, 1)
    first = beyond(max(each, finishing), 0.0 if boundary.under_home and not boundary.is_output else 1.0)
    again = max(
        beyond(each * others, others * boundary.overlaps_step),
        beyond(finishing * (cut.tiles - 1), (cut.tiles - 1) * boundary.overlaps_step),
    )
    back = beyond(max(cut.child.back_cycles, cut.parent.back_cycles), returns * boundary.overlaps_step)
    return first, again, back, round_up((returns if boundary.is_output else others) * boundary.latency_cycles)


def buffered_pace(cut: Price, buffers: int, refills: float, latencies: float) -> float:
    """The least steady time with several buffers. It is never above that with one."""
    # Each buffer is in turn asked for, filled and used. Without a latency, a port or the array is slower than that.
    pace = (latencies + refills + cut.step_cycles) / buffers if latencies else 0.0
    if buffers == 2:  # a third would let the long periods make up for the short ones
        uneven = cut.uneven_cycles - max(cut.child.cycles, cut.parent.cycles) / cut.periods
        pace = max(pace, min(uneven, cut.step_cycles + refills))
    return round_up(pace)


def add_cut(tally: Tally, busy: list[float], ports: Sequence[int], timing: Timing) -> None:
    """`busy` holds each port's steady load so far."""
    tally.via_weights += timing.via_weights
    tally.via_inputs += timing.via_inputs
    tally.steady = max(tally.steady, timing.pace)
    for k in range(4):
        if timing.loads[k]:
            busy[ports[k]] += timing.loads[k]
            tally.steady = max(tally.steady, round_up(busy[ports[k]]))


def total_cycles(tally: Tally) -> float:
    """Of one repeat, without the start-up and the fill that is paid once: no cut changes those."""
    return tally.steady + max(tally.via_weights, tally.via_inputs)


def beyond(cycles: float, hidden: float) -> float:
    return round_up(max(0.0, cycles - hidden / ROUNDING))
