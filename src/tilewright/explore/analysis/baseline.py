"""Any accelerator's shape, rebuilt from a space's pool at a given area, so that it can be compared fairly."""

import bisect
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilewright.errors import UserError
from tilewright.explore.designs.generation import AREA_DECIMALS, attached, build, memory_of
from tilewright.explore.designs.hierarchies import Placement
from tilewright.explore.designs.places import Place, place_of
from tilewright.explore.search.explorer import Explorer
from tilewright.explore.search.incumbents import Point, best_of
from tilewright.hardware import Hardware, Memory
from tilewright.hardware.space import Array, Part, Space
from tilewright.hardware.validity import MAX_UNITS
from tilewright.units import format_area


def rebuilt_baseline(explorer: Explorer, shape: Hardware, space: Space, area_mm2: float) -> Point:
    """The best accelerator with the levels and the sharing of `shape` that is no larger than the area."""
    candidates = list(dict.fromkeys(_candidates(shape, space, area_mm2)))
    if best := best_of(filter(None, explorer.points(candidates)), explorer.objective):
        return best
    raise UserError(
        f"{shape.name} cannot be built from the pool of {space.name} in {format_area(area_mm2)} so that every layer "
        "fits. Pick a larger design, or add memories to the pool."
    )


def check_pool(shape: Hardware, space: Space, most_mm2: float) -> None:
    """Refuse a shape that the pool cannot build in any area up to the most, before a search has spent its time."""
    for memory in shape.memories:
        place = place_of(shape, memory)
        if place is Place.IN_PE:
            _pe_part(memory, shape, space)
        elif place is Place.OUTSIDE_PE and not space.outside_pe.parts:
            raise _lacking(space, "outside_pe", memory, shape)
    if not any(_candidates(shape, space, most_mm2)):
        raise UserError(
            f"{shape.name} cannot be built from the pool of {space.name} in {format_area(most_mm2)}, the most that the "
            "chosen design can take. Allow a larger design, or add smaller memories to the pool."
        )


def _lacking(space: Space, place: str, memory: Memory, shape: Hardware) -> UserError:
    return UserError(f"The pool of {space.name} has nothing {place} for {memory.name} of {shape.name}. Add a memory.")


def _candidates(shape: Hardware, space: Space, area_mm2: float) -> Iterator[Hardware]:
    """The buffers take every size together, and the array takes the area that is left."""
    on_chip = [memory for memory in shape.memories if place_of(shape, memory) is not Place.DRAM]
    buffers = [memory for memory in on_chip if place_of(shape, memory) is Place.OUTSIDE_PE]
    pe_parts = {x.name: _pe_part(x, shape, space) for x in on_chip if x not in buffers}
    largest_bits = max((memory.size_bits or 0 for memory in buffers), default=0)
    for template in space.outside_pe.parts if buffers else [space.dram]:
        alike = [x for x in space.outside_pe.parts if (x.word_bits, x.banks) == (template.word_bits, template.banks)]
        parts = pe_parts | {
            x.name: _nearest(alike, (x.size_bits or 0) * template.size_bits / largest_bits, 0) for x in buffers
        }
        memories = tuple(_rebuilt(memory, parts[memory.name], memory not in buffers) for memory in on_chip)
        for axes in _with_dataflows(shape.axes, space):
            bare = build(space, axes, (), f"{shape.name}-shaped")
            hardware = replace(bare, memories=(*memories, *bare.memories), schedule=shape.schedule)
            for units in [[unit] for unit in space.vector_units] or [[]]:
                whole = replace(hardware, vector_units=attached(units, hardware.memories, [x.name for x in axes]))
                yield from filter(None, (_filled(whole, area_mm2), _reshaped(whole, space, area_mm2)))


def _pe_part(memory: Memory, shape: Hardware, space: Space) -> Part:
    """The pool's memory that is nearest in elements held, among those that are as wide as an element if any are."""
    own, new = (
        sum(x.partial if operand == "O" else x.of(operand) for operand in memory.operands)
        for x in (shape.bits, space.bits)
    )
    parts = [part for part in space.in_pe.parts if part.size_bits >= new]
    if not parts:
        raise _lacking(space, "in_pe", memory, shape)
    element_bits = new / len(memory.operands)
    wide = [part for part in parts if part.word_bits >= element_bits]
    return _nearest(wide or parts, (memory.size_bits or 0) * new / own, element_bits)


def _nearest(parts: Sequence[Part], size_bits: float, word_bits: float) -> Part:
    return min(parts, key=lambda x: (abs(math.log(x.size_bits / size_bits)), abs(x.word_bits - word_bits)))


def _rebuilt(memory: Memory, part: Part, in_pe: bool) -> Memory:
    new = memory_of(Placement(part.serving(len(memory.operands)), memory.operands, in_pe), ())
    taken = ("size_bits", "ports", "read_pj", "write_pj", "area_mm2", "leakage_mw", "node_nm", "banks")
    return replace(memory, **{name: getattr(new, name) for name in taken})


def _with_dataflows(axes: Array, space: Space) -> Iterator[Array]:
    """A dataflow of its own is kept. A free array gets each of the space's in turn, as the other designs do."""
    listed = [[axis.dataflow for axis in array] for array in space.arrays if len(array) == len(axes)]
    if not listed or any(axis.dataflow is not None for axis in axes):
        listed = [[axis.dataflow for axis in axes]]
    for dataflows in listed:
        unsized = (flow and tuple(x._replace(size=None, exact=False) for x in flow) for flow in dataflows)
        yield tuple(axis._replace(dataflow=flow) for axis, flow in zip(axes, unsized, strict=True))


def _reshaped(hardware: Hardware, space: Space, area_mm2: float) -> Hardware | None:
    """The largest of the space's own arrays that fits: its round sizes may suit the layers better."""
    shapes = (zip(hardware.axes, array, strict=True) for array in space.arrays if len(array) == len(hardware.axes))
    built = (replace(hardware, axes=tuple(own._replace(size=x.size) for own, x in pairs)) for pairs in shapes)
    return max((x for x in built if round(x.area_mm2, AREA_DECIMALS) <= area_mm2), key=lambda x: x.units, default=None)


def _filled(hardware: Hardware, area_mm2: float) -> Hardware | None:
    """The largest array of the same proportions that fits."""
    longest = max((axis.size for axis in hardware.axes), default=1)

    def scaled(length: int) -> Hardware:
        axes = (axis._replace(size=max(1, round(axis.size * length / longest))) for axis in hardware.axes)
        return replace(hardware, axes=tuple(axes))

    lengths = range(1, int(MAX_UNITS ** (1 / max(len(hardware.axes), 1))))
    fitting = bisect.bisect_right(lengths, area_mm2, key=lambda x: round(scaled(x).area_mm2, AREA_DECIMALS))
    return scaled(fitting) if fitting else None
