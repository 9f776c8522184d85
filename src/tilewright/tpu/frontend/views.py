"""ONNX's operators that only change how a tensor is addressed. Each function returns None to leave it to the host."""

from itertools import accumulate

import numpy as np

from tilewright.formats.onnx.nodes import Node
from tilewright.tpu.frontend.context import Context, Value
from tilewright.tpu.graph import View
from tilewright.tpu.lowering import Quantized


def alias(context: Context, node: Node) -> Value | None:
    """A cast between floats changes nothing for a tensor that the chip holds more coarsely than either."""
    value, types = context[node.inputs[0]], (context.dtype(node.inputs[0]), context.dtype(node.outputs[0]))
    coarser = isinstance(value, View) and context.on_chip(value) and all(x.kind == "f" for x in types)
    trains = node.input(2) or (node.output(1) and context.readers[node.output(1)])
    return value if (types[0] == types[1] or coarser) and not trains else None


def reshape(context: Context, node: Node) -> Value | None:
    value, shape = context[node.inputs[0]], context.shape(node)
    if isinstance(value, Quantized):
        return Quantized(*(np.broadcast_to(part, value.stored.shape).reshape(shape) for part in value))
    return context.builder.reshape(value, shape) if isinstance(value, View) else value.reshape(shape)


def transpose(context: Context, node: Node) -> Value | None:
    value = context[node.inputs[0]]
    axes = node.attributes.get("perm") or range(len(context.shape(node)))[::-1]
    if isinstance(value, Quantized):
        return Quantized(*(np.broadcast_to(part, value.stored.shape).transpose(axes) for part in value))
    return value.transposed(axes) if isinstance(value, View) else value.transpose(axes)


def expand(context: Context, node: Node) -> View | None:
    return context.view(node.inputs[0]).broadcast(context.shape(node))


def take_slice(context: Context, node: Node) -> View | None:
    if context.is_variable(*node.inputs[1:]):
        return None
    view = context.view(node.inputs[0])
    starts, ends, axes, steps = (
        context.constant(node.input(place)) if node.input(place) else node.attributes.get(name)
        for place, name in enumerate(("starts", "ends", "axes", "steps"), 1)
    )
    assert starts is not None and ends is not None
    for place, axis in enumerate(range(len(starts)) if axes is None else axes):
        step = 1 if steps is None else int(steps[place])
        if step < 1:
            return None
        view = view.sliced(axis, range(view.shape[axis])[int(starts[place]) : int(ends[place]) : step])
    return view


def split(context: Context, node: Node) -> list[View] | None:
    view, axis = context.view(node.inputs[0]), node.attributes.get("axis", 0)
    sizes = [context.shape(node, place)[axis] for place in range(len(node.outputs))]
    return [view.sliced(axis, range(end - size, end)) for size, end in zip(sizes, accumulate(sizes), strict=True)]


def gather(context: Context, node: Node) -> View | None:
    view, index, axis = context.view(node.inputs[0]), context.constant(node.inputs[1]), node.attributes.get("axis", 0)
    if index is None or index.size != 1 or not -view.shape[axis] <= index.item() < view.shape[axis]:
        return None
    place = index.item() % view.shape[axis]
    return context.builder.reshape(view.sliced(axis, range(place, place + 1)), context.shape(node))
