"""The space that every strategy searches: unrollings, the temporal sizes they leave, and the pinned order."""

import itertools
import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilewright.errors import UserError
from tilewright.hardware import COUNTINGS, Axis, Unroll
from tilewright.mapping import Loop, Ordered, route
from tilewright.search.request import Request
from tilewright.workload import Layer, LoopKind

# A loop's tile sizes divide its steps, or else the least common multiple of the steps and one of these.
COARSE = 2**32 * 3
FINE = COARSE * 3 * 5
FINEST = FINE * 3 * 5 * 7 * 11 * 13

Option = tuple[Loop, ...]


class Candidate(NamedTuple):
    """An unrolling, and the product of each loop's temporal factors."""

    spatial: dict[str, Option]
    steps: dict[str, int]


class Freedom(NamedTuple):
    """What the search may do with one loop. Sets of axes are bit masks."""

    extent: int
    pinned_axes: int  # where the user fixed its unrolling
    gapless: bool  # no unit may be left without work
    splitting_axes: int  # unrolled on these, its temporal factors cannot overshoot
    spreads_evenly: bool  # on several axes at once, its unrolling must divide it
    ordered: int  # the product of its sizes in the pinned order
    ordered_least: int  # the fewest steps that need all of those


class AxisRules(NamedTuple):
    """What one axis must unroll, the units that this leaves, and the most that it may unroll of each other loop."""

    pinned: Option
    units: int
    limits: dict[str, int]


def least_factor(size: int, most: int) -> int:
    """The least factor that leaves as few steps of a loop as `most` does."""
    return math.ceil(size / math.ceil(size / most))  # exact for any loop's size, and quicker than whole division


