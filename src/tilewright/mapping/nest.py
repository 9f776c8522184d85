"""A mapping as the loop nest that an architect would write."""

from collections.abc import Iterable, Iterator

from tilewright.hardware import Hardware
from tilewright.mapping.placement import resolved
from tilewright.mapping.routes import route
from tilewright.mapping.schedule import Cut, Loop, Mapping
from tilewright.workload import Layer


def loop_nest(layer: Layer, hardware: Hardware, mapping: Mapping) -> list[str]:
    """The nest's lines, from the outermost loop. A memory's tile covers the loops indented under it.

    dram holds W, I, O
    for k in range(4):
      buffer holds W (2 buffers), I, O
      for c in range(64):
        parallel for k in range(16):  # rows
          O[k] += W[c, k] * I[c]
    """
    lines = [f"# on the vector unit {mapping.unit}"] * bool(mapping.unit)
    lines += [f"# {mapping.packed} groups share each tile, along its diagonal"] * (mapping.packed > 1)
    layer, hardware, mapping = resolved(layer, hardware, mapping)
    lines += _remarks(layer, hardware, mapping)
    depth = 0

    def loop(text: str) -> None:
        nonlocal depth
        lines.append("  " * depth + text)
        depth += 1

    if layer.repeats > 1:
        loop(f"repeat {layer.repeats} times:")
    for under in range(len(mapping.temporal), -1, -1):
        lines += ["  " * depth + line for line in _tiles(hardware, mapping, under)]
        if under:
            name, size = mapping.temporal[under - 1]
            loop(f"for {name.lower()} in range({size}):")
    for axis in hardware.axes:
        for name, size in mapping.spatial.get(axis.name, ()):
            loop(f"parallel for {name.lower()} in range({size}):  # {axis.name}")
    return [*lines, "  " * depth + str(layer)]


def brief(loops: Iterable[Loop]) -> str:
    """`K32 C3`, without the loops that run once."""
    return " ".join(f"{name}{':' * name[-1].isdigit()}{size}" for name, size in loops if size > 1)


def _tiles(hardware: Hardware, mapping: Mapping, under: int) -> Iterator[str]:
    for memory in reversed(hardware.memories):
        cuts = {operand: cuts[memory.name] for operand, cuts in mapping.cuts.items() if memory.name in cuts}
        if held := [operand + _manner(cut) for operand, cut in cuts.items() if cut.loops == under]:
            yield f"{memory.name} holds {', '.join(held)}"


def _manner(cut: Cut) -> str:
    manner = [f"{cut.buffers} buffers"] * (cut.buffers > 1) + ["sliding window"] * cut.window
    return f" ({', '.join(manner)})" if manner else ""


def _remarks(layer: Layer, hardware: Hardware, mapping: Mapping) -> Iterator[str]:
    for name, size in layer.loops:
        if (covered := mapping.unrolled(name) * mapping.steps(name)) > size:
            yield f"# {name.lower()} stops at {size} of {covered}: its last tile is short"
    for operand, memory in mapping.residence.homes:
        yield f"# {operand} stays in {memory} between layers"
    for operand in layer.operands:
        for level in route(layer, hardware, operand, mapping.residence):
            if level.memory.name not in mapping.cuts[operand]:
                yield f"# {operand} bypasses {level.memory.name}"
