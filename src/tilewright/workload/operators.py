"""Products, convolutions and pooling, each added to a graph as the layer that it takes."""

import math
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, Literal, NamedTuple

from tilewright.errors import UserError
from tilewright.workload import builders, vectors
from tilewright.workload.body import Argument, Expr, Statement
from tilewright.workload.builders import Shape, Window
from tilewright.workload.equations import labels_of, matmul_equation
from tilewright.workload.formulas import applied, formula
from tilewright.workload.graph import Graph
from tilewright.workload.layer import Layer, Operand
from tilewright.workload.network import Role, Tensor
from tilewright.workload.steps import MisfitError, fitted, framed, is_addressable
from tilewright.workload.vectors import Call
from tilewright.workload.view import Digit, Dimension, View, merged, size_of, split

Labelled = dict[Hashable, Dimension]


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
    source, weights, *bias = call.inputs
    layer = convolution_layer(call.name, (source.shape, weights.shape, call.output.shape), sliding, groups, transposed)
    if transposed:
        by_group = (groups, layer.sizes["C"], layer.sizes["K"], math.prod(sliding.kernel))
        weights = graph.reshaped(weights, by_group).transposed((0, 2, 1, 3))
    layer = _joined(graph, layer, (weights, source), call)
    biases = [graph.reshaped(x, (*x.shape, *[1] * len(sliding.kernel))) for x in bias]
    _add_product(graph, layer, call._replace(inputs=(source, weights, *biases)))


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


def pooling(graph: Graph, call: Call, sliding: Sliding, reduce: Literal["sum", "max"], share: Argument = 1.0) -> None:
    """The result is multiplied by `share`: a number, or a view with one for each position."""
    rank, source = len(sliding.kernel), call.inputs[0]
    *batch, channels = source.shape[:-rank]
    windows = sliding.windows(source.shape[-rank:], call.output.shape[-rank:])
    layer = builders.pooling(call.name, windows, batch=math.prod(batch), channels=channels, reduce=reduce)
    layer = _joined(graph, layer, (source,), call)
    with suppress(MisfitError):
        operand, scale, zero = _stored(graph, layer, layer.inputs[0])
        if operand != layer.inputs[0]:
            layer = replace(layer, inputs=(operand,), body=Expr("dequantize", ("I", scale, zero)))
    if isinstance(share, View):
        share = fitted(layer.output.view.within(share.broadcast(call.output.shape)))
    mean = () if share == 1 else (Statement(call.name, "Scale", Expr("mul", ("O", share))),)
    graph.add(replace(layer, epilogue=mean))


