"""An accelerator's memories as a diagram."""

from collections.abc import Iterator
from itertools import permutations

from tilewright.hardware import Hardware, Memory
from tilewright.report.html.blocks import Box, Diagram
from tilewright.units import format_energy, format_size


def diagram(hardware: Hardware) -> Diagram:
    """The operands' lanes take the order in which the fewest boxes reach across a lane that they do not hold."""
    lanes = min(permutations("WIO"), key=lambda order: sum(len(_span(x, order)) for x in hardware.memories))
    reached = dict.fromkeys(range(1, len(lanes) + 1), 0)
    heights = []
    for memory in hardware.memories:
        heights.append(1 + max(reached[column] for column in _span(memory, lanes)))
        reached |= dict.fromkeys(_span(memory, lanes), heights[-1])
    bottom = max(heights) + 1
    boxes = [
        Box(memory.name, list(_facts(hardware, memory)), memory.operands, bottom - height, _span(memory, lanes))
        for memory, height in zip(hardware.memories, heights, strict=True)
    ]
    homes = {lane: min((box.row for box in boxes if lane in box.operands), default=bottom) for lane in lanes}
    axes = " × ".join(f"{axis.size} {axis.name}{' (systolic)' * axis.systolic}" for axis in hardware.axes)
    facts = [" · ".join(filter(None, (axes, f"{format_energy(hardware.mac_pj)} a MAC")))]
    return Diagram(boxes, homes, Box(f"{hardware.units:,} MAC units", facts, (), bottom, range(1, len(lanes) + 1)))


def _span(memory: Memory, lanes: tuple[str, ...]) -> range:
    columns = [lanes.index(operand) + 1 for operand in memory.operands]
    return range(min(columns), max(columns) + 1)


def _facts(hardware: Hardware, memory: Memory) -> Iterator[str]:
    size = "unlimited" if memory.size_bits is None else format_size(memory.size_bits)
    copies = hardware.instances(memory)
    width_bits = max(port.width_bits for port in memory.ports)
    bypass = f"; {', '.join(memory.bypass)} may bypass it" if memory.bypass else ""
    yield f"{f'{copies:,} × ' * (copies > 1)}{size}{bypass}"
    yield f"{format_energy(memory.read_pj)} per {width_bits:,}-bit read"
