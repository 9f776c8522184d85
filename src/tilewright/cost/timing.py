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
    periods, (child, child_back, parent, parent_back) = cut.periods, loads_of(cut)
    each, returns = max(child, parent) / periods, periods * cut.parent.returned / max(cut.parent.elements, 1)
    # A transfer that follows on another, or on the last step, overlaps it by a cycle.
    finishing = boundary.finishing_cycles / cut.tiles
    first = beyond(max(each, finishing), 0.0 if boundary.under_home and not boundary.is_output else 1.0)
    again = beyond(each * (periods - 1), (periods - 1) * boundary.overlaps_step)
    again = max(again, beyond(finishing * (cut.tiles - 1), (cut.tiles - 1) * boundary.overlaps_step))
    back = beyond(max(child_back, parent_back), returns * boundary.overlaps_step)
    latency = 0.0 if boundary.is_output else 1.0 * boundary.latency_cycles
    latencies, pace = round_up(returns * boundary.latency_cycles) + (periods - 1) * latency, 0.0
    if buffers > 1:
        # Each buffer is in turn asked for, filled and used. Without a latency, a port or the array is slower.
        pace = round_up((latencies + max(again, back) + cut.step_cycles) / buffers) if latencies else 0.0
        again = back = latencies = 0.0
    pace = max(pace, round_up(boundary.finishing_cycles) - first - again)
    # After its last fetch, or before its first write-back, a home's port waits while one tile is used.
    idle = min(min(first, parent) // 1, round_up(cut.step_cycles / periods))
    loads = (
        max(0.0, child - first - again),
        max(0.0, child_back - back),
        max(0.0, parent - first - again) + (idle if boundary.under_home and periods > 1 else 0.0),
        max(0.0, parent_back - back),
    )
    first, refills = first + latency, again + back + latencies
    via_weights = refills + cut.fill_cycles + first * boundary.delays_weights
    via_inputs = refills + cut.fill_cycles + first * boundary.delays_inputs
    return Timing(first, refills, via_weights, via_inputs, pace, loads)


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
