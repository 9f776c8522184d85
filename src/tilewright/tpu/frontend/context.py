"""What is known of an ONNX model's tensors while its nodes become steps, and the host's way of running a node."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import helper, numpy_helper

from tilewright.errors import UserError
from tilewright.formats.onnx import kinds
from tilewright.formats.onnx.nodes import Node, nested_nodes
from tilewright.formats.onnx.trace import Trace
from tilewright.tpu.builder import Builder
from tilewright.tpu.frontend import host
from tilewright.tpu.graph import View
from tilewright.tpu.lowering import Quantized
from tilewright.tpu.numbers import Values

Value: TypeAlias = View | Values | Quantized

_KEEP_MASKS = {*kinds.RESHAPES, "Add", "Cast", "Clip", "Dropout", "Identity", "Max", "Transpose", "Where"}


class Context:
    def __init__(self, traced: Trace, builder: Builder) -> None:
        self.builder, self.shapes = builder, traced.shapes
        self.quantized = any("Quantize" in node.op or "Integer" in node.op for node in traced.nodes)
        self.readers: dict[str, list[str]] = defaultdict(list)  # the operator of each use
        self._values: dict[str, Value] = {}
        for node in traced.nodes:
            for name in (
                (*node.inputs, *set(node.reads).difference(node.inputs)) if node.op not in ("Shape", "Size") else ()
            ):
                self.readers[name].append(node.op)
        for name in traced.outputs:
            self.readers[name].append("")
        self.scores: set[str] = set()  # tensors on their way to a softmax, which may hold a mask's huge values
        for node in reversed(traced.nodes):
            if node.op in ("Softmax", "LogSoftmax") or (node.op in _KEEP_MASKS and node.output(0) in self.scores):
                self.scores.update(node.inputs)

    def __getitem__(self, name: str) -> Value:
        if name not in self._values:
            try:
                self._values[name] = numpy_helper.to_array(self.shapes.initializers[name])
            except (ValueError, TypeError, KeyError) as error:
                raise UserError(
                    f"the constant {name} has no usable values. Export the model with its weights."
                ) from error
        return self._values[name]

    def __setitem__(self, name: str, value: Value) -> None:
        self._values[name] = value
        if isinstance(value, View) and len(self.readers[name]) > 1:
            self.builder.shared.add(value.storage)

    def dtype(self, name: str) -> np.dtype[Any]:
        if not self.shapes.element_type(name):
            raise UserError(
                f"{name} is no tensor of a known type. Export the model with standard operators on tensors."
            )
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(self.shapes.element_type(name)))
        if dtype.hasobject:
            raise UserError(f"{name} holds text, and the simulator takes numbers. Cut the model after its tokenizer.")
        return dtype

    def shape(self, node: Node, position: int = 0) -> tuple[int, ...]:
        """The shape of one of a node's outputs."""
        return self.shapes.known_shape(node.outputs[position], node)

    def constant(self, name: str) -> Values | None:
        """A tensor's values, if it is given and they are known before the model runs."""
        value = self[name] if name else None
        return value.real if isinstance(value, Quantized) else None if isinstance(value, View) else value

    def is_variable(self, *names: str) -> bool:
        return any(name and isinstance(self[name], View) for name in names)

    def view(self, name: str) -> View:
        value = self[name]
        return value if isinstance(value, View) else View.of(value.real if isinstance(value, Quantized) else value)

    def on_chip(self, view: View) -> bool:
        """Whether the chip has made the tensor, or can take it with no loss."""
        return view.storage in self.builder.producers or view.storage.dtype is None or view.scale is not None

    def run_on_host(self, node: Node) -> None:
        """Run a node with onnx's own evaluator: now if its inputs are constant, and else as a step."""
        if any(inner.op_type == "Loop" for inner in nested_nodes([node.proto])):
            raise UserError(f"{node} loops a number of times that depends on data. Export the model with it unrolled.")
        host.check_known(node)
        outputs = list(filter(None, node.outputs))

        def compute(*values: Values) -> Sequence[Values]:
            feed = {x: value.astype(self.dtype(x), copy=False) for x, value in zip(node.reads, values, strict=True)}
            try:
                with warnings.catch_warnings(action="ignore"):
                    results = host.evaluate(node, self.shapes, feed)
                return [
                    result.reshape(self.shapes.shape(x) or result.shape)
                    for x, result in zip(outputs, results, strict=True)
                ]
            except Exception as error:  # The evaluator raises whatever NumPy does.
                reason = str(error.__cause__ or error).strip().partition("\n")[0][:200].rstrip(".")
                raise UserError(f"the host cannot run {node}: {reason}. Check the model and its input.") from error

        if self.is_variable(*node.reads):
            made = [View.dense(self.shapes.known_shape(x, node), self.dtype(x)) for x in outputs]
            self.builder.host(compute, [self.view(x) for x in node.reads], *made)
            self._values.update(zip(outputs, made, strict=True))
        else:
            self._values.update(zip(outputs, compute(*(np.asarray(self.constant(x)) for x in node.reads)), strict=True))
