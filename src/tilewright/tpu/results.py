"""What comes of a simulation."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tilewright.hardware import Flow
from tilewright.hardware.accelerator import Power
from tilewright.plan import Leaf, Plan
from tilewright.tpu.cells import CellState
from tilewright.tpu.chip import Tally
from tilewright.tpu.fidelity import Agreement
from tilewright.tpu.machine import Machine
from tilewright.tpu.numbers import Values
from tilewright.tpu.program import Program
from tilewright.tpu.timeline import Cycles, Event, Timeline, perfetto
from tilewright.viewable import Viewable

FORMAT = 2


class Computed(NamedTuple):
    """A run's values. `errors` are against the float32 model, by the place of each layer whose result was whole."""

    outputs: dict[str, Values]
    errors: dict[int, float | None] = {}  # noqa: RUF012
    cell_states: tuple[CellState, ...] = ()
    notes: tuple[str, ...] = ()
    agreements: dict[str, Agreement] = {}  # noqa: RUF012


@dataclass(frozen=True)
class LayerRun:
    """`plans` has the layer's leaf of the plan, if there is one."""

    name: str
    op: str
    on_host: bool
    cycles: Cycles
    tally: Tally
    plans: tuple[Leaf, ...] = ()
    find_error: Callable[[], float | None] = field(default=lambda: None, repr=False, compare=False)

    @property
    def macs(self) -> int:
        return self.tally.macs

    @property
    def weight_bytes(self) -> int:
        return self.tally.weight_bits // 8

    @property
    def host_bytes(self) -> int:
        return self.tally.host_bits // 8

    @property
    def energy_by_part(self) -> dict[str, float]:
        return {part: energy_pj for part, energy_pj in self.tally.energy_pj.items() if energy_pj}

    @property
    def energy_pj(self) -> float:
        return sum(self.tally.energy_pj.values())

    @property
    def error(self) -> float | None:
        return self.find_error()

    @property
    def mapped_cycles(self) -> int | None:
        """What the cost model gives."""
        return sum(plan.cost.cycles for plan in self.plans) if self.plans else None


@dataclass(frozen=True)
class Simulation(Viewable):
    """Unless it `has_values`, they are computed when `outputs` or a layer's `error` is first read."""

    name: str
    machine: Machine
    program: Program
    layers: tuple[LayerRun, ...]
    record: Timeline = field(repr=False)
    computed: Callable[[], Computed] = field(repr=False)
    has_values: bool = True
    plan: Plan | None = field(default=None, repr=False)
    notes: tuple[str, ...] = ()

    @cached_property
    def timeline(self) -> tuple[Event, ...]:
        return self.record.events()

    @property
    def outputs(self) -> dict[str, Values]:
        return self.computed().outputs

    @property
    def output(self) -> Values:
        """The first output."""
        return next(iter(self.outputs.values()))

    @property
    def agreements(self) -> dict[str, Agreement]:
        """How close each output is to the model's own. A program has none."""
        return self.computed().agreements

    @property
    def cell_states(self) -> tuple[CellState, ...]:
        """The first cycles in which the array worked, if it ran at register level."""
        return self.computed().cell_states if self.has_values else ()

    @property
    def macs(self) -> int:
        return sum(layer.macs for layer in self.layers)

    @cached_property
    def shares(self) -> Cycles:
        return Cycles.summed(layer.cycles for layer in self.layers)

    @property
    def cycles(self) -> int:
        return self.shares.total

    @property
    def seconds(self) -> float:
        return self.cycles / self.machine.clock_hz

    @property
    def tops(self) -> float:
        return 2 * self.macs / self.seconds / 1e12 if self.cycles else 0.0

    @property
    def energy_pj(self) -> float:
        return sum(layer.energy_pj for layer in self.layers)

    @property
    def power(self) -> Power | None:
        return self.machine.hardware.power(self.energy_pj, self.cycles) if self.cycles else None

    @property
    def intensity(self) -> float | None:
        """MACs for each byte fetched from the weight memory, padding included."""
        fetched = sum(layer.weight_bytes for layer in self.layers)
        return self.macs / fetched if fetched else None

    @property
    def roof_tops(self) -> float:
        """The most that the roofline allows at this intensity."""
        ridge = self.machine.ridge
        return self.machine.peak_tops * (min(1.0, self.intensity / ridge) if self.intensity and ridge else 1.0)

    def accesses(self) -> dict[str, int]:
        """The elements read and written in each memory."""
        counts = Counter({memory.name: 0 for memory in self.machine.hardware.memories})
        for layer in self.layers:
            for (memory, _, _), elements in layer.tally.accesses.items():
                counts[memory] += elements
        return dict(counts)

    def trace(self) -> dict[str, object]:
        """The timeline, to save as JSON and open in Perfetto."""
        names = [layer.name for layer in self.layers]
        return perfetto(self.timeline, self.program.instructions, names, self.machine.clock_hz)

    def _agreement(self, output: str) -> dict[str, object]:
        return self.agreements[output]._asdict() if output in self.agreements else {}

    def to_dict(self) -> dict[str, object]:
        machine, outputs = self.machine, self.outputs if self.has_values else {}
        total = {"macs": self.macs, "cycles": self.cycles, "seconds": self.seconds, "tops": self.tops}
        more = {"energy_pj": self.energy_pj, "watts": self.power and self.power.watts}
        more |= {"instructions": len(self.program.instructions)}
        roofline = {"intensity": self.intensity, "ridge": machine.ridge, "peak_tops": machine.peak_tops}
        return {
            "format": FORMAT,
            "workload": self.name,
            "arch": machine.hardware.name,
            "total": total | more | {"accesses": self.accesses(), "mapped_cycles": self.plan and self.plan.cycles},
            "cycles": self.shares._asdict(),
            "roofline": roofline | {"roof_tops": self.roof_tops},
            "layers": [_layer_to_dict(layer, self.has_values) for layer in self.layers],
            "on_host": [{"name": layer.name, "op": layer.op} for layer in self.layers if layer.on_host],
            "outputs": {
                name: {"shape": x.shape, "type": x.dtype.name} | self._agreement(name) for name, x in outputs.items()
            },
            "notes": self.notes,
        }


def _layer_to_dict(layer: LayerRun, has_values: bool) -> dict[str, object]:
    names = ("name", "op", "on_host", "macs", "energy_pj", "energy_by_part", "weight_bytes", "host_bytes")
    accesses: dict[str, dict[str, dict[str, int]]] = {}
    for (memory, operand, flow), elements in layer.tally.accesses.items():
        accesses.setdefault(memory, {}).setdefault(operand, {x.name.lower(): 0 for x in Flow})[flow.name.lower()] = (
            elements
        )
    return (
        {name: getattr(layer, name) for name in names}
        | {"cycles": layer.cycles.total, **layer.cycles._asdict(), "mapped_cycles": layer.mapped_cycles}
        | {"error": layer.error if has_values else None, "accesses": accesses}
    )
