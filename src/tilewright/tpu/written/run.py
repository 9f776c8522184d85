"""Running a program on given arrays."""

from collections.abc import Sequence

import numpy as np

from tilewright.errors import UserError
from tilewright.tpu import isa
from tilewright.tpu.cells import RegisterUnit, check_work
from tilewright.tpu.chip import Chip
from tilewright.tpu.machine import Machine
from tilewright.tpu.numbers import Values
from tilewright.tpu.program import Program
from tilewright.tpu.results import Computed, LayerRun, Simulation
from tilewright.tpu.written.accesses import Space
from tilewright.tpu.written.interpreter import Interpreter
from tilewright.tpu.written.memory import Store

MAX_BYTES = 2**30  # of a larger memory, only this much is used


def run_program(
    name: str,
    instructions: Sequence[isa.Instruction],
    machine: Machine,
    host: Values | None = None,
    weights: Values | None = None,
    registers: bool = False,
) -> Simulation:
    """The arrays' bytes start at address 0 of the host and of the weight memory.

    The output is what the program's `write_host` instructions wrote, from the lowest address to the highest.
    """
    _check_machine(machine)
    for role, values in ((isa.Role.HOST, host), (isa.Role.WEIGHTS, weights)):
        if values is not None:
            _check_width(values, role, instructions, machine)
    chip, unit = Chip(machine), RegisterUnit(machine) if registers else None
    interpreter = Interpreter(chip, instructions, _stores(machine, host, weights)).run()
    if unit:
        check_work(machine, chip.timeline.folds, sum(chip.timeline.busy(isa.Unit.MATRIX, 1)))
        chip = Chip(machine, unit)
        interpreter = Interpreter(chip, instructions, _stores(machine, host, weights)).run()
    computed = Computed({"output": _sent(interpreter)}, cell_states=tuple(unit.states) if unit else ())
    cycles = chip.timeline.cycles(interpreter.layers)
    layers = tuple(LayerRun(f"layer {n}", "Program", False, x, chip.tallies[n]) for n, x in enumerate(cycles))
    return Simulation(name, machine, Program(tuple(instructions)), layers, chip.timeline, lambda: computed)


def _stores(machine: Machine, host: Values | None, weights: Values | None) -> dict[Space, Store]:
    """Separate buffers share one range of addresses, the inputs' first."""
    given, size = 0 if weights is None else weights.nbytes, machine.size_bytes(machine.weight_memory)
    if given > size or (host is not None and host.nbytes > MAX_BYTES):
        raise UserError(
            f"A program may have {size:,} bytes of weights and {MAX_BYTES:,} of input. Give smaller arrays."
        )
    buffers = {x.name: min(machine.size_bytes(x), MAX_BYTES) for x in (machine.input_buffer, machine.output_buffer)}
    sums = machine.size_bytes(machine.accumulators) if machine.accumulators else MAX_BYTES
    return {
        Space.HOST: Store(MAX_BYTES, host),
        Space.WEIGHTS: Store(min(size, given + MAX_BYTES), weights),
        Space.BUFFER: Store(sum(buffers.values())),
        Space.ACCUMULATORS: Store(min(sums, MAX_BYTES)),
    }


def _check_machine(machine: Machine) -> None:
    parts = {x.name for x in vars(machine).values() if x in machine.hardware.memories}
    shares_fifo = machine.fifo in (machine.input_buffer, machine.output_buffer, machine.accumulators)
    if shares_fifo or len(parts) < len(machine.hardware.memories) or machine.hardware.mac_cycles > 1:
        raise UserError(
            "a program's addresses are those of a TPU, with a FIFO for weights alone, one level of buffers and MACs "
            f"of one cycle. {machine.hardware.name} is built otherwise, so it runs only compiled models."
        )


def _check_width(values: Values, role: isa.Role, instructions: Sequence[isa.Instruction], machine: Machine) -> None:
    """Bytes may stand for anything. A wider type that the program never reads is a slip, such as NumPy's default."""
    types = [x.type for x in instructions if isinstance(x, isa.SetConfig) and x.operand is role] + [machine.number]
    if values.itemsize not in (1, *(kind.bytes for kind in types)):
        raise UserError(
            f"the {role} operand is {' or '.join(dict.fromkeys(types))}, and its array is {values.dtype}. "
            "Convert the array with .astype, or give mixed types as bytes with .view('uint8')."
        )


def _sent(interpreter: Interpreter) -> Values:
    """With the last transfer's type and row length, if they divide it."""
    if not interpreter.sent:
        return np.zeros(0, np.uint8)
    last, dtype = interpreter.sent[-1]
    start, stop = min(x.start for x, _ in interpreter.sent), max(x.stop for x, _ in interpreter.sent)
    content = interpreter.stores[Space.HOST].content[start:stop].copy()
    if len(content) % dtype.itemsize:
        return content
    values, pitch = content.view(dtype), last.pattern.rows[0].step
    return values if len(values) % pitch else values.reshape(-1, pitch)
