"""Where a memory of any accelerator sits, in the terms of a space."""

from enum import StrEnum

from tilewright.hardware import Hardware, Memory


class Place(StrEnum):
    IN_PE = "PE memory"
    OUTSIDE_PE = "buffer"
    DRAM = "DRAM"


def place_of(hardware: Hardware, memory: Memory) -> Place:
    if any(memory is hardware.levels(operand)[-1] for operand in memory.operands) or memory.size_bits is None:
        return Place.DRAM
    return Place.IN_PE if hardware.instances(memory) > 1 or not memory.serves else Place.OUTSIDE_PE
