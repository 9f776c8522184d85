"""Finding mappings: the exact mapper, the classic strategies, and planning across layers."""

from tilewright.search.network import DEFAULT_TIME_LIMIT, exact, lower_bound, map_network, prepare, solve_all
from tilewright.search.request import Found, Objective, Request, Strategy

__all__ = [
    "DEFAULT_TIME_LIMIT",
    "Found",
    "Objective",
    "Request",
    "Strategy",
    "exact",
    "lower_bound",
    "map_network",
    "prepare",
    "solve_all",
]
