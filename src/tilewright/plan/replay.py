"""A stored plan, as rules for the network that it was made for."""

from dataclasses import dataclass, field

from tilewright.mapping import Mapping, Rules
from tilewright.plan.tree import Group
from tilewright.precision import Precision


@dataclass(frozen=True)
class Replay(Rules):
    """`entries` pin the layers' mappings. Under a shared loop, each is that of a tile, and may have `parts`."""

    tree: tuple[Group, ...] = ()
    parts: dict[str, dict[str, Mapping]] = field(default_factory=dict)
    outdated: frozenset[str] = frozenset()  # layers that were read in another form then
    widths: dict[str, Precision] = field(default_factory=dict)  # of layers whose tensors have been widened since
    overlaps: bool = False
    objective: str | None = None
