"""A layer on one unit of an accelerator, restated as a plain layer on a plain array.

The cost model, the mapper and the executor know one array and its memories. A vector unit is such an array with one
axis, under the memory that it works from; packed groups are a product with more channels and filters.
"""

from dataclasses import replace
from functools import lru_cache

from tilewright.errors import UserError, suggestion
from tilewright.hardware import REGISTERS, Axis, Flow, Hardware, Memory, Narrow, Port, Throughput, Unroll, VectorUnit
from tilewright.hardware.links import exchange
from tilewright.mapping.packing import pack, packable
from tilewright.mapping.routes import precision_of
from tilewright.mapping.schedule import Mapping, Residence
from tilewright.mapping.work import (
    ARRAY,
    PASS,
    collective_of,
    lane_cycles,
    link_for,
    operations_of,
    reduces,
    row_passes,
)
from tilewright.precision import MAX_BITS
from tilewright.workload import Index, Layer, LoopKind, Operation, Statement
from tilewright.workload.body import COLLECTIVES, renamed

LANES, TERMS = "lanes", "terms"
LINK_LANES = 4096  # more elements than a link takes in a cycle


def placed(layer: Layer, hardware: Hardware, unit: str = ARRAY, packed: int = 1) -> tuple[Layer, Hardware]:
    """The layer and the array that a mapping with this `unit` and `packed` speaks of."""
    if packed > 1:
        layer = pack(layer, packed)
    if layer.body.function in COLLECTIVES:
        hardware = _as_link(layer, hardware)
    elif unit:
        vector = _able_unit(layer, hardware, unit)
        step = max(1.0, lane_cycles(operations_of(layer), vector) / layer.iterations)
        array = _as_array(hardware, vector, step, reduces(layer))
        hardware = array if _row_fits(layer, array) else _as_array(hardware, vector, step, True)
    elif narrow := narrow_for(layer, hardware):
        hardware = _narrowed(hardware, narrow)
    if hardware.macro and not layer.is_product:
        hardware = replace(hardware, macro=None)  # its rows and columns are then axes like any others
    return _with_rows(layer, hardware) if layer.row and PASS not in layer.sizes else (layer, hardware)


def resolved(layer: Layer, hardware: Hardware, mapping: Mapping) -> tuple[Layer, Hardware, Mapping]:
    """`placed` for a mapping, and the mapping without its unit and packing. Doing it again changes nothing."""
    if not mapping.unit and mapping.packed == 1 and is_plain(layer, hardware):
        return layer, hardware, mapping
    layer, array = placed(layer, hardware, mapping.unit, mapping.packed)
    return layer, array, Mapping(mapping.spatial, mapping.temporal, mapping.cuts, within(mapping.residence, array))


def is_plain(layer: Layer, hardware: Hardware) -> bool:
    """Whether `placed` leaves a layer on the array as it is."""
    if hardware.macro and not layer.is_product:
        return False
    return not layer.row and not narrow_for(layer, hardware)


def narrow_for(layer: Layer, hardware: Hardware) -> Narrow | None:
    """The narrowest of the array's other widths that holds both factors of a product."""
    if not hardware.narrow or not layer.is_product:
        return None
    bits = precision_of(layer, hardware)
    return min((narrow for narrow in hardware.narrow if narrow.bits >= max(bits.W, bits.I)), default=None)


def within(residence: Residence, hardware: Hardware) -> Residence:
    """A residence without the room that it reserves in memories which a placed unit does not reach."""
    names = {memory.name for memory in hardware.memories}
    return residence._replace(reserved_bits=tuple(pair for pair in residence.reserved_bits if pair[0] in names))


def alike(layer: Layer, hardware: Hardware) -> Layer:
    """The layer without what cannot change its cost here. Layers that are equal in this form share one search."""
    anonymous = layer.anonymous()
    if any(operand.dims for operand in layer.operands.values()) and packable(anonymous) != packable(layer):
        return layer
    if not hardware.vector_units or not layer.epilogue:
        return anonymous
    names = {statement.name: f"${number}" for number, statement in enumerate(layer.epilogue)}
    return replace(
        anonymous, epilogue=tuple(Statement(names[x.name], "", renamed(x.value, names)) for x in layer.epilogue)
    )


def _able_unit(layer: Layer, hardware: Hardware, name: str) -> VectorUnit:
    names = [unit.name for unit in hardware.vector_units]
    if name not in names:
        advice = suggestion(name, names) if names else "Leave the unit out."
        raise UserError(f"Layer {layer.name}: {hardware.name} has no vector unit {name}. {advice}")
    unit = hardware.vector_unit(name)
    lacking = (
        ["products"] if layer.is_product else [f"{x} operations" for x in operations_of(layer) if x not in unit.classes]
    )
    if lacking:
        raise UserError(f"Layer {layer.name}: the unit {name} does no {lacking[0]}. Name another, or leave it out.")
    return unit


