"""A plan as the things that happen, in order. The executor and the TPU's compiler take this, and know no groups."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tilewright.mapping import Mapping, precision_of
from tilewright.plan.tree import Plan
from tilewright.workload import Layer, View


class Hold(NamedTuple):
    """From here on, `buffer` is a flat tensor in a memory on the chip, with elements of `bits`.

    It has values of the network's `tensor`, or if that is empty wide ones of its own, such as sums.
    """

    buffer: str
    tensor: str
    memory: str
    elements: int
    bits: int


class Release(NamedTuple):
    buffer: str


class Transfer(NamedTuple):
    """A copy between a buffer and the outermost memory of the `operand` of the layer at `place`."""

    place: int
    operand: str
    source: View
    target: View


class Slide(NamedTuple):
    """A line buffer's addresses rotate, so that `source` is from now on found at `target`. Nothing moves."""

    source: View
    target: View


class Run(NamedTuple):
    """The layer at `place`, or a tile of it. An operand with a home in the mapping's residence views a buffer."""

    place: int
    layer: Layer
    mapping: Mapping


Action = Hold | Release | Transfer | Slide | Run


def actions(plan: Plan) -> Iterator[Action]:
    last = {view.tensor: place for place, x in enumerate(plan.layers) for view in (*x.layer.reads, *x.layer.writes)}
    held: dict[str, None] = {}
    for place, (layer, mapping, *_) in enumerate(plan.layers):
        for operand, memory in mapping.residence.homes:
            if (tensor := layer.operands[operand].tensor) not in held:
                held[tensor] = None
                elements = math.prod(plan.network.tensors[tensor].shape)
                yield Hold(tensor, tensor, memory, elements, precision_of(layer, plan.hardware).of(operand))
        yield Run(place, layer, mapping)
        for tensor in [tensor for tensor in held if last[tensor] == place]:
            del held[tensor]
            yield Release(tensor)
