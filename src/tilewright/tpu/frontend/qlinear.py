"""Quantized operators, rewritten as the float operator between a dequantization and a quantization."""

from collections.abc import Iterator
from typing import NamedTuple

from onnx import ModelProto, NodeProto, helper


class _Form(NamedTuple):
    """The positions of a node's inputs. Each operand, like the result, is followed by its scale and zero point."""

    op: str
    operands: tuple[int, ...]
    result_scale: int
    bias: int | None = None


_FORMS = {
    "QLinearConv": _Form("Conv", (0, 3), 6, bias=8),
    "QLinearMatMul": _Form("MatMul", (0, 3), 6),
    # ONNX Runtime's quantizer writes these too.
    "QGemm": _Form("Gemm", (0, 3), 7, bias=6),
    "QLinearAdd": _Form("Add", (0, 3), 6),
    "QLinearMul": _Form("Mul", (0, 3), 6),
    **{
        f"QLinear{op}": _Form(op, (0,), 3)
        for op in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
    },
    "QLinearConcat": _Form("Concat", (), 0),
}
_DROPPED = {"channels_last", "opset"}


def expand_quantized(model: ModelProto) -> ModelProto:
    if not any(node.op_type in _FORMS or _is_twin(node) for node in model.graph.node):
        return model
    expanded = ModelProto()
    expanded.CopyFrom(model)
    del expanded.graph.node[:]
    expanded.graph.node.extend(new for node in model.graph.node for new in _expanded(node))
    return expanded


def _is_twin(node: NodeProto) -> bool:
    """ONNX Runtime has copies of these two in its own domain, with the same meaning."""
    return bool(node.domain == "com.microsoft" and node.op_type in ("QuantizeLinear", "DequantizeLinear"))


def _expanded(node: NodeProto) -> Iterator[NodeProto]:
    attributes = {x.name: helper.get_attribute_value(x) for x in node.attribute}
    if _is_twin(node):
        yield helper.make_node(node.op_type, node.input, node.output, node.name, **attributes)
        return
    if node.op_type not in _FORMS or attributes.get("channels_last") or not node.output:
        yield node
        return
    form, inputs, output = _FORMS[node.op_type], [*node.input, *[""] * 9], node.output[0]
    filter_axis = {"Conv": 0, "Gemm": 1 - attributes.get("transB", 0)}.get(form.op, -1)
    reals = []
    for place in form.operands or range(2, len(node.input), 3):
        reals.append(f"{output}/real{place}")
        yield helper.make_node(
            "DequantizeLinear", inputs[place : place + 3], reals[-1:], axis=filter_axis if place else 0
        )
    if form.bias and inputs[form.bias]:
        reals.append(f"{output}/bias")
        yield helper.make_node("Mul", [inputs[1], inputs[4]], [f"{output}/bias_scale"])
        yield helper.make_node("DequantizeLinear", [inputs[form.bias], f"{output}/bias_scale"], reals[-1:], axis=-1)
    kept = {name: value for name, value in attributes.items() if name not in _DROPPED}
    if form.op == "Gemm":
        kept["beta"] = kept.get("alpha", 1.0)
    scale, zero = inputs[form.result_scale : form.result_scale + 2]
    yield helper.make_node(form.op, reals, [f"{output}/real" if scale else output], node.name or output, **kept)
    if scale:
        yield helper.make_node("QuantizeLinear", [f"{output}/real", scale, zero], [output])
