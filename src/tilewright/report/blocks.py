"""A network in few rows: repeated blocks once with their count, and layers of little weight together."""

import heapq
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from tilewright.plan import Leaf

LONGEST_BLOCK = 128


class Row(NamedTuple):
    """Some layers, of which `places` has `repeats` times as many as the row describes.

    The row of a repeated block has a row for each of its `members`.
    """

    label: str
    places: Sequence[int]
    repeats: int = 1
    members: tuple["Row", ...] = ()


def rows_of(leaves: Sequence[Leaf], most: int) -> list[Row]:
    """At most so many rows, members included. What takes the fewest cycles loses its detail first."""
    rows = _blocks(leaves)

    def cycles(row: Row) -> int:
        return sum([leaves[place].cost.cycles for place in row.places])

    def joined(first: Row, second: Row) -> Row:
        places = sorted([*first.places, *second.places])
        start, stop = first.label.partition(" … ")[0], second.label.rpartition(" … ")[2]
        return Row(f"{start} … {stop}", places, first.repeats if first.repeats == second.repeats else 1)

    rows = rows if len(rows) <= 8 * most else _coarse(leaves, rows, most)
    weights = [[cycles(x) for x in row.members or (row,)] for row in rows]
    while sum(1 + len(row.members) for row in rows) > most:
        within = ((own[n] + own[n + 1], at, n) for at, own in enumerate(weights) for n in range(len(own) - 1))
        plain = (at for at in range(len(rows) - 1) if not rows[at].members and not rows[at + 1].members)
        weight, at, n = min([*within, *((weights[at][0] + weights[at + 1][0], at, -1) for at in plain)])
        if n < 0:
            both = joined(*(_named(leaves, x) for x in rows[at : at + 2]))
            rows[at : at + 2], weights[at : at + 2] = [both._replace(repeats=1)], [[weight]]
        else:
            members = (*rows[at].members[:n], joined(*rows[at].members[n : n + 2]), *rows[at].members[n + 2 :])
            rows[at] = rows[at]._replace(members=members if len(members) > 1 else ())
            weights[at][n : n + 2] = [weight]
    return rows


def _blocks(leaves: Sequence[Leaf]) -> list[Row]:
    numbers: dict[object, int] = {}
    forms = [numbers.setdefault((x.layer.op, x.layer.loops, x.layer.repeats), len(numbers)) for x in leaves]
    rows, start = [], 0
    while start < len(forms):
        periods = (n for n in range(1, LONGEST_BLOCK + 1) if forms[start + n : start + n + 1] == [forms[start]])
        period, count = max(((n, _repeats(forms, start, n)) for n in periods), key=_worth, default=(1, 1))
        if shift := _natural_start(leaves, forms, start, period, count):
            rows += [Row(leaves[place].layer.name, [place]) for place in range(start, start + shift)]
            start += shift
        period, stop = (period, start + period * count) if count > 1 else (1, start + 1)
        members = (range(first, stop, period) for first in range(start, start + period))
        inner = [Row(_common([leaves[place].layer.name for place in own]), own, count) for own in members]
        label = f"{inner[0].label} … {inner[-1].label}"
        rows.append(Row(label, range(start, stop), count, tuple(inner)) if period > 1 else inner[0])
        start = stop
    return rows


def _natural_start(leaves: Sequence[Leaf], forms: list[int], start: int, period: int, count: int) -> int:
    """Of the places where as many repeats could begin, the one whose layers' names have the fewest prefixes."""
    shifts = [n for n in range(period if count > 1 else 1) if _repeats(forms, start + n, period) >= count]
    scopes = [re.sub(r"[./][^./]*$", "", leaf.layer.name) for leaf in leaves[start : start + 2 * period]]
    return min(shifts, key=lambda n: len(set(scopes[n : n + period])))


def _worth(block: tuple[int, int]) -> tuple[int, int]:
    period, count = block
    return period * (count - 1), -period


def _repeats(forms: list[int], start: int, period: int) -> int:
    count, block = 1, forms[start : start + period]
    while forms[start + count * period : start + (count + 1) * period] == block:
        count += 1
    return count


def _common(names: list[str]) -> str:
    """`layer*.up` for `layer0.up` and `layer1.up`."""
    parts = [re.split(r"(\d+)", name) for name in names]
    if any(own[::2] != parts[0][::2] for own in parts):
        return f"{names[0]} and alike"
    return "".join(column[0] if len(set(column)) == 1 else "*" for column in zip(*parts, strict=True))


def _named(leaves: Sequence[Leaf], row: Row) -> Row:
    return row._replace(label=" … ".join(leaves[row.places[end]].layer.name for end in (0, -1)))


def _coarse(leaves: Sequence[Leaf], rows: list[Row], most: int) -> list[Row]:
    """Of very many rows, the `most` longest blocks stay, and the others are joined in runs of equal length."""
    blocks = (at for at, row in enumerate(rows) if row.repeats > 1)
    kept = set(heapq.nlargest(most, blocks, key=lambda at: len(rows[at].places)))
    length, coarse = -(-len(rows) // (6 * most)), []
    for _, run in itertools.groupby(range(len(rows)), lambda at: ~at if at in kept else at // length):
        first, *others = (rows[at] for at in run)
        coarse.append(_named(leaves, Row("", range(first.places[0], others[-1].places[-1] + 1))) if others else first)
    return coarse
