"""The simulation: values move between buffers at the moments that the ports allow.

The last cycle of a step or a transfer overlaps the first of any transfer that waits for it, so values move when
one cycle is left. The array waits until its tiles have fully arrived. Nothing else orders the moves: a missing
dependency would give wrong outputs.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from tilewright.execute.state import ADD, MULTIPLY, NONZERO, PADDING, TABLE, ZERO, Machine

_Function = TypeVar("_Function", bound=Callable[..., Any])
Record = Any
_TINY = 1e-6  # of a cycle: less than this is rounding


def _kernel(function: _Function) -> _Function:
    """Compile a part of `simulate` into it. A call would copy the machine's arrays and count references to them."""
    options = {
        "_nrt": False,
        "no_cpython_wrapper": True,
        "no_cfunc_wrapper": True,
        "error_model": "numpy",
        "forceinline": True,
    }
    return cast(_Function, numba.njit(**options)(function))


@_kernel
def _turn(machine: Machine, number: int, at: int, steps: int) -> None:
    link, loop, counter = machine.links[number], machine.loops[at], machine.counters[number, at]
    counter.value += steps
    machine.reached[number, loop.dimension] += steps * loop.place
    link.start += steps * loop.weight
    link.offset += steps * counter.stride
    link.tile += steps * counter.tile
    link.begun += steps * counter.reduces
    cursor = machine.cursors[number, counter.strand]
    machine.cursors[number, counter.strand] = cursor + steps * counter.radix
    link.transfer += machine.kinds[cursor + steps * counter.radix] - machine.kinds[cursor]


@_kernel
def _next_period(machine: Machine, number: int) -> None:
    """Move a link on to its next period that has any work."""
    link = machine.links[number]
    link.fetched += 1
    for at in range(link.first_loop, len(machine.loops)):
        loop, value = machine.loops[at], machine.counters[number, at].value
        goes_on = value + 1 < loop.size and machine.reached[number, loop.dimension] + loop.place < loop.extent
        _turn(machine, number, at, 1 if goes_on else -value)
        if goes_on:
            return
    link.start = machine.array[0].end


@_kernel
def _in_turn(link: Record, period: int) -> Any:
    """The buffer that takes a period. A division would be the slowest thing in a step."""
    return period & link.buffers - 1 if link.buffers <= 2 else period % link.buffers


@_kernel
def _slot(machine: Machine, link: Record, period: int) -> Record:
    return machine.slots[link.first_slot + _in_turn(link, period)]


@_kernel
def _buffer(link: Record, period: int) -> Any:
    return link.base + _in_turn(link, period) * link.words


@_kernel
def _holding(machine: Machine, parent: Record, period: int, position: int) -> int:
    """The parent's period, from this one on, whose tile covers a position. `fetched` if that is still to come."""
    period = max(period, parent.fetched - parent.buffers)
    while period < parent.fetched and _slot(machine, parent, period).end <= position:
        period += 1
    return period


@_kernel
def _find_source(machine: Machine, link: Record) -> bool:
    """Whether the parent holds the tile that the link's next period draws on."""
    parent = machine.links[link.parent]
    link.source = _holding(machine, parent, link.source, link.start)
    return bool(link.source < parent.fetched)


@_kernel
def _carries_down(link: Record) -> bool:
    return bool(not link.is_output or link.always_returns or (link.returns and link.begun > 0))


@_kernel
def _move_inputs(machine: Machine, link: Record, transfer: Record, source: int) -> None:
    moves, bus, origin = machine.moves, machine.bus, machine.store[source:]
    last, tile = machine.store[_buffer(link, link.fetched - 1) :], machine.store[_buffer(link, link.fetched) :]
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


@_kernel
def _count_zeros(machine: Machine, channel: Record, transfer: Record) -> None:
    channel.parent_values += transfer.writes - transfer.reads
    channel.child_values += transfer.recalls - transfer.writes
    for row in range(transfer.reads, transfer.writes):
        channel.parent_zeros += machine.bus[machine.moves[row, 0]] == 0
    for row in range(transfer.writes, transfer.recalls):
        channel.child_zeros += machine.bus[machine.moves[row, 0]] == 0


