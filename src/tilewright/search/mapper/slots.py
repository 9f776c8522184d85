"""Setting up the survey: which loop may take how much of which axes."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from tilewright.search.core.problem import OPERANDS, Problem
from tilewright.search.core.symmetry import mirror
from tilewright.search.records.layout import assign, columns, fill
from tilewright.search.space import AxisRules, axis_rules
from tilewright.workload import LoopKind

# Once all loops of a kind are placed, the operand that they reuse can be bounded.
_ORDER = (LoopKind.REDUCTION, LoopKind.FILTERS, LoopKind.GROUPS, LoopKind.POSITIONS)


class _Slot(NamedTuple):
    dim: int
    axis: int
    end_axis: int
    most: int
    pinned: bool


def write_slots(problem: Problem) -> float:
    """Returns the most units that any unrolling uses."""
    nest, search = problem.nest, problem.search
    rules = [axis_rules(problem.request, axis) for axis in nest.hardware.axes]
    limits = [[dict(own.pinned).get(loop) or own.limits.get(loop, 1) for own in rules] for loop in nest.loops]
    sizes = [freedom.extent for freedom in problem.freedoms]
    families = _families(problem.kinds, rules)
    free = [1] * len(rules)
    for family in families:
        free[family.start] = min(math.prod(rules[axis].units for axis in family), 2**62)
    slots = [
        slot
        for d in sorted(range(len(sizes)), key=lambda d: (_ORDER.index(nest.layer.kind(nest.loops[d])), sizes[d]))
        for slot in sorted(_slots(d, nest.loops[d], sizes[d], families, rules), key=lambda slot: not slot.pinned)
    ]
    fixed = math.prod(size for d, size in enumerate(sizes) if all(slot.dim != d for slot in slots))
    later = _later(slots, sizes)
    images = (
        range(len(sizes))
        if problem.order or problem.request.constraints.tiles
        else mirror(nest, problem.freedoms, limits)
    )
    records = search["survey"]["slots"]
    fill(records[[*_Slot._fields, "is_last", "later_loops", "later_iterations", "later_units", "later_pins"]], later)
    assign(records[0], left=sizes[slots[0].dim] if slots else 1, steps=fixed, mirrored=True)
    fill(records[0]["free"], free)
    columns(search["dims"], mirror=images)
    assign(search["survey"], slot_count=len(slots), factors=1)
    fill(search["space"]["units"], [own.units for own in rules])
    if slots:
        search["space"]["limits"][: len(sizes), : len(rules)] = limits
    narrow = list(_narrow_levels(problem))
    fill(search["space"]["narrow"], narrow)
    systolic = any(len(family) > 1 and nest.systolic_axes >> family.start & 1 for family in families)
    assign(search["space"], narrow_count=len(narrow), fill_differs=systolic and nest.fills_once)
    pins = math.prod(slot.most for slot in slots if slot.pinned)
    return float(min(math.prod(free) * pins, math.prod(slot.most for slot in slots)))


def _families(kinds: list[int], rules: list[AxisRules]) -> list[range]:
    """Adjacent axes of one kind. One with a pinned loop stands alone."""
    keys = [-1 - axis if own.pinned else kind for axis, (kind, own) in enumerate(zip(kinds, rules, strict=True))]
    starts = [axis for axis, key in enumerate(keys) if axis == 0 or key != keys[axis - 1]]
    return list(itertools.starmap(range, itertools.pairwise([*starts, len(keys)])))


def _slots(d: int, loop: str, size: int, families: list[range], rules: list[AxisRules]) -> Iterator[_Slot]:
    for family in families:
        pinned = dict(rules[family.start].pinned).get(loop)
        most = pinned or min(size, math.prod([rules[axis].limits.get(loop, 1) for axis in family]))
        if most > 1:
            yield _Slot(d, family.start, family.stop, most, bool(pinned))


def _later(slots: list[_Slot], sizes: list[int]) -> list[tuple[object, ...]]:
    """Each slot with what follows it: whether it is its loop's last, and the loops, units and pins to come."""
    rows: list[tuple[object, ...]] = []
    following, loops, iterations, units, pins = -1, 0, 1.0, 1.0, 1.0
    for slot in reversed(slots):
        if following not in (-1, slot.dim):
            loops, iterations = loops | 1 << following, iterations * sizes[following]
        rows.append((*slot, following != slot.dim, loops, iterations, units, pins))
        following, units, pins = slot.dim, units * slot.most, pins * (slot.most if slot.pinned else 1)
    return rows[::-1]


def _narrow_levels(problem: Problem) -> Iterator[tuple[int, int, int]]:
    """The memories that cannot hold an element for each unit that they serve: the loops, the axes and the elements."""
    nest = problem.nest
    clipped = sum({1 << w.taps for w in nest.windows} | {1 << w.outer for w in nest.windows if w.extent < w.outputs})
    for name, levels in zip(OPERANDS, problem.routes, strict=True):
        for level in levels[:-1]:
            if not level.optional and level.served and level.memory.size_bits is not None:
                elements = int(
                    level.memory.size_bits / nest.storage(name, level).bits / (level.memory.buffers or 1) + 1e-6
                )
                if elements < math.prod(axis.size for axis in nest.hardware.axes if axis.name in level.served):
                    loops = nest.relevant[name] & ~(clipped if name == nest.layer.windowed else 0)
                    yield loops, nest.sides[nest.holder(name, level)].axes, elements
