"""Finding mappings: the exact mapper, the classic strategies, and planning across layers."""

from tilewright.search.request import Found, LayerPlan, Objective, Plan, Request, Strategy

__all__ = ["Found", "LayerPlan", "Objective", "Plan", "Request", "Strategy"]
