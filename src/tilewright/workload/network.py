"""A network: layers joined by named tensors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from tilewright.workload.layer import Layer
from tilewright.workload.view import View


class Quantization(NamedTuple):
    """How a quantized model stores a tensor."""

    bits: int
    signed: bool


class Role(StrEnum):
    WEIGHT = "weight"  # any constant
    ACTIVATION = "activation"
    CACHE = "cache"  # outlives the pass, and grows in place


@dataclass(frozen=True)
class Tensor:
    """An edge of the graph. Without a `dtype` it holds real numbers. `values` reads a constant when it is called."""

    shape: tuple[int, ...]
    role: Role = Role.ACTIVATION
    quantization: Quantization | None = None
    dtype: str = ""
    values: Callable[[], Any] | None = field(default=None, compare=False, repr=False)

    @property
    def constant(self) -> bool:
        return self.role is Role.WEIGHT


class Skipped(NamedTuple):
    """An operator that we do not know, and so cannot price."""

    name: str
    op: str
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Network:
    """Layers with distinct names, in an order in which they can run. `notes` say what the reader assumed.

    Several layers may write parts of one tensor. `inputs` and `outputs` name stored tensors; where the model's own
    are views of those, such as the past of a cache, `feeds` and `results` have them under the model's names.
    """

    name: str
    layers: tuple[Layer, ...]
    tensors: dict[str, Tensor] = field(default_factory=dict)
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    not_modelled: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()
    feeds: dict[str, View] = field(default_factory=dict)
    results: dict[str, View] = field(default_factory=dict)

    @staticmethod
    def of(layer: Layer) -> Network:
        """The network that is one layer."""
        tensors = {x.tensor: Tensor(tuple(index.extent for index in x.indices)) for x in layer.operands.values()}
        return Network(layer.name, (layer,), tensors, tuple(x.tensor for x in layer.inputs), (layer.output.tensor,))

    @cached_property
    def places(self) -> dict[str, int]:
        """Each layer's place in `layers`, by its name."""
        return {layer.name: place for place, layer in enumerate(self.layers)}

    def whole(self, tensor: str) -> View:
        return View.whole(tensor, self.tensors[tensor].shape)

    @property
    def input_views(self) -> dict[str, View]:
        return self.feeds or {name: self.whole(name) for name in self.inputs}

    @property
    def output_views(self) -> dict[str, View]:
        return self.results or {name: self.whole(name) for name in self.outputs}
