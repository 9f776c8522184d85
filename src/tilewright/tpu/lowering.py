"""A layer's loops as the rows and columns of matrices."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from tilewright.tpu.graph import Matrix, View, Weights
from tilewright.tpu.numbers import Values
from tilewright.tpu.patterns import Digit, Pattern, Window, merged
from tilewright.workload import Expr, Index, Layer, LoopKind, Operand


class Quantized(NamedTuple):
    """A constant of integers, with scales and zero points that broadcast to it."""

    stored: Values
    scales: Values
    zeros: Values

    @property
    def real(self) -> Values:
        return np.asarray((self.stored.astype(np.float32) - self.zeros.astype(np.float32)) * self.scales, np.float32)


def labelled(
    name: str,
    inputs: Sequence[tuple[Sequence[Hashable], Sequence[int]]],
    result: Sequence[Hashable],
    combine: Literal["mac", "add", "mul", "copy"],
) -> Layer:
    """The layer on tensors, I and then W, whose dimensions have these labels and sizes. A size of 1 broadcasts."""
    sizes: dict[str, int] = {}
    for labels, shape in inputs:
        sizes |= {str(label): size for label, size in zip(labels, shape, strict=True) if size > 1}

    def operand(part: str, labels: Sequence[Hashable], shape: Sequence[int]) -> Operand:
        pairs = zip(labels, shape, strict=True)
        return Operand(part, tuple(Index.plain(str(x), size) if size > 1 else Index((), 1) for x, size in pairs))

    operands = tuple(operand(part, *tensor) for part, tensor in zip("IW", inputs, strict=False))
    output = operand("O", result, [sizes.get(str(label), 1) for label in result])
    return Layer(name, tuple(sizes.items()), operands, output, body=Expr(combine, tuple(x.name for x in operands)))


def extents(operand: Operand) -> tuple[int, ...]:
    return tuple(index.extent for index in operand.indices)


def count(layer: Layer, loops: Sequence[str]) -> int:
    return math.prod(layer.sizes[loop] for loop in loops)


def matrix_of(layer: Layer, operand: str, view: View, rows: Sequence[str], columns: Sequence[str]) -> Matrix:
    """An operand, whose view has the extents of its indices, with these loops as its rows and its columns."""
    windows: list[Window] = []
    steps: dict[str, tuple[int, int]] = {}
    offset = view.offset
    for index, stride in zip(layer.operands[operand].indices, view.strides, strict=True):
        last = index.offset + sum(factor * (layer.sizes[loop] - 1) for loop, factor in index.terms)
        if index.offset < 0 or last >= index.extent:
            windows.append(Window(index.offset, index.extent, stride))
            steps |= {loop: (factor, len(windows)) for loop, factor in index.terms}
        else:
            offset += index.offset * stride
            steps |= {loop: (factor * stride, 0) for loop, factor in index.terms}
    sides = ([Digit(layer.sizes[loop], *steps.get(loop, (0, 0))) for loop in loops] for loops in (rows, columns))
    return Matrix(view._replace(offset=offset), Pattern.of(next(sides), next(sides), windows))


def in_memory_order(layer: Layer, view: View, loops: Sequence[str]) -> list[str]:
    """The loops, with those that move least through I last, so that neighbours in a row are neighbours in memory."""
    pairs = zip(layer.operands["I"].indices, view.strides, strict=True)
    steps = {loop: factor * stride for index, stride in pairs for loop, factor in index.terms}
    return sorted(loops, key=lambda loop: -(steps.get(loop) or math.inf))


def loops_by_kind(layer: Layer, source: View) -> dict[str, list[str]]:
    """The loops that make up a product's G, M, C and K."""
    kinds = {"G": LoopKind.GROUPS, "M": LoopKind.POSITIONS, "C": LoopKind.REDUCTION, "K": LoopKind.FILTERS}
    moving = [loop for loop, size in layer.loops if size > 1]
    written = [loop for loop in layer.output.loops if loop in moving]
    loops = {name: [loop for loop in written if layer.kind(loop) is kind] for name, kind in kinds.items()}
    return loops | {"C": in_memory_order(layer, source, [loop for loop in moving if loop not in written])}


def constant_weights(layer: Layer, loops: Mapping[str, list[str]], constant: Values | Quantized) -> Weights:
    """Bytes stay as they are if each filter has one scale and one zero point. Anything else counts as real."""
    shape = tuple(count(layer, loops[name]) for name in "GCK")

    def arranged(tensor: Values) -> Values:
        view = View.of(tensor.reshape(extents(layer.operands["W"])))
        assert view.storage.constant is not None
        matrix = matrix_of(layer, "W", view, loops["G"] + loops["C"], loops["K"])
        return matrix.within(view.storage.constant).reshape(shape)

    def by_filter(values: Values, full: tuple[int, ...]) -> Any:
        if np.all(values == values.flat[0]):
            return values.flat[0].item()
        spread = arranged(np.broadcast_to(values, full))
        return spread[:, :1].copy() if np.all(spread == spread[:, :1]) else None

    if not isinstance(constant, Quantized):
        return Weights(lambda: arranged(constant.astype(np.float32, copy=False)), np.dtype(np.float32))
    stored = constant.stored
    scales, zeros = by_filter(constant.scales, stored.shape), by_filter(constant.zeros, stored.shape)
    if stored.dtype not in (np.int8, np.uint8) or scales is None or zeros is None:
        return constant_weights(layer, loops, constant.real)
    return Weights(lambda: arranged(stored), stored.dtype, scales, zeros)


def packed(source: Matrix, weights: Weights, sizes: Mapping[str, int], together: int) -> tuple[Matrix, Weights]:
    """A product in which `together` groups share a tile, with their weights along its diagonal.

    The groups must be the leading part of the source's first row digit.
    """
    groups, depth, filters = sizes["G"] // together, sizes["C"], sizes["K"]
    (size, step, window), *others = source.pattern.rows
    within = size // sizes["G"]
    rows = [Digit(groups, step * within * together, window), Digit(within, step, window), *others]
    columns = [*source.pattern.columns, Digit(together, step * within, window)]

    def by_filter(values: Any) -> Any:
        return values.reshape(groups, 1, -1) if np.ndim(values) else values

    def diagonal() -> Values:
        zeros = np.broadcast_to(weights.zeros, (groups * together, 1, filters)).reshape(groups, 1, 1, together, filters)
        blocks = np.broadcast_to(zeros, (groups, depth, together, together, filters)).astype(weights.dtype, order="C")
        for place in range(together):
            blocks[:, :, place, place] = weights.values[place::together]
        return blocks.reshape(groups, depth * together, together * filters)

    pattern = Pattern(merged(rows), merged(columns), source.pattern.windows)
    joined = Weights(diagonal, weights.dtype, by_filter(weights.scales), by_filter(weights.zeros))
    return source._replace(pattern=pattern), joined
