"""The graph whose paths are the plans. A node is a cut between layers with the tensors that are on the chip there."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.mapping import PinnedGroup
from tilewright.plan.footprint import Footprint
from tilewright.plan.fusion import Member
from tilewright.plan.stages import held_by
from tilewright.plan.uses import Uses
from tilewright.search.planner.edges import Alone, Edge, Fused, Workshop
from tilewright.search.planner.path import shortest
from tilewright.search.planner.spans import Span

MAX_STATES = 64  # at a cut; only a graph with more than six activations alive at once has more

State = tuple[tuple[str, str], ...]  # (tensor, memory), oldest first


class Step(NamedTuple):
    """An edge at its place, with all that is on the chip whole meanwhile. Repeated blocks share edges."""

    source: int
    places: range
    span: Span | None
    resident: State
    edge: int


def choices_of(uses: Uses) -> dict[str, list[str]]:
    """The tensors that could stay on the chip whole, each with the memories that could hold it."""
    sizes = {memory.name: memory.size_bits or math.inf for memory in uses.hardware.memories}
    fitting = {
        tensor: [x for x in uses.homes(tensor) if uses.room(tensor, x) <= sizes[x]] for tensor in list(uses.writers)
    }
    # Memories further in are small, and with every tensor in each of them the states would multiply.
    passing = {
        tensor
        for tensor, memories in fitting.items()
        if memories and uses.writers[tensor][:1] == [uses.last(tensor) - 1]
    }
    return {
        tensor: memories if tensor in passing else memories[-1:] for tensor, memories in fitting.items() if memories
    }


class Graph:
    """`truncated` if some cut had too many states, so that the paths are not all the plans."""

    def __init__(
        self,
        shop: Workshop,
        footprint: Footprint,
        choices: dict[str, list[str]],
        spans: Sequence[Span],
        pins: dict[range, PinnedGroup],
    ) -> None:
        self.shop, self.uses, self.footprint, self.choices, self.pins = shop, shop.pricer.uses, footprint, choices, pins
        self.sizes = {memory.name: memory.size_bits or math.inf for memory in self.uses.hardware.memories}
        self.edges: list[Edge] = []
        self.steps: list[Step] = []
        self.truncated = False
        self._numbers: dict[Hashable, int] = {}
        ending = defaultdict(list)
        for span in spans:
            ending[span.places[-1]].append(span)
        pinned = {place for places in pins for place in places}
        self._nodes: list[dict[State, int]] = [{(): 0}]
        targets: list[int] = []
        self.count = 1
        for last in range(len(self.uses.layers)):
            reached = defaultdict(list)
            for own in (*[None] * (last not in pinned), *ending[last]):
                for after, step in self._steps(own, own.places if own else range(last, last + 1)):
                    reached[after].append(step)
            self._nodes.append(
                {state: self.count + number for number, state in enumerate(self._likeliest(list(reached)))}
            )
            self.count += len(self._nodes[-1])
            for state, node in self._nodes[-1].items():
                self.steps += reached[state]
                targets += [node] * len(reached[state])
        columns = ([x.source for x in self.steps], targets, [x.edge for x in self.steps])
        self._arrays = [np.array(column, np.int64) for column in columns]
        self._distances, self._arrivals = np.empty(self.count), np.zeros(self.count, np.int64)

    def shortest(self, costs: NDArray[np.float64]) -> tuple[float, list[Step]]:
        """The least total of the edges' costs, and its path; infinite and empty without one."""
        shortest(*self._arrays, costs, self._distances, self._arrivals)
        node, path = self._nodes[-1].get((), 0), list[Step]()
        total = float(self._distances[node]) if node else math.inf
        while node and total < math.inf:
            path.append(self.steps[self._arrivals[node]])
            node = path[-1].source
        return total, path[::-1]

    def dead_end(self) -> int:
        """The first layer that the last search found no way past."""
        reached = (
            cut for cut, nodes in enumerate(self._nodes) if any(self._distances[x] < math.inf for x in nodes.values())
        )
        return max(reached)

    def _steps(self, span: Span | None, places: range) -> Iterator[tuple[State, Step]]:
        uses = self.uses
        tensor = uses.layers[places[-1]].output.tensor
        is_new = tensor in self.choices and uses.writers[tensor][0] == places[-1]
        additions: list[State] = [(), *(((tensor, x),) for x in (self.choices[tensor] if is_new else ()))]
        inner = [uses.layers[place].output.tensor for place in places[:-1]]
        passing = [x for x in inner if not self.shop.bare.fuser.outlives(x, places)]
        for state, source in self._nodes[places.start].items():
            for addition in additions:
                resident = state + addition
                held = held_by(uses, resident)
                if any(bits > self.sizes[memory] for memory, bits in held.items()):
                    continue
                if self.footprint.overflow(places, [*passing, *(name for name, _ in resident)]):
                    continue
                edge = self._fused(span, dict(resident), held) if span else self._alone(places[0], dict(resident), held)
                after = tuple([entry for entry in resident if uses.last(entry[0]) >= places.stop])
                yield after, Step(source, places, span, resident, edge)

    def _alone(self, place: int, resident: dict[str, str], held: Counter[str]) -> int:
        layer = self.uses.layers[place]
        homes = tuple([resident.get(operand.tensor) for operand in layer.operands.values()])
        movable = tuple([(place, name) in self.shop.relaxer.movable for name in layer.operands])
        key = (self.uses.kinds[place], self.shop.constraints[place], homes, movable, *sorted(held.items()))
        if key not in self._numbers:
            job = self.shop.pricer.jobs.of(Member(place, resident, held))[0]
            self._numbers[key] = len(self.edges)
            self.edges.append(Alone(self.shop, place, job, resident))
        return self._numbers[key]

    def _fused(self, span: Span, resident: dict[str, str], held: Counter[str]) -> int:
        pin = self.pins.get(span.places)
        key = (span.pattern, pin, tuple(map(resident.get, span.tensors)), *sorted(held.items()))
        if key not in self._numbers:
            self._numbers[key] = len(self.edges)
            self.edges.append(Fused(self.shop, span, resident, held, pin))
        return self._numbers[key]

    def _likeliest(self, states: list[State]) -> list[State]:
        """Past the limit: those that keep the fewest tensors, and those that save the most traffic."""
        if len(states) <= MAX_STATES:
            return states
        self.truncated, uses = True, self.uses
        saving = sorted(states, key=lambda state: -sum(uses.bits(x) * (1 + len(uses.readers[x])) for x, _ in state))
        return list(dict.fromkeys([*sorted(saving, key=len)[: MAX_STATES // 2], *saving]))[:MAX_STATES]
