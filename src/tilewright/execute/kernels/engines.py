"""The simulation: values move between buffers at the moments that the ports allow.

The last cycle of a step or a transfer overlaps the first of any transfer that waits for it, so values move when
one cycle is left. The array waits until its tiles have fully arrived. Nothing else orders the moves: a missing
dependency would give wrong outputs.
"""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np

from tilewright.execute.kernels.jit import TINY, Record, kernel
from tilewright.execute.kernels.moves import compute, count_points, drain, fetch, look_up
from tilewright.execute.kernels.periods import carries_down, find_source, holding, slot_of
from tilewright.execute.kernels.ports import line_up, pass_time, send, share_ports
from tilewright.execute.state import TABLE, Machine


@kernel
def _has_buffer(machine: Machine, link: Record) -> bool:
    """Whether the next fetch can begin. A single buffer is taken until its period's last step; others less long.

    One of several is free once the level below has copied from it, and new sums may follow the old ones out of it.
    """
    if link.is_output:
        leaving = link.buffers > 1 and machine.channels[link.up].pending
        return bool(link.fetched - link.drained < link.buffers + leaving)
    return bool(link.fetched < link.buffers or slot_of(machine, link, link.fetched).end <= _read_up_to(machine, link))


@kernel
def _read_up_to(machine: Machine, link: Record) -> Any:
    reader = machine.links[link.child]
    return reader.start if link.buffers > 1 and reader.child >= 0 else machine.array[0].position


@kernel
def _note_free_buffers(machine: Machine, link: Record) -> None:
    for period in range(max(0, link.fetched - link.buffers), link.fetched):
        slot = slot_of(machine, link, period)
        if slot.taken and slot.end <= _read_up_to(machine, link):
            slot.taken, slot.since = 0, machine.array[0].now


@kernel
def _is_answered(machine: Machine, link: Record, channel: Record) -> bool:
    """Whether the parent's latency has passed. An input is asked for once it has a buffer and a source."""
    if not link.latency or not carries_down(link):
        return True
    array = machine.array[0]
    if not channel.waits:
        source = slot_of(machine, machine.links[link.parent], link.source)
        channel.asked = array.now if link.is_output else max(slot_of(machine, link, link.fetched).since, source.since)
    channel.waits = array.now + TINY < channel.asked + link.latency
    if channel.waits:
        array.alarm = min(array.alarm, channel.asked + link.latency)
    return not channel.waits


@kernel
def _can_fetch(machine: Machine, link: Record) -> bool:
    """Whether the next period has a buffer and a source, and its partial sums are not still on their way up."""
    if link.start >= machine.array[0].end or not _has_buffer(machine, link):
        return False
    if not carries_down(link):
        # New sums need their place in the parent only when they go up, unless its one buffer holds up the array.
        return find_source(machine, link) or bool(machine.links[link.parent].buffers > 1)
    for period in range(link.drained, link.fetched if link.is_output else 0):
        if slot_of(machine, link, period).tile == link.tile:
            return False
    return find_source(machine, link)


@kernel
def _can_drain(machine: Machine, link: Record) -> bool:
    """Whether the oldest tile of outputs has had its last step, all its parts have come up, and it has a place."""
    end, child, parent = slot_of(machine, link, link.drained).end, machine.links[link.child], machine.links[link.parent]
    if link.drained == link.fetched or machine.array[0].position < end:
        return False
    if child.drained < child.fetched and slot_of(machine, child, child.drained).end <= end:
        return False
    link.target = holding(machine, parent, link.target, end - 1)
    return bool(link.target < parent.fetched)


