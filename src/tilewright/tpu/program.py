"""A program: instructions, and what they find in memory when they start."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilewright.tpu.encoding import disassemble, encode
from tilewright.tpu.isa import CallHost, Instruction, Tag
from tilewright.tpu.numbers import Values


class Routine(NamedTuple):
    """Work for the host. `run` is given the host's memory as bytes, and touches only the listed ranges."""

    name: str
    run: Callable[[Values], None]
    reads: tuple[range, ...]
    writes: tuple[range, ...]


class Segment(NamedTuple):
    """An array's bytes, at an address."""

    address: int
    content: Values

    @property
    def raw(self) -> Values:
        return np.ascontiguousarray(self.content).reshape(-1).view(np.uint8)


@dataclass(frozen=True)
class Program:
    """`spare_weights` is the part of the weight memory that `load_weights` may write. Tags number the `layers`."""

    instructions: tuple[Instruction, ...]
    host_bytes: int
    weights: tuple[Segment, ...] = ()
    spare_weights: range = range(0)
    routines: tuple[Routine, ...] = ()
    layers: tuple[str, ...] = ()

    def text(self) -> str:
        remarks: dict[Instruction, str] = {Tag(layer=number): name for number, name in enumerate(self.layers)}
        remarks |= {CallHost(routine=number): routine.name for number, routine in enumerate(self.routines)}
        return disassemble(self.instructions, remarks)

    def binary(self) -> bytes:
        return encode(self.instructions)