@_kernel
def _kind(value: float) -> int:
    return NONZERO if value != 0 else ZERO if np.signbit(value) else PADDING


@_kernel
def _count_points(machine: Machine, transfer: Record, reads_sums: bool) -> None:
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


@_kernel
def _move_sums_down(machine: Machine, link: Record, transfer: Record, source: int) -> None:
    """Start the children's sums. Of those that share one, only the first goes on from the value so far."""
    moves, bus, identity = machine.moves, machine.bus, machine.array[0].identity
    origin, tile, carries = machine.store[source:], machine.store[_buffer(link, link.fetched) :], _carries_down(link)
    for row in range(np.uint64(transfer.reads), np.uint64(transfer.writes)):
        bus[moves[row, 0]] = origin[moves[row, 0]] if carries else identity
    for row in range(np.uint64(transfer.writes), np.uint64(transfer.recalls)):
        tile[moves[row, 1]] = bus[moves[row, 0]]
        bus[moves[row, 0]] = identity


@_kernel
def _reduce(takes_max: int, total: float, value: float) -> float:
    if takes_max:
        return total if total >= value or total != total else value  # NaN marks a word never written, and must spread
    return total + value


@_kernel
def _drain(machine: Machine, link: Record) -> None:
    """Move the oldest tile of outputs up, reducing those that the children share."""
    slot, moves, bus = _slot(machine, link, link.drained), machine.moves, machine.bus
    transfer, identity, takes_max = (
        machine.transfers[slot.transfer],
        machine.array[0].identity,
        machine.array[0].takes_max,
    )
    target = machine.store[_buffer(machine.links[link.parent], link.target) + slot.offset :]
    tile = machine.store[_buffer(link, link.drained) :]
    for row in range(np.uint64(transfer.reads), np.uint64(transfer.writes)):
        bus[moves[row, 0]] = identity
    for row in range(np.uint64(transfer.writes), np.uint64(transfer.recalls)):
        bus[moves[row, 0]] = _reduce(takes_max, bus[moves[row, 0]], tile[moves[row, 1]])
    for row in range(np.uint64(transfer.reads), np.uint64(transfer.writes)):
        target[moves[row, 0]] = bus[moves[row, 0]]
    link.drained += 1


@_kernel
def _fetch(machine: Machine, number: int) -> None:
    """Move a link's next tile into its next buffer."""
    link = machine.links[number]
    slot, transfer = _slot(machine, link, link.fetched), machine.transfers[link.transfer]
    slot.end, slot.transfer, slot.tile, slot.offset = link.start + link.span, link.transfer, link.tile, link.offset
    slot.taken, slot.since = 1, machine.array[0].now
    source = _buffer(machine.links[link.parent], link.source) + link.offset
    if link.is_output:
        _move_sums_down(machine, link, transfer, source)
    else:
        _move_inputs(machine, link, transfer, source)
    link.peak = max(link.peak, transfer.room)
    _next_period(machine, number)


@_kernel
def _compute(machine: Machine, transfer: Record) -> None:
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


@_kernel
def _look_up(machine: Machine, transfer: Record, first: int) -> None:
    """As `_compute`, but each unit leaves its inputs in one table and takes its term from another."""
    array, store = machine.array[0], machine.store
    weights, inputs = machine.links[array.weights].base, machine.links[array.inputs].base
    sums = store[machine.links[array.outputs].base :]
    for row in range(transfer.writes, transfer.recalls):
        unit = np.int64(machine.moves[row, 1])
        point = first + machine.lanes[unit]
        machine.arrived[0, point], machine.arrived[1, point] = store[weights + unit], store[inputs + unit]
        sums[unit] = _reduce(array.takes_max, sums[unit], machine.terms[point])


