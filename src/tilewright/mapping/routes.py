"""What a layer's operands become on an accelerator: their widths, and the memories on their way."""

from typing import NamedTuple

from tilewright.errors import UserError
from tilewright.hardware import Flow, Hardware, Memory, Port
from tilewright.mapping.schedule import Residence
from tilewright.precision import Precision
from tilewright.workload import Layer


class Level(NamedTuple):
    """A memory on an operand's route. The operand uses the ports of the operand that it travels as."""

    memory: Memory
    travels_as: str
    served: frozenset[str]
    optional: bool

    def port(self, flow: Flow) -> Port | None:
        return self.memory.port(self.travels_as, flow)


def precision_of(layer: Layer, hardware: Hardware) -> Precision:
    """The layer's own widths, or else the accelerator's. Only sums grow wider than their results."""
    product = layer.is_product
    bits = layer.bits.over(hardware.bits if product else hardware.bits._replace(W=layer.bits.I or hardware.bits.I))
    return bits._replace(partial=max(bits.partial, bits.O) if layer.reduce == "sum" else bits.O)


def route(layer: Layer, hardware: Hardware, operand: str, residence: Residence = Residence()) -> tuple[Level, ...]:
    """The memories that may hold an operand, from the innermost to its home."""
    part = "I" if operand == "W" and _shares_input_route(layer, hardware) else operand
    memories = hardware.levels(part)
    names = [memory.name for memory in memories]
    if not names:
        raise UserError(f"No memory of {hardware.name} holds {part}. Add it to the operands of the outermost memory.")
    home = dict(residence.homes).get(operand, names[-1])
    if home not in names:
        raise UserError(f"{operand} cannot stay in {home}. The memories that hold it are {', '.join(names)}.")
    return tuple(
        Level(memory, part, hardware.served(memory, part), part in memory.bypass and memory.name != home)
        for memory in memories[: names.index(home) + 1]
    )


def _shares_input_route(layer: Layer, hardware: Hardware) -> bool:
    """The second input of an element-wise layer is an activation too, so it goes I's way where both fit."""
    if layer.is_product:
        return False
    bits = precision_of(layer, hardware)
    return all(
        memory.size_bits is None or memory.size_bits >= (memory.buffers or 1) * (bits.W + bits.I)
        for memory in hardware.levels("I")
    )
