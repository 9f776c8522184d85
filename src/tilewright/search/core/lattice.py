"""The tiles of a candidate: for each loop a set of sizes, ordered by which divides which, under the whole loop.

A point has a size for each loop. Its number rises with every size, and its packed form has a bit for each prime power
that divides one. With 6 steps:

    whole loop      the sizes 2 and 3 divide the steps;
     /   |          4 is *ragged*: it leaves a short last tile
    4    3
    |    |
    2    |
     \\  /
      1
"""

from tilewright.search.compiler.jit import kernel
from tilewright.search.records.limits import MAX_LINKS, MAX_POINTS, MAX_TILES
from tilewright.search.records.problem import LoopState
from tilewright.search.records.progress import Prime, TileSize
from tilewright.search.records.search import Search

THINNEST = 32  # leaves a single point
NO_LINK = -1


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

    A thinned lattice has a chain of sizes for each loop: its primes in rising order, `thinning // 2` to a step.
    Where tiles may be ragged, they are all 2.
    """
    lattice, points = search.lattice, 1
    lattice.tile_count = lattice.link_count = lattice.bits = 0
    for d in range(search.dim_count):
        dim = search.dims[d]
        dim.first_tile, dim.stride, dim.fields = lattice.tile_count, points, 0
        _add_tile(search, dim, 1, 0)
        if dim.steps > 1 and thinning < THINNEST:
            if not (_add_multiples(search, dim) if thinning == 1 else _add_chain(search, dim, thinning // 2)):
                return 0
            if not _add_whole_loop(search, dim):
                return 0
        dim.tile_count = lattice.tile_count - dim.first_tile
        points *= dim.tile_count
        if points > MAX_POINTS:
            return 0
        dim.per_lap = 1 / points
    for x in range(3):
        operand = search.operands[x]
        operand.fields = 0
        for d in range(search.dim_count):
            operand.fields |= search.dims[d].fields if operand.relevant >> d & 1 else 0
    search.budget.work -= 20 * lattice.link_count
    return points


@kernel
def _add_multiples(search: Search, dim: LoopState) -> bool:
    """List the sizes in rising order, by merging the multiples of those listed by each prime. False if too many."""
    lattice, count = search.lattice, _list_primes(search, dim)
    while lattice.tile_count < MAX_TILES - 32 and lattice.link_count < MAX_LINKS - 32:
        size = dim.steps
        for p in range(count):
            size = min(size, _next_multiple(search, dim, lattice.primes[p]))
        if size == dim.steps:
            return True
        tile = _add_tile(search, dim, size, 0)
        for p in range(count):
            prime = lattice.primes[p]
            if prime.multiple == size:
                unused = prime.powers & ~lattice.tiles[prime.cursor].packed
                tile.packed = lattice.tiles[prime.cursor].packed | unused & -unused
                _link(search, dim, prime.cursor, prime.value)
                prime.cursor, prime.multiple = prime.cursor + 1, 0
    return False


@kernel
def _list_primes(search: Search, dim: LoopState) -> int:
    """The primes of the loop's length and of its extra sizes, each with a bit for every power that is short of it."""
    length, extra, count = dim.length, dim.extra, 0
    while length > 1 or extra > 1:
        prime = search.lattice.primes[count]
        prime.value = least_prime(extra if extra > 1 else length)
        prime.powers, prime.cursor, prime.multiple, power = 0, dim.first_tile, 0, 1
        while length % prime.value == 0 or extra % prime.value == 0:
            length //= prime.value if length % prime.value == 0 else 1
            extra //= prime.value if extra % prime.value == 0 else 1
            power *= prime.value
            prime.powers |= _new_bit(search, dim) if power < dim.steps else 0
        count += prime.powers != 0
    return count


@kernel
def _next_multiple(search: Search, dim: LoopState, prime: Prime) -> int:
    """A ragged multiple is only of use if the next smaller factor leaves more positions."""
    while prime.multiple == 0:
        if prime.cursor == search.lattice.tile_count:
            return dim.steps
        tile = search.lattice.tiles[prime.cursor]
        size, before = tile.size * prime.value, tile.positions - 1
        if prime.powers & ~tile.packed and (
            dim.length % size == 0 or before // prime.value < before // (prime.value - 1)
        ):
            prime.multiple = size
        else:
            prime.cursor += 1
    return prime.multiple


