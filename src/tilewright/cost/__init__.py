"""The analytical model: energy, cycles and the reasons for them."""

from tilewright.cost.model import estimate, evaluate
from tilewright.cost.records import Accesses, Cost, LevelCost, Phases, PortLoad

__all__ = ["Accesses", "Cost", "LevelCost", "Phases", "PortLoad", "estimate", "evaluate"]
