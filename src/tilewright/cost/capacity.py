"""Whether a mapping's tiles fit their memories."""

from collections.abc import Iterator
from typing import NamedTuple

from tilewright.cost.records import LevelCost
from tilewright.errors import DoesNotFit
from tilewright.hardware import Hardware, Memory
from tilewright.mapping import Mapping
from tilewright.units import format_size
from tilewright.workload import Layer


class Overflow(NamedTuple):
    """A memory that is too small, and the bits that each of its tenants takes."""

    memory: Memory
    tenants: dict[str, int]

    @property
    def needed_bits(self) -> int:
        return sum(self.tenants.values())

    def describe(self, user: str) -> str:
        parts = ", ".join(f"{name} {format_size(bits)}" for name, bits in self.tenants.items())
        size = format_size(self.memory.size_bits or 0)
        return f"{self.memory.name} holds {size}; {user} needs {format_size(self.needed_bits)} ({parts})."


def overflows(hardware: Hardware, mapping: Mapping, levels: tuple[LevelCost, ...]) -> Iterator[Overflow]:
    for memory in hardware.memories:
        tenants = {level.operand: level.held_bits for level in levels if level.memory == memory.name}
        if reserved := dict(mapping.residence.reserved_bits).get(memory.name):
            tenants["other layers"] = reserved
        if memory.size_bits is not None and sum(tenants.values()) > memory.size_bits:
            yield Overflow(memory, tenants)


def check_capacity(layer: Layer, hardware: Hardware, mapping: Mapping, levels: tuple[LevelCost, ...]) -> None:
    for overflow in overflows(hardware, mapping, levels):
        raise DoesNotFit(
            f"Layer {layer.name}: {overflow.describe('this mapping')} "
            f"Put fewer loops or buffers under its cuts, or enlarge it."
        )
