"""Whether a whole network fits: its weights, its caches and the activations that are alive at one time."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import NamedTuple

from tilewright.errors import DoesNotFit
from tilewright.plan.tree import Plan
from tilewright.plan.uses import Uses
from tilewright.units import format_size
from tilewright.workload import Role


class Occupancy(NamedTuple):
    """The bits that an outermost memory has to hold while some layers run."""

    memory: str
    places: range
    weights: int
    caches: int
    activations: dict[str, int]

    @property
    def bits(self) -> int:
        return self.weights + self.caches + sum(self.activations.values())


class Footprint:
    """A tensor takes room in the outermost memory of each operand that it is."""

    def __init__(self, uses: Uses) -> None:
        self.uses, hardware = uses, uses.hardware
        self._homes: dict[str, set[str]] = defaultdict(set)
        for place, layer in enumerate(uses.layers):
            for name, operand in () if layer.opaque else layer.operands.items():
                self._homes[operand.tensor].add(uses.home(place, name))
        self._static: dict[Role, Counter[str]] = {Role.WEIGHT: Counter(), Role.CACHE: Counter()}
        self._lives: dict[str, range] = {}
        for tensor in (name for name in uses.widths if name):
            role = self._role(tensor)
            self._homes[tensor] = self._homes[tensor] or {hardware.levels("W" if role is Role.WEIGHT else "I")[-1].name}
            if role is Role.ACTIVATION:
                stop = len(uses.layers) if tensor in uses.network.outputs else uses.last(tensor) + 1
                self._lives[tensor] = range(
                    uses.writers[tensor][0] if uses.writers[tensor] else uses.readers[tensor][0], stop
                )
            else:
                self._static[role].update({home: uses.room(tensor, home) for home in self._homes[tensor]})
        outermost = {hardware.levels(operand)[-1] for operand in "WIO"}
        self.sizes = {
            x.name: x.size_bits * hardware.instances(x) for x in hardware.memories if x.size_bits and x in outermost
        }
        self.crowded = self._crowded()

    def overflow(self, places: range, on_chip: Collection[str] = ()) -> Occupancy | None:
        """What does not fit while some layers run together, with some tensors kept on the chip."""
        demands = (
            self.demand(x, places, on_chip) for x, crowded in self.crowded.items() if not crowded.isdisjoint(places)
        )
        return next((demand for demand in demands if demand.bits > self.sizes[demand.memory]), None)

    def demand(self, memory: str, places: range, on_chip: Collection[str] = ()) -> Occupancy:
        alive = dict.fromkeys(tensor for place in places for tensor in self._alive[place])
        activations = {x: self.uses.room(x, memory) for x in alive if memory in self._homes[x] and x not in on_chip}
        return Occupancy(
            memory, places, self._static[Role.WEIGHT][memory], self._static[Role.CACHE][memory], activations
        )

    def check_static(self) -> None:
        """Refuse what no plan can help."""
        for memory, size in self.sizes.items():
            if (demand := self.demand(memory, range(0))).bits > size:
                raise self.refusal(demand)

    def check(self, stages: Iterable[tuple[range, Collection[str]]], advice: str = "") -> None:
        self.check_static()
        demands = (self.overflow(*stage) for stage in stages)
        if worst := max(filter(None, demands), key=lambda x: x.bits - self.sizes[x.memory], default=None):
            raise self.refusal(worst, advice)

    def refusal(self, demand: Occupancy, advice: str = "") -> DoesNotFit:
        size, alive = self.sizes[demand.memory], sum(demand.activations.values())
        tenants = {"weights": demand.weights, "caches": demand.caches, "activations": alive}
        text = ", ".join(f"{name} {format_size(bits)}" for name, bits in tenants.items() if bits)
        if alive:
            largest = max(demand.activations, key=demand.activations.__getitem__)
            layer = self.uses.layers[demand.places[-1]].name
            text += f" at layer {layer}, of which {largest} has {format_size(demand.activations[largest])}"
        helps = {
            "weights": "Narrow the weights with --bits W=4",
            "caches": "Give a smaller batch or sequence with --size, narrow the caches with --bits",
            "activations": advice or "Give smaller sizes with --size",
        }
        return DoesNotFit(
            f"{demand.memory} holds {format_size(size)}; {self.uses.network.name} needs {format_size(demand.bits)} "
            f"({text}). {helps[max(tenants, key=tenants.__getitem__)]}, or enlarge {demand.memory} "
            f"{-(-demand.bits // size)} times."
        )

    @cached_property
    def _alive(self) -> list[list[str]]:
        alive: list[list[str]] = [[] for _ in self.uses.layers]
        for tensor, life in self._lives.items():
            for place in life:
                alive[place].append(tensor)
        return alive

    def _role(self, tensor: str) -> Role:
        known = self.uses.network.tensors.get(tensor)
        return known.role if known else Role.ACTIVATION if self.uses.writers[tensor] else Role.WEIGHT

    def _crowded(self) -> dict[str, set[int]]:
        """For each memory, the layers during which it would be at least half full with nothing kept on the chip."""
        crowded = {}
        for memory, size in self.sizes.items():
            room = size - sum(static[memory] for static in self._static.values())
            changes = [0] * (len(self.uses.layers) + 1)
            for tensor, life in self._lives.items():
                if memory in self._homes[tensor]:
                    changes[life.start] += self.uses.bits(tensor)
                    changes[life.stop] -= self.uses.bits(tensor)
            crowded[memory] = {place for place, bits in enumerate(itertools.accumulate(changes)) if 2 * bits > room}
        return crowded


def peak_occupancy(plan: Plan) -> list[Occupancy]:
    """Each outermost memory at its fullest."""
    footprint = Footprint(uses := Uses(plan.network, plan.hardware))
    kept = ((x.tensor, inner.places) for group in plan.groups for inner in group.nested() for x in inner.kept)
    made = {x for x, places in kept if uses.writers[x] and uses.writers[x][0] in places and uses.last(x) in places}
    on_chip = made - {*plan.network.outputs} - uses.bound
    homes = dict.fromkeys(plan.hardware.levels(operand)[-1].name for operand in "WIO")
    stages = [range(place, place + 1) for place in range(len(plan.layers))]
    stages += [inner.places for group in plan.groups for inner in group.fused()]
    return [max((footprint.demand(home, x, on_chip) for x in stages), key=lambda x: x.bits) for home in homes]
