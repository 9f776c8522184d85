"""A network that has only shapes, given seeded random weights. Its cycles are real; its values only stand in."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tilewright.tpu.arithmetic import softmax
from tilewright.tpu.builder import BYTES, Builder, WeightSource
from tilewright.tpu.graph import Model, View, Weights
from tilewright.tpu.isa import Function, Operator, Reduction
from tilewright.tpu.lowering import Quantized, count, extents
from tilewright.tpu.machine import Machine
from tilewright.tpu.numbers import FLOAT32, Type, Values, ceil_div
from tilewright.workload import Layer, Network, Operand, Skipped, Statement

_FUNCTIONS = {"Relu": Function.RELU, "Sigmoid": Function.SIGMOID, "Tanh": Function.TANH}
_OPERATORS = {"add": Operator.ADD, "mul": Operator.MULTIPLY, "copy": Operator.COPY}
_BYTE_DEVIATION = math.sqrt((256**2 - 1) / 12)
_STARTS = 2**16


def _unit_mean_square(x: Values) -> Values:
    return np.asarray(x / np.sqrt(np.square(x).mean(axis=-1, keepdims=True) + 1e-5))


# Operators without attributes or parameters can only be stood in for. Any other passes its input on.
_ON_HOST: dict[str, Callable[[Values], Values]] = {
    "Softmax": lambda x: softmax(_unit_mean_square(x)),  # for the factor that keeps attention's scores near 1
    "LayerNormalization": lambda x: _unit_mean_square(x - x.mean(axis=-1, keepdims=True)),
    "RMSNormalization": _unit_mean_square,
    "Gelu": lambda x: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
    "LeakyRelu": lambda x: np.maximum(x, 0.1 * x),
    "Swish": lambda x: 0.5 * x * (1 + np.tanh(0.5 * x)),
}


def sources_of(network: Network) -> tuple[dict[str, tuple[int, ...]], dict[str, tuple[int, ...]]]:
    """The shapes of the tensors that nothing makes: the inputs, and the products' weights."""
    made = {layer.output.tensor for layer in network.layers} | {x for op in network.not_modelled for x in op.outputs}
    inputs, weights = dict[str, tuple[int, ...]](), dict[str, tuple[int, ...]]()
    for layer in network.layers:
        for operand in (x for x in layer.inputs if x.tensor not in made):
            tensor = network.tensors.get(operand.tensor)
            is_weights = (operand.name == "W" and layer.is_product) or (tensor and tensor.constant)
            (weights if is_weights else inputs)[operand.tensor] = tensor.shape if tensor else extents(operand)
    others = {x: network.tensors[x].shape for x in network.inputs if x in network.tensors and x not in weights}
    return others | inputs, {name: shape for name, shape in weights.items() if name not in inputs}


def lower_network(network: Network, machine: Machine, given: Mapping[str, Values], seed: int) -> Model:
    """`given` may hold any of the inputs and weights. A lone product of bytes keeps its exact 32-bit sums."""
    return _Lowering(network, machine, given, seed).model()


def _input(shape: tuple[int, ...], values: Values | None) -> View:
    return View.dense(shape, FLOAT32.dtype if values is None else values.dtype)


