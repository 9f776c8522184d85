"""What views, expressions, layers and networks compute, in NumPy. A tensor's values are a flat array."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilewright.workload.body import MASKED, POSITIONS, ROW_FUNCTIONS, Argument, Expr, substituted
from tilewright.workload.layer import Layer, Operand
from tilewright.workload.network import Network, Skipped
from tilewright.workload.view import View

Values: TypeAlias = NDArray[Any]
Reader: TypeAlias = Callable[[View], Values]
_Ranges: TypeAlias = dict[str, range]


def _erf(x: Values) -> Any:
    """Abramowitz and Stegun's 7.1.26, which is within 1.5e-7. NumPy has none."""
    t = 1 / (1 + 0.3275911 * np.abs(x))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    return np.copysign(1 - series * np.exp(-x * x), x)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "abs", "exp", "log", "sqrt", "pow", "floor", "ceil", "sign")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "where")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    **dict.fromkeys(("copy", "unknown", "opaque"), lambda x, *_: x),
    **dict.fromkeys(("mac", "mul"), np.multiply),
    "sub": np.subtract,
    "div": lambda x, y: x / y if np.all(y) else np.where(x == 0, x, np.divide(x, y)),  # a row that is all masked
    "max": np.maximum,
    "min": np.minimum,
    "neg": np.negative,
    "round": np.rint,
    "erf": _erf,
    "less": lambda x, y: np.less(x, y).astype(np.float32),
    "equal": lambda x, y: np.equal(x, y).astype(np.float32),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "band": lambda x, distance, low, high: np.where((low <= distance) & (distance <= high), x, MASKED),
    "quantize": lambda x, scale, zero, low, high: np.clip(np.rint(x / scale) + zero, low, high),
    "dequantize": lambda x, scale, zero: (x - zero) * scale,
    "row_max": lambda x, axis: x.max(axis, keepdims=True, initial=np.finfo(x.dtype).min),
    "row_sum": lambda x, axis: x.sum(axis, keepdims=True),
    "row_flip": np.flip,
}


def places(view: View) -> Values:
    """The address of each of a view's elements. A dimension that only repeats them has a length of 1."""
    along = []
    for dim in view.dims:
        steps = np.zeros(1, np.int64)
        for size, stride in dim if any(stride for _, stride in dim) else ():
            steps = np.add.outer(steps, np.arange(size) * stride).reshape(-1)
        along.append(steps)
    return np.asarray(view.offset + sum(np.ix_(*along)))


def _by_digit(view: View, flat: Values) -> Values:
    digits = [digit for dim in view.dims for digit in dim]
    reach = [(size - 1) * stride for size, stride in digits]
    if view.offset + sum(min(x, 0) for x in reach) < 0 or view.offset + sum(max(x, 0) for x in reach) >= len(flat):
        raise IndexError(f"{view} reaches outside its tensor's {len(flat):,} elements")
    strides = [stride * flat.strides[0] for _, stride in digits]
    raw = (
        flat[view.offset :].view(np.uint8) if flat.dtype.isbuiltin == 2 and flat.itemsize == 1 else flat[view.offset :]
    )
    return np.lib.stride_tricks.as_strided(raw, [size for size, _ in digits], strides).view(flat.dtype)


def read(view: View, flat: Values) -> Values:
    """The view's elements, in its shape. They may share memory with `flat`."""
    return flat[:0].reshape(view.shape) if 0 in view.shape else _by_digit(view, flat).reshape(view.shape)


def store(view: View, flat: Values, values: ArrayLike) -> None:
    if 0 not in view.shape:
        target = _by_digit(view, flat)
        with np.errstate(over="ignore", invalid="ignore"):
            target[...] = np.broadcast_to(values, view.shape).reshape(target.shape)


def real(values: Values) -> Values:
    """In float32, or in float64 if that would round them."""
    return values.astype(np.float64 if values.itemsize > 2 and values.dtype != np.float32 else np.float32, copy=False)


def evaluate(value: Argument, names: Mapping[str, Values], parameter: Reader, row: int | None = None) -> Values:
    """An expression on arrays that broadcast. `parameter` reads a stored view, and `row` is the axis of the row."""
    known: dict[Expr, Any] = {}

    def of(x: Argument) -> Any:
        if isinstance(x, Expr):
            if x not in known:
                axis = (row,) if x.function in ROW_FUNCTIONS else ()
                known[x] = FUNCTIONS[x.function](*map(of, x.arguments), *axis)
            return known[x]
        if isinstance(x, View):
            return places(x).astype(np.float32) if x.tensor == POSITIONS else real(parameter(x))
        return real(names[x]) if isinstance(x, str) else x

    with np.errstate(all="ignore"):
        return np.asarray(of(value))


