"""A short way to write a network in code: each call adds an operator and returns its result's name."""

import math
from typing import Literal

from tilewright.workload import operators
from tilewright.workload.builders import Shape, Window
from tilewright.workload.graph import Graph
from tilewright.workload.operators import Call, Heads, Sliding


class Sketch(Graph):
    """Images are batch × channels × height × width. A result has the name of its operator."""

    def conv(
        self,
        name: str,
        source: str,
        filters: int,
        kernel: int,
        stride: int = 1,
        *,
        padding: int | None = None,
        groups: int = 1,
        activation: str | None = "Relu",
    ) -> str:
        """A convolution with a bias, which is also what a batch normalisation folds into."""
        sliding, positions = self._slide(source, kernel, stride, kernel // 2 if padding is None else padding)
        batch, channels, *_ = self.shape(source)
        weights = self._parameters(name, (filters, channels // groups, kernel, kernel), filters)
        call = self._call(name, "Conv", (source, *weights), (batch, filters, *positions))
        operators.convolution(self, call, sliding, groups)
        return self.activate(name, activation) if activation else name

    def max_pool(self, name: str, source: str, kernel: int, stride: int, padding: int = 0) -> str:
        sliding, positions = self._slide(source, kernel, stride, padding)
        call = self._call(name, "MaxPool", (source,), (*self.shape(source)[:2], *positions))
        operators.pooling(self, call, sliding, "max")
        return name

    def global_pool(self, name: str, source: str) -> str:
        operators.reduction(self, self._call(name, "GlobalAveragePool", (source,), self.shape(source)[:2]), "sum")
        return name

    def dense(self, name: str, source: str, width: int, activation: str | None = None, bias: bool = True) -> str:
        *rows, depth = self.shape(source)
        weights = self._parameters(name, (depth, width), width if bias else 0)
        operators.matmul(self, self._call(name, "MatMul" if rows[1:] else "Gemm", (source, *weights), (*rows, width)))
        return self.activate(name, activation) if activation else name

    def attend(self, name: str, queries: str, keys: str, values: str, sizes: Heads) -> str:
        operators.attention(self, self._call(name, "Attention", (queries, keys, values), self.shape(queries)), sizes)
        return name

    def activate(self, source: str, op: str, parameters: int = 0) -> str:
        call = self._call(f"{source}/{op}", op, (source,), self.shape(source))
        operators.activation(self, call, parameters)
        return call.output

    def combine(self, name: str, first: str, second: str, how: Literal["add", "mul"] = "add") -> str:
        operators.elementwise(self, self._call(name, how.title(), (first, second), self.shape(first)), how)
        return name

    def reshape(self, source: str, *shape: int) -> str:
        return self.view(source, self.declare(f"{source}/view", shape))

    def flatten(self, source: str) -> str:
        batch, *rest = self.shape(source)
        return self.reshape(source, batch, math.prod(rest))

    def unpriced(self, name: str, op: str, *sources: str, shape: Shape | None = None) -> str:
        self.skip(name, op, sources, (self.declare(name, shape or self.shape(sources[0])),))
        return name

    def _call(self, name: str, op: str, inputs: tuple[str, ...], shape: Shape) -> Call:
        return Call(name, op, inputs, self.declare(name, shape))

    def _parameters(self, name: str, shape: Shape, biases: int) -> tuple[str, ...]:
        weights = self.declare(f"{name}.weight", shape, constant=True)
        return (weights, self.declare(f"{name}.bias", (biases,), constant=True)) if biases else (weights,)

    def _slide(self, source: str, kernel: int, stride: int, padding: int) -> tuple[Sliding, Shape]:
        positions = tuple(Window.sliding(size, kernel, stride, padding).positions for size in self.shape(source)[2:])
        return Sliding((kernel, kernel), (stride, stride), (1, 1), (padding, padding)), positions
