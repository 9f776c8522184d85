"""Making a network one whose values the simulator can compute, whatever its file left out."""

import math
from dataclasses import replace

from tilewright.plan.adapt import is_quantized, left_in_float, widened
from tilewright.precision import Precision
from tilewright.workload import Expr, Layer, Network, Opaque, Role, Skipped, Tensor, View
from tilewright.workload.body import steps_of
from tilewright.workload.steps import opaque_layer
from tilewright.workload.values import in_order

BYTES = ("int8", "uint8")


def runnable(network: Network) -> Network:
    """Every operator is a layer, every view lies within its tensor, and the array takes only reals and bytes."""
    tensors = dict(network.tensors)
    layers = [_as_layer(step, tensors) for step in in_order(network) if isinstance(step, Layer) or step.outputs]
    for layer in layers:
        for view in (*layer.reads, *layer.writes):
            # A file of format 1 does not say which part of a tensor a layer reads.
            tensor = tensors.setdefault(view.tensor, Tensor(view.shape, Role.WEIGHT))
            if view.elements > math.prod(tensor.shape) and view == View.whole(view.tensor, view.shape):
                tensors[view.tensor] = replace(tensor, shape=view.shape)
    ops = ", ".join(_unknown(layers))
    notes = [f"The file does not say what {ops} compute, so they pass their input on."] if ops else []
    feeds, results = network.input_views, network.output_views
    network = replace(network, layers=tuple(layers), tensors=tensors, not_modelled=(), feeds=feeds, results=results)
    network = replace(network, notes=(*network.notes, *notes, *_of_blocks(network)))
    network = _narrowed(_with_exact_floats(network) if is_quantized(network) else network)
    return widened(network, left_in_float(network), Precision(I=8))


def _as_layer(step: Layer | Skipped, tensors: dict[str, Tensor]) -> Layer:
    if isinstance(step, Layer):
        return step
    reads, writes = (
        tuple(View.whole(name, tensors.setdefault(name, Tensor((1,))).shape) for name in names)
        for names in (step.inputs or (f"{step.name}/input",), step.outputs)
    )
    return opaque_layer(step.name, step.op, Opaque(reads, writes), reads[0], reads[0].elements, reads[1:])


def _unknown(layers: list[Layer]) -> list[str]:
    ops = [layer.op for layer in layers if layer.opaque and not layer.opaque.run]
    ops += [
        x.op for layer in layers for x in layer.epilogue if any(y.function == "unknown" for y in steps_of([x.value]))
    ]
    return list(dict.fromkeys(ops))


def _of_blocks(network: Network) -> list[str]:
    """Weights that are stored in few bits and arrive as real numbers have scales that change within a sum."""
    operands = {x.tensor for layer in network.layers if layer.is_product and not layer.opaque for x in layer.inputs}
    tensors = (network.tensors[name] for name in operands)
    count = sum(bool(x.constant and x.quantization and not x.dtype) for x in tensors)
    note = (
        f"The array takes no scales for blocks, so {count} weight tensor(s) are narrowed again to the chip's own type."
    )
    return [note] * bool(count)


def _with_exact_floats(network: Network) -> Network:
    """The array would round the operands of a product that a quantized model leaves in float, so it does not get it."""
    products = {x.name: [network.tensors[y.tensor] for y in x.inputs] for x in network.layers if x.is_product}
    floats = {name for name, tensors in products.items() if not any(x.quantization for x in tensors)}
    mixed = [name for name, tensors in products.items() if name not in floats and not all(x.dtype for x in tensors)]
    layers = (replace(x, body=Expr("mul", x.body.arguments)) if x.name in floats else x for x in network.layers)
    notes = [f"{len(floats)} product(s) that the model leaves in float run as vector work, without MACs."] * bool(
        floats
    )
    notes += [f"{len(mixed)} product(s) have one real operand, which is narrowed to the chip's own type."] * bool(mixed)
    return replace(network, layers=tuple(layers), notes=(*network.notes, *notes))


def _narrowed(network: Network) -> Network:
    """An operand of a product that is stored in another type becomes real numbers, which get the chip's."""
    operands = {x.tensor for layer in network.layers if layer.is_product and not layer.opaque for x in layer.inputs}
    others = {name for name in operands if network.tensors[name].dtype not in ("", *BYTES)}
    if not others:
        return network
    kinds = sorted({network.tensors[name].dtype for name in others})
    note = f"The array takes no {' or '.join(kinds)}, so {len(others)} tensor(s) are narrowed to the chip's own type."

    def of(layer: Layer) -> Layer:
        return replace(
            layer, bits=layer.bits._replace(**{x.name: 0 for x in layer.operands.values() if x.tensor in others})
        )

    tensors = {
        name: replace(x, dtype="", quantization=None) if name in others else x for name, x in network.tensors.items()
    }
    return replace(network, layers=tuple(map(of, network.layers)), tensors=tensors, notes=(*network.notes, note))
