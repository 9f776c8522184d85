"""The ways to stack a pool's memories in one place, inside the PE or outside it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tilewright.hardware.space import Part, Pool, Space
from tilewright.hardware.validity import OPERANDS

_SHARINGS = (("W",), ("I",), ("O",), ("W", "I"), ("W", "O"), ("I", "O"), ("W", "I", "O"))


class Placement(NamedTuple):
    """A memory of the pool, put to use."""

    part: Part
    operands: tuple[str, ...]
    in_pe: bool


# The levels of one place, innermost first.
Stack = tuple[Placement, ...]


def levels(space: Space, in_pe: bool) -> list[Placement]:
    """Each memory with each group of operands of which it can hold one element apiece, by rising size."""
    bits = space.bits._replace(O=max(space.bits.O, space.bits.partial))
    return [
        Placement(part.serving(len(operands)), operands, in_pe)
        for part in _pool(space, in_pe).parts
        for operands in _SHARINGS
        if part.size_bits >= sum(map(bits.of, operands))
    ]


def stacks(space: Space, in_pe: bool) -> Iterator[Stack]:
    """Every stack once: its levels always come in the order of `levels`, so no two are the same hardware."""
    pool, choices = _pool(space, in_pe), levels(space, in_pe)

    def grown(stack: Stack, start: int, paths: dict[str, tuple[int, ...]]) -> Iterator[Stack]:
        if all(len(path) >= pool.least_levels for path in paths.values()):
            yield stack
        if all(len(path) == pool.most_levels for path in paths.values()):
            return
        for number, level in enumerate(choices[start:], start):
            size = level.part.size_bits
            if all(_may_follow(paths[operand], size, space, pool) for operand in level.operands):
                longer = {operand: (*paths[operand], size) for operand in level.operands}
                yield from grown((*stack, level), number + 1, paths | longer)

    return grown((), 0, dict.fromkeys(OPERANDS, ()))


def count_stacks(space: Space, in_pe: bool) -> int:
    """How many stacks there are, without making them. Exact up to 2^53."""
    pool = _pool(space, in_pe)
    sizes = sorted({part.size_bits for part in pool.parts})

    def state(depth: int, size: int) -> tuple[int, ...]:
        """A path with only what decides its future: its length and, unless it is full, its last size."""
        return (size if depth < pool.most_levels else 0,) * depth

    paths = sorted({(), *(state(depth, size) for depth in range(1, pool.most_levels + 1) for size in sizes)})
    counts = np.zeros((len(paths),) * len(OPERANDS))
    counts[0, 0, 0] = 1
    for level in levels(space, in_pe):
        size = level.part.size_bits
        before = [number for number, path in enumerate(paths) if _may_follow(path, size, space, pool)]
        after = [paths.index(state(len(paths[number]) + 1, size)) for number in before]
        held = [operand in level.operands for operand in OPERANDS]
        sources, targets = (np.ix_(*(moved if x else range(len(paths)) for x in held)) for moved in (before, after))
        np.add.at(counts, targets, counts[sources])
    deep = [number for number, path in enumerate(paths) if len(path) >= pool.least_levels]
    return int(counts[np.ix_(deep, deep, deep)].sum())


def path_of(stack: Stack, operand: str) -> list[Placement]:
    return [level for level in stack if operand in level.operands]


def is_even(stack: Stack) -> bool:
    """Whether all operands pass the same number of levels."""
    return len({len(path_of(stack, operand)) for operand in OPERANDS}) == 1


def _may_follow(sizes: tuple[int, ...], size: int, space: Space, pool: Pool) -> bool:
    below = sizes[-1] if sizes else 0
    return len(sizes) < pool.most_levels and size > below and size >= space.size_ratio * below


def _pool(space: Space, in_pe: bool) -> Pool:
    return space.in_pe if in_pe else space.outside_pe
