"""The work of a mixture of experts, if every token picks its experts uniformly at random."""

import math

UNIFORM_ROUTING = (
    "Assumed uniform routing: a step reads each expert that it uses once, and uses {used:,.4g} of {count:,} on average."
)
_FINE = 100  # from this size on, rounding is off by half a per cent at most


def expected_experts(count: int, chosen: int, tokens: int) -> float:
    """An expert is idle only if each token passes it over."""
    return count * (1 - (1 - chosen / count) ** tokens)


def routed(count: int, chosen: int, tokens: int, blocks: int) -> list[tuple[int, int]]:
    """For each block, the experts in use and the rows that each gets: whole numbers with the expected means."""
    experts = _dithered(expected_experts(count, chosen, tokens), blocks)
    return [
        (used, rows)
        for used in dict.fromkeys(experts)
        for rows in _dithered(tokens * chosen / used, experts.count(used))
    ]


def _dithered(mean: float, count: int) -> list[int]:
    low = math.floor(mean)
    above = round(mean - low) * count if mean >= _FINE else round((mean - low) * count)
    return [low + 1] * above + [low] * (count - above)
