"""Running a model, or a program that someone wrote, and what comes of it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilewright.errors import UserError
from tilewright.plan import Leaf
from tilewright.tpu import isa
from tilewright.tpu.accesses import Space
from tilewright.tpu.cells import CellState, RegisterUnit
from tilewright.tpu.compiler import Compiled, Compiler, elements_in, main_step
from tilewright.tpu.graph import ChipStep, Encodings, HostStep, Model, Product, Step, View
from tilewright.tpu.machine import MAX_SCRATCH_BYTES, Machine
from tilewright.tpu.numbers import Values, ceil_div
from tilewright.tpu.placement import aligned
from tilewright.tpu.program import Program, Segment
from tilewright.tpu.quantize import Feed, calibrate, relative_error, sample
from tilewright.tpu.simulator import Simulator
from tilewright.tpu.tiling import Solve
from tilewright.tpu.timeline import Cycles, Event, Tally, perfetto
from tilewright.viewable import Viewable

FORMAT = 1
MAX_CELL_CYCLES = 2**32


class LayerRun(NamedTuple):
    """A layer's cycles run from the end of the layers before it to its own.

    `error` is against the float32 model, if there is one. `plans` has the mapping of each of its products.
    """

    name: str
    op: str
    on_host: bool
    macs: int
    cycles: Cycles
    energy_by_part: dict[str, float]
    weight_bytes: int
    host_bytes: int
    error: float | None = None
    plans: tuple[Leaf, ...] = ()

    @property
    def energy_pj(self) -> float:
        return sum(self.energy_by_part.values())

    @property
    def mapped_cycles(self) -> int | None:
        """What the cost model gives for the same mappings."""
        return sum(plan.cost.cycles for plan in self.plans) if self.plans else None


@dataclass(frozen=True)
class Simulation(Viewable):
    """`cell_states` has the first cycles in which the array worked, if it ran at register level."""

    name: str
    machine: Machine
    program: Program
    layers: tuple[LayerRun, ...]
    outputs: dict[str, Values]
    timeline: tuple[Event, ...]
    cell_states: tuple[CellState, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def output(self) -> Values:
        """The first output."""
        return next(iter(self.outputs.values()))

    @property
    def macs(self) -> int:
        """Those of the model that ran on the chip."""
        return sum(layer.macs for layer in self.layers)

    @property
    def shares(self) -> Cycles:
        return Cycles.summed(layer.cycles for layer in self.layers)

    @property
    def cycles(self) -> int:
        return self.shares.total

    @property
    def seconds(self) -> float:
        return self.cycles / self.machine.clock_hz

    @property
    def tops(self) -> float:
        return 2 * self.macs / self.seconds / 1e12 if self.cycles else 0.0

    @property
    def energy_pj(self) -> float:
        return sum(layer.energy_pj for layer in self.layers)

    @property
    def intensity(self) -> float | None:
        """MACs for each byte fetched from the weight memory, padding included."""
        fetched = sum(layer.weight_bytes for layer in self.layers)
        return self.macs / fetched if fetched else None

    @property
    def roof_tops(self) -> float:
        """The most that the roofline allows at this intensity."""
        ridge = self.machine.ridge
        return self.machine.peak_tops * (min(1.0, self.intensity / ridge) if self.intensity and ridge else 1.0)

    def trace(self) -> dict[str, object]:
        """The timeline, to save as JSON and open in Perfetto."""
        names = [layer.name for layer in self.layers]
        return perfetto(self.timeline, self.program.instructions, names, self.machine.clock_hz)

    def to_dict(self) -> dict[str, object]:
        machine = self.machine
        total = {"macs": self.macs, "cycles": self.cycles, "seconds": self.seconds, "tops": self.tops}
        roofline = {"intensity": self.intensity, "ridge": machine.ridge, "peak_tops": machine.peak_tops}
        return {
            "format": FORMAT,
            "workload": self.name,
            "arch": machine.hardware.name,
            "total": total | {"energy_pj": self.energy_pj, "instructions": len(self.program.instructions)},
            "cycles": self.shares._asdict(),
            "roofline": roofline | {"roof_tops": self.roof_tops},
            "layers": [_layer_to_dict(layer) for layer in self.layers],
            "on_host": [{"name": layer.name, "op": layer.op} for layer in self.layers if layer.on_host],
            "outputs": {name: {"shape": x.shape, "type": x.dtype.name} for name, x in self.outputs.items()},
            "notes": self.notes,
        }


def _layer_to_dict(layer: LayerRun) -> dict[str, object]:
    entries = {name: value for name, value in layer._asdict().items() if name != "plans"}
    derived = {"cycles": layer.cycles.total, "energy_pj": layer.energy_pj, "mapped_cycles": layer.mapped_cycles}
    return entries | layer.cycles._asdict() | derived


def run_model(
    model: Model,
    machine: Machine,
    solve: Solve,
    feed: Feed,
    samples: Sequence[Feed] = (),
    registers: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Simulation:
    """Compile, calibrate on `samples`, or else on the `feed` itself, and run."""
    compiler = Compiler(model, machine, solve)
    encodings, expected = calibrate(model, machine.number, feed, samples)
    compiled = compiler.compile(encodings)
    unit = _register_unit(machine, compiled.program) if registers else None
    simulator = Simulator(machine, compiled.program, _host_image(model, compiled, feed), unit)
    errors: list[float | None] = []

    def after_layer(number: int) -> None:
        step = main_step(compiled.layers[number])
        got = _values(simulator, compiled, encodings, step.writes[0], step, sample) if step in expected else None
        errors.append(None if got is None else relative_error(got, expected[step]))
        if progress:
            progress(number + 1, len(compiled.layers))

    cycles = simulator.run(after_layer)
    layers = tuple(
        _layer(compiled, *row) for row in zip(compiled.layers, cycles, simulator.tallies, errors, strict=True)
    )
    outputs = {name: _values(simulator, compiled, encodings, x, None, np.copy) for name, x in model.outputs.items()}
    states = tuple(unit.states) if unit else ()
    return Simulation(
        model.name, machine, compiled.program, layers, outputs, tuple(simulator.events), states, tuple(model.notes)
    )


def run_program(
    name: str,
    instructions: Iterable[isa.Instruction],
    machine: Machine,
    host: Values | None = None,
    weights: Values | None = None,
    registers: bool = False,
) -> Simulation:
    """The arrays' bytes start at address 0 of the host and of the weight memory.

    The output is what the program's `write_host` instructions wrote, from the lowest address to the highest.
    """
    weight_bytes, size = 0 if weights is None else weights.nbytes, machine.size_bytes(machine.weight_memory)
    if weight_bytes > size or (host is not None and host.nbytes > MAX_SCRATCH_BYTES):
        raise UserError(
            f"A program may have {size:,} bytes of weights and {MAX_SCRATCH_BYTES:,} of input. Give smaller arrays."
        )
    instructions = tuple(instructions)
    for role, values in ((isa.Role.HOST, host), (isa.Role.WEIGHTS, weights)):
        if values is not None:
            _check_width(values, role, instructions, machine)
    spare = range(aligned(weight_bytes), min(size, aligned(weight_bytes) + MAX_SCRATCH_BYTES))
    constants = () if weights is None else (Segment(0, weights),)
    program = Program(instructions, MAX_SCRATCH_BYTES, constants, spare)
    unit = _register_unit(machine, program) if registers else None
    simulator = Simulator(machine, program, () if host is None else (Segment(0, host),), unit)
    layers = tuple(
        LayerRun(f"layer {number}", "Program", False, x.macs, cycles, dict(x.energy_pj), x.weight_bytes, x.host_bytes)
        for number, (cycles, x) in enumerate(zip(simulator.run(), simulator.tallies, strict=True))
    )
    states = tuple(unit.states) if unit else ()
    return Simulation(name, machine, program, layers, {"output": _sent(simulator)}, tuple(simulator.events), states)


def _check_width(values: Values, role: isa.Role, instructions: Sequence[isa.Instruction], machine: Machine) -> None:
    """Bytes may stand for anything. A wider type that the program never reads is a slip, such as NumPy's default."""
    types = [x.type for x in instructions if isinstance(x, isa.SetConfig) and x.operand is role] + [machine.number]
    if values.itemsize not in (1, *(kind.bytes for kind in types)):
        raise UserError(
            f"the {role} operand is {' or '.join(dict.fromkeys(types))}, and its array is {values.dtype}. "
            "Convert the array with .astype, or give mixed types as bytes with .view('uint8')."
        )


