"""A PyTorch module as a network, through `torch.export`."""

import inspect
from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from tilewright.errors import UserError
from tilewright.formats.pytorch import aten, caches
from tilewright.formats.pytorch.reading import Local, constant
from tilewright.workload import Network, Quantization
from tilewright.workload.graph import Graph


def read_module(module: Any, example_inputs: object, exact: bool = False) -> Network:
    """`example_inputs` is a tensor, a tuple of arguments or a dict of keyword arguments. Only their shapes count."""
    name = type(module).__name__
    if example_inputs is None:
        raise UserError(f"The module {name} needs example inputs. Give the pair (module, inputs) as the workload.")
    named = dict(example_inputs) if isinstance(example_inputs, Mapping) else {}
    arguments = (
        () if named else tuple(example_inputs) if isinstance(example_inputs, tuple | list) else (example_inputs,)
    )
    prefix = caches.INNER if caches.takes_caches(module) else ""
    try:
        if prefix:
            named = dict(zip(inspect.signature(module.forward).parameters, arguments, strict=False)) | named
            (module, named), arguments = caches.with_plain_tensors(module, named), ()
        program = torch.export.export(module, arguments, named, strict=False)
    except Exception as error:  # The module's own code runs here, and may raise anything.
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"torch.export cannot follow {name}: {reason} Check that the module runs on the example inputs, "
            "and that its control flow does not depend on their values."
        ) from error
    return read_program(program, name, exact, prefix)


def read_program(program: ExportedProgram, name: str = "model", exact: bool = False, prefix: str = "") -> Network:
    """With `exact` recurrences are written out step by step. Modules' paths lose their `prefix`."""
    if not all(aten.is_known(node) and not _changes_a_view(node) for node in _calls(program)):
        # Tracing again takes seconds, so it is only done for operators that may hide products or writes.
        table = {op: how for op, how in torch.export.default_decompositions().items() if not aten.knows(op)}
        program = program.run_decompositions(table)
    graph, signature = Graph(), program.graph_signature
    inputs = [spec.arg.name for spec in signature.input_specs if spec.kind == InputKind.USER_INPUT]
    held = {**program.constants, **program.state_dict}
    weights = {spec.arg.name: held[spec.target] for spec in signature.input_specs if spec.target in held}
    names = _names(_calls(program), prefix)
    stored: set[Node] = set()  # parameters, and what follows from them alone; zeros may stand for a state
    for node in program.graph.nodes:
        sources = (x.name for x in node.all_input_nodes if x.name in graph.tensors)
        varies = node.name in inputs or aten.is_random(node) or not all(map(graph.is_constant, sources))
        made_here = node.op != "placeholder" and not node.all_input_nodes
        if not varies and not made_here and stored.issuperset(node.all_input_nodes):
            stored.add(node)
        _declare(graph, node, None if varies else weights)
        if node in names:
            aten.add(graph, node, names[node], node in stored, exact)
    outputs = [spec.arg.name for spec in signature.output_specs if spec.kind == OutputKind.USER_OUTPUT]
    return graph.network(name, *([x for x in tensors if x in graph.tensors] for tensors in (inputs, outputs)))


def _declare(graph: Graph, node: Node, weights: dict[str, Any] | None) -> None:
    """A node is a constant if it has `weights` to follow from."""
    value = node.meta.get("val")
    parts: dict[int | None, Any] = dict(enumerate(value)) if isinstance(value, tuple | list) else {None: value}
    if None not in parts:
        graph.declare(node.name, (), weights is not None)
    for position, part in parts.items():
        if isinstance(part, torch.Tensor):
            name = node.name if position is None else f"{node.name}.{position}"
            is_real = part.dtype.is_floating_point and part.dtype.itemsize > 1
            dtype = "" if is_real else str(part.dtype).removeprefix("torch.")
            is_bare = weights is None or (node.op == "placeholder" and part.is_meta)
            values = None if is_bare else Local(constant, node, position, weights or {})
            graph.declare(name, _shape(node, part), weights is not None, _quantization(part.dtype), dtype, values)


def _changes_a_view(node: Node) -> bool:
    """Later readers of the tensor under that view name it, and not this node."""
    changes = getattr(getattr(node.target, "_schema", None), "is_mutable", False)
    return changes and isinstance(node.args[0], Node) and aten.is_view(node.args[0].target)


def _calls(program: ExportedProgram) -> list[Node]:
    return [node for node in program.graph.nodes if node.op == "call_function"]


def _names(calls: list[Node], prefix: str) -> dict[Node, str]:
    """An operator has its module's path, and its own name too if the module has several."""
    stacks = {node: list(node.meta.get("nn_module_stack", {}).values()) for node in calls}
    paths = {node: stack[-1][0].removeprefix(prefix) if stack else "" for node, stack in stacks.items()}
    working = {(path, node.target) for node, path in paths.items() if aten.does_work(node)}
    counts = Counter(path for path, _ in working)
    parents = {path.removeprefix(prefix) for stack in stacks.values() for path, _ in stack[:-1]}
    return {
        node: path.lstrip(".")
        if path and counts[path] == 1 and path not in parents
        else f"{path}.{aten.op_name(node)}".lstrip(".")
        for node, path in paths.items()
    }


def _shape(node: Node, tensor: Any) -> tuple[int, ...]:
    if not all(isinstance(size, int) for size in tensor.shape):
        raise UserError(
            f"The shape of {node.name}, {list(tensor.shape)}, is not fixed. "
            "Export without dynamic_shapes, and leave out operators whose result's size depends on data."
        )
    return tuple(tensor.shape)


def _quantization(dtype: Any) -> Quantization | None:
    narrow = dtype.itemsize == 1 or (dtype.itemsize == 2 and not dtype.is_floating_point)
    return Quantization(8 * dtype.itemsize, dtype.is_signed) if narrow and dtype != torch.bool else None
