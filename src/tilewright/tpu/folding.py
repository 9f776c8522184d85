"""SCALE-Sim's schedule, for arrays that fold as its do.

Every product fills the array as far as it can, and its whole stream passes each tile. The mapper chooses the rest.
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
    """A convolution whose own loops would leave cells idle has its patches written out as a matrix."""
    layers = tuple(_flattened(x) if x.is_product and not _filling(x, machine) else x for x in network.layers)
    rules = {x.name: pins for x in layers if x.is_product and (pins := _filling(x, machine))}
    return map_network(replace(network, layers=layers), machine.hardware, rules=Rules(rules), threads=threads)


def _loops(layer: Layer, kind: str) -> dict[str, int]:
    return {loop: size for loop, size in layer.loops if size > 1 and KINDS[layer.kind(loop)] == kind}


def _flattened(layer: Layer) -> Layer:
    sizes = {kind: math.prod(_loops(layer, kind).values()) for kind in "GMCK"}
    weights, inputs, output = (
        Operand(name, tuple(Index.plain(kind, sizes[kind]) for kind in KINDS_OF[name]), operand.tensor)
        for name, operand in layer.operands.items()
    )
    return replace(layer, loops=tuple(sizes.items()), inputs=(weights, inputs), output=output)


def _filling(layer: Layer, machine: Machine) -> Constraints | None:
    """None unless each side of the array holds all its loops, or has one that fills it in every fold."""
    *sides, stream = machine.dataflow.loops
    spatial = []
    for axis, kind in zip((machine.row_axis, machine.column_axis), sides, strict=True):
        loops = _loops(layer, kind)
        if math.prod(loops.values()) > axis.size:
            even = [loop for loop, size in loops.items() if size % axis.size == 0 or len(loops) == 1]
            if not even:
                return None
            loops = {even[0]: axis.size}
        spatial.append((axis.name, tuple(Unroll(loop, size, True) for loop, size in loops.items())))
    return Constraints(tuple(spatial), tuple(Ordered(loop) for loop in reversed(_loops(layer, stream))))
