"""A stored plan, as rules for the network that it was made for."""

from dataclasses import dataclass, field

from tilewright.mapping import Mapping, Rules
from tilewright.plan.tree import Group


@dataclass(frozen=True)
class Replay(Rules):
    """`entries` pin the layers' mappings. Under a shared loop, each is that of a tile, and may have `parts`."""

    tree: tuple[Group, ...] = ()
    parts: dict[str, dict[str, Mapping]] = field(default_factory=dict)
    overlaps: bool = False
    objective: str | None = None
