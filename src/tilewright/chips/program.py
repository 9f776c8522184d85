"""A network as a list of calls of a few distinct kernels, so that a repeated block is studied once."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from tilewright.hardware import Schedule
from tilewright.plan.uses import Uses
from tilewright.workload import Layer, Role, View
from tilewright.workload.stamps import stamped

Names = tuple[str, ...]


class Stored(NamedTuple):
    """A tensor on one chip. A `transient` one, such as attention's scores, can be fused away."""

    elements: int
    width: float
    role: Role
    transient: bool = False

    @property
    def bits(self) -> int:
        return int(self.elements * self.width)


@dataclass(frozen=True, eq=False)
class Kernel:
    """A layer that stands for all those like it. `tensors` are in the order of its `names`."""

    layer: Layer
    tensors: tuple[Stored, ...]
    known: dict[Hashable, Any] = field(default_factory=dict)  # what has been worked out about it

    @cached_property
    def names(self) -> Names:
        return names_of(self.layer)

    @cached_property
    def written(self) -> frozenset[int]:
        return frozenset(self.names.index(view.tensor) for view in self.layer.writes)


class Call(NamedTuple):
    """A kernel on the tensors with these `names`. It stands for the network's `layer`, or is a collective."""

    kernel: Kernel
    names: Names
    layer: Layer | None = None

    def built(self) -> Layer:
        sample = self.kernel.layer
        tensors = dict(zip(self.kernel.names, self.names, strict=True))
        statements = {x.name: y.name for x, y in zip(sample.epilogue, (self.layer or sample).epilogue, strict=True)}
        name = self.layer.name if self.layer else self.names[-1]
        return stamped(sample, name, tensors.__getitem__, statements.__getitem__)


def names_of(layer: Layer) -> Names:
    return tuple(dict.fromkeys(view.tensor for view in (*layer.reads, *layer.writes)))


def program_of(uses: Uses, schedule: Schedule) -> list[Call]:
    transient = set(_scores(uses)) if schedule is Schedule.FUSED else set()
    kernels: dict[Hashable, Kernel] = {}
    calls = []
    for place, layer in enumerate(uses.layers):
        names, views = names_of(layer), (*layer.reads, *layer.writes)
        tensors = tuple(
            Stored(uses.elements[x], uses.widths[x] + uses.scale_bits[x], _role(uses, x), x in transient) for x in names
        )
        shapes = tuple(View(str(names.index(x.tensor)), x.dims, x.offset) for x in views)
        key = uses.kinds[place], layer.op, tensors, shapes, layer.mask, tuple(x.op for x in layer.epilogue)
        kernel = kernels.get(key) or kernels.setdefault(key, Kernel(layer, tensors))
        calls.append(Call(kernel, names, layer))
    return calls


def lifetimes(calls: Sequence[Call]) -> dict[str, tuple[int, int, Stored]]:
    """Each tensor's first and last call."""
    lives: dict[str, tuple[int, int, Stored]] = {}
    for place, call in enumerate(calls):
        for name, stored in zip(call.names, call.kernel.tensors, strict=True):
            lives[name] = (lives[name][0] if name in lives else place), place, stored
    return lives


def _role(uses: Uses, tensor: str) -> Role:
    known = uses.network.tensors.get(tensor)
    return known.role if known else Role.ACTIVATION if uses.writers[tensor] else Role.WEIGHT


def _scores(uses: Uses) -> Iterator[str]:
    for place, layer in enumerate(uses.layers[1:-1], start=1):
        if layer.logits is not None:
            tensors = layer.operands["I"].tensor, layer.output.tensor
            between = uses.writers[tensors[0]] == [place - 1] and uses.readers[tensors[1]] == [place + 1]
            if between and all(map(uses.homes, tensors)):
                yield from tensors
