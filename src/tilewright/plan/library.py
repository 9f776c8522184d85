"""A network as a library of kernels runs it, on a chip with `fusion: attention`."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tilewright.precision import Precision
from tilewright.workload import Expr, Layer, Network, Operand, Tensor, View
from tilewright.workload.graph import Names
from tilewright.workload.steps import Step, layer_of


def with_next_kernel(network: Network) -> set[str]:
    """The tensors whose one reader is a vector kernel, which can apply an activation as it loads them."""
    readers = defaultdict[str, list[Layer]](list)
    for layer in network.layers:
        for view in layer.reads:
            readers[view.tensor].append(layer)
    return {name for name, (only, *others) in readers.items() if not (others or only.is_product or only.opaque)}


def with_plain_matrices(network: Network) -> Network:
    """A library's product takes one stride for its batch, its rows and its columns. Other views are copied.

    So attention that is not fused first sorts queries, keys and values by head, if there are several sequences.
    """
    tensors, names = dict(network.tensors), Names()
    for layer in network.layers:
        names.take(layer.name)

    def parts(layer: Layer) -> Iterator[Layer]:
        def plain(operand: Operand) -> Operand:
            if all(len(dim) < 2 for dim in operand.dims) or tensors[operand.tensor].constant:
                return operand
            name = names.take(f"{layer.name}/{operand.name}/copy")
            tensors[name] = Tensor(operand.extents)
            return operand.through(View.whole(name, operand.extents))

        def copy(old: Operand, new: Operand) -> Iterator[Layer]:
            if old != new:
                source, target = (new.view, old.view) if old.name == "O" else (old.view, new.view)
                width = layer.bits.of(old.name)
                step = Step(new.tensor, "Copy", Expr("copy", (source,)), target)
                yield replace(layer_of(step, tensors), bits=Precision(I=width, O=width))

        inputs, output = tuple(map(plain, layer.inputs)), plain(layer.output)
        for old, new in zip(layer.inputs, inputs, strict=True):
            yield from copy(old, new)
        yield (
            layer if (inputs, output) == (layer.inputs, layer.output) else replace(layer, inputs=inputs, output=output)
        )
        yield from copy(layer.output, output)

    layers = [part for x in network.layers for part in (parts(x) if _is_batched(x) else [x])]
    return replace(network, layers=tuple(layers), tensors=tensors)


def _is_batched(layer: Layer) -> bool:
    return layer.is_product and not layer.opaque and not layer.windows(layer.windowed) and layer.sizes.get("B", 1) > 1
