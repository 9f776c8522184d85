"""An accelerator with one of its parts doubled. `explore --explain` and the advice of `map` both try these."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple, TypeVar

from tilewright.hardware import Hardware, Memory

T = TypeVar("T")


class Doubled(NamedTuple):
    """`name` is that of an axis, a memory or a vector unit. Without a `port`, all of the memory's are faster."""

    what: Literal["axis", "size", "bandwidth", "lanes"]
    name: str
    hardware: Hardware
    port: str = ""

    @property
    def part(self) -> str:
        return f"axis {self.name}" if self.what == "axis" else " ".join(filter(None, (self.name, self.port, self.what)))


def doubled(hardware: Hardware) -> Iterator[Doubled]:
    """Energies per access stay as they are, so each gain is the most that the doubling can bring."""
    for axis in hardware.axes:
        dataflow = axis.dataflow and tuple(x._replace(size=x.size and 2 * x.size, exact=False) for x in axis.dataflow)
        longer = axis._replace(size=2 * axis.size, dataflow=dataflow)
        yield Doubled("axis", axis.name, replace(hardware, axes=_swapped(hardware.axes, axis, longer)))
    for unit in hardware.vector_units:
        wider = unit._replace(lanes=2 * unit.lanes, area_mm2=2 * unit.area_mm2, leakage_mw=2 * unit.leakage_mw)
        wider = wider._replace(bits_per_cycle=unit.bits_per_cycle and 2 * unit.bits_per_cycle)
        yield Doubled("lanes", unit.name, replace(hardware, vector_units=_swapped(hardware.vector_units, unit, wider)))
    for memory in hardware.memories:
        for what, port, changed in _doubled_memories(memory):
            changes = replace(hardware, memories=_swapped(hardware.memories, memory, changed))
            yield Doubled(what, memory.name, changes, port)


def _doubled_memories(memory: Memory) -> Iterator[tuple[Literal["size", "bandwidth"], str, Memory]]:
    if memory.size_bits is not None:
        larger = replace(memory, size_bits=2 * memory.size_bits)
        yield "size", "", replace(larger, area_mm2=2 * memory.area_mm2, leakage_mw=2 * memory.leakage_mw)
    faster = tuple(port._replace(rate=2 * port.rate) for port in memory.ports)
    yield "bandwidth", "", replace(memory, ports=faster)
    for port, fast in zip(memory.ports, faster, strict=True) if len(faster) > 1 else ():
        yield "bandwidth", port.name, replace(memory, ports=_swapped(memory.ports, port, fast))


def _swapped(items: tuple[T, ...], old: T, new: T) -> tuple[T, ...]:
    return tuple(new if item is old else item for item in items)