@kernel
def _add_chain(search: Search, dim: LoopState, primes_a_step: int) -> bool:
    size, primes = 1, 0
    while size < dim.length:
        size, primes = size * (2 if dim.extra > 1 else least_prime(dim.length // size)), primes + 1
        if primes % primes_a_step == 0 and size < dim.steps:
            below = search.lattice.tile_count - 1
            _add_tile(search, dim, size, dim.fields | _new_bit(search, dim))
            _link(search, dim, below, size // search.lattice.tiles[below].size)
    return True


@kernel
def _add_whole_loop(search: Search, dim: LoopState) -> bool:
    """It lies above every size that has no other multiple, and completes each chain of sizes that divide."""
    lattice = search.lattice
    top = lattice.tile_count
    if lattice.bits > 62 or lattice.link_count + top - dim.first_tile > MAX_LINKS:
        return False
    _new_bit(search, dim)
    _add_tile(search, dim, dim.length, dim.fields)
    for k in range(dim.first_tile, top):
        tile = lattice.tiles[k]
        if tile.first_up == NO_LINK or (dim.extra > 1 and not tile.ragged and _is_prime(dim.length // tile.size)):
            _link(search, dim, k, tile.positions)
    return True


@kernel
def _is_prime(number: int) -> bool:
    return least_prime(number) == number


@kernel
def _new_bit(search: Search, dim: LoopState) -> int:
    bit = 1 << min(search.lattice.bits, 62)
    search.lattice.bits += 1
    dim.fields |= bit
    return bit


@kernel
def _add_tile(search: Search, dim: LoopState, size: int, packed: int) -> TileSize:
    tile = search.lattice.tiles[search.lattice.tile_count]
    tile.size, tile.positions, tile.packed = size, -(-dim.steps // size), packed
    tile.ragged, tile.first_up, tile.first_down = dim.length % size != 0, NO_LINK, NO_LINK
    search.lattice.tile_count += 1
    return tile


@kernel
def _link(search: Search, dim: LoopState, source: int, factor: int) -> None:
    """Join a size to the last one listed."""
    lattice = search.lattice
    link, below, above = lattice.links[lattice.link_count], lattice.tiles[source], lattice.tiles[lattice.tile_count - 1]
    link.distance, link.factor = (lattice.tile_count - 1 - source) * dim.stride, min(factor, below.positions)
    link.next_up, link.next_down = below.first_up, above.first_down
    below.first_up = above.first_down = lattice.link_count
    lattice.link_count += 1


@kernel
def go_to(search: Search, point: int) -> tuple[int, int]:
    """Make a point the nest's tile. Returns its packed form, and the loops that run in it."""
    packed = running = ragged = 0
    middle = point + 0.5  # multiplying is quicker than dividing, and half a point keeps it clear of rounding
    for d in range(search.dim_count):
        dim = search.dims[d]
        above = int(middle * dim.per_lap)
        dim.at, point = dim.first_tile + point - above * dim.tile_count, above
        tile = search.lattice.tiles[dim.at]
        dim.tile, dim.positions = min(tile.size, dim.steps), tile.positions
        packed |= tile.packed
        running |= (tile.size > 1) << d
        ragged |= tile.ragged << d
    search.lattice.ragged = ragged
    return packed, running


@kernel
def within(inner: int, outer: int) -> bool:
    """Whether one packed point divides another."""
    return inner & ~outer == 0


@kernel
def follows_order(search: Search, along: int, end: int) -> bool:
    """Whether the current tile, grown along a loop to size number `end`, can be the inner part of the pinned order."""
    tiles, reached = search.lattice.tiles, search.lattice.reached
    for d in range(search.dim_count):
        reached[d] = 1
    for k in range(search.space.order_count):
        d, size = search.space.order[k].dim, search.space.order[k].size
        target = reached[d] * size if size else search.dims[d].length
        tile = tiles[end if d == along else search.dims[d].at].size
        if tile % target:
            for other in range(search.dim_count):
                if other != d and tiles[end if other == along else search.dims[other].at].size != reached[other]:
                    return False
            return size == 0 or target % tile == 0
        reached[d] = target
    return True
