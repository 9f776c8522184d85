"""Models from `transformers`, whose caches torch.export cannot take or return."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import torch

INNER = "inner"
_PARTS = ("keys", "values")
_NESTED = ("self_attention_cache", "cross_attention_cache")  # those of an encoder with a decoder


def takes_caches(module: Any) -> bool:
    return any(kind.__module__.startswith("transformers.") for kind in type(module).__mro__)


def with_plain_tensors(module: Any, given: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A module that takes and returns only tensors, and its keyword arguments."""
    tensors = {name: getattr(owner, part) for name, owner, part in _slots(given)}
    tensors |= {name: value for name, value in given.items() if isinstance(value, torch.Tensor)}

    def forward(self: Any, **inputs: Any) -> list[Any]:
        arguments = {name: inputs.get(name, _copied(value)) for name, value in given.items()}
        for name, owner, part in list(_slots(arguments)):
            setattr(owner, part, inputs[name])
        return list(_tensors(getattr(self, INNER)(**arguments)))

    plain = type(type(module).__name__, (torch.nn.Module,), {"forward": forward})()
    setattr(plain, INNER, module)
    return plain, tensors


def _slots(values: Mapping[str, Any]) -> Iterator[tuple[str, Any, str]]:
    """Each tensor in the caches among some values: a name for it, its owner and its attribute."""
    for name, cache in values.items():
        yield from _slots({f"{name}_{x}": getattr(cache, x) for x in _NESTED if hasattr(cache, x)})
        for number, layer in enumerate(getattr(cache, "layers", ())):
            held = (part for part in _PARTS if isinstance(getattr(layer, part, None), torch.Tensor))
            yield from ((f"{name}_{number}_{part}", layer, part) for part in held)


def _copied(cache: Any) -> Any:
    """A pass appends to its cache, and the caller's must stay as it is."""
    nested = [name for name in _NESTED if hasattr(cache, name)]
    if not nested and not hasattr(cache, "layers"):
        return cache
    own = copy.copy(cache)
    vars(own).update((name, copy.copy(x)) for name, x in vars(cache).items() if isinstance(x, dict))
    vars(own).update((name, _copied(getattr(cache, name))) for name in nested)
    if not nested:
        own.layers = list(map(copy.copy, cache.layers))
    return own


def _tensors(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | tuple | list):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(part)
    else:
        yield from (getattr(owner, part) for _, owner, part in _slots({"": value}))
