"""How transfers share the ports, and how time passes."""

from typing import Any

import numpy as np

from tilewright.execute.kernels.jit import TINY, Record, kernel
from tilewright.execute.state import Machine


@kernel
def _occupy(port: Record, bits: float, made: float) -> Any:
    """Count the whole accesses that move so many bits, and give the cycles of the share of them that is made."""
    accesses = made * (np.ceil(bits / port.width_bits - 1e-9) if bits > port.width_bits else 1.0 * (bits > 0))
    port.accesses += accesses
    return accesses / port.rate


@kernel
def send(machine: Machine, channel: Record, transfer: Record, due: int) -> None:
    """Put a transfer on a channel, which the array needs done by position `due`, and count what passes."""
    written = transfer.recalls - transfer.writes + transfer.child_blanks
    channel.parent_elements += transfer.writes - transfer.reads + transfer.parent_blanks
    channel.child_elements += written
    channel.hops += written - transfer.chain_elements
    parent = _occupy(machine.ports[channel.parent_port], transfer.parent_busiest * channel.parent_bits, channel.made)
    child = _occupy(machine.ports[channel.child_port], transfer.child_busiest * channel.child_bits, 1.0)
    cycles = max(parent, child, (transfer.writes - transfer.reads) * channel.finishing, TINY)
    if channel.pipelined and channel.alone and cycles <= min(1.0, machine.array[0].step_cycles):
        return  # nothing can delay it past the end of its step
    channel.left, channel.due, channel.parent_share, channel.child_share = cycles, due, parent / cycles, child / cycles
    machine.array[0].busy += 1


@kernel
def line_up(machine: Machine) -> int:
    """Queue the channels that can move, the one that must start soonest first, and count them."""
    channels, queue, busy = machine.channels, machine.queue, 0
    progress = min(1.0, (machine.array[0].position + 1) / (machine.array[0].now + 1))  # positions a cycle, so far
    for number in range(len(channels)):
        channel = channels[number]
        if channel.left > channel.pending + TINY * channel.pending:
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


@kernel
def _hasten(machine: Machine, channel: Record, pace: float) -> None:
    """Add to a channel's pace, as far as its ports have time left."""
    parent, child = machine.ports[channel.parent_port], machine.ports[channel.child_port]
    if pace * channel.parent_share > parent.spare + TINY:
        pace = parent.spare / channel.parent_share
    if pace * channel.child_share > child.spare + TINY:
        pace = child.spare / channel.child_share
    if pace > TINY:
        channel.pace += pace
        parent.spare -= pace * channel.parent_share
        child.spare -= pace * channel.child_share


@kernel
def share_ports(machine: Machine, busy: int) -> float:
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


@kernel
def pass_time(machine: Machine, busy: int, wait: float) -> None:
    array = machine.array[0]
    array.now += wait
    array.stirred |= array.now + TINY >= array.alarm
    array.left = array.left - wait if array.left - wait > TINY else 0.0
    for at in range(busy):
        channel = machine.channels[machine.queue[at]]
        channel.left -= wait * channel.pace
        if channel.left <= channel.pending + TINY and not channel.pipelined:
            array.stirred = 1
        if channel.left <= TINY:
            channel.left = 0.0
            link = machine.links[channel.link]
            link.landed += link.down == machine.queue[at]
