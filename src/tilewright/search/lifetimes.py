"""Which activations could stay on chip, where, and for how long."""

import math
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from tilewright.hardware import Hardware
from tilewright.mapping import Residence, precision_of, route
from tilewright.workload import Layer, Network


class Lifetime(NamedTuple):
    """An activation from the layer that writes it to the last that reads it, and the memories that could keep it."""

    tensor: str
    bits: int
    last_reader: int
    memories: tuple[str, ...]


# The activations that are on chip at one time, oldest first, each with its memory.
Kept = tuple[tuple[Lifetime, str], ...]


def lifetimes(network: Network, hardware: Hardware, pinned: Collection[int] = ()) -> dict[int, Lifetime]:
    """The activations that may stay on chip, by the place of the layer that writes each.

    The others stay in the outermost memory: the network's results; whatever an operator that is not modelled touches,
    since that may run on a host; and the tensors of a recurrence, or of a layer whose mapping is `pinned`.
    """
    readers: dict[str, list[tuple[int, str]]] = {}
    outside = {"", *network.inputs, *network.outputs}
    outside.update(tensor for skipped in network.not_modelled for tensor in (*skipped.inputs, *skipped.outputs))
    for place, layer in enumerate(network.layers):
        for operand in layer.inputs:
            readers.setdefault(operand.tensor, []).append((place, operand.name))
        if layer.repeats > 1 or place in pinned:
            outside.update(operand.tensor for operand in layer.operands.values())
    writers = Counter(layer.output.tensor for layer in network.layers)
    found = {}
    for place, layer in enumerate(network.layers):
        tensor = layer.output.tensor
        uses = readers.get(tensor, [])
        if tensor in outside or writers[tensor] > 1 or not uses or uses[0][0] <= place:
            continue
        bits = math.prod(index.extent for index in layer.output.indices) * precision_of(layer, hardware).O
        usable = [_homes(network.layers[user], hardware, operand, bits) for user, operand in ((place, "O"), *uses)]
        if memories := tuple(name for name in usable[0] if all(name in others for others in usable)):
            found[place] = Lifetime(tensor, bits, uses[-1][0], memories)
    return found


def residence_of(layer: Layer, place: int, kept: Kept, hardware: Hardware) -> Residence:
    """What it asks of a layer that these activations are on chip while it runs.

    A layer counts the room for what it touches itself. The rest of a tensor is reserved if a later layer reads it.
    """
    homes, reserved = dict[str, str](), Counter[str]()
    for lifetime, memory in kept:
        operands = [name for name, operand in layer.operands.items() if operand.tensor == lifetime.tensor]
        homes |= dict.fromkeys(operands, memory)
        touched = sum(layer.elements(name) * precision_of(layer, hardware).of(name) for name in operands)
        if lifetime.last_reader > place and touched < lifetime.bits:
            reserved[memory] += lifetime.bits - touched
    return Residence(tuple(sorted(homes.items())), tuple(sorted(reserved.items())))


def _homes(layer: Layer, hardware: Hardware, operand: str, bits: int) -> list[str]:
    """Only a memory with one instance can be a home: two layers would spread a tensor over several differently."""
    memories = (level.memory for level in route(layer, hardware, operand)[:-1])
    return [x.name for x in memories if hardware.instances(x) == 1 and bits <= (x.size_bits or math.inf)]
