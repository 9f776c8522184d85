"""Running a mapping from end to end: load the tensors, simulate, and read the outputs and the counters."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from tilewright.execute import limits
from tilewright.execute.assembly import Assembly, assemble
from tilewright.execute.kernels import simulate
from tilewright.execute.nest import Nest
from tilewright.execute.records import Execution, LevelTraffic, PortActivity
from tilewright.execute.state import Machine
from tilewright.execute.transfers import home_contents
from tilewright.execute.values import Values, identity_of, random_inputs, reference, shape_of
from tilewright.execute.zeros import Zeros
from tilewright.hardware import Hardware
from tilewright.mapping import Mapping, check_structure, precision_of, resolved
from tilewright.workload import Layer

_POINTS_BETWEEN_REPORTS = 2**24


def execute(
    layer: Layer,
    hardware: Hardware,
    mapping: Mapping,
    *,
    seed: int = 0,
    progress: Callable[[float], None] | None = None,
) -> Execution:
    """Run a mapping on seeded random values. `progress` is told the share of the layer that is done.

    Every repeat of a layer starts from empty buffers and runs alike, so one is run and its counts are multiplied.
    """
    layer, hardware, mapping = resolved(layer, hardware, mapping)
    check_structure(layer, hardware, mapping)
    nest = Nest(layer, hardware, mapping)
    _refuse_too_much(nest)
    inputs = random_inputs(layer, seed)
    assembly = assemble(nest)
    if not any(layer.sparsity):
        return _execution(nest, assembly, inputs, progress)
    # How long a step takes on average is known only once its zeros have been met, so skipping takes a second run.
    zeros = Zeros(nest, assembly, inputs)
    execution = _execution(nest, zeros.prepared(assembly), inputs, progress)
    if zeros.save_time:
        timed = _execution(nest, zeros.paced(assemble(nest)), inputs, None)
        execution = replace(timed, correct=timed.correct and execution.correct)
    return zeros.applied(execution)


def _execution(
    nest: Nest, assembly: Assembly, inputs: dict[str, Values], progress: Callable[[float], None] | None
) -> Execution:
    layer, hardware, machine = nest.layer, nest.hardware, assembly.machine
    homes = {x: home_contents(nest, x, boundaries[-1].parent) for x, boundaries in assembly.boundaries.items()}
    stored = {x: machine.store[machine.links[numbers[-1]]["base"] :] for x, numbers in assembly.links.items()}
    for operand, ((addresses, places), room) in homes.items():
        stored[operand][addresses] = inputs[operand].ravel()[places] if operand in inputs else identity_of(layer)
        machine.links[assembly.links[operand][-1]]["peak"] = room
    _run(machine, progress)
    addresses, places = homes["O"][0]
    outputs = _collect(layer, stored["O"][addresses], places)
    return Execution(
        levels=tuple(level for operand in layer.operands for level in _traffic(assembly, operand)),
        hops={operand: _hops(assembly, operand) * layer.repeats for operand in layer.operands},
        ports=tuple(
            PortActivity(*names, float(machine.ports[at]["accesses"] / machine.ports[at]["rate"]) * layer.repeats)
            for names, at in assembly.ports.items()
        ),
        steps=int(machine.array[0]["steps"]) * layer.repeats,
        cycles=math.ceil(round(machine.array[0]["now"], 3)) * layer.repeats + hardware.startup_cycles,
        correct=np.array_equal(outputs, reference(layer, inputs)),
        outputs=outputs,
    )


def _refuse_too_much(nest: Nest) -> None:
    layer = nest.layer
    limits.POINTS.enforce(layer.name, layer.iterations)
    limits.STEPS.enforce(layer.name, math.prod(digit.size for digit in nest.temporal))
    limits.ELEMENTS.enforce(layer.name, sum(math.prod(shape_of(operand)) for operand in layer.operands.values()))
    for operand in layer.operands:
        for strand in nest.strands(operand):
            limits.INDEX_POINTS.enforce(layer.name, math.prod(digit.size for digit in strand.digits))


def _run(machine: Machine, progress: Callable[[float], None] | None) -> None:
    array = machine.array[0]
    units = int(machine.links[array["outputs"]]["words"])
    resting = False
    while not resting:
        resting = simulate(machine, max(1, _POINTS_BETWEEN_REPORTS // (units + 32)))
        if progress:
            progress(float(array["position"] / array["end"]))


def _collect(layer: Layer, values: Values, places: np.ndarray) -> Values:
    """The output tensor. A home with several instances may hold parts of one sum in each."""
    outputs = np.full(shape_of(layer.output), identity_of(layer))
    with np.errstate(invalid="ignore"):
        (np.maximum if layer.reduce == "max" else np.add).at(outputs.reshape(-1), places, values)
    return outputs


def _traffic(assembly: Assembly, operand: str) -> Iterator[LevelTraffic]:
    machine, boundaries = assembly.machine, assembly.boundaries[operand]
    links, nest = machine.links[assembly.links[operand]], boundaries[0].nest
    for height, boundary in enumerate(boundaries):
        below, own, stop = links[height], links[height + 1], boundary.parent
        ends = (below, "down", "parent"), (below, "up", "parent"), (own, "up", "child"), (own, "down", "child")
        accesses = (int(machine.channels[link[way]][f"{side}_elements"]) for link, way, side in ends)
        bits = boundary.parent_bits
        if operand == "O" and nest.hardware.counting.packs_sums:
            bits = (
                boundaries[height + 1].child_bits if own["parent"] >= 0 else precision_of(nest.layer, nest.hardware).O
            )
        assert stop.level is not None
        totals = tuple(count * nest.layer.repeats for count in accesses)
        yield LevelTraffic(operand, stop.level.memory.name, totals, int(own["peak"]) * bits * stop.buffers)


def _hops(assembly: Assembly, operand: str) -> int:
    machine = assembly.machine
    channels = machine.links[assembly.links[operand]]["up" if operand == "O" else "down"]
    return int(machine.channels[channels]["hops"].sum())
