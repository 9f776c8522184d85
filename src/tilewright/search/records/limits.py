"""The sizes of the records' arrays."""

from typing import Annotated

import numpy as np

from tilewright.workload.layer import MAX_LOOPS

MAX_AXES = 12
MAX_LEVELS = 8  # on one operand's route
MAX_MEMORIES = 3 * MAX_LEVELS
MAX_PORTS = 128
MAX_ORDER = 64
MAX_EDGES = 3 * MAX_LEVELS * (MAX_LEVELS + 1) // 2
MAX_STATES = 2 * (MAX_LEVELS + 1) ** 3
MAX_DIVISORS = 1024
DIVISOR_LISTS = 512
MAX_POINTS = 1 << 22
MAX_TILES = 4096
MAX_LINKS = 8192
MAX_LABELS = 8  # of one entry
MAX_TRACKED = 5  # memories, in a label
MAX_SLOTS = MAX_LOOPS * MAX_AXES
MEMO_SLOTS = 512

Index = Annotated[int, np.int32]
Flag = Annotated[bool, np.uint8]
MemoryBits = Annotated[list[float], MAX_MEMORIES + 1]
PortCycles = Annotated[list[float], MAX_PORTS]
