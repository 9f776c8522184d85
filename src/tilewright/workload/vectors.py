"""Operators without multiply-accumulates, each added to a graph as steps."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from tilewright.errors import UserError
from tilewright.precision import Precision
from tilewright.workload import idioms
from tilewright.workload.body import COPY, Argument, Expr, softmax, views_in
from tilewright.workload.formulas import ACTIVATIONS, formula
from tilewright.workload.graph import Graph
from tilewright.workload.layer import Index, Layer, Opaque, Operand
from tilewright.workload.steps import Form, Step, fitted, framed, is_addressable
from tilewright.workload.view import Digit, View, merged

# Formulas on rows of x. `share` is one over their length.
_CENTRED = "(x - row_sum(x) * share)"
LAYER_NORM = f"{_CENTRED} * (1 / sqrt(row_sum({_CENTRED} * {_CENTRED}) * share + epsilon)) * y + z"
RMS_NORM = "x * (1 / sqrt(row_sum(x * x) * share + epsilon)) * y"
LOG_SOFTMAX = "x - row_max(x) - log(row_sum(exp(x - row_max(x))))"
SOFTMAX = "exp(x - row_max(x)) / row_sum(exp(x - row_max(x)))"
MEAN = "row_sum(x) * share"


class Call(NamedTuple):
    """One use of an operator: its name in the model, its kind, what it reads, and the tensor that it writes."""

    name: str
    op: str
    inputs: tuple[View, ...]
    output: View
    bits: Precision = Precision()  # of a product, where the model states them


def _value(graph: Graph, call: Call, text: str, shape: tuple[int, ...], names: dict[str, Argument]) -> Expr:
    given = names | dict(zip("xyz", call.inputs, strict=False))
    return formula(text, **{name: graph.argument(x, shape) if isinstance(x, View) else x for name, x in given.items()})


def pointwise(graph: Graph, call: Call, text: str, optional: bool = False, /, **names: Argument) -> None:
    """A formula of the inputs, which are x, y and z, and of `names`. Views broadcast."""
    value = _value(graph, call, text, call.output.shape, names)
    match value:
        case Expr("copy", (View() as view,)) if call.op in ("Add", "Sub", "Mul", "Div", "Pow"):  # by 0 or by 1
            return graph.alias(call.output.tensor, view)
        case Expr("div", (x, View() as divisor)) if graph.is_constant(divisor):  # few units can divide
            inverse = graph.temporary(f"{divisor.tensor}/inverse", graph.shape(divisor.tensor))
            graph.fold(inverse.tensor, formula("1 / x", x=inverse._replace(tensor=divisor.tensor)))
            value = Expr("mul", (x, divisor._replace(tensor=inverse.tensor)))
    is_whole = math.prod(call.output.shape) == graph.size(call.output.tensor)
    step = Step(call.name, call.op, value, call.output, Form.POINTS if is_whole else Form.PART)
    graph.put(step, optional=optional)
    match value:
        case Expr("mul", (View() as view, float(factor)) | (float(factor), View() as view)) if is_whole:
            graph.offer_scaled(call.output.tensor, view, factor)


def activation(graph: Graph, call: Call, op: str, **attributes: Argument) -> None:
    """One of `ACTIVATIONS`."""
    text, defaults = ACTIVATIONS[op]
    pointwise(graph, call, text, **(defaults | attributes))


def chain(graph: Graph, call: Call, text: str, last: str = "") -> None:
    """A formula of x and y, taken over any number of inputs from the left. `last` is that of the last pair."""
    total, *others = call.inputs
    for number, other in enumerate(others[:-1], start=1):
        shape = tuple(map(max, *((1,) * (len(call.output.dims) - len(x.dims)) + x.shape for x in (total, other))))
        between = graph.temporary(f"{call.output.tensor}/{number}", shape)
        pointwise(graph, call._replace(inputs=(total, other), output=between), text)
        total = between
    pointwise(graph, call._replace(inputs=(total, *others[-1:])), (last or text) if others else "x")


def batch_norm(graph: Graph, call: Call, gain: Argument, shift: Argument, epsilon: float) -> None:
    """The inputs are the tensor, a mean and a variance, which broadcast. Constants fold to a factor and a term."""
    source, mean, variance = call.inputs
    given = {"gain": gain, "shift": shift, "mean": mean, "variance": variance, "epsilon": epsilon}
    factor = "(gain / sqrt(variance + epsilon))"
    if not all(graph.is_constant(x) for x in given.values() if isinstance(x, View)):
        pointwise(graph, call._replace(inputs=(source,)), f"(x - mean) * {factor} + shift", **given)
        return
    folded = [graph.temporary(f"{call.name}/{part}", mean.shape) for part in ("gain", "shift")]
    for view, text in zip(folded, (factor, f"shift - mean * {factor}"), strict=True):
        graph.fold(view.tensor, formula(text, **given))
    pointwise(graph, call._replace(inputs=(source, *folded)), "x * y + z")


def dequantization(graph: Graph, call: Call, scale: Argument, zero: Argument) -> None:
    """The real numbers that codes stand for. They are stored only if some reader cannot work them out itself."""
    value = _value(graph, call, "dequantize(x, y, z)", call.output.shape, {"y": scale, "z": zero})
    if all(map(graph.is_constant, views_in([value]))):
        graph.fold(call.output.tensor, value, graph.stored(call.inputs[0]).quantization)
    else:
        graph.put(Step(call.name, "DequantizeLinear", value, call.output), optional=True)


def rows_of(graph: Graph, name: str, table: View, indices: View, output: View | None = None) -> View:
    """`table[indices]`, which is a constant if both are."""
    output = output or graph.temporary(name, (*indices.shape, *table.shape[1:]))
    if graph.is_constant(table) and graph.is_constant(indices):
        sources = [graph.values(view) for view in (table, indices)]
        graph.declare(
            output.tensor, output.shape, True, values=partial(_constant_rows, *sources) if all(sources) else None
        )
    else:
        graph.opaque(name, "Gather", Opaque((table, indices), (output,), partial(_picked_rows, name)), gathers=True)
    return output


def _picked_rows(name: str, table: Any, indices: Any) -> list[Any]:
    if not -len(table) <= indices.min() <= indices.max() < len(table):
        raise UserError(f"{name} has {len(table):,} rows, and is asked for row {indices.max():,}. Check the input.")
    return [table[indices.astype(int)]]


def _constant_rows(table: Any, indices: Any) -> Any:
    return table()[indices()]


def _rows(shape: tuple[int, ...], axes: Iterable[int]) -> View:
    """The points of a shape as rows along some of its axes."""
    along, dims = {axis % len(shape) for axis in axes}, View.whole("", shape).dims
    parts = [[digit for axis, dim in enumerate(dims) if (axis in along) == inner for digit in dim] for inner in (0, 1)]
    return View("", tuple(map(merged, parts)))


def on_rows(graph: Graph, call: Call, axes: Iterable[int], text: str, /, **names: Argument) -> None:
    """A formula with row functions, which run along `axes` of the first input."""
    frame = _rows(shape := call.inputs[0].shape, axes)
    value = framed(_value(graph, call, text, shape, names | {"share": 1 / frame.shape[1]}), frame)
    graph.put(Step(call.name, call.op, value, fitted(frame.within(call.output)), Form.ROWS))


def reduction(graph: Graph, call: Call, axes: Iterable[int], text: str) -> None:
    """A formula around one row reduction of x, which leaves a result for each row."""
    frame = _rows(shape := call.inputs[0].shape, axes)
    value = framed(_value(graph, call, text, shape, {"share": 1 / frame.shape[1]}), frame)
    output = call.output._replace(dims=(call.output.digits, merged([Digit(frame.shape[1], 0)])))
    graph.put(Step(call.name, call.op, value, output, Form.REDUCTION))


def group_norm(graph: Graph, call: Call, groups: int, epsilon: float) -> None:
    """The inputs are batch × channels × anything, then perhaps a gain and a shift for each channel or group."""
    source, *parameters = call.inputs
    batch, channels, *rest = source.shape
    source = graph.reshaped(source, (batch, groups, channels // groups, math.prod(rest)))
    inputs = (source, *(graph.reshaped(view, (groups, view.shape[0] // groups, 1)) for view in parameters))
    on_rows(graph, call._replace(inputs=inputs), (2, 3), LAYER_NORM, epsilon=epsilon, y=1.0, z=0.0)


def masked_softmax(graph: Graph, call: Call, masks: Sequence[View], band: Sequence[Argument] = ()) -> None:
    """Along the last axis. A mask of truth values keeps scores, and any other is added to them."""
    logits: Argument = call.inputs[0]
    for mask in masks:
        text = "where(mask, x, -inf)" if graph.stored(mask).dtype == "bool" else "x + mask"
        logits = formula(text, x=logits, mask=mask.broadcast(call.output.shape))
    frame = _rows(call.output.shape, [-1])
    value = framed(softmax(Expr("band", (logits, *band)) if band else logits), frame)
    graph.put(Step(call.name, "Softmax", value, fitted(frame.within(call.output)), Form.ROWS))


def rotation(graph: Graph, call: Call, interleaved: bool = False) -> None:
    """Turn pairs along the last axis by angles whose cosines and sines are the other inputs, and broadcast.

    A pair is two neighbours, or an element of each half. What lies past the last pair is copied.
    """
    source, cosines, sines = call.inputs
    *outer, width = source.shape
    last, half = len(outer), cosines.shape[-1]

    def paired(view: View) -> View:
        view = graph.reshaped(
            graph.sliced(view, last, range(2 * half)), (*outer, *((half, 2) if interleaved else (2, half)))
        )
        return view if interleaved else view.transposed((*range(last), last + 1, last))

    frame = _rows(shape := (*outer, half, 2), [-1])
    tables = [view._replace(dims=(*view.dims, ())).broadcast(shape) for view in (cosines, sines)]
    x, output, cosines, sines = (fitted(frame.within(view)) for view in (paired(source), paired(call.output), *tables))
    graph.put(Step(call.name, call.op, idioms.rotation(x, cosines, sines), output, Form.ROWS))
    if 2 * half < width:
        rest, into = (graph.sliced(view, last, range(2 * half, width)) for view in (source, call.output))
        graph.put(Step(f"{call.name}/rest", "Copy", Expr("copy", (rest,)), into, Form.PART))


def concatenation(graph: Graph, call: Call, axis: int) -> None:
    parts, start = [view for view in call.inputs if view.shape[axis]], 0
    if len(parts) == 1:
        graph.alias(call.output.tensor, parts[0])
    for view in parts if len(parts) > 1 else ():
        into = fitted(call.output.sliced(axis % len(view.dims), range(start, start := start + view.shape[axis])))
        graph.put(Step(call.name, call.op, Expr("copy", (view,)), into, Form.PART))


def padding(graph: Graph, call: Call, before: Sequence[int]) -> None:
    """Zeros before and after each axis. A negative number cuts."""
    source, shape = call.inputs[0], call.output.shape
    same = next((axis for axis, size in enumerate(shape) if before[axis] or size != source.shape[axis]), len(shape))
    names = ["OX", "OY", "OZ", *(f"O{axis}" for axis in range(len(shape)))][: len(shape) - same]
    loops = {"G": math.prod(shape[:same])} | dict(zip(reversed(names), shape[same:], strict=True))
    extents, offsets = (loops["G"], *source.shape[same:]), (0, *(-count for count in before[same:]))
    operand = Operand("I", tuple(Index(((x, 1),), *row) for x, *row in zip(loops, extents, offsets, strict=True)))
    operand = operand.through(graph.reshaped(source, extents))
    operand = operand if is_addressable(operand) else operand.through(graph.copied(operand.view))
    output = Operand("O", tuple(Index.plain(*loop) for loop in loops.items()), call.output.tensor)
    graph.add(Layer(call.name, tuple(loops.items()), (operand,), output, call.op, COPY))


def repeated(view: View, counts: Sequence[int], each: bool) -> View:
    """Each element, or each whole axis, so many times in a row."""
    pairs = zip(view.dims, counts, strict=True)
    return view._replace(dims=tuple(merged((*dim, Digit(n, 0)) if each else (Digit(n, 0), *dim)) for dim, n in pairs))


def rearranged(graph: Graph, view: View, parts: Sequence[int], order: Sequence[int], shape: Sequence[int]) -> View:
    """Split into `parts`, put in another order, and joined to `shape`."""
    return graph.reshaped(graph.reshaped(view, parts).transposed(order), shape)
