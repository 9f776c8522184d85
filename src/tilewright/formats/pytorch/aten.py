"""PyTorch's ATen operators, each added to a graph. Layers get the names that ONNX has for their operators."""

import math
import operator
import re
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, Literal

import torch
from torch.fx import Node

from tilewright.errors import UserError
from tilewright.workload import operators
from tilewright.workload.graph import FOLDED, Graph
from tilewright.workload.operators import Call, Heads, Recurrence, Sliding

Arguments = dict[str, Any]

_ALIASES = {
    *("alias", "clone", "contiguous", "detach", "lift_fresh_copy", "to", "_to_copy", "type_as", "dropout"),
    *("feature_dropout", "alpha_dropout", "native_dropout", "dequantize_per_tensor", "dequantize_per_channel"),
}
_RESHAPES = {"view", "_unsafe_view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "view_as", "reshape_as"}
_REARRANGEMENTS = {"pixel_shuffle", "pixel_unshuffle", "channel_shuffle"}  # and whatever else PyTorch calls a view
_ACTIVATIONS = {
    *("relu6", "hardtanh", "hardswish", "hardsigmoid", "leaky_relu", "elu", "selu", "celu", "gelu", "silu", "mish"),
    *("softplus", "log_sigmoid", "threshold", "quantize_per_tensor", "quantize_per_channel"),
}
_ELEMENTWISE = {"prelu", "where", "masked_fill", "rsub", "square", "__and__", "__or__"}  # that lack the tag
_BATCH_NORMS = {"batch_norm", "_native_batch_norm_legit_no_training", "_native_batch_norm_legit_functional"}
_REDUCTIONS: dict[str, Literal["sum", "max"]] = {"sum": "sum", "mean": "sum", "amax": "max", "amin": "max"}
_UNPRICED = re.compile(
    r"(_|log_|_log_|_safe_)?softmax|(native_)?(layer|group|rms|instance)_norm|embedding|cat|concat|stack|pad|index"
    r"|upsample_\w+|arange|ones|zeros|full|(ones|zeros|full)_like|new_(ones|zeros)|triu|tril|_assert\w+|sym_\w+"
)
_RANDOM = re.compile(r"rand|normal|uniform|bernoulli|multinomial")
_MULTIPLYING = re.compile(
    r"conv(?!ert)|matmul|mm$|mv$|dot$|attention|lstm|gru|rnn|fft|cdist|^q?linear|^_?trilinear|^_?linalg_(?!vector_norm)"
)


def op_name(node: Node) -> str:
    return _name_of(node.target)


def knows(op: Any) -> bool:
    """Whether an operator is best left as it is, since it is read here or is known to hold no product."""
    name = _name_of(op)
    tables = (_READERS, _ALIASES, _RESHAPES, _REARRANGEMENTS, _ACTIVATIONS, _BATCH_NORMS, _REDUCTIONS)
    return (
        any(name in table for table in tables) or bool(_UNPRICED.fullmatch(name)) or _is_view(op) or _is_elementwise(op)
    )


def is_known(node: Node) -> bool:
    return node.target is operator.getitem or knows(node.target)


def is_random(node: Node) -> bool:
    """Whether it gives other values in each run, whatever it reads."""
    return node.op == "call_function" and bool(_RANDOM.match(op_name(node)))


def does_work(node: Node) -> bool:
    free = node.target is operator.getitem or _is_view(node.target) or op_name(node) in _ALIASES | _RESHAPES
    return not free and node.meta.get("val") is not None


def add(graph: Graph, node: Node, name: str, on_stored: bool) -> None:
    """Add a node whose results are declared: under its own name, or as `<name>.<position>` if it has several."""
    op = op_name(node)
    if node.name not in graph.tensors:
        return
    if node.target is operator.getitem:
        graph.view(f"{node.args[0]}.{node.args[1]}", node.name, rearranged=False)
        return
    several = isinstance(node.meta["val"], tuple | list)
    parts = [f"{node.name}.{position}" for position in range(len(node.meta["val"]))] if several else [node.name]
    results = [part for part in parts if part in graph.tensors]
    inputs = tuple(x.name for x in node.all_input_nodes if x.name in graph.tensors)
    call = Call(name, op.strip("_").title().replace("_", ""), inputs, results[0] if results else node.name)
    if op in _READERS and on_stored:
        graph.notes.append(FOLDED)
    elif op in _READERS:
        graph.mark(results, constant=False)
        _READERS[op](graph, call, _arguments(node))
    elif not knows(node.target) and _has_products(graph, node, inputs):
        raise UserError(
            f"{name} ({node.target}) has multiply-accumulates that Tilewright cannot count. "
            "Write it with convolutions, matrix products or einsums, outside any torch.cond or loop."
        )
    elif op in _ALIASES:
        graph.view(inputs[0], call.output, rearranged=False)
    elif op in _RESHAPES | _REARRANGEMENTS or _is_view(node.target):
        for result in results:
            graph.view(inputs[0], result)
        if op not in _RESHAPES and not graph.is_constant(inputs[0]):
            graph.skip(name, call.op)
    elif not graph.is_constant(node.name) and not _add_data_movement(graph, node, call):
        graph.skip(name, call.op, inputs, results)


def _add_data_movement(graph: Graph, node: Node, call: Call) -> bool:
    op = op_name(node)
    if not all(map(graph.size, (*call.inputs, call.output))):
        return False
    if op in _ACTIVATIONS:
        operators.activation(graph, call)
    elif op in _BATCH_NORMS:
        operators.activation(graph, call._replace(op="BatchNormalization"), 2 * graph.shape(call.output)[1])
    elif op == "prelu":
        operators.activation(graph, call, graph.size(call.inputs[1]))
    elif _is_elementwise(node.target):
        operators.elementwise(graph, call, "add" if op in ("add", "sub", "rsub") else "mul")
    elif op in _REDUCTIONS:
        operators.reduction(graph, call._replace(op=f"Reduce{op.removeprefix('a').title()}"), _REDUCTIONS[op])
    else:
        return False
    return True


def _name_of(op: Any) -> str:
    """`aten.add_.Tensor` is `add`: working in place changes nothing here."""
    name = str(getattr(op, "__name__", op)).partition(".")[0]
    return name if name.endswith("__") else name.removesuffix("_")


def _is_view(op: Any) -> bool:
    return bool(getattr(op, "is_view", False))


def _is_elementwise(op: Any) -> bool:
    return torch.Tag.pointwise in getattr(op, "tags", ()) or _name_of(op) in _ELEMENTWISE


def _has_products(graph: Graph, node: Node, inputs: tuple[str, ...]) -> bool:
    """An operator from outside ATen that has weights is taken to multiply by them."""
    bodies = [getattr(node.graph.owning_module, x.target) for x in node.all_input_nodes if x.op == "get_attr"]
    inner = [x for body in bodies for module in body.modules() for x in module.graph.nodes if x.op == "call_function"]
    if any(_MULTIPLYING.search(op_name(x)) or op_name(x) == "einsum" for x in (node, *inner)):
        return True
    return getattr(node.target, "namespace", "") != "aten" and any(map(graph.is_weight_matrix, inputs))


def _arguments(node: Node) -> Arguments:
    """A node's arguments by name, with defaults filled in and tensors as their names."""
    schema = node.target._schema.arguments
    given = {x.name: x.default_value for x in schema} | dict(zip((x.name for x in schema), node.args, strict=False))
    return dict(torch.fx.node.map_arg(given | node.kwargs, lambda tensor: tensor.name))


def _reading(call: Call, op: str, *tensors: str | None) -> Call:
    return call._replace(op=op, inputs=tuple(filter(None, tensors)))


def _each(value: Any, rank: int) -> list[int]:
    """PyTorch lets one number stand for all spatial dimensions."""
    values = [value] if isinstance(value, int) else list(value)
    return values * rank if len(values) == 1 else values


def _convolution(graph: Graph, call: Call, given: Arguments, transposed: bool = False) -> None:
    kernel = graph.shape(given["weight"])[2:]
    strides, dilations = (_each(given[name], len(kernel)) for name in ("stride", "dilation"))
    padding = given["padding"]
    if isinstance(padding, str):
        padding = [(taps - 1) * step // 2 * (padding == "same") for taps, step in zip(kernel, dilations, strict=True)]
    transposed = given.get("transposed", transposed)
    call = _reading(call, "ConvTranspose" if transposed else "Conv", given["input"], given["weight"], given["bias"])
    sliding = Sliding(kernel, strides, dilations, _each(padding, len(kernel)))
    operators.convolution(graph, call, sliding, given["groups"], transposed)


def _linear(graph: Graph, call: Call, given: Arguments) -> None:
    op = "Gemm" if len(graph.shape(call.output)) == 2 else "MatMul"
    operators.matmul(graph, _reading(call, op, given["input"], given["weight"], given["bias"]), (False, True))


def _matmul(graph: Graph, call: Call, given: Arguments) -> None:
    operators.matmul(graph, _reading(call, "MatMul", *list(given.values())[:2]))


def _add_matmul(graph: Graph, call: Call, given: Arguments) -> None:
    bias, first, second = list(given.values())[:3]
    operators.matmul(graph, _reading(call, "Gemm", first, second, bias if given["beta"] else None))


def _einsum(graph: Graph, call: Call, given: Arguments) -> None:
    operators.einsum(graph, _reading(call, "Einsum", *given["tensors"]), given["equation"])


def _bilinear(graph: Graph, call: Call, given: Arguments) -> None:
    tensors = (given[name] for name in ("input1", "weight", "input2", "bias"))
    operators.einsum(graph, _reading(call, "Einsum", *tensors), "...i,oij,...j->...o")


def _attention(graph: Graph, call: Call, given: Arguments) -> None:
    call = _reading(call, "Attention", *(given[name] for name in ("query", "key", "value", "attn_mask")))
    *batch, heads, queries, value_width = (1, *graph.shape(call.output))
    shared, keys, key_width = (1, *graph.shape(given["key"]))[-3:]
    operators.attention(graph, call, Heads(math.prod(batch), heads, shared, queries, keys, key_width, value_width))


def _recurrence(graph: Graph, call: Call, given: Arguments) -> None:
    """`params` lists, for each layer and direction: two weights, perhaps two biases, perhaps a projection."""
    if "input" not in given:
        raise UserError(f"{call.name} takes a packed sequence, whose work depends on data. Give it a padded one.")
    source, op = given["input"], call.op.upper().removesuffix("TANH").removesuffix("RELU")
    steps, batch = graph.shape(source)[1::-1] if given["batch_first"] else graph.shape(source)[:2]
    directions, depth = ["", "/reverse"][: 1 + given["bidirectional"]], given["num_layers"]
    parameters, count = iter(given["params"]), len(given["params"]) // (depth * len(directions))
    for level in range(depth):
        name, results = call.name + (f".{level}" if depth > 1 else ""), []
        for direction in directions:
            inputs = (source, *islice(parameters, count))
            one_way = Call(name + direction, op, inputs, f"{call.output}/gates{level}{direction}")
            results.append(_one_direction(graph, one_way, steps, batch))
        source = call.output if level == depth - 1 else f"{call.output}/layer{level}"
        graph.skip(f"{name}/cell", f"{op}Cell", results, [graph.declare(source, graph.shape(call.output))])


def _one_direction(graph: Graph, call: Call, steps: int, batch: int) -> str:
    _, weights, recurrent, *rest = call.inputs
    (gates, features), state = graph.shape(weights), graph.shape(recurrent)[1]
    operators.recurrence(graph, call, Recurrence(steps, batch, features, state, gates, 2 * gates * (len(rest) > 1)))
    if len(rest) % 2 == 0:
        return call.output
    hidden = graph.shape(rest[-1])[1]
    cell = graph.declare(f"{call.output}/cell", (steps, batch, hidden))
    graph.skip(f"{call.name}/gating", f"{call.op}Cell", [call.output], [cell])
    projection = Call(f"{call.name}/projection", call.op, (cell, rest[-1]), f"{call.output}/state")
    operators.recurrence(graph, projection, Recurrence(steps, batch, hidden, 0, state, 0))
    return projection.output


def _pooling(rank: int, reduce: Literal["sum", "max"]) -> Callable[[Graph, Call, Arguments], None]:
    op = "MaxPool" if reduce == "max" else "AveragePool"

    def add_pooling(graph: Graph, call: Call, given: Arguments) -> None:
        if "kernel_size" in given:
            steps = (given["kernel_size"], given["stride"] or given["kernel_size"], given.get("dilation", 1))
            sliding = Sliding(*(_each(value, rank) for value in (*steps, given["padding"])))
            operators.pooling(graph, _reading(call, op, given["self"]), sliding, reduce)
            return
        pairs = list(zip(graph.shape(given["self"])[-rank:], graph.shape(call.output)[-rank:], strict=True))
        kernel = [size // count for size, count in pairs]
        if any(size % count for size, count in pairs):  # windows of unequal sizes have no affine index
            graph.skip(call.name, call.op, call.inputs, [call.output])
        elif math.prod(kernel) == 1:
            graph.view(given["self"], call.output, rearranged=False)
        elif all(count == 1 for _, count in pairs):
            operators.reduction(graph, call._replace(op=f"Global{op}"), reduce)
        else:
            operators.pooling(graph, call._replace(op=op), Sliding(kernel, kernel, [1] * rank, [0] * rank), reduce)

    return add_pooling


_READERS: dict[str, Callable[[Graph, Call, Arguments], None]] = {
    **dict.fromkeys(("conv1d", "conv2d", "conv3d", "convolution"), _convolution),
    **{f"conv_transpose{rank}d": partial(_convolution, transposed=True) for rank in (1, 2, 3)},
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot", "_int_mm"), _matmul),
    **dict.fromkeys(("addmm", "baddbmm", "addmv"), _add_matmul),
    **dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), _recurrence),
    "linear": _linear,
    "bilinear": _bilinear,
    "einsum": _einsum,
    "scaled_dot_product_attention": _attention,
    **{f"{x}avg_pool{rank}d": _pooling(rank, "sum") for rank in (1, 2, 3) for x in ("", "adaptive_", "_adaptive_")},
    **{f"{x}max_pool{rank}d": _pooling(rank, "max") for rank in (1, 2, 3) for x in ("", "adaptive_")},
    **{f"max_pool{rank}d_with_indices": _pooling(rank, "max") for rank in (1, 2, 3)},
}
