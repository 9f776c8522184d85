"""Adding up the costs of things that run one after another."""

from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from typing import Any, TypeVar

from tilewright.cost import Accesses, Cost, LevelCost, PortLoad
from tilewright.cost.records import Phases

Row = TypeVar("Row", LevelCost, PortLoad)
_NAMES = [field.name for field in fields(Cost)]


def summed(counted: Sequence[tuple[int, Cost]]) -> Cost:
    """Each cost so many times. What is no count comes from the one that takes longest."""
    longest = max(counted, key=lambda pair: pair[0] * pair[1].cycles)[1]
    totals: dict[str, Any] = {}
    for name in _NAMES:
        if isinstance(sample := getattr(longest, name), int | float):
            totals[name] = sum([times * getattr(cost, name) for times, cost in counted])
        elif isinstance(sample, dict):
            keys = {key: None for _, cost in counted for key in getattr(cost, name)}
            totals[name] = {x: sum([times * getattr(cost, name).get(x, 0) for times, cost in counted]) for x in keys}
    totals["phases"] = Phases(*_added([(times, cost.phases) for times, cost in counted]))
    totals["utilisation"] = sum([times * cost.utilisation * cost.cycles for times, cost in counted]) / totals["cycles"]
    totals["levels"] = merged_levels((times, level) for times, cost in counted for level in cost.levels)
    totals["ports"] = merged_ports((times, port) for times, cost in counted for port in cost.ports)
    return replace(longest, **totals)


def merged_levels(counted: Iterable[tuple[int, LevelCost]]) -> tuple[LevelCost, ...]:
    """One for each operand and memory. It holds the most that any of them does."""
    levels = (
        own[0][1]._replace(
            accesses=Accesses(*_added([(times, x.accesses) for times, x in own])),
            spared=Accesses(*_added([(times, x.spared) for times, x in own])),
            moved_bits=sum([times * x.moved_bits for times, x in own]),
            energy_pj=sum([times * x.energy_pj for times, x in own]),
            exposed_cycles=sum([times * x.exposed_cycles for times, x in own]),
            held_bits=max([x.held_bits for _, x in own]),
        )
        for own in _by_name(counted)
    )
    return tuple(sorted(levels, key=lambda level: "WIO".index(level.operand)))


def merged_ports(counted: Iterable[tuple[int, PortLoad]]) -> tuple[PortLoad, ...]:
    return tuple(PortLoad(*own[0][1][:2], *_added([(times, x[2:]) for times, x in own])) for own in _by_name(counted))


def _by_name(counted: Iterable[tuple[int, Row]]) -> Iterable[list[tuple[int, Row]]]:
    groups: dict[tuple[str, str], list[tuple[int, Row]]] = {}
    for times, row in counted:
        groups.setdefault(row[:2], []).append((times, row))
    return groups.values()


def _added(counted: Sequence[tuple[int, Sequence[Any]]]) -> list[Any]:
    return [sum([times * row[n] for times, row in counted]) for n in range(len(counted[0][1]))]
