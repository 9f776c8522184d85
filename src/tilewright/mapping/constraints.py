"""What users pin about a mapping."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from tilewright.hardware import Unroll
from tilewright.mapping.schedule import Loop, Mapping
from tilewright.workload import Layer


class Ordered(NamedTuple):
    """A temporal loop at a pinned place. Without a size it takes all that is left of its dimension."""

    loop: str
    size: int | None = None


@dataclass(frozen=True)
class Constraints:
    """Limits on one layer's mapping.

    A listed axis unrolls only what is listed for it. `order` gives the innermost temporal loops,
    innermost first; whatever it leaves out goes above them. A `mapping` pins everything.
    `tiles` has, for a memory, the most steps of a loop that a tile there may span.
    With `lenient`, as for a rule that covers many layers, loops that the layer lacks are passed over.
    """

    spatial: tuple[tuple[str, tuple[Unroll, ...]], ...] = ()
    order: tuple[Ordered, ...] = ()
    mapping: Mapping | None = field(default=None, hash=False)
    lenient: bool = False
    tiles: tuple[tuple[str, tuple[Loop, ...]], ...] = ()


class PinnedGroup(NamedTuple):
    """Layers that are to be fused, and perhaps their outermost shared `loop`, by its name in the last of them."""

    layers: tuple[str, ...]
    loop: str = ""
    tile: int = 0
    recomputed: bool | None = None


@dataclass(frozen=True)
class Rules:
    """A network's constraints, keyed by a layer's name, by its operator or by `default`. The closest key wins.

    No fused group has two layers of a list in `apart`, or the only one.
    """

    entries: dict[str, Constraints] = field(default_factory=dict)
    groups: tuple[PinnedGroup, ...] = ()
    apart: tuple[tuple[str, ...], ...] = ()

    def for_layer(self, layer: Layer) -> Constraints:
        keys = (layer.name, layer.op, "default")
        return next((self.entries[key] for key in keys if key in self.entries), Constraints())