@_kernel
def _occupy(port: Record, bits: float, made: float) -> Any:
    """Count the whole accesses that move so many bits, and give the cycles of the share of them that is made."""
    accesses = made * (np.ceil(bits / port.width_bits - 1e-9) if bits > port.width_bits else 1.0 * (bits > 0))
    port.accesses += accesses
    return accesses / port.rate


@_kernel
def _send(machine: Machine, channel: Record, transfer: Record, due: int) -> None:
    """Put a transfer on a channel, which the array needs done by position `due`, and count what passes."""
    written = transfer.recalls - transfer.writes + transfer.child_blanks
    channel.parent_elements += transfer.writes - transfer.reads + transfer.parent_blanks
    channel.child_elements += written
    channel.hops += written - transfer.chain_elements
    parent = _occupy(machine.ports[channel.parent_port], transfer.parent_busiest * channel.parent_bits, channel.made)
    child = _occupy(machine.ports[channel.child_port], transfer.child_busiest * channel.child_bits, 1.0)
    cycles = max(parent, child, (transfer.writes - transfer.reads) * channel.finishing, _TINY)
    if channel.pipelined and channel.alone and cycles <= min(1.0, machine.array[0].step_cycles):
        return  # nothing can delay it past the end of its step
    channel.left, channel.due, channel.parent_share, channel.child_share = cycles, due, parent / cycles, child / cycles
    machine.array[0].busy += 1


@_kernel
def _has_buffer(machine: Machine, link: Record) -> bool:
    """Whether the next fetch can begin. A single buffer is taken until its period's last step; others less long.

    One of several is free once the level below has copied from it, and new sums may follow the old ones out of it.
    """
    if link.is_output:
        leaving = link.buffers > 1 and machine.channels[link.up].pending
        return bool(link.fetched - link.drained < link.buffers + leaving)
    return bool(link.fetched < link.buffers or _slot(machine, link, link.fetched).end <= _read_up_to(machine, link))


@_kernel
def _read_up_to(machine: Machine, link: Record) -> Any:
    reader = machine.links[link.child]
    return reader.start if link.buffers > 1 and reader.child >= 0 else machine.array[0].position


@_kernel
def _note_free_buffers(machine: Machine, link: Record) -> None:
    for period in range(max(0, link.fetched - link.buffers), link.fetched):
        slot = _slot(machine, link, period)
        if slot.taken and slot.end <= _read_up_to(machine, link):
            slot.taken, slot.since = 0, machine.array[0].now


@_kernel
def _is_answered(machine: Machine, link: Record, channel: Record) -> bool:
    """Whether the parent's latency has passed. An input is asked for once it has a buffer and a source."""
    if not link.latency or not _carries_down(link):
        return True
    array = machine.array[0]
    if not channel.waits:
        source = _slot(machine, machine.links[link.parent], link.source)
        channel.asked = array.now if link.is_output else max(_slot(machine, link, link.fetched).since, source.since)
    channel.waits = array.now + _TINY < channel.asked + link.latency
    if channel.waits:
        array.alarm = min(array.alarm, channel.asked + link.latency)
    return not channel.waits


@_kernel
def _can_fetch(machine: Machine, link: Record) -> bool:
    """Whether the next period has a buffer and a source, and its partial sums are not still on their way up."""
    if link.start >= machine.array[0].end or not _has_buffer(machine, link):
        return False
    if not _carries_down(link):
        # New sums need their place in the parent only when they go up, unless its one buffer holds up the array.
        return _find_source(machine, link) or bool(machine.links[link.parent].buffers > 1)
    for period in range(link.drained, link.fetched if link.is_output else 0):
        if _slot(machine, link, period).tile == link.tile:
            return False
    return _find_source(machine, link)


@_kernel
def _can_drain(machine: Machine, link: Record) -> bool:
    """Whether the oldest tile of outputs has had its last step, all its parts have come up, and it has a place."""
    end, child, parent = _slot(machine, link, link.drained).end, machine.links[link.child], machine.links[link.parent]
    if link.drained == link.fetched or machine.array[0].position < end:
        return False
    if child.drained < child.fetched and _slot(machine, child, child.drained).end <= end:
        return False
    link.target = _holding(machine, parent, link.target, end - 1)
    return bool(link.target < parent.fetched)


