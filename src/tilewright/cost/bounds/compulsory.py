"""Compulsory traffic: whatever the mapping, each element passes every level that it may not bypass."""

import math
from typing import NamedTuple

from tilewright.cost.anatomy import Anatomy
from tilewright.hardware import Flow


class Compulsory(NamedTuple):
    """Of one repeat."""

    energies_pj: dict[str, float]  # by operand
    cycles: float  # of the busiest port


def compulsory(nest: Anatomy) -> Compulsory:
    energies, busy = dict.fromkeys(nest.routes, 0.0), [0.0] * len(nest.ports)
    for name, levels in nest.routes.items():
        # Whole tiles count other elements than the real ones, but never fewer.
        elements = nest.layer.elements(name) * (1 - 1e-12)
        lower, upper = (Flow.WRITE_FROM_BELOW, Flow.READ_UP) if name == "O" else (Flow.READ_DOWN, Flow.WRITE_FROM_ABOVE)
        for level in (level for level in levels if not level.optional):
            units = math.prod(axis.size for axis in nest.hardware.axes if axis.name not in level.served)
            for flow in (lower, upper)[: 1 + (level is not levels[-1])]:
                link, bits = nest.link(level, flow), elements * nest.storage(name, level).bits
                bits *= nest.sparing(name, level)[0] if flow is lower else 1.0
                energies[name] += bits / link.word_bits * link.word_pj
                busy[link.port] += bits / link.width_bits * link.access_cycles / units
    return Compulsory(energies, max(busy))
