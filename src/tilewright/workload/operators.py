"""The operators that frameworks have in common, each added to a graph as the layers that it takes.

All tensors, results included, are declared in the graph before they are named here.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from tilewright.errors import UserError
from tilewright.workload import builders
from tilewright.workload.body import Statement
from tilewright.workload.builders import Shape, Window
from tilewright.workload.equations import labels_of, matmul_equation
from tilewright.workload.graph import Graph
from tilewright.workload.layer import Layer


class Call(NamedTuple):
    """One use of an operator: its name in the model, its kind, and the tensors that it reads and writes."""

    name: str
    op: str
    inputs: tuple[str, ...]
    output: str


class Sliding(NamedTuple):
    """How a kernel moves along each spatial dimension. `padding` is what lies before the first element."""

    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    padding: Sequence[int]

    def windows(self, covered: Shape, positions: Shape) -> list[Window]:
        return [Window(*row) for row in zip(covered, positions, *self, strict=True)]


def convolution(graph: Graph, call: Call, sliding: Sliding, groups: int = 1, transposed: bool = False) -> None:
    """A channels-first convolution of an input, weights and perhaps a bias. The batch dimension is optional."""
    shapes = [graph.shape(tensor) for tensor in (*call.inputs[:2], call.output)]
    _add_with_bias(graph, call, convolution_layer(call.name, shapes, sliding, groups, transposed))


def convolution_layer(name: str, shapes: Sequence[Shape], sliding: Sliding, groups: int, transposed: bool) -> Layer:
    """`shapes` are those of the input, the weights and the result."""
    rank, (source, weights, result) = len(sliding.kernel), shapes
    channels, filters = source[-rank - 1], result[-rank - 1]
    whole, per_group = (channels, filters) if transposed else (filters, channels)
    if groups < 1 or whole % groups or weights != (whole, per_group / groups, *sliding.kernel):
        raise UserError(
            f"Layer {name}: weights of shape {list(weights)} do not take {channels} channels to {filters} with "
            f"{groups} group(s) and a kernel of {list(sliding.kernel)}. Check the input's shape and the groups."
        )
    covered, positions = (result, source) if transposed else (source, result)
    return builders.convolution(
        name,
        sliding.windows(covered[-rank:], positions[-rank:]),
        batch=math.prod(source[: -rank - 1]),
        groups=groups,
        filters=filters // groups,
        channels=channels // groups,
        transposed=transposed,
    )


def pooling(graph: Graph, call: Call, sliding: Sliding, reduce: Literal["sum", "max"]) -> None:
    rank = len(sliding.kernel)
    source, result = graph.shape(call.inputs[0]), graph.shape(call.output)
    *batch, channels = source[:-rank]
    windows = sliding.windows(source[-rank:], result[-rank:])
    layer = builders.pooling(call.name, windows, batch=math.prod(batch), channels=channels, reduce=reduce)
    graph.add(layer, call.inputs[:1], call.output, call.op)


def reduction(graph: Graph, call: Call, reduce: Literal["sum", "max"]) -> None:
    """A sum, mean or extreme over whole dimensions; global pooling is one."""
    results = graph.size(call.output)
    layer = builders.reduction(call.name, results=results, terms=graph.size(call.inputs[0]) // results, reduce=reduce)
    graph.add(layer, call.inputs[:1], call.output, call.op)


def elementwise(graph: Graph, call: Call, combine: Literal["add", "mul"] = "mul") -> None:
    """An operator on tensors that broadcast. Constants are its parameters, and single numbers are free."""
    shapes = {tensor: graph.shape(tensor) for tensor in call.inputs}
    varying = sorted((x for x in shapes if not graph.is_constant(x)), key=graph.size, reverse=True) or list(shapes)
    operands = [varying[0], *(x for x in varying[1:] if graph.size(x) > 1)]
    constants = sorted((x for x in shapes if x not in varying and graph.size(x) > 1), key=graph.size)
    while constants and math.prod(_broadcast(*(shapes[x] for x in operands))) < graph.size(call.output):
        operands.append(constants.pop())
    # A layer has two inputs at most, so more are taken in one after another.
    while len(operands) > 2:
        first, second, *rest = operands
        partial = graph.declare(f"{call.output}/{len(rest)}", _broadcast(graph.shape(first), graph.shape(second)))
        layer = builders.elementwise(call.name, graph.shape(first), graph.shape(second), combine)
        operands = [graph.add(layer, (first, second), partial, call.op), *rest]
    other = graph.shape(operands[1]) if len(operands) > 1 else None
    layer = builders.elementwise(call.name, graph.shape(operands[0]), other, combine)
    graph.add_fusable(layer, operands, call.output, call.op, sum(map(graph.size, constants)))


def activation(graph: Graph, call: Call, parameters: int = 0) -> None:
    """A function of each element of the first input, such as ReLU or batch normalisation."""
    layer = builders.elementwise(call.name, graph.shape(call.output))
    graph.add_fusable(layer, call.inputs[:1], call.output, call.op, parameters)


def matmul(graph: Graph, call: Call, transposed: tuple[bool, bool] = (False, False)) -> None:
    """NumPy's matmul, of operands whose last two dimensions may be swapped, and perhaps a bias."""
    einsum(graph, call, matmul_equation([len(graph.shape(tensor)) for tensor in call.inputs[:2]], transposed))


