"""An ONNX model as a network: every node becomes a layer, joins one, is a view, or is listed as not modelled."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from onnx import ModelProto, TensorProto, defs, helper

from tilewright.errors import UserError
from tilewright.formats.onnx import kinds
from tilewright.formats.onnx.nodes import Node, malformed, nested_nodes
from tilewright.formats.onnx.products import PRODUCTS
from tilewright.formats.onnx.quantization import dequantize_linear
from tilewright.formats.onnx.reading import Reading
from tilewright.formats.onnx.runtime import Constants
from tilewright.formats.onnx.trace import Trace, trace
from tilewright.formats.onnx.vectors import VECTORS
from tilewright.formats.onnx.views import VIEWS
from tilewright.workload import Network, Quantization, Role, Tensor
from tilewright.workload.graph import FOLDED, Graph, NoFormError


def read_model(
    model: ModelProto,
    sizes: Mapping[str, int] | None = None,
    name: str = "",
    path: Path | None = None,
    *,
    exact: bool = False,
) -> Network:
    """`path` is the model's file. With `exact` the layers give the model's values: recurrences are written out step
    by step, and a product whose layers would only have its work is one opaque layer."""
    return _network(trace(model, sizes, path, exact=exact), name or model.graph.name or "model", exact)


def read_exactly(model: ModelProto, sizes: Mapping[str, int], path: Path | None) -> tuple[Network, dict[str, Any]]:
    """A network that has all of the model's values, and the NumPy types of its inputs and outputs."""
    traced = trace(model, sizes, path, exact=True)
    network, types = _network(traced, path.stem if path else model.graph.name or "model", exact=True), {}
    for skipped in network.not_modelled:
        node = next(node for node in traced.nodes if node.name == skipped.name)
        if not defs.has(node.op, node.domain) and node.domain != "com.microsoft":
            raise UserError(f"the host cannot run {node}, which is no standard operator. Export the model without it.")
        for tensor in (*node.reads, *skipped.outputs):
            traced.shapes.known_shape(tensor, node)
    for name in (*traced.inputs, *traced.outputs):
        types[name] = helper.tensor_dtype_to_np_dtype(traced.shapes.element_type(name) or TensorProto.FLOAT)
    if text := [name for name, tensor in network.tensors.items() if tensor.dtype == "object" and not tensor.constant]:
        raise UserError(f"{text[0]} holds text, and the simulator takes numbers. Cut the model after its tokenizer.")
    if not network.layers:
        raise UserError("no operator works on its inputs. Check that it is the right model.")
    return network, types


def _network(traced: Trace, name: str, exact: bool) -> Network:
    graph, shapes, constants = Graph(), traced.shapes, Constants(traced.nodes, traced.shapes)
    graph.notes += traced.notes
    graph.read.update(traced.outputs, *(node.reads for node in traced.nodes))
    for tensor in shapes.types:
        kind, packer = shapes.element_type(tensor), shapes.packed.get(tensor)
        width = Quantization(packer.attributes.get("bits", 4), False) if packer else kinds.QUANTIZATIONS.get(kind)
        shape, values = shapes.shape(tensor) or (), partial(constants.value, tensor)
        graph.tensors[tensor] = Tensor(shape, Role.WEIGHT, width, kinds.dtype_of(kind), values)
    graph.mark(traced.inputs, Role.ACTIVATION)
    stored = set(shapes.initializers)  # and what follows from them alone; a shape may depend on data
    for node in traced.nodes:
        with malformed(node):
            _add(Reading(graph, shapes, node, exact), stored.issuperset(node.reads))
        if stored.issuperset(node.reads):
            stored.update(x for x in node.outputs if x and graph.is_constant(x))
    return graph.network(name, traced.inputs, traced.outputs)


def _add(r: Reading, on_stored: bool) -> None:
    graph, node = r.graph, r.node
    outputs = tuple(filter(None, node.outputs))
    standard = not node.domain and defs.has(node.op)
    multiplies = standard and node.op in PRODUCTS
    if multiplies and on_stored:
        graph.notes.append(FOLDED)
    elif multiplies:
        for tensor in (*node.reads, outputs[0]):
            r.shapes.known_shape(tensor, node)
    elif node.domain != "com.microsoft" or not (r.exact or node.op in kinds.GATHERS):
        _refuse_hidden_products(graph, node)
    is_constant = (
        on_stored if multiplies else node.op in ("Shape", "Size") or all(graph.tensors[x].constant for x in node.reads)
    )
    if is_constant and standard and node.op not in kinds.RANDOM:
        _add_constant(r, outputs)
        return
    graph.mark(outputs, Role.ACTIVATION)
    if not standard and node.op not in kinds.GATHERS and not (r.exact and node.domain == "com.microsoft"):
        graph.skip(node.name, node.op, node.reads, outputs)
        graph.notes.append(f"{node.op} is no standard operator, and is taken to have no multiply-accumulates.")
    elif any(r.shapes.shape(x) is None for x in (*node.reads, *(x for x in outputs if x in graph.read), outputs[0])):
        graph.skip(node.name, node.op, node.reads, outputs)
    elif not any(map(graph.size, outputs)) and "Conv" not in node.op:
        for name in outputs:
            graph.alias(name, graph.temporary(f"{name}/empty", graph.shape(name)))
    else:
        _add_layers(r, standard)


def _add_layers(r: Reading, standard: bool) -> None:
    node = r.node
    rule = standard and (PRODUCTS.get(node.op) or VIEWS.get(node.op) or VECTORS.get(node.op))
    if rule and (node.op == "Concat" or r.graph.size(node.inputs[0])):
        with suppress(NoFormError):
            return rule(r)
    if r.exact and any(inner.op_type == "Loop" for inner in nested_nodes([node.proto])):
        raise UserError(f"{node} loops a number of times that depends on data. Export the model with it unrolled.")
    return r.opaque(only=[name for name in node.outputs if name and r.shapes.shape(name) is not None])


def _add_constant(r: Reading, outputs: tuple[str, ...]) -> None:
    """Work on constants is done once, before the network runs. Weights stay as narrow as they are stored."""
    graph, node = r.graph, r.node
    if node.op in ("Shape", "Size") or not node.reads or graph.tensors[outputs[0]].dtype == "int64":
        return
    if all(r.shapes.shape(x) is not None and graph.size(x) for x in (node.inputs[0], outputs[0])):
        with suppress(NoFormError):
            if node.op == "DequantizeLinear":
                return dequantize_linear(r)
            if node.op in VIEWS and graph.size(node.inputs[0]) > 1:
                return VIEWS[node.op](r)
    source = graph.stored(max(node.reads, key=graph.size))
    for output in outputs if source.quantization and not graph.tensors[outputs[0]].quantization else ():
        graph.tensors[output] = replace(graph.tensors[output], quantization=source.quantization)


def _refuse_hidden_products(graph: Graph, node: Node) -> None:
    """Passing over multiply-accumulates would make every total wrong. An unknown operator with weights has some."""
    inner = [x.op_type for x in nested_nodes([node.proto]) if kinds.MULTIPLYING.search(x.op_type)]
    if inner and inner[0] != node.op:
        raise UserError(
            f"{node} runs a {inner[0]} a number of times that depends on data, so its work cannot be counted. "
            "Export the model with the loop unrolled or the branch taken, or map the inner graph on its own."
        )
    if inner or (not defs.has(node.op, node.domain) and any(map(graph.is_weight_matrix, node.reads))):
        raise UserError(
            f"{node} has multiply-accumulates that Tilewright cannot count. "
            "Export it as standard Conv, MatMul, Gemm or Einsum operators."
        )