@_kernel
def _serve_down(machine: Machine, number: int) -> None:
    link = machine.links[number]
    channel = machine.channels[link.down]
    if link.latency and not link.is_output:
        _note_free_buffers(machine, link)
    if channel.left == 0 and _can_fetch(machine, link) and _is_answered(machine, link, channel):
        channel.pending, channel.due, machine.array[0].stirred = 1, link.start, 1
        # Clearing a buffer for new sums takes a cycle and no port. Buffers start out clear.
        channel.left, channel.parent_share, channel.child_share = 1.0 if link.start else _TINY, 0.0, 0.0
        if _carries_down(link):
            _send(machine, channel, machine.transfers[link.transfer], link.start)
    vacated = not link.is_output or link.fetched - link.drained < link.buffers
    if channel.pending and channel.left <= 1 + _TINY and vacated:
        channel.pending, machine.array[0].stirred = 0, 1
        _fetch(machine, number)


@_kernel
def _serve_up(machine: Machine, link: Record) -> None:
    channel = machine.channels[link.up]
    if channel.left == 0 and _can_drain(machine, link):
        slot = _slot(machine, link, link.drained)
        channel.pending = machine.array[0].stirred = 1
        _send(machine, channel, machine.transfers[slot.transfer], slot.end + (link.buffers - 1) * link.span)
    if channel.pending and channel.left <= 1 + _TINY:
        channel.pending, machine.array[0].stirred = 0, 1
        _drain(machine, link)


@_kernel
def _can_step(machine: Machine) -> bool:
    """Whether every operand that the next step reads has arrived, and the pipeline to the units has room."""
    array = machine.array[0]
    if array.left > 0 or array.position >= array.end:
        return False
    for number in (array.weights, array.inputs, array.outputs):
        link = machine.links[number]
        if link.start == array.position:
            if (machine.channels[link.down].left > 0 and _carries_down(link)) or machine.channels[link.up].left > 0:
                return False
            if not _find_source(machine, link) or link.source >= machine.links[link.parent].landed:
                return False
    return True


@_kernel
def _step(machine: Machine) -> None:
    """Load the units, compute and store. These moves are pipelined: they occupy their ports from now on."""
    array = machine.array[0]
    outputs = machine.links[array.outputs]
    results, reads_sums = machine.transfers[outputs.transfer], _carries_down(outputs)
    first = 0
    for at in range(len(machine.loops) if array.combine == TABLE else 0):
        first += machine.counters[array.outputs, at].value * machine.loops[at].pitch
    for number in (array.weights, array.inputs, array.outputs):
        link = machine.links[number]
        if link.start == array.position:
            if _carries_down(link):
                _send(machine, machine.channels[link.down], machine.transfers[link.transfer], link.start + link.span)
            _fetch(machine, number)
    if array.combine == TABLE:
        _look_up(machine, results, first)
    else:
        _compute(machine, results)
    if array.sparse:
        _count_points(machine, results, reads_sums)
    _send(machine, machine.channels[outputs.up], results, outputs.start)
    outputs.target = outputs.source
    _drain(machine, outputs)
    folds = array.skew > 0 and outputs.start // array.fold > array.position // array.fold
    array.left, array.pending = array.step_cycles + (array.skew if folds else 0), 1
    array.steps += 1


