"""ONNX Runtime's own operators, which its optimizer and quantizer write, spelt out as standard ones.

The standard operators have the same shapes and the same work. They need not give the same values.
"""

from collections.abc import Callable
from typing import Any

from onnx import TensorProto, helper

from tilewright.errors import UserError
from tilewright.formats.onnx.kinds import QUANTIZATIONS
from tilewright.formats.onnx.nodes import Node
from tilewright.formats.onnx.shapes import Shapes
from tilewright.workload.builders import Shape

_OPSET = 23
_WINDOW = ("auto_pad", "ceil_mode", "dilations", "group", "kernel_shape", "pads", "strides")
_WEIGHT_TYPES = {int(q.bits): kind for kind, q in QUANTIZATIONS.items() if not q.signed}


class _Spelling:
    """The standard nodes that stand for one node. The one that does its main work takes its name."""

    def __init__(self, node: Node, shapes: Shapes) -> None:
        self.node, self._shapes = node, shapes
        self.nodes: list[Node] = []
        self._made = 0

    def op(self, op: str, *inputs: str, into: tuple[str, ...] = (), main: bool = False, **attributes: Any) -> str:
        outputs = into or (self._fresh(),)
        name = self.node.name if main else f"{self.node.name}/{op}"
        self.nodes.append(Node(helper.make_node(op, inputs, outputs, **attributes), name, _OPSET))
        self._shapes.add_node(self.nodes[-1])
        return outputs[0]

    def shape(self, tensor: str) -> Shape:
        return self._shapes.known_shape(tensor, self.node)

    def own(self, *names: str) -> dict[str, Any]:
        return {name: self.node.attributes[name] for name in names if name in self.node.attributes}

    def constant(self, kind: int, shape: Shape, values: Shape = ()) -> str:
        self._shapes.add_initializer(name := self._fresh(), TensorProto(data_type=kind, dims=shape, int64_data=values))
        return name

    def reshape(self, tensor: str, *shape: int) -> str:
        return self.op("Reshape", tensor, self.constant(TensorProto.INT64, (len(shape),), shape))

    def split(self, tensor: str, sizes: Shape, axis: int = -1) -> tuple[str, ...]:
        parts = tuple(self._fresh() for _ in sizes)
        self.op("Split", tensor, self.constant(TensorProto.INT64, (len(sizes),), sizes), into=parts, axis=axis)
        return parts

    def real(self, position: int) -> str:
        """A quantized input as the numbers that it stands for."""
        return self.op("Cast", self.node.input(position), to=TensorProto.FLOAT)

    def quantized(self, tensor: str, like: int = 0) -> str:
        return self.op("Cast", tensor, to=self._shapes.element_type(self.node.input(like)))

    def plus(self, tensor: str, position: int) -> str:
        """The tensor plus an optional input."""
        return self.op("Add", tensor, self.node.input(position)) if self.node.input(position) else tensor

    def also(self, position: int, tensor: str) -> None:
        if self.node.output(position):
            self.op("Identity", tensor, into=(self.node.output(position),))

    def refuse(self, feature: str) -> UserError:
        return UserError(f"{self.node} uses {feature}, which Tilewright cannot count. Give the unoptimized model.")

    def _fresh(self) -> str:
        self._made += 1
        return f"{next(filter(None, self.node.outputs))}/{self._made}"


def spell_out(node: Node, shapes: Shapes) -> list[Node] | None:
    """The nodes that stand for one of ONNX Runtime's, already added to `shapes`; None for any other node."""
    # One of them is registered in the standard domain.
    if node.op not in _SPELLINGS or (node.domain != "com.microsoft" and node.op != "SimplifiedLayerNormalization"):
        return None
    spelling = _Spelling(node, shapes)
    spelling.also(0, _SPELLINGS[node.op](spelling, node))
    for output in filter(None, node.outputs):
        if output not in shapes.types:
            shapes.add_unknown(output, node)
    return spelling.nodes


