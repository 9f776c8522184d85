"""The shortest path through a graph whose edges are in topological order."""

import numba
import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]


@numba.njit(cache=True)  # type: ignore[untyped-decorator]
def shortest(
    sources: Numbers,
    targets: Numbers,
    kinds: Numbers,
    costs: NDArray[np.float64],
    distances: NDArray[np.float64],
    arrivals: Numbers,
) -> None:
    """An edge costs what its kind does. Fills in each node's distance from node 0, and the edge that reaches it."""
    for node in range(len(distances)):
        distances[node] = np.inf if node else 0.0
    for edge in range(len(sources)):
        distance = distances[sources[edge]] + costs[kinds[edge]]
        if distance < distances[targets[edge]]:
            distances[targets[edge]], arrivals[targets[edge]] = distance, edge
