"""Any mapping on any machine: the program moves what the executor moves, and computes what NumPy computes."""

import math
from collections import Counter
from dataclasses import replace
from random import Random

import numpy as np
from generators import random_layer, random_mapping
from tpu.machines import varied_machine

from tilewright.cost import evaluate
from tilewright.errors import UserError
from tilewright.mapping import Residence
from tilewright.plan import Leaf, Plan
from tilewright.plan.actions import actions
from tilewright.tpu import isa
from tilewright.tpu.cells import RegisterUnit
from tilewright.tpu.chip import Chip
from tilewright.tpu.compiler import compile_plan
from tilewright.tpu.datapath import Datapath
from tilewright.tpu.machine import Machine
from tilewright.tpu.sequencer import Sequencer
from tilewright.workload import Network, Tensor, values


def random_plan(seed):
    """A layer of bytes with a random mapping, drawn again until the array can run it."""
    rng = Random(seed)
    machine = Machine.of(hardware := varied_machine(rng))
    while True:
        layer = random_layer(rng, 400)
        named = {name: operand._replace(tensor=name) for name, operand in layer.operands.items()}
        layer = replace(layer, inputs=tuple(named[x.name] for x in layer.inputs), output=named["O"])
        tensors = {name: Tensor(x.extents, dtype="int32" if name == "O" else "int8") for name, x in named.items()}
        network = replace(Network.of(layer), tensors=tensors)
        for _ in range(30):
            mapping = random_mapping(rng, layer, hardware)
            try:
                if mapping.residence == Residence():
                    plan = Plan(network, hardware, (Leaf(layer, mapping, evaluate(layer, hardware, mapping)),))
                    return machine, plan, compile_plan(plan, machine)
            except UserError:
                continue


def run(machine, plan, program, feed, unit=None):
    chip, network = Chip(machine, unit), plan.network
    datapath = Datapath(network, list(actions(plan)), feed, lambda run, reader: None)
    Sequencer(chip, program, network, datapath).run()
    return chip, datapath.read(network.whole("O"))


def features(machine, program):
    (kernel,) = program.kernels.values()
    moves = [(type(x), kernel.tiles[x.tile]) for x in program.instructions if isinstance(x, isa.Move)]
    return {
        f"{machine.dataflow} stays": kernel.layer.is_product,
        "vector work": not kernel.layer.is_product,
        "sums come back": any(kind is isa.ReadTile and tile.operand == "O" for kind, tile in moves),
        "bursts": any(tile.is_burst for _, tile in moves),
        "resumed": any(isinstance(x, isa.MatmulTile) and x.resume for x in program.instructions),
        "overlapping outputs": bool(kernel.overlaps),
        "sliding window": any(x.cut.window for x in kernel.moved),
        "one scratchpad": machine.fifo is machine.input_buffer,
        "second level": any(x.child.memory.name == "level2" for x in kernel.moved),
        "several arrays": math.prod(x.size for x in kernel.mapping.spatial.get("arrays", ())) > 1,
    }


def test_random_mappings_move_what_the_model_counts_and_compute_what_numpy_does():
    covered = Counter()
    for seed in range(160):
        machine, plan, program = random_plan(seed)
        random = np.random.default_rng(seed)
        feed = {x: random.integers(-9, 9, view.shape, np.int8) for x, view in plan.network.input_views.items()}
        chip, got = run(machine, plan, program, feed)
        np.testing.assert_array_equal(got, values.run(plan.network, feed)["O"], f"seed {seed}")
        levels = plan.layers[0].cost.levels
        priced = {(x.memory, x.operand, flow): n for x in levels for flow, n in enumerate(x.accesses) if n}
        assert +chip.tallies[0].accesses == priced, seed
        covered.update(name for name, present in features(machine, program).items() if present)
        if (
            seed % 3 == 0
            and 0 < chip.timeline.folds <= 8
            and not any(kernel.shares_cells for kernel in program.kernels.values())
        ):
            slow, again = run(machine, plan, program, feed, RegisterUnit(machine))
            assert slow.timeline.events() == chip.timeline.events() and np.array_equal(again, got), seed
            covered["register level"] += 1
    assert len(covered) == 13 and min(covered.values()) >= 3, covered
