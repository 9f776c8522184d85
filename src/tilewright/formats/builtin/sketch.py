"""A short way to write a network in code: each call adds an operator and returns its result's name."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from tilewright.workload import Opaque, View, attention, operators, vectors
from tilewright.workload.builders import Shape, Window
from tilewright.workload.graph import Graph
from tilewright.workload.operators import Sliding
from tilewright.workload.vectors import Call

EPSILON = 1e-5


class Sketch(Graph):
    """Images are batch × channels × height × width, and text is batch × tokens × width.

    A result has the name of its operator. `inputs` and `caches` are what the network takes, and what it keeps.
    """

    def __init__(self) -> None:
        super().__init__()
        self.inputs: list[str] = []
        self.caches: list[str] = []

    def input(self, name: str, shape: Shape, dtype: str = "") -> str:
        self.inputs.append(self.declare(name, shape, dtype=dtype).tensor)
        return name

    def weight(self, name: str, *shape: int) -> str:
        return self.declare(name, shape, constant=True).tensor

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
        call = self._call(name, "GlobalAveragePool", (source,), self.shape(source)[:2])
        vectors.reduction(self, call, (2, 3), vectors.MEAN)
        return name

    def dense(self, name: str, source: str, width: int, activation: str | None = None, bias: bool = True) -> str:
        *rows, depth = self.shape(source)
        weights = self._parameters(name, (depth, width), width if bias else 0)
        operators.matmul(self, self._call(name, "MatMul" if rows[1:] else "Gemm", (source, *weights), (*rows, width)))
        return self.activate(name, activation) if activation else name

    def activate(self, source: str, op: str) -> str:
        vectors.activation(self, self._call(f"{source}/{op}", op, (source,), self.shape(source)), op)
        return f"{source}/{op}"

    def combine(self, name: str, first: str, second: str, how: Literal["add", "mul"] = "add") -> str:
        call = self._call(name, how.title(), (first, second), self.shape(first))
        vectors.pointwise(self, call, f"{how}(x, y)")
        return name

    def layer_norm(self, name: str, source: str) -> str:
        *_, width = shape = self.shape(source)
        call = self._call(name, "LayerNormalization", (source, *self._parameters(name, (width,), width)), shape)
        vectors.on_rows(self, call, [-1], vectors.LAYER_NORM, epsilon=EPSILON)
        return name

    def rms_norm(self, name: str, source: str) -> str:
        shape = self.shape(source)
        call = self._call(name, "RMSNormalization", (source, *self._parameters(name, shape[-1:], 0)), shape)
        vectors.on_rows(self, call, [-1], vectors.RMS_NORM, epsilon=EPSILON)
        return name

    def response_norm(self, name: str, source: str) -> str:
        call = self._call(name, "LRN", (source,), self.shape(source))
        self.opaque(name, call.op, Opaque(call.inputs, (call.output,), _response_norm))
        return name

    def embed(self, name: str, tokens: str, vocabulary: int, width: int) -> str:
        table = self.weight(f"{name}.weight", vocabulary, width)
        call = self._call(name, "Gather", (table, tokens), (*self.shape(tokens), width))
        vectors.rows_of(self, name, call.inputs[0], call.inputs[1], call.output)
        return name

    def concatenate(self, name: str, parts: Sequence[str], axis: int) -> str:
        shape = list(self.shape(parts[0]))
        shape[axis] = sum(self.shape(part)[axis] for part in parts)
        vectors.concatenation(self, self._call(name, "Concat", parts, tuple(shape)), axis)
        return name

    def heads(self, source: str, heads: int) -> str:
        """Text as batch × heads × tokens × width."""
        return self.viewed(source, attention.by_head(self, self.view(source), heads))

    def rotate(self, name: str, source: str, first: int, base: float = 10_000.0) -> str:
        """The rotary embedding of text by head, whose first token is at position `first`."""
        *_, tokens, width = shape = self.shape(source)
        tables = [f"rotary.{function}.{first}.{width}.{base:g}" for function in ("cos", "sin")]
        for table, function in zip(tables, ("cos", "sin"), strict=True):
            values = partial(_turns, function, range(first, first + tokens), width // 2, base)
            self.declare(table, (tokens, width // 2), constant=True, values=values)
        vectors.rotation(self, self._call(name, "RotaryEmbedding", (source, *tables), shape))
        return name

    def cache(self, name: str, new: str, total: int) -> str:
        """The cache of `total` tokens by head that ends with the new ones. The earlier ones are an input."""
        batch, heads, tokens, width = self.shape(new)
        past = [self.input(f"{name}.past", (batch, heads, total - tokens, width))] if total > tokens else []
        call = self._call(name, "Concat", (*past, new), (batch, heads, total, width))
        attention.cached(self, call)
        self.caches.append(name)
        return name

    def attend(self, name: str, queries: str, keys: str, values: str, band: attention.Band | None = None) -> str:
        """From text by head to text."""
        batch, heads, tokens, _ = self.shape(queries)
        call = self._call(name, "Attention", (queries, keys, values), (batch, tokens, heads * self.shape(values)[3]))
        attention.attention(self, call._replace(output=attention.by_head(self, call.output, heads)), band=band)
        return name

    def token(self, source: str, position: int) -> str:
        """One token of each sample."""
        batch, _, width = self.shape(source)
        chosen = self.sliced(self.view(source), 1, range(position, position + 1))
        return self.viewed(source, self.reshaped(chosen, (batch, width)))

    def flatten(self, source: str) -> str:
        batch, *rest = self.shape(source)
        return self.viewed(source, self.reshaped(self.view(source), (batch, math.prod(rest))))

    def viewed(self, source: str, view: View) -> str:
        self.alias(name := self.temporary(f"{source}/view", view.shape).tensor, view)
        return name

    def _call(self, name: str, op: str, inputs: Sequence[str], shape: Shape) -> Call:
        return Call(name, op, tuple(map(self.view, inputs)), self.declare(name, shape))

    def _parameters(self, name: str, shape: Shape, biases: int) -> tuple[str, ...]:
        weights = self.weight(f"{name}.weight", *shape)
        return (weights, self.weight(f"{name}.bias", biases)) if biases else (weights,)

    def _slide(self, source: str, kernel: int, stride: int, padding: int) -> tuple[Sliding, Shape]:
        positions = tuple(Window.sliding(size, kernel, stride, padding).positions for size in self.shape(source)[2:])
        return Sliding((kernel, kernel), (stride, stride), (1, 1), (padding, padding)), positions


def _response_norm(x: Any) -> list[Any]:
    """With AlexNet's constants: five neighbouring channels, k = 2, α = 10⁻⁴ and β = 0.75."""
    import numpy as np

    squares = np.pad(x * x, ((0, 0), (2, 2), (0, 0), (0, 0)))
    return [x / (2 + 1e-4 * sum(squares[:, first : first + x.shape[1]] for first in range(5))) ** 0.75]


def _turns(function: str, positions: range, pairs: int, base: float) -> Any:
    import numpy as np

    return getattr(np, function)(np.outer(positions, base ** -(np.arange(pairs) / pairs))).astype(np.float32)