def _sent(simulator: Simulator) -> Values:
    """With the last transfer's type and row length, if they divide it."""
    if not simulator.sent:
        return np.zeros(0, np.uint8)
    last, dtype = simulator.sent[-1]
    start, stop = min(x.start for x, _ in simulator.sent), max(x.stop for x, _ in simulator.sent)
    content = simulator.stores[Space.HOST].content[start:stop].copy()
    if len(content) % dtype.itemsize:
        return content
    values, pitch = content.view(dtype), last.pattern.rows[0].step
    return values if len(values) % pitch else values.reshape(-1, pitch)


def _register_unit(machine: Machine, program: Program) -> RegisterUnit:
    cycles = 0
    for x in program.instructions:
        if isinstance(x, isa.Matmul):
            sizes = {"M": x.rows, "C": x.columns, "K": x.filters}
            rows, columns, stream = (sizes[loop] for loop in machine.dataflow.loops)
            tiles = ceil_div(rows, machine.rows) * ceil_div(columns, machine.columns)
            cycles += tiles * (stream + 2 * machine.rows + machine.columns)
    # A cycle of a small array still takes as long as one of a few thousand cells.
    if (work := cycles * max(machine.hardware.units, 2**12)) > MAX_CELL_CYCLES:
        raise UserError(
            f"At register level this run would take {work:.2g} cell-cycles, and the limit is {MAX_CELL_CYCLES:.2g}. "
            "Use a smaller array or model, or leave out --registers: the values and the cycles are the same."
        )
    return RegisterUnit(machine)


