"""Which of a design's layers to map first, learnt from the designs before it."""

import numpy as np

from tilewright.explore.designs.generation import Floats
from tilewright.explore.runs.jobs import Done
from tilewright.explore.search.mix import LayerMix

_FIRST_EXCESS = 0.2  # of a product; other layers have little reuse to miss
_FIRST_SECONDS = 0.01
_LEARNING_RATE = 0.1


class LayerOrder:
    """Costs are a row of energies and a row of cycles, by layer."""

    def __init__(self, mix: LayerMix) -> None:
        self._mix = mix
        self._excess = np.tile(_FIRST_EXCESS * mix.is_product, (2, 1))  # of costs over their bounds, as a share
        self._seconds = np.full(len(mix.layers), _FIRST_SECONDS)

    def order(self, bounds: Floats) -> list[int]:
        """The layers, from the one that should raise the design's bounds the most for the time that it takes."""
        shares = bounds * self._mix.weights / np.maximum(self._mix.total(bounds), 1e-300)[:, None]
        return list(np.argsort(-(self._excess * shares).sum(axis=0) / self._seconds, kind="stable").tolist())

    def learn(self, layers: list[int], bounds: Floats, done: Done) -> None:
        costs, least = np.array(done.prices, float).T[:2], bounds[:, layers]
        excess = np.divide(costs, least, np.ones_like(least), where=least > 0) - 1
        self._excess[:, layers] += _LEARNING_RATE * (excess - self._excess[:, layers])
        # Some clocks tick more slowly than layers are mapped.
        self._seconds[layers] += _LEARNING_RATE * (np.maximum(done.seconds, 1e-3) - self._seconds[layers])
