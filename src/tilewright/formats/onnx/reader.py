"""An ONNX model as a network: every node becomes a layer, joins one, is a view, or is listed as not modelled."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto, defs

from tilewright.errors import UserError
from tilewright.formats.onnx import kinds
from tilewright.formats.onnx.geometry import sliding_of
from tilewright.formats.onnx.nodes import Node, malformed, nested_nodes
from tilewright.formats.onnx.products import PRODUCTS
from tilewright.formats.onnx.shapes import Shapes
from tilewright.formats.onnx.trace import Trace, trace
from tilewright.workload import Network, builders, operators
from tilewright.workload.graph import FOLDED, Graph
from tilewright.workload.operators import Call


def read_model(
    model: ModelProto, sizes: Mapping[str, int] | None = None, name: str = "", folder: Path | None = None
) -> Network:
    return network_of(trace(model, sizes, folder), name or model.graph.name or "model")


def network_of(traced: Trace, name: str) -> Network:
    graph, shapes = Graph(), traced.shapes
    graph.notes += traced.notes
    for tensor in shapes.types:
        quantization = kinds.QUANTIZATIONS.get(shapes.element_type(tensor))
        graph.declare(tensor, shapes.shape(tensor) or (), shapes.is_static(tensor), quantization)
    stored = set(shapes.initializers)  # and what follows from them alone; a shape may depend on data
    for node in traced.nodes:
        with malformed(node):
            _add(graph, node, shapes, stored.issuperset(node.reads))
        if stored.issuperset(node.reads):
            stored.update(x for x in node.outputs if x and graph.is_constant(x))
    return graph.network(name, traced.inputs, traced.outputs)


def _add(graph: Graph, node: Node, shapes: Shapes, on_stored: bool) -> None:
    outputs = tuple(filter(None, node.outputs))
    standard = not node.domain and defs.has(node.op)
    if standard and node.op in PRODUCTS:
        if on_stored:
            _add_constant(graph, node, outputs)
            graph.notes.append(FOLDED)
            return
        for tensor in (*node.reads, outputs[0]):
            shapes.known_shape(tensor, node)
        graph.mark(outputs, constant=False)
        PRODUCTS[node.op](graph, node)
        return
    _refuse_hidden_products(graph, node)
    if not standard:
        graph.skip(node.name, node.op, node.reads, outputs)
        graph.notes.append(f"{node.op} is no standard operator, and is taken to have no multiply-accumulates.")
    elif node.op in kinds.RANDOM:
        graph.mark(outputs, constant=False)
        graph.skip(node.name, node.op, node.reads, outputs)
    elif node.op in ("Shape", "Size") or all(map(graph.is_constant, node.reads)):
        _add_constant(graph, node, outputs)
    else:
        graph.mark(outputs, constant=False)
        needed = (*(node.reads if node.op in kinds.ELEMENTWISE else node.inputs[:1]), node.outputs[0])
        sized = all(shapes.shape(x) is not None and graph.size(x) for x in needed)
        if not sized or not _add_data_movement(graph, node):
            graph.skip(node.name, node.op, node.reads, outputs)


def _add_constant(graph: Graph, node: Node, outputs: tuple[str, ...]) -> None:
    """Work on constants is done once, before the network runs. Weights stay as narrow as they are stored."""
    graph.mark(outputs, constant=True)
    if node.op in ("Shape", "Size") or graph.tensors[outputs[0]].quantization or not node.reads:
        return
    if node.op in {*kinds.ALIASES, *kinds.RESHAPES, "Transpose"}:
        graph.view(node.inputs[0], outputs[0])
        return
    source = graph.tensors[graph.stored(max(node.reads, key=graph.size))]
    for output in outputs if source.quantization else ():
        graph.tensors[output] = replace(graph.tensors[output], quantization=source.quantization)


def _add_data_movement(graph: Graph, node: Node) -> bool:
    """Add an operator without multiply-accumulates, if it is of a kind that we price or that is free."""
    source, result = node.inputs[0], node.outputs[0]
    call = Call(node.name, node.op, node.reads, result)
    narrowed = graph.tensors[result].quantization not in (None, graph.tensors[graph.stored(source)].quantization)
    if node.op in kinds.ACTIVATIONS or (node.op in ("QuantizeLinear", "Cast") and narrowed):
        operators.activation(graph, call)
    elif node.op in kinds.ALIASES or node.op == "QuantizeLinear":
        graph.view(source, result, rearranged=False)
    elif node.op in kinds.RESHAPES:
        if graph.size(source) != graph.size(result):
            raise UserError(
                f"{node} turns the shape {list(graph.shape(source))} into {list(graph.shape(result))}. "
                "The model only runs at the sizes that it was exported with: give those, or export it again."
            )
        graph.view(source, result)
    elif node.op in kinds.REARRANGEMENTS:
        for output in filter(None, node.outputs):
            graph.view(source, output)
        graph.skip(node.name, node.op)
    elif node.op == "BatchNormalization":
        operators.activation(graph, call, parameters=2 * graph.size(node.inputs[1]))
    elif node.op == "DynamicQuantizeLinear":
        # The scale depends on the whole tensor, so this cannot run on a producer's results as they come.
        graph.add(builders.elementwise(node.name, graph.shape(source)), (source,), result, node.op)
        graph.mark(node.outputs[1:], constant=True)
    elif node.op in kinds.ELEMENTWISE:
        operators.elementwise(graph, call, "add" if node.op in kinds.SUMS else "mul")
    elif node.op in kinds.POOLS:
        sliding = sliding_of(node, graph.shape(source), graph.shape(result))
        operators.pooling(graph, call, sliding, kinds.POOLS[node.op])
    elif node.op in kinds.REDUCTIONS:
        operators.reduction(graph, call, kinds.REDUCTIONS[node.op])
    else:
        return False
    return True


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