@kernel
def _serve_down(machine: Machine, number: int) -> None:
    link = machine.links[number]
    channel = machine.channels[link.down]
    if link.latency and not link.is_output:
        _note_free_buffers(machine, link)
    if channel.left == 0 and _can_fetch(machine, link) and _is_answered(machine, link, channel):
        channel.pending, channel.due, machine.array[0].stirred = 1, link.start, 1
        # Clearing a buffer for new sums takes a cycle and no port. Buffers start out clear.
        channel.left, channel.parent_share, channel.child_share = 1.0 if link.start else TINY, 0.0, 0.0
        if carries_down(link):
            send(machine, channel, machine.transfers[link.transfer], link.start)
    vacated = not link.is_output or link.fetched - link.drained < link.buffers
    if channel.pending and channel.left <= 1 + TINY and vacated:
        channel.pending, machine.array[0].stirred = 0, 1
        fetch(machine, number)


@kernel
def _serve_up(machine: Machine, link: Record) -> None:
    channel = machine.channels[link.up]
    if channel.left == 0 and _can_drain(machine, link):
        slot = slot_of(machine, link, link.drained)
        channel.pending = machine.array[0].stirred = 1
        send(machine, channel, machine.transfers[slot.transfer], slot.end + (link.buffers - 1) * link.span)
    if channel.pending and channel.left <= 1 + TINY:
        channel.pending, machine.array[0].stirred = 0, 1
        drain(machine, link)


@kernel
def _can_step(machine: Machine) -> bool:
    """Whether every operand that the next step reads has arrived, and the pipeline to the units has room."""
    array = machine.array[0]
    if array.left > 0 or array.position >= array.end:
        return False
    for number in (array.weights, array.inputs, array.outputs):
        link = machine.links[number]
        if link.start == array.position:
            if (machine.channels[link.down].left > 0 and carries_down(link)) or machine.channels[link.up].left > 0:
                return False
            if not find_source(machine, link) or link.source >= machine.links[link.parent].landed:
                return False
    return True


@kernel
def _step(machine: Machine) -> None:
    """Load the units, compute and store. These moves are pipelined: they occupy their ports from now on."""
    array = machine.array[0]
    outputs = machine.links[array.outputs]
    results, reads_sums = machine.transfers[outputs.transfer], carries_down(outputs)
    first = 0
    for at in range(len(machine.loops) if array.combine == TABLE else 0):
        first += machine.counters[array.outputs, at].value * machine.loops[at].pitch
    for number in (array.weights, array.inputs, array.outputs):
        link = machine.links[number]
        if link.start == array.position:
            if carries_down(link):
                send(machine, machine.channels[link.down], machine.transfers[link.transfer], link.start + link.span)
            fetch(machine, number)
    if array.combine == TABLE:
        look_up(machine, results, first)
    else:
        compute(machine, results)
    if array.sparse:
        count_points(machine, results, reads_sums)
    send(machine, machine.channels[outputs.up], results, outputs.start)
    outputs.target = outputs.source
    drain(machine, outputs)
    folds = array.skew > 0 and outputs.start // array.fold > array.position // array.fold
    array.left, array.pending = array.step_cycles + (array.skew if folds else 0), 1
    array.steps += 1


@kernel
def _serve_array(machine: Machine) -> None:
    array = machine.array[0]
    if _can_step(machine):
        _step(machine)
    if array.pending and array.left <= 1 + TINY:
        array.pending, array.position = 0, machine.links[array.outputs].start
    if array.position >= array.period_end:
        array.stirred, array.period_end = 1, (array.position // array.period + 1) * array.period


@kernel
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


def _compile_on_first_call() -> Callable[[Machine, int], bool]:
    # Numba notices edits only in this file, but it does key its cache on what the entry point closes over.
    version = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))

    def simulate(machine: Machine, events: int) -> bool:
        """Run for at most so many events, and say whether everything has come to rest."""
        machine.array[0].version = version
        array = machine.array[0]
        for _ in range(events):
            _serve_array(machine)
            if array.stirred:
                _serve_links(machine)
            if array.stirred or array.busy:
                array.busy = line_up(machine)
            wait = share_ports(machine, array.busy)
            if wait == np.inf:
                return True
            pass_time(machine, array.busy, wait)
        return False

    return cast(
        Callable[[Machine, int], bool], numba.njit(cache=True, nogil=True, _nrt=False, no_cfunc_wrapper=True)(simulate)
    )


simulate = _compile_on_first_call()
