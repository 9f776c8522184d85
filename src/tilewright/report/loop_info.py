"""Loop information in the terminal and in JSON, with the memory-centric loop nest."""

from collections.abc import Callable
from itertools import zip_longest

from tilewright.cost.loop_info import LevelInfo, LoopInfo, OperandInfo
from tilewright.hardware import Flow
from tilewright.mapping import Loop
from tilewright.report.tables import Table, table

_UNITS = "MAC units"


def operand_tables(info: LoopInfo) -> list[Table]:
    return [_figures(name, operand) for name, operand in info.operands.items()]


def memory_centric_nest(info: LoopInfo) -> str:
    """A column for each operand, from the outermost loop. A temporal loop has one row in all of them."""
    columns = [_between_loops(operand) for operand in info.operands.values()]
    rows: list[tuple[str, ...]] = []
    for under in range(len(info.temporal), -1, -1):
        rows += zip_longest(*(column.get(under, []) for column in columns), fillvalue="")
        if under:
            rows.append(tuple(_loop(info.temporal[under - 1], operand) for operand in info.operands.values()))
    legend = "u: unrolled. r: relevant, ir: irrelevant, pr: partly relevant. A level holds the loops under its name."
    return f"{table(list(info.operands), rows, align='l' * len(columns))}\n{legend}"


def to_dict(info: LoopInfo) -> dict[str, object]:
    return {
        name: {
            "elements": operand.elements,
            "relevance": {loop: relevance.value for loop, relevance in operand.relevance.items()},
            "levels": [_level_to_dict(level) for level in operand.levels],
        }
        for name, operand in info.operands.items()
    }


def _level_to_dict(level: LevelInfo) -> dict[str, object]:
    return level._asdict() | {
        "temporal": [list(loop) for loop in level.temporal],
        "spatial": [list(loop) for loop in level.spatial],
        "duplicate_units": level.duplicate_units,
        "accesses": level.accesses._asdict(),
        "bandwidths": [
            {"memory": x.memory, "required_bits_per_cycle": x.required, "actual_bits_per_cycle": x.actual}
            for x in level.bandwidths
        ],
    }


def _between_loops(operand: OperandInfo) -> dict[int, list[str]]:
    """The levels' names and unrolled loops, by the number of temporal loops under them."""
    lines: dict[int, list[str]] = {}
    under = 0
    for level in operand.levels:
        under += len(level.temporal)
        unrolled = [_loop(loop, operand, "u") for loop in level.spatial]
        lines[under] = [f"[{level.memory or _UNITS}]", *unrolled, *lines.get(under, [])]
    return lines


def _loop(loop: Loop, operand: OperandInfo, mark: str = "") -> str:
    return f"  {loop.name}{mark} {loop.size} {operand.relevance.get(loop.name, 'ir')}"


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{round(value):,}" if value >= 100 or value == round(value) else f"{value:.3g}"


def _bandwidth(level: LevelInfo, own: bool) -> str:
    ends = (x for x in level.bandwidths if (x.memory == level.memory) == own)
    return next((f"{_number(x.required)} of {_number(x.actual)}{' !' * (x.required > x.actual)}" for x in ends), "-")


def _figures(name: str, operand: OperandInfo) -> Table:
    figures: dict[str, Callable[[LevelInfo], float | None]] = {
        "Elements in one unit": lambda level: level.data_per_unit,
        "Elements in all units under a parent": lambda level: level.data_in_all_units,
        "Roof (tiles that would fit)": lambda level: level.roof,
        "MACs served": lambda level: level.macs_served,
        "Turnaround cycles": lambda level: level.turnaround_cycles,
        "Temporal reuse": lambda level: level.temporal_reuse,
        "Spatial reuse": lambda level: level.spatial_reuse,
        "Units in use": lambda level: level.total_units,
        "Unique units": lambda level: level.unique_units,
        "Duplicates of each": lambda level: level.duplicate_units,
    }
    levels = operand.levels
    rows = [(label, *(_number(figure(level)) for level in levels)) for label, figure in figures.items()]
    for flow in Flow if name == "O" else (Flow.READ_DOWN, Flow.WRITE_FROM_ABOVE):
        counts = (_number(level.accesses[flow] if level.memory else None) for level in levels)
        rows.append((f"Elements {flow.words}", *counts))
    rows.append(("bit/cycle needed of its own port", *(_bandwidth(level, own=True) for level in levels)))
    rows.append(("bit/cycle needed of its parent's port", *(_bandwidth(level, own=False) for level in levels)))
    return table((f"{name}, {operand.elements:,} elements", *(level.memory or _UNITS for level in levels)), rows)