def finish(layer: Layer, results: Values, parameter: Reader) -> Values:
    """The epilogue, on reduced results that are shaped like the layer's output."""
    names = {"O": results}
    for statement in layer.epilogue:
        names[statement.name] = results = evaluate(statement.value, names, parameter)
    return results


def compute(layer: Layer, reader: Reader) -> Sequence[Values]:
    """The values of each of `layer.writes`, from those of `layer.reads`."""
    if layer.opaque:
        given = [reader(view) for view in layer.opaque.reads]
        if layer.opaque.run:
            return layer.opaque.run(*given)
        return [standing_in(given, view.shape) for view in layer.opaque.writes]
    return [finish(layer, reduced(layer, {x.name: reader(x.view) for x in layer.inputs}, reader), reader)]


def standing_in(given: Sequence[Values], shape: tuple[int, ...]) -> Values:
    """An operator of which nothing is known passes on its largest input, cut or repeated."""
    return np.resize(max(given, key=np.size, default=np.zeros(1, np.float32)), shape)


def reduced(layer: Layer, inputs: Mapping[str, Values], parameter: Reader) -> Values:
    """The results before the epilogue, from inputs in the shapes of their extents. Padding contributes nothing."""
    loops = list(layer.sizes)
    summed = tuple(axis for axis, loop in enumerate(loops) if loop not in layer.output.loops)
    reducer = np.maximum if layer.reduce == "max" else np.add
    exact = layer.is_product and all(values.dtype.kind in "iu" for values in inputs.values())
    inputs = {name: values.astype(np.float64) if exact else real(values) for name, values in inputs.items()}
    identity = -np.inf if layer.reduce == "max" else 0
    results = np.full(layer.output.extents, identity, np.result_type(*inputs.values()))
    for ranges in _pieces(layer):
        names = {x.name: _part(inputs[x.name], x, ranges) for x in layer.inputs}

        def of(value: Argument, ranges: _Ranges = ranges, names: dict[str, Values] = names) -> Values:
            return _body(layer, value, names, parameter, ranges)

        if layer.body.function in ("mac", "mul") and layer.reduce == "sum" and summed and len(inputs) == 2:
            terms = _contracted(of(layer.body.arguments[0]), of(layer.body.arguments[1]), summed)
        else:
            terms = np.broadcast_to(of(layer.body), [len(ranges[loop]) for loop in loops])
            terms = reducer.reduce(terms, summed, keepdims=True) if summed else terms
        target = _part(results, layer.output, ranges)
        with np.errstate(all="ignore"):
            reducer(target, terms, out=target)
    return results


def _body(layer: Layer, value: Argument, names: dict[str, Values], parameter: Reader, ranges: _Ranges) -> Values:
    """On arrays with an axis for each loop."""
    given = dict(names)

    def by_loop(leaf: View | str) -> str:
        if isinstance(leaf, View) and str(leaf) not in given:
            whole = np.broadcast_to(evaluate(leaf, {}, parameter), layer.output.extents)
            given[str(leaf)] = _part(whole, layer.output, ranges)
        return str(leaf)

    value = substituted(Expr("copy", (value,)), by_loop)
    return evaluate(value, given, parameter, list(layer.sizes).index(layer.row) if layer.row else None)


