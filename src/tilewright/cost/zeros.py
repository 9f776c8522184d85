"""A layer's densities against what its hardware does about zeros, resolved to numbers before any cost or bound."""

import math
from functools import lru_cache

from tilewright.cost.arithmetic import Arithmetic, Skipped, Skipping
from tilewright.hardware import Hardware
from tilewright.hardware.in_memory import circuits_of
from tilewright.hardware.macro import Draw, drawn_pj
from tilewright.mapping.sparse import skipped_operands, spared_operands
from tilewright.workload import Layer
from tilewright.workload.pruning import grouped_loop, share_of, unpadded_share

_LEAST_SHARE = 1e-12  # a layer of zeros still takes a cycle


def passing_share(layer: Layer, leaders: tuple[str, ...], target: str = "") -> float:
    """The share of the points at which no sparse leader is zero. Padding is zero too, or has no output to go to.

    For the accesses to a `target`, its own padding is left aside.
    """
    sparse = [x for x in leaders if layer.is_product and x in layer.operands and layer.sparsity.of(x).sparse]
    share = math.prod(share_of(layer, x, layer.sparsity.of(x)) for x in sparse)
    if sparse and layer.windowed in (*sparse, "O") and layer.windowed != target:
        share *= unpadded_share(layer)
    return max(share, _LEAST_SHARE)


def arithmetic_of(layer: Layer, hardware: Hardware, mac_pj: float, input_bits: int) -> Arithmetic:
    macs, cycles = layer.macs // layer.repeats, hardware.mac_cycles
    if hardware.macro and layer.is_product:
        return _in_memory(hardware, macs, hardware.macro.cycles(input_bits))
    if not any(layer.sparsity):
        return Arithmetic(False, macs * mac_pj, cycles, cycles)
    skipping = _skipping(layer, hardware)
    left = skipping.even_share * skipping.pattern.share * skipping.weights.share * skipping.inputs.share
    energy_pj = macs * mac_pj * passing_share(layer, spared_operands(layer, hardware))
    return Arithmetic(left < 1, energy_pj, cycles * left, cycles, skipping)


def _skipping(layer: Layer, hardware: Hardware) -> Skipping:
    zeros, loops = hardware.zeros, [name for name, size in layer.loops if size > 1]
    summed = sum(1 << d for d, name in enumerate(loops) if name not in layer.output.loops)
    skipping = Skipping(lookahead=zeros.lookahead, compacts=zeros.compacts)
    for operand in skipped_operands(layer, hardware):
        density = zeros.pattern or layer.sparsity.of(operand)
        loop, share = grouped_loop(layer, operand), max(share_of(layer, operand, density), _LEAST_SHARE)
        indexing = sum(1 << d for d, name in enumerate(loops) if name in layer.operands[operand].loops)
        if density.group and loop and not skipping.pattern.loops:
            skipping = skipping._replace(pattern=Skipped(share, indexing & summed))
        elif density.even:
            skipping = skipping._replace(even_share=skipping.even_share * share)
        else:
            share *= unpadded_share(layer) if operand == layer.windowed else 1
            random = Skipped(max(share, _LEAST_SHARE), indexing)
            skipping = skipping._replace(weights=random) if operand == "W" else skipping._replace(inputs=random)
    return skipping


def _in_memory(hardware: Hardware, macs: int, cycles: int) -> Arithmetic:
    assert hardware.macro
    names = [axis.name for axis in hardware.axes]
    rows, columns = names.index(hardware.macro.rows), names.index(hardware.macro.columns)
    draw = Draw(*map(sum, zip(*(circuit.draw for circuit in circuits_of(hardware)), strict=True)))
    least_pj = macs * cycles * _least_pj(draw, hardware.axes[rows].size, hardware.axes[columns].size)
    return Arithmetic(True, least_pj, cycles, cycles, Skipping(), rows, columns, draw)


@lru_cache(maxsize=64)
def _least_pj(draw: Draw, rows: int, columns: int) -> float:
    """Of one cell in one cycle. More columns never raise it, but one more row may wake a branch of the adder trees."""
    return min(drawn_pj(draw, used, columns) / used for used in range(1, rows + 1)) / columns * (1 - 1e-12)
