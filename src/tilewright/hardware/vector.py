"""Vector units: what does an accelerator's work other than its products."""

from typing import NamedTuple

REGISTERS = "lane_registers"  # where a mapping on a vector unit keeps its sums


class Throughput(NamedTuple):
    """One class of operation in one lane: how many it does a cycle, and the energy of each."""

    operation: str
    rate: float
    energy_pj: float


class VectorUnit(NamedTuple):
    """Lanes that read and write `memory`, a set of them at each of its instances.

    They use the memory's ports, or with `bits_per_cycle` a port of their own each way.
    """

    name: str
    lanes: int
    memory: str
    operations: tuple[Throughput, ...]
    area_mm2: float = 0.0
    bits_per_cycle: float | None = None
    leakage_mw: float = 0.0

    @property
    def classes(self) -> frozenset[str]:
        return frozenset(throughput.operation for throughput in self.operations)
