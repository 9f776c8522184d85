"""The operators that ONNX Runtime's optimizer makes of several."""

from tilewright.formats.onnx.contrib.spelling import WINDOW, Rule, Spelling
from tilewright.formats.onnx.nodes import Node
from tilewright.workload.formulas import ACTIVATIONS


def _activated(s: Spelling, tensor: str) -> str:
    if not (op := s.node.attributes.get("activation")):
        return tensor
    named = s.own("activation_alpha", "activation_beta", "activation_gamma")
    given = s.node.attributes.get("activation_params") or list(named.values())
    if op == "Clip":
        return s.op(op, tensor, *(s.constant(bound, tensor) for bound in given))
    return s.op(op, tensor, **dict(zip(ACTIVATIONS[op][1], given, strict=False)))


def _convolution(s: Spelling, node: Node) -> str:
    return _activated(s, s.plus(s.op("Conv", *node.inputs[:3], main=True, **s.own(*WINDOW)), 3))


def _gemm(s: Spelling, node: Node) -> str:
    return _activated(s, s.op("Gemm", *node.inputs, main=True, **s.own("transA", "transB", "alpha", "beta")))


def _matmul(s: Spelling, node: Node) -> str:
    def operand(tensor: str, side: str) -> str:
        order = list(range(len(s.shape(tensor))))
        if node.attributes.get(f"transBatch{side}"):
            order = [*order[1:-1], 0, order[-1]]
        if node.attributes.get(f"trans{side}"):
            order[-2:] = order[-2:][::-1]
        return tensor if order == sorted(order) else s.op("Transpose", tensor, perm=order)

    product = s.op("MatMul", operand(node.input(0), "A"), operand(node.input(1), "B"), main=True)
    return s.times(product, node.attributes.get("alpha", 1))


def _gelu(s: Spelling, node: Node) -> str:
    if node.op == "QuickGelu":
        return s.op("Swish", node.input(0), main=True, opset=24, alpha=node.attributes.get("alpha", 1.702))
    return s.op("Gelu", s.plus(node.input(0), 1), main=True, approximate="tanh" if node.op == "FastGelu" else "none")


def _skip_normalization(s: Spelling, node: Node) -> str:
    is_simplified, epsilon = "Simplified" in node.op, node.attributes.get("epsilon", 1e-12)
    total = s.op("Add", s.plus(node.input(0), 3 if is_simplified else 4), node.input(1))
    s.also(3, total)
    if is_simplified:
        return s.op("RMSNormalization", total, node.input(2), main=True, epsilon=epsilon)
    return s.op("LayerNormalization", total, *node.inputs[2:4], main=True, epsilon=epsilon)


def _embedding(s: Spelling, node: Node) -> str:
    batch, tokens = s.shape(node.input(0))
    total = s.op("Gather", node.input(2), node.input(0))
    total = s.op("Add", total, s.op("Gather", node.input(3), node.input(8) or s.count(0, tokens)))
    if node.input(1):
        total = s.op("Add", total, s.op("Gather", node.input(4), node.input(1)))
    mask = node.input(7)
    s.also(1, s.op("ReduceSum", mask, s.constant([1]), keepdims=0) if mask else s.constant([0] * batch, node.input(0)))
    s.also(2, total)
    return s.op(
        "LayerNormalization", total, *node.inputs[5:7], main=True, epsilon=node.attributes.get("epsilon", 1e-12)
    )


FUSED: dict[str, Rule] = {
    **dict.fromkeys(("Gelu", "FastGelu", "BiasGelu", "QuickGelu"), _gelu),
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), _skip_normalization),
    "FusedConv": _convolution,
    "FusedGemm": _gemm,
    "FusedMatMul": _matmul,
    "EmbedLayerNormalization": _embedding,
    "SimplifiedLayerNormalization": lambda s, node: s.op(
        "RMSNormalization", *node.inputs, main=True, **s.own("axis", "epsilon")
    ),
}