def _host_image(model: Model, compiled: Compiled, feed: Feed) -> Iterable[Segment]:
    addresses = compiled.placement.host
    yield from (Segment(addresses[view.storage], feed[name]) for name, view in model.inputs.items())
    yield from (Segment(address, x.constant) for x, address in addresses.items() if x.constant is not None)


def _values(
    simulator: Simulator,
    compiled: Compiled,
    encodings: Encodings,
    view: View,
    step: Step | None,
    pick: Callable[[Values], Values],
) -> Values:
    """Real values from a tensor that a step has just written, or from one on the host."""
    space, addresses = Space.HOST, compiled.placement.host
    if isinstance(step, ChipStep) and view.storage in (resident := compiled.placement.sites[step].resident):
        space, addresses = Space.BUFFER, resident
    elements = elements_in(simulator.stores[space].content, addresses, encodings, view.storage)
    return encodings(view).decode(pick(view.within(elements)))


def _layer(compiled: Compiled, steps: tuple[Step, ...], cycles: Cycles, tally: Tally, error: float | None) -> LayerRun:
    main = main_step(steps)
    return LayerRun(
        main.name,
        main.op or "Convert",
        isinstance(main, HostStep),
        sum(step.macs for step in steps if isinstance(step, Product)),
        cycles,
        dict(tally.energy_pj),
        tally.weight_bytes,
        tally.host_bytes,
        error,
        tuple(compiled.tilings[step].plan for step in steps if step in compiled.tilings),
    )
