"""The workloads that designs are judged on, as the items that are priced one by one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import cast

import numpy as np

from tilewright.explore.designs.generation import Floats
from tilewright.explore.runs.jobs import Priced, packed
from tilewright.explore.runs.store import digest
from tilewright.explore.search.incumbents import Point
from tilewright.hardware import Hardware
from tilewright.mapping import alike
from tilewright.workload import Layer, Network


class Mix:
    """Networks with weights. Each is an item, which is planned whole."""

    def __init__(self, networks: Sequence[Network], weights: Sequence[float]) -> None:
        self.networks, self.network_weights = tuple(networks), tuple(weights)
        runs, total = [self._items_of(network) for network in networks], Counter[bytes]()
        items = {key: item for run in runs for key, item in run}
        for run, weight in zip(runs, weights, strict=True):
            for key, _ in run:
                total[key] += weight  # type: ignore[assignment]
        self.items, self.keys, self.weights = tuple(items.values()), list(items), np.array(list(total.values()), float)
        self.layer_counts = [len(item.layers) if isinstance(item, Network) else 1 for item in self.items]
        self.packed = packed(self.items)
        self._keys_run = [[key for key, _ in run] for run in runs]

    def total(self, by_item: Floats) -> Floats:
        return np.asarray((by_item * self.weights).sum(axis=-1))

    def point(self, number: int, area_mm2: float, hardware: Hardware, prices: Mapping[bytes, Priced]) -> Point | None:
        """None unless every item is priced and fits. Sums go in the order of `map`'s, so that the last digits agree."""
        if not all(key in prices and prices[key].fits for key in self.keys):
            return None
        totals = tuple(
            (sum(prices[key].energy_pj for key in keys), sum(prices[key].cycles for key in keys))
            for keys in self._keys_run
        )
        energy_pj, cycles = (
            sum(weight * figure for weight, figure in zip(self.network_weights, figures, strict=True))
            for figures in zip(*totals, strict=True)
        )
        gap = max(prices[key].gap for key in self.keys)
        return Point(area_mm2, energy_pj, cycles, hardware, totals, gap, number)

    def _items_of(self, network: Network) -> Sequence[tuple[bytes, Layer | Network]]:
        """No price depends on a tensor's values, which may be gigabytes and cannot be sent to a worker."""
        tensors = {name: replace(tensor, values=None) for name, tensor in network.tensors.items()}
        bare = replace(network, name="", layers=tuple(map(_bare, network.layers)), tensors=tensors, notes=())
        return [(digest(repr(bare)), bare)]


class LayerMix(Mix):
    """For designs like `sample` that run layer by layer. The items are the distinct layers."""

    def __init__(self, mix: Mix, sample: Hardware) -> None:
        self._sample = sample
        super().__init__(mix.networks, mix.network_weights)
        self.layers = cast(tuple[Layer, ...], self.items)
        self.is_product = np.array([layer.is_product for layer in self.layers])
        self.whole_weights = all(float(weight).is_integer() for weight in mix.network_weights)

    def _items_of(self, network: Network) -> Sequence[tuple[bytes, Layer | Network]]:
        key_of = cache(lambda form: digest(repr(form)))
        return [(key_of(alike(layer, self._sample)), _bare(layer)) for layer in network.layers]


def _bare(layer: Layer) -> Layer:
    return replace(layer, opaque=replace(layer.opaque, run=None)) if layer.opaque else layer
