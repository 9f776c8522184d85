"""Running one node with onnx's own evaluator, which knows only the latest meaning of some operators."""

import math
from collections.abc import Sequence

import numpy as np
from onnx import ModelProto, defs, helper

from tilewright.errors import UserError
from tilewright.formats.onnx.nodes import Node
from tilewright.formats.onnx.shapes import Shapes
from tilewright.tpu.numbers import Values

_LATEST = 19  # the version in which the evaluator has all of the operators that are rewritten here
_FLATTENING = {"Softmax", "LogSoftmax", "Hardmax"}  # before version 13, these ran over all axes from `axis` on


def evaluate(node: Node, shapes: Shapes, feed: dict[str, Values]) -> Sequence[Values]:
    """The node's results, though perhaps not in their shapes."""
    from onnx.reference import ReferenceEvaluator

    alone = shapes.model_of(node)
    if not node.domain:
        feed = _modernize(node, alone, feed)
    return list(map(np.asarray, ReferenceEvaluator(alone).run(list(filter(None, node.outputs)), feed)))


def check_known(node: Node) -> None:
    if not defs.has(node.op, node.domain):
        raise UserError(f"the host cannot run {node}, which is no standard operator. Export the model without it.")


def _modernize(node: Node, alone: ModelProto, feed: dict[str, Values]) -> dict[str, Values]:
    """Rewrite the model of a node in today's terms, and give the values that it then takes."""
    op, inputs, attributes, source = node.op, node.inputs, node.attributes, node.input(0)
    if op in _FLATTENING and node.opset < 13:
        rows = math.prod(feed[source].shape[: attributes.get("axis", 1)])
        attributes, feed = {"axis": -1}, {source: feed[source].reshape(rows, -1)}
    elif op == "BatchNormalization" and node.opset < 14 and not node.output(1):
        attributes = {name: value for name, value in attributes.items() if name == "epsilon"}
    elif op == "Upsample" or (op == "Resize" and node.opset < 11):
        scales = feed[inputs[1]] if node.input(1) else np.array(attributes["scales"], np.float32)
        op, inputs, feed = "Resize", (source, "", f"{source}/scales"), feed | {f"{source}/scales": scales}
        attributes = {
            "mode": attributes.get("mode", "nearest").removeprefix("bi"),
            "coordinate_transformation_mode": "asymmetric",
            "nearest_mode": "ceil" if scales.min() < 1 else "floor",
        }
    elif op != "DequantizeLinear" or node.opset >= _LATEST:
        return feed
    alone.graph.node[0].CopyFrom(helper.make_node(op, inputs, node.outputs, **attributes))
    next(x for x in alone.opset_import if not x.domain).version = _LATEST
    return feed
