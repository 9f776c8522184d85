"""A model as a flat list of standard operators, with the shape of every tensor."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, checker, helper, inliner, numpy_helper

from tilewright.errors import UserError
from tilewright.formats.onnx.contrib import spell_out
from tilewright.formats.onnx.control import inline
from tilewright.formats.onnx.nodes import MAX_NODES, Node, malformed, nested_nodes, ordered_nodes
from tilewright.formats.onnx.shapes import Shapes
from tilewright.formats.onnx.symbols import bind_inputs
from tilewright.formats.sizes import check_sizes


class Trace(NamedTuple):
    """`nodes` can run in their order. Functions are inlined, and so are branches and loops that the shapes decide."""

    nodes: tuple[Node, ...]
    shapes: Shapes
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    notes: tuple[str, ...]


def trace(
    model: ModelProto,
    sizes: Mapping[str, int] | None = None,
    path: Path | None = None,
    *,
    exact: bool = False,
) -> Trace:
    """Follow a model at the given sizes. Constants that were left in its file are read from `path`.

    ONNX Runtime's own operators become standard ones. Where those have the same work but not the same values,
    `exact` keeps the operator as it is.
    """
    if not model.graph.node:
        raise UserError("the model has no operators. If the file is cut short, export it again.")
    model = _with_functions_inlined(model) if model.functions else model
    opsets, graph = _opsets(model), model.graph
    constants = {x.name for x in graph.initializer} | {x.values.name for x in graph.sparse_initializer}
    inputs = [x for x in graph.input if x.name not in constants]
    made = {name for node in graph.node for name in node.output}
    inner = {x: size for x, size in (sizes or {}).items() if x.rpartition(".")[0] in made}
    types, bound, notes = bind_inputs(inputs, {x: size for x, size in (sizes or {}).items() if x not in inner})
    shapes = Shapes(opsets, bound | inner, path)
    for name, kind in types.items():
        shapes.add_input(name, kind)
    nodes = tuple(_follow(graph, shapes, opsets, exact))
    check_sizes(inner, [*bound, *shapes.given_sizes], "the model")
    outputs = tuple(x.name for x in graph.output)
    if missing := [name for name in outputs if name not in shapes.types]:
        raise UserError(f"nothing produces the output {missing[0]}. Remove it, or export the model again.")
    return Trace(nodes, shapes, tuple(types), outputs, tuple(notes))


def _opsets(model: ModelProto) -> dict[str, int]:
    opsets = {"" if x.domain == "ai.onnx" else x.domain: x.version for x in model.opset_import}
    if "" not in opsets and model.ir_version >= 3 and any(x.domain in ("", "ai.onnx") for x in model.graph.node):
        raise UserError("the model names no operator set. If the file is cut short, export it again.")
    return {"": 1} | opsets


def _follow(
    graph: GraphProto,
    shapes: Shapes,
    opsets: Mapping[str, int],
    exact: bool,
) -> Iterator[Node]:
    for tensor in graph.initializer:
        shapes.add_initializer(tensor.name, tensor)
    for sparse in graph.sparse_initializer:
        shapes.add_initializer(sparse.values.name, TensorProto(data_type=sparse.values.data_type, dims=sparse.dims))
    shapes.add_declared([*graph.value_info, *graph.output])
    for node in ordered_nodes(graph, opsets, shapes.types):
        with malformed(node):
            if inlined := inline(node, shapes, lambda inner: _follow(inner, shapes, opsets, exact)):
                yield from inlined
            elif spelt := spell_out(node, shapes):
                yield from [node] if exact and not spelt.is_exact else spelt.nodes
            else:
                for current in _in_current_form(node, shapes):
                    shapes.add_node(current)
                    yield current


def _in_current_form(node: Node, shapes: Shapes) -> Iterator[Node]:
    """Mend what runtimes accept and today's inference does not."""
    if node.op == "Reshape" and "shape" in node.attributes:  # an attribute until version 5
        target = numpy_helper.from_array(np.array(node.attributes["shape"], np.int64))
        shapes.add_initializer(name := f"{node.outputs[0]}/shape", target)
        yield replace(node, proto=helper.make_node(node.op, [node.inputs[0], name], node.outputs))
    elif node.op == "Concat" and node.opset < 4 and "axis" not in node.attributes:
        yield replace(node, proto=helper.make_node(node.op, node.inputs, node.outputs, axis=1))
    elif node.op == "CastLike" and (kind := shapes.element_type(node.inputs[1])):  # it needs no values of the second
        yield replace(node, proto=helper.make_node("Cast", node.inputs[:1], node.outputs, to=kind, **node.attributes))
    elif node.op == "Range" and any(map(shapes.shape, node.inputs)):  # lists of one number for numbers
        numbers = [f"{node.outputs[0]}/{part}" for part in ("start", "limit", "delta")]
        for given, number in zip(node.inputs, numbers, strict=True):
            yield replace(node, proto=helper.make_node("Squeeze", [given], [number]))
        yield replace(node, proto=helper.make_node(node.op, numbers, node.outputs))
    else:
        yield node


def _with_functions_inlined(model: ModelProto) -> ModelProto:
    """Functions that call each other can stand for any number of nodes, so those are counted first."""
    calls = {(x.domain, x.name): [(y.domain, y.op_type) for y in nested_nodes(x.node)] for x in model.functions}
    counts: dict[tuple[str, str], int] = {}
    try:
        for function in TopologicalSorter(calls).static_order():
            counts[function] = max(1, min(MAX_NODES + 1, sum(counts[called] for called in calls.get(function, ()))))
        if sum(counts.get((x.domain, x.op_type), 1) for x in nested_nodes(model.graph.node)) > MAX_NODES:
            raise UserError(f"its functions come to more than the limit of {MAX_NODES:,} nodes. Map it in parts.")
        return inliner.inline_local_functions(model)
    except CycleError as error:
        raise UserError(f"the function {error.args[1][0][1]} calls itself. Export the model again.") from error
    except (RuntimeError, ValueError, checker.ValidationError) as error:
        raise UserError(f"its functions cannot be inlined ({error}). Export the model without them.") from error
