"""A PyTorch module as a network, through `torch.export`."""

from collections import Counter
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from tilewright.errors import UserError
from tilewright.formats.pytorch import aten
from tilewright.workload import Network, Quantization
from tilewright.workload.graph import Graph


def read_module(module: Any, example_inputs: object) -> Network:
    """`example_inputs` is a tensor, a tuple of arguments or a dict of keyword arguments. Only their shapes count."""
    name = type(module).__name__
    if example_inputs is None:
        raise UserError(f"The module {name} needs example inputs. Give the pair (module, inputs) as the workload.")
    named = example_inputs if isinstance(example_inputs, dict) else {}
    arguments = (
        () if named else tuple(example_inputs) if isinstance(example_inputs, tuple | list) else (example_inputs,)
    )
    try:
        program = torch.export.export(module, arguments, named, strict=False)
    except Exception as error:  # The module's own code runs here, and may raise anything.
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"torch.export cannot follow {name}: {reason} Check that the module runs on the example inputs, "
            "and that its control flow does not depend on their values."
        ) from error
    return read_program(program, name)


def read_program(program: ExportedProgram, name: str = "model") -> Network:
    if not all(aten.is_known(node) for node in _calls(program)):
        # Tracing again takes seconds, so it is only done for operators that may hide products.
        table = {op: how for op, how in torch.export.default_decompositions().items() if not aten.knows(op)}
        program = program.run_decompositions(table)
    graph, signature = Graph(), program.graph_signature
    inputs = [spec.arg.name for spec in signature.input_specs if spec.kind == InputKind.USER_INPUT]
    names = _names(_calls(program))
    stored: set[Node] = set()  # parameters, and what follows from them alone; zeros may stand for a state
    for node in program.graph.nodes:
        sources = (x.name for x in node.all_input_nodes if x.name in graph.tensors)
        varies = node.name in inputs or aten.is_random(node) or not all(map(graph.is_constant, sources))
        made_here = node.op != "placeholder" and not node.all_input_nodes
        if not varies and not made_here and stored.issuperset(node.all_input_nodes):
            stored.add(node)
        if isinstance(value := node.meta.get("val"), torch.Tensor):
            graph.declare(node.name, _shape(node, value), not varies, _quantization(value.dtype))
        elif isinstance(value, tuple | list):
            for position, part in enumerate(value):
                if isinstance(part, torch.Tensor):
                    graph.declare(f"{node.name}.{position}", _shape(node, part), not varies, _quantization(part.dtype))
            graph.declare(node.name, (), not varies)
        if node in names:
            aten.add(graph, node, names[node], node in stored)
    outputs = [spec.arg.name for spec in signature.output_specs if spec.kind == OutputKind.USER_OUTPUT]
    return graph.network(name, *([x for x in tensors if x in graph.tensors] for tensors in (inputs, outputs)))


def _calls(program: ExportedProgram) -> list[Node]:
    return [node for node in program.graph.nodes if node.op == "call_function"]


def _names(calls: list[Node]) -> dict[Node, str]:
    """An operator has its module's path, and its own name too if the module has several."""
    stacks = {node: list(node.meta.get("nn_module_stack", {}).values()) for node in calls}
    paths = {node: stack[-1][0] if stack else "" for node, stack in stacks.items()}
    working = {(path, node.target) for node, path in paths.items() if aten.does_work(node)}
    counts = Counter(path for path, _ in working)
    parents = {path for stack in stacks.values() for path, _ in stack[:-1]}
    return {
        node: path if path and counts[path] == 1 and path not in parents else f"{path}.{aten.op_name(node)}".lstrip(".")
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
