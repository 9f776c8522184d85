"""SCALE-Sim's schedule, for arrays that fold as its do.

Every product is one of matrices, with a convolution's patches written out. It fills the array as far as it can, and
the whole stream passes each tile. The mapper chooses the rest.
"""

import math
from dataclasses import replace

from tilewright.hardware import Unroll
from tilewright.mapping import Constraints, Ordered, Rules
from tilewright.plan import Plan
from tilewright.search import map_network
from tilewright.tpu.machine import KINDS, Machine
from tilewright.tpu.matrix import KINDS_OF
from tilewright.workload import Index, Layer, Network, Operand


def scalesim_plan(network: Network, machine: Machine, threads: int | None) -> Plan:
    layers = tuple(_flattened(layer) if layer.is_product else layer for layer in network.layers)
    rules = Rules({x.name: _filling(x, machine) for x in layers if x.is_product})
    return map_network(replace(network, layers=layers), machine.hardware, rules=rules, threads=threads)


def _flattened(layer: Layer) -> Layer:
    sizes = {kind: math.prod(n for loop, n in layer.loops if KINDS[layer.kind(loop)] == kind) for kind in "GMCK"}
    weights, inputs, output = (
        Operand(name, tuple(Index.plain(kind, sizes[kind]) for kind in KINDS_OF[name]), operand.tensor)
        for name, operand in layer.operands.items()
    )
    return replace(layer, loops=tuple(sizes.items()), inputs=(weights, inputs), output=output)


def _filling(layer: Layer, machine: Machine) -> Constraints:
    *sides, stream = machine.dataflow.loops
    spatial = tuple(
        (axis.name, (Unroll(loop, min(axis.size, layer.sizes[loop]), True),) if layer.sizes[loop] > 1 else ())
        for axis, loop in zip((machine.row_axis, machine.column_axis), sides, strict=True)
    )
    return Constraints(spatial, (Ordered(stream),) if layer.sizes[stream] > 1 else ())
