"""Whether a mapping describes the whole of a layer on an accelerator. Capacity is the cost model's to check."""

import math
from collections.abc import Iterator

from tilewright.errors import UserError
from tilewright.hardware import Hardware
from tilewright.mapping.placement import resolved
from tilewright.mapping.routes import Level, route
from tilewright.mapping.schedule import Mapping
from tilewright.workload import Layer, Relevance


def check_structure(layer: Layer, hardware: Hardware, mapping: Mapping) -> None:
    """Raise a UserError for the first rule that the mapping breaks."""
    for problem in _problems(*resolved(layer, hardware, mapping)):
        raise UserError(f"Layer {layer.name}: {problem}")


def _problems(layer: Layer, hardware: Hardware, mapping: Mapping) -> Iterator[str]:
    yield from _loop_problems(layer, mapping)
    units = {axis.name: axis.size for axis in hardware.axes}
    for axis, loops in mapping.spatial.items():
        if axis not in units:
            yield f"{hardware.name} has no axis {axis}. Its axes are {', '.join(units)}."
        elif (used := math.prod(loop.size for loop in loops)) > units[axis]:
            yield f"axis {axis} has {units[axis]} units and the mapping unrolls {used} on it. Unroll less."
    for axis, kind in hardware.macro.kinds.items() if hardware.macro and layer.is_product else ():
        for name, size in mapping.spatial.get(axis, ()):
            if size > 1 and layer.kind(name) != kind:
                yield f"axis {axis} of an in-memory macro unrolls only {kind} loops, and {name} is none. Move it."
    for memory, bits in mapping.residence.reserved_bits:
        if bits < 0 or memory not in (level.name for level in hardware.memories):
            yield f"{bits} bits cannot be reserved in {memory}. Name a memory of {hardware.name} and a positive size."
    if set(mapping.cuts) != set(layer.operands):
        yield f"the mapping cuts {', '.join(mapping.cuts) or 'nothing'}. Give cuts for {', '.join(layer.operands)}."
    for operand in layer.operands:
        yield from _cut_problems(layer, mapping, operand, route(layer, hardware, operand, mapping.residence))


def _loop_problems(layer: Layer, mapping: Mapping) -> Iterator[str]:
    for name, size in (*mapping.temporal, *(loop for loops in mapping.spatial.values() for loop in loops)):
        if size < 1:
            yield f"loop {name} has size {size}. Give it 1 or more."
        if name not in layer.sizes and size > 1:
            yield f"it has no loop {name}. Its loops are {', '.join(layer.sizes)}."
    for name, size in layer.loops:
        unrolled = mapping.unrolled(name)
        if (covered := unrolled * mapping.steps(name)) < size:
            yield f"the mapping covers {covered} of the {size} steps of {name}. Add a loop over the rest."
        if covered > 2**16 * size:
            yield f"the mapping runs {covered} steps of {name}, which has {size}. Shrink its loops."
        if unrolled > size:
            yield f"{name} has {size} steps and the mapping unrolls {unrolled}. Unroll it by {size} or less."


def _cut_problems(layer: Layer, mapping: Mapping, operand: str, levels: tuple[Level, ...]) -> Iterator[str]:
    cuts = mapping.cuts[operand]
    names = [level.memory.name for level in levels]
    for name in sorted(cuts.keys() - names):
        yield f"{operand} has a cut in {name}, which does not hold it. Its memories are {', '.join(names)}."
    below, sliding = 0, ""
    for level in levels:
        memory, home = level.memory, level is levels[-1]
        if memory.name not in cuts:
            if not level.optional:
                yield f"{operand} may not bypass {memory.name}. Give it a cut there."
            continue
        cut = cuts[memory.name]
        if sliding and cut.loops == below - 1:
            yield (
                f"the window of {operand} in {sliding} slides along {mapping.temporal[cut.loops].name}, "
                f"so {memory.name} must hold that loop too. Cut it after {below} loops or more, or drop the window."
            )
        if not below <= cut.loops <= len(mapping.temporal) or (home and cut.loops < len(mapping.temporal)):
            yield (
                f"{operand} is cut after {cut.loops} loops in {memory.name}. "
                f"Cuts must rise with the memories and end at all {len(mapping.temporal)} loops."
            )
        if cut.buffers < 1 or (not home and memory.buffers not in (None, cut.buffers)):
            yield f"{operand} has {cut.buffers} buffers in {memory.name}. Give it {memory.buffers or '1 or more'}."
        if cut.window and (memory.window == "none" or operand == "O"):
            yield f"{operand} cannot slide a window in {memory.name}. That takes an input, in a memory with `window`."
        if cut.window and not _slides(layer, mapping, operand, cut.loops):
            yield f"the window of {operand} in {memory.name} needs a partly relevant loop directly above its cut."
        below, sliding = cut.loops + cut.window, memory.name * cut.window


def _slides(layer: Layer, mapping: Mapping, operand: str, loops: int) -> bool:
    above = mapping.temporal[loops : loops + 1]
    return any(layer.relevance(operand, loop.name) is Relevance.PARTLY for loop in above)
