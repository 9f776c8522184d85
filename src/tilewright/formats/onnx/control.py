"""Functions, and branches and loops whose course the shapes decide, written out as the nodes that would run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto, defs, helper, numpy_helper
from onnx.inliner import inline_selected_functions

from tilewright.errors import UserError
from tilewright.formats.onnx.kinds import MULTIPLYING
from tilewright.formats.onnx.nodes import MAX_NODES, Node, nested_nodes, subgraphs
from tilewright.formats.onnx.products import PRODUCTS
from tilewright.formats.onnx.shapes import Shapes

MAX_STEPS = 4096
_OPSET = 13

# Adds a graph's nodes to the shapes, and yields them.
Follow = Callable[[GraphProto], Iterator[Node]]


class _Inliner:
    def __init__(self, node: Node, shapes: Shapes, follow: Follow) -> None:
        self.node, self.shapes, self._follow = node, shapes, follow
        self.nodes: list[Node] = []

    def run(self, body: GraphProto, inputs: Sequence[str], step: int | None = None) -> list[str]:
        """Add one run of a graph, with names of its own, and return its outputs."""
        prefix = f"{self.node.name}/" if step is None else f"{self.node.name}/{step}/"
        own = [*(x.name for x in body.initializer), *(name for x in body.node for name in x.output if name)]
        names = {name: f"{self.node.outputs[0]}/{step or 0}/{name}" for name in own}
        copy = GraphProto()
        copy.CopyFrom(body)
        _rename(copy, names | {x.name: name for x, name in zip(body.input, inputs, strict=True)})
        for position, inner in enumerate(copy.node):
            inner.name = prefix + (inner.name or f"Op{position}")
        self.nodes += self._follow(copy)
        if len(self.nodes) > MAX_NODES:
            raise UserError(f"{self.node} runs more than the limit of {MAX_NODES:,} nodes. Map its body on its own.")
        return [x.name for x in copy.output]

    def op(self, op: str, inputs: Sequence[str], output: str = "", **attributes: Any) -> str:
        output = output or f"{self.node.outputs[0]}/{op}{len(self.nodes)}"
        self.nodes.append(Node(helper.make_node(op, inputs, [output], **attributes), f"{self.node.name}/{op}", _OPSET))
        self.shapes.add_node(self.nodes[-1])
        return output

    def constant(self, value: object) -> str:
        return self.op("Constant", [], value=numpy_helper.from_array(np.array(value)))

    def finish(self, carried: Sequence[str], steps: Sequence[Sequence[str]] = (), axes: Sequence[int] = ()) -> None:
        """The node's outputs are the values carried to the end, then each step's other results, stacked."""
        for result, output in zip(carried, self.node.outputs, strict=False):
            self.op("Identity", [result], output)
        for position, results in enumerate(zip(*steps, strict=True)):
            axis = axes[position] if axes else 0
            slices = [self.op("Unsqueeze", [result, self.constant([axis])]) for result in results]
            slices = (
                slices[::-1] if any(self.node.attributes.get("scan_output_directions", ())[position:][:1]) else slices
            )
            self.op("Concat", slices, self.node.output(len(carried) + position), axis=axis)

    def check_length(self, steps: int) -> None:
        if steps > MAX_STEPS:
            raise UserError(f"{self.node} runs more than the limit of {MAX_STEPS:,} steps. Map its body on its own.")


def inline(node: Node, shapes: Shapes, follow: Follow) -> list[Node] | None:
    """The nodes that run for an If, or for a loop or function with products in it, already added to `shapes`.

    None for other nodes, and where data decides the course.
    """
    if node.op in PRODUCTS or not defs.has(node.op, node.domain):
        return None
    if node.op != "If" and not any(MULTIPLYING.search(x.op_type) for x in nested_nodes([node.proto])):
        return None
    inliner = _Inliner(node, shapes, follow)
    decided = {"If": _branch, "Loop": _loop, "Scan": _scan}.get(node.op, _definition)(inliner, node, shapes)
    return inliner.nodes if decided else None


def _definition(inliner: _Inliner, node: Node, shapes: Shapes) -> bool:
    """The standard defines its newer operators as functions of its older ones."""
    model = shapes.model_of(node)
    model.graph.output.extend(ValueInfoProto(name=name) for name in node.outputs if name)
    body = inline_selected_functions(model, [(node.domain, node.op)], inline_schema_functions=True).graph
    if any(inner.op_type == node.op for inner in body.node):
        return False
    for result, output in zip(inliner.run(body, node.reads), filter(None, node.outputs), strict=True):
        inliner.op("Identity", [result], output)
    return True


def _branch(inliner: _Inliner, node: Node, shapes: Shapes) -> bool:
    if (condition := shapes.value(node.inputs[0])) is None:
        return False
    inliner.finish(inliner.run(node.attributes["then_branch" if condition.all() else "else_branch"], []))
    return True


def _loop(inliner: _Inliner, node: Node, shapes: Shapes) -> bool:
    limit, given, *carried = node.inputs
    count = shapes.value(limit) if limit else np.array(np.inf)
    if count is None or not (limit or given):
        return False
    if not given:
        inliner.check_length(count.item())
    condition = given or inliner.constant(True)
    steps: list[list[str]] = []
    while len(steps) < count.item():
        if (proceed := shapes.value(condition) if given else np.array(True)) is None:
            return False
        if not proceed.all():
            break
        inputs = [inliner.constant(np.int64(len(steps))), condition, *carried]
        condition, *results = inliner.run(node.attributes["body"], inputs, len(steps))
        carried = results[: len(carried)]
        steps.append(results[len(carried) :])
        inliner.check_length(len(steps))
    inliner.finish(carried, steps)
    return bool(steps)


def _scan(inliner: _Inliner, node: Node, shapes: Shapes) -> bool:
    if node.opset < 9:  # the first version has a batch dimension, and lengths that depend on data
        return False
    count = node.attributes["num_scan_inputs"]
    carried, scanned = list(node.inputs[:-count]), node.inputs[-count:]
    axes = node.attributes.get("scan_input_axes", [0] * count)
    length = shapes.known_shape(scanned[0], node)[axes[0]]
    inliner.check_length(length)
    backwards = node.attributes.get("scan_input_directions", [0] * count)
    steps = []
    for step in range(length):
        slices = [
            inliner.op("Gather", [x, inliner.constant(np.int64(length - 1 - step if back else step))], axis=axis)
            for x, axis, back in zip(scanned, axes, backwards, strict=True)
        ]
        results = inliner.run(node.attributes["body"], [*carried, *slices], step)
        carried = results[: len(carried)]
        steps.append(results[len(carried) :])
    inliner.finish(carried, steps, node.attributes.get("scan_output_axes", ()))
    return True


def _rename(graph: GraphProto, names: Mapping[str, str]) -> None:
    for value in (*graph.initializer, *graph.value_info, *graph.output):
        value.name = names.get(value.name, value.name)
    node: NodeProto
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for inner in subgraphs(node):
            shadowed = {x.name for x in inner.input}
            _rename(inner, {old: new for old, new in names.items() if old not in shadowed})
