"""Lower bounds on whole networks under any plan that a schedule allows.

A layer in a group is still a loop nest whose tiles lie in the design's memories, so its own bounds hold but for one
thing: an activation that can stay on the chip costs nothing off it, if the capacity lets the layer pass over it only
once. Where groups can form, one member's transfers may hide behind another's work. Elsewhere only weights come early.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.explore.bounds.crossings import Bounds, Freedom
from tilewright.explore.designs.generation import Designs, Floats, Indices, units_of
from tilewright.explore.designs.hierarchies import Stack, path_of
from tilewright.hardware import Hardware, Schedule
from tilewright.hardware.validity import OPERANDS
from tilewright.mapping import alike
from tilewright.plan.uses import Uses
from tilewright.workload import Layer, Network

_AS_INPUTS, _AS_WEIGHTS, _ANYWHERE = 1, 2, 4  # how a design can hand a layer's results to the next on the chip


class _Group(NamedTuple):
    bounds: Bounds
    counts: Floats  # of each distinct layer, with the networks' weights


class PlanBounds:
    """`handovers` has a number for each design, which is 0 if no tensor can stay on its chip."""

    def __init__(self, designs: Designs, networks: Sequence[Network], weights: Sequence[float]) -> None:
        space, (arrays, inner, outer, _) = designs.space, designs.choices.T
        self._designs, self._networks, self._weights = designs, networks, weights
        self._apart, self._groups = space.schedule is Schedule.LAYERWISE, dict[int, _Group]()
        units = np.array([units_of(array) for array in space.arrays])[arrays]
        self.handovers = np.array([_handovers(stack) for stack in designs.outer])[outer]
        self.handovers[units == 1] = _AS_INPUTS | _AS_WEIGHTS | _ANYWHERE  # a lone PE's memories are homes too
        self.handovers *= not self._apart
        in_pe, outside = (np.array([_weight_bits(x) for x in stacks]) for stacks in (designs.inner, designs.outer))
        slowest = min(
            [space.dram.word_bits * space.dram_rate, *(x.banks * x.word_bits for x in space.outside_pe.parts)]
        )
        self._ahead_cycles = (units * in_pe[inner] + outside[outer] + space.dram.word_bits) / slowest

    def of(self, numbers: Indices, rough: bool = False) -> Floats:
        """The least energy and the least cycles of each design. Infinite where a layer cannot fit."""
        return self.with_guess(numbers, rough, np.ones(len(numbers)))[:2]

    def with_guess(self, numbers: Indices, rough: bool, stretch: Floats) -> Floats:
        """As `of`, and then the cycles if layers did not overlap and took `stretch` times their least on the chip."""
        found = np.zeros((3, len(numbers)))
        for handover in np.unique(self.handovers[numbers]).tolist():
            bounds, counts = self._group(handover)
            places = np.flatnonzero(self.handovers[numbers] == handover)
            for batch in np.array_split(places, -(-len(places) // bounds.batch)):
                energy_pj, cycles, on_chip, off_chip = bounds.parts(numbers[batch], rough)
                in_turn = np.maximum(cycles, on_chip * stretch[batch, None]) @ counts
                if not self._apart:
                    cycles = np.maximum(on_chip, 0 if handover else cycles - self._ahead_cycles[numbers[batch], None])
                found[:, batch] = energy_pj @ counts, np.maximum(cycles @ counts, off_chip @ counts), in_turn
        return found * (1 - 1e-9)

    def _group(self, handover: int) -> _Group:
        if handover not in self._groups:
            sample, firsts, counts = (
                self._designs.hardware(0),
                dict[Hashable, tuple[Layer, Freedom]](),
                Counter[Hashable](),
            )
            for network, weight in zip(self._networks, self._weights, strict=True):
                for layer, freedom in zip(network.layers, _freedoms(network, sample, handover), strict=True):
                    firsts.setdefault(key := (alike(layer, sample), freedom), (layer, freedom))
                    counts[key] += weight  # type: ignore[assignment]
            bounds = Bounds(self._designs, *zip(*firsts.values(), strict=True))
            self._groups[handover] = _Group(bounds, np.array(list(counts.values()), float))
        return self._groups[handover]


def _handovers(stack: Stack) -> int:
    shared = {operand for level in stack if "O" in level.operands for operand in level.operands}
    return _AS_INPUTS * ("I" in shared) | _AS_WEIGHTS * ("W" in shared)


def _weight_bits(stack: Stack) -> int:
    return sum(level.part.size_bits for level in path_of(stack, "W"))


def _freedoms(network: Network, hardware: Hardware, handover: int) -> list[Freedom]:
    """From the last layer back, since a group makes only what its later members need."""
    layers = network.layers
    if not handover:
        return [Freedom()] * len(layers)
    uses, kept = Uses(network, hardware), set[str]()
    masked = {near for place, layer in enumerate(layers) if layer.mask for near in (place - 1, place, place + 1)}
    freedoms, needed_whole = list[Freedom](), set(network.outputs)
    for place, layer in reversed(list(enumerate(layers))):
        free, result = {"O"} if layer.output.tensor in kept else set(), layer.output.tensor
        for operand in layer.inputs:
            ways = {"I": _AS_INPUTS}.get(operand.name, _AS_WEIGHTS if layer.is_product else _AS_INPUTS | _AS_WEIGHTS)
            if uses.writers[operand.tensor] and handover & ways:
                free.add(operand.name)
                kept.add(operand.tensor)
            elif len(list(uses.operands(operand.tensor, range(len(layers))))) > 1:  # a group fetches it once for all
                free.add(operand.name)
        partial = place in masked or ("O" in free and result not in needed_whole)
        if not partial:
            needed_whole.update(x.tensor for x in layer.inputs if uses.is_whole(place, x.name))
        freedoms.append(Freedom(tuple(x in free for x in OPERANDS), partial or bool(handover & _ANYWHERE)))
    return freedoms[::-1]
