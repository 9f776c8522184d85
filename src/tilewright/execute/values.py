"""The values that a layer runs on, and what NumPy makes of them without any mapping."""

import math
from itertools import product

import numpy as np
from numpy.typing import NDArray

from tilewright.workload import Layer, Operand
from tilewright.workload.pruning import grouped_loop

Values = NDArray[np.float64]
_LARGEST = 999  # products of whole numbers up to this sum exactly in a float64, in any order
_POINTS_AT_ONCE = 2**22


def shape_of(operand: Operand) -> tuple[int, ...]:
    return tuple(index.extent for index in operand.indices)


def identity_of(layer: Layer) -> float:
    return -math.inf if layer.reduce == "max" else 0.0


def padding_of(layer: Layer) -> float:
    """Padding reads as zero, except that it never wins a max pooling."""
    return identity_of(layer) if layer.body.function == "copy" else 0.0


def random_inputs(layer: Layer, seed: int) -> dict[str, Values]:
    """Whole numbers with no zeros but those of a density, so that every other point leaves its mark on a sum.

    Those zeros are negative, which tells them from padding.
    """
    rng = np.random.default_rng(seed)
    drawn = {x.name: rng.integers(-_LARGEST, _LARGEST, shape_of(x), np.int16) for x in layer.inputs}
    inputs = {name: np.asarray(values + (values >= 0), np.float64) for name, values in drawn.items()}
    for name in (name for name in inputs if layer.sparsity.of(name).sparse):
        inputs[name][~_nonzeros(layer, layer.operands[name], rng)] = -0.0
    return inputs


def _nonzeros(layer: Layer, operand: Operand, rng: np.random.Generator) -> NDArray[np.bool_]:
    density, shape = layer.sparsity.of(operand.name), shape_of(operand)
    if not density.group or not (loop := grouped_loop(layer, operand.name)):
        return np.asarray(rng.random(shape, np.float32) < density.share)
    axis, index = next((axis, index) for axis, index in enumerate(operand.indices) if loop in index.loops)
    marks = np.zeros(shape, np.bool_)
    rows = np.moveaxis(marks, axis, -1)[..., index.offset :: dict(index.terms)[loop]][..., : layer.sizes[loop]]
    whole = rows.shape[-1] // density.group * density.group
    for part, group in ((rows[..., :whole], density.group), (rows[..., whole:], rows.shape[-1] - whole)):
        if part.size:
            groups = np.broadcast_to(np.arange(group) < density.kept, (part.size // group, group))
            part[...] = rng.permuted(groups, axis=1).reshape(part.shape)
    return marks


def reference(layer: Layer, inputs: dict[str, Values]) -> Values:
    """The layer's outputs. Python runs the kernels' taps, and NumPy all the other loops at once."""
    contracts = layer.body.function in ("mac", "mul") and layer.reduce == "sum"
    stepped = _stepped_loops(layer, contracts)
    free = [loop for loop in layer.sizes if loop not in stepped]
    summed = tuple(axis for axis, loop in enumerate(free) if loop not in layer.output.loops)
    grid = dict(zip(free, np.ix_(*(np.arange(layer.sizes[loop]) for loop in free)), strict=True))
    # Each tensor gets one more element along every dimension, which stands for all its padding.
    padded = {name: _pad(values, padding_of(layer)) for name, values in inputs.items()}
    outputs = np.full([extent + 1 for extent in shape_of(layer.output)], identity_of(layer))
    reduce = np.maximum if layer.reduce == "max" else np.add
    for taps in product(*(range(layer.sizes[loop]) for loop in stepped)):
        point = grid | {loop: np.full([1] * len(free), tap) for loop, tap in zip(stepped, taps, strict=True)}
        terms = [np.array(padded[x.name][_places(x, point)], ndmin=len(free)) for x in layer.inputs]
        if contracts:
            result = _contract(terms, summed)
        else:
            combined = sum(terms) if layer.body.function == "add" else math.prod(terms)
            result = reduce.reduce(combined, axis=summed, keepdims=True)
        places = _places(layer.output, point)
        outputs[places] = reduce(outputs[places], result if result.size > 1 else result.item())
    return np.asarray(outputs[tuple(slice(-1) for _ in layer.output.indices)])


def _pad(values: Values, padding: float) -> Values:
    return np.pad(values, (0, 1), constant_values=padding) if values.ndim else values


def _stepped_loops(layer: Layer, contracts: bool) -> list[str]:
    pairs = (index.loops for x in layer.operands.values() for index in x.indices if len(index.loops) > 1)
    stepped = {min(loops, key=layer.sizes.__getitem__) for loops in pairs}
    read = {loop for operand in layer.inputs for loop in operand.loops}
    stepped |= {loop for loop in layer.sizes if loop not in read and loop not in layer.output.loops}
    free = sorted(layer.sizes.keys() - stepped, key=lambda loop: (layer.sizes[loop], loop))
    while not contracts and len(free) > 1 and math.prod(layer.sizes[loop] for loop in free) > _POINTS_AT_ONCE:
        stepped.add(free.pop(0))
    return sorted(stepped)


def _places(operand: Operand, point: dict[str, NDArray[np.int64]]) -> tuple[NDArray[np.int64], ...]:
    places = []
    for index in operand.indices:
        place = np.asarray(index.offset + sum(stride * point[loop] for loop, stride in index.terms))
        places.append(np.where((place >= 0) & (place < index.extent), place, index.extent))
    return tuple(places)


def _contract(terms: list[Values], summed: tuple[int, ...]) -> Values:
    """Multiply arrays that broadcast against each other and sum over some axes, which stay with length one."""
    shape = np.broadcast_shapes(*(term.shape for term in terms))
    arguments: list[object] = []
    for term in terms:
        arguments += [term.squeeze(), [axis for axis, length in enumerate(term.shape) if length > 1]]
    kept = [axis for axis, length in enumerate(shape) if length > 1 and axis not in summed]
    result: Values = np.einsum(*arguments, kept, optimize=True)  # type: ignore[call-overload]
    return result.reshape([length if axis in kept else 1 for axis, length in enumerate(shape)])