def useful(size: int, unrolled: int, factor: int) -> bool:
    """Whether one of the factors of a loop's unrolling saves a step over the next smaller one."""
    return factor == 1 or -(-size // (unrolled - unrolled // factor)) > -(-size // unrolled)


def admissible(freedom: Freedom, factors: Sequence[int], axes: int) -> bool:
    """Whether a loop may be unrolled by these factors on so many axes."""
    unrolled, used = 1, 0
    for axis in range(axes):
        unrolled, used = unrolled * factors[axis], used + (factors[axis] > 1)
    if unrolled > freedom.extent or (used > 1 and freedom.spreads_evenly and freedom.extent % unrolled):
        return False
    if unrolled * (freedom.ordered_least - 1) >= freedom.extent:
        return False
    for axis in range(axes):
        if not freedom.pinned_axes >> axis & 1 and not useful(freedom.extent, unrolled, factors[axis]):
            return False
    return not freedom.gapless or useful(freedom.extent, unrolled, unrolled)


def temporal_size(freedom: Freedom, factors: Sequence[int], axes: int) -> int:
    """The product of a loop's temporal factors, which the pinned order's sizes divide; 0 if it cannot overshoot."""
    unrolled, split = 1, False
    for axis in range(axes):
        unrolled *= factors[axis]
        split = split or (factors[axis] > 1 and freedom.splitting_axes >> axis & 1 == 1)
    steps = -(-freedom.extent // unrolled)
    size = -(-steps // freedom.ordered) * freedom.ordered
    return 0 if split and size != steps else size


def candidates(request: Request) -> Iterator[Candidate]:
    """Every unrolling that the request allows."""
    axes = request.hardware.axes
    loops = freedoms(request, axes)
    for options in itertools.product(*(axis_options(request, axis) for axis in axes)):
        steps = {}
        for name, freedom in loops.items():
            factors = [dict(option).get(name, 1) for option in options]
            steps[name] = admissible(freedom, factors, len(axes)) and temporal_size(freedom, factors, len(axes))
        if all(steps.values()):
            yield Candidate({axis.name: option for axis, option in zip(axes, options, strict=True)}, steps)


def freedoms(request: Request, axes: Sequence[Axis]) -> dict[str, Freedom]:
    """For each loop longer than 1, in the layer's order. The masks number the axes as they are given."""
    layer = request.layer
    pins = [{rule.loop for rule in _rules(request, axis) or () if rule.exact} for axis in axes]
    in_windows = {loop for index in layer.windows(layer.windowed) for loop in index.loops}
    innermost = route(layer, request.hardware, layer.windowed, request.residence)[0]
    unserved = sum(1 << number for number, axis in enumerate(axes) if axis.name not in innermost.served)
    order = pinned_order(request)
    result = {}
    for name, size in layer.loops:
        if size > 1:
            pinned = sum(1 << number for number, loops in enumerate(pins) if name in loops)
            sizes = [loop.size for loop in order if loop.loop == name and loop.size] or [1]
            product = math.prod(sizes)
            result[name] = Freedom(
                extent=size,
                pinned_axes=pinned,
                gapless=name in in_windows and not pinned and layer.kind(name) is LoopKind.REDUCTION,
                splitting_axes=unserved if name in in_windows else 0,
                # ZigZag counts idle units as busy in any other such unrolling, and its users compare with it.
                spreads_evenly=request.hardware.counting == COUNTINGS["zigzag"] and not pinned,
                ordered=product,
                ordered_least=product - product // sizes[-1] + 1,
            )
    return result


def pinned_order(request: Request) -> tuple[Ordered, ...]:
    """The pinned innermost loops that run more than once."""
    layer, finished, order = request.layer, set(), []
    for name, size in request.constraints.order:
        if not _has_loop(request, name, size or 2):
            continue
        if name in finished:
            raise UserError(f"Layer {layer.name}: the order lists {name} after all of it has run. Give it a size.")
        if size is None:
            finished.add(name)
        if layer.sizes[name] > 1 and size != 1:
            order.append(Ordered(name, size))
        before = math.prod(loop.size or 1 for loop in order[:-1] if loop.loop == name)
        if size and size > 1 and before * (size - 1) >= layer.sizes[name]:
            raise UserError(
                f"Layer {layer.name}: the order runs {before * size} steps of {name}, which has {layer.sizes[name]}. "
                f"Shrink that loop."
            )
    return tuple(order)


def axis_rules(request: Request, axis: Axis) -> AxisRules:
    layer, rules = request.layer, _rules(request, axis)
    if rules is None:
        return AxisRules((), axis.size, {name: min(size, axis.size) for name, size in layer.loops})
    pinned = tuple(Loop(rule.loop, rule.size) for rule in rules if rule.exact and rule.size and rule.size > 1)
    _check_pins(request, axis, pinned)
    units = axis.size // math.prod(size for _, size in pinned)
    free = (loop for loop in layer.loops if loop[0] not in dict(pinned))
    return AxisRules(pinned, units, {name: min(size, units, _limit(layer, rules, name)) for name, size in free})


def axis_options(request: Request, axis: Axis) -> list[Option]:
    """What one axis may unroll, the fullest first."""
    rules, sizes = axis_rules(request, axis), request.layer.sizes
    found = [(rules.pinned, 1)]
    for name, limit in rules.limits.items():
        factors = [n for n in range(2, limit + 1) if useful(sizes[name], n, n)]
        found += [
            ((*option, Loop(name, n)), used * n)
            for option, used in found
            for n in factors[: bisect_right(factors, rules.units // used)]
        ]
    return [option for option, _ in sorted(found, key=lambda pair: (-pair[1], len(pair[0])))]


def _rules(request: Request, axis: Axis) -> tuple[Unroll, ...] | None:
    """The user's rules for an axis within the hardware's dataflow, with each loop named once."""
    layer, constraints = request.layer, request.constraints
    known = [other.name for other in request.hardware.axes]
    for name, _ in constraints.spatial:
        if name not in known:
            raise UserError(f"The constraints name axis {name}; {request.hardware.name} has {', '.join(known)}.")
    dataflow = _dataflow(request, axis)
    asked = dict(constraints.spatial).get(axis.name)
    if asked is None:
        return dataflow
    asked = tuple(
        rule for rule in asked if rule.loop in list(LoopKind) or _has_loop(request, rule.loop, rule.size or 2)
    )
    if dataflow is None:
        return asked
    rules = []
    for name in layer.sizes:
        allowed, wanted = _limit(layer, dataflow, name), _limit(layer, asked, name)
        exact = any(rule.exact and rule.loop == name for rule in asked)
        if any(rule.exact and rule.loop == name for rule in dataflow):
            if wanted < allowed or (exact and wanted > allowed):
                raise UserError(
                    f"Layer {layer.name}: the dataflow of {request.hardware.name} unrolls {name} on {axis.name} by "
                    f"exactly {allowed}, and the constraints {'ask for' if exact else 'allow'} {wanted}. Change either."
                )
            exact = True
        if exact and wanted > allowed:
            raise UserError(
                f"Layer {layer.name}: the dataflow of {request.hardware.name} unrolls {name} on {axis.name} by at most "
                f"{allowed}, and the constraints ask for {wanted}. Change either."
            )
        if min(allowed, wanted) > 1:
            sized = any(rule.loop == name and rule.size for rule in (*asked, *dataflow))
            rules.append(Unroll(name, min(allowed, wanted) if sized or allowed < layer.sizes[name] else None, exact))
    return tuple(rules)


def _dataflow(request: Request, axis: Axis) -> tuple[Unroll, ...] | None:
    """The axis's dataflow for this layer: an exact size names a loop, and is cut down to what the loop has left."""
    layer, rules = request.layer, list[Unroll]()
    if axis.dataflow is None or not layer.is_product:
        return None
    left = {name: size for name, size in layer.loops if size > 1}
    for each in request.hardware.axes[: request.hardware.axes.index(axis) + 1]:
        rules, listed = [], [rule.loop for rule in each.dataflow or ()]
        for rule in each.dataflow or ():
            of_kind = (name for name in left if name not in listed and layer.kind(name) == rule.loop)
            if rule.exact and rule.size and len(names := [rule.loop] if rule.loop in left else list(of_kind)) == 1:
                size = min(rule.size, left[names[0]])
                left[names[0]] //= size
                rules.append(Unroll(names[0], size, exact=True))
            else:
                rules.append(rule._replace(exact=False))
    if (used := math.prod(rule.size or 1 for rule in rules if rule.exact)) > axis.size:
        raise UserError(
            f"Layer {layer.name}: axis {axis.name} has {axis.size} units and its dataflow unrolls exactly {used}. "
            f"Write upper limits as `K <= 8`."
        )
    return tuple(rules)


def _limit(layer: Layer, rules: tuple[Unroll, ...], name: str) -> int:
    """A rule that names the loop wins over one for its kind."""
    own = [rule for rule in rules if rule.loop == name] or [rule for rule in rules if rule.loop == layer.kind(name)]
    return max([rule.size or layer.sizes[name] for rule in own], default=1)


def _has_loop(request: Request, name: str, size: int) -> bool:
    layer = request.layer
    if name not in layer.sizes and size > 1 and not request.constraints.lenient:
        raise UserError(
            f"Layer {layer.name}: the constraints name loop {name}, and its loops are {', '.join(layer.sizes)}."
        )
    return name in layer.sizes


def _check_pins(request: Request, axis: Axis, pinned: Option) -> None:
    layer = request.layer
    if len(dict(pinned)) < len(pinned) or any(name not in layer.sizes for name, _ in pinned):
        raise UserError(f"Layer {layer.name}: pin loops on {axis.name} by name, and each only once.")
    if (used := math.prod(size for _, size in pinned)) > axis.size:
        raise UserError(
            f"Layer {layer.name}: axis {axis.name} has {axis.size} units and the constraints unroll {used} on it. "
            f"Unroll less."
        )
    for name, _ in pinned:
        rules = (rule for each in request.hardware.axes for rule in _rules(request, each) or ())
        unrolled = math.prod(rule.size or 1 for rule in rules if rule.exact and rule.loop == name)
        if unrolled > (size := layer.sizes[name]):
            raise UserError(
                f"Layer {layer.name}: {name} has {size} steps and the constraints unroll {unrolled}. "
                f"Unroll it by {size} or less."
            )


def is_awkward(size: int) -> bool:
    """Whether it has a prime factor above 13."""
    for prime in (2, 3, 5, 7, 11, 13):
        while size % prime == 0:
            size //= prime
    return size > 1


def is_round(size: int) -> bool:
    """Whether it is small, or has small prime factors and divisors that are each at most twice the one before."""
    if size < 11 or size in (12, 14, 15):
        return True
    covered = 1
    for prime in (2, 3, 5, 7):
        while size % (covered * prime) == 0 and prime <= 2 * covered:
            covered *= prime
    return covered == size