def _activated(s: _Spelling, tensor: str) -> str:
    return s.op(s.node.attributes["activation"], tensor) if "activation" in s.node.attributes else tensor


def _fused_conv(s: _Spelling, node: Node) -> str:
    return _activated(s, s.plus(s.op("Conv", *node.inputs[:3], main=True, **s.own(*_WINDOW)), 3))


def _fused_matmul(s: _Spelling, node: Node) -> str:
    def operand(tensor: str, side: str) -> str:
        order = list(range(len(s.shape(tensor))))
        if node.attributes.get(f"transBatch{side}"):
            order = [*order[1:-1], 0, order[-1]]
        if node.attributes.get(f"trans{side}"):
            order[-2:] = order[-2:][::-1]
        return tensor if order == sorted(order) else s.op("Transpose", tensor, perm=order)

    return s.op("MatMul", operand(node.input(0), "A"), operand(node.input(1), "B"), main=True)


def _quantized_gemm(s: _Spelling, node: Node) -> str:
    product = s.op("Gemm", s.real(0), s.real(3), node.input(6) and s.real(6), main=True, **s.own("transA", "transB"))
    return s.quantized(product) if node.input(7) else product


def _packed_matmul(s: _Spelling, node: Node) -> str:
    bits = node.attributes.get("bits", 4)
    if bits not in _WEIGHT_TYPES:
        raise s.refuse(f"weights of {bits} bits")
    weights = s.constant(_WEIGHT_TYPES[bits], (node.attributes["K"], node.attributes["N"]))
    return s.plus(s.op("MatMul", node.input(0), s.op("Cast", weights, to=TensorProto.FLOAT), main=True), 5)


def _dynamic_matmul(s: _Spelling, node: Node) -> str:
    source = s.op("DynamicQuantizeLinear", node.input(0), into=tuple(f"{node.outputs[0]}/{x}" for x in "qsz"))
    return s.plus(s.op("Cast", s.op("MatMulInteger", source, node.input(1), main=True), to=TensorProto.FLOAT), 4)


def _dynamic_lstm(s: _Spelling, node: Node) -> str:
    weights = [s.op("Transpose", s.real(position), perm=[0, 2, 1]) for position in (1, 2)]
    outputs = (f"{node.outputs[0] or node.name}/steps", *node.outputs[1:])
    attributes = s.own("direction", "hidden_size")
    return s.op("LSTM", node.input(0), *weights, *node.inputs[3:8], into=outputs, main=True, **attributes)


def _quantized(op: str, *positions: int) -> Callable[[_Spelling, Node], str]:
    def spelling(s: _Spelling, node: Node) -> str:
        if node.attributes.get("channels_last"):
            raise s.refuse("channels_last")
        inputs = positions or range(2, len(node.inputs), 3)
        return s.quantized(s.op(op, *map(s.real, inputs), main=True, **s.own("axis", *_WINDOW)), like=inputs[0])

    return spelling


def _skip_normalization(op: str, bias: int) -> Callable[[_Spelling, Node], str]:
    def spelling(s: _Spelling, node: Node) -> str:
        total = s.plus(s.plus(node.input(0), 1), bias)
        s.also(3, total)
        return s.op(op, total, node.input(2), main=True)

    return spelling


def _rotation(s: _Spelling, node: Node) -> str:
    source, positions, cosines, sines = node.inputs
    return s.op("RotaryEmbedding", source, cosines, sines, positions, main=True, num_heads=1)


def _embedding(s: _Spelling, node: Node) -> str:
    total = s.op("Gather", node.input(2), node.input(0))
    s.also(1, s.constant(TensorProto.INT32, s.shape(node.input(0))[:1]))
    s.also(2, total)
    return s.op("LayerNormalization", total, node.input(5), main=True)


