"""A bound from the rivalry between operands.

A loop that lets one operand stay put makes the tiles of the other two grow. Of three cuts, one for each
operand, the outermost can have all its reuse, but only if its tile holds the loops that the inner two reuse.
Trying the six orders bounds what the three cost together above their floors.
"""

import math

from tilewright.cost.boundary import round_up
from tilewright.search.mapper.floors import port_floor
from tilewright.search.mapper.jit import kernel
from tilewright.search.mapper.ranking import beats, plain_rank
from tilewright.search.mapper.records import MAX_DIVISORS, Curve, Edge, Group, Member, Operand, Rank, Search


@kernel
def set_surpluses(search: Search, bar: Rank) -> bool:
    """Bound each group of a candidate whose floors are set. False as soon as that misses the bar.

    Group 0 is the one under the homes, and also bounds the outermost port.
    """
    for x in range(3):
        operand = search.operands[x]
        operand.reuse_steps = operand.reuse_length = operand.tap_length = 1.0
        for d in range(search.dim_count):
            dim = search.dims[d]
            if dim.reuses == x:
                operand.reuse_steps *= dim.steps
                operand.reuse_length *= dim.length
                operand.tap_length *= dim.length if dim.is_taps else 1
        if operand.divided != operand.reuse_length:
            _list_divisors(search, operand, x)
    for g in range(search.group_count):
        search.groups[g].surplus = 0.0
    for k in range(search.group_count):
        g = (search.vetoing_group + k) % search.group_count
        search.groups[g].surplus, cycles = _bound_group(search, search.groups[g])
        if g == 0 and cycles < math.inf:
            search.floor_cycles = max(search.floor_cycles, round_up(port_floor(search, search.outer_port) + cycles))
        energy = search.floor_energy + surplus(search, -1)
        if energy == math.inf or not beats(plain_rank(search, energy, search.floor_cycles), bar):
            if search.groups[g].surplus > search.groups[search.vetoing_group].surplus:
                search.vetoing_group = g
            return False
    return True


@kernel
def surplus(search: Search, groups: int) -> float:
    """The least energy above the floors that a set of groups adds."""
    most = 0.0
    for p in range(2):
        total = 0.0
        for g in range(search.group_count):
            if (groups & search.partitions[p]) >> g & 1:
                total += search.groups[g].surplus
        most = max(most, total)
    return most


@kernel
def least_prime(number: int) -> int:
    prime = 2
    while prime * prime <= number:
        if number % prime == 0:
            return prime
        prime += 1
    return number


@kernel
def _list_divisors(search: Search, operand: Operand, x: int) -> None:
    """The products that the operand's reuse can take, rising. None if they are too many to list."""
    divisors = operand.divisors
    operand.divided, operand.divisor_count = operand.reuse_length, 0
    divisors[0], count = 1.0, 1
    for d in range(search.dim_count):
        left = search.dims[d].length if search.dims[d].reuses == x else 1
        while left > 1:
            prime = least_prime(left)
            left //= prime
            if 2 * count > MAX_DIVISORS:
                return
            # Merge the list with its multiples from the top down, then close the gap that duplicates leave.
            old, scaled, free = count - 1, count - 1, 2 * count
            while old >= 0 or scaled >= 0:
                kept = divisors[old] if old >= 0 else 0.0
                multiple = divisors[scaled] * prime if scaled >= 0 else 0.0
                free -= 1
                divisors[free] = max(kept, multiple)
                old, scaled = old - (kept >= multiple), scaled - (multiple >= kept)
            count = 2 * count - free
            for k in range(count):
                divisors[k] = divisors[free + k]
    operand.divisor_count = count


