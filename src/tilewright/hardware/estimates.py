"""Which of an accelerator's costs are estimates, and how those follow its sizes and widths.

A cost is an estimate as long as it is what the node gives. So one that was changed in any way counts as given.
"""

from collections.abc import Iterable
from dataclasses import replace

from tilewright.errors import UserError
from tilewright.hardware.accelerator import Hardware, Memory
from tilewright.hardware.technology import MacCosts, MemoryCosts, mac_costs, memory_costs
from tilewright.hardware.vector import Throughput, VectorUnit
from tilewright.precision import Precision

_LANE_STEPS = {"arithmetic": 1, "sigmoid": 4, "special": 4, "opaque": 1}


def memory_estimate(memory: Memory, node_nm: float | None) -> MemoryCosts:
    if node_nm is None or memory.size_bits is None or not memory.ports:
        raise UserError("its energy is missing. Give `energy: 6 pJ`, or a size and `node: 45 nm` to have it estimated.")
    if len({port.width_bits for port in memory.ports}) > 1:
        raise UserError("its costs cannot be estimated for ports of several widths. Give its energy and its area.")
    return memory_costs(memory.size_bits, memory.ports[0].width_bits, node_nm, len(memory.ports), memory.banks)


def mac_estimate(hardware: Hardware, bits: Precision | None = None) -> MacCosts | None:
    """For the accelerator's own widths, or for others, whose adder then takes at least a whole product."""
    if hardware.node_nm is None or hardware.number_format != "int" or hardware.macro:
        return None
    own = hardware.bits
    if bits and (bits.W, bits.I) != (own.W, own.I):
        bits = bits._replace(partial=max(bits.partial, bits.W + bits.I))
    return mac_costs(bits or own, hardware.node_nm)


def vector_estimate(unit: VectorUnit, bits: Precision, node_nm: float) -> VectorUnit:
    """A lane is taken for a MAC as wide as the partial sums, on which a function takes a few steps of a polynomial."""
    lane = mac_costs(Precision(*[bits.partial] * len(bits)), node_nm)
    return unit._replace(
        operations=tuple(Throughput(name, 1 / steps, steps * lane.energy_pj) for name, steps in _LANE_STEPS.items()),
        area_mm2=unit.lanes * lane.area_mm2,
        leakage_mw=unit.lanes * lane.leakage_mw,
    )


def mac_energy_pj(hardware: Hardware, bits: Precision) -> float:
    """Of one MAC at these widths. A given energy holds for any."""
    own = mac_estimate(hardware)
    wanted = own and own.energy_pj == hardware.mac_pj and mac_estimate(hardware, bits)
    return wanted.energy_pj if wanted else hardware.mac_pj


def with_bits(hardware: Hardware, bits: Precision) -> Hardware:
    """As if the file gave these widths."""
    changed = replace(hardware, bits=bits)
    if not (before := mac_estimate(hardware)) or not (after := mac_estimate(changed)):
        return changed
    own = hardware.mac_pj, hardware.mac_area_mm2, hardware.mac_leakage_mw
    energy_pj, area_mm2, leakage_mw = (new if x == old else x for x, old, new in zip(own, before, after, strict=True))
    return replace(changed, mac_pj=energy_pj, mac_area_mm2=area_mm2, mac_leakage_mw=leakage_mw)


def sized_for(hardware: Hardware, widths: Iterable[Precision]) -> Hardware:
    """With estimated MACs as large as the widest of these products needs."""
    own, needed = mac_estimate(hardware), [mac_estimate(hardware, bits) for bits in set(widths)]
    if not own or own.area_mm2 != hardware.mac_area_mm2:
        return hardware
    widest = max(filter(None, needed), key=lambda costs: costs.area_mm2, default=own)
    leakage_mw = widest.leakage_mw if own.leakage_mw == hardware.mac_leakage_mw else hardware.mac_leakage_mw
    return replace(hardware, mac_area_mm2=widest.area_mm2, mac_leakage_mw=leakage_mw)
