"""Choosing number formats: a float32 run of the model finds each tensor's range, and is the yardstick for errors."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product

import numpy as np

from tilewright.errors import UserError
from tilewright.tpu.arithmetic import activated, centred, combined, pooled
from tilewright.tpu.graph import (
    ChipStep,
    Elementwise,
    Encodings,
    HostStep,
    Matrix,
    Model,
    Pooling,
    Product,
    Step,
    Storage,
    View,
    Weights,
    run_on_host,
)
from tilewright.tpu.numbers import FLOAT32, Encoding, Type, Values
from tilewright.tpu.patterns import Box

Feed = Mapping[str, Values]
SAMPLED_ELEMENTS = 2**14
_BLOCK_ELEMENTS = 2**19  # a convolution's patches are gathered this many at a time
_SLAB_ELEMENTS = 2**22  # and weights become floats this many at a time
_SCALE_BITS = 9
_INT8 = np.iinfo(np.int8)


def encodings_with(real: Callable[[Storage], Encoding]) -> Encodings:
    """Each view's encoding, given those of the storages of real numbers."""

    def encoding(view: View) -> Encoding:
        dtype = view.storage.dtype
        return real(view.storage) if dtype is None else Encoding(dtype, view.scale or 1.0, view.zero)

    return encoding


_EXACT = encodings_with(lambda storage: FLOAT32)


def calibrate(model: Model, number: Type, feed: Feed, samples: Sequence[Feed]) -> tuple[Encodings, dict[Step, Values]]:
    """The encodings for the ranges in `samples`, or else in `feed`, and a sample of each step's result for `feed`.

    A model that brings all its own scales is not run.
    """
    ranges: dict[Storage, tuple[float, float]] = {}
    expected: dict[Step, Values] = {}

    def widen(step: Step, view: View, values: Values) -> None:
        if view.storage.dtype is None and number.integer:
            low, high = ranges.get(view.storage, (0.0, 0.0))
            least, most = float(values.min()), float(values.max())
            if not np.isfinite([least, most]).all():
                raise UserError(f"{step.name} meets values that are not finite, so it has no scale. Check the input.")
            ranges[view.storage] = min(low, least), max(high, most)

    def keep(step: Step, view: View, values: Values) -> None:
        if step.op:
            expected[step] = sample(values)
        if not samples:
            widen(step, view, values)

    if any(view.storage.dtype is None for step in model.steps for view in step.writes):
        for each in samples if number.integer else ():
            run_in_float(model, each, widen)
        run_in_float(model, feed, keep)
    chosen = {storage: _for_range(*bounds) for storage, bounds in ranges.items()}
    return encodings_with(lambda storage: chosen[storage] if number.integer else Encoding(number.dtype)), expected


