"""A link's way through its periods, and the buffers that hold them."""

from typing import Any

from tilewright.execute.kernels.jit import Record, kernel
from tilewright.execute.state import Machine


@kernel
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


@kernel
def next_period(machine: Machine, number: int) -> None:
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


@kernel
def _in_turn(link: Record, period: int) -> Any:
    """The buffer that takes a period. A division would be the slowest thing in a step."""
    return period & link.buffers - 1 if link.buffers <= 2 else period % link.buffers


@kernel
def slot_of(machine: Machine, link: Record, period: int) -> Record:
    return machine.slots[link.first_slot + _in_turn(link, period)]


@kernel
def buffer_of(link: Record, period: int) -> Any:
    return link.base + _in_turn(link, period) * link.words


@kernel
def holding(machine: Machine, parent: Record, period: int, position: int) -> int:
    """The parent's period, from this one on, whose tile covers a position. `fetched` if that is still to come."""
    period = max(period, parent.fetched - parent.buffers)
    while period < parent.fetched and slot_of(machine, parent, period).end <= position:
        period += 1
    return period


@kernel
def find_source(machine: Machine, link: Record) -> bool:
    """Whether the parent holds the tile that the link's next period draws on."""
    parent = machine.links[link.parent]
    link.source = holding(machine, parent, link.source, link.start)
    return bool(link.source < parent.fetched)


@kernel
def carries_down(link: Record) -> bool:
    return bool(not link.is_output or link.always_returns or (link.returns and link.begun > 0))