@lru_cache(maxsize=64)
def _narrowed(hardware: Hardware, narrow: Narrow) -> Hardware:
    """The products that one unit adds up are an axis under every memory."""
    terms = Axis(TERMS, narrow.rate, dataflow=(Unroll(LoopKind.REDUCTION),))
    memories = tuple(replace(memory, serves=(*memory.serves, TERMS)) for memory in hardware.memories)
    return replace(hardware, axes=(*hardware.axes, terms), memories=memories, mac_pj=narrow.energy_pj, narrow=())


def _as_link(layer: Layer, hardware: Hardware) -> Hardware:
    """A collective is a unit at the outermost memory, which passes elements on as fast as the links take them."""
    if hardware.stands_for:
        return hardware
    link, points = link_for(layer, hardware), layer.iterations * layer.repeats
    collective, chips, pitch = collective_of(layer)
    cost = exchange(hardware.links, collective, points * precision_of(layer, hardware).I, chips, pitch)
    step = max(1.0, cost.cycles * LINK_LANES / points)
    passing = Throughput(Operation.OPAQUE, 1 / step, cost.energy_pj / points)
    array = _as_array(
        hardware, VectorUnit(link.name, LINK_LANES, hardware.levels("I")[-1].name, (passing,)), step, False
    )
    return replace(array, startup_cycles=hardware.startup_cycles + cost.latency_cycles)


@lru_cache(maxsize=256)
def _as_array(hardware: Hardware, unit: VectorUnit, step_cycles: float, sums: bool) -> Hardware:
    first = hardware.memory(unit.memory)
    served = hardware.served(first, "I")
    outer = [axis._replace(systolic=False, dataflow=None) for axis in hardware.axes if axis.name not in served]
    lanes = Axis(LANES + "'" * any(axis.name == LANES for axis in outer), unit.lanes)
    memories = [_accumulator()] if sums else []
    for memory in hardware.memories[hardware.memories.index(first) :]:
        reach = frozenset[str]().union(*(hardware.served(memory, operand) for operand in memory.operands))
        serves = (lanes.name, *(axis.name for axis in outer if axis.name in reach))
        own = replace(memory, serves=serves, whole_tiles=False, folds=False)
        memories.append(_worked_from(own, unit) if memory is first else own)
    return replace(
        hardware,
        axes=(lanes, *outer),
        memories=tuple(memories),
        mac_cycles=step_cycles,
        vector_units=(unit,),
        narrow=(),
        stands_for=unit.name,
    )


def _worked_from(memory: Memory, unit: VectorUnit) -> Memory:
    ports = memory.ports
    if unit.bits_per_cycle:
        taken = {(operand, flow) for operand in memory.operands for flow in (Flow.READ_DOWN, Flow.WRITE_FROM_BELOW)}
        like = memory.port("I", Flow.READ_DOWN) or ports[0]
        rate = unit.bits_per_cycle / like.width_bits
        own = [
            Port(
                f"{unit.name}_{way}", like.width_bits, like.word_bits, frozenset(x for x in taken if x[1] is flow), rate
            )
            for way, flow in (("read", Flow.READ_DOWN), ("write", Flow.WRITE_FROM_BELOW))
        ]
        ports = (*own, *(port._replace(carries=port.carries - taken) for port in ports if port.carries - taken))
    return replace(memory, ports=ports, bypass=())


def _accumulator() -> Memory:
    """A lane's registers for the sum in hand and the last one. Their energy is part of each operation's."""
    ports = tuple(Port(flow.name.lower(), MAX_BITS, 1, frozenset({("O", flow)})) for flow in Flow)
    return Memory(REGISTERS, 2 * MAX_BITS, ("O",), (), ports, 0.0, 0.0)


def _with_rows(layer: Layer, hardware: Hardware) -> tuple[Layer, Hardware]:
    """A row waits on the chip until its reductions are known. One that finds no room comes in once for each pass."""
    memory = _row_memory(hardware)
    if _row_fits(layer, hardware):
        if memory.size_bits and memory is not hardware.levels("I")[-1]:
            smaller = replace(memory, size_bits=memory.size_bits - _row_bits(layer, hardware))
            hardware = replace(hardware, memories=tuple(smaller if x is memory else x for x in hardware.memories))
        return replace(layer, loops=((PASS, 1), *layer.loops)), hardware
    passes = row_passes(layer)
    inputs = tuple(x._replace(indices=(Index.plain(PASS, passes), *x.indices), dims=()) for x in layer.inputs)
    return (
        replace(layer, loops=((PASS, passes), *layer.loops), inputs=inputs),
        replace(hardware, mac_cycles=max(1.0, hardware.mac_cycles / passes)),
    )


def _row_memory(hardware: Hardware) -> Memory:
    """The outermost on the chip, or for a host its own."""
    return hardware.levels("I")[-2:][0]


def _row_fits(layer: Layer, hardware: Hardware) -> bool:
    size_bits = _row_memory(hardware).size_bits
    return not layer.row or size_bits is None or 2 * _row_bits(layer, hardware) <= size_bits


def _row_bits(layer: Layer, hardware: Hardware) -> int:
    return layer.sizes[layer.row] * precision_of(layer, hardware).I
