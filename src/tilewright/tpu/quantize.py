"""A network as it computes on stored values: the same layers, with the arithmetic of the scales written out."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache, partial, reduce

import numpy as np

from tilewright.errors import UserError
from tilewright.tpu.calibration import HIGH, LOW, Calibration, Encoding, is_real_constant
from tilewright.tpu.feeds import Feed, Loaded
from tilewright.tpu.fidelity import error_of, sample
from tilewright.tpu.numbers import Type, Values
from tilewright.workload import Digit, Expr, Layer, Network, Opaque, Operand, Role, Statement, Tensor, View, values
from tilewright.workload.body import Argument, steps_of, substituted
from tilewright.workload.formulas import applied, formula
from tilewright.workload.operators import shaped_like
from tilewright.workload.steps import fitted, with_views
from tilewright.workload.view import merged

_SCALED, _STORED = "#scaled", "#stored"


class Quantized:
    """`network` is right when it is run literally on `feed`, with values of each tensor's `dtype`.

    Scales come from the calibration samples, or else from the input. The host runs the layers `on_host` whole.
    """

    def __init__(self, network: Network, number: Type, loaded: Loaded, on_host: Collection[str]) -> None:
        self._real = network = _with_weights_apart(network)
        self._tensors = dict(network.tensors)
        self._weights: dict[object, tuple[View, View]] = {}
        self._expected: dict[str, Values] = {}
        parameters = {view.tensor for layer in network.layers if not layer.opaque for view in layer.parameters}
        parameters -= {x.tensor for layer in network.layers if layer.is_product for x in layer.inputs}
        narrow = [name for name, x in network.tensors.items() if not (x.dtype or x.constant or name in parameters)]
        self._tensors |= {name: replace(self._tensors[name], dtype=number.value) for name in narrow}
        calibration = Calibration(network, narrow if number.integer else ())
        samples = loaded.samples if number.integer else []
        for each in samples:
            values.run(network, each, calibration.see)
        self.in_float = values.run(network, loaded.feed, partial(self._keep, None if samples else calibration))
        by_host = {layer.writes[0].tensor for layer in network.layers if layer.name in on_host}
        self._encodings = {name: calibration.encoding(name, name in by_host) for name in narrow if number.integer}
        for name, encoding in self._encodings.items():
            self._declare_tables(name, encoding)
        self._is_integer = number.integer
        layers = tuple(map(self._stored, network.layers))
        self.network = replace(network, layers=layers, tensors=self._tensors)
        self.feed: Feed = {name: self._encoded(view, loaded.feed[name]) for name, view in network.input_views.items()}

    def decoded(self, view: View, reader: values.Reader) -> Values:
        """The values of a view of the original network."""
        if view.tensor not in self._encodings:
            return reader(view)
        return values.evaluate(self._decoding(view, view), {}, reader)

    def error(self, place: int, reader: values.Reader) -> float | None:
        """Of the layer's result against the run in float32, if that is a real number."""
        layer = self._real.layers[place]
        if layer.name not in self._expected:
            return None
        return error_of(sample(self.decoded(layer.writes[0], reader)), self._expected[layer.name])

    def _keep(self, calibration: Calibration | None, layer: Layer, reader: values.Reader) -> None:
        if calibration:
            calibration.see(layer, reader)
        if self._real.tensors[layer.writes[0].tensor].dtype in ("", "float32"):
            self._expected[layer.name] = sample(reader(layer.writes[0]))

    def _declare_tables(self, name: str, encoding: Encoding) -> None:
        if encoding.factors is not None:
            table = partial(np.asarray, encoding.factors)
            self._tensors[f"{name}#factors"] = Tensor(encoding.factors.shape, Role.WEIGHT, values=table)
        if encoding.has_rows and encoding.channels:
            self._tensors[f"{name}#rows"] = Tensor((encoding.channels.outer,), dtype="float32")

    def _tables(self, view: View) -> tuple[Argument, Argument]:
        """The factor of each element's channel, and the scale of its row."""
        encoding = self._encodings[view.tensor]
        if not encoding.channels:
            return 1.0, 1.0
        along = partial(encoding.channels.along, view)
        factors = 1.0 if encoding.factors is None else fitted(along(f"{view.tensor}#factors"))
        return factors, fitted(along(f"{view.tensor}#rows", rows=True)) if encoding.has_rows else 1.0

    def _scale(self, view: View) -> Argument:
        factors, rows = self._tables(view)
        return applied("mul", applied("mul", factors, self._encodings[view.tensor].scale), rows)

    def _decoding(self, codes: Argument, view: View, scale: Argument | None = None) -> Argument:
        if not (encoding := self._encodings.get(view.tensor)):
            return codes
        value = Expr("dequantize", (codes, self._scale(view) if scale is None else scale, float(encoding.zero)))
        return applied("add", value, encoding.origin)

    def _encoding(self, real: Argument, view: View) -> Expr:
        encoding = self._encodings[view.tensor]
        shifted = applied("sub", real, encoding.origin)
        return Expr("quantize", (shifted, self._scale(view), float(encoding.zero), float(LOW), float(HIGH)))

    def _constant(self, view: View) -> Values:
        read = (self._real.tensors.get(view.tensor) or self._tensors[view.tensor]).values
        assert read
        return values.read(view, np.ravel(read()))

    def _encoded(self, view: View, real: Values) -> Values:
        if view.tensor not in self._encodings:
            return real
        return values.evaluate(self._encoding("x", view), {"x": real}, self._constant)

    def _stored(self, layer: Layer) -> Layer:
        encoding = self._encodings.get(layer.writes[0].tensor)
        if layer.opaque:
            return self._on_host(layer)
        decoding = layer.with_parameters(lambda view: self._decoding(view, view))
        if layer.is_product and self._is_integer:
            decoding = self._product(decoding)
        elif not layer.is_product:
            decoding = replace(decoding, body=substituted(decoding.body, partial(self._operand, layer)))
        if encoding and encoding.has_rows:
            return self._on_host(decoding)
        if not encoding:
            return decoding
        value = self._encoding(decoding.epilogue[-1].name if decoding.epilogue else "O", layer.output.view)
        return replace(decoding, epilogue=(*decoding.epilogue, Statement(_STORED, "QuantizeLinear", value)))

    def _operand(self, layer: Layer, leaf: View | str) -> Argument:
        if isinstance(leaf, View) or (operand := layer.operands[leaf]).tensor not in self._encodings:
            return leaf
        return self._decoding(leaf, operand.view, shaped_like(layer.output, operand, self._scale(operand.view)))

    def _on_host(self, layer: Layer) -> Layer:
        """A routine that writes codes, and the scales of their rows. It decodes for a layer that is opaque."""
        first = layer.writes[0]
        encoding = self._encodings.get(first.tensor)
        rows = (self._whole(f"{first.tensor}#rows"),) if encoding and encoding.has_rows else ()

        def run(*given: Values) -> Sequence[Values]:
            found = dict(zip(layer.reads, given, strict=True))

            def stored(view: View) -> Values:
                return found[view] if view in found else self._constant(view)

            results = values.compute(layer, partial(self.decoded, reader=stored) if layer.opaque else stored)
            if rows:
                return self._by_row(first, results[0])
            return [self._encoded(view, real) for view, real in zip(layer.writes, results, strict=True)]

        return replace(layer, opaque=Opaque(layer.reads, (*layer.writes, *rows), run))

    def _whole(self, tensor: str) -> View:
        return View.whole(tensor, self._tensors[tensor].shape)

    def _by_row(self, view: View, real: Values) -> tuple[Values, Values]:
        encoding = self._encodings[view.tensor]
        assert encoding.channels
        flat = np.empty(math.prod(encoding.channels), np.float32)
        values.store(view, flat, real)
        even = flat.reshape(encoding.channels[:2]) / (1 if encoding.factors is None else encoding.factors)
        scales = _scales(even, (1,), HIGH - encoding.zero)
        return values.read(view, (np.rint(even / scales) + encoding.zero).reshape(-1)), scales.reshape(-1)

    def _product(self, layer: Layer) -> Layer:
        """The array multiplies codes less their zero points, and the epilogue starts with all their scales."""
        terms = dict(zip(map(_operand_of, layer.body.arguments), layer.body.arguments, strict=True))
        inputs, gains, taken = {x.name: x for x in layer.inputs}, list[Argument](), dict[str, Argument]()
        for operand, other in (layer.inputs, layer.inputs[::-1]):
            if encoding := self._encodings.get(operand.tensor):
                factors, rows = self._tables(operand.view)
                if factors != (shared := _one_for_each_sum(layer, operand, factors)) and is_real_constant(
                    self._real, other
                ):
                    taken[other.name], shared = shaped_like(other, operand, factors), 1.0
                gains += [encoding.scale, *(shaped_like(layer.output, operand, x) for x in (shared, rows))]
                terms[operand.name] = applied("sub", operand.name, float(encoding.zero))
        for operand in (x for x in layer.inputs if is_real_constant(self._real, x)):
            term = substituted(formula("x", x=terms[operand.name]), partial(_on_operand, layer, operand))
            codes, scales = self._weights_of(layer, operand, applied("mul", term, taken.get(operand.name, 1.0)))
            inputs[operand.name], terms[operand.name] = operand.through(codes), operand.name
            gains.append(shaped_like(layer.output, operand, scales))
        epilogue, gain = layer.epilogue, reduce(partial(applied, "mul"), gains or [1.0])
        if gain != 1:
            later = (x._replace(value=substituted(x.value, lambda y: _SCALED if y == "O" else y)) for x in epilogue)
            epilogue = (Statement(_SCALED, "Scale", Expr("mul", ("O", gain))), *later)
        return replace(layer, inputs=tuple(inputs.values()), body=Expr("mac", tuple(terms.values())), epilogue=epilogue)

    def _weights_of(self, layer: Layer, operand: Operand, value: Argument) -> tuple[View, View]:
        """Signed bytes for the real numbers that `value` gives, with a scale for each filter. Both are made late."""
        view, summed = operand.view, tuple(at for at, x in enumerate(operand.indices) if x not in layer.output.indices)
        if (view, value, summed) not in self._weights:
            # A plan knows the weights that it keeps by their name, so only a second form of them gets another.
            name = f"{view.tensor}#{len(self._weights)}" if self._tensors[view.tensor].dtype else view.tensor
            tensor = self._real.tensors[view.tensor]
            real = partial(values.evaluate, value, {}, self._constant)
            scales = cache(lambda: _scales(real(), summed, HIGH))

            def codes() -> Values:
                flat = np.zeros(math.prod(tensor.shape), np.int8)
                values.store(view, flat, np.rint(real() / scales()))
                return flat

            shape = tuple(1 if at in summed else size for at, size in enumerate(view.shape))
            self._tensors[name] = replace(tensor, dtype="int8", values=codes)
            self._tensors[f"{name}#scales"] = Tensor(shape, Role.WEIGHT, values=scales)
            self._weights[view, value, summed] = view._replace(tensor=name), self._whole(f"{name}#scales")
        found, table = self._weights[view, value, summed]
        return found, table.broadcast(view.shape)


