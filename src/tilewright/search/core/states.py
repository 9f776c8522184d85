"""What the search makes of a memory hierarchy: its states, and the groups of cuts that compete for reuse."""

import itertools
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

Stops = tuple[tuple[tuple[int, bool], ...], ...]  # for each operand and level: its tier, and whether it is optional


@lru_cache(maxsize=64)
def hierarchy(stops: Stops) -> tuple[list[tuple[int, ...]], tuple[int, int], Any]:
    """The groups of contender cuts, the two ways to pick groups that share no cut, and the states."""
    targets = [[n for n, (_, optional) in enumerate(levels, 1) if not optional] for levels in stops]
    from_the_top = list(itertools.zip_longest(*map(reversed, targets), fillvalue=0))
    tiers = [
        {levels[n - 2][0] if n > 1 else -1: n for n in own[:-1]} for levels, own in zip(stops, targets, strict=True)
    ]
    by_tier = [tuple(own.get(tier, 0) for own in tiers) for tier in sorted(set().union(*tiers))]
    chosen = [_conflicting(from_the_top), _conflicting([from_the_top[0], *by_tier])]
    groups = list(dict.fromkeys([from_the_top[0], *chosen[0], *chosen[1]]))
    first, second = (sum(1 << groups.index(group) for group in partition) for partition in chosen)
    homes = tuple(map(len, stops))
    places = [
        (levels, (levels == homes, _pending(groups, levels), _pending(groups, _next(targets, levels))))
        for levels in itertools.product(*(range(home + 1) for home in homes))
    ]
    states = [(levels, wide, *rest) for levels, rest in places for wide in (False, True)]
    layout = [("levels", np.int64, 3), ("wide", np.bool_), ("done", np.bool_)]
    layout += [("pending_groups", np.int64), ("later_groups", np.int64)]
    return groups, (first, second), np.array(states, layout)


def stuck(stops: Stops, levels: list[int], relevant: list[int]) -> int:
    """Once a tier has a cut, its other cuts can only slide: the loops that matter to their operands must wait."""
    begun = {tier for own, at in zip(stops, levels, strict=True) for tier, skips in own[: max(at - 1, 0)] if not skips}
    loops = 0
    for own, at, mask in zip(stops, levels, relevant, strict=True):
        due = (tier for number, (tier, skips) in enumerate(own[:-1], 1) if number == at or (number > at and not skips))
        loops |= mask if begun.intersection(due) else 0
    return loops


def _conflicting(groups: Iterable[tuple[int, ...]]) -> list[tuple[int, ...]]:
    return [group for group in groups if sum(map(bool, group)) > 1]


def _next(targets: list[list[int]], levels: tuple[int, ...]) -> tuple[int, ...]:
    """The highest level that each operand's next cut can lead to."""
    return tuple(next((n for n in own if n > at), at) for own, at in zip(targets, levels, strict=True))


def _pending(groups: list[tuple[int, ...]], levels: tuple[int, ...]) -> int:
    """The groups whose cuts all lie above the levels."""
    w, i, o = levels
    return sum([1 << g for g, (a, b, c) in enumerate(groups) if not (0 < a <= w or 0 < b <= i or 0 < c <= o)])
