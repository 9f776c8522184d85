"""A model under construction. Readers add operators, and whatever can join the step before it does."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tilewright.tpu.graph import (
    ChipStep,
    Elementwise,
    HostStep,
    Matrix,
    Model,
    Pooling,
    Product,
    Storage,
    View,
    Weights,
)
from tilewright.tpu.isa import Function, Operator, Reduction
from tilewright.tpu.lowering import (
    Quantized,
    constant_weights,
    count,
    extents,
    in_memory_order,
    labelled,
    loops_by_kind,
    matrix_of,
    packed,
)
from tilewright.tpu.machine import Machine
from tilewright.tpu.numbers import FLOAT32, Values
from tilewright.workload import Layer

BYTES = (np.dtype(np.int8), np.dtype(np.uint8))
# Weights are a tensor, a constant, or whatever a function makes for given sizes of G, C and K.
WeightSource: TypeAlias = View | Values | Quantized | Callable[[tuple[int, ...]], Weights]


class Builder:
    """New steps take the current `name` and `op`. A storage in `shared` has several readers, so none may alter it."""

    def __init__(self, name: str, machine: Machine) -> None:
        self.model, self._machine = Model(name), machine
        self.name = self.op = ""
        self.shared: set[Storage] = set()
        self.producers: dict[Storage, list[ChipStep]] = {}
        self._narrowed: dict[Storage, Storage] = {}

    def host(self, compute: Callable[..., Sequence[Values]], reads: Sequence[View], *writes: View) -> View:
        self.model.steps.append(HostStep(self.name, self.op, compute, tuple(reads), writes))
        return writes[0]

    def converted(self, view: View, target: View) -> View:
        """Have the host change a tensor's format, as its driver does on the way to and from the chip."""
        self.model.steps.append(HostStep(self.name, "", lambda values: (values,), (view,), (target,)))
        return target

    def narrow(self, view: View) -> View:
        """The tensor in a format that the array takes."""
        storage = view.storage
        if storage.dtype is None or storage.dtype in BYTES:
            return view
        if storage not in self._narrowed:
            whole = View(storage, (storage.size,), (1,))
            self._narrowed[storage] = self.converted(whole, View.dense(whole.shape)).storage
        return view._replace(storage=self._narrowed[storage])

    def reshape(self, view: View, shape: Sequence[int]) -> View:
        """A view if strides can express it; else a copy, made wherever the tensor is."""
        if (reshaped := view.reshaped(shape)) is not None:
            return reshaped
        copy = View.dense(view.shape, view.storage.dtype)._replace(scale=view.scale, zero=view.zero)
        if view.storage in self.producers or view.storage.dtype is None:
            self.copy(view, copy, len(view.shape) - 1)
        else:
            self.converted(view, copy)
        return self.reshape(copy, shape)

    def copy(self, view: View, target: View, axis: int) -> None:
        """Copy into a part of a dense tensor that is cut along `axis` alone."""
        order = sorted(range(len(view.shape)), key=lambda x: (-target.strides[x], target.shape[x] == 1))
        rows, columns = order[: order.index(axis)], order[order.index(axis) :]
        source = Matrix.of(view, rows, columns)
        pitch = min((target.strides[x] for x in rows if target.shape[x] > 1), default=source.pattern.whole.columns)
        self._add(Elementwise(name=self.name, op=self.op, source=source, output=_rows(target, source, pitch)))

    def concatenate(self, views: Sequence[View], axis: int, dtype: np.dtype[Any] | None) -> View:
        shape = list(views[0].shape)
        shape[axis] = sum(view.shape[axis] for view in views)
        return self.fill(View.dense(shape, dtype, max(views, key=lambda view: view.size).order), views, axis)

    def fill(self, result: View, views: Sequence[View], axis: int) -> View:
        """Copy tensors one after another along an axis of a dense one."""
        start = 0
        for view in views:
            self.copy(self._operand(view), result.sliced(axis, range(start, start + view.shape[axis])), axis)
            start += view.shape[axis]
        return result

    def product(
        self,
        layer: Layer,
        source: View,
        weights: WeightSource,
        into: View | None = None,
        zeros: Sequence[View | None] = (None, None),
    ) -> View:
        """A layer of multiply-accumulates. `into` places the result; `zeros` are run-time zero points."""
        source = self.reshape(self.narrow(source), extents(layer.operands["I"]))
        loops = loops_by_kind(layer, source)
        sizes = {name: count(layer, names) for name, names in loops.items()}
        inputs = matrix_of(layer, "I", source, loops["G"] + loops["M"], loops["C"])._replace(zero=zeros[0])
        second: Weights | Matrix
        if isinstance(weights, View):
            weights = self.reshape(self.narrow(weights), extents(layer.operands["W"]))
            second = matrix_of(layer, "W", weights, loops["G"] + loops["C"], loops["K"])._replace(zero=zeros[1])
        else:
            shape = sizes["G"], sizes["C"], sizes["K"]
            second = weights(shape) if callable(weights) else constant_weights(layer, loops, weights)
            if (together := self._groups_per_tile(sizes, inputs)) > 1:
                inputs, second = packed(inputs, second, sizes, together)
                sizes |= {"G": sizes["G"] // together, "C": sizes["C"] * together, "K": sizes["K"] * together}
        columns = sizes["G"] * sizes["K"]
        into = into or View.dense((sizes["M"] * columns,))
        output = into._replace(shape=(sizes["M"], columns), strides=(columns, 1))
        macs = layer.iterations
        self._add(
            Product(name=self.name, op=self.op, source=inputs, output=output, sizes=sizes, weights=second, macs=macs)
        )
        return self._result(layer, output, loops["M"] + loops["G"] + loops["K"])

    def vector(
        self,
        layer: Layer,
        views: Sequence[View],
        how: Operator | Reduction,
        into: View | None = None,
    ) -> View:
        """A layer without products, on I and perhaps W. The result lies in memory in the order in which I does."""
        views = [
            self.reshape(self._operand(x), extents(layer.operands[part])) for x, part in zip(views, "IW", strict=False)
        ]
        moving = in_memory_order(layer, views[0], [loop for loop, size in layer.loops if size > 1])
        kept = [loop for loop in moving if loop in layer.output.loops]
        summed = [loop for loop in moving if loop not in kept]
        result = into or View.dense((count(layer, kept),))
        if isinstance(how, Reduction):
            taps = matrix_of(layer, "I", views[0], kept, summed)
        else:
            order = kept + summed
            source, *second = (
                matrix_of(layer, x, view, order[:-1], order[-1:]) for x, view in zip("IW", views, strict=False)
            )
            combined = View.dense((layer.iterations,)) if summed else result
            output = _rows(combined, source, source.pattern.whole.columns)
            other = second[0] if second else None
            self._add(Elementwise(name=self.name, op=self.op, source=source, second=other, output=output, operator=how))
            if not summed:
                return self._result(layer, result, kept)
            taps = Matrix.of(self.reshape(combined, (count(layer, kept), count(layer, summed))), [0], [1])
            how = Reduction(layer.reduce)
        output = result._replace(shape=(count(layer, kept), 1), strides=(1, 1))
        self._add(Pooling(name=self.name, op=self.op, source=taps, output=output, reduction=how))
        return self._result(layer, result, kept)

    def elementwise(self, operator: Operator, *views: View, into: View | None = None) -> View:
        """An operator on tensors that broadcast as NumPy's do."""
        rank = max(len(view.shape) for view in views)
        layer = labelled(self.name, [(range(-len(x.shape), 0), x.shape) for x in views], range(-rank, 0), "add")
        return self.vector(layer, views, operator, into)

    def activate(
        self, view: View, function: Function = Function.NONE, low: float = -math.inf, high: float = math.inf
    ) -> View:
        steps = self.open_steps(view)
        if not steps or any(_clamps(x) or Function.NONE not in (x.function, function) for x in steps):
            view = self.elementwise(Operator.COPY, view)
        for step in self.producers[view.storage]:
            step.function = step.function if function is Function.NONE else function
            step.low, step.high = low, high
        return view

    def quantize(self, view: View, dtype: np.dtype[Any], scale: float, zero: int) -> View:
        """The integers that stand for a tensor that is on the chip."""
        if (view.storage.dtype, view.scale, view.zero) != (dtype, scale, zero):
            view = view if self.open_steps(view) else self.elementwise(Operator.COPY, view)
            view.storage.dtype = dtype
            for step in self.producers[view.storage]:
                step.output = step.output._replace(scale=scale, zero=zero)
        return view._replace(scale=None, zero=0)

    def fold_affine(self, view: View, gain: Values | float, bias: Values | float) -> bool:
        """Turn the product that made `view` into one that makes `view * gain + bias`, if its columns allow."""
        match self.open_steps(view):
            case [Product(function=Function.NONE) as step] if not _clamps(step):
                gains, biases = (
                    _by_column(view, np.asarray(x, np.float32), step.output.shape[1]) for x in (gain, bias)
                )
                if gains is not None and biases is not None:
                    step.gains, step.biases = step.gains * gains, step.biases * gains + biases
                    return True
        return False

    def add_constant(self, view: View, constant: Values) -> View:
        if self.fold_affine(view, 1.0, constant):
            return view
        return self.elementwise(Operator.ADD, view, View.of(constant.astype(np.float32)))

    def open_steps(self, view: View) -> list[ChipStep]:
        """The steps that make a tensor, if more work may still join them."""
        storage = view.storage
        closed = storage in self.shared or storage.dtype is not None or not view.is_whole
        return [] if closed else self.producers.get(storage, [])

    def _operand(self, view: View) -> View:
        """The activation unit takes constants and its own wide results as they are."""
        as_it_is = view.storage in self.producers or view.storage.constant is not None
        return view if as_it_is and view.storage.dtype == FLOAT32.dtype else self.narrow(view)

    def _add(self, step: ChipStep) -> None:
        self.model.steps.append(step)
        self.producers.setdefault(step.output.storage, []).append(step)

    def _groups_per_tile(self, sizes: dict[str, int], inputs: Matrix) -> int:
        """Depthwise filters would each take a tile of their own. Arrays that fold, as SCALE-Sim's do, leave it so."""
        machine = self._machine
        if machine.folds or machine.dataflow.value != "W" or inputs.pattern.rows[0].size % sizes["G"]:
            return 1
        most = min(machine.rows // sizes["C"], machine.columns // sizes["K"], sizes["G"])
        return next((together for together in range(most, 1, -1) if sizes["G"] % together == 0), 1)

    def _result(self, layer: Layer, made: View, order: list[str]) -> View:
        """The layer's output, from values that lie densely in the order of these loops."""
        dense = View.dense([layer.sizes[loop] for loop in order])
        steps = dict(zip(order, dense.strides, strict=True))
        shape, indices = extents(layer.output), layer.output.indices
        if layer.windows("O") or math.prod(shape) != dense.size:
            return self._overlap_add(layer, made._replace(shape=(dense.size,), strides=(1,)), order)
        strides = tuple(max((steps.get(loop, 0) for loop in index.loops), default=0) for index in indices)
        return made._replace(shape=shape, strides=strides)

    def _overlap_add(self, layer: Layer, parts: View, order: list[str]) -> View:
        """The chip cannot scatter, so the host gathers the overlapping outputs of a transposed convolution."""
        result = View.dense(extents(layer.output), FLOAT32.dtype)
        places = matrix_of(layer, "O", result, order, [])

        def add_up(values: Values) -> tuple[Values]:
            targets = places.within(np.arange(result.size), result.size).ravel()
            sums = np.zeros(result.size + 1, np.float32)
            if layer.reduce == "max":
                sums[targets] = values
            (np.maximum if layer.reduce == "max" else np.add).at(sums, targets, values)
            return (sums[:-1].reshape(result.shape),)

        self.model.steps.append(HostStep(f"{self.name}/overlap", "Col2Im", add_up, (parts,), (result,)))
        return result


def _rows(target: View, source: Matrix, pitch: int) -> View:
    whole = source.pattern.whole
    return target._replace(shape=(whole.rows, whole.columns), strides=(pitch, 1))


def _clamps(step: ChipStep) -> bool:
    return step.low > -math.inf or step.high < math.inf


def _by_column(view: View, constant: Values, columns: int) -> Values | None:
    """A constant that broadcasts to a product's result as one value for each column; None if it varies down rows."""
    if constant.ndim > len(view.shape) or np.broadcast_shapes(constant.shape, view.shape) != view.shape:
        return None
    if constant.size == 1:
        return constant.reshape(())
    shape = tuple(
        size if size * stride <= columns else 1 for size, stride in zip(view.shape, view.strides, strict=True)
    )
    if math.prod(shape) != columns or np.broadcast_shapes(constant.shape, shape) != shape:
        return None
    row = np.empty(columns, np.float32)
    view._replace(shape=shape).within(row)[...] = constant
    return row
