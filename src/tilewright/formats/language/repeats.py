"""A deep network from one that has each kind of block once."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from tilewright.workload import Layer, Network, View
from tilewright.workload.stamps import stamped

_BLOCK = re.compile(r"layer(\d+)\.")


def repeated(short: Network, samples: Sequence[int], inputs: dict[int, str], outputs: dict[int, str]) -> Network:
    """Block `n` is like block `samples[n]` of `short`, which reads `inputs[samples[n]]` and writes its `outputs`."""
    blocks: dict[int | None, list[Layer]] = {}
    for layer in short.layers:
        blocks.setdefault(_block_of(layer.name), []).append(layer)
    first = next(place for place, layer in enumerate(short.layers) if _block_of(layer.name) is not None)
    layers, renamings, latest = list(short.layers[:first]), [], inputs[samples[0]]
    for number, sample in enumerate(samples):
        renamings.append(rename := _renaming(sample, number, {inputs[sample]: latest}))
        layers += [stamped(layer, rename(layer.name), rename, rename) for layer in blocks[sample]]
        latest = rename(outputs[sample])
    last = _renaming(-1, -1, {outputs[max(outputs)]: latest})
    layers += [stamped(layer, layer.name, last, last) for layer in blocks[None][first:]]
    copies = {sample: [x for x, own in zip(renamings, samples, strict=True) if own == sample] for sample in inputs}

    def everywhere(name: str) -> list[Callable[[str], str]]:
        return [str] if (block := _block_of(name)) is None else copies[block]

    def of_views(views: dict[str, View]) -> dict[str, View]:
        """What ends the last block is a result only once."""
        pairs = [(x, name, view) for name, view in views.items() for x in ends(name)]
        return {x(name): view._replace(tensor=x(view.tensor)) for x, name, view in pairs}

    def ends(name: str) -> list[Callable[[str], str]]:
        return [last] if name == outputs[max(outputs)] else everywhere(name)

    return replace(
        short,
        layers=tuple(layers),
        tensors={x(name): tensor for name, tensor in short.tensors.items() for x in everywhere(name)},
        inputs=tuple(x(name) for name in short.inputs for x in ends(name)),
        outputs=tuple(x(name) for name in short.outputs for x in ends(name)),
        feeds=of_views(short.feeds),
        results=of_views(short.results),
    )


def _block_of(name: str) -> int | None:
    return int(match[1]) if (match := _BLOCK.match(name)) else None


def _renaming(old: int, new: int, given: dict[str, str]) -> Callable[[str], str]:
    prefix = f"layer{old}."
    return lambda name: given.get(name) or (f"layer{new}.{name[len(prefix) :]}" if name.startswith(prefix) else name)
