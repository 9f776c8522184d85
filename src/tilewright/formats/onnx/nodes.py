"""A graph's operators, named and in an order in which they can run."""

import heapq
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from onnx import AttributeProto, GraphProto, NodeProto, helper

from tilewright.errors import UserError

MAX_NODES = 500_000


@dataclass(frozen=True)
class Node:
    """An operator, and the version of the operator set that defines it. An input or output left out is ""."""

    proto: NodeProto
    name: str
    opset: int

    @property
    def op(self) -> str:
        return str(self.proto.op_type)

    @property
    def domain(self) -> str:
        """Empty for the standard operators."""
        return "" if self.proto.domain == "ai.onnx" else str(self.proto.domain)

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        return tuple(self.proto.input)

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        return tuple(self.proto.output)

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """The inputs that are given, and the outer tensors that the node's own graphs use."""
        return tuple(dict.fromkeys(_reads(self.proto)))

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """The attributes as Python values, with text decoded."""
        return {
            x.name: x.s.decode(errors="replace") if x.type == AttributeProto.STRING else helper.get_attribute_value(x)
            for x in self.proto.attribute
        }

    def input(self, position: int) -> str:
        return self.inputs[position] if position < len(self.inputs) else ""

    def output(self, position: int) -> str:
        return self.outputs[position] if position < len(self.outputs) else ""

    def __str__(self) -> str:
        return f"node {self.name} ({self.op})"


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [graph for x in node.attribute for graph in ((x.g,) if x.HasField("g") else x.graphs)]


def nested_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, and all those in their graphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node)


@contextmanager
def malformed(node: Node) -> Iterator[None]:
    """Report a node that lacks an input or an attribute, or has one of the wrong kind, as the model's fault."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise UserError(
            f"{node} lacks an input or an attribute, or has one of the wrong kind ({type(error).__name__}: {error}). "
            "Check the model with onnx.checker, and export it again."
        ) from error


def ordered_nodes(graph: GraphProto, opsets: Mapping[str, int], given: Container[str]) -> list[Node]:
    """The nodes in the file's order, except that each follows its producers. One without a name is `Op<position>`."""
    if len(graph.node) > MAX_NODES:
        raise UserError(f"the graph has {len(graph.node):,} nodes and the limit is {MAX_NODES:,}. Map it in parts.")
    nodes = [
        Node(proto, proto.name or f"Op{position}", opsets.get(proto.domain.removesuffix("ai.onnx"), 1))
        for position, proto in enumerate(graph.node)
    ]
    producers = _producers(nodes, given)
    needs = [{producers[name] for name in node.reads if name in producers} for node in nodes]
    followers: list[list[int]] = [[] for _ in nodes]
    for position, needed in enumerate(needs):
        for producer in needed:
            followers[producer].append(position)
    ready = [position for position, needed in enumerate(needs) if not needed]
    order = []
    while ready:
        order.append(position := heapq.heappop(ready))
        for follower in followers[position]:
            needs[follower].remove(position)
            if not needs[follower]:
                heapq.heappush(ready, follower)
    if len(order) < len(nodes):
        raise UserError(f"the graph has a cycle: {_cycle(nodes, needs)}. Remove an edge, or use an LSTM, GRU or RNN.")
    return [nodes[position] for position in order]


def _producers(nodes: list[Node], given: Container[str]) -> dict[str, int]:
    producers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        if not any(node.outputs):
            raise UserError(f"{node} has no output. Remove it.")
        for name in filter(None, node.outputs):
            if producers.setdefault(name, position) != position or name in given:
                raise UserError(f"{node} writes {name}, which already has a value. Give each tensor its own name.")
    for node in nodes:
        for name in node.reads:
            if name not in producers and name not in given:
                raise UserError(f"{node} reads {name}, which nothing produces. Add it as an input or an initializer.")
    return producers


def _cycle(nodes: list[Node], needs: list[set[int]]) -> str:
    """Every node that could not run needs another such node, so going back along those must come round."""
    path: dict[int, None] = {}
    position = next(position for position, needed in enumerate(needs) if needed)
    while position not in path:
        path[position] = None
        position = min(needs[position])
    names = [nodes[x].name for x in (position, *reversed([*path][[*path].index(position) :]))]
    return " → ".join(names if len(names) <= 8 else [*names[:6], "…", names[-1]])


def _reads(node: NodeProto) -> Iterator[str]:
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        own = {x.name for x in graph.input} | {x.name for x in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        used = [*(name for inner in graph.node for name in _reads(inner)), *(x.name for x in graph.output)]
        yield from (name for name in used if name not in own)
