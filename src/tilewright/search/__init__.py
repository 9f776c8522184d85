"""Finding mappings: the exact mapper, the classic strategies, and planning across layers."""

from tilewright.search.network import (
    DEFAULT_TIME_LIMIT,
    Solved,
    exact,
    lower_bound,
    map_network,
    prepare,
    solve_all,
    solve_leaves,
)
from tilewright.search.plans import complete, default_schedule, plan_network, replan, replayed
from tilewright.search.request import Found, Objective, Request, Strategy

__all__ = [
    "DEFAULT_TIME_LIMIT",
    "Found",
    "Objective",
    "Request",
    "Solved",
    "Strategy",
    "complete",
    "default_schedule",
    "exact",
    "lower_bound",
    "map_network",
    "plan_network",
    "prepare",
    "replan",
    "replayed",
    "solve_all",
    "solve_leaves",
]
