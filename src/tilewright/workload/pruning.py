"""Where the zeros of a layer's operands lie, and how densities spread through a network."""

import math
from dataclasses import replace

from tilewright.sparsity import Density, Sparsity
from tilewright.workload.layer import Layer
from tilewright.workload.network import Network, Role


def grouped_loop(layer: Layer, operand: str) -> str | None:
    """The loop along which an input's N:M groups run: the longest of the reduction, and a kernel's only if it must."""
    windows = layer.windows(operand)
    plain = [loop for index in layer.operands[operand].indices if index not in windows for loop in index.loops]
    sliding = {loop for index in layer.windows(layer.windowed) for loop in index.loops}
    summed = [loop for loop in plain if loop not in layer.output.loops and layer.sizes[loop] > 1]
    return max(summed, key=lambda loop: (loop not in sliding, layer.sizes[loop]), default=None)


def share_of(layer: Layer, operand: str, density: Density) -> float:
    """The share of non-zeros, which for a pattern is above N/M where its last group is short."""
    if density.group and (loop := grouped_loop(layer, operand)):
        return density.along(layer.sizes[loop]) / layer.sizes[loop]
    return density.share


def unpadded_share(layer: Layer) -> float:
    """The share of a layer's points at which its windows meet no padding."""
    share = 1.0
    for index in layer.windows(layer.windowed):
        ranges = sorted((layer.sizes[loop], stride) for loop, stride in index.terms)
        (taps, spacing), (outputs, stride) = [(1, 1), (1, 1), *ranges][-2:]
        starts = [index.offset + tap * spacing for tap in range(taps)]
        inside = (min(outputs, -((x - index.extent) // stride)) - max(0, -(x // stride)) for x in starts)
        share *= sum(max(0, count) for count in inside) / math.prod(size for size, _ in ranges)
    return share


def with_sparsity(network: Network, asked: Sparsity) -> Network:
    """The network with these densities for its products, in place of their own.

    W means weights, so it leaves out what a layer computes and what a cache holds.
    """
    if not any(asked):
        return network
    computed = {view.tensor for layer in network.layers for view in layer.writes}
    computed |= {name for name, tensor in network.tensors.items() if tensor.role is Role.CACHE}
    products = [layer for layer in network.layers if layer.is_product]
    found = {
        "O": [layer.output.tensor for layer in products],
        "I": [layer.operands["I"].tensor for layer in products],
        "W": [x.tensor for layer in products for x in layer.inputs if x.name == "W" and x.tensor not in computed],
    }
    given = asked._asdict()
    return with_densities(network, {name: given[x] for x, names in found.items() if given[x] for name in names})


def with_densities(network: Network, densities: dict[str, Density]) -> Network:
    """Give tensors these densities, in the layer that writes each and in all that read it."""

    def of(layer: Layer) -> Layer:
        given = Sparsity(**{name: densities.get(operand.tensor) for name, operand in layer.operands.items()})
        return replace(layer, sparsity=given.over(layer.sparsity)) if any(given) else layer

    return replace(network, layers=tuple(map(of, network.layers)))
