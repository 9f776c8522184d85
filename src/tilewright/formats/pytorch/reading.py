"""One ATen operator on its way into the graph, and what it computes."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import torch
from torch.fx import Node

from tilewright.errors import UserError
from tilewright.workload import Opaque, View
from tilewright.workload.body import Argument
from tilewright.workload.graph import Graph
from tilewright.workload.vectors import Call

_GATHERS = {"index", "index_select", "gather", "take", "embedding"}


def name_of(op: Any) -> str:
    """`aten.add_.Tensor` is `add`: working in place changes nothing here."""
    name = str(getattr(op, "__name__", op)).partition(".")[0]
    return name if name.endswith("__") else name.removesuffix("_")


class Local(partial[Any]):
    """What computes values from a node. Nodes cannot be pickled, so a pickled network has only its shapes."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def __deepcopy__(self, memo: object) -> "Local":
        return self


class Reading:
    """A node whose results are declared: under its own name, or as `<name>.<position>` if it has several.

    `exact` asks for the module's values, even where another form would show its work better.
    """

    def __init__(self, graph: Graph, node: Node, name: str, exact: bool) -> None:
        self.graph, self.node, self.name, self.exact, self.op = graph, node, name, exact, name_of(node.target)
        value = node.meta["val"]
        parts = [f"{node.name}.{at}" for at in range(len(value))] if isinstance(value, tuple | list) else [node.name]
        self.results = [part for part in parts if part in graph.tensors]
        self.inputs = [x.name for x in node.all_input_nodes if x.name in graph.tensors]

    @cached_property
    def given(self) -> dict[str, Any]:
        """The arguments by name, with defaults filled in and tensors as their views."""
        schema = self.node.target._schema.arguments
        given = {x.name: x.default_value for x in schema}
        given |= dict(zip(given, self.node.args, strict=False)) | self.node.kwargs
        return dict(torch.fx.node.map_arg(given, lambda tensor: self.graph.view(tensor.name)))

    @property
    def source(self) -> View:
        return self.graph.view(self.inputs[0])

    @property
    def output(self) -> View:
        return self.graph.view(self.results[0])

    @property
    def is_real(self) -> bool:
        return not self.graph.tensors[self.results[0]].dtype

    @property
    def has_one_result(self) -> bool:
        """Whether nothing reads any but the first."""
        return not any(x.target is operator.getitem and x.args[1] and x.users for x in self.node.users)

    def call(self, *inputs: View | None, op: str = "") -> Call:
        kind = op or self.op.strip("_").title().replace("_", "")
        return Call(self.name, kind, tuple(filter(None, inputs)), self.output)

    def arguments(self, *names: str) -> dict[str, Argument]:
        """Those that are given, for a formula."""
        found = {name: self.given.get(name) for name in names}
        return {name: x if isinstance(x, View) else float(x) for name, x in found.items() if x is not None}

    def alias(self, view: View) -> None:
        self.graph.alias(self.results[0], view)

    def opaque(self, name: str = "", op: str = "", priced: Sequence[View] = ()) -> None:
        graph = self.graph
        reads = tuple(map(graph.view, self.inputs)) or (graph.declare(f"{self.node.name}/seed", (1,), constant=True),)
        opaque = Opaque(reads, tuple(map(graph.view, self.results)), Local(_run, self.node))
        graph.opaque(name or self.name, op or self.call().op, opaque, self.op in _GATHERS, priced)


Rule = Callable[[Reading], None]


def called(node: Node, tensor_of: Callable[[Node], Any], device: str) -> Any:
    """What a node gives for these tensors. It may change them."""
    arguments, named = torch.fx.node.map_arg((node.args, node.kwargs), tensor_of)
    arguments = [torch.device(device) if isinstance(x, torch.device) else x for x in arguments]
    with torch.no_grad():
        return node.target(*arguments, **{x: device if x == "device" else value for x, value in named.items()})


def _array(tensor: Any) -> Any:
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy()


def _run(node: Node, *given: Any) -> list[Any]:
    sources = [x for x in node.all_input_nodes if isinstance(x.meta.get("val"), torch.Tensor)]
    tensors = {
        x: torch.from_numpy(values.copy()).to(x.meta["val"].dtype) for x, values in zip(sources, given, strict=False)
    }
    try:
        results = called(node, tensors.__getitem__, "cpu")
    except (RuntimeError, IndexError, KeyError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise UserError(f"the host cannot run {node.name} ({node.target}): {reason}. Check the input.") from error
    return [_array(x) for x in (results if isinstance(results, tuple | list) else [results]) if x is not None]


def constant(node: Node, position: int | None, stored: Mapping[str, Any]) -> Any:
    """The values of a node that follows from the `stored` tensors alone."""
    needed, pending = {node}, [node]
    while pending:
        pending += (fresh := [x for x in pending.pop().all_input_nodes if x not in needed])
        needed.update(fresh)
    known: dict[Node, Any] = {}
    for each in sorted(needed):
        if each.op == "call_function":
            changes = getattr(getattr(each.target, "_schema", None), "is_mutable", False)
            known[each] = called(each, (lambda x: known[x].clone()) if changes else known.__getitem__, "cpu")
        elif each.name in stored and not stored[each.name].is_meta:
            known[each] = stored[each.name].cpu()
        else:
            raise UserError(f"{each.name} has no values. Give the module with its weights.")
    return _array(known[node] if position is None else known[node][position])
