"""The tiles of a candidate: the divisors of its temporal sizes, with one axis for each loop and prime.

A point has a number, which rises with every coordinate, and a packed form with a guard bit over each coordinate.
"""

from tilewright.search.compiler.jit import kernel
from tilewright.search.records.limits import MAX_TILES
from tilewright.search.records.problem import LoopState
from tilewright.search.records.search import Search

MAX_POINTS = 1 << 22
THINNEST = 32  # leaves a single point


@kernel
def least_prime(number: int) -> int:
    prime = 2
    while prime * prime <= number:
        if number % prime == 0:
            return prime
        prime += 1
    return number


@kernel
def lay_out(search: Search, thinning: int) -> int:
    """Build the lattice. Returns its points, or 0 if they are too many.

    A thinned lattice has one axis for each loop: its primes in rising order, `thinning // 2` of them to a step.
    """
    points, tiles, shift = 1, 0, 0
    search.lattice.axis_count = search.lattice.guards = 0
    for d in range(search.dim_count):
        dim = search.dims[d]
        dim.first_tile, dim.tile_count, dim.stride, dim.fields = tiles, 1, points, 0
        search.lattice.tiles[tiles].size, search.lattice.tiles[tiles].packed = 1, 0
        left = dim.length if thinning < THINNEST else 1
        while left > 1:
            top = _list_steps(search, left, thinning)
            left //= search.lattice.steps[top]
            if points * (top + 1) > MAX_POINTS or tiles + dim.tile_count * (top + 1) + search.dim_count > MAX_TILES:
                return 0
            shift = _add_axis(search, d, points, shift, top)
            _multiply_tiles(search, dim)
            points *= top + 1
        for k in range(tiles, tiles + dim.tile_count):
            search.lattice.tiles[k].positions = -(-dim.steps // search.lattice.tiles[k].size)
        tiles, dim.per_lap = tiles + dim.tile_count, 1 / points
    for x in range(3):
        operand = search.operands[x]
        operand.fields = 0
        for d in range(search.dim_count):
            operand.fields |= search.dims[d].fields if operand.relevant >> d & 1 else 0
    return points


@kernel
def _add_axis(search: Search, d: int, stride: int, shift: int, top: int) -> int:
    """Returns where the next axis starts in a packed point."""
    width = 1
    while top >> width:
        width += 1
    axis = search.lattice.axes[search.lattice.axis_count]
    axis.dim, axis.stride, axis.shift, axis.mask, axis.top = d, stride, shift, (1 << width) - 1, top
    search.lattice.axis_count += 1
    search.dims[d].fields |= axis.mask << shift
    search.lattice.guards |= 1 << shift + width
    return shift + width + 1


@kernel
def _list_steps(search: Search, left: int, thinning: int) -> int:
    """Write the factors along the next axis of a loop into `search.lattice.steps`, and return the place of the last."""
    search.lattice.steps[0], top, primes, first = 1, 0, 0, least_prime(left)
    while left > 1 and (thinning > 1 or left % first == 0):
        prime = least_prime(left)
        if primes % max(1, thinning // 2) == 0:
            top += 1
            search.lattice.steps[top] = search.lattice.steps[top - 1]
        search.lattice.steps[top] *= prime
        left, primes = left // prime, primes + 1
    return top


@kernel
def _multiply_tiles(search: Search, dim: LoopState) -> None:
    axis = search.lattice.axes[search.lattice.axis_count - 1]
    axis.prime = least_prime(search.lattice.steps[1])
    for step in range(1, axis.top + 1):
        for k in range(dim.first_tile, dim.first_tile + dim.tile_count):
            tile, below = search.lattice.tiles[k + step * dim.tile_count], search.lattice.tiles[k]
            tile.size, tile.packed = below.size * search.lattice.steps[step], below.packed | step << axis.shift
    dim.tile_count *= axis.top + 1


@kernel
def go_to(search: Search, point: int) -> tuple[int, int]:
    """Make a point the nest's tile. Returns its packed form, and the loops that run in it."""
    packed = running = 0
    middle = point + 0.5  # multiplying is quicker than dividing, and half a point keeps it clear of rounding
    for d in range(search.dim_count):
        dim = search.dims[d]
        above = int(middle * dim.per_lap)
        dim.at, point = dim.first_tile + point - above * dim.tile_count, above
        tile = search.lattice.tiles[dim.at]
        dim.placed, dim.tile, dim.positions = tile.size, min(tile.size, dim.steps), tile.positions
        packed |= tile.packed
        running |= (tile.size > 1) << d
    return packed, running


@kernel
def within(search: Search, inner: int, outer: int) -> bool:
    """Whether one packed point divides another: no coordinate's subtraction borrows its guard bit."""
    return ((outer | search.lattice.guards) - inner) & search.lattice.guards == search.lattice.guards


@kernel
def follows_order(search: Search, along: int, run: int) -> bool:
    """Whether the current tile, grown `run` times along a loop, can be the inner part of the pinned order."""
    for d in range(search.dim_count):
        search.lattice.reached[d] = 1
    for k in range(search.space.order_count):
        d, size = search.space.order[k].dim, search.space.order[k].size
        target = search.lattice.reached[d] * size if size else search.dims[d].length
        tile = search.lattice.tiles[search.dims[d].at].size * (run if d == along else 1)
        if tile % target:
            for other in range(search.dim_count):
                size = search.lattice.tiles[search.dims[other].at].size * (run if other == along else 1)
                if other != d and size != search.lattice.reached[other]:
                    return False
            return target % tile == 0
        search.lattice.reached[d] = target
    return True
