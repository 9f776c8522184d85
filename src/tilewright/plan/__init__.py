"""A whole network on an accelerator: the value that is searched, saved, priced, executed and compiled."""

from tilewright.plan.tree import Group, Kept, Leaf, Plan

__all__ = ["Group", "Kept", "Leaf", "Plan"]
