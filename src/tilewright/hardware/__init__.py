"""Where to compute: an array of MAC units under a hierarchy of memories."""

from tilewright.hardware.accelerator import (
    COUNTINGS,
    Axis,
    Counting,
    Flow,
    Hardware,
    Memory,
    Narrow,
    Port,
    Schedule,
    Unroll,
)
from tilewright.hardware.links import Link
from tilewright.hardware.vector import REGISTERS, Throughput, VectorUnit

__all__ = [
    "COUNTINGS",
    "REGISTERS",
    "Axis",
    "Counting",
    "Flow",
    "Hardware",
    "Link",
    "Memory",
    "Narrow",
    "Port",
    "Schedule",
    "Throughput",
    "Unroll",
    "VectorUnit",
]
