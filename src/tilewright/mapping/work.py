"""The scalar operations in a layer, the vector unit that does them, and what they cost there."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from tilewright.errors import UserError
from tilewright.hardware import Hardware, Link, VectorUnit
from tilewright.hardware.links import Collective
from tilewright.mapping.routes import Level, precision_of
from tilewright.workload import Expr, Layer, LoopKind, Operation
from tilewright.workload.body import COLLECTIVES, FUNCTIONS, ROW_REDUCTIONS, Argument, steps_of

ARRAY = ""  # the MAC array, where a unit's name is asked for
PASS = "PASS"  # the loop over the times that a placed layer's rows come in


class Work(NamedTuple):
    """A vector unit's busy cycles and energy."""

    cycles: float = 0.0
    energy_pj: float = 0.0


def operations_of(layer: Layer) -> dict[Operation, float]:
    """The operations of each class in one repeat, without a product's MACs."""
    results = layer.elements("O")
    counts = _counts([statement.value for statement in layer.epilogue], results, layer)
    if not layer.is_product:
        points = layer.iterations // layer.sizes.get(PASS, 1)
        counts.update(_counts([layer.body], points, layer))
        if reduces(layer):
            counts[Operation.ARITHMETIC] += points
    return dict(counts)


def reduces(layer: Layer) -> bool:
    """Whether several points of the loop nest give one result."""
    return bool(layer.windows("O")) or any(n > 1 and layer.kind(loop) is LoopKind.REDUCTION for loop, n in layer.loops)


def can_do(hardware: Hardware, operations: Iterable[Operation]) -> bool:
    """Whether a product's epilogue may have these. It runs on the first vector unit, or without one for nothing."""
    return not hardware.vector_units or hardware.vector_units[0].classes.issuperset(operations)


def unit_for(layer: Layer, hardware: Hardware) -> str:
    """The first vector unit that can do all of a layer. Products, and what no unit can do, run on the array."""
    if layer.body.function in COLLECTIVES:
        return link_for(layer, hardware).name
    if layer.is_product or not hardware.vector_units:
        return ARRAY
    needed = operations_of(layer)
    return next((unit.name for unit in hardware.vector_units if unit.classes.issuperset(needed)), ARRAY)


def collective_of(layer: Layer) -> tuple[Collective, int, int]:
    """A collective's kind, its chips, and how far apart they lie."""
    chips, pitch = (int(x) for x in layer.body.arguments if isinstance(x, float))
    return Collective(layer.body.function), chips, pitch


def link_for(layer: Layer, hardware: Hardware) -> Link:
    """The farthest link that a collective crosses."""
    _, chips, pitch = collective_of(layer)
    if not (link := next((link for link in hardware.links if link.chips // pitch >= chips), None)):
        raise UserError(f"Layer {layer.name}: no link of {hardware.name} joins {chips * pitch:,} chips. Add one.")
    return link


def vector_work(layer: Layer, hardware: Hardware, unit: str = ARRAY) -> Work:
    """One repeat of a layer on a unit with all its lanes busy. On the array, it is that of a product's epilogue."""
    if not hardware.vector_units or not (unit or layer.is_product):
        return Work()
    vector = hardware.vector_unit(unit) if unit else hardware.vector_units[0]
    counts = operations_of(layer)
    if layer.is_product and _dequantizes(layer, hardware):
        counts[Operation.ARITHMETIC] = counts.get(Operation.ARITHMETIC, 0) + layer.elements("W")
    issued = max(lane_cycles(counts, vector), layer.iterations if unit else 0)
    return Work(
        issued / (vector.lanes * hardware.instances(hardware.memory(vector.memory))),
        sum(counts.get(Operation(name), 0) * energy_pj for name, _, energy_pj in vector.operations),
    )


def finishes_between(layer: Layer, hardware: Hardware, child: Level | None, parent: Level | None, home: bool) -> bool:
    """Whether a product's epilogue is done on this part of the outputs' way: that into the vector unit's memory."""
    if not layer.is_product or not hardware.vector_units:
        return False
    names = [memory.name for memory in hardware.memories]
    below, above = (names.index(level.memory.name) if level else -1 for level in (child, parent))
    own = names.index(hardware.vector_units[0].memory)
    return below < own and (home or own <= above)


def _dequantizes(layer: Layer, hardware: Hardware) -> bool:
    """Stored values are widened if they have scales of their own, or if floats multiply them by wider ones."""
    bits = precision_of(layer, hardware)
    return bool(layer.scale_bits) or (hardware.number_format != "int" and bits.W < bits.I)


def lane_cycles(counts: dict[Operation, float], unit: VectorUnit) -> float:
    """The classes take turns in a lane."""
    return sum(counts.get(Operation(name), 0) / rate for name, rate, _ in unit.operations)


def row_passes(layer: Layer) -> int:
    """How often a row is read if it cannot be kept: once for each reduction that waits for another, and once more."""
    depths: dict[Argument, int] = {}
    for step in steps_of([layer.body]):
        below = max((depths.get(argument, 0) for argument in step.arguments), default=0)
        depths[step] = below + (step.function in ROW_REDUCTIONS)
    return depths[layer.body] + 1


def _counts(values: list[Expr], points: int, layer: Layer) -> Counter[Operation]:
    """What depends only on a row's reductions, such as the root of a variance, is computed once for the row."""
    counts: Counter[Operation] = Counter()
    once_a_row: set[Argument] = set()
    for step in steps_of(values):
        shared = bool(once_a_row) and all(x in once_a_row or isinstance(x, float | int) for x in step.arguments)
        if shared or step.function in ROW_REDUCTIONS:
            once_a_row.add(step)
        if operation := FUNCTIONS[step.function]:
            counts[operation] += math.ceil(points / layer.sizes.get(layer.row, 1)) if shared else points
    return counts
