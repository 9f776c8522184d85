"""Running a plan: always for its time, and for its values when they are wanted."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np
from threadpoolctl import threadpool_limits

from tilewright.errors import UserError
from tilewright.plan import Plan
from tilewright.plan.actions import Run, actions
from tilewright.tpu.cells import RegisterUnit, check_work
from tilewright.tpu.chip import Chip
from tilewright.tpu.compiler import compile_plan
from tilewright.tpu.datapath import Datapath
from tilewright.tpu.feeds import Feed, Loaded
from tilewright.tpu.fidelity import agreement
from tilewright.tpu.isa import Unit
from tilewright.tpu.machine import Machine
from tilewright.tpu.program import Program
from tilewright.tpu.quantize import Quantized
from tilewright.tpu.results import Computed, LayerRun, Simulation
from tilewright.tpu.sequencer import Sequencer
from tilewright.workload import Network
from tilewright.workload.values import Reader

MAX_VALUES = 2**30
Progress = Callable[[int, int], None] | None


def run_plan(
    plan: Plan,
    machine: Machine,
    network: Network,
    loaded: Loaded,
    values: bool = False,
    registers: bool = False,
    progress: Progress = None,
) -> Simulation:
    """The plan's layers are those of `network`, though they may be written as matrices."""
    program = compile_plan(plan, machine)
    chip = Chip(machine)
    Sequencer(chip, program, network).run(None if values else progress)
    second = Chip(machine, _register_unit(chip, program) if registers else None)
    computed = cache(partial(_compute, second, program, plan, network, loaded, progress if values else None))
    if values:
        computed()
        chip = second
    layers = tuple(
        LayerRun(
            leaf.layer.name,
            leaf.layer.op,
            machine.is_host(leaf.mapping.unit),
            cycles,
            chip.tallies[place],
            (leaf,),
            partial(lambda place: computed().errors.get(place), place),
        )
        for place, (leaf, cycles) in enumerate(zip(plan.layers, chip.timeline.cycles(len(plan.layers)), strict=True))
    )
    notes = (*plan.network.notes, *(computed().notes if values else ()))
    if not machine.hardware.clock_hz:
        notes += (f"{machine.hardware.name} has no clock, so times are at 1 GHz.",)
    return Simulation(network.name, machine, program, layers, chip.timeline, computed, values, plan, notes)


# BLAS's threads gain little on products the size of a tile, and on a busy machine they wait for each other.
@threadpool_limits.wrap(1, user_api="blas")  # type: ignore[untyped-decorator]
def _compute(
    chip: Chip, program: Program, plan: Plan, network: Network, loaded: Loaded, progress: Progress
) -> Computed:
    name, largest = max(((x, math.prod(tensor.shape)) for x, tensor in network.tensors.items()), key=lambda x: x[1])
    if largest > MAX_VALUES:
        raise UserError(
            f"{name} has {largest:,} elements, and values are computed for up to {MAX_VALUES:,} in a tensor. "
            "Give smaller sizes, or --no-values for the time and the energy alone."
        )
    tiled = {place for place, leaf in enumerate(plan.layers) if leaf.tile}
    on_host = [x.layer.name for x in plan.layers if chip.machine.is_host(x.mapping.unit) and not x.tile]
    errors: dict[int, float | None] = {}

    def seen(run: Run, reader: Reader) -> None:
        if run.place not in tiled:
            errors[run.place] = quantized.error(run.place, reader)

    quantized = Quantized(network, chip.machine.number, loaded, on_host)
    stored = quantized.network
    leaves = tuple(leaf._replace(layer=layer) for leaf, layer in zip(plan.layers, stored.layers, strict=True))
    tasks = list(actions(replace(plan, network=stored, layers=leaves)))
    datapath = Datapath(stored, tasks, quantized.feed, seen)
    Sequencer(chip, program, network, datapath).run(progress)
    with np.errstate(over="ignore"):
        outputs = {
            x: quantized.decoded(view, datapath.read).astype(loaded.types[x]) for x, view in stored.output_views.items()
        }
    expected, notes = _expected(loaded, quantized)
    states = tuple(chip.matrix.states) if isinstance(chip.matrix, RegisterUnit) else ()
    return Computed(outputs, errors, states, notes, {name: agreement(x, expected[name]) for name, x in outputs.items()})


def _expected(loaded: Loaded, quantized: Quantized) -> tuple[Feed, tuple[str, ...]]:
    """What ONNX Runtime makes of the model's own file, or else our run of the graph in float32."""
    if not loaded.reference:
        return quantized.in_float, ()
    try:
        found = dict(zip(quantized.in_float, loaded.reference(loaded.feed), strict=False))
    except UserError as error:
        return quantized.in_float, (
            f"ONNX Runtime cannot run the whole model ({error}), so errors are against our own run.",
        )
    return found, ()


def _register_unit(chip: Chip, program: Program) -> RegisterUnit:
    for kernel in program.kernels.values():
        if kernel.shares_cells:
            raise UserError(
                f"Layer {kernel.layer.name}: its mapping keeps several values in a cell, and the register level has "
                "one and its shadow. Leave out --registers."
            )
    check_work(chip.machine, chip.timeline.folds, sum(chip.timeline.busy(Unit.MATRIX, 1)))
    return RegisterUnit(chip.machine)
