"""What zeros save, and where an in-memory macro's energy goes."""

from collections import Counter
from collections.abc import Iterator

from tilewright.plan.result import Result
from tilewright.report.tables import Table, table
from tilewright.units import format_count, format_energy, format_share


def summary(result: Result) -> Iterator[str]:
    hardware, costs = result.hardware, [leaf.cost for leaf in result.layers]
    if any(any(leaf.layer.sparsity) for leaf in result.layers):
        yield from _savings(result)
    if any(level.spared != (0,) * 4 for cost in costs for level in cost.levels) and _is_left_to_chance(result):
        sure = f"{100 * hardware.confidence:.6g}%"
        yield f"These are expected costs. Each compressed tile fits its room with a confidence of {sure}."
    if hardware.macro and hardware.clock_hz:
        rate = 2 * hardware.units * hardware.clock_hz / hardware.mac_cycles / 1e12
        yield (
            f"The {hardware.macro.kind} in-memory array peaks at {rate:.3g} TOP/s "
            f"and {2 / hardware.mac_pj:.3g} TOP/s/W at {hardware.bits.W} × {hardware.bits.I} bit. "
            "Noise and accuracy are not modelled."
        )


def _savings(result: Result) -> Iterator[str]:
    costs = [leaf.cost for leaf in result.layers]
    macs, imbalance = sum(cost.spared_macs for cost in costs), sum(cost.imbalance_cycles for cost in costs)
    accesses = sum(sum(level.spared) for cost in costs for level in cost.levels)
    saved = [f"{format_count(macs, 'MAC')} ({format_share(macs / result.macs)})"] if macs else []
    saved += [f"{format_count(accesses)} accesses"] if accesses else []
    waits = f" Units wait {imbalance:,} cycles for others with fewer zeros." if imbalance else ""
    if saved:
        yield f"Zeros spare {' and '.join(saved)}.{waits}"


def _is_left_to_chance(result: Result) -> bool:
    formats = any(x.kind != "pattern" for memory in result.hardware.memories for _, x in memory.formats)
    return formats and any(x and x.random for leaf in result.layers for x in leaf.layer.sparsity)


def macro_energies(result: Result) -> dict[str, float]:
    """By circuit, and then the cells: the weights' innermost memory, in which they are written and chosen."""
    parts = Counter[str]()
    for leaf in result.layers:
        parts.update(leaf.cost.macro_energy_pj)
    cells = result.hardware.levels("W")[0].name
    levels = (level for leaf in result.layers for level in leaf.cost.levels if level.memory == cells)
    return {**parts, f"weights into {cells}": sum(level.energy_pj for level in levels)} if parts else {}


def macro_table(result: Result) -> Table:
    parts = macro_energies(result)
    total = sum(parts.values())
    rows = [(name, format_energy(pj), format_share(pj / total)) for name, pj in parts.items()]
    return table(("In the macro", "Energy", "Share"), rows, footer=("Total", format_energy(total)))
