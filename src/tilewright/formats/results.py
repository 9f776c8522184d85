"""The result of `map` and `evaluate`, and its JSON. docs/commands.md explains each key."""

import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import asdict, dataclass, field

from tilewright.cost.loop_info import LoopInfo, loop_info
from tilewright.errors import UserError, suggestion
from tilewright.formats.fields import FORMAT
from tilewright.formats.hardware import hardware_to_dict
from tilewright.formats.mappings import mapping_to_dict
from tilewright.hardware import Hardware
from tilewright.mapping import Mapping, precision_of
from tilewright.plan import Leaf, Plan
from tilewright.precision import Precision
from tilewright.viewable import Viewable
from tilewright.workload import Layer, Network


@dataclass(frozen=True)
class Settings:
    """What was asked, beside the workload and the accelerator. `evaluate` searches nothing and has no objective."""

    size: dict[str, int] = field(default_factory=dict)
    bits: Precision = Precision()
    objective: str | None = None
    search: str | None = None
    even: bool = False
    resident: bool = False
    constrained: bool = False


@dataclass(frozen=True)
class Result(Plan, Viewable):
    """A network on an accelerator: each layer's mapping and cost, and the totals."""

    settings: Settings = field(default_factory=Settings)
    chosen: str | None = None  # the layer to show in full

    @property
    def seconds(self) -> float | None:
        """The chip's time, if it has a clock."""
        return self.cycles / self.hardware.clock_hz if self.hardware.clock_hz else None

    @property
    def utilisation(self) -> float:
        return sum(x.cost.utilisation * x.cost.cycles for x in self.layers) / max(self.cycles, 1)

    @property
    def gap(self) -> float | None:
        """The largest of the layers' gaps; None if any is unproven."""
        gaps = [layer.gap for layer in self.layers if layer.gap is not None]
        return max(gaps, default=0.0) if len(gaps) == len(self.layers) else None

    def accesses(self) -> dict[str, int]:
        """The elements read and written in each memory."""
        counts = Counter({memory.name: 0 for memory in self.hardware.memories})
        for level in (level for layer in self.layers for level in layer.cost.levels):
            counts[level.memory] += sum(level.accesses)
        return dict(counts)

    def layer(self, name: str | int) -> Leaf:
        """A layer by its name, or by its number from 1."""
        return self.layers[self.network.places[find_layer(self.network, name)]]

    def loop_info(self, name: str | int) -> LoopInfo:
        """What a layer's loops mean for each operand at each level."""
        plan = self.layer(name)
        return loop_info(plan.layer, self.hardware, plan.mapping)

    def to_dict(self) -> dict[str, object]:
        widths = {operand: bits for operand, bits in self.settings.bits._asdict().items() if bits}
        return {
            "format": FORMAT,
            "network": self.network.name,
            "total": {
                "macs": self.macs,
                "energy_pj": self.energy_pj,
                "cycles": self.cycles,
                "seconds": self.seconds,
                "area_mm2": self.hardware.area_mm2,
                "utilisation": self.utilisation,
                "accesses": self.accesses(),
            },
            "search_seconds": self.search_seconds,
            "settings": asdict(self.settings) | {"bits": widths},
            "layers": [_layer_to_dict(layer, self.hardware) for layer in self.layers],
            "not_modelled": [{"name": x.name, "op": x.op} for x in self.network.not_modelled],
            "notes": list(self.network.notes),
            "arch": hardware_to_dict(self.hardware),
        }

    def __repr__(self) -> str:
        totals = f"macs={self.macs}, energy_pj={self.energy_pj:.6g}, cycles={self.cycles}"
        return f"Result({self.network.name!r} on {self.hardware.name!r}, {len(self.layers)} layers, {totals})"


@dataclass(frozen=True)
class Comparison(Viewable):
    """One network on several accelerators."""

    results: tuple[Result, ...]

    def to_dict(self) -> dict[str, object]:
        return {"format": FORMAT, "results": [result.to_dict() for result in self.results]}


def case_of(layer: Layer, mapping: Mapping) -> Hashable:
    """Equal for layers that are alike and mapped alike."""
    return layer.anonymous(), repr(mapping)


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


def _layer_to_dict(plan: Leaf, hardware: Hardware) -> dict[str, object]:
    layer, cost = plan.layer, plan.cost
    return {
        "name": layer.name,
        "op": layer.op,
        "macs": cost.macs,
        "energy_pj": cost.energy_pj,
        "cycles": cost.cycles,
        "elements": {operand: layer.elements(operand) if operand in layer.operands else 0 for operand in "WIO"},
        "gap": plan.gap,
        "mapping": mapping_to_dict(plan.mapping, hardware),
        "einsum": str(layer),
        "loops": layer.sizes,
        "repeats": layer.repeats,
        "fused": [{"name": x.name, "op": x.op} for x in layer.epilogue],
        "bits": precision_of(layer, hardware)._asdict(),
        "mappings_priced": plan.priced,
        "utilisation": cost.utilisation,
        "bottleneck": cost.bottleneck,
        "compute_cycles": cost.compute_cycles,
        "spatial_stall_cycles": cost.spatial_stall_cycles,
        "temporal_stall_cycles": cost.temporal_stall_cycles,
        "fill_cycles": cost.fill_cycles,
        "mac_energy_pj": cost.mac_energy_pj,
        "hop_energy_pj": cost.hop_energy_pj,
        "fused_energy_pj": cost.fused_energy_pj,
        "hops": cost.hops,
        "levels": [level._asdict() | {"accesses": level.accesses._asdict()} for level in cost.levels],
        "ports": [port._asdict() for port in cost.ports],
    }
