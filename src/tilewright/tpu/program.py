"""A program: instructions, and the descriptors that those of a compiled one refer to."""

from dataclasses import dataclass, field

from tilewright.plan.actions import Action, Hold, Release, Run, Slide, Transfer
from tilewright.tpu import isa
from tilewright.tpu.encoding import disassemble, encode
from tilewright.tpu.kernel import Kernel
from tilewright.units import format_size


@dataclass(frozen=True)
class Program:
    """The `kernels` follow the `halt`, and are found by their first instruction. Tags number the `layers`."""

    instructions: tuple[isa.Instruction, ...]
    tasks: tuple[Action, ...] = ()
    kernels: dict[int, Kernel] = field(default_factory=dict)
    layers: tuple[str, ...] = ()

    def text(self) -> str:
        remarks = {at: f"{at}: {_of_kernel(kernel)}" for at, kernel in self.kernels.items()}
        for number, x in enumerate(self.instructions if self.tasks else ()):
            if isinstance(x, isa.Tag | isa.Order):
                remarks[number] = self.layers[x.layer] if isinstance(x, isa.Tag) else _of_task(self.tasks[x.task])
        return disassemble(self.instructions, remarks)

    def binary(self) -> bytes:
        return encode(self.instructions)


def _of_kernel(kernel: Kernel) -> str:
    tiles = (f"{number} = {tile.operand} in {tile.level.memory.name}" for number, tile in enumerate(kernel.tiles))
    return f"{kernel.layer} over {', '.join(kernel.loops).lower()}; tiles {', '.join(tiles)}"


def _of_task(task: Action) -> str:
    match task:
        case Run():
            return ", ".join(f"{name} = {operand.tensor}" for name, operand in task.layer.operands.items())
        case Hold():
            return f"{task.buffer}, {format_size(task.elements * task.bits)} in {task.memory}"
        case Release():
            return task.buffer
        case Transfer() | Slide():
            return f"{task.source.elements:,} of {task.source.tensor} to {task.target.tensor}"