class _Lowering:
    def __init__(self, network: Network, machine: Machine, given: Mapping[str, Values], seed: int) -> None:
        self._network, self._given = network, given
        self._builder, self._random = Builder(network.name, machine), np.random.default_rng([seed, 1])
        self._makers = {name: op for op in network.not_modelled for name in op.outputs}
        self._weights: dict[tuple[str, tuple[int, ...]], Weights] = {}
        self._drawn: dict[int, Values] = {}
        inputs, self._constants = sources_of(network)
        self._views = {name: _input(shape, given.get(name)) for name, shape in inputs.items()}
        self._builder.model.inputs.update(self._views)

    def model(self) -> Model:
        network, builder = self._network, self._builder
        for layer in network.layers:
            view = self._layer(layer)
            for fused in layer.epilogue:
                view = self._fused(fused, view)
            builder.shared.add(view.storage)
            self._views[layer.output.tensor] = view
        for name in network.outputs or (network.layers[-1].output.tensor,):
            view = self._tensor(name)
            dtype = view.storage.dtype if view.storage.dtype == Type.INT32.dtype else FLOAT32.dtype
            made = builder.converted(view, View.dense(view.shape, dtype))
            builder.model.outputs[name] = builder.reshape(made, self._shape(name, view))
        builder.model.notes += network.notes
        if self._constants.keys() - self._given.keys():
            builder.model.notes.append("The workload has no values of its own, so its weights are seeded random ones.")
        return builder.model

    def _shape(self, name: str, view: View) -> tuple[int, ...]:
        tensor = self._network.tensors.get(name)
        return tensor.shape if tensor and math.prod(tensor.shape) == view.size else view.shape

    def _layer(self, layer: Layer) -> View:
        builder = self._builder
        operands = [x for x in (layer.operands["I"], layer.operands.get("W")) if x]
        if layer.is_product and operands[1].tensor in self._constants:
            operands.pop()
        views = [self._operand(operand) for operand in operands]
        builder.name, builder.op = layer.name, layer.op
        if layer.is_product:
            return self._product(layer, views[0], views[1] if views[1:] else self._constant_weights(layer))
        for _ in range(layer.repeats):
            result = self._vector(layer, views)
        return result

    def _vector(self, layer: Layer, views: list[View]) -> View:
        builder = self._builder
        if all(x.indices == layer.output.indices for x in layer.inputs) and not layer.windows("I"):
            # The layer sees its tensors as flat. Their own shapes spare a copy where channels lie last.
            others = (builder.reshape(view, views[0].shape) for view in views[1:])
            return builder.elementwise(_OPERATORS[layer.body.function], views[0], *others)
        if layer.body.function != "copy":
            return builder.vector(layer, views, _OPERATORS[layer.body.function])
        averages = "Average" in layer.op or "Mean" in layer.op
        return builder.vector(layer, views, Reduction.MEAN if averages else Reduction(layer.reduce))

    def _product(self, layer: Layer, source: View, weights: WeightSource) -> View:
        """Each repeat reads the start of the last one's result, so that it has to wait for it as a recurrence does."""
        builder = self._builder
        if layer.repeats == 1:
            result = builder.product(layer, source, weights)
            exact = isinstance(weights, Quantized) and source.storage.dtype in BYTES and len(self._network.layers) == 1
            if exact and result.storage in builder.producers and not layer.epilogue:
                result.storage.dtype = Type.INT32.dtype
            return result
        results = View.dense((layer.repeats, count(layer, layer.output.loops)))
        for repeat in range(layer.repeats):
            into = results.sliced(0, range(repeat, repeat + 1))
            builder.product(replace(layer, repeats=1), source, weights, into)
            if source.size <= into.size:
                source = into._replace(shape=(source.size,), strides=(1,))
        builder.shared.add(results.storage)
        return results

    def _constant_weights(self, layer: Layer) -> WeightSource:
        tensor = layer.operands["W"].tensor
        if (values := self._given.get(tensor)) is not None:
            return Quantized(values, np.ones(()), np.zeros((), int)) if values.dtype in BYTES else values

        def random(shape: tuple[int, ...]) -> Weights:
            """Drawn as bytes, scaled so that a layer keeps the size of its values."""
            size, start = math.prod(shape), self._random.integers(_STARTS)
            weights = Weights(
                lambda: self._random_bytes(size + _STARTS)[start : start + size].reshape(shape),
                Type.INT8.dtype,
                1 / (_BYTE_DEVIATION * math.sqrt(shape[1])),
            )
            return self._weights.setdefault((tensor, shape), weights)

        return random

    def _random_bytes(self, size: int) -> Values:
        """Weights of one size are stretches of one draw, so that a deep model takes the memory of a single block."""
        if size not in self._drawn:
            self._drawn[size] = self._random.bit_generator.random_raw(ceil_div(size, 8)).view(np.int8)
        return self._drawn[size]

    def _fused(self, fused: Statement, view: View) -> View:
        builder = self._builder
        if fused.op in _FUNCTIONS:
            return builder.activate(view, _FUNCTIONS[fused.op])
        if fused.op in ("Clip", "Relu6"):
            return builder.activate(view, low=0.0, high=6.0)
        if fused.op in ("Bias", "BatchNormalization", "Add", "Mul", "Sub", "Div"):
            builder.fold_affine(view, 1.0, self._random.normal(0, 0.1))
            return view
        builder.name, builder.op = fused.name, fused.op
        return self._on_host(fused.op, [view], view.shape)

    def _operand(self, operand: Operand) -> View:
        """The network does not say which part of a tensor a layer reads, so one of another size is cut or repeated."""
        view, size = self._tensor(operand.tensor), math.prod(extents(operand))
        if view.size == size:
            return view
        if size <= view.storage.size:
            return view._replace(shape=(size,), strides=(1,), offset=0)
        self._builder.name, self._builder.op = operand.tensor, "Expand"
        return self._on_host("Expand", [view], (size,))

    def _tensor(self, name: str) -> View:
        if name in self._makers and name not in self._views:
            self._run(self._makers[name])
        if name not in self._views:
            shape = self._constants.get(name) or self._network.tensors[name].shape
            values = self._given.get(name, self._random.standard_normal(shape, np.float32))
            self._views[name] = View.of(values.astype(np.float32))
        return self._views[name]

    def _run(self, op: Skipped) -> None:
        tensors = self._network.tensors
        inputs = [self._tensor(x) for x in op.inputs if x in tensors and not tensors[x].constant]
        self._builder.name, self._builder.op = op.name, op.op
        for name in op.outputs:
            self._views[name] = self._on_host(op.op, inputs, tensors[name].shape)

    def _on_host(self, op: str, inputs: Sequence[View], shape: tuple[int, ...]) -> View:
        def compute(*values: Values) -> tuple[Values]:
            first = (values[0] if values else np.zeros(1)).astype(np.float32, copy=False)
            fitted = first.reshape(shape) if first.size == math.prod(shape) else np.resize(first, shape)
            return (_ON_HOST[op](fitted) if op in _ON_HOST and shape else fitted,)

        return self._builder.host(compute, inputs, View.dense(shape, FLOAT32.dtype))
