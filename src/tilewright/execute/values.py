"""The values that a layer runs on, and what its units make of them."""

import math
import zlib

import numpy as np
from numpy.typing import NDArray

from tilewright.execute import state
from tilewright.mapping.packing import GROUP_IN, GROUP_OUT
from tilewright.mapping.work import PASS
from tilewright.workload import Index, Layer, Operand, View
from tilewright.workload.body import substituted
from tilewright.workload.pruning import grouped_loop
from tilewright.workload.values import Reader, Values, evaluate, places

_LARGEST = 999  # products of whole numbers up to this sum exactly in a float64, in any order
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread evenly


def combining(layer: Layer) -> int:
    """What a unit does at a point. Any body but the simplest is left to NumPy, which fills a table of terms."""
    function, arguments = layer.body
    if function in ("copy", "unknown", "opaque") and arguments[0] == "I":
        return state.COPY
    padding_is_neutral = not layer.windows(layer.windowed) or (function != "add" and layer.reduce == "sum")
    if function in ("mac", "mul", "add") and arguments in (("W", "I"), ("I", "W")) and padding_is_neutral:
        return state.ADD if function == "add" else state.MULTIPLY
    return state.TABLE


def identity_of(layer: Layer) -> float:
    return -math.inf if layer.reduce == "max" else 0.0


def padding_of(layer: Layer) -> float:
    """Padding reads as zero, except that it never wins a max pooling."""
    return identity_of(layer) if combining(layer) == state.COPY else 0.0


def random_inputs(layer: Layer, seed: int) -> dict[str, Values]:
    """Whole numbers with no zeros but those of a density, so that every other point leaves its mark on a sum.

    Those zeros are negative, which tells them from padding. Other bodies get numbers near 1, which all functions take.
    """
    rng = np.random.default_rng(seed)
    drawn = {x.name: rng.integers(-_LARGEST, _LARGEST, x.extents, np.int16) for x in layer.inputs}
    inputs = {name: np.asarray(values + (values >= 0), np.float64) for name, values in drawn.items()}
    if combining(layer) == state.TABLE:
        inputs = {name: np.asarray(np.abs(values) / _LARGEST + 0.5) for name, values in inputs.items()}
    for name in (name for name in inputs if layer.sparsity.of(name).sparse):
        inputs[name][~_nonzeros(layer, layer.operands[name], rng)] = -0.0
    return inputs


def _nonzeros(layer: Layer, operand: Operand, rng: np.random.Generator) -> NDArray[np.bool_]:
    density, shape = layer.sparsity.of(operand.name), operand.extents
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


def random_parameters(seed: int) -> Reader:
    """Between 0.5 and 1.5, so that they can be variances or scales. Each depends on its tensor and address alone."""

    def read(view: View) -> Values:
        start = zlib.crc32(view.tensor.encode(), seed % 2**32) / 2**32
        return np.broadcast_to(0.5 + (start + places(view) * _GOLDEN) % 1, view.shape)

    return read


def as_placed(inputs: dict[str, Values], layer: Layer, placed: Layer) -> dict[str, Values]:
    """The inputs with packed groups along a diagonal, and with a copy of the rows for each pass over them."""
    if GROUP_IN not in placed.sizes or GROUP_IN in layer.sizes:
        return {x.name: np.broadcast_to(inputs[x.name], x.extents) for x in placed.inputs}
    weights = placed.operands["W"]
    grid = dict(zip((index.loops for index in weights.indices), np.indices(weights.extents, sparse=True), strict=True))
    column = inputs["W"].reshape([1 if index.loops == (GROUP_IN,) else index.extent for index in weights.indices])
    diagonal = np.where(grid[GROUP_IN,] == grid[GROUP_OUT,], column, -0.0)
    return {"W": diagonal, "I": inputs["I"].reshape(placed.operands["I"].extents)}


def terms_of(layer: Layer, arrived: dict[str, Values], parameter: Reader) -> Values:
    """What each point adds to its output, given the inputs that reached its unit. Both have an axis for each loop."""
    grid = dict(zip(layer.sizes, np.indices(tuple(layer.sizes.values()), sparse=True), strict=True))
    names = dict(arrived)

    def along(index: Index) -> Values:
        return np.asarray(index.offset + sum(stride * grid[loop] for loop, stride in index.terms))

    def by_point(leaf: View | str) -> str:
        if isinstance(leaf, View):
            whole = np.broadcast_to(evaluate(leaf, {}, parameter), layer.output.extents)
            names[str(leaf)] = whole[tuple(along(x).clip(0, x.extent - 1) for x in layer.output.indices)]
        return str(leaf)

    row = list(layer.sizes).index(layer.row) if layer.row else None
    terms = np.array(
        np.broadcast_to(evaluate(substituted(layer.body, by_point), names, parameter, row), names["I"].shape)
    )
    if layer.row and layer.sizes[PASS] > 1:
        # Only the last pass has a result. The earlier ones must have seen the same row.
        terms[:-1] = np.where(terms[:-1] == terms[-1], identity_of(layer), np.nan)
    for index in () if layer.windowed == "O" else layer.windows(layer.windowed):
        np.copyto(terms, identity_of(layer), where=(along(index) < 0) | (along(index) >= index.extent))
    return terms


def are_close(got: Values, expected: Values) -> bool:
    """As close as sums in another order come."""
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return bool(np.allclose(got, expected, rtol=0, atol=1e-10 * largest, equal_nan=True))