@_kernel
def _serve_array(machine: Machine) -> None:
    array = machine.array[0]
    if _can_step(machine):
        _step(machine)
    if array.pending and array.left <= 1 + _TINY:
        array.pending, array.position = 0, machine.links[array.outputs].start
    if array.position >= array.period_end:
        array.stirred, array.period_end = 1, (array.position // array.period + 1) * array.period


@_kernel
def _serve_links(machine: Machine) -> None:
    """Start and move all that can now: outputs from the bottom, then fetches from the top."""
    array = machine.array[0]
    array.stirred, array.alarm = 0, np.inf
    number = machine.links[array.outputs].parent
    while machine.links[number].parent >= 0:
        _serve_up(machine, machine.links[number])
        number = machine.links[number].parent
    for number in range(len(machine.links)):
        if machine.links[number].parent >= 0 and machine.links[number].child >= 0:
            _serve_down(machine, number)


@_kernel
def _line_up(machine: Machine) -> int:
    """Queue the channels that can move, the one that must start soonest first, and count them."""
    channels, queue, busy = machine.channels, machine.queue, 0
    progress = min(1.0, (machine.array[0].position + 1) / (machine.array[0].now + 1))  # positions a cycle, so far
    for number in range(len(channels)):
        channel = channels[number]
        if channel.left > channel.pending + _TINY * channel.pending:
            channel.latest = channel.due - channel.left * progress
            ahead = channel.due - machine.array[0].position
            channel.steady = channel.left * progress / ahead if channel.latest > machine.array[0].position else 0.0
            # Where the units take every cycle of a port, others cost them the same whenever they go, so they go first.
            if channel.parent_share >= 1 and channel.every_step:
                channel.latest = np.inf
            at = busy
            while at > 0 and channels[queue[at - 1]].latest > channel.latest:
                queue[at] = queue[at - 1]
                at -= 1
            queue[at] = number
            busy += 1
    return busy


@_kernel
def _hasten(machine: Machine, channel: Record, pace: float) -> None:
    """Add to a channel's pace, as far as its ports have time left."""
    parent, child = machine.ports[channel.parent_port], machine.ports[channel.child_port]
    if pace * channel.parent_share > parent.spare + _TINY:
        pace = parent.spare / channel.parent_share
    if pace * channel.child_share > child.spare + _TINY:
        pace = child.spare / channel.child_share
    if pace > _TINY:
        channel.pace += pace
        parent.spare -= pace * channel.parent_share
        child.spare -= pace * channel.child_share


@_kernel
def _share_ports(machine: Machine, busy: int) -> float:
    """Give each channel its steady pace and then, in turn, what is left. Return the time until the next event."""
    array = machine.array[0]
    wait: float = array.left - array.pending if array.left > 0 else np.inf
    wait = min(wait, array.alarm - array.now)
    for at in range(busy):
        channel = machine.channels[machine.queue[at]]
        machine.ports[channel.parent_port].spare = machine.ports[channel.child_port].spare = 1.0
        channel.pace = 0.0
    for at in range(busy if busy > 1 else 0):
        _hasten(machine, machine.channels[machine.queue[at]], machine.channels[machine.queue[at]].steady)
    for at in range(busy):
        channel = machine.channels[machine.queue[at]]
        _hasten(machine, channel, 1.0 - channel.pace)
        if channel.left - channel.pending < wait * channel.pace:
            wait = (channel.left - channel.pending) / channel.pace
    return wait


@_kernel
def _pass_time(machine: Machine, busy: int, wait: float) -> None:
    array = machine.array[0]
    array.now += wait
    array.stirred |= array.now + _TINY >= array.alarm
    array.left = array.left - wait if array.left - wait > _TINY else 0.0
    for at in range(busy):
        channel = machine.channels[machine.queue[at]]
        channel.left -= wait * channel.pace
        if channel.left <= channel.pending + _TINY and not channel.pipelined:
            array.stirred = 1
        if channel.left <= _TINY:
            channel.left = 0.0
            link = machine.links[channel.link]
            link.landed += link.down == machine.queue[at]


@numba.njit(cache=True, nogil=True, _nrt=False, no_cfunc_wrapper=True)  # type: ignore[untyped-decorator]
def simulate(machine: Machine, events: int) -> bool:
    """Run for at most so many events, and say whether everything has come to rest."""
    array = machine.array[0]
    for _ in range(events):
        _serve_array(machine)
        if array.stirred:
            _serve_links(machine)
        if array.stirred or array.busy:
            array.busy = _line_up(machine)
        wait = _share_ports(machine, array.busy)
        if wait == np.inf:
            return True
        _pass_time(machine, array.busy, wait)
    return False