@kernel
def _bound_group(search: Search, group: Group) -> tuple[float, float]:
    for x in range(3):
        if not search.operands[x].divisor_count:
            return 0.0, 0.0
        _set_member(search, search.members[x], x, group.targets[x])
    energy = cycles = math.inf
    search.work -= 700
    for order in range(6):
        x = order >> 1
        y = (x + 1 + (order & 1)) % 3
        first, second = search.operands[x], search.operands[y]
        top = best = second.divisor_count - 1
        for k in range(first.divisor_count if group.targets[x] else 1):
            a = first.divisors[k]
            # Finished outputs are narrower, so a whole loop may fit where part of it does not.
            best = top if a >= first.reuse_steps else best
            b = second.divisors[top]
            if not _fits(search, x, y, a, b):
                while best >= 0 and not _fits(search, x, y, a, second.divisors[best]):
                    best -= 1
                if best < 0:
                    continue
                b = second.divisors[best]
            one, two = search.members[x], search.members[y]
            times = max(1.0, one.reuse / a) if a < first.reuse_steps else 0.0
            again = max(1.0, two.reuse / b) if b < second.reuse_steps else 0.0
            energy = min(energy, _extra(one.energy, times) + _extra(two.energy, again))
            cycles = min(cycles, _extra(one.cycles, times) + _extra(two.cycles, again))
        if energy == 0 and cycles == 0:
            break
    return energy, cycles


@kernel
def _extra(curve: Curve, times: float) -> float:
    return curve.jump + curve.slope * (times - 1) if times else 0.0


@kernel
def _fits(search: Search, x: int, y: int, a: float, b: float) -> bool:
    """Whether operand x can be reused `a` times and then operand y `b` times, with the third cut outermost."""
    one, two, three = search.members[x], search.members[y], search.members[3 - x - y]
    first, second = search.operands[x], search.operands[y]
    # A window's tile grows with its longer loop at least in proportion, but hardly with its taps.
    beyond_taps = max(1.0, a / first.tap_length)
    room_one = one.wide_unit if a < first.reuse_steps else one.unit
    room_two = (two.wide_unit if b < second.reuse_steps else two.unit) * (beyond_taps if two.windowed else a)
    room_three = three.unit * (beyond_taps * max(1.0, b / second.tap_length) if three.windowed else a * b)
    if three.memory >= 0:
        room_three += room_one * (one.memory == three.memory) + room_two * (two.memory == three.memory)
    if two.memory >= 0 and one.memory == two.memory:
        room_two += room_one
    return room_one <= one.capacity and room_two <= two.capacity and room_three <= three.capacity


@kernel
def _set_member(search: Search, member: Member, x: int, target: int) -> None:
    """Where bypass offers several edges into the target, take the kindest figure of any."""
    member.memory, member.windowed = -1, False
    member.capacity = member.unit = member.wide_unit = 0.0
    member.reuse = member.energy.jump = member.energy.slope = math.inf if target else 0.0
    member.cycles.jump = member.cycles.slope = member.reuse
    edges, growth = 0, 0.0
    for e in range(search.edge_count):
        edge = search.edges[e]
        if edge.operand == x and edge.target == target:
            edges += 1
            member.reuse = min(member.reuse, _most_reuse(search, edge))
            for own, other in ((member.energy, edge.energy), (member.cycles, edge.cycles)):
                own.jump, own.slope = min(own.jump, max(other.jump, 0.0)), min(own.slope, other.slope)
            _set_room(search, member, edge)
            growth = max(growth, member.capacity / member.unit)
    if edges > 1:
        member.memory, member.capacity, member.unit, member.wide_unit = -1, growth, 1.0, 1.0


@kernel
def _most_reuse(search: Search, edge: Edge) -> float:
    reuse = 1.0
    for d in range(search.dim_count):
        if edge.holds and search.dims[d].reuses == edge.operand:
            share = search.sides[edge.ideal.child].shares[d]
            reuse *= share.size / share.copies if share.served == 1 else search.dims[d].steps
    return reuse


@kernel
def _set_room(search: Search, member: Member, edge: Edge) -> None:
    if edge.source == 0:
        member.capacity, member.unit, member.wide_unit = 1.0 if edge.holds else math.inf, 1.0, 1.0
        return
    operand = search.operands[edge.operand]
    level = operand.levels[edge.source]
    side = search.sides[level.side]
    elements = side.padded_served * max(level.buffers, 1) * (1 - 1e-12)
    for d in range(search.dim_count):
        dim = search.dims[d]
        if side.relevant >> d & 1 and not (side.in_windows and dim.is_taps):
            extent = dim.room_extent if side.in_windows else side.shares[d].size
            elements *= min(side.shares[d].served, min(extent, dim.steps * side.shares[d].served) / dim.length)
    member.memory, member.capacity, member.windowed = level.memory, search.free[level.memory], side.in_windows != 0
    member.unit, member.wide_unit = elements * operand.bits, elements * operand.partial_bits
