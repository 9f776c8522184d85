"""What happens to values: transfers between buffers, and the units' steps."""

import numpy as np

from tilewright.execute.kernels.jit import Record, kernel
from tilewright.execute.kernels.periods import buffer_of, carries_down, next_period, slot_of
from tilewright.execute.state import ADD, MULTIPLY, NONZERO, PADDING, ZERO, Machine


@kernel
def _move_inputs(machine: Machine, link: Record, transfer: Record, source: int) -> None:
    moves, bus, origin = machine.moves, machine.bus, machine.store[source:]
    last, tile = machine.store[buffer_of(link, link.fetched - 1) :], machine.store[buffer_of(link, link.fetched) :]
    for row in range(np.uint64(transfer.reads), np.uint64(transfer.writes)):
        bus[moves[row, 0]] = origin[moves[row, 0]]
    for row in range(np.uint64(transfer.recalls), np.uint64(transfer.keeps)):
        bus[moves[row, 0]] = last[moves[row, 1]]
    if link.child < 0 and transfer.recalls - transfer.writes < link.words:
        for unit in range(link.words):  # a unit that is sent nothing works on padding
            tile[unit] = machine.array[0].padding
    for row in range(np.uint64(transfer.writes), np.uint64(transfer.recalls)):
        tile[moves[row, 1]] = bus[moves[row, 0]]
    for row in range(np.uint64(transfer.keeps), np.uint64(transfer.end)):
        tile[moves[row, 1]] = bus[moves[row, 0]]
    if machine.array[0].sparse:
        _count_zeros(machine, machine.channels[link.down], transfer)


@kernel
def _count_zeros(machine: Machine, channel: Record, transfer: Record) -> None:
    channel.parent_values += transfer.writes - transfer.reads
    channel.child_values += transfer.recalls - transfer.writes
    for row in range(transfer.reads, transfer.writes):
        channel.parent_zeros += machine.bus[machine.moves[row, 0]] == 0
    for row in range(transfer.writes, transfer.recalls):
        channel.child_zeros += machine.bus[machine.moves[row, 0]] == 0


@kernel
def _kind(value: float) -> int:
    return NONZERO if value != 0 else ZERO if np.signbit(value) else PADDING


@kernel
def count_points(machine: Machine, transfer: Record, reads_sums: bool) -> None:
    """Sort one step's points by their zeros, and add those that cannot be skipped to their units' backlogs."""
    array, backlog = machine.array[0], machine.backlog
    weights, inputs = machine.links[array.weights].base, machine.links[array.inputs].base
    if array.position >= array.window_end:
        array.window_end = (array.position // array.window + 1) * array.window
        longest = 0
        for at in range(len(backlog)):
            longest, backlog[at] = max(longest, backlog[at]), 0
        array.rounds += longest
    for row in range(transfer.writes, transfer.recalls):
        unit = np.int64(machine.moves[row, 1])
        weight, value = _kind(machine.store[weights + unit]), _kind(machine.store[inputs + unit])
        machine.points[1 if reads_sums else 0, weight, value] += 1
        backlog[unit] += array.skips & ((weight != NONZERO) + 2 * (value != NONZERO)) == 0


@kernel
def _move_sums_down(machine: Machine, link: Record, transfer: Record, source: int) -> None:
    """Start the children's sums. Of those that share one, only the first goes on from the value so far."""
    moves, bus, identity = machine.moves, machine.bus, machine.array[0].identity
    origin, tile, carries = machine.store[source:], machine.store[buffer_of(link, link.fetched) :], carries_down(link)
    for row in range(np.uint64(transfer.reads), np.uint64(transfer.writes)):
        bus[moves[row, 0]] = origin[moves[row, 0]] if carries else identity
    for row in range(np.uint64(transfer.writes), np.uint64(transfer.recalls)):
        tile[moves[row, 1]] = bus[moves[row, 0]]
        bus[moves[row, 0]] = identity


@kernel
def _reduce(takes_max: int, total: float, value: float) -> float:
    if takes_max:
        return total if total >= value or total != total else value  # NaN marks a word never written, and must spread
    return total + value


@kernel
def drain(machine: Machine, link: Record) -> None:
    """Move the oldest tile of outputs up, reducing those that the children share."""
    slot, moves, bus = slot_of(machine, link, link.drained), machine.moves, machine.bus
    transfer, identity, takes_max = (
        machine.transfers[slot.transfer],
        machine.array[0].identity,
        machine.array[0].takes_max,
    )
    target = machine.store[buffer_of(machine.links[link.parent], link.target) + slot.offset :]
    tile = machine.store[buffer_of(link, link.drained) :]
    for row in range(np.uint64(transfer.reads), np.uint64(transfer.writes)):
        bus[moves[row, 0]] = identity
    for row in range(np.uint64(transfer.writes), np.uint64(transfer.recalls)):
        bus[moves[row, 0]] = _reduce(takes_max, bus[moves[row, 0]], tile[moves[row, 1]])
    for row in range(np.uint64(transfer.reads), np.uint64(transfer.writes)):
        target[moves[row, 0]] = bus[moves[row, 0]]
    link.drained += 1


@kernel
def fetch(machine: Machine, number: int) -> None:
    """Move a link's next tile into its next buffer."""
    link = machine.links[number]
    slot, transfer = slot_of(machine, link, link.fetched), machine.transfers[link.transfer]
    slot.end, slot.transfer, slot.tile, slot.offset = link.start + link.span, link.transfer, link.tile, link.offset
    slot.taken, slot.since = 1, machine.array[0].now
    source = buffer_of(machine.links[link.parent], link.source) + link.offset
    if link.is_output:
        _move_sums_down(machine, link, transfer, source)
    else:
        _move_inputs(machine, link, transfer, source)
    link.peak = max(link.peak, transfer.room)
    next_period(machine, number)


@kernel
def compute(machine: Machine, transfer: Record) -> None:
    """One step of every unit that has an output to work on."""
    array, store = machine.array[0], machine.store
    weights, inputs = store[machine.links[array.weights].base :], store[machine.links[array.inputs].base :]
    sums, combine, takes_max = store[machine.links[array.outputs].base :], array.combine, array.takes_max
    for row in range(np.uint64(transfer.writes), np.uint64(transfer.recalls)):
        unit = machine.moves[row, 1]
        value = inputs[unit]
        if combine == MULTIPLY:
            value *= weights[unit]
        elif combine == ADD:
            value += weights[unit]
        sums[unit] = _reduce(takes_max, sums[unit], value)


@kernel
def look_up(machine: Machine, transfer: Record, first: int) -> None:
    """As `_compute`, but each unit leaves its inputs in one table and takes its term from another."""
    array, store = machine.array[0], machine.store
    weights, inputs = machine.links[array.weights].base, machine.links[array.inputs].base
    sums = store[machine.links[array.outputs].base :]
    for row in range(transfer.writes, transfer.recalls):
        unit = np.int64(machine.moves[row, 1])
        point = first + machine.lanes[unit]
        machine.arrived[0, point], machine.arrived[1, point] = store[weights + unit], store[inputs + unit]
        sums[unit] = _reduce(array.takes_max, sums[unit], machine.terms[point])
