"""ONNX's Attention: two products on the array, and the masks and the softmax on the host."""

import math

import numpy as np

from tilewright.formats.onnx.nodes import Node
from tilewright.tpu.arithmetic import softmax
from tilewright.tpu.frontend.context import Context
from tilewright.tpu.graph import View
from tilewright.tpu.lowering import labelled
from tilewright.tpu.numbers import FLOAT32, Values

_KNOWN = {"is_causal", "scale", "q_num_heads", "kv_num_heads", "softmax_precision"}


def attention(context: Context, node: Node) -> View | None:
    """None, for the host, with a cache, a cap on the scores, or a mask that does not reach every key."""
    if (
        any(node.inputs[4:])
        or any(node.outputs[1:])
        or any(node.attributes[x] for x in node.attributes.keys() - _KNOWN)
    ):
        return None
    builder, masks = context.builder, [context.view(name) for name in node.inputs[3:4] if name]
    queries, keys, values = (_by_head(context, node, place) for place in range(3))
    batch, heads, tokens, width = queries.shape
    shared, length = keys.shape[1:3]
    if heads % shared or any(mask.shape[-1:] != (length,) for mask in masks):
        return None
    queries = builder.reshape(queries, (batch, shared, heads // shared, tokens, width))
    layer = labelled(node.name, [("bshqc", queries.shape), ("bskc", keys.shape)], "bshqk", "mac")
    scores = builder.product(layer, queries, keys)
    builder.fold_affine(scores, node.attributes.get("scale", 1 / math.sqrt(width)), 0.0)

    def weigh(real: Values, *given: Values) -> tuple[Values]:
        real = real.reshape(batch, heads, tokens, length).astype(np.float32)
        for mask in (*given, *([np.tri(tokens, length, dtype=bool)] if node.attributes.get("is_causal") else [])):
            real = np.where(mask, real, -np.inf) if mask.dtype == bool else real + mask
        return (softmax(real).reshape(scores.shape),)

    builder.name, builder.op = f"{node.name}/Softmax", "Softmax"
    shares = builder.host(weigh, [scores, *masks], View.dense(scores.shape, FLOAT32.dtype))
    builder.name, builder.op = f"{node.name}/context", node.op
    layer = labelled(node.name, [("bshqk", shares.shape), ("bskv", values.shape)], "bshqv", "mac")
    mixed = builder.product(layer, shares, values)
    joins_heads = len(context.shape(node)) == 3
    return builder.reshape(mixed.transposed((0, 3, 1, 2, 4)) if joins_heads else mixed, context.shape(node))


def _by_head(context: Context, node: Node, place: int) -> View:
    """An input as batch × heads × tokens × width."""
    view = context.view(node.inputs[place])
    if len(view.shape) == 4:
        return view
    heads = node.attributes["kv_num_heads" if place else "q_num_heads"]
    return context.builder.reshape(view, (*view.shape[:2], heads, view.shape[2] // heads)).transposed((0, 2, 1, 3))
