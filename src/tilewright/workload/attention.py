"""Attention as three layers: the scores, their softmax, and its product with the values."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tilewright.errors import UserError
from tilewright.workload import operators, vectors
from tilewright.workload.body import POSITIONS, Argument
from tilewright.workload.graph import Graph
from tilewright.workload.network import Role
from tilewright.workload.vectors import Call
from tilewright.workload.view import Digit, View, merged


class Band(NamedTuple):
    """Each query sees the keys from `low` to `high` positions before it. The first query is at position `first`."""

    first: int = 0
    low: float = 0.0
    high: float = math.inf


def by_head(graph: Graph, view: View, heads: int) -> View:
    """Batch × tokens × (heads · width) as batch × heads × tokens × width. A view that is that already stays."""
    if len(view.dims) == 4:
        return view
    batch, tokens, width = view.shape
    return graph.reshaped(view, (batch, tokens, heads, width // heads)).transposed((0, 2, 1, 3))


def cached(graph: Graph, call: Call) -> View:
    """The past and the new tokens, one after the other in a cache."""
    vectors.concatenation(graph, call, 2)
    view = graph.view(call.output.tensor)
    graph.mark([view.tensor], Role.CACHE)
    return view


def attention(graph: Graph, call: Call, scale: float | None = None, band: Band | None = None, cap: float = 0) -> None:
    """The inputs are queries, keys, values and any masks. These and the output are batch × heads × tokens × width.

    Each head of keys and values serves an equal part of the queries' heads. `cap` bounds the scores softly.
    """
    queries, keys, values, *masks = call.inputs
    (batch, heads, tokens, width), shared = queries.shape, keys.shape[1]
    if heads % shared:
        raise UserError(f"Layer {call.name}: {heads} query heads cannot share {shared} key heads. Make it a multiple.")
    if band and (unseen := int(max(0, band.first - band.high))):
        seen, band = range(unseen, keys.shape[2]), band._replace(first=band.first - unseen)
        masks = [graph.sliced(x.broadcast((batch, heads, tokens, seen.stop)), 3, seen) for x in masks]
        keys, values = (graph.sliced(view, 2, seen) for view in (keys, values))
    shape = (batch, heads, tokens, keys.shape[2])
    keys, values = (vectors.repeated(view, (1, heads // shared, 1, 1), each=True) for view in (keys, values))
    scores, shares = (graph.temporary(f"{call.name}/{part}", shape) for part in ("scores", "probabilities"))
    gain = 1 / math.sqrt(width) if scale is None else scale
    operators.einsum(graph, Call(scores.tensor, "MatMul", (queries, keys), scores), "bhqc,bhkc->bhqk", (gain, 1))
    if cap:
        capped = Call(f"{call.name}/cap", "Tanh", (scores,), graph.temporary(f"{call.name}/capped", shape))
        vectors.pointwise(graph, capped, "tanh(x / cap) * cap", cap=cap)
        scores = capped.output
    vectors.masked_softmax(
        graph, Call(f"{call.name}/Softmax", "Softmax", (scores,), shares), masks, _limits(band, shape)
    )
    operators.einsum(graph, Call(f"{call.name}/context", "MatMul", (shares, values), call.output), "bhqk,bhkv->bhqv")


def _limits(band: Band | None, shape: tuple[int, ...]) -> Sequence[Argument]:
    """Nothing, where every query sees every key."""
    *_, tokens, keys = shape
    if not band or (band.low <= band.first - (keys - 1) and band.first + tokens - 1 <= band.high):
        return ()
    distance = View(POSITIONS, (merged([Digit(tokens, 1)]), merged([Digit(keys, -1)])), band.first)
    return distance.broadcast(shape), float(band.low), float(band.high)
