"""The densities of a model's real weights and, for an input, of its activations."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tilewright.errors import UserError
from tilewright.sparsity import Density, Sparsity
from tilewright.workload.layer import Layer
from tilewright.workload.network import Network
from tilewright.workload.pruning import grouped_loop, share_of
from tilewright.workload.values import Reader, Values, read, run

_GROUPS = (4, 8, 16)
_NEARLY_FULL = 0.75  # of a pattern's places; any sparser, and the zeros are better described as random


def measured(network: Network, feed: Mapping[str, Values] | None = None) -> Network:
    """The network with the densities of its values in place of its own. `feed` has its inputs."""
    found: dict[str, dict[str, Density]] = {layer.name: {} for layer in network.layers}

    def see(layer: Layer, reader: Reader) -> None:
        found[layer.name] = {name: density_of(layer, name, reader(x.view)) for name, x in layer.operands.items()}

    weights = [(layer, x) for layer in network.layers for x in layer.inputs if network.tensors[x.tensor].constant]
    if lacking := [
        x.tensor for _, x in weights if not network.tensors[x.tensor].values and x.tensor not in (feed or {})
    ]:
        raise UserError(
            f"{network.name} has no values for {lacking[0]}, so its zeros cannot be measured. "
            "Give a model with its weights, or densities like W=0.3."
        )
    if feed is not None:
        run(network, feed, lambda layer, reader: None if layer.opaque else see(layer, reader))
    elif not weights:
        raise UserError(f"{network.name} has no weights to measure. Give --input, or densities like W=0.3.")
    for layer, operand in weights if feed is None else ():
        if not layer.opaque and (values := network.tensors[operand.tensor].values):
            found[layer.name][operand.name] = density_of(layer, operand.name, read(operand.view, np.ravel(values())))
    layers = (replace(x, sparsity=Sparsity(**found[x.name]).over(x.sparsity)) for x in network.layers)
    return replace(network, layers=tuple(layers))


def density_of(layer: Layer, operand: str, values: Values) -> Density:
    """A pattern if the values keep to one and nearly fill it. Otherwise their share of non-zeros, to three figures."""
    marks = np.reshape(values != 0, layer.operands[operand].extents)
    share = float(np.count_nonzero(marks) / marks.size)
    if operand == "W" and share < 1 and (loop := grouped_loop(layer, operand)):
        axis = next(at for at, index in enumerate(layer.operands[operand].indices) if loop in index.loops)
        for group in (group for group in _GROUPS if group <= marks.shape[axis]):
            kept = int(np.add.reduceat(marks, range(0, marks.shape[axis], group), axis, np.uint8).max())
            pattern = Density(kept / group, group, measured=True)
            if 0 < kept < group and share >= _NEARLY_FULL * share_of(layer, operand, pattern):
                return pattern
    return Density(float(f"{share:.3g}"), measured=True)
