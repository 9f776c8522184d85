"""Finding, in Inductor's graph, the element-wise steps after a product that a kernel can do on its way out."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch._inductor.decomposition import select_decomp_table
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx.experimental.proxy_tensor import make_fx

Node = Any
aten = torch.ops.aten
RESHAPES = (aten.view.default, aten.reshape.default, aten._unsafe_view.default)
_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "relu": torch.relu,
    "gelu": torch.nn.functional.gelu,
    "gelu_tanh": partial(torch.nn.functional.gelu, approximate="tanh"),
}


class Epilogue(NamedTuple):
    """`steps` turn a product into `last`, which may be a reshaped view of it."""

    last: Node
    steps: tuple[str, ...] = ()
    bias: Node | None = None
    residual: Node | None = None


def value(node: Node) -> Any:
    """The tensor without data that stands for a node's result."""
    return node.meta.get("val") if isinstance(node, torch.fx.Node) else None


def is_static(node: Node) -> bool:
    tensor = value(node)
    return isinstance(tensor, torch.Tensor) and all(isinstance(x, int) for x in (*tensor.shape, *tensor.stride()))


def longest_epilogue(start: Epilogue, channels: int | None) -> Epilogue:
    """Follow a product's result while nothing else reads it. A bias lies along `channels`, counted from the end."""
    best = current = start
    width = value(start.last).shape[channels or -1]
    while following := _activation(current) or _addition(current, channels, width) or _reshape(current, channels):
        current = following
        best = current if current.steps != best.steps else best
    return best


def _only_user(node: Node) -> Node | None:
    user = next(iter(node.users)) if len(node.users) == 1 else None
    return user if is_static(user) else None


def _reshape(epilogue: Epilogue, channels: int | None) -> Epilogue | None:
    """A reshape keeps the order of the elements, and dropout leaves a plain copy when it is off."""
    user = _only_user(epilogue.last)
    if user and (
        (user.target is aten.clone.default and not user.kwargs) or (user.target in RESHAPES and channels in (-1, None))
    ):
        return epilogue._replace(last=user)
    return None


def _addition(epilogue: Epilogue, channels: int | None, width: int) -> Epilogue | None:
    user = _only_user(epilogue.last)
    if not user or user.target is not aten.add.Tensor or user.kwargs:
        return None
    other = user.args[user.args[0] is epilogue.last]
    if other is epilogue.last or not is_static(other):
        return None
    sums, added = value(epilogue.last), value(other)
    if (added.dtype, added.device, value(user).shape) != (sums.dtype, sums.device, sums.shape):
        return None
    along = channels and min(added.dim(), sums.dim()) >= -channels and added.shape[channels] == sums.shape[channels]
    if along and added.numel() == added.shape[channels] == width and not epilogue.bias:
        return epilogue._replace(last=user, steps=(*epilogue.steps, "bias"), bias=other)
    if added.shape == sums.shape and not epilogue.residual:
        return epilogue._replace(last=user, steps=(*epilogue.steps, "residual"), residual=other)
    return None


def _activation(epilogue: Epilogue) -> Epilogue | None:
    dtype = value(epilogue.last).dtype
    for name in _ACTIVATIONS if dtype.is_floating_point else ["relu"]:
        if name not in epilogue.steps and (last := _end_of(_decomposed(name, dtype), epilogue.last)):
            return epilogue._replace(last=last, steps=(*epilogue.steps, name))
    return None


@cache
def _decomposed(activation: str, dtype: Any) -> list[Node]:
    """The nodes into which this version of Inductor breaks an activation."""
    with unset_fake_temporarily():
        traced = make_fx(lambda x: _ACTIVATIONS[activation](x), select_decomp_table())(torch.zeros(2, dtype=dtype))
    return list(traced.graph.nodes)


def _end_of(pattern: list[Node], start: Node) -> Node | None:
    """The last of the nodes that do to `start` what the pattern does to its input, if no other node reads theirs."""
    source, *body, _ = pattern
    found = {source: start}
    for wanted in body:
        arguments = torch.fx.map_arg((wanted.args, wanted.kwargs), found.__getitem__)
        users = found[wanted.all_input_nodes[0]].users
        found[wanted] = next((x for x in users if x.target is wanted.target and (x.args, x.kwargs) == arguments), None)
        if found[wanted] is None:
            return None
    *inner, last = found.values()
    return last if all(user in found.values() for node in inner for user in node.users) else None
