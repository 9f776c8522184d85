"""What the bounds need to know of a layer: its sizes and reuse, and how far an array can unroll it."""

import itertools
import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.cost.anatomy import Anatomy
from tilewright.cost.bounds.compulsory import compulsory
from tilewright.cost.windows import tiled
from tilewright.explore.bounds.unrolling import most_unrolled
from tilewright.formats.ports import parse_carried
from tilewright.hardware import Hardware, Memory, Port
from tilewright.hardware.space import Array
from tilewright.hardware.validity import OPERANDS
from tilewright.mapping import Residence, packings, placed, unit_for
from tilewright.search import Request, lower_bound
from tilewright.workload import Layer
from tilewright.workload.windows import Block, Window, distinct

Floats = NDArray[np.float64]

TABULATED_CAPACITY = 64  # a larger tile is granted all the overlap that its windows have
_ENDLESS_BITS = 2**48


class Demand(NamedTuple):
    """One operand in one repeat of a layer."""

    elements: float = 0
    bits: float = 0  # none for an operand that the bounds leave out
    partial_bits: float = 0
    reuse: float = 1  # steps of the loops that are irrelevant to it, and only to it
    squeeze: float = 1  # the most points of one such kind of loop that an element of a tile stands for
    halo: float = 1  # elements moved for each element, if windows are never reused


class Spread(NamedTuple):
    """The most that an array can unroll the loops of one operand."""

    irrelevant: float
    relevant: float
    windows: float
    diagonal: float  # units that can read one element through different taps


def demands(layer: Layer, hardware: Hardware) -> tuple[list[Demand], Floats, Floats]:
    """Each operand's demand. Then, by operand and capacity in elements, the windows' greatest gain and least halo."""
    nest = Anatomy(layer, hardware, Residence())
    gains, halos = np.ones((2, len(OPERANDS), TABULATED_CAPACITY + 2))
    found = []
    for number, operand in enumerate(OPERANDS):
        # The second input of an element-wise layer takes a route that depends on the design.
        if operand not in layer.operands or (operand == "W" and not layer.is_product):
            found.append(Demand())
            continue
        squeeze = 1.0
        for window in nest.windows if operand == layer.windowed else ():
            gain, halo = _window_tables(window)
            gains[number] = _combined(gains[number], gain, np.maximum)
            halos[number] = _combined(halos[number], halo, np.minimum)
            loops = {nest.loops[d] for d in (window.outer, window.taps) if d < len(nest.loops)}
            alike = any(loops <= _irrelevant(layer, other) for other in layer.operands)
            squeeze *= gain[-1] if alike else max(1, window.outputs / max(window.touched, 1))
        bits = nest.bits.of(operand)
        reuse = math.prod(layer.sizes[loop] for loop in _irrelevant(layer, operand))
        partial_bits = nest.bits.partial if operand == "O" else bits
        found.append(Demand(layer.elements(operand), bits, partial_bits, reuse, squeeze, halos[number, 1]))
    return found, gains, halos


def is_plain(layer: Layer, hardware: Hardware, array: Array) -> bool:
    """Whether a layer runs on the array with the loops that it has, as the bounds on its reuse assume."""
    return not (layer.opaque or unit_for(layer, hardware) or len(packings(layer, replace(hardware, axes=array))) > 1)


def least_anywhere(layer: Layer, bare: Hardware, kept: bool) -> tuple[float, float, float, float]:
    """For any layer, from a design with only the DRAM: energy, cycles, and of those the array's and the DRAM's."""
    nest = Anatomy(*placed(layer, bare, unit_for(layer, bare)), Residence())
    energies_pj, cycles = ({}, 0.0) if kept else compulsory(nest)
    return nest.fixed_energy_pj + sum(energies_pj.values()), max(cycles, math.floor(nest.vector_cycles)), 0, cycles


def spreads(layer: Layer, array: Array) -> list[Spread]:
    found = []
    for operand in OPERANDS:
        present = operand in layer.operands
        windows = [index.loops for index in layer.windows(operand)] if present else []
        # Whichever loop of each window is chosen, an element meets each of its values once.
        sides = itertools.product(*(loops for loops in windows if len(loops) > 1))
        found.append(
            Spread(
                irrelevant=most_unrolled(layer, array, _irrelevant(layer, operand)),
                relevant=most_unrolled(layer, array, layer.operands[operand].loops if present else ()),
                windows=most_unrolled(layer, array, [loop for loops in windows for loop in loops]),
                diagonal=min(most_unrolled(layer, array, loops) for loops in sides),
            )
        )
    return found


@lru_cache(maxsize=2**16)
def least_steps(layer: Layer, array: Array) -> int:
    """The steps of one repeat at the fullest unrolling: for a product, the mapper's bound with a free memory."""
    steps = -(-layer.iterations // most_unrolled(layer, array, layer.sizes))
    if not layer.is_product:
        return steps
    port = Port("port", _ENDLESS_BITS, 1, parse_carried("all", OPERANDS), rate=4)
    free = Memory("free", None, OPERANDS, tuple(axis.name for axis in array), (port,), 0, 0)
    return max(
        steps, math.ceil(lower_bound(Request(replace(layer, repeats=1), Hardware("relaxation", array, (free,), 1)))[1])
    )


def _irrelevant(layer: Layer, operand: str) -> set[str]:
    """The loops that this operand lacks and all the others have."""
    if operand not in layer.operands:
        return set()
    others = (set(other.loops) for name, other in layer.operands.items() if name != operand)
    return set(layer.sizes).intersection(*others) - set(layer.operands[operand].loops)


def _window_tables(window: Window) -> tuple[Floats, Floats]:
    """By a tile's capacity along a window: the most points for each element, and the least traffic for each."""
    points, touched = window.outputs * window.kernel, max(window.touched, 1)
    gain = np.ones(TABULATED_CAPACITY + 2)
    for outputs in range(1, min(window.outputs, TABULATED_CAPACITY) + 1):
        for taps in range(1, min(window.kernel, TABULATED_CAPACITY) + 1):
            if (capacity := distinct(window, outputs, taps)) <= TABULATED_CAPACITY:
                gain[capacity] = max(gain[capacity], outputs * taps / capacity)
    gain[min(touched, TABULATED_CAPACITY + 1) :] = points / touched
    gain = np.maximum.accumulate(gain)
    padding = points - tiled(window, Block(1, 1))[0]
    return gain, np.maximum(1, (points / gain - padding) / touched)


def _combined(first: Floats, second: Floats, best: np.ufunc) -> Floats:
    """The table of two windows that share the capacity of one tile."""
    table: Floats = first * second[-1]
    for capacity in range(1, TABULATED_CAPACITY + 1):
        shares = np.arange(1, capacity + 1)
        table[capacity] = best.reduce(first[shares] * second[capacity // shares])
    return table
