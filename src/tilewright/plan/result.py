"""What `map` and `evaluate` return: a plan, and what was asked."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field, fields
from typing import Any, Self

from tilewright.cost.loop_info import LoopInfo, loop_info
from tilewright.errors import UserError, suggestion
from tilewright.hardware.accelerator import Power
from tilewright.hardware.estimates import sized_for
from tilewright.mapping import precision_of
from tilewright.plan.curve import Curve
from tilewright.plan.mesh import Spread
from tilewright.plan.tokens import Service, Tokens
from tilewright.plan.tree import Leaf, Plan
from tilewright.precision import Widths
from tilewright.viewable import Viewable
from tilewright.workload import Network


@dataclass(frozen=True)
class Settings:
    """What was asked, beside the workload and the accelerator. `evaluate` searches nothing and has no objective."""

    size: dict[str, int] = field(default_factory=dict)
    bits: Widths = Widths()
    objective: str | None = None
    search: str | None = None
    even: bool = False
    schedule: str | None = None
    constrained: bool = False
    phase: str | None = None
    chips: int = 1
    split: dict[str, int] = field(default_factory=dict)
    sparsity: str = ""  # as --sparsity takes it


@dataclass(frozen=True)
class Result(Plan, Viewable):
    """A network on an accelerator: each layer's mapping and cost, and the totals."""

    settings: Settings = field(default_factory=Settings)
    chosen: str | None = None  # the layer to show in full
    every_row: bool = False  # in its report, where the default groups the layers
    spread: Spread | None = None  # on several chips, and for a language model on one too
    tokens: Tokens | None = None  # of a language model
    curve: Curve | None = None

    @property
    def seconds(self) -> float | None:
        """The chip's time, if it has a clock."""
        return self.cycles / self.hardware.clock_hz if self.hardware.clock_hz else None

    @property
    def power(self) -> Power | None:
        """Of one run after another, if the chip has a clock."""
        return self.hardware.power(self.energy_pj, self.cycles)

    @property
    def service(self) -> Service | None:
        """For a language model."""
        if not self.tokens:
            return None
        joules = (self.energy_pj + (self.power.leakage_pj if self.power else 0)) / 1e12
        return Service(self.seconds, self.seconds and self.tokens.read / self.seconds, joules / self.tokens.read)

    @property
    def utilisation(self) -> float:
        return sum(x.cost.utilisation * x.cost.cycles for x in self.layers) / max(self.cycles, 1)

    @classmethod
    def of(cls, plan: Plan, **more: Any) -> Self:
        """Estimated MACs take the area that the plan's widths need."""
        widths = (precision_of(leaf.layer, plan.hardware) for leaf in plan.layers if leaf.cost.macs)
        own = {x.name: getattr(plan, x.name) for x in fields(Plan)}
        own["hardware"] = sized_for(plan.hardware, widths)
        return cls(**own, **more)

    def layer(self, name: str | int | Leaf) -> Leaf:
        """A layer by its name, or by its number from 1."""
        if isinstance(name, Leaf):
            return name
        return self.layers[self.network.places[find_layer(self.network, name)]]

    def loop_info(self, name: str | int | Leaf) -> LoopInfo:
        """What a layer's loops mean for each operand at each level."""
        plan = self.layer(name)
        return loop_info(plan.mapped, self.hardware, plan.mapping)

    def to_dict(self) -> dict[str, object]:
        from tilewright.formats.results import result_to_dict

        return result_to_dict(self)

    def __repr__(self) -> str:
        totals = f"macs={self.macs}, energy_pj={self.energy_pj:.6g}, cycles={self.cycles}"
        return f"Result({self.network.name!r} on {self.hardware.name!r}, {len(self.layers)} layers, {totals})"


@dataclass(frozen=True)
class Comparison(Viewable):
    """One network on several accelerators, or the phases of a language model."""

    results: tuple[Result, ...]

    def to_dict(self) -> dict[str, object]:
        from tilewright.formats.results import comparison_to_dict

        return comparison_to_dict(self)


def case_of(leaf: Leaf) -> Hashable:
    """Equal for layers that are alike and mapped alike."""
    return leaf.mapped.anonymous(), repr(leaf.mapping), leaf.cost.energy_pj, leaf.cost.cycles


def find_layer(network: Network, name: str | int) -> str:
    """The name of the layer with this name or, failing that, this number from 1."""
    names = network.places
    if isinstance(name, str) and name in names:
        return name
    if re.fullmatch(r"[1-9][0-9]{0,8}", str(name)) and int(name) <= len(names):
        return network.layers[int(name) - 1].name
    raise UserError(
        f"{network.name} has no layer {name}. {suggestion(name, names)} Numbers run from 1 to {len(names)}."
    )
