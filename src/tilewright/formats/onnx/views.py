"""The operators that only change how a tensor is addressed."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tilewright.errors import UserError
from tilewright.formats.onnx import kinds
from tilewright.formats.onnx.reading import Reading
from tilewright.workload import vectors
from tilewright.workload.graph import require


def _cast(r: Reading) -> None:
    """Real numbers have no type of their own in the graph, and bytes and sums of bytes are read as they are."""
    source, result = r.node.inputs[0], r.node.outputs[0]
    own = r.graph.tensors[source].dtype
    is_sum = own == "int32" and r.input().tensor in r.graph.sums
    same = r.shapes.element_type(source) == r.shapes.element_type(result)
    require(same or (r.is_real(result) and (r.is_numeric(source) or is_sum or own.startswith("float"))))
    r.alias(r.input())


def _dropout(r: Reading) -> None:
    require(not r.node.input(2) or not any(r.numbers(2)))
    r.alias(r.input())
    if mask := r.node.output(1):
        shape = r.input().shape
        r.graph.declare(mask, shape, True, dtype=r.graph.tensors[mask].dtype, values=partial(np.ones, shape, bool))


def _reshape(r: Reading) -> None:
    source, shape = r.input(), r.output.shape
    if math.prod(source.shape) != math.prod(shape):
        raise UserError(
            f"{r.node} turns the shape {list(source.shape)} into {list(shape)}. "
            "The model only runs at the sizes that it was exported with: give those, or export it again."
        )
    r.alias(r.graph.reshaped(source, shape))


def _slice(r: Reading) -> None:
    view = r.input()
    starts, ends, axes, steps = (r.numbers(at, name) for at, name in enumerate(("starts", "ends", "axes", "steps"), 1))
    require(min(steps or [1]) > 0)
    for start, end, axis, step in zip(
        starts, ends, axes or range(len(starts)), steps or [1] * len(starts), strict=True
    ):
        view = r.graph.sliced(view, axis % len(view.dims), range(view.shape[axis])[start:end:step])
    r.alias(view)


def _split(r: Reading) -> None:
    view, start = r.input(), 0
    axis = r.get("axis", 0) % len(view.dims)
    for output in r.node.outputs:
        chosen = range(start, start := start + r.graph.shape(output)[axis])
        if chosen:
            r.graph.alias(output, r.graph.sliced(view, axis, chosen))


def _gather(r: Reading) -> None:
    """Indices that rise evenly are a slice."""
    view = r.input()
    axis = r.get("axis", 0) % len(view.dims)
    indices = [index + view.shape[axis] * (index < 0) for index in r.numbers(1)]
    step = indices[1] - indices[0] if indices[1:] else 1
    require(step > 0 and indices[0] >= 0 and indices[-1] < view.shape[axis])
    require(list(chosen := range(indices[0], indices[-1] + 1, step)) == indices)
    r.alias(r.graph.reshaped(r.graph.sliced(view, axis, chosen), r.output.shape))


def _tile(r: Reading) -> None:
    counts = [whole // part for whole, part in zip(r.output.shape, r.input().shape, strict=True)]
    r.alias(vectors.repeated(r.input(), counts, each=False))


def _depth_to_space(r: Reading) -> None:
    (batch, _, height, width), size, channels = r.input().shape, r.get("blocksize"), r.output.shape[1]
    depth, order = (size, size, channels), (0, 3, 4, 1, 5, 2)
    if r.get("mode") == "CRD":
        depth, order = (channels, size, size), (0, 1, 4, 2, 5, 3)
    r.alias(vectors.rearranged(r.graph, r.input(), (batch, *depth, height, width), order, r.output.shape))


def _space_to_depth(r: Reading) -> None:
    (batch, channels, height, width), size = r.input().shape, r.get("blocksize")
    parts = (batch, channels, height // size, size, width // size, size)
    order = (0, 1, 3, 5, 2, 4) if r.get("mode") == "CRD" else (0, 3, 5, 1, 2, 4)
    r.alias(vectors.rearranged(r.graph, r.input(), parts, order, r.output.shape))


VIEWS: dict[str, Callable[[Reading], None]] = {
    **dict.fromkeys(("Identity", "Cast", "CastLike"), _cast),
    **dict.fromkeys(kinds.RESHAPES, _reshape),
    "Dropout": _dropout,
    "Transpose": lambda r: r.alias(r.input().transposed(r.get("perm") or range(len(r.output.dims))[::-1])),
    "Expand": lambda r: r.alias(r.input().broadcast(r.output.shape)),
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    "Tile": _tile,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
}
