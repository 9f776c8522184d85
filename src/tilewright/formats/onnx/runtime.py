"""Running operators and whole models in ONNX Runtime, which is imported only when values are asked for."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, defs, helper, numpy_helper

from tilewright.errors import UserError
from tilewright.formats.onnx import kinds
from tilewright.formats.onnx.file import filled
from tilewright.formats.onnx.nodes import Node, nested_nodes, subgraphs
from tilewright.formats.onnx.shapes import MAX_SHAPE_ELEMENTS, Shapes

Values = NDArray[Any]

_IR_VERSION = 10
_INTEGER = re.compile("QLinear(Conv|MatMul)|QGemm|QAttention|MatMulInteger|DynamicQuantize(MatMul|LSTM)")
_FIRST_OPSET = 7  # ONNX Runtime has no earlier operators
_FOREIGN_ATTRIBUTES = {"consumed_inputs", "is_test", "weight_size", "act_size", "output_size"}  # retired, or ZigZag's


def run_model(model: ModelProto, path: Path | None, feed: Mapping[str, Values]) -> list[Values]:
    """The outputs of the model as it is written.

    Integer kernels saturate on processors without VNNI. An optimization avoids that, so only they get optimized.
    """
    import onnxruntime  # type: ignore[import-untyped, unused-ignore]

    whole = ModelProto()
    whole.CopyFrom(model)
    whole.ir_version = min(whole.ir_version, _IR_VERSION)
    for tensor in _tensors(whole.graph):
        if (full := filled(tensor, path)) is not tensor:
            tensor.CopyFrom(full)
    for node in whole.graph.node:
        for attribute in [x for x in node.attribute if x.name in _FOREIGN_ATTRIBUTES]:
            node.attribute.remove(attribute)
    options = onnxruntime.SessionOptions()
    levels, has_integers = onnxruntime.GraphOptimizationLevel, any(_INTEGER.search(x.op_type) for x in whole.graph.node)
    options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED if has_integers else levels.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.add_session_config_entry("session.x64quantprecision", "1")
    try:
        session = onnxruntime.InferenceSession(whole.SerializeToString(), options, ["CPUExecutionProvider"])
        return list(session.run(None, {name: np.require(x, requirements="C") for name, x in feed.items()}))
    except Exception as error:  # Its errors have no class in common.
        reason = str(error).strip().rpartition("Status Message: ")[2].partition("\n")[0]
        raise UserError(reason.removeprefix("[ONNXRuntimeError] : ")[:240].rstrip(".")) from error


@cache
def _version_with_kernel(op: str, version: int) -> int:
    """Most versions of an operator only add types, and ONNX Runtime lacks kernels for the latest."""
    from onnxruntime.capi import onnxruntime_pybind11_state as state  # type: ignore[import-untyped, unused-ignore]

    def meaning(version: int) -> object:
        schema = defs.get_schema(op, version)
        return schema.doc, {name: attribute.description for name, attribute in schema.attributes.items()}

    starts = (x.version_range[0] for x in state.get_all_opkernel_def() if x.op_name == op and not x.domain)
    known = max(_FIRST_OPSET, max((start for start in starts if start <= version), default=version))
    return known if defs.has(op, known) and meaning(known) == meaning(version) else version


def _tensors(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for node in nested_nodes(graph.node):
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        yield from (tensor for inner in subgraphs(node) for tensor in inner.initializer)


def run_node(node: Node, shapes: Shapes, *given: Values) -> Sequence[Values]:
    """The values of a node's outputs, from those of its `reads`. Real numbers are worked on in float32."""
    model, feed = shapes.model_of(node), {}
    del model.graph.input[:]
    for name, values in zip(node.reads, given, strict=False):
        kind = shapes.element_type(name)
        kind = TensorProto.FLOAT if kind in kinds.REALS and not subgraphs(node.proto) else kind
        values = np.asarray(values).astype(helper.tensor_dtype_to_np_dtype(kind), copy=False)
        if values.dtype.isbuiltin == 1:
            feed[name] = values
            model.graph.input.append(helper.make_tensor_value_info(name, kind, values.shape))
        else:  # NumPy cannot hand such types over
            model.graph.initializer.append(numpy_helper.from_array(values, name))
    for name in filter(None, node.outputs):
        if helper.tensor_dtype_to_np_dtype(shapes.element_type(name) or TensorProto.FLOAT).isbuiltin != 1:
            model.graph.node.append(helper.make_node("Cast", [name], [name := f"{name}/real"], to=TensorProto.FLOAT))
        model.graph.output.append(ValueInfoProto(name=name))
    if not node.domain and not subgraphs(node.proto) and len(model.graph.node) == 1:
        own = next(x for x in model.opset_import if not x.domain)
        own.version = _version_with_kernel(node.op, max(own.version, _FIRST_OPSET))
    try:
        results = run_model(model, shapes.path, feed)
    except UserError as error:
        raise UserError(f"the host cannot run {node}: {error}. Check the model and its input.") from error
    for name, values in zip(filter(None, node.outputs), results, strict=True):
        if (shape := shapes.shape(name)) is not None and np.shape(values) != shape:
            raise UserError(
                f"{node} gives {name} the shape {list(np.shape(values))} on this input, where {list(shape)} was "
                "expected. Give the size that the data leads to with --size."
            )
    return results


class Constants:
    """The values of a model's constants, worked out when they are asked for. Only small ones are kept."""

    def __init__(self, nodes: Sequence[Node], shapes: Shapes) -> None:
        self._shapes = shapes
        self._makers = {name: node for node in nodes for name in node.outputs}
        self._small: dict[str, Values] = {}

    def value(self, tensor: str) -> Values:
        known: dict[str, Values] = {}
        pending = [tensor]
        while pending:
            if (name := pending.pop()) in known:
                continue
            if (value := self._at_hand(name)) is not None:
                known[name] = value
            elif needed := [x for x in self._makers[name].reads if x not in known]:
                pending += [name, *needed]
            else:
                node = self._makers[name]
                results = run_node(node, self._shapes, *(known[x] for x in node.reads))
                for output, result in zip(filter(None, node.outputs), results, strict=True):
                    known[output] = result
                    if np.size(result) <= MAX_SHAPE_ELEMENTS:
                        self._small[output] = result
        return known[tensor]

    def _at_hand(self, name: str) -> Values | None:
        """Sizes, indices and single numbers have mostly been worked out already, to find the shapes."""
        shapes = self._shapes
        if name in shapes.packed:
            return self._unpacked(shapes.packed[name])
        size = math.prod(shapes.shape(name) or ())
        is_simple = size == 1 or (size <= MAX_SHAPE_ELEMENTS and shapes.element_type(name) == TensorProto.INT64)
        if name not in self._small and is_simple and (value := shapes.value(name)) is not None:
            return value
        return shapes.stored(name) if name in shapes.initializers else self._small.get(name)

    def _unpacked(self, node: Node) -> Values:
        """A product's weights are what it makes of the identity matrix."""
        proto = helper.make_node(node.op, node.inputs[:5], ["unpacked"], domain=node.domain)
        proto.attribute.extend(x for x in node.proto.attribute if x.name != "accuracy_level")
        alone = Node(proto, node.name, node.opset)
        self._shapes.add_input("unpacked", helper.make_tensor_type_proto(TensorProto.FLOAT, None))
        identity = np.eye(node.attributes["K"], dtype=np.float32)
        return run_node(alone, self._shapes, identity, *map(self.value, alone.reads[1:]))[0]
