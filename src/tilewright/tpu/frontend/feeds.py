"""The values that a model runs on: the user's, checked against what it takes, or seeded random ones."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tilewright.errors import UserError
from tilewright.tpu.frontend.arrays import UNNAMED
from tilewright.tpu.graph import Matrix, Model, Product, Storage, View
from tilewright.tpu.numbers import Values, ceil_div
from tilewright.tpu.quantize import Feed


def by_name(given: Feed, inputs: Sequence[str], others: Sequence[str] = ()) -> dict[str, Values]:
    """An array without a name is the only input. Named ones must cover all `inputs`, and may add `others`."""
    if UNNAMED in given:
        if len(inputs) != 1:
            raise UserError(
                f"The workload has {len(inputs)} inputs ({', '.join(inputs)}) and got one array. "
                "Give an .npz file with an array under each name."
            )
        return {inputs[0]: given[UNNAMED]}
    if unknown := [name for name in given if name not in (*inputs, *others)]:
        raise UserError(f"The workload has no input {unknown[0]}. Name the arrays {', '.join(inputs)}.")
    if missing := [name for name in inputs if name not in given]:
        raise UserError(f"The input {missing[0]} is missing. Give an array for each of {', '.join(inputs)}.")
    return dict(given)


def check_shape(name: str, values: Values, wanted: Sequence[int | str]) -> None:
    """A dimension that has a name may have any size."""
    pairs = zip(values.shape, wanted, strict=False)
    if values.ndim != len(wanted) or any(size != x if isinstance(x, int) else not size for size, x in pairs):
        raise UserError(
            f"The input {name} must have the shape [{', '.join(map(str, wanted))}], and the array has "
            f"{list(values.shape)}. Reshape it, or give another."
        )


def check_type(name: str, values: Values, allowed: Sequence[object]) -> None:
    if values.dtype not in allowed:
        raise UserError(
            f"The input {name} must be {' or '.join(map(str, allowed))}, and the array is {values.dtype}. "
            f'Convert it with .astype("{allowed[0]}").'
        )
    if values.dtype.kind == "f" and np.isnan(values).any():
        raise UserError(f"The input {name} holds NaN, which the chip has no code for. Replace it.")


def feed_for(model: Model, given: Feed, seed: int) -> Feed:
    random = np.random.default_rng([seed, 0])
    for name, view in model.inputs.items():
        if name in given:
            check_shape(name, given[name], view.shape)
            check_type(name, given[name], [view.storage.dtype])
    depths = _depths_as_weights(model)
    return {
        name: given[name] if name in given else _random(view, random, depths.get(view.storage))
        for name, view in model.inputs.items()
    }


def _depths_as_weights(model: Model) -> dict[Storage, int]:
    """The length of the sums that a tensor is the weights of, directly or through steps that read nothing else."""
    depths: dict[Storage, int] = {}
    for step in reversed(model.steps):
        if isinstance(step, Product):
            if isinstance(step.weights, Matrix):
                depths[step.weights.view.storage] = step.sizes["C"]
        elif len(reads := list(step.reads)) == 1 and step.writes[0].storage in depths:
            depths[reads[0].storage] = depths[step.writes[0].storage]
    return depths


def _random(view: View, random: np.random.Generator, depth: int | None) -> Values:
    """Wide integers are 0 or 1, which is valid as an index and as a mask.

    Weights, which a model exported without them takes as inputs, keep the size of the values that they multiply.
    """
    dtype = np.dtype(view.storage.dtype)
    if dtype.kind in "iu" and dtype.itemsize == 1:
        return random.integers(0, 256, view.shape, np.uint8).view(dtype)
    if dtype.kind in "iub":
        return random.integers(0, 2, view.shape).astype(dtype)
    values = random.random(view.shape, np.float32)
    values *= 2
    values -= 1
    values *= math.sqrt(3 / depth) if depth else 1
    return np.asarray(values, dtype)


def samples_for(model: Model, given: Mapping[str, Values]) -> Iterator[Feed]:
    """Samples stacked along a new first axis, or along the batch. The last batch is filled up from the first."""
    stacks = {}
    for name, values in by_name(given, list(model.inputs)).items():
        view = model.inputs[name]
        check_type(name, values, [view.storage.dtype])
        check_shape(name, values, ["samples", *view.shape[values.ndim == len(view.shape) :]])
        stacks[name] = np.resize(values, (ceil_div(values.size, view.size), *view.shape))
    if len(counts := {len(stack) for stack in stacks.values()}) > 1:
        raise UserError(f"The inputs have {min(counts)} to {max(counts)} samples. Give each the same number.")
    return (dict(zip(stacks, sample, strict=True)) for sample in zip(*stacks.values(), strict=True))
