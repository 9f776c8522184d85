"""One layer in full: its loop nest, and where its energy and its cycles go."""

from collections.abc import Iterator

from tilewright.cost import Cost, LevelCost
from tilewright.cost.loop_info import LoopInfo
from tilewright.hardware import Flow, Hardware
from tilewright.mapping.nest import loop_nest
from tilewright.plan import Leaf
from tilewright.report import loop_info
from tilewright.report.tables import plain, table
from tilewright.units import format_count, format_energy, format_share, format_size


def report(plan: Leaf, hardware: Hardware, info: LoopInfo | None) -> Iterator[str]:
    layer, cost = plan.layer, plan.cost
    yield plain(f"{layer.name} {description(plan)}")
    yield nest(plan, hardware)
    if info:
        yield loop_info.memory_centric_nest(info)
        yield from loop_info.operand_tables(info)
    yield energy_table(cost, hardware)
    yield from cycle_tables(cost)
    yield verdict(cost)


def description(plan: Leaf) -> str:
    layer = plan.layer
    sizes = ", ".join(f"{name} {size:,}" for name, size in layer.loops)
    fused = f", then {', '.join(x.op for x in layer.epilogue)}" if layer.epilogue else ""
    densities = f"; densities {layer.sparsity}" if any(layer.sparsity) else ""
    return plain(f"({layer.op}{fused}): {sizes}; {format_count(plan.cost.macs, 'MAC')}{densities}")


def nest(plan: Leaf, hardware: Hardware) -> str:
    return "\n".join(map(plain, loop_nest(plan.mapped, hardware, plan.mapping)))


def verdict(cost: Cost) -> str:
    return plain(f"Utilisation {format_share(cost.utilisation)}; bottleneck: {cost.bottleneck}.")


def energy_table(cost: Cost, hardware: Hardware) -> str:
    def spent(energy_pj: float) -> tuple[str, str]:
        return format_energy(energy_pj), format_share(energy_pj / cost.energy_pj if cost.energy_pj else 0)

    rows = [
        (
            f"{x.operand} in {x.memory}",
            *spent(x.energy_pj),
            _room(x, hardware),
            *(f"{n:,}" if n else "" for n in x.accesses),
        )
        for x in cost.levels
    ]
    others = {
        "MACs": cost.mac_energy_pj,
        f"{sum(cost.hops.values()):,} hops": cost.hop_energy_pj,
        "Vector work": cost.vector_energy_pj,
        "Fused parameters": cost.fused_energy_pj,
    }
    rows += [(name, *spent(energy_pj)) for name, energy_pj in others.items() if energy_pj]
    first, *flows = (flow.words for flow in Flow)
    header = ("Where", "Energy", "Share", "Holds", f"Elements: {first}", *flows)
    return table(header, rows, footer=("Total", format_energy(cost.energy_pj)))


def _room(level: LevelCost, hardware: Hardware) -> str:
    size_bits = hardware.memory(level.memory).size_bits
    return format_size(level.held_bits) + (f" of {format_size(size_bits)}" if size_bits else "")


def cycle_tables(cost: Cost) -> Iterator[str]:
    parts: list[tuple[str, float]] = [
        *[("Start-up", cost.startup_cycles)] * bool(cost.startup_cycles),
        ("Compute", cost.compute_cycles),
        ("Spatial stalls: idle units", cost.spatial_stall_cycles - cost.fill_cycles - cost.imbalance_cycles),
        *[("Spatial stalls: units with fewer zeros", cost.imbalance_cycles)] * bool(cost.imbalance_cycles),
        *[("Spatial stalls: systolic fill and drain", cost.fill_cycles)] * bool(cost.fill_cycles),
        ("Temporal stalls: waiting for data", cost.temporal_stall_cycles),
        *[("Less what passes beside other layers", -cost.overlapped_cycles)] * bool(cost.overlapped_cycles),
    ]
    ports = [(f"{port.memory} {port.port}", port.busy_cycles) for port in cost.ports if port.busy_cycles]

    def rows(figures: list[tuple[str, float]]) -> list[tuple[str, ...]]:
        return [(name, f"{cycles:,.0f}", format_share(cycles / cost.cycles)) for name, cycles in figures]

    yield table(("Time", "Cycles", "Share"), rows(parts), footer=("Total", f"{cost.cycles:,}"))
    yield table(("Port", "Busy cycles", "Share"), rows(ports))
