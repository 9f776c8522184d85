"""Collectives as layers, and a rough time for any kernel, by which splits are compared before one is planned."""

from dataclasses import replace
from functools import lru_cache

from tilewright.chips.program import Kernel, Stored
from tilewright.hardware import Flow, Hardware
from tilewright.hardware.links import Collective
from tilewright.mapping import placed, precision_of, route, unit_for
from tilewright.precision import Precision
from tilewright.workload import Expr, Opaque, View
from tilewright.workload.steps import opaque_layer


@lru_cache(maxsize=4096)
def collective_kernel(collective: Collective, chips: int, pitch: int, source: Stored, elements: int) -> Kernel:
    """From `source` to so many elements, among `chips` chips that lie `pitch` apart."""
    source = source._replace(transient=False)
    views = View.whole("source", (source.elements,)), View.whole("target", (elements,))
    layer = opaque_layer("", collective.value, Opaque(views[:1], views[1:]), views[0], source.elements, ())
    body, width = Expr(collective.value, ("I", float(chips), float(pitch))), int(source.width)
    layer = replace(layer, body=body, bits=Precision(I=width, O=width))
    return Kernel(layer, (source, source._replace(elements=elements)))


def roofline(kernel: Kernel, hardware: Hardware) -> tuple[float, float]:
    """The kernel's fixed cycles, and those of its busy units or of its bytes, whichever are more."""
    if (key := ("roofline", id(hardware))) in kernel.known:
        return kernel.known[key][1:]  # type: ignore[no-any-return]
    layer, array = placed(kernel.layer, hardware, unit_for(kernel.layer, hardware))
    stored, bits = dict(zip(kernel.names, kernel.tensors, strict=True)), precision_of(layer, array)
    busy = {"": layer.iterations / array.units * array.mac_cycles}
    for name, operand in layer.operands.items():
        home = route(layer, array, name)[-1]
        port = home.port(Flow.WRITE_FROM_BELOW if name == "O" else Flow.READ_DOWN)
        if port and not stored[operand.tensor].transient:
            cycles = layer.elements(name) * bits.of(name) / (port.width_bits * port.reached_rate)
            busy[home.memory.name] = busy.get(home.memory.name, 0.0) + cycles
    kernel.known[key] = (
        hardware,
        array.startup_cycles,
        max(busy.values()) * layer.repeats,
    )  # the value keeps the id alive
    return array.startup_cycles, max(busy.values()) * layer.repeats
