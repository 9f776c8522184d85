"""Where a memory of any accelerator sits, in the terms of a space."""

from enum import StrEnum

from tilewright.hardware import Hardware, Memory


class Place(StrEnum):
    IN_PE = "PE memory"
    OUTSIDE_PE = "buffer"
    DRAM = "DRAM"


def place_of(hardware: Hardware, memory: Memory) -> Place:
    if memory.size_bits is None or memory is hardware.memories[-1]:
        return Place.DRAM
    return Place.IN_PE if hardware.instances(memory) > 1 or not memory.serves else Place.OUTSIDE_PE
