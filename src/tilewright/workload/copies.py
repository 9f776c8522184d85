"""A copy is left out where whatever makes its source can write to its target instead."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from tilewright.workload.body import COPY
from tilewright.workload.fusion import Uses
from tilewright.workload.layer import Layer
from tilewright.workload.network import Role, Tensor
from tilewright.workload.steps import MisfitError, fitted, is_addressable, with_views
from tilewright.workload.view import View


def without_copies(
    layers: Sequence[Layer], tensors: dict[str, Tensor], needed: set[str], feeds: dict[str, View]
) -> list[Layer]:
    """An input moves too if it is the past of a cache: `feeds` and the role in `tensors` then change.

    The last copy goes first, so that the parts of nested concatenations are moved once.
    """
    if not any(layer.body == COPY and len(layer.loops) < 3 for layer in layers):
        return list(layers)
    uses, kept = Uses(layers, tensors, needed), dict(enumerate(layers))
    for place in reversed(range(len(layers))):
        layer = kept[place]
        if layer.body != COPY or layer.epilogue or layer.inputs[0].indices != layer.output.indices:
            continue
        source, target = layer.inputs[0].view, layer.output.view
        old, new = tensors[source.tensor], tensors[target.tensor]
        is_past = source.tensor in feeds and not target.offset and (new.role is Role.CACHE or target.tensor in needed)
        is_made = source.tensor in uses.writers and source.tensor not in needed and old.role is Role.ACTIVATION
        if not (is_past or is_made) or (old.dtype, old.quantization) != (new.dtype, new.quantization):
            continue
        if is_past and (
            source.tensor in needed or uses.readers[source.tensor] != {place} or not uses.writers[target.tensor][1:]
        ):
            continue
        with suppress(MisfitError):
            home = fitted(fitted(source.inverse(uses.size(source.tensor))).within(target))
            users = {*uses.readers[source.tensor], *uses.writers.get(source.tensor, ())} - {place}
            moved = {user: _moved(kept[user], source.tensor, home) for user in users if user in kept}
            if is_past:
                feeds[source.tensor] = fitted(feeds[source.tensor].within(home))
                tensors[target.tensor] = replace(new, role=Role.CACHE)
            del kept[place]
            kept |= moved
            uses.readers.setdefault(target.tensor, set()).update(uses.readers[source.tensor])
            uses.writers[target.tensor] += uses.writers.get(source.tensor, ())
    return list(kept.values())


def _moved(layer: Layer, tensor: str, home: View) -> Layer:
    moved = with_views(layer, lambda view: fitted(view.within(home)) if view.tensor == tensor else view)
    if not all(map(is_addressable, moved.operands.values())):
        raise MisfitError
    return moved


def with_attention_together(layers: Sequence[Layer], tensors: dict[str, Tensor]) -> Iterator[Layer]:
    """The layers, with each product of scores and its softmax just before the product that takes them."""
    uses = Uses(layers if any(layer.row for layer in layers) else (), tensors, set())
    before: dict[int, tuple[int, int]] = {}
    moved: set[int] = set()
    for place, layer in enumerate(layers):
        if layer.row and layer.logits is not None:
            scores, readers = layer.inputs[0].tensor, uses.readers.get(layer.output.tensor, ())
            first, last = uses.writer(scores), min(readers, default=place)
            is_free = first is not None and first not in before and last not in before
            if first is not None and is_free and uses.readers[scores] == {place} and layers[last].is_product:
                before[last] = first, place
                moved |= {first, place}
    for place, layer in enumerate(layers):
        if place not in moved:
            yield from (layers[earlier] for earlier in before.get(place, ()))
            yield layer