def _attend(s: _Spelling, operands: tuple[str, ...], cached: int, heads: int, shared: int) -> str:
    """Attention over batch × tokens × width inputs, whose keys and values follow `cached` earlier ones."""
    queries, *pair = operands
    for position, tensor in enumerate(pair):
        shape = s.shape(tensor)
        if len(shape) == 4:  # already split by head
            tensor = s.reshape(tensor, shape[0], shape[2], shape[1] * shape[3])
        if cached:
            past = s.constant(TensorProto.FLOAT, (shape[0], cached, s.shape(tensor)[2]))
            tensor = s.op("Concat", past, s.op("Cast", tensor, to=TensorProto.FLOAT), axis=1)
        pair[position] = tensor
    return s.op("Attention", queries, *pair, main=True, q_num_heads=heads, kv_num_heads=shared)


def _cached(s: _Spelling, position: int) -> int:
    if s.node.attributes.get("past_present_share_buffer"):
        raise s.refuse("a cache whose length depends on data")
    return s.shape(s.node.input(position))[-2] if s.node.input(position) else 0


def _projected_attention(s: _Spelling, node: Node) -> str:
    quantized = node.op == "QAttention"
    operands = (s.real(0), s.real(1)) if quantized else node.inputs[:2]
    projected = s.plus(s.op("MatMul", *operands), 2)
    widths = tuple(node.attributes.get("qkv_hidden_sizes") or [s.shape(projected)[-1] // 3] * 3)
    heads = node.attributes["num_heads"]
    return _attend(s, s.split(projected, widths), _cached(s, 8 if quantized else 4), heads, heads)


def _multi_head_attention(s: _Spelling, node: Node) -> str:
    if not node.input(2) or len(s.shape(node.input(0))) != 3:
        raise s.refuse("packed keys and values")
    return _attend(s, node.inputs[:3], _cached(s, 6), *[node.attributes["num_heads"]] * 2)


def _group_query_attention(s: _Spelling, node: Node) -> str:
    heads, shared, operands = node.attributes["num_heads"], node.attributes["kv_num_heads"], node.inputs[:3]
    if not node.input(1):
        width = s.shape(node.input(0))[-1] // (heads + 2 * shared)
        operands = s.split(node.input(0), (heads * width, shared * width, shared * width))
    return _attend(s, operands, _cached(s, 3), heads, shared)


_SPELLINGS: dict[str, Callable[[_Spelling, Node], str]] = {
    "FusedConv": _fused_conv,
    "FusedGemm": lambda s, node: _activated(s, s.op("Gemm", *node.inputs, main=True, **s.own("transA", "transB"))),
    "FusedMatMul": _fused_matmul,
    "QGemm": _quantized_gemm,
    "MatMulNBits": _packed_matmul,
    "MatMulBnb4": _packed_matmul,
    "MatMulIntegerToFloat": lambda s, node: s.plus(s.op("MatMul", s.real(0), s.real(1), main=True), 6),
    "DynamicQuantizeMatMul": _dynamic_matmul,
    "DynamicQuantizeLSTM": _dynamic_lstm,
    "QuantizeLinear": lambda s, node: s.quantized(node.input(0), like=2),
    "DequantizeLinear": lambda s, node: s.real(0),
    **{f"QLinear{op}": _quantized(op, 0, 3) for op in ("Add", "Mul")},
    **{f"QLinear{op}": _quantized(op, 0) for op in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid")},
    "QLinearSoftmax": _quantized("Softmax", 0),
    "QLinearConcat": _quantized("Concat"),
    **dict.fromkeys(
        ("Gelu", "FastGelu", "BiasGelu", "QuickGelu"),
        lambda s, node: s.op("Gelu", s.plus(node.input(0), 1), main=True),
    ),
    "RotaryEmbedding": _rotation,
    "SimplifiedLayerNormalization": lambda s, node: s.op("RMSNormalization", *node.inputs, main=True),
    "SkipLayerNormalization": _skip_normalization("LayerNormalization", bias=4),
    "SkipSimplifiedLayerNormalization": _skip_normalization("RMSNormalization", bias=3),
    "EmbedLayerNormalization": _embedding,
    "Attention": _projected_attention,
    "QAttention": _projected_attention,
    "MultiHeadAttention": _multi_head_attention,
    "GroupQueryAttention": _group_query_attention,
}
