"""Accelerators that no design of a group can outrun. Mapping one for latency bounds the whole group's cycles.

Unlike the bounds from traffic, this counts exposed transfers. Any mapping of a design also runs on them, with the
same loops and the same cuts under DRAM, and no transfer takes longer there.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilewright.explore.designs.generation import Designs, build
from tilewright.explore.designs.hierarchies import Placement, Stack, path_of
from tilewright.explore.runs.jobs import Priced
from tilewright.explore.runs.store import Store, design_key
from tilewright.hardware import Hardware
from tilewright.hardware.space import Part, Space
from tilewright.hardware.validity import OPERANDS
from tilewright.search import Objective

_ENDLESS_BITS = 2**48
_ENDLESS_RATE = 1024
_MISSES = 2  # waiting for this many spares the relaxations that few designs would use
_SECONDS = 0.3  # for one layer; a search that is cut short still proves a bound


class Relaxation(NamedTuple):
    """Stands for the designs with this array and, if given, these PEs and as many buffers for each operand."""

    array: int
    inner: Stack | None = None
    depths: tuple[int, ...] = (1,) * len(OPERANDS)

    def hardware(self, space: Space) -> Hardware:
        """Without energies, the mapper has no ties in cycles to settle."""
        if self.inner is None:
            size_bits, width_bits = _ENDLESS_BITS, _ENDLESS_BITS
        else:
            size_bits = max((part.size_bits for part in space.outside_pe.parts), default=0)
            width_bits = _unbeaten_width({part.banks * part.word_bits for part in space.outside_pe.parts})
        buffers = (
            Placement(
                Part(size_bits + level, width_bits, 0, 0, 0), (operand,), False
            )  # their sizes tell their names apart
            for operand, depth in zip(OPERANDS, self.depths, strict=True)
            for level in range(depth)
        )
        built = build(space, space.arrays[self.array], (*(self.inner or ()), *buffers), "relaxation")
        *on_chip, dram = (replace(memory, read_pj=0.0, write_pj=0.0) for memory in built.memories)
        if self.inner is None:
            on_chip = [replace(x, ports=(x.ports[0]._replace(rate=_ENDLESS_RATE),)) for x in on_chip]
        return replace(built, memories=(*on_chip, dram), mac_pj=0.0, node_nm=None)


def _unbeaten_width(widths: set[int]) -> int:
    """Short tiles are rounded up by their mean, so a port that is less than twice as wide can take more accesses."""
    widest = max(widths, default=0)
    return 2 * widest if any(widest / 2 < width < widest for width in widths) else widest


def relaxations_of(designs: Designs, number: int) -> list[Relaxation]:
    """In one, only the MACs and the DRAM take time. The other keeps the PEs, with the pool's best buffers."""
    array, inner, outer, _ = designs.choices[number].tolist()
    depths = tuple(len(path_of(designs.outer[outer], operand)) for operand in OPERANDS)
    # An operand without a buffer may go from DRAM straight to the MACs, which exposes nothing.
    return [Relaxation(array)] * all(depths) + [Relaxation(array, designs.inner[inner], depths)]


class SharedBound:
    """What is known of the designs under one relaxation, by layer."""

    def __init__(self, relaxation: Hardware, seconds: float | None, store: Store, layer_keys: Sequence[bytes]) -> None:
        self.relaxation, self.seconds = relaxation, min(seconds or _SECONDS, _SECONDS)
        self.key = design_key(relaxation, Objective.LATENCY, self.seconds)
        self.least_cycles, self._misses = np.zeros((2, len(layer_keys)))
        known = store.get(self.key)
        layers = [layer for layer, key in enumerate(layer_keys) if key in known]
        self.learn(layers, [known[layer_keys[layer]] for layer in layers])

    def missed(self, layers: list[int]) -> list[int]:
        """Note that these layers' bounds were too low for a design. Returns those now worth mapping relaxed."""
        self._misses[layers] += 1
        return [layer for layer in layers if self._misses[layer] == _MISSES and not self.least_cycles[layer]]

    def learn(self, layers: list[int], prices: list[Priced]) -> None:
        for layer, priced in zip(layers, prices, strict=False):
            self.least_cycles[layer] = proven_cycles(priced)


def proven_cycles(priced: Priced) -> int:
    return math.floor(priced.cycles / (1 + priced.gap))
