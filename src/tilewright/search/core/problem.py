"""Writing a request into a `Search` record."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tilewright.cost.anatomy import Anatomy
from tilewright.cost.boundary import Boundary, Link
from tilewright.cost.bounds.compulsory import compulsory
from tilewright.errors import UserError
from tilewright.search.core.objective import ENERGY, WEIGHTED
from tilewright.search.core.states import hierarchy, stuck
from tilewright.search.core.symmetry import grouped
from tilewright.search.records import limits
from tilewright.search.records.layout import assign, columns, fill, reserved
from tilewright.search.records.search import Search
from tilewright.search.request import Objective, Request
from tilewright.search.space import COARSE, Freedom, freedoms, is_awkward, pinned_order
from tilewright.workload import Relevance
from tilewright.workload.windows import Window

OPERANDS = "WIO"


class Way(NamedTuple):
    """An edge: an operand's number, and the levels that it joins. Level 0 is the MAC units."""

    operand: int
    source: int
    target: int


class Problem:
    """A request in the form that the kernels read, with what is needed to read their answer."""

    def __init__(self, request: Request) -> None:
        self.request = request
        hardware, self.kinds = grouped(request.hardware)
        self.nest = Anatomy(request.layer, hardware, request.residence)
        self.routes = [self.nest.routes.get(operand, ()) for operand in OPERANDS]
        self.order = pinned_order(request)
        self._check_limits()
        self.ways = list(self._ways())
        self.searches = reserved(Search, 1)
        self.search: Any = self.searches[0]
        self.freedoms = list(freedoms(self.request, hardware.axes).values())
        self._write_loops(self.freedoms)
        self._write_edges(self._write_operands())
        self._write_states()
        self.least_cost = self._write_least_cost()
        if _costs_energy(self.nest):
            self.aim_at(request.objective, request.exchange)
        else:
            self.aim_at(Objective.LATENCY)
        assign(self.search["space"], even=request.even, windowed=OPERANDS.index(request.layer.windowed))
        startup = hardware.startup_cycles / request.layer.repeats
        assign(self.search, step_cycles=self.nest.step_cycles, arithmetic=self.nest.arithmetic)
        assign(self.search["candidate"], fills_once=self.nest.fills_once, startup=startup)
        assign(self.search["incumbent"], primary=math.inf, secondary=math.inf)

    def aim_at(self, objective: Objective, exchange: float | None = None) -> None:
        self.rank = replace(self.request, objective=objective, exchange=exchange).rank
        plain = list(Objective).index(objective) if exchange is None else ENERGY
        assign(self.search["goal"], objective=WEIGHTED if exchange else plain, cycle_pj=exchange or 0.0)

    def track_shared_memories(self) -> None:
        """Have the sweep keep labels, for the innermost memories in which several operands have cuts."""
        tenants = Counter(level.memory.name for levels in self.routes for level in levels[:-1])
        memories = enumerate(self.request.hardware.memories)
        shared = [(n, m.size_bits) for n, m in memories if m.size_bits and tenants[m.name] > 1][: limits.MAX_TRACKED]
        fill(self.search["sweep"]["tracked"], [number for number, _ in shared])
        fill(self.search["sweep"]["per_bit"], [1 / bits for _, bits in shared])
        self.search["sweep"]["tracked_count"] = len(shared)

    def _check_limits(self) -> None:
        hardware = self.request.hardware
        for count, limit, what in (
            (len(hardware.axes), limits.MAX_AXES, "axes"),
            (max(map(len, self.routes)), limits.MAX_LEVELS, "memories for one operand"),
            (len(self.nest.ports), limits.MAX_PORTS, "ports"),
            (len(hardware.memories), limits.MAX_MEMORIES, "memories"),
            (len(self.order), limits.MAX_ORDER, "loops in a pinned order"),
        ):
            if count > limit:
                raise UserError(f"The exact mapper takes at most {limit} {what}, and got {count}. Merge some.")

    def _ways(self) -> Iterator[Way]:
        for x, levels in enumerate(self.routes):
            for source in range(len(levels)):
                for target in range(source + 1, len(levels) + 1):
                    yield Way(x, source, target)
                    if not levels[target - 1].optional:
                        break

    def _write_loops(self, free: list[Freedom]) -> None:
        nest, layer = self.nest, self.request.layer
        assign(self.search, axis_count=nest.axis_count, systolic_axes=nest.systolic_axes, unrolled=1)
        dims = self.search["dims"][: nest.dim_count + 1]
        unused = [
            [x for x, name in enumerate(OPERANDS) if not nest.relevant.get(name, -1) >> d & 1] for d in range(len(free))
        ]
        extents = {window.outer: window.extent for window in nest.windows}
        columns(
            dims,
            size=[dim.size for dim in nest.dims],
            tile=[1] * len(dims),
            extra=[1] * len(dims),
            systolic=[1] * len(dims),
        )
        columns(
            dims,
            freedom=free,
            reuses=[operands[0] if len(operands) == 1 else -1 for operands in unused],
            is_taps=[any(window.taps == d for window in nest.windows) for d in range(len(free))],
            slides=[layer.relevance(layer.windowed, loop) is Relevance.PARTLY for loop in nest.loops],
            held_extent=[min(loop.extent, extents.get(d, loop.extent)) for d, loop in enumerate(free)],
        )
        fill(self.search["windows"][list(Window._fields)], nest.windows)
        fill(self.search["space"]["order"], [(nest.loops.index(name), size or 0) for name, size in self.order])
        assign(self.search, dim_count=len(free), window_count=nest.window_count)
        assign(self.search["space"], order_count=len(self.order))
        homes = self.nest.routes[layer.windowed][-1].served
        spread = nest.in_windows if len(homes) < nest.axis_count else 0
        self.may_be_ragged = [loop.extent > 2 and not spread >> d & 1 for d, loop in enumerate(free)]
        awkward = (may and is_awkward(loop.extent) for loop, may in zip(free, self.may_be_ragged, strict=True))
        fill(self.search["space"]["extras"], [COARSE if flag else 1 for flag in awkward])

    def _write_operands(self) -> list[Boundary]:
        """Returns the edges' boundaries, which are made here so that each operand's sides are adjacent."""
        boundaries = []
        nest, hardware, layer = self.nest, self.request.hardware, self.request.layer
        names, tiers = [memory.name for memory in hardware.memories], hardware.tiers()
        reserved = dict(self.request.residence.reserved_bits)
        capacities = [
            math.inf if m.size_bits is None else m.size_bits - reserved.get(m.name, 0) for m in hardware.memories
        ]
        fill(
            self.search["memories"]["capacity"], [*capacities, math.inf]
        )  # the last is the MAC units', which hold nothing
        for x, (name, levels) in enumerate(zip(OPERANDS, self.routes, strict=True)):
            operand = self.search["operands"][x]
            operand["home"], operand["relevant"] = len(levels), nest.relevant.get(name, -1)
            stored = [nest.storage(name, level) for level in (None, *levels)]
            windowed = name == layer.windowed and nest.window_count > 0
            operand["spanning"] = operand["relevant"] & ~sum(
                windowed << taps for taps in {w.taps for w in nest.windows}
            )
            operand["first_side"] = len(nest.sides)
            ways = (way for way in self.ways if way.operand == x)
            boundaries += [nest.boundary(name, (None, *levels)[way.source], levels[way.target - 1]) for way in ways]
            slides = name == layer.windowed != "O"
            sources = [(way.operand, way.source) for way in self.ways]
            starts = [sum(source < (x, level) for source in sources) for level in range(len(levels) + 2)]
            columns(
                operand["levels"],
                side=[0, *(nest.holder(name, level) for level in levels)],
                memory=[len(names), *(names.index(level.memory.name) for level in levels)],
                storage=stored,
                partial_bits=[nest.bits.partial * (name == "O")] * len(stored),
                tier=[-1, *(tiers[level.memory.name] for level in levels)],
                buffers=[1, *(level.memory.buffers or 0 for level in levels)],
                slides=[False, *(slides and level.memory.window != "none" for level in levels)],
                optional=[False, *(level.optional for level in levels)],
                first_edge=starts[:-1],
                end_edge=starts[1:],
            )
            operand["end_side"] = len(nest.sides)
            for record, level in zip(operand["levels"][1:], levels[:-1], strict=False):
                for loop, most in dict(self.request.constraints.tiles).get(level.memory.name, ()):
                    if loop in nest.loops and loop in layer.operands[name].loops:
                        record["limited"] |= 1 << nest.loops.index(loop)
                        record["most_steps"][nest.loops.index(loop)] = most
        assign(self.search["memories"], count=len(names), packs_sums=hardware.counting.packs_sums)
        assign(self.search["ports"], count=len(nest.ports))
        return [edge if edge.hop_pj_per_bit else edge._replace(group=edge.child) for edge in boundaries]

    def _write_edges(self, boundaries: list[Boundary]) -> None:
        nest, levels = self.nest, self.search["operands"]["levels"]
        memories, open_memories = levels["memory"].tolist(), levels["open_memories"]
        for x, source, target in self.ways:
            open_memories[x, target:] |= 1 << memories[x][source]
        edges = self.search["edges"]
        fill(edges[list(Way._fields)], self.ways)
        children = [nest.sides[edge.child] for edge in boundaries]
        columns(
            edges,
            boundary=boundaries,
            ideal=[_ideal(edge) for edge in boundaries],
            ports=[edge.ports for edge in boundaries],
            is_fixed=[
                not edge.at_macs and not child.padded_units and child.axes.bit_count() == nest.axis_count
                for edge, child in zip(boundaries, children, strict=True)
            ],
        )
        fields = ["relevant", "in_windows", "axes", "padded_units", "padded_served"]
        sides = self.search["sides"][: len(nest.sides)]
        fill(sides[fields], [tuple(getattr(side, field) for field in fields) for side in nest.sides])
        sides["shares"] = (1, 1, 1)
        self.search["ports"]["at_home"][[edge.parent_link.port for edge in boundaries if edge.under_home]] = True
        assign(self.search, edge_count=len(self.ways))

    def _write_states(self) -> None:
        tiers = self.request.hardware.tiers()
        stops = tuple(tuple((tiers[level.memory.name], level.optional) for level in levels) for levels in self.routes)
        groups, partitions, states = hierarchy(stops)
        columns(self.search["conflicts"]["groups"], targets=groups)
        written = self.search["states"][: len(states)]
        written[["levels", "wide", "done", "pending_groups", "later_groups"]] = states
        frozen = [self.nest.relevant.get("W", 0), self.nest.relevant["I"], -1]
        written["frozen"] = np.bitwise_or.reduce((states["levels"] == 0) * frozen, axis=1)
        if self.request.even:
            relevant = [self.nest.relevant.get(name, 0) for name in OPERANDS]
            written["stuck"] = [stuck(stops, levels, relevant) for levels in states["levels"].tolist()]
        sizes = [len(levels) + 1 for levels in self.routes]
        self.search["operands"]["state_stride"] = (2 * sizes[2] * sizes[1], 2 * sizes[2], 2)
        assign(self.search["conflicts"], count=len(groups), partitions=partitions)
        assign(self.search, state_count=len(states))

    def _write_least_cost(self) -> tuple[float, float]:
        """What holds for every unrolling."""
        nest = self.nest
        energies, cycles = compulsory(nest)
        fixed = nest.fixed_energy_pj
        energy = fixed + sum(energies.values())
        self.search["operands"]["least_energy"] = [energies.get(name, 0.0) for name in OPERANDS]
        assign(self.search["floors"], fixed_energy=fixed, least_energy=energy, least_cycles=math.ceil(cycles) * 1.0)
        assign(self.search["floors"], side_energy=nest.vector_energy_pj + nest.fused_energy_pj)
        return energy, cycles


def _costs_energy(nest: Anatomy) -> bool:
    """If a layer meets no energy, all its mappings tie, in EDP too, and only their cycles are left to compare."""
    memories = (level.memory for levels in nest.routes.values() for level in levels)
    hop_pj = nest.hardware.hop_pj_per_bit if nest.systolic else 0
    return any([nest.fixed_energy_pj, hop_pj, *(m.read_pj + m.write_pj for m in memories)])


def _ideal(boundary: Boundary) -> Boundary:
    """The boundary with words of one bit and no hops."""
    links = (Link(x.port, 1, x.word_pj / x.word_bits, 1, x.access_cycles / x.width_bits) for x in boundary[:4])
    return Boundary(*links, *boundary[4:])._replace(group=boundary.child, shares_overlaps=True)  # type: ignore
