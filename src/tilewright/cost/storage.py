"""The bits that an operand takes in a memory, which may leave out its zeros."""

import math
from typing import NamedTuple

from tilewright.cost.traffic import Nest, Side
from tilewright.hardware import Hardware
from tilewright.hardware.zeros import Encoding
from tilewright.mapping import precision_of, route
from tilewright.workload import Layer
from tilewright.workload.pruning import grouped_loop, share_of


class Storage(NamedTuple):
    """How a memory keeps an input, or finished outputs. The fields after the first two are for a compressed tensor."""

    bits: float  # for each element, zero or not, on average
    dense_bits: int
    share: float = 1.0  # of the elements that are stored
    value_bits: int = 0  # of each of those, with its index
    surprise: float = 0.0  # −ln of the chance that a tile outgrows its room; 0 if every tile has its share
    loop: int = -1  # this and the next two: a pattern's loop, N and M
    kept: int = 0
    group: int = 0

    @property
    def compressed(self) -> bool:
        return self.bits < self.dense_bits


def storage(layer: Layer, operand: str, encoding: Encoding | None, bits: int, confidence: float) -> Storage:
    """A tensor stays dense where its format cannot hold it, or would not make it smaller."""
    if not encoding or not (density := layer.sparsity.of(operand)).sparse or not encoding.holds(density):
        return Storage(float(bits), bits)
    if encoding.kind == "pattern":
        density = encoding.pattern._replace(even=True)
    share, value_bits = share_of(layer, operand, density), bits + encoding.index_bits
    mean = share * value_bits + encoding.overhead_bits(share, bits)
    if mean >= bits:
        return Storage(float(bits), bits)
    packed = Storage(mean, bits, share, value_bits, 0.0 if density.even else -math.log1p(-confidence))
    if density.group and (loop := grouped_loop(layer, operand)):
        number = [name for name, size in layer.loops if size > 1].index(loop)
        return packed._replace(loop=number, kept=density.kept, group=density.group)
    return packed


def storage_in(layer: Layer, hardware: Hardware, operand: str, memory: str) -> Storage:
    """For a memory on the operand's route."""
    encoding = hardware.memory(memory).encoding(route(layer, hardware, operand)[0].travels_as)
    return storage(layer, operand, encoding, precision_of(layer, hardware).of(operand), hardware.confidence)


def room_for(stored: Storage, elements: float, most_values: float = math.inf) -> float:
    """The bits to set aside for so many elements. They are never fewer than the mean, nor more than without a format.

    Bernstein's inequality bounds the non-zeros of a tile, whatever its size.
    """
    if stored.bits == stored.dense_bits:
        return elements * stored.dense_bits
    mean, third = elements * stored.share, stored.surprise / 3
    values = mean + third + math.sqrt(third * third + 2 * stored.surprise * mean * (1 - stored.share))
    extra = max(0.0, min(values, most_values) - mean) * stored.value_bits
    return min(elements * stored.dense_bits, -(-(elements * stored.bits + extra) * (1 - 1e-13) // 1))


def room(nest: Nest, side: Side, stored: Storage, elements: float) -> float:
    """The bits for a side's tile, which has so many elements. They never fall as the tile grows to a multiple."""
    if stored.loop < 0 or side.shares[stored.loop].copies > 1:
        return room_for(stored, elements)
    share = side.shares[stored.loop]
    length = min(share.size, nest.dims[stored.loop].tile * share.served)
    straddled = (length + 2 * stored.group - math.gcd(int(length), stored.group) - 1) // stored.group
    groups = min(straddled, -(-share.size // stored.group))
    whole = share.size // stored.group * stored.kept + min(share.size % stored.group, stored.kept)
    return room_for(stored, elements, elements / length * min(groups * stored.kept, whole))
