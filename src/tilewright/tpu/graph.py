"""What the compiler takes: steps that the chip or the host can do, on strided views of flat storages."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tilewright.tpu.isa import Function, Operator, Reduction
from tilewright.tpu.numbers import Encoding, Values
from tilewright.tpu.patterns import Box, Digit, Pattern, gather, merged, strided


@dataclass(eq=False)
class Storage:
    """A flat run of elements. Without a `dtype` they are real numbers, for which the quantizer picks a format."""

    size: int
    dtype: np.dtype[Any] | None = None
    constant: Values | None = None


class View(NamedTuple):
    """A tensor. In a storage of integers, `scale` and `zero` say which real numbers it stands for."""

    storage: Storage
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    scale: float | None = None
    zero: int = 0

    @staticmethod
    def dense(shape: Sequence[int], dtype: np.dtype[Any] | None = None, order: Sequence[int] | None = None) -> View:
        """A tensor in a new storage, with its axes laid out in `order`, the slowest first."""
        strides, size = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = size
            size *= shape[axis]
        return View(Storage(size, dtype), tuple(shape), tuple(strides))

    @staticmethod
    def of(constant: Values) -> View:
        view = View.dense(constant.shape, constant.dtype)
        view.storage.constant = np.ascontiguousarray(constant).reshape(-1)
        return view

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> list[int]:
        """The axes as they lie in memory, the slowest first."""
        return sorted(
            range(len(self.shape)), key=lambda axis: -self.strides[axis] if self.shape[axis] > 1 else -math.inf
        )

    @property
    def is_whole(self) -> bool:
        """Whether the tensor has each element of its storage once."""
        return merged(self.digits(self.order)) == (Digit(self.storage.size, 1),)

    def digits(self, axes: Sequence[int]) -> list[Digit]:
        return [Digit(self.shape[axis], self.strides[axis]) for axis in axes]

    def transposed(self, axes: Sequence[int]) -> View:
        return self._replace(shape=tuple(self.shape[x] for x in axes), strides=tuple(self.strides[x] for x in axes))

    def sliced(self, axis: int, chosen: range) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = len(chosen), strides[axis] * chosen.step
        return self._replace(
            shape=tuple(shape), strides=tuple(strides), offset=self.offset + chosen.start * self.strides[axis]
        )

    def broadcast(self, shape: Sequence[int]) -> View:
        own = [stride if size > 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True)]
        return self._replace(shape=tuple(shape), strides=(*[0] * (len(shape) - len(own)), *own))

    def reshaped(self, shape: Sequence[int]) -> View | None:
        """The same elements in another shape, if strides can express that."""
        runs, strides = list(merged(self.digits(range(len(self.shape))))), []
        for size in reversed(shape):
            left, step, _ = runs.pop() if runs else Digit(1, 0)
            if left % size:
                return None
            strides.append(step)
            if left > size:
                runs.append(Digit(left // size, step * size))
        return self._replace(shape=tuple(shape), strides=tuple(reversed(strides)))

    def within(self, elements: Values) -> Values:
        """The tensor's part of its storage's elements."""
        return (
            strided(elements, self.offset, self.shape, self.strides) if self.size else elements[:0].reshape(self.shape)
        )


class Matrix(NamedTuple):
    """A view's storage, from the view's offset, as an address generator sees it."""

    view: View
    pattern: Pattern
    zero: View | None = None  # a zero point that is only known at run time

    @staticmethod
    def of(view: View, rows: Sequence[int], columns: Sequence[int]) -> Matrix:
        return Matrix(view, Pattern.of(view.digits(rows), view.digits(columns)))

    def within(self, elements: Values, padding: float = 0, box: Box | None = None) -> Values:
        return gather(elements, self.view.offset, self.pattern, box or self.pattern.whole, padding)


@dataclass(eq=False)
class Weights:
    """Constant weights, groups × depth × filters. Bytes have a scale and a zero point for each group's filter.

    `make` puts off the work until the model is known to fit.
    """

    make: Callable[[], Values]
    dtype: np.dtype[Any]
    scales: Values | float = 1.0
    zeros: Values | int = 0
    _values: Values | None = None

    @property
    def values(self) -> Values:
        if self._values is None:
            self._values = self.make()
        return self._values


@dataclass(eq=False, kw_only=True)
class ChipStep:
    """Ends in the activation unit, with a scale, a function and a clamp. `output` has rows of adjacent elements."""

    name: str
    op: str
    source: Matrix
    output: View
    scale: float = 1.0
    function: Function = Function.NONE
    low: float = -math.inf
    high: float = math.inf

    @property
    def operands(self) -> tuple[Matrix, ...]:
        """What the step reads from the buffer."""
        return (self.source,)

    @property
    def reads(self) -> Iterator[View]:
        return (operand.view for operand in self.operands)

    @property
    def writes(self) -> tuple[View, ...]:
        return (self.output,)


@dataclass(eq=False, kw_only=True)
class Product(ChipStep):
    """For each group, M × C inputs times C × K weights. The groups lie one below the other in both inputs, and side
    by side in the output, each of whose columns has a gain and a bias. Weights that are a matrix come from the host.
    """

    sizes: dict[str, int]
    weights: Weights | Matrix
    macs: int
    gains: Values | float = 1.0
    biases: Values | float = 0.0

    @property
    def host_reads(self) -> list[View]:
        weights = [self.weights.view, self.weights.zero] if isinstance(self.weights, Matrix) else []
        return [view for view in (*weights, self.source.zero) if view]

    @property
    def reads(self) -> Iterator[View]:
        return iter((self.source.view, *self.host_reads))


@dataclass(eq=False, kw_only=True)
class Pooling(ChipStep):
    """Reduces each row of the source."""

    reduction: Reduction


@dataclass(eq=False, kw_only=True)
class Elementwise(ChipStep):
    operator: Operator = Operator.COPY
    second: Matrix | None = None

    @property
    def operands(self) -> tuple[Matrix, ...]:
        return (self.source, self.second) if self.second else (self.source,)


@dataclass(eq=False)
class HostStep:
    """`compute` maps the real values of `reads` to those of `writes`. Without an `op` it only changes their format."""

    name: str
    op: str
    compute: Callable[..., Sequence[Values]]
    reads: tuple[View, ...]
    writes: tuple[View, ...]


Step: TypeAlias = ChipStep | HostStep


@dataclass
class Model:
    """Steps in an order in which they can run."""

    name: str
    steps: list[Step] = field(default_factory=list)
    inputs: dict[str, View] = field(default_factory=dict)
    outputs: dict[str, View] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


Encodings: TypeAlias = Callable[[View], Encoding]


def run_on_host(step: HostStep, encodings: Encodings, elements: Callable[[Storage], Values]) -> None:
    results = step.compute(*(encodings(view).decode(view.within(elements(view.storage))) for view in step.reads))
    for view, result in zip(step.writes, results, strict=True):
        view.within(elements(view.storage))[...] = encodings(view).encode(result)
