"""How a layer runs on an accelerator: loops, cuts, and the limits that users put on them."""

from tilewright.mapping.constraints import Constraints, Ordered, PinnedGroup, Rules
from tilewright.mapping.packing import GROUP_IN, GROUP_OUT, packings
from tilewright.mapping.placement import alike, placed, resolved
from tilewright.mapping.routes import Level, precision_of, route
from tilewright.mapping.schedule import Cut, Loop, Mapping, Residence
from tilewright.mapping.validity import check_structure
from tilewright.mapping.work import Work, can_do, operations_of, unit_for, vector_work

__all__ = [
    "GROUP_IN",
    "GROUP_OUT",
    "Constraints",
    "Cut",
    "Level",
    "Loop",
    "Mapping",
    "Ordered",
    "PinnedGroup",
    "Residence",
    "Rules",
    "Work",
    "alike",
    "can_do",
    "check_structure",
    "operations_of",
    "packings",
    "placed",
    "precision_of",
    "resolved",
    "route",
    "unit_for",
    "vector_work",
]
