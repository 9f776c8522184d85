"""Operators without multiply-accumulates, before it is known which of them become layers of their own."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from enum import Enum
from itertools import accumulate, chain, pairwise
from operator import mul
from typing import NamedTuple

from tilewright.workload.body import POSITIONS, ROW_REDUCTIONS, Argument, Expr, Statement, substituted, views_in
from tilewright.workload.layer import MAX_LOOP_SIZE, Index, Layer, Opaque, Operand
from tilewright.workload.network import Tensor
from tilewright.workload.view import Digit, Dimension, View, merged, size_of, split


class Form(Enum):
    POINTS = "points"  # each result on its own, into a whole tensor
    PART = "part"  # the same, into a part of one
    ROWS = "rows"  # the views are rows × their length, and the value has row functions
    REDUCTION = "reduction"  # the same, with one result for each row


class Step(NamedTuple):
    """`output = value`. The value has views in place of names, and each is shaped like `output`."""

    name: str
    op: str
    value: Expr
    output: View
    form: Form = Form.POINTS

    @property
    def reads(self) -> tuple[View, ...]:
        return tuple(views_in([self.value]))

    @property
    def writes(self) -> tuple[View, ...]:
        return (self.output,)


class MisfitError(Exception):
    """Digits cannot express a view that a rewrite needs, so the rewrite is left out."""


def fitted(view: View | None) -> View:
    if view is None:
        raise MisfitError
    return view


def framed(value: Expr, frame: View) -> Expr:
    """The value at the points of `frame`, whose addresses count the points of the value's own views."""
    return substituted(value, lambda leaf: fitted(frame.within(leaf)) if isinstance(leaf, View) else leaf)


def with_views(layer: Layer, change: Callable[[View], View]) -> Layer:
    """The layer with other views for all that it reads and writes."""

    def changed(operand: Operand) -> Operand:
        if layer.opaque:
            real = (view for view in (*layer.reads, *layer.writes) if view.tensor == operand.tensor)
            return operand._replace(tensor=change(next(real, operand.view)).tensor)
        return operand.through(change(operand.view))

    opaque = layer.opaque and Opaque(
        tuple(map(change, layer.reads)), tuple(map(change, layer.writes)), layer.opaque.run
    )
    inputs, output = tuple(map(changed, layer.inputs)), changed(layer.output)
    return replace(layer.with_parameters(change), inputs=inputs, output=output, opaque=opaque)


def is_addressable(operand: Operand) -> bool:
    """A window slides by a single stride."""
    pairs = zip(operand.indices, operand.dims, strict=False)
    return all(len(dim) < 2 and all(x.stride for x in dim) for index, dim in pairs if index.offset or index.terms[1:])


def layer_of(step: Step, tensors: Mapping[str, Tensor]) -> Layer:
    """The largest tensors that vary are the operands, and all others are parameters."""

    def rank(view: View) -> tuple[bool, bool, int]:
        tensor = tensors[view.tensor]
        return tensor.constant, tensor.dtype == "bool", -view.elements

    first, *others = sorted(step.reads, key=rank)
    operands = {first: "I"}
    if step.form in (Form.ROWS, Form.REDUCTION):
        loops = dict(zip("GC", View.whole("", step.output.shape).dims, strict=True))
    else:
        if others and not any(rank(others[0])[:2]) and others[0].elements > 1:
            operands[others[0]] = "W"
        loops = _by_users(list(operands), math.prod(step.output.shape))
    try:
        return _on_loops(step, operands, _shortened(loops, step.output.shape))
    except MisfitError:
        return _on_loops(step, operands, {"G": View.whole("", [math.prod(step.output.shape)]).dims[0]})


