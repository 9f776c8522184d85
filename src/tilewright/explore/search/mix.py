"""The workloads that designs are judged on."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from tilewright.explore.designs.generation import Floats
from tilewright.explore.runs.jobs import Priced, packed
from tilewright.explore.runs.store import digest
from tilewright.explore.search.incumbents import Point
from tilewright.hardware import Hardware
from tilewright.workload import Layer, Network


class Mix:
    """Networks with weights, and their distinct layers."""

    def __init__(self, networks: Sequence[Network], weights: Sequence[float]) -> None:
        self.networks, self.network_weights = tuple(networks), tuple(weights)
        runs = [[layer.anonymous() for layer in network.layers] for network in networks]
        total = Counter[Layer]()
        for layers, weight in zip(runs, weights, strict=True):
            for layer in layers:
                total[layer] += weight  # type: ignore[assignment]
        self.layers, self.weights = tuple(total), np.array(list(total.values()), float)
        self.packed = packed(self.layers)
        self.is_product = np.array([layer.is_product for layer in self.layers])
        self.whole_weights = all(float(weight).is_integer() for weight in weights)
        self.keys = [digest(repr(layer)) for layer in self.layers]
        key_of = dict(zip(self.layers, self.keys, strict=True))
        self._keys_run = [[key_of[layer] for layer in layers] for layers in runs]

    def total(self, by_layer: Floats) -> Floats:
        return np.asarray((by_layer * self.weights).sum(axis=-1))

    def point(self, number: int, area_mm2: float, hardware: Hardware, prices: Mapping[bytes, Priced]) -> Point:
        """Each network is summed in the order of its layers, as `map` sums it, so that the last digits agree too."""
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
