"""The room that a tile takes in a memory, which may leave out its zeros."""

import math

from tilewright.cost.traffic import Nest, Side
from tilewright.mapping.sparse import Storage


def room_for(stored: Storage, elements: float, most_values: float = math.inf) -> float:
    """The bits to set aside for so many elements. They are never fewer than the mean, nor more than without a format.

    Bernstein's inequality bounds the non-zeros of a tile, whatever its size.
    """
    if stored.bits == stored.dense_bits:
        return elements * stored.dense_bits
    mean, third = elements * stored.share, stored.surprise / 3
    values = mean + third + math.sqrt(third * third + 2 * stored.surprise * mean * (1 - stored.share))
    extra = max(0.0, min(values, most_values) - mean) * stored.value_bits
    return min(elements * stored.dense_bits, -(-(elements * stored.bits + extra) * (1 - 1e-13) // 1))


def room(nest: Nest, side: Side, stored: Storage, elements: float) -> float:
    """The bits for a side's tile, which has so many elements. They never fall as the tile grows to a multiple."""
    if stored.loop < 0 or side.shares[stored.loop].copies > 1:
        return room_for(stored, elements)
    share = side.shares[stored.loop]
    length = min(share.size, nest.dims[stored.loop].tile * share.served)
    straddled = (length + 2 * stored.group - math.gcd(int(length), stored.group) - 1) // stored.group
    groups = min(straddled, -(-share.size // stored.group))
    whole = share.size // stored.group * stored.kept + min(share.size % stored.group, stored.kept)
    return room_for(stored, elements, elements / length * min(groups * stored.kept, whole))
