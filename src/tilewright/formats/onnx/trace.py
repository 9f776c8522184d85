"""A model as a flat list of operators, with the shape of every tensor."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from onnx import GraphProto, ModelProto, TensorProto

from tilewright.errors import UserError
from tilewright.formats.onnx.nodes import Node, ordered_nodes
from tilewright.formats.onnx.shapes import Shapes
from tilewright.formats.onnx.symbols import bind_inputs


class Trace(NamedTuple):
    """`nodes` can run in their order. Functions are inlined, and so is an `If` that the shapes decide."""

    nodes: tuple[Node, ...]
    shapes: Shapes
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    notes: tuple[str, ...]


def trace(model: ModelProto, sizes: Mapping[str, int] | None = None, folder: Path | None = None) -> Trace:
    """Follow a model at the given sizes. Small constants in external data are read from `folder`."""
    if not model.graph.node:
        raise UserError("the model has no operators. If the file is cut short, export it again.")
    opsets = {x.domain: x.version for x in model.opset_import}
    if "ai.onnx" in opsets or "" in opsets:
        opsets[""] = opsets["ai.onnx"] = opsets.get("") or opsets["ai.onnx"]
    elif not opsets and model.ir_version >= 3:
        raise UserError("the model names no operator set. If the file is cut short, export it again.")
    graph = model.graph
    constants = {x.name for x in graph.initializer} | {x.values.name for x in graph.sparse_initializer}
    types, bound, notes = bind_inputs([x for x in graph.input if x.name not in constants], sizes or {})
    shapes = Shapes(opsets, bound, folder)
    for name, kind in types.items():
        shapes.add_input(name, kind)
    nodes = tuple(_follow(graph, shapes, opsets))
    outputs = tuple(x.name for x in graph.output)
    if missing := [name for name in outputs if name not in shapes.types]:
        raise UserError(f"nothing produces the output {missing[0]}. Remove it, or export the model again.")
    return Trace(nodes, shapes, tuple(types), outputs, tuple(notes))


def _follow(graph: GraphProto, shapes: Shapes, opsets: Mapping[str, int], prefix: str = "") -> Iterator[Node]:
    for tensor in graph.initializer:
        shapes.add_initializer(tensor.name, tensor)
    for sparse in graph.sparse_initializer:
        shapes.add_initializer(sparse.values.name, TensorProto(data_type=sparse.values.data_type, dims=sparse.dims))
    shapes.add_declared([*graph.value_info, *graph.output])
    for node in ordered_nodes(graph, opsets, shapes.types, prefix):
        shapes.add_node(node)
        yield node
