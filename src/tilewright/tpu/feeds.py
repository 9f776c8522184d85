"""The values that a network runs on: the user's, checked against what it takes, or seeded random ones."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.errors import UserError, located
from tilewright.formats.listed import network_of_layers
from tilewright.formats.workloads import Workload, is_onnx, load_network
from tilewright.tpu.arrays import UNNAMED
from tilewright.tpu.numbers import Values, ceil_div
from tilewright.tpu.runnable import BYTES, runnable
from tilewright.workload import Network, Tensor, View
from tilewright.workload.body import steps_of

Feed = Mapping[str, Values]
_RANDOM_WEIGHTS = "The workload has no values of its own, so its weights are seeded random ones."


@dataclass(frozen=True)
class Loaded:
    """`types` are those of the model's inputs and outputs. `reference` runs the model itself, outside our graph."""

    network: Network
    given: Feed
    seed: int
    types: Mapping[str, np.dtype[Any]]
    stacked: Feed | None = None
    reference: Callable[[Feed], Sequence[Values]] | None = None

    @property
    def has_weights(self) -> bool:
        return self.reference is not None

    @cached_property
    def feed(self) -> Feed:
        random, deviations = np.random.default_rng([self.seed, 0]), _deviations(self.network)
        return {
            name: self.given[name]
            if name in self.given
            else _drawn(view.shape, self.types[name], random, deviations.get(name))
            for name, view in self.network.input_views.items()
        }

    @property
    def samples(self) -> list[Feed]:
        """Those for calibration, with the feed for what they leave out."""
        stacks = self.stacked or {}
        return [{**self.feed, **dict(zip(stacks, each, strict=True))} for each in zip(*stacks.values(), strict=True)]


def load(workload: Workload, sizes: dict[str, int], given: Feed | None, calibrate: Feed | None, seed: int) -> Loaded:
    is_file = isinstance(workload, str | os.PathLike)
    if is_onnx(Path(workload)) if is_file else type(workload).__name__ == "ModelProto":
        with located(workload if is_file else "The model"):
            loaded = _from_onnx(workload, Path(workload) if is_file else None, sizes, given, seed)
        needed = list(loaded.network.input_views)
    else:
        network = load_network(workload, sizes, exact=True)
        network = network if network.tensors else network_of_layers(network.name, network.layers)
        loaded, needed = _from_shapes(network, given, seed)
    network = runnable(loaded.network)
    return replace(
        loaded,
        network=network if loaded.has_weights else _with_random_weights(network, seed),
        stacked=None if calibrate is None else _stacked(loaded, by_name(calibrate, needed)),
    )


def _from_onnx(workload: Any, path: Path | None, sizes: dict[str, int], given: Feed | None, seed: int) -> Loaded:
    """An input's shape binds the dimensions that the model leaves open. A model without its weights runs on random
    ones, unless a real input shows that real results are expected."""
    from tilewright.formats.onnx import file, reader, runtime, symbols

    model = file.read_structure(path) if path else workload
    dimensions = symbols.input_dimensions(model)
    named = {} if given is None else by_name(given, list(dimensions))
    for name, values in named.items():
        check_shape(name, values, dimensions[name])
        pairs = zip(dimensions[name], values.shape, strict=True)
        sizes = {symbol: size for symbol, size in pairs if isinstance(symbol, str) and "+" not in symbol} | sizes
    network, types = reader.read_exactly(model, sizes, path)
    for name, values in named.items():
        check_shape(name, values, network.input_views[name].shape)
        check_type(name, values, [types[name]])
    is_bare = path is not None and given is None and file.lacks_weights(model, path)
    if is_bare:
        return Loaded(replace(network, notes=(*network.notes, _RANDOM_WEIGHTS)), named, seed, types)
    return Loaded(network, named, seed, types, reference=partial(runtime.run_model, model, path))


