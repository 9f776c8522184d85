"""The costs in a hardware file: estimated where it leaves them out, and left out where estimated."""

from contextlib import suppress
from dataclasses import replace

from tilewright.errors import UserError
from tilewright.formats.hardware_schema import HardwareFile, MemoryEntry, VectorUnitEntry
from tilewright.hardware import Hardware, Memory, VectorUnit
from tilewright.hardware.estimates import mac_estimate, memory_estimate, vector_estimate
from tilewright.hardware.technology import MacCosts, MemoryCosts, mac_costs
from tilewright.precision import Precision
from tilewright.units import format_area, format_energy, format_power

Entries = dict[str, object]


def read_mac(file: HardwareFile, bits: Precision) -> MacCosts:
    mac = file.mac
    if mac.energy is not None and (mac.area is not None or file.node is None):
        return MacCosts(mac.energy, mac.area or 0.0, mac.leakage or 0.0)
    if file.node is None or file.number_format != "int":
        raise UserError(
            "the MAC's costs are missing. Give `mac: {energy: 1 pJ, area: 600 um2}`, "
            "or for integers `node: 45 nm` to have them estimated."
        )
    estimate = mac_costs(bits, file.node)
    energy_pj = estimate.energy_pj if mac.energy is None else mac.energy
    return MacCosts(energy_pj, *_static(estimate.area_mm2, estimate.leakage_mw, mac.area, mac.leakage))


def priced_memory(memory: Memory, entry: MemoryEntry, node_nm: float | None) -> Memory:
    read_pj, write_pj = (entry.energy if own is None else own for own in (entry.read_energy, entry.write_energy))
    if None not in (read_pj, write_pj) and (entry.area is not None or not (node_nm and entry.size)):
        node_nm, estimate = None, MemoryCosts(0.0, 0.0, 0.0)
    else:
        estimate = memory_estimate(memory, node_nm)
    return replace(memory, **estimate.under(read_pj, write_pj, entry.area, entry.leakage)._asdict(), node_nm=node_nm)


def priced_unit(unit: VectorUnit, entry: VectorUnitEntry, bits: Precision, node_nm: float | None) -> VectorUnit:
    """A unit that lists its operations has no estimates."""
    if entry.operations:
        unit = unit._replace(operations=entry.operations.throughputs())
    elif node_nm:
        unit = vector_estimate(unit, bits, node_nm)
    else:
        raise UserError("its operations are missing. Give them, or `node: 45 nm` to have them estimated.")
    area_mm2, leakage_mw = _static(unit.area_mm2, unit.leakage_mw, entry.area, entry.leakage)
    return unit._replace(area_mm2=area_mm2, leakage_mw=leakage_mw)


def _static(area_mm2: float, leakage_mw: float, own_mm2: float | None, own_mw: float | None) -> tuple[float, ...]:
    return MemoryCosts(0.0, 0.0, area_mm2, leakage_mw).under(None, None, own_mm2, own_mw)[2:]


def mac_entries(hardware: Hardware) -> Entries:
    estimate = mac_estimate(hardware)
    estimated = estimate and estimate.energy_pj == hardware.mac_pj
    energy = {} if estimated else {"energy": format_energy(hardware.mac_pj, exact=True)}
    return energy | _static_entries(hardware.mac_area_mm2, hardware.mac_leakage_mw, estimate, bool(hardware.node_nm))


def memory_entries(memory: Memory, hardware: Hardware) -> Entries:
    estimate = None
    with suppress(UserError):
        estimate = memory.node_nm and memory_estimate(memory, memory.node_nm)
    entries: Entries = {} if memory.banks == 1 else {"banks": memory.banks}
    if estimate and memory.node_nm != hardware.node_nm:
        entries["node"] = node_entry(memory.node_nm)
    for way in ("read", "write"):
        if not estimate or getattr(estimate, f"{way}_pj") != getattr(memory, f"{way}_pj"):
            entries[f"{way}_energy"] = format_energy(getattr(memory, f"{way}_pj"), exact=True)
    has_node = bool(memory.size_bits and (estimate or hardware.node_nm))
    return entries | _static_entries(memory.area_mm2, memory.leakage_mw, estimate or None, has_node)


def unit_entries(unit: VectorUnit, hardware: Hardware) -> Entries:
    if hardware.node_nm and (estimate := vector_estimate(unit, hardware.bits, hardware.node_nm))[:4] == unit[:4]:
        return _static_entries(unit.area_mm2, unit.leakage_mw, estimate, True)
    operations = {name: {"rate": rate, "energy": format_energy(pj, exact=True)} for name, rate, pj in unit.operations}
    return _static_entries(unit.area_mm2, unit.leakage_mw, None, False) | {"operations": operations}


def node_entry(node_nm: float | None) -> str | None:
    return f"{node_nm!r} nm".replace(".0 ", " ") if node_nm else None


def _static_entries(
    area_mm2: float, leakage_mw: float, estimate: MacCosts | MemoryCosts | VectorUnit | None, has_node: bool
) -> Entries:
    """Under a node, an area of zero has to be written."""
    entries: Entries = {}
    if estimate and estimate.area_mm2 == area_mm2:
        implied_mw = estimate.leakage_mw
    else:
        implied_mw, entries = 0.0, {"area": format_area(area_mm2, exact=True)} if area_mm2 or has_node else {}
    return entries if leakage_mw == implied_mw else entries | {"leakage": format_power(leakage_mw, exact=True)}
