"""The simulated machine's state, in the arrays that the kernels work on.

A *link* fills one stop of one operand from the stop above. It walks through its periods with counters of its own,
so that it can run ahead of the array when it has a free buffer. A *position* numbers the steps of the temporal loops.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Records = NDArray[Any]


def _record(ints: str, floats: str = "") -> np.dtype[Any]:
    return np.dtype([(name, np.int64) for name in ints.split()] + [(name, np.float64) for name in floats.split()])


# A temporal loop. `place` is its weight in its dimension's index `weight` that in the position, and
# `pitch` that in the number of a point.
LOOP = _record("size dimension place extent weight pitch")

# A link's counter for one loop, and what a step of it adds to each of the link's running sums.
COUNTER = _record("value strand radix stride tile reduces")

LINK = _record(
    # Fixed: the links above and below (-1 for none), the periods' length in positions, and the buffers.
    "parent child first_loop span first_slot buffers base words "
    "is_output returns always_returns latency down up "
    # The next period: its position, transfer and offset in the parent, which outputs it holds, how many of its
    # reduction's counters are above zero, and which of the parent's periods it draws on and drains to.
    "start transfer offset tile begun source target "
    # Periods whose data has moved down, has fully arrived, and has moved up; and the fullest instance so far.
    "fetched landed drained peak"
)

# The period that a buffer holds, and since when it has been `taken`, or free.
SLOT = _record("end transfer offset tile taken", "since")

# Rows of `Machine.moves`: reads run from `reads` to `writes`, and so on up to `end`.
TRANSFER = _record(
    "reads writes recalls keeps end parent_blanks parent_busiest child_blanks child_busiest chain_elements room"
)

# One direction of a link. `left` is the cycles that its transfer still needs at full pace, and a share is the
# part of a port's time that this pace takes. The transfer is `pending` until its values have moved,
# and must start by the position `latest` to be done when it is `due`; the `steady` pace would just do.
# A `pipelined` channel ends at the MAC units, and one that is `alone` shares its ports with no other.
# One that `waits` for its parent's latency `asked` at that time.
# Of the elements that are `values`, and no padding, some are `zeros`. Zeros leave the share `made` of its accesses.
# Outputs that pass through an epilogue take the vector unit `finishing` cycles each.
CHANNEL = _record(
    "link parent_port child_port pipelined every_step alone "
    "waits pending due parent_elements child_elements hops parent_values parent_zeros child_values child_zeros",
    "parent_bits child_bits made finishing left asked latest steady parent_share child_share pace",
)

PORT = _record("width_bits", "accesses rate spare")

# The MAC array. `position` is the first step whose last cycle has not begun, and `left` is what the current one needs.
# `skew` is the time that a wavefront takes through a systolic array, paid after every `fold` positions.
# The links are looked at only when `stirred`: by a transfer, or by the end of the shortest `period` of any memory,
# or at the `alarm`, when a memory's latency has passed.
# If any input is `sparse`, the units that skip zeros in the operands of the mask `skips` wait for each other after
# every `window` positions. Up to `window_end`, that has taken them so many `rounds`.
ARRAY = _record(
    "weights inputs outputs combine takes_max position end steps fold skew pending period period_end stirred busy "
    "sparse skips window window_end rounds version",
    "identity padding step_cycles left now alarm",
)

MULTIPLY, ADD, COPY, TABLE = range(4)
PADDING, ZERO, NONZERO = range(3)


class Machine(NamedTuple):
    array: Records  # one ARRAY
    loops: Records
    links: Records  # each operand's from its home down to the MAC units
    counters: Records  # by link and loop
    reached: NDArray[np.int64]  # by link and dimension: the lowest index of the next period
    cursors: NDArray[np.int64]  # by link and strand: the next period's entry in `kinds`
    kinds: NDArray[np.int64]  # what each entry adds to the number of the transfer
    transfers: Records
    moves: NDArray[np.uint32]  # rows of (lane, address in the child)
    slots: Records
    channels: Records
    ports: Records
    queue: NDArray[np.int64]  # the busy channels, the most urgent first
    store: NDArray[np.float64]  # every buffer of every memory, and the MAC units' registers
    bus: NDArray[np.float64]
    points: NDArray[np.int64]  # by whether the sum was read first, the kind of the weight, and that of the input
    lanes: NDArray[np.int64]  # this and the next two serve TABLE. By unit: what it adds to the number of its point
    arrived: NDArray[np.float64]  # by input and point: the value that reached the unit
    terms: NDArray[np.float64]  # by point
    backlog: NDArray[np.int64]  # by unit: its work in the current window
