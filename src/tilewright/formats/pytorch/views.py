"""The operators that only change how a tensor is addressed."""

import math

import torch

from tilewright.formats.pytorch.reading import Reading, Rule, called
from tilewright.workload import Digit, View, vectors
from tilewright.workload.graph import require
from tilewright.workload.steps import fitted
from tilewright.workload.view import merged

_ALIASES = (
    *("alias", "clone", "contiguous", "detach", "lift_fresh_copy", "to", "_to_copy", "type_as", "dropout"),
    *("feature_dropout", "alpha_dropout", "native_dropout"),
)
_RESHAPES = ("view", "_unsafe_view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "view_as", "reshape_as")
FREE = {*_ALIASES, *_RESHAPES}


def _alias(r: Reading) -> None:
    """Real numbers have no type of their own in the graph, and bytes and sums of bytes are read as they are."""
    own, new = (r.graph.tensors[name].dtype for name in (r.inputs[0], r.results[0]))
    require(
        r.has_one_result and (own == new or (not new and (own.endswith("int8") or r.source.tensor in r.graph.sums)))
    )
    r.alias(r.source)


def _reshape(r: Reading) -> None:
    require(math.prod(r.source.shape) == math.prod(r.output.shape))
    require(r.graph.tensors[r.inputs[0]].dtype == r.graph.tensors[r.results[0]].dtype)
    r.alias(r.graph.reshaped(r.source, r.output.shape))


def strided(r: Reading) -> None:
    """Whatever PyTorch calls a view: it says itself which strides that gives a tensor in row-major order."""
    require(r.op not in ("as_strided", "view_as_real", "view_as_complex", "real", "imag", "conj"))
    made = called(r.node, lambda x: torch.empty(x.meta["val"].shape, device="meta"), "meta")
    source = r.source
    for name, tensor in zip(r.results, made if isinstance(made, tuple | list) else [made], strict=True):
        dims = tuple(merged([Digit(*digit)]) for digit in zip(tensor.shape, tensor.stride(), strict=True))
        if tensor.numel():
            view = View("", dims, tensor.storage_offset())
            source = source if view.within(source) else r.graph.copied(source)
            r.graph.alias(name, fitted(view.within(source)))


def _pixel_shuffle(r: Reading) -> None:
    *outer, height, width = r.source.shape
    size = r.given["upscale_factor"]
    parts = (math.prod(outer) // size**2, size, size, height, width)
    r.alias(vectors.rearranged(r.graph, r.source, parts, (0, 3, 1, 4, 2), r.output.shape))


def _pixel_unshuffle(r: Reading) -> None:
    *outer, height, width = r.source.shape
    size = r.given["downscale_factor"]
    parts = (math.prod(outer), height // size, size, width // size, size)
    r.alias(vectors.rearranged(r.graph, r.source, parts, (0, 2, 4, 1, 3), r.output.shape))


def _channel_shuffle(r: Reading) -> None:
    (batch, channels, *rest), groups = r.source.shape, r.given["groups"]
    parts = (batch, groups, channels // groups, math.prod(rest))
    r.alias(vectors.rearranged(r.graph, r.source, parts, (0, 2, 1, 3), r.output.shape))


def _repeat(r: Reading) -> None:
    require(len(r.inputs) == 1 and "self" in r.given and r.given.get("dim", 0) is not None)
    source = r.source._replace(dims=((),) * (len(r.output.dims) - len(r.source.dims)) + r.source.dims)
    counts = [whole // part for whole, part in zip(r.output.shape, source.shape, strict=True)]
    r.alias(vectors.repeated(source, counts, each=r.op == "repeat_interleave"))


VIEWS: dict[str, Rule] = {
    **dict.fromkeys(_ALIASES, _alias),
    **dict.fromkeys(_RESHAPES, _reshape),
    **dict.fromkeys(("repeat", "tile", "repeat_interleave"), _repeat),
    "pixel_shuffle": _pixel_shuffle,
    "pixel_unshuffle": _pixel_unshuffle,
    "channel_shuffle": _channel_shuffle,
}
