"""Whether an accelerator is complete: every operand has a way from its home to the MACs."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

from tilewright.errors import UserError
from tilewright.hardware.accelerator import Flow, Hardware, Memory
from tilewright.hardware.in_memory import wiring_problems
from tilewright.hardware.vector import REGISTERS, VectorUnit

OPERANDS = ("W", "I", "O")
MAX_AXES = 8
MAX_MEMORIES = 16
MAX_UNITS = 2**32
MAX_LANES = 2**20


def flows_of(operand: str) -> tuple[Flow, ...]:
    """The ways in which an operand can cross a memory's edge."""
    return tuple(Flow) if operand == "O" else (Flow.READ_DOWN, Flow.WRITE_FROM_ABOVE)


def check_hardware(hardware: Hardware) -> None:
    """Raise a UserError for the first rule that the accelerator breaks."""
    for problem in _problems(hardware):
        raise UserError(problem)


def _problems(hardware: Hardware) -> Iterator[str]:
    axes = [axis.name for axis in hardware.axes]
    for count, limit, what in (
        (len(axes), MAX_AXES, "axes"),
        (len(hardware.memories), MAX_MEMORIES, "memories"),
        (hardware.units, MAX_UNITS, "MAC units"),
    ):
        if count > limit:
            yield f"there are {count:,} {what} and the limit is {limit:,}. Use fewer."
    yield from _repeats(axes, "axes")
    yield from _repeats((memory.name for memory in hardware.memories), "memories")
    for axis in hardware.axes:
        if axis.systolic and not axis.multicast:
            yield f"axis {axis.name} is systolic, so its units pass each input on. Remove `multicast: false`."
        for unroll in axis.dataflow or ():
            if unroll.exact and (unroll.size or 0) > axis.size:
                yield f"axis {axis.name} has {axis.size} units and its dataflow unrolls {unroll.size}. Unroll less."
    for memory in hardware.memories:
        for problem in (*_memory_problems(memory, axes), *_zero_problems(memory), *_port_problems(hardware, memory)):
            yield f"memory {memory.name}: {problem}"
    yield from (f"mac: {problem}" for problem in hardware.zeros.problems())
    yield from (f"macro: {problem}" for problem in wiring_problems(hardware))
    if not 0.5 <= hardware.confidence < 1:
        yield f"the confidence is {hardware.confidence:.0%}. Give at least 50% and less than 100%, such as 99.9%."
    yield from _repeats([*(x.name for x in hardware.vector_units), *(x.name for x in hardware.links)], "units or links")
    for near, far in itertools.pairwise(hardware.links):
        if far.chips <= near.chips:
            yield f"link {far.name} joins {far.chips} chips, no more than {near.name}. List the links from the nearest."
    if hardware.narrow and (hardware.macro or len(axes) == MAX_AXES):
        yield f"narrow widths take an axis of their own, and no macro. Remove them, or use under {MAX_AXES} axes."
    for unit in hardware.vector_units:
        yield from (f"vector unit {unit.name}: {problem}" for problem in _unit_problems(hardware, unit))
    for operand in OPERANDS:
        if not (levels := hardware.levels(operand)):
            yield f"no memory holds {operand}. Add it to the operands of the outermost memory."
        elif unserved := [axis for axis in axes if axis not in hardware.served(levels[-1], operand)]:
            yield (
                f"memory {levels[-1].name} is the outermost that holds {operand}, so it must serve the whole array. "
                f"Let it serve {', '.join(unserved)}, and check that the memories are listed from the innermost."
            )


def _repeats(names: Iterable[str], what: str) -> Iterator[str]:
    return (f"two {what} are called {name}. Rename one." for name, count in Counter(names).items() if count > 1)


def _memory_problems(memory: Memory, axes: list[str]) -> Iterator[str]:
    if not memory.operands:
        yield "it holds nothing. Give it some of W, I and O as operands, or remove it."
    if len(set(memory.operands)) < len(memory.operands):
        yield f"its operands are {', '.join(memory.operands)}. Name each once."
    for axis in memory.serves:
        if axis not in axes:
            yield f"it serves {axis}, which is no axis. The axes are {', '.join(axes) or 'none'}."
    for operand in memory.bypass:
        if operand not in memory.operands:
            yield f"{operand} may bypass it but is not among its operands. Add it there, or remove it from bypass."


def _zero_problems(memory: Memory) -> Iterator[str]:
    spared = [sparing.operand for sparing in memory.sparing]
    for operand in (*dict(memory.formats), *spared):
        if operand not in memory.operands:
            yield f"it formats, gates or skips {operand}, which it does not hold. Add it to the operands, or remove it."
    for operand, leaders, _ in memory.sparing:
        if spared.count(operand) > 1:
            yield f"it both gates and skips {operand}. Keep one: skipping saves the energy too."
        if operand in leaders or not leaders:
            others = " or ".join(x for x in "WI" if x != operand)
            yield f"{operand} can be gated or skipped only on the zeros of {others}. For its own, give it a format."


def _unit_problems(hardware: Hardware, unit: VectorUnit) -> Iterator[str]:
    usable = [memory.name for memory in hardware.memories if {"I", "O"} <= set(memory.operands)]
    if any(memory.name == REGISTERS for memory in hardware.memories):
        yield f"its own registers are called {REGISTERS}, and so is a memory. Rename that."
    if unit.memory not in usable:
        yield f"it works from {unit.memory}, and needs a memory that holds I and O: {', '.join(usable) or 'add one'}."
    if not unit.operations:
        yield "it does nothing. Give it operations, like `arithmetic: {rate: 1, energy: 1 pJ}`."
    if unit.lanes > MAX_LANES:
        yield f"it has {unit.lanes:,} lanes and the limit is {MAX_LANES:,}. Use fewer."


def _port_problems(hardware: Hardware, memory: Memory) -> Iterator[str]:
    yield from _repeats((port.name for port in memory.ports), "ports")
    for port in memory.ports:
        if port.word_bits > port.width_bits:
            yield f"port {port.name} is {port.width_bits} bits wide, less than its word of {port.word_bits}. Widen it."
    for operand in memory.operands:
        home = memory is hardware.levels(operand)[-1]
        for flow in flows_of(operand):
            ports = [port.name for port in memory.ports if (operand, flow) in port.carries]
            way = f"the {flow.name.lower()} of {operand}"
            if len(ports) > 1:
                yield f"ports {' and '.join(ports)} both carry {way}. Give it to one."
            if not ports and not (home and flow in (Flow.READ_UP, Flow.WRITE_FROM_ABOVE)):
                yield f"no port carries {way}. Add it to one."
