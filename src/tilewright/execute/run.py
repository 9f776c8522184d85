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
from tilewright.execute.state import TABLE, Machine
from tilewright.execute.transfers import home_contents
from tilewright.execute.values import (
    are_close,
    as_placed,
    combining,
    identity_of,
    random_inputs,
    random_parameters,
    terms_of,
)
from tilewright.execute.zeros import Zeros
from tilewright.hardware import Hardware
from tilewright.mapping import Mapping, alike, check_structure, precision_of, resolved
from tilewright.workload import Layer
from tilewright.workload.values import Reader, Values, compute, finish, reduced

Progress = Callable[[float], None]
_POINTS_BETWEEN_REPORTS = 2**24


def execute(
    layer: Layer,
    hardware: Hardware,
    mapping: Mapping,
    *,
    seed: int = 0,
    read: Reader | None = None,
    progress: Progress | None = None,
) -> Execution:
    """Run a mapping on the inputs and parameters that `read` gives for their views, or on seeded random ones.

    `progress` is told the share of the layer that is done. Every repeat of a layer starts from empty buffers and runs
    alike, so one is run and its counts are multiplied.
    """
    return Executor().run(layer, hardware, mapping, seed=seed, read=read, progress=progress)


class Executor:
    """Keeps the machines that it builds, since the tiles of a plan have few shapes."""

    def __init__(self) -> None:
        self._built: dict[tuple[Layer, Hardware, str], _Bench] = {}

    def run(
        self,
        layer: Layer,
        hardware: Hardware,
        mapping: Mapping,
        *,
        seed: int = 0,
        read: Reader | None = None,
        progress: Progress | None = None,
    ) -> Execution:
        """As `execute`. An opaque layer moves random values, and its own function gives the outputs."""
        placed = resolved(layer, hardware, mapping)
        if (key := (alike(layer, hardware), hardware, repr(mapping))) not in self._built:
            self._built[key] = _Bench(Nest(*placed))
        given, parameter = read if not layer.opaque else None, read or random_parameters(seed)
        inputs = {x.name: np.array(given(x.view), float) for x in layer.inputs} if given else random_inputs(layer, seed)
        execution = self._built[key].run(placed[0], as_placed(inputs, layer, placed[0]), parameter, progress)
        results, expected = execution.outputs.reshape(layer.output.extents), reduced(layer, inputs, parameter)
        exact = not given and combining(layer) != TABLE
        return replace(
            execution,
            correct=np.array_equal(results, expected) if exact else are_close(results, expected),
            outputs=compute(layer, read)[0] if read and layer.opaque else finish(layer, results, parameter),
        )


class _Bench:
    """The machine for one mapping, and where each tensor lies in its home."""

    def __init__(self, nest: Nest) -> None:
        check_structure(nest.layer, nest.hardware, nest.mapping)
        _refuse_too_much(nest)
        self.nest, self.assembly = nest, assemble(nest)
        self.homes = {x: home_contents(nest, x, way[-1].parent) for x, way in self.assembly.boundaries.items()}

    def run(self, layer: Layer, inputs: dict[str, Values], parameter: Reader, progress: Progress | None) -> Execution:
        """`layer` has the nest's shape, and parameters of its own. The outputs are those before the epilogue."""
        terms = None
        if combining(layer) == TABLE:
            # A first run finds what reaches the units. The second carries the terms that they make of it.
            self._simulate(first := self.assembly.fresh(), inputs, None, None)
            arrived = first.machine.arrived.reshape(2, *layer.sizes.values())
            terms = terms_of(layer, dict(zip("WI", arrived, strict=True)), parameter)
        assembly = self.assembly.fresh()
        if not any(layer.sparsity):
            return self._simulate(assembly, inputs, terms, progress)
        # How long a step takes on average is known only once its zeros have been met, so skipping takes another run.
        zeros = Zeros(self.nest, assembly, inputs)
        execution = self._simulate(zeros.prepared(assembly), inputs, terms, progress)
        if zeros.save_time:
            execution = self._simulate(zeros.paced(self.assembly.fresh()), inputs, terms, None)
        return zeros.applied(execution)

    def _simulate(
        self, assembly: Assembly, inputs: dict[str, Values], terms: Values | None, progress: Progress | None
    ) -> Execution:
        layer, machine = self.nest.layer, assembly.machine
        stored = {x: machine.store[machine.links[numbers[-1]]["base"] :] for x, numbers in assembly.links.items()}
        for operand, ((addresses, places), room) in self.homes.items():
            stored[operand][addresses] = inputs[operand].ravel()[places] if operand in inputs else identity_of(layer)
            machine.links[assembly.links[operand][-1]]["peak"] = room
        if terms is not None:
            machine.terms[:] = terms.ravel()
        _run(machine, progress)
        addresses, places = self.homes["O"][0]
        return Execution(
            levels=tuple(level for operand in layer.operands for level in _traffic(assembly, operand)),
            hops={operand: _hops(assembly, operand) * layer.repeats for operand in layer.operands},
            ports=tuple(
                PortActivity(*names, float(machine.ports[at]["accesses"] / machine.ports[at]["rate"]) * layer.repeats)
                for names, at in assembly.ports.items()
            ),
            steps=int(machine.array[0]["steps"]) * layer.repeats,
            cycles=math.ceil(round(machine.array[0]["now"], 3)) * layer.repeats + self.nest.hardware.startup_cycles,
            correct=False,  # until they have been compared
            outputs=_collect(layer, stored["O"][addresses], places),
        )


def _refuse_too_much(nest: Nest) -> None:
    layer = nest.layer
    limits.POINTS.enforce(layer.name, layer.iterations)
    limits.TERMS.enforce(layer.name, layer.iterations * (combining(layer) == TABLE))
    limits.STEPS.enforce(layer.name, math.prod(digit.size for digit in nest.temporal))
    limits.ELEMENTS.enforce(layer.name, sum(math.prod(operand.extents) for operand in layer.operands.values()))
    for operand in layer.operands:
        for strand in nest.strands(operand):
            limits.INDEX_POINTS.enforce(layer.name, math.prod(digit.size for digit in strand.digits))


def _run(machine: Machine, progress: Progress | None) -> None:
    array = machine.array[0]
    units = int(machine.links[array["outputs"]]["words"])
    resting = False
    while not resting:
        resting = simulate(machine, max(1, _POINTS_BETWEEN_REPORTS // (units + 32)))
        if progress:
            progress(float(array["position"] / array["end"]))


def _collect(layer: Layer, values: Values, places: np.ndarray) -> Values:
    """The output tensor. A home with several instances may hold parts of one sum in each."""
    outputs = np.full(layer.output.extents, identity_of(layer))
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