def _from_shapes(network: Network, given: Feed | None, seed: int) -> tuple[Loaded, list[str]]:
    """Also the inputs that must be given, if any are; weights may be. A lone product of bytes keeps its exact sums."""
    tensors, views = dict(network.tensors), network.input_views
    weights = {x.operands["W"].tensor for x in network.layers if x.is_product}
    needed = [name for name in views if name not in weights] or list(views)
    constants = [name for name, tensor in tensors.items() if tensor.constant]
    named = {} if given is None else by_name(given, needed, [*views, *constants])
    for name, values in named.items():
        tensor = tensors[views[name].tensor if name in views else name]
        check_shape(name, values, views[name].shape if name in views else tensor.shape)
        check_type(name, values, [np.dtype(tensor.dtype)] if tensor.dtype else list(map(np.dtype, ("float32", *BYTES))))
        if name in tensors:
            dtype = values.dtype.name if values.dtype.name in BYTES else tensor.dtype
            tensors[name] = replace(
                tensor, dtype=dtype, values=partial(np.asarray, values) if tensor.constant else None
            )
    first, *others = network.layers
    if (
        not others
        and first.is_product
        and not first.epilogue
        and all(tensors[x.tensor].dtype in BYTES for x in first.inputs)
    ):
        tensors[first.output.tensor] = replace(tensors[first.output.tensor], dtype="int32")
    ends = views | network.output_views
    types = {name: np.dtype(tensors[view.tensor].dtype or np.float32) for name, view in ends.items()}
    return Loaded(replace(network, tensors=tensors), named, seed, types), needed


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


def _stacked(loaded: Loaded, given: Feed) -> Feed:
    """Samples stacked along a new first axis, or along the batch. The last batch is filled up from the first."""
    stacks = {}
    for name, values in given.items():
        shape = loaded.network.input_views[name].shape
        check_type(name, values, [loaded.types[name]])
        check_shape(name, values, ["samples", *shape[values.ndim == len(shape) :]])
        stacks[name] = np.resize(values, (ceil_div(values.size, math.prod(shape) or 1), *shape))
    if len(counts := {len(stack) for stack in stacks.values()}) > 1 or 0 in counts:
        raise UserError(f"The inputs have {min(counts)} to {max(counts)} samples. Give each the same number, from 1.")
    return stacks


def _deviations(network: Network) -> dict[str, float]:
    """How far a tensor's random values should spread for a layer to keep the size of its own: 0 for a gain near 1."""
    found: dict[str, float] = {}
    for layer in reversed(network.layers):
        for step in steps_of([layer.body, *(statement.value for statement in layer.epilogue)]):
            views = (x for x in step.arguments if isinstance(x, View))
            found.update((x.tensor, 0.1 if step.function in ("add", "sub") else 0.0) for x in views if not layer.opaque)
        if layer.is_product:
            found[layer.operands["W"].tensor] = math.sqrt(layer.elements("O") / layer.iterations)
        elif len(layer.inputs) == 1 and layer.output.tensor in found:
            found[layer.inputs[0].tensor] = found[layer.output.tensor]
    return found


def _drawn(
    shape: tuple[int, ...], dtype: np.dtype[Any], random: np.random.Generator, deviation: float | None
) -> Values:
    """Wide integers are 0 or 1, which is valid as an index and as a mask."""
    if dtype.name in BYTES:
        return random.integers(0, 256, shape, np.uint8).view(dtype)
    if dtype.kind in "iub":
        return random.integers(0, 2, shape).astype(dtype)
    values = np.asarray(random.random(shape, np.float32))
    values -= 0.5
    values *= 2 if deviation is None else math.sqrt(12) * (deviation or 0.1)
    values += deviation == 0
    return np.asarray(values, dtype)


def _with_random_weights(network: Network, seed: int) -> Network:
    deviations, tensors = _deviations(network), dict(network.tensors)
    constants = {name: tensor for name, tensor in tensors.items() if tensor.constant}
    for number, (name, tensor) in enumerate(constants.items()):
        tensors[name] = replace(tensor, values=partial(_own_or_drawn, tensor, [seed, 1, number], deviations.get(name)))
    notes = [_RANDOM_WEIGHTS] * any(not tensor.values for tensor in constants.values())
    return replace(network, tensors=tensors, notes=tuple(dict.fromkeys((*network.notes, *notes))))


def _own_or_drawn(tensor: Tensor, seed: list[int], deviation: float | None) -> Values:
    with suppress(UserError):  # it follows from weights that are missing
        if tensor.values:
            return np.asarray(tensor.values())
    return _drawn(tensor.shape, np.dtype(tensor.dtype or np.float32), np.random.default_rng(seed), deviation)
