"""ONNX Runtime's kinds of attention, and its rotary embedding."""

from collections.abc import Sequence
from typing import Any

from onnx import TensorProto

from tilewright.formats.onnx.contrib.spelling import Rule, Spelling
from tilewright.formats.onnx.nodes import Node

_WINDOWED_OPSET = 25


def _by_head(s: Spelling, tensor: str, heads: int) -> str:
    if len(shape := s.shape(tensor)) == 4:
        return tensor
    return s.op("Transpose", s.reshape(tensor, *shape[:2], heads, shape[2] // heads), perm=[0, 2, 1, 3])


def _attend(
    s: Spelling, parts: Sequence[str], mask: str, past: Sequence[str], present: Sequence[str], **more: Any
) -> str:
    """From queries, keys and values by head to batch × tokens × width."""
    if s.node.attributes.get("past_present_share_buffer"):
        raise s.refuse("a cache whose length depends on data")
    attributes = {name: value for name, value in s.own("scale", "softcap").items() if value} | more
    into = (s.fresh(), *(name or s.fresh() for name in present if any(past) or any(present)))
    mixed = s.op("Attention", *parts, mask, *past, into=into, main=True, opset=_WINDOWED_OPSET, **attributes)
    for name, new in zip(into[1:], parts[1:], strict=False):
        if s.shapes.shape(name) is None:  # inference gives none without a past
            s.shapes.add_input(name, s.shapes.types[new])
    batch, heads, tokens, width = s.shape(mixed)
    return s.reshape(s.op("Transpose", mixed, perm=[0, 2, 1, 3]), batch, tokens, heads * width)


def _mask(s: Spelling, position: int, bias: str, parts: Sequence[str], past: str) -> str:
    """What is added to the scores: the bias, and a large negative number for each key that is padding."""
    if not (mask := s.node.input(position)):
        return bias
    batch, keys = s.shape(parts[0])[0], s.shape(parts[1])[2] + (s.shape(past)[2] if past else 0)
    if s.shape(mask) == (batch,):
        kept = s.op("Less", s.count(0, keys), s.reshape(s.op("Cast", mask, to=TensorProto.INT64), batch, 1))
    elif len(s.shape(mask)) in (2, 3) and s.shape(mask)[-1] == keys:
        kept = s.op("Greater", mask, s.constant(0, mask))
    else:
        s.is_exact = False
        return bias
    fills = (s.constant(x, parts[0]) for x in (0, s.node.attributes.get("mask_filter_value", -1e4)))
    added = s.op("Where", s.reshape(kept, batch, 1, -1, keys), *fills)
    return s.op("Add", added, bias) if bias else added


def _projected(s: Spelling, node: Node) -> str:
    is_quantized, heads = node.op == "QAttention", node.attributes["num_heads"]
    s.is_exact = not node.attributes.get("do_rotary")
    operands = (s.real(0, 3, 6), s.real(1, 4, 7)) if is_quantized else node.inputs[:2]
    projected = s.plus(s.op("MatMul", *operands), 2)
    widths = tuple(node.attributes.get("qkv_hidden_sizes") or [s.shape(projected)[-1] // 3] * 3)
    parts = [_by_head(s, part, heads) for part in s.split(projected, widths)]
    stacked, bias = (node.input(8), "") if is_quantized else (node.input(4), node.input(5))
    past = [stacked and s.op("Gather", stacked, s.constant(half)) for half in (0, 1)]
    present = [node.output(1) and s.fresh() for _ in past]
    mask = _mask(s, 5 if is_quantized else 3, bias, parts, past[0])
    result = _attend(s, parts, mask, past, present, is_causal=node.attributes.get("unidirectional", 0))
    if node.output(1):
        s.also(1, s.op("Concat", *(s.op("Unsqueeze", x, s.constant([0])) for x in present), axis=0))
    return result


def _multi_head(s: Spelling, node: Node) -> str:
    if not node.input(2) or len(s.shape(node.input(0))) != 3:
        raise s.refuse("packed keys and values")
    parts = list(node.inputs[:3])
    if node.input(3):
        width = s.shape(parts[0])[2]
        biases = s.split(node.input(3), (width, width, s.shape(node.input(3))[0] - 2 * width))
        parts = [s.op("Add", x, bias) if len(s.shape(x)) == 3 else x for x, bias in zip(parts, biases, strict=True)]
    parts = [_by_head(s, part, node.attributes["num_heads"]) for part in parts]
    s.is_exact = not any(node.inputs[8:])
    past, present = (node.input(6), node.input(7)), (node.output(1), node.output(2))
    mask = _mask(s, 4, node.input(5), parts, past[0])
    return _attend(s, parts, mask, past, present, is_causal=node.attributes.get("unidirectional", 0))


def _grouped(s: Spelling, node: Node) -> str:
    """The cache is taken to be full: `seqlens_k` counts all of it and the new tokens."""
    heads, shared, parts = node.attributes["num_heads"], node.attributes["kv_num_heads"], node.inputs[:3]
    if not node.input(1):
        width = s.shape(node.input(0))[-1] // (heads + 2 * shared)
        parts = s.split(node.input(0), (heads * width, shared * width, shared * width))
    queries, keys, values = (_by_head(s, x, count) for x, count in zip(parts, (heads, shared, shared), strict=True))
    past, present = (node.input(3), node.input(4)), (node.output(1), node.output(2))
    s.is_exact = not any(node.inputs[11:]) and node.attributes.get("smooth_softmax", 0) < 1
    if node.attributes.get("do_rotary"):
        positions = node.input(9) or s.count(s.shape(past[0])[2] if past[0] else 0, s.shape(queries)[2])
        interleaved = node.attributes.get("rotary_interleaved", 0)
        queries, keys = (_rotated(s, x, positions, node.inputs[7:9], interleaved) for x in (queries, keys))
    window = node.attributes.get("local_window_size", -1)
    band = {"is_causal": node.attributes.get("causal", 1), "left_window_size": window - 1 if window > 0 else -1}
    return _attend(s, (queries, keys, values), node.input(10), past, present, **band)


def _rotated(
    s: Spelling, tensor: str, positions: str, tables: Sequence[str], interleaved: int, main: bool = False
) -> str:
    batch, _, tokens, _ = s.shape(tensor)
    if s.shape(positions) != (batch, tokens):
        positions = s.op("Expand", positions, s.constant([batch, tokens]))
    attributes: dict[str, Any] = {"interleaved": interleaved, "rotary_embedding_dim": 2 * s.shape(tables[0])[1]}
    return s.op("RotaryEmbedding", tensor, *tables, positions, main=main, **attributes)


def _rotation(s: Spelling, node: Node) -> str:
    source, positions, *tables = node.inputs
    shape = s.shape(source)
    tensor = _by_head(s, source, node.attributes.get("num_heads") or shape[-1] // (2 * s.shape(tables[0])[1]))
    if len(s.shape(positions)) < 2:  # that of the first token
        positions = s.op("Add", positions, s.count(0, s.shape(tensor)[2]))
    s.is_exact = not node.attributes.get("is_packed_batching")
    result = _rotated(s, tensor, positions, tables, node.attributes.get("interleaved", 0), main=True)
    return result if len(shape) == 4 else s.reshape(s.op("Transpose", result, perm=[0, 2, 1, 3]), *shape)


ATTENTION: dict[str, Rule] = {
    **dict.fromkeys(("Attention", "QAttention"), _projected),
    "MultiHeadAttention": _multi_head,
    "GroupQueryAttention": _grouped,
    "RotaryEmbedding": _rotation,
}