def mean_shares(graph: Graph, call: Call, sliding: Sliding, counted: Sequence[int] | None) -> Argument:
    """One over the taps that each mean counts: those inside the input, or with `counted` padding after it those too
    and all before it."""
    rank = len(sliding.kernel)
    counts = []
    for axis, x in enumerate(sliding.windows(call.inputs[0].shape[-rank:], call.output.shape[-rank:])):
        low, high = (0, x.size) if counted is None else (-x.padding, x.size + counted[axis])
        starts = (place * x.stride - x.padding for place in range(x.positions))
        counts.append(
            [min(x.kernel, -((at - high) // x.dilation)) - max(0, -((at - low) // x.dilation)) for at in starts]
        )
    if all(len(set(along)) == 1 for along in counts):
        return 1 / max(1, math.prod(along[0] for along in counts))
    shares = Tensor((), Role.WEIGHT, values=partial(_reciprocals, counts))
    return graph.temporary(f"{call.name}/shares", call.output.shape[-rank:], shares)


def _reciprocals(counts: list[list[int]]) -> Any:
    import numpy as np

    return 1 / np.maximum(math.prod(np.ix_(*counts)), 1, dtype=np.float32)


def matmul(
    graph: Graph, call: Call, transposed: Sequence[object] = (False, False), gains: Sequence[float] = (1, 1)
) -> None:
    """NumPy's matmul, of operands whose last two dimensions may be swapped, and perhaps a bias."""
    einsum(graph, call, matmul_equation([len(view.dims) for view in call.inputs[:2]], transposed), gains)


def einsum(graph: Graph, call: Call, equation: str, gains: Sequence[float] = (1, 1)) -> None:
    """NumPy's einsum, taken from left to right. An input past those in the equation is a bias.

    `gains` multiply the product and the bias.
    """
    if len(call.inputs) == 2 and not any(map(graph.is_constant, call.inputs)):
        (first, one), (second, other) = (_unscaled(graph, view) for view in call.inputs)
        call, gains = call._replace(inputs=(first, second)), (gains[0] * one * other, gains[1])
    written, result = labels_of(equation, [len(view.dims) for view in call.inputs])
    terms = _labelled(call, written)
    sizes = {label: size_of(dim) for _, dims in terms for label, dim in dims.items()}
    left, *others = terms
    if not others:
        summed = [label for label in left[1] if label not in result]
        view = left[0]._replace(dims=tuple(left[1].get(label, ()) for label in (*result, *summed)))
        if summed:
            vectors.reduction(graph, call._replace(inputs=(view,)), range(len(result), len(view.dims)), "row_sum(x)")
        else:
            graph.alias(call.output.tensor, view)
    for number, right in enumerate(others, start=1):
        if graph.is_constant(left[0]) and not graph.is_constant(right[0]):
            left, right = right, left
        if number < len(others):
            later = {*result, *(label for _, dims in others[number:] for label in dims)}
            kept = [label for label in left[1] | right[1] if label in later]
            between = graph.temporary(f"{call.output.tensor}/{number}", tuple(sizes[label] for label in kept))
            contraction(graph, call._replace(inputs=(left[0], right[0]), output=between), left[1], right[1], kept)
            left = between, dict(zip(kept, between.dims, strict=True))
            graph.notes.append(f"{call.name} multiplies its {len(terms)} operands from left to right.")
        else:
            last = call._replace(inputs=(left[0], right[0], *call.inputs[len(terms) :]))
            contraction(graph, last, left[1], right[1], result, gains)


def _unscaled(graph: Graph, view: View) -> tuple[View, float]:
    """Exporters scale attention's queries and keys. Scaling the scores instead spares a copy of each repeated head."""
    source, factor = graph.scaled.get(view.tensor, (None, 1.0))
    own = source and view.within(source)
    return (own, factor) if own else (view, 1.0)


def contraction(
    graph: Graph,
    call: Call,
    first: Labelled,
    second: Labelled,
    result: Sequence[Hashable],
    gains: Sequence[float] = (1, 1),
) -> None:
    """The product of the first two inputs, whose dimensions are given by label. The output has those of `result`."""
    views = [*call.inputs[:2], call.output]
    terms = _without_repeats(first, second, {x: dim for x, dim in zip(result, call.output.dims, strict=True) if dim})
    sizes = {label: size_of(dim) for term in terms for label, dim in term.items()}
    labels = list(map(list, terms))
    layer = builders.contraction(call.name, labels[0], labels[1], labels[2], sizes)
    loops = builders.loops_of(labels[0], labels[1], labels[2], sizes)

    def joined(operand: Operand) -> Operand:
        view, term = views[place := "IWO".index(operand.name)], terms[place]
        dims = tuple(merged(digit for label in loops[loop] for digit in term[label]) for loop in operand.loops)
        return operand.through(view._replace(dims=dims))

    layer = replace(layer, op=call.op, inputs=tuple(map(joined, layer.inputs)), output=joined(layer.output))
    _add_product(graph, layer, call, gains)


def _without_repeats(first: Labelled, second: Labelled, result: Labelled) -> list[Labelled]:
    """An input loses the parts of the batch along which it only repeats, such as the copies of a key head."""
    terms: list[Labelled] = [{}, {}, {}]
    for label in first | second:
        dims = [term.get(label) for term in (first, second, result)]
        runs = [[size_of(tuple(run)) for _, run in groupby(dim or (), lambda x: not x.stride)] for dim in dims[:2]]
        parts = [split(dim, max(runs, key=len)) if all(dims) and dim else None for dim in dims]
        for number, pieces in enumerate(zip(*filter(None, parts), strict=True) if all(parts) else [dims]):
            moves = [any(stride for _, stride in piece or ()) for piece in pieces]
            for place, piece in enumerate(pieces):
                if piece and (moves[place] or not (moves[2] and moves[1 - place])):
                    terms[place][label, number] = piece
    return terms


def _joined(graph: Graph, layer: Layer, views: Sequence[View], call: Call) -> Layer:
    """The layer on views with the elements of its operands, in their order."""

    def joined(operand: Operand, view: View) -> Operand:
        operand = operand.through(graph.reshaped(view, operand.extents))
        return operand if is_addressable(operand) else operand.through(graph.copied(operand.view))

    inputs = tuple(map(joined, layer.inputs, views))
    return replace(layer, op=call.op, inputs=inputs, output=joined(layer.output, call.output))


def _stored(graph: Graph, layer: Layer, operand: Operand) -> tuple[Operand, Argument, Argument]:
    """The operand on the stored values that it is worked out from, with their scale and their zero point."""
    match graph.formulas.get(operand.tensor):
        case Expr("dequantize", (View(), *_)) as value:
            codes, scale, zero = framed(value, operand.view).arguments
            if isinstance(codes, View) and is_addressable(operand.through(codes)):
                return (
                    operand.through(codes),
                    shaped_like(layer.output, operand, scale),
                    shaped_like(layer.output, operand, zero),
                )
    return operand, 1.0, 0.0


def shaped_like(target: Operand, operand: Operand, value: Argument) -> Argument:
    """A value that is shaped like one operand as one shaped like another that has its moving indices."""
    if isinstance(value, Expr):
        return Expr(value.function, tuple(shaped_like(target, operand, x) for x in value.arguments))
    if not isinstance(value, View):
        return value
    own = {x: dim for x, dim in zip(operand.indices, value.dims, strict=True) if any(stride for _, stride in dim)}
    if not own.keys() <= set(target.indices):
        raise MisfitError
    return value._replace(dims=tuple(own.get(x) or merged([Digit(x.extent, 0)]) for x in target.indices))


def _add_product(graph: Graph, layer: Layer, call: Call, gains: Sequence[float] = (1, 1)) -> None:
    """A bias with a value of its own for each result, computed at run time, is a residual and gets its own row."""
    operands, factors = list(layer.inputs), list[Argument](x.name for x in layer.inputs)
    scale: Argument = float(gains[0])
    for place, operand in enumerate(layer.inputs):
        with suppress(MisfitError):
            operands[place], own, zero = _stored(graph, layer, operand)
            factors[place], scale = applied("sub", operand.name, zero), applied("mul", scale, own)
    epilogue = [] if scale == 1 else [Statement(call.name, "Scale", Expr("mul", ("O", scale)))]
    output, residual = layer.output, None
    for bias in call.inputs[2:]:
        if not graph.is_constant(bias) and bias.elements > layer.sizes["K"] * layer.sizes.get("G", 1):
            residual = graph.temporary(f"{output.tensor}/product", call.output.shape)
            output = output._replace(tensor=residual.tensor)
        else:
            placed = fitted(output.view.within(bias.broadcast(call.output.shape)))
            value = formula("x + bias * gain", x=call.name if epilogue else "O", bias=placed, gain=gains[1])
            epilogue.append(Statement(call.name, "Bias", value))
    body = Expr("mac", tuple(factors))
    graph.add(
        replace(layer, inputs=tuple(operands), output=output, body=body, epilogue=tuple(epilogue), bits=call.bits)
    )
    if residual:
        added = Call(f"{call.name}/Add", "Add", (residual, call.inputs[2]), call.output)
        vectors.pointwise(graph, added, "x + y * gain", gain=gains[1])


def _labelled(call: Call, written: Sequence[Sequence[Hashable]]) -> list[tuple[View, Labelled]]:
    """Each input with its dimensions by label, less those along which it broadcasts. A repeated one is a diagonal."""
    sizes: dict[Hashable, int] = {}
    terms = []
    for labels, view in zip(written, call.inputs, strict=False):
        dims: Labelled = {}
        pairs = [(label, dim) for label, dim in zip(labels, view.dims, strict=False) if dim]
        if len(labels) != len(view.dims) or any(sizes.setdefault(x, size_of(dim)) != size_of(dim) for x, dim in pairs):
            described = " and ".join(str(list(view.shape)) for view in call.inputs)
            raise UserError(f"Layer {call.name}: shapes {described} cannot be multiplied. Check the input's shape.")
        for label, dim in pairs:
            earlier = dims.get(label) or tuple(Digit(size, 0) for size, _ in dim)
            dims[label] = tuple(Digit(x.size, x.stride + y.stride) for x, y in zip(dim, earlier, strict=True))
        terms.append((view, dims))
    return terms
