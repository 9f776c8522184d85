"""What a design's plan is likely to cost. This decides only the order in which designs are planned."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from tilewright.errors import UserError
from tilewright.explore.bounds.crossings import Bounds
from tilewright.explore.bounds.plans import PlanBounds
from tilewright.explore.designs.generation import Designs, Floats, Indices
from tilewright.explore.search.incumbents import Point
from tilewright.explore.search.mix import Mix
from tilewright.hardware import Schedule
from tilewright.plan.uses import Uses
from tilewright.search import Objective, Request, solve_leaves
from tilewright.workload import Layer

_SAMPLED_LAYERS = 6
_PROBE_WORK, _PROBE_TOLERANCE = 1e7, 0.05  # for each layer
_MACS_AN_ELEMENT = 64  # about what an activation weighs in time, so that layers with few MACs are sampled too
_SPILLED = 0.1  # of the traffic of tensors that can stay on the chip only in tiles
_MOST_EXAMPLES = 256
_NOISE = 0.03


class Forecast:
    """Starts from the bounds. A *probe* maps a few layers to see how loose those are for one array with its PEs and
    ports, and the designs that have been planned correct the rest.
    """

    def __init__(self, designs: Designs, bounds: PlanBounds, mix: Mix, objective: Objective) -> None:
        self._designs, self._bounds, self._objective = designs, bounds, objective
        self._layers, self._counts = _sample(mix)
        self._sampled = Bounds(designs, self._layers) if self._layers else None
        self._guess = np.zeros((2, len(designs)))
        self._spilled_bits = _spilled_bits(designs, mix)
        forms: dict[Hashable, int] = {}
        ports = [tuple((x.operands, x.part.banks, x.part.word_bits) for x in stack) for stack in designs.outer]
        outer = np.array([forms.setdefault(frozenset(form), len(forms)) for form in ports])
        array, inner, stack, _ = designs.choices.T
        self._kinds = np.unique((array * len(designs.inner) + inner) * len(forms) + outer[stack], return_inverse=True)[
            1
        ]
        self._excess_pj, self._stretch = np.zeros(len(designs)), np.ones(len(designs))  # by kind
        # Layer by layer, a whole plan costs hardly more than a probe.
        self._probed = np.full(len(designs), not self._layers or designs.space.schedule is Schedule.LAYERWISE)

    def bounded(self, numbers: Indices, rough: bool) -> Floats:
        """The bounds of these designs, from which their forecasts start anew."""
        kinds = self._kinds[numbers]
        least_pj, least_cycles, in_turn = self._bounds.with_guess(numbers, rough, self._stretch[kinds])
        space = self._designs.space
        words = self._spilled_bits[self._designs.choices[numbers, 2]] / space.dram.word_bits
        energy_pj = least_pj + self._excess_pj[kinds] + words * space.dram.read_pj
        self._guess[:, numbers] = energy_pj, in_turn + words / space.dram_rate
        return np.array([least_pj, least_cycles])

    def are_probed(self, numbers: Indices) -> np.ndarray:
        return self._probed[self._kinds[numbers]]

    def probe(self, number: int, others: Indices) -> float:
        """Renews the forecasts of those `others` that are like this design. Returns the work done."""
        kind, hardware = self._kinds[number], self._designs.hardware(number)
        if self._probed[kind] or not self._sampled:
            return 0.0
        *on_chip, dram = hardware.memories
        hardware = replace(hardware, memories=(*on_chip, replace(dram, ports=(dram.ports[0]._replace(rate=1024),))))
        exchange = self._guess[0, number] / max(self._guess[1, number], 1) if self._objective is Objective.EDP else None
        requests = [Request(layer, hardware, self._objective, exchange=exchange) for layer in self._layers]
        answers = solve_leaves(requests, tolerance=_PROBE_TOLERANCE, work=_PROBE_WORK)
        costs = [(x.leaf.cost.energy_pj, x.leaf.cost.cycles) for x in answers if not isinstance(x, UserError)]
        if len(costs) == len(requests):
            least_pj, _, on_chip_cycles, _ = self._sampled.parts(np.array([number]))[:, 0] @ self._counts
            energy_pj, cycles = self._counts @ np.array(costs)
            self._excess_pj[kind], self._stretch[kind] = (
                max(0, energy_pj - least_pj),
                cycles / (on_chip_cycles or cycles),
            )
        self._probed[kind] = True
        self.bounded(others[self._kinds[others] == kind], rough=False)
        return _PROBE_WORK * len(requests)

    def of(self, numbers: Indices, points: Sequence[Point]) -> Floats:
        """Kernel regression of the guesses' errors on the parts that designs have in common."""
        examples = [x for x in points if min(*self._guess[:, x.number], *x[1:3]) > 0][-_MOST_EXAMPLES:]
        known = np.array([point.number for point in examples], np.intp)
        errors = np.log(np.array([point[1:3] for point in examples]).reshape(-1, 2) / self._guess[:, known].T)
        weights = np.linalg.solve(self._likeness(known, known) + _NOISE * np.eye(len(known)), errors)
        chunks = np.array_split(numbers, 1 + len(numbers) // 2**14)
        expected = np.concatenate([self._likeness(chunk, known) @ weights for chunk in chunks]).T
        return np.asarray(self._guess[:, numbers] * np.exp(expected))

    def _likeness(self, some: Indices, others: Indices) -> Floats:
        columns = (*self._designs.choices.T, self._bounds.handovers)
        array, inner, outer, vector, handover = (x[some, None] == x[others] for x in columns)
        alike = (array, inner, outer, outer, vector, handover, array & inner, array & outer)
        return np.asarray(sum(x.view(np.int8) for x in alike) / 4)


def _spilled_bits(designs: Designs, mix: Mix) -> Floats:
    """By stack. The bounds let tiles pass on the chip for nothing, and plans do not quite achieve that."""
    sample, tensors = designs.hardware(0), []
    for network, weight in zip(mix.networks, mix.network_weights, strict=True):
        uses = Uses(network, sample)
        tensors += [(uses.bits(x), weight * (1 + len(uses.readers[x]))) for x in list(uses.writers) if uses.readers[x]]
    bits, passes = np.array(tensors, float).reshape(-1, 2).T
    shared = ([x.part.size_bits for x in stack if {"I", "O"} <= set(x.operands)] for stack in designs.outer)
    fused = designs.space.schedule is not Schedule.LAYERWISE
    traffic = cache(lambda size_bits: (bits * passes)[bits > size_bits].sum())
    return np.array([_SPILLED * fused * traffic(max(sizes, default=np.inf)) for sizes in shared])


def _sample(mix: Mix) -> tuple[list[Layer], Floats]:
    """Products at even steps through all the work, each with the number of such layers that it stands for."""
    pairs = zip(mix.networks, mix.network_weights, strict=True)
    products = [(layer, weight) for network, weight in pairs for layer in network.layers if layer.macs]
    if not products:
        return [], np.zeros(0)
    sizes = [x.macs + _MACS_AN_ELEMENT * x.repeats * (x.elements("I") + x.elements("O")) for x, _ in products]
    order = np.argsort([x.macs / size for (x, _), size in zip(products, sizes, strict=True)], kind="stable")
    ends = np.cumsum([sizes[x] * float(products[x][1]) for x in order])
    step = ends[-1] / _SAMPLED_LAYERS
    hits = Counter(order[np.searchsorted(ends, step * (np.arange(_SAMPLED_LAYERS) + 0.5))].tolist())
    return [products[x][0] for x in hits], np.array([count * step / sizes[x] for x, count in hits.items()])
