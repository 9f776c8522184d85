"""How a layer runs on an accelerator: loops, cuts, and the limits that users put on them."""

from tilewright.mapping.constraints import Constraints, Ordered, Rules
from tilewright.mapping.routes import Level, precision_of, route
from tilewright.mapping.schedule import Cut, Loop, Mapping, Residence
from tilewright.mapping.validity import check_structure

__all__ = [
    "Constraints",
    "Cut",
    "Level",
    "Loop",
    "Mapping",
    "Ordered",
    "Residence",
    "Rules",
    "check_structure",
    "precision_of",
    "route",
]