def _pieces(layer: Layer) -> Iterator[_Ranges]:
    """The nest cut so that each index has one loop that moves, and meets no padding: a piece for each kernel tap."""
    windows = layer.windows(layer.windowed)
    taps = [min(index.loops, key=layer.sizes.__getitem__) for index in windows if len(index.terms) == 2]
    for chosen in itertools.product(*(range(layer.sizes[loop]) for loop in taps)):
        ranges = {loop: range(size) for loop, size in layer.loops}
        ranges.update((loop, range(tap, tap + 1)) for loop, tap in zip(taps, chosen, strict=True))
        for index in windows:
            first = index.offset + sum(stride * ranges[loop].start for loop, stride in index.terms)
            for loop, stride in index.terms:
                if loop not in taps:
                    ranges[loop] = ranges[loop][
                        max(0, -(first // stride)) : max(0, -((first - index.extent) // stride))
                    ]
        if all(ranges.values()) and all(index.terms for index in windows):
            yield ranges


def _part(values: Values, operand: Operand, ranges: _Ranges) -> Values:
    """What a piece touches of an operand, with an axis for each loop, in the same memory."""
    corner = [x.offset + sum(stride * ranges[loop].start for loop, stride in x.terms) for x in operand.indices]
    pairs = zip(operand.indices, values.strides, strict=True)
    steps = {loop: stride * step for index, step in pairs for loop, stride in index.terms}
    shape = [len(chosen) if loop in steps else 1 for loop, chosen in ranges.items()]
    start = np.asarray(values[tuple(slice(x, None) for x in corner)]) if corner else values
    return np.lib.stride_tricks.as_strided(start, shape, [steps.get(loop, 0) for loop in ranges])


def _contracted(first: Values, second: Values, summed: tuple[int, ...]) -> Values:
    """The sum of products along some axes, as one batch of matrix products."""
    shape = np.broadcast_shapes(first.shape, second.shape)
    if (depth := math.prod(shape[axis] for axis in summed)) == 1:
        return np.asarray(first * second)
    kept = [axis for axis in range(len(shape)) if axis not in summed]
    rows = [axis for axis in kept if second.shape[axis] == 1]
    columns = [axis for axis in kept if first.shape[axis] == 1 and axis not in rows]
    batch = [axis for axis in kept if axis not in (*rows, *columns)]

    def matrices(values: Values, own: list[int], others: list[int]) -> Values:
        values = np.broadcast_to(values, [1 if axis in others else size for axis, size in enumerate(shape)])
        return values.transpose(*batch, *own, *summed, *others).reshape(-1, math.prod(shape[x] for x in own), depth)

    with np.errstate(all="ignore"):
        sums = matrices(first, rows, columns) @ matrices(second, columns, rows).swapaxes(1, 2)
    order = [*batch, *rows, *columns, *summed]
    return np.asarray(sums.reshape([1 if x in summed else shape[x] for x in order]).transpose(np.argsort(order)))


def run(
    network: Network,
    feed: Mapping[str, Values],
    seen: Callable[[Layer, Reader], None] | None = None,
    dtype: type = np.float32,
) -> dict[str, Values]:
    """The model's outputs, by name. `feed` has its inputs, and any constants that have no values of their own.

    Real numbers are stored as `dtype`. `seen` is called after each layer, while its tensors can still be read.
    """
    held: dict[str, Values] = {}
    inputs, outputs = network.input_views, network.output_views

    def flat(name: str) -> Values:
        if name not in held:
            tensor = network.tensors[name]
            if tensor.constant and (name in feed or tensor.values):
                held[name] = np.ravel(tensor.values() if tensor.values and name not in feed else feed[name])
            else:
                held[name] = np.zeros(math.prod(tensor.shape), tensor.dtype or dtype)
        return held[name]

    def reader(view: View) -> Values:
        return read(view, flat(view.tensor))

    for name, view in inputs.items():
        store(view, flat(view.tensor), feed[name])
    uses = Counter(view.tensor for layer in network.layers for view in (*layer.reads, *layer.writes))
    uses.update(view.tensor for view in outputs.values())
    uses.update(tensor for skipped in network.not_modelled for tensor in skipped.inputs)
    for step in in_order(network):
        if isinstance(step, Skipped):
            for name in step.outputs:
                flat(name)[:] = standing_in([flat(x) for x in step.inputs if x in network.tensors], flat(name).shape)
            continue
        for view, values in zip(step.writes, compute(step, reader), strict=True):
            store(view, flat(view.tensor), values)
        if seen:
            seen(step, reader)
        for view in (*step.reads, *step.writes):
            uses[view.tensor] -= 1
            if not uses[view.tensor]:
                held.pop(view.tensor, None)
    return {name: reader(view).copy() for name, view in outputs.items()}


def in_order(network: Network) -> Iterator[Layer | Skipped]:
    """The layers, and each operator that is not modelled before the first that needs its results."""
    makers = {name: skipped for skipped in network.not_modelled for name in skipped.outputs}

    def making(tensors: Sequence[str]) -> Iterator[Skipped]:
        for name in tensors:
            if skipped := makers.get(name):
                for output in skipped.outputs:
                    del makers[output]
                yield from making(skipped.inputs)
                yield skipped

    for layer in network.layers:
        yield from making([view.tensor for view in layer.reads])
        yield layer
    yield from making(network.outputs)
