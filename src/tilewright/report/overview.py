"""A network's result at a glance: where its time and energy go, and the memory that it takes."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tilewright.plan import Plan
from tilewright.plan.footprint import peak_occupancy
from tilewright.report.blocks import Row, rows_of
from tilewright.report.kinds import kinds_of
from tilewright.report.tables import Table, table
from tilewright.units import format_count, format_energy, format_share, format_size


def memory_lines(plan: Plan) -> Iterator[str]:
    for use in peak_occupancy(plan):
        size = plan.hardware.memory(use.memory).size_bits
        parts = {"weights": use.weights, "caches": use.caches, "activations": sum(use.activations.values())}
        tenants = ", ".join(f"{name} {format_size(bits)}" for name, bits in parts.items() if bits)
        room = f" of {format_size(size)}" if size else ""
        yield from [f"Memory: {format_size(use.bits)}{room} in {use.memory} ({tenants})."] * bool(use.bits)


def kind_table(plan: Plan) -> Table | None:
    """None if all layers are of one kind."""
    places: dict[str, list[int]] = {}
    for place, kind in enumerate(kinds_of(plan.network)):
        places.setdefault(kind, []).append(place)
    ranked = sorted(places.items(), key=lambda pair: -sum(plan.layers[x].cost.cycles for x in pair[1]))
    rows = [(kind, f"{len(own):,}", *_shares(plan, own)) for kind, own in ranked]
    return table(("Kind", "Layers", "Cycles", "Energy"), rows) if len(rows) > 1 else None


def block_table(plan: Plan, most: int) -> Table:
    """Each row's figures are for all of its repeats."""

    def cells(row: Row, indent: str = "") -> tuple[str, ...]:
        costs = [plan.layers[place].cost for place in row.places]
        cycles, causes = sum(cost.cycles for cost in costs), Counter[str]()
        for cost in costs:
            causes[cost.bottleneck] += cost.cycles
        numbers = f"{row.places[0] + 1}" + f"-{row.places[-1] + 1}" * (len(row.places) > 1)
        return (
            "" if indent else numbers,
            indent + row.label + f" × {row.repeats}" * (row.repeats > 1 and not indent),
            format_count(sum(cost.macs for cost in costs)),
            format_energy(sum(cost.energy_pj for cost in costs)),
            f"{cycles:,}",
            _shares(plan, row.places)[0],
            format_share(sum(cost.utilisation * cost.cycles for cost in costs) / max(cycles, 1)),
            causes.most_common(1)[0][0],
        )

    rows = [x for row in rows_of(plan.layers, most) for x in (cells(row), *(cells(own, "  ") for own in row.members))]
    return table(
        ("#", "Layers", "MACs", "Energy", "Cycles", "Share", "Utilisation", "Bottleneck"), rows, align="rlrrrrrl"
    )


def _shares(plan: Plan, places: Sequence[int]) -> tuple[str, str]:
    cycles, energy_pj = (sum(getattr(plan.layers[x].cost, name) for x in places) for name in ("cycles", "energy_pj"))
    return format_share(cycles / max(plan.cycles, 1)), format_share(energy_pj / (plan.energy_pj or 1))
