"""The values that a network runs on: the user's, checked against what it takes, or seeded random ones."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from tilewright.errors import UserError
from tilewright.formats.workloads import Workload, load_network
from tilewright.tpu.arrays import UNNAMED
from tilewright.tpu.numbers import Values
from tilewright.workload import Network, Role, Tensor

Feed = Mapping[str, Values]


@dataclass(frozen=True)
class Loaded:
    network: Network
    given: Feed
    seed: int
    has_weights: bool = False

    @cached_property
    def feed(self) -> Feed:
        views = self.network.input_views
        return {name: _random(views[name].shape, self.seed, n) for n, name in enumerate(views)} | dict(self.given)


def load(workload: Workload, sizes: dict[str, int], given: Feed | None, calibrate: Feed | None, seed: int) -> Loaded:
    network = load_network(workload, sizes)
    named = {} if given is None else by_name(given, list(network.input_views))
    tensors = dict(network.tensors)
    for view in (view for layer in network.layers for view in layer.parameters):
        tensors.setdefault(view.tensor, Tensor((view.elements,), Role.WEIGHT))
    for number, (name, tensor) in enumerate(list(tensors.items())):
        if name in named:
            tensors[name] = replace(tensor, dtype=named[name].dtype.name)
        elif tensor.constant and not tensor.values:
            tensors[name] = replace(tensor, values=partial(_random, tensor.shape, seed, number))
    if named and all(values.dtype.kind in "iu" for values in named.values()):
        tensors |= {name: replace(tensors[name], dtype="int32") for name in network.outputs}
    return Loaded(replace(network, tensors=tensors), named, seed)


def _random(shape: tuple[int, ...], seed: int, number: int) -> Values:
    return np.random.default_rng([seed, number]).standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[1:]))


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
