"""Why a layer has no mapping, and what would give it one."""

from dataclasses import replace

from tilewright.cost import estimate
from tilewright.cost.capacity import Overflow, overflows
from tilewright.errors import DoesNotFit, UserError
from tilewright.mapping import Cut, Loop, Mapping, route
from tilewright.search.request import Request
from tilewright.search.space import axis_rules, pinned_order
from tilewright.units import format_size


def why_nothing_fits(request: Request) -> UserError:
    """The error for a request that has no mapping, told from its smallest tiles."""
    name = request.layer.name
    spatial = {axis.name: axis_rules(request, axis).pinned for axis in request.hardware.axes}
    overflow = _overflow(request, spatial)
    if overflow is None:
        return UserError(
            f"Layer {name}: the pinned order does not go with any allowed unrolling. "
            f"Its sizes must fit the steps that the unrolling leaves; change them or leave them out."
        )
    enlarge = f"{overflow.memory.name} to {format_size(overflow.needed_bits)}"
    for axis, loops in spatial.items():
        for loop in loops:
            for size in range(loop.size - 1, 0, -1):
                fewer = tuple(Loop(loop.name, size) if other is loop else other for other in loops)
                if _overflow(request, spatial | {axis: fewer}) is None:
                    fix = f"Unroll {loop.name} on {axis} by {size} or less, or enlarge {enlarge}."
                    return DoesNotFit(f"Layer {name}: {overflow.describe('this unrolling')} {fix}")
    homes = {
        route(request.layer, request.hardware, x, request.residence)[-1].memory.name
        for x in overflow.tenants
        if x in request.layer.operands
    }
    if overflow.memory.name in homes:
        return DoesNotFit(f"Layer {name}: {overflow.describe('the layer')} Enlarge {enlarge}, or shrink the layer.")
    other = "unroll less" if any(spatial.values()) else "use fewer bits"
    return DoesNotFit(f"Layer {name}: {overflow.describe('the smallest tile')} Enlarge {enlarge}, or {other}.")


def _overflow(request: Request, spatial: dict[str, tuple[Loop, ...]]) -> Overflow | None:
    """The first memory that cannot hold the smallest tiles, with every optional level bypassed."""
    layer, hardware = request.layer, request.hardware
    mapping = Mapping(spatial, (), {}, request.residence)
    temporal = _sparing_order(request, mapping)
    cuts = {}
    for operand in layer.operands:
        *inner, home = route(layer, hardware, operand, request.residence)
        cuts[operand] = {level.memory.name: Cut(0, level.memory.buffers or 1) for level in inner if not level.optional}
        cuts[operand][home.memory.name] = Cut(len(temporal))
    mapping = replace(mapping, temporal=temporal, cuts=cuts)
    return next(overflows(hardware, mapping, estimate(layer, hardware, mapping).levels), None)


def _sparing_order(request: Request, mapping: Mapping) -> tuple[Loop, ...]:
    """The pinned loops and then the reductions, which spares the room of partial sums where it can."""
    layer = request.layer
    left = {name: -(-size // mapping.unrolled(name)) for name, size in layer.loops}
    rest = sorted(left, key=lambda name: name in layer.output.loops)
    temporal = []
    for name, size in (*pinned_order(request), *((name, None) for name in rest)):
        temporal.append(Loop(name, size or left[name]))
        left[name] = -(-left[name] // temporal[-1].size)
    return tuple(temporal)
