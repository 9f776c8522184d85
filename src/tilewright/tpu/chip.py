"""What every program runs on: the matrix unit, the shared ports, and the record of where time and energy went."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import TypeAlias

from tilewright.formats.scalesim_config import UNLIMITED_RATE
from tilewright.hardware import Flow, Memory, Port
from tilewright.tpu.machine import Machine
from tilewright.tpu.matrix import MatrixUnit, SteppedUnit
from tilewright.tpu.timeline import Timeline

PortKey: TypeAlias = tuple[str, str]  # a memory and its port


@dataclass
class Tally:
    """What a layer did. `accesses` counts elements, by memory, operand and flow."""

    macs: int = 0
    weight_bits: int = 0
    host_bits: int = 0
    accesses: Counter[tuple[str, str, Flow]] = field(default_factory=Counter)
    energy_pj: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def access(self, memory: Memory, operand: str, flow: Flow, elements: int, bits: int, port: Port) -> None:
        self.accesses[memory.name, operand, flow] += elements
        self.energy_pj[memory.name] += bits / port.width_bits * (memory.read_pj if flow.reads else memory.write_pj)

    def add(self, other: "Tally", times: int = 1) -> None:
        self.macs += other.macs * times
        self.weight_bits += other.weight_bits * times
        self.host_bits += other.host_bits * times
        for key, elements in other.accesses.items():
            self.accesses[key] += elements * times
        for part, energy_pj in other.energy_pj.items():
            self.energy_pj[part] += energy_pj * times


def port_cycles(port: Port, accesses: float) -> int:
    return 0 if port.rate >= UNLIMITED_RATE else math.ceil(round(accesses / port.reached_rate, 6))


class Channel:
    """A port that several units share. Transfers go in packets, so one can fill the gaps that earlier ones left."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []

    def reserve(self, earliest: int, cycles: int) -> tuple[int, int]:
        """The cycles in which a transfer starts and ends."""
        if not cycles:
            return earliest, earliest
        first = last = bisect_left(self._ends, earliest)
        busy_from = start = earliest
        if last < len(self._starts) and self._starts[last] <= earliest:
            busy_from, start = self._starts[last], self._ends[last]
            last += 1
        end = start + cycles
        while last < len(self._starts) and self._starts[last] < end:
            end += self._ends[last] - self._starts[last]
            last += 1
        touches = last < len(self._starts) and self._starts[last] == end
        self._starts[first : last + touches] = [busy_from]
        self._ends[first : last + touches] = [self._ends[last] if touches else end]
        return start, end


class Chip:
    def __init__(self, machine: Machine, matrix: MatrixUnit | None = None) -> None:
        self.machine, self.matrix = machine, matrix or SteppedUnit(machine)
        self.channels: dict[PortKey, Channel] = defaultdict(Channel)
        self.timeline = Timeline()
        self.tallies: dict[int, Tally] = defaultdict(Tally)  # by layer
