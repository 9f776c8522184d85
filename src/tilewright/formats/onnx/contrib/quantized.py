"""The operators that ONNX Runtime's quantizers write."""

from onnx import TensorProto, helper

from tilewright.formats.onnx.contrib.spelling import WINDOW, Rule, Spelling
from tilewright.formats.onnx.nodes import Node


def _gemm(s: Spelling, node: Node) -> str:
    operands = [s.real(0), s.real(3, axis=1 - node.attributes.get("transB", 0))]
    if node.input(6):
        operands.append(s.op("DequantizeLinear", node.input(6), s.op("Mul", node.input(1), node.input(4)), axis=-1))
    alpha = node.attributes.get("alpha", 1.0)
    product = s.op("Gemm", *operands, main=True, alpha=alpha, beta=alpha, **s.own("transA", "transB"))
    return s.quantized(product, 7) if node.input(7) else product


def _packed_matmul(s: Spelling, node: Node) -> str:
    shape = (node.attributes["K"], node.attributes["N"])
    s.shapes.add_initializer(
        weights := s.fresh(), TensorProto(data_type=s.shapes.element_type(node.input(0)), dims=shape)
    )
    s.shapes.packed[weights] = node
    return s.plus(s.op("MatMul", node.input(0), weights, main=True), 5)


def _packed_gather(s: Spelling, node: Node) -> str:
    """It stays as it is, and only needs its shape."""
    table, axis = list(s.shape(node.input(0))), node.attributes.get("gather_axis", 0)
    if s.shapes.element_type(node.input(0)) == TensorProto.UINT8:
        table[-1] *= 8 // node.attributes.get("bits", 4)
    table[axis % len(table) : axis % len(table) + 1] = s.shape(node.input(1))
    s.shapes.add_input(node.outputs[0], helper.make_tensor_type_proto(s.shapes.element_type(node.input(2)), table))
    s.nodes.append(node)
    return node.outputs[0]


def _scaled_matmul(s: Spelling, operands: tuple[str, ...], scales: tuple[str, ...], bias: int) -> str:
    """`operands` are the two matrices and their zero points."""
    sums = s.op("Cast", s.op("MatMulInteger", *operands, main=True), to=s.shapes.element_type(scales[0]))
    return s.plus(s.op("Mul", sums, s.op("Mul", *scales)), bias)


def _dynamic_matmul(s: Spelling, node: Node) -> str:
    codes, scale, zero = parts = tuple(s.fresh() for _ in range(3))
    s.op("DynamicQuantizeLinear", node.input(0), into=parts)
    return _scaled_matmul(s, (codes, node.input(1), zero, node.input(3)), (scale, node.input(2)), 4)


def _dynamic_lstm(s: Spelling, node: Node) -> str:
    s.is_exact = False
    weights = [s.op("Transpose", s.op("Cast", x, to=TensorProto.FLOAT), perm=[0, 2, 1]) for x in node.inputs[1:3]]
    outputs = (f"{node.outputs[0] or node.name}/steps", *node.outputs[1:])
    attributes = s.own("direction", "hidden_size")
    return s.op("LSTM", node.input(0), *weights, *node.inputs[3:8], into=outputs, main=True, **attributes)


def _linear(op: str, *positions: int) -> Rule:
    """The operands are at `positions`, and the result's scale follows them. Those of Concat follow the scale."""

    def spelling(s: Spelling, node: Node) -> str:
        if node.attributes.get("channels_last"):
            raise s.refuse("channels_last")
        places = positions or range(2, len(node.inputs), 3)
        inputs = [*node.inputs[: op == "Where"], *map(s.real, places)]
        result = s.op(op, *inputs, main=True, **s.own("axis", "alpha", "opset", *WINDOW))
        return s.quantized(result, positions[-1] + 3 if positions else 0, like=places[0])

    return spelling


QUANTIZED: dict[str, Rule] = {
    **dict.fromkeys(("MatMulNBits", "MatMulBnb4"), _packed_matmul),
    **dict.fromkeys(
        ("QuantizeLinear", "DequantizeLinear"), lambda s, node: s.op(node.op, *node.inputs, main=True, **s.own("axis"))
    ),
    **{f"QLinear{op}": _linear(op, 0, 3) for op in ("Add", "Mul")},
    **{
        f"QLinear{op}": _linear(op, 0) for op in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
    },
    "QLinearConcat": _linear("Concat"),
    "QLinearWhere": _linear("Where", 1, 4),
    "QGemm": _gemm,
    "GatherBlockQuantized": _packed_gather,
    "MatMulIntegerToFloat": lambda s, node: _scaled_matmul(
        s, tuple(map(node.input, (0, 1, 4, 5))), node.inputs[2:4], 6
    ),
    "DynamicQuantizeMatMul": _dynamic_matmul,
    "DynamicQuantizeLSTM": _dynamic_lstm,
}
