"""One node on its way into the graph."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from tilewright.formats.onnx import kinds
from tilewright.formats.onnx.nodes import Node
from tilewright.formats.onnx.runtime import run_node
from tilewright.formats.onnx.shapes import Shapes
from tilewright.workload import Opaque, View
from tilewright.workload.graph import Graph, NoFormError
from tilewright.workload.vectors import Call


class Reading(NamedTuple):
    """`exact` asks for the model's values, even where another form would show its work better."""

    graph: Graph
    shapes: Shapes
    node: Node
    exact: bool

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.node.attributes.get(attribute, default)

    def input(self, position: int = 0) -> View:
        return self.graph.view(self.node.inputs[position])

    @property
    def output(self) -> View:
        return self.graph.view(self.node.outputs[0])

    def inputs(self, *positions: int) -> tuple[View, ...]:
        """Those that are given at these positions, or else all."""
        names = filter(None, map(self.node.input, positions) if positions else self.node.inputs)
        return tuple(map(self.graph.view, names))

    def call(self, *positions: int) -> Call:
        return Call(self.node.name, self.node.op, self.inputs(*positions), self.output)

    def numbers(self, position: int, attribute: str = "", default: Any = None) -> Any:
        """A constant input as a flat list. Early versions of an operator had an attribute in its place."""
        if not self.node.input(position):
            return self.get(attribute, default)
        value = self.shapes.value(self.node.inputs[position])
        if value is None:
            raise NoFormError
        return value.reshape(-1).tolist()

    def is_real(self, *tensors: str) -> bool:
        return all(self.shapes.element_type(name) in kinds.REALS for name in tensors)

    def is_numeric(self, tensor: str) -> bool:
        """Whether a chip computes on such values: real numbers and bytes."""
        return self.graph.tensors[tensor].dtype in ("", "int8", "uint8")

    def alias(self, view: View) -> None:
        self.graph.alias(self.node.outputs[0], view)

    def opaque(self, name: str = "", op: str = "", priced: Sequence[View] = (), only: Sequence[str] = ()) -> None:
        """Add the node as an opaque layer. It writes all its outputs, or `only` some."""
        graph, node = self.graph, self.node
        outputs = list(filter(None, node.outputs))
        reads = tuple(map(graph.view, node.reads)) or (graph.declare(f"{node.name}/seed", (1,), constant=True),)
        run = partial(_chosen, node, self.shapes, [outputs.index(x) for x in only or outputs])
        opaque = Opaque(reads, tuple(map(graph.view, only or outputs)), run)
        graph.opaque(name or node.name, op or node.op, opaque, node.op in kinds.GATHERS, priced)


def _chosen(node: Node, shapes: Shapes, places: list[int], *given: Any) -> list[Any]:
    results = run_node(node, shapes, *given)
    return [results[place] for place in places]