def _on_loops(step: Step, operands: dict[View, str], loops: dict[str, Dimension]) -> Layer:
    frame, sizes = View("", tuple(loops.values())), {loop: size_of(dim) for loop, dim in loops.items()}

    def operand(name: str, view: View, lacking: str) -> Operand:
        placed = fitted(frame.within(view))
        pairs = [(x, dim) for x, dim in zip(loops, placed.dims, strict=True) if x not in lacking]
        indices = tuple(Index.plain(loop, sizes[loop]) for loop, _ in pairs)
        return Operand(name, indices).through(placed._replace(dims=tuple(dim for _, dim in pairs)))

    def lacking(view: View) -> str:
        dims = zip(loops, fitted(frame.within(view)).dims, strict=True)
        return "".join(loop for loop, dim in dims if loop in "MK" and not any(stride for _, stride in dim))

    def placed(leaf: View | str) -> Argument:
        return leaf if isinstance(leaf, str) else operands.get(leaf) or fitted(frame.within(leaf))

    inputs = tuple(operand(name, view, lacking(view)) for view, name in reversed(operands.items()))
    output = operand("O", step.output, "C" if step.form is Form.REDUCTION else "")
    row = "C" if step.form is Form.ROWS else ""
    layer = Layer(step.name, tuple(sizes.items()), inputs, output, step.op, substituted(step.value, placed), row=row)
    return _reducing(layer) if step.form is Form.REDUCTION else layer


def _reducing(layer: Layer) -> Layer:
    """What lies inside the row's reduction is the body, and what lies around it the epilogue."""
    found: list[Expr] = []

    def around(value: Argument) -> Argument:
        if not isinstance(value, Expr):
            return value
        if value.function in ROW_REDUCTIONS:
            found.append(value)
            return "O"
        return Expr(value.function, tuple(map(around, value.arguments)))

    outer, [(function, (inner,))] = around(layer.body), found
    return replace(
        layer,
        body=inner if isinstance(inner, Expr) else Expr("copy", (inner,)),
        reduce="max" if function == "row_max" else "sum",
        epilogue=(Statement(layer.name, "Scale", outer),) if isinstance(outer, Expr) else (),
    )


def _by_users(views: Sequence[View], points: int) -> dict[str, Dimension]:
    """G runs over the points that all operands tell apart, M over those of I alone, and K over the rest."""
    repeated = [list(_repeated(view)) for view in views]
    edges = sorted({1, points, *(edge for spans in repeated for span in spans for edge in span)})
    loops: dict[str, list[Digit]] = {"G": [], "M": [], "K": []}
    if any(high % low for low, high in pairwise(edges)):
        edges, repeated = [1, points], [[]]
    for low, high in pairwise(edges):
        lacks = [any(start <= low < stop for start, stop in spans) for spans in repeated]
        loops["K" if lacks[0] else "M" if lacks[-1] else "G"].insert(0, Digit(high // low, low))
    return {loop: merged(digits) for loop, digits in loops.items() if digits or loop == "G"}


def _repeated(view: View) -> Iterator[tuple[int, int]]:
    """The spans of place values in the view's row-major order along which it stays on one element."""
    weight = 1
    for size, stride in reversed(view.digits):
        if not stride:
            yield weight, weight * size
        weight *= size


def _shortened(loops: dict[str, Dimension], shape: Sequence[int]) -> dict[str, Dimension]:
    """B takes the outer part of a loop that is over the limit."""
    for loop, dim in loops.items():
        if (size := size_of(dim)) > MAX_LOOP_SIZE:
            for outer in chain(accumulate(shape, mul), [math.gcd(size, 2**16)], _factors(size)):
                if max(outer, size // outer) <= MAX_LOOP_SIZE and (parts := split(dim, (outer, size // outer))):
                    return {"B": parts[0]} | loops | {loop: parts[1]}
    return loops


def _factors(size: int) -> Iterator[int]:
    least = -(-size // MAX_LOOP_SIZE)
    return (factor for factor in range(least, least + 2**16) if size % factor == 0)


def opaque_layer(name: str, op: str, opaque: Opaque, source: View, touched: int, others: Sequence[View]) -> Layer:
    """A layer that reads `touched` elements of `source` and all of the `others`, and writes what `opaque` says.

    One loop runs over the larger count. The smaller operand's index runs on into padding, which is not moved.
    """
    counts = max(touched, 1), max(sum(view.elements for view in opaque.writes), 1)
    repeats = -(-max(counts) // MAX_LOOP_SIZE)
    read, written = (-(-count // repeats) for count in counts)
    return Layer(
        name,
        (("G", max(read, written)),),
        (Operand("I", (Index.plain("G", read),), source.tensor),),
        Operand("O", (Index.plain("G", written),), opaque.writes[0].tensor),
        op,
        Expr("opaque", ("I", *(view for view in others if view.elements and view.tensor != POSITIONS))),
        repeats=repeats,
        opaque=opaque,
    )