def _with_weights_apart(network: Network) -> Network:
    """Weights that something else reads too, such as a tied embedding, are a second tensor there."""
    products = [layer for layer in network.layers if layer.is_product and not layer.opaque]
    weights = {x.tensor for layer in products for x in layer.inputs if is_real_constant(network, x)}
    tensors = dict(network.tensors)

    def apart(view: View) -> View:
        if view.tensor not in weights:
            return view
        tensors[f"{view.tensor}#real"] = tensors[view.tensor]
        return view._replace(tensor=f"{view.tensor}#real")

    layers = (
        x.with_parameters(apart) if x.is_product and not x.opaque else with_views(x, apart) for x in network.layers
    )
    return replace(network, layers=tuple(layers), tensors=tensors)


def _scales(real: Values, axes: tuple[int, ...], most: int) -> Values:
    largest = np.maximum(real.max(axes, keepdims=True), -real.min(axes, keepdims=True))
    if not np.isfinite(largest).all():
        raise UserError(
            "A product meets values that are not finite, so they have no scale. Check the model and its input."
        )
    return np.where(largest > np.finfo(np.float32).tiny * most, largest / most, 1).astype(np.float32)


def _operand_of(term: Argument) -> str:
    return (
        term
        if isinstance(term, str)
        else next(x for y in steps_of([formula("x", x=term)]) for x in y.arguments if isinstance(x, str))
    )


def _on_operand(layer: Layer, operand: Operand, leaf: View | str) -> Argument:
    return operand.view if isinstance(leaf, str) else shaped_like(operand, layer.output, leaf)


def _one_for_each_sum(layer: Layer, operand: Operand, factors: Argument) -> Argument:
    """The factor of each sum's first term."""
    if not isinstance(factors, View):
        return factors
    pairs = zip(operand.indices, factors.dims, strict=True)
    return factors._replace(
        dims=tuple(dim if x in layer.output.indices else merged([Digit(x.extent, 0)]) for x, dim in pairs)
    )
