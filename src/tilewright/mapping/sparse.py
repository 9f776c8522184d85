"""What becomes of a layer's zeros on an accelerator: how each memory stores them, and which the MAC units spare."""

import math
from typing import NamedTuple

from tilewright.hardware import Hardware
from tilewright.hardware.zeros import Encoding, follows
from tilewright.mapping.routes import precision_of, route
from tilewright.workload import Layer
from tilewright.workload.pruning import grouped_loop, share_of


class Storage(NamedTuple):
    """How a memory keeps an input, or finished outputs. The fields after the first two are for a compressed tensor."""

    bits: float  # for each element, zero or not, on average
    dense_bits: float
    share: float = 1.0  # of the elements that are stored
    value_bits: int = 0  # of each of those, with its index
    surprise: float = 0.0  # −ln of the chance that a tile outgrows its room; 0 if every tile has its share
    loop: int = -1  # this and the next two: a pattern's loop, N and M
    kept: int = 0
    group: int = 0

    def with_scales(self, bits: float) -> "Storage":
        return self._replace(bits=self.bits + bits, dense_bits=self.dense_bits + bits)

    @property
    def compressed(self) -> bool:
        return self.bits < self.dense_bits

    @property
    def ratio(self) -> float:
        return self.bits / self.dense_bits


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


def skipped_operands(layer: Layer, hardware: Hardware) -> tuple[str, ...]:
    """Those whose zeros the MAC units can skip in this layer."""
    wanted = hardware.zeros.pattern
    densities = {x: layer.sparsity.of(x) for x in hardware.zeros.skips if layer.is_product and x in layer.operands}
    return tuple(x for x, density in densities.items() if density.sparse and (not wanted or follows(density, wanted)))


def spared_operands(layer: Layer, hardware: Hardware) -> tuple[str, ...]:
    """Those whose zeros cost the MAC units no energy."""
    skipped = skipped_operands(layer, hardware)
    return tuple(x for x in "WI" if x in hardware.zeros.gates or x in skipped)