def einsum(graph: Graph, call: Call, equation: str) -> None:
    """NumPy's einsum, taken from left to right. An input past those in the equation is a bias."""
    terms, result, sizes = _labels(call, equation, [graph.shape(tensor) for tensor in call.inputs])
    if len(terms) == 1:
        _rearrange_or_sum(graph, call, terms[0], result)
        return
    left, labels = call.inputs[0], terms[0]
    for number, right in enumerate(call.inputs[1 : len(terms)], start=1):
        later = {*result, *(label for term in terms[number + 1 :] for label in term)}
        kept = [label for label in dict.fromkeys((*labels, *terms[number])) if label in later]
        pair = [(left, labels), (right, terms[number])]
        if graph.is_constant(left) and not graph.is_constant(right):
            pair.reverse()
        (source, source_labels), (weights, weight_labels) = pair
        layer = builders.contraction(call.name, source_labels, weight_labels, kept, sizes)
        if number < len(terms) - 1:
            partial = graph.declare(f"{call.output}/{number}", tuple(sizes[label] for label in kept))
            left, labels = graph.add(layer, (source, weights), partial, call.op), kept
            graph.notes.append(f"{call.name} multiplies its {len(terms)} operands from left to right.")
        else:
            _add_with_bias(graph, call._replace(inputs=(source, weights, *call.inputs[len(terms) :])), layer)


class Heads(NamedTuple):
    """The sizes of attention. Each of the `shared` heads of keys and values serves an equal part of the `heads`."""

    batch: int
    heads: int
    shared: int
    queries: int
    keys: int
    key_width: int
    value_width: int


def attention(graph: Graph, call: Call, sizes: Heads) -> None:
    """Scores, softmax and their product with the values. The inputs are queries, keys, values, and any masks."""
    queries, keys, values, *masks = call.inputs
    if sizes.shared < 1 or sizes.heads % sizes.shared:
        raise UserError(
            f"Layer {call.name}: {sizes.heads} query heads cannot share {sizes.shared} key heads. Make it a multiple."
        )
    batch, rows = sizes.batch * sizes.shared, sizes.queries * sizes.heads // sizes.shared
    shape = (sizes.batch, sizes.heads, sizes.queries, sizes.keys)
    scores, shares = (graph.declare(f"{call.name}/{part}", shape) for part in ("scores", "probabilities"))
    layer = builders.matrix_product(scores, batch=batch, rows=rows, columns=sizes.keys, depth=sizes.key_width)
    graph.add(layer, (queries, keys), scores)
    graph.skip(f"{call.name}/Softmax", "Softmax", (scores, *masks), (shares,))
    name = f"{call.name}/context"
    layer = builders.matrix_product(name, batch=batch, rows=rows, columns=sizes.value_width, depth=sizes.keys)
    graph.add(layer, (shares, values), call.output)


class Recurrence(NamedTuple):
    """The sizes of one direction of a recurrent layer. `state` is the width of what a step hands to the next."""

    steps: int
    batch: int
    features: int
    state: int
    gates: int
    biases: int


def recurrence(graph: Graph, call: Call, sizes: Recurrence) -> None:
    """Each step multiplies the input and the last state by the weights of all gates. The output is those gates."""
    depth = sizes.features + sizes.state
    graph.declare(call.output, (sizes.steps, sizes.batch, sizes.gates))
    layer = builders.matrix_product(call.name, rows=sizes.batch, columns=sizes.gates, depth=depth)
    fused = (Statement.standing_in(call.name, "Bias", sizes.biases),) if sizes.biases else ()
    graph.add(replace(layer, repeats=sizes.steps, epilogue=fused), call.inputs[:2], call.output, call.op)


def _add_with_bias(graph: Graph, call: Call, layer: Layer) -> None:
    """A bias with a value of its own for each result, computed at run time, is a residual and gets its own row."""
    bias = call.inputs[2] if len(call.inputs) > 2 else ""
    if bias and not graph.is_constant(bias) and graph.size(bias) > layer.sizes["K"] * layer.sizes.get("G", 1):
        product = graph.declare(f"{call.output}/product", graph.shape(call.output))
        graph.add(layer, call.inputs[:2], product, call.op)
        elementwise(graph, Call(f"{call.name}/Add", "Add", (product, bias), call.output), "add")
        return
    if bias:
        layer = replace(layer, epilogue=(Statement.standing_in(call.name, "Bias", graph.size(bias)),))
    graph.add(layer, call.inputs[:2], call.output, call.op)


def _rearrange_or_sum(graph: Graph, call: Call, labels: Sequence[Hashable], result: Sequence[Hashable]) -> None:
    if set(labels) <= set(result):
        graph.view(call.inputs[0], call.output)
        graph.skip(call.name, call.op)
    elif len(set(labels)) == len(labels):
        reduction(graph, call, "sum")
    else:
        graph.skip(call.name, call.op, call.inputs, (call.output,))


def _labels(
    call: Call, equation: str, shapes: Sequence[Shape]
) -> tuple[list[list[Hashable]], list[Hashable], dict[Hashable, int]]:
    """The labels of each input and of the result, and their sizes. An input drops those along which it broadcasts."""
    written, result = labels_of(equation, list(map(len, shapes)))
    sizes: dict[Hashable, int] = {}
    terms: list[list[Hashable]] = []
    for labels, shape in zip(written, shapes, strict=False):
        pairs = list(zip(labels, shape, strict=False))
        clash = any(size != 1 and sizes.setdefault(label, size) != size for label, size in pairs)
        if clash or len(labels) != len(shape):
            described = " and ".join(str(list(shape)) for shape in shapes)
            raise UserError(f"Layer {call.name}: shapes {described} cannot be multiplied. Check the input's shape.")
        terms.append([label for label, size in pairs if size != 1])
    return terms, [label for label in sizes if label in result], sizes


def _broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    return tuple(map(max, zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)))