def sample(values: Values) -> Values:
    """Evenly spaced elements. An odd spacing does not keep landing on the same channels."""
    return np.asarray(values.flat[:: values.size // SAMPLED_ELEMENTS | 1])


def relative_error(got: Values, expected: Values) -> float | None:
    """The root-mean-square error, as a share of the expected values' own."""
    finite = np.isfinite(expected)
    wanted = expected[finite].astype(np.float64)
    error = float(np.linalg.norm(got[finite].astype(np.float64) - wanted) / (np.linalg.norm(wanted) or 1.0))
    return error if np.isfinite(error) else None


def array_type(step: Product, number: Type) -> Type:
    """The type of a product's constant weights on the chip."""
    assert isinstance(step.weights, Weights)
    own = step.weights.dtype
    stays = own.kind in "iu" and (number.integer or step.source.view.storage.dtype is not None)
    return Type(own.name) if stays else number


def stored_weights(weights: Weights, kind: Type) -> Weights:
    """Real weights become signed bytes with a scale for each filter."""
    if kind.dtype == weights.dtype:
        return weights
    if not kind.integer:
        return Weights(lambda: centred(weights.values, weights.zeros).astype(kind.dtype), kind.dtype, weights.scales)
    largest = np.abs(weights.values).max(axis=1, keepdims=True)
    if not np.isfinite(largest).all():
        raise UserError("The model has weights that are not finite, so they have no scale. Export it again.")
    scales = np.where(largest > np.finfo(np.float32).tiny * _INT8.max, largest / _INT8.max, 1).astype(np.float32)
    return Weights(lambda: np.rint(weights.values / scales).astype(np.int8), kind.dtype, scales)


def _for_range(low: float, high: float) -> Encoding:
    """The range holds 0, which then has an exact code, as padding needs.

    The scale is rounded up to a few bits, so that it does not hang on the order in which BLAS summed.
    """
    fraction, exponent = math.frexp((high - low) / (_INT8.max - _INT8.min))
    scale = float(np.float32(math.ldexp(math.ceil(fraction * 2**_SCALE_BITS), exponent - _SCALE_BITS))) or 1.0
    return Encoding(Type.INT8.dtype, scale, int(np.clip(_INT8.min - round(low / scale), _INT8.min, _INT8.max)))


def run_in_float(model: Model, feed: Feed, seen: Callable[[Step, View, Values], None]) -> None:
    """Run every step with float32 for real numbers, and show `seen` each one's results, its first last."""
    held = {view.storage: np.ascontiguousarray(feed[name]).reshape(-1) for name, view in model.inputs.items()}
    uses = Counter(view.storage for step in model.steps for view in (*step.reads, *step.writes))

    def elements(storage: Storage) -> Values:
        if storage not in held:
            held[storage] = (
                np.zeros(storage.size, storage.dtype or np.float32) if storage.constant is None else storage.constant
            )
        return held[storage]

    for step in model.steps:
        if isinstance(step, HostStep):
            run_on_host(step, _EXACT, elements)
        else:
            results = activated(_compute(step, elements), step.scale, step.function, step.low, step.high)
            step.output.within(elements(step.output.storage))[...] = _EXACT(step.output).encode(results)
        for view in reversed(step.writes):
            seen(step, view, _EXACT(view).decode(view.within(elements(view.storage))))
        _release(held, uses, (*step.reads, *step.writes))


def _release(held: dict[Storage, Values], uses: Counter[Storage], views: Iterable[View]) -> None:
    for view in views:
        uses[view.storage] -= 1
        if not uses[view.storage]:
            del held[view.storage]


def _compute(step: ChipStep, elements: Callable[[Storage], Values]) -> Values:
    def real(matrix: Matrix, box: Box | None = None) -> Values:
        encoding = _EXACT(matrix.view)
        if matrix.zero:
            encoding = encoding._replace(zero=matrix.zero.within(elements(matrix.zero.storage)).item())
        stored = matrix.within(elements(matrix.view.storage), encoding.zero, box)
        return encoding.decode(stored).astype(np.float32, copy=False)

    if isinstance(step, Product):
        return _multiply(step, real)
    if isinstance(step, Pooling):
        return pooled(step.reduction, real(step.source), step.source.pattern, step.source.pattern.whole)
    assert isinstance(step, Elementwise)
    return combined(step.operator, real(step.source), real(step.second)) if step.second else real(step.source)


def _multiply(step: Product, real: Callable[[Matrix, Box | None], Values]) -> Values:
    groups, rows, depth, filters = (step.sizes[loop] for loop in "GMCK")
    zeros: Values | int
    if isinstance(step.weights, Matrix):
        stored, zeros, scales = real(step.weights, None).reshape(groups, depth, filters), 0, np.ones(1, np.float32)
    else:
        stored, zeros, scales = step.weights.values, step.weights.zeros, np.ravel(step.weights.scales)
    sums = np.zeros((rows, groups, filters), np.float32)
    slab = min(depth, max(1, _SLAB_ELEMENTS // (groups * filters)))
    chunk = max(1, _BLOCK_ELEMENTS // slab)
    for top in range(0, depth, slab):
        weights = centred(stored[:, top : top + slab], zeros)
        for group, first in product(range(groups), range(0, rows, chunk)):
            box = Box(group * rows + first, min(chunk, rows - first), top, weights.shape[1])
            sums[first : first + chunk, group] += real(step.source, box) @ weights[group]
    results = sums.reshape(rows, -1)
    results *= np.asarray(scales * step.gains, np.float32)
    results += np.asarray(step.biases, np.float32)
    return results
