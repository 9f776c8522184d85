"""The cost of a stage: its members' tiles, their transfers, and what of those runs at the same time."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import fields, replace
from functools import cache
from typing import Any

from tilewright.cost import Accesses, Cost, LevelCost, PortLoad, evaluate
from tilewright.errors import DoesNotFit
from tilewright.mapping import Mapping, alike
from tilewright.plan.fusion import Fusion, Member
from tilewright.plan.jobs import Job, fitted, jobs_of
from tilewright.plan.pieces import OWN
from tilewright.plan.stages import Stage
from tilewright.plan.transfers import Channel, channels
from tilewright.plan.tree import Leaf
from tilewright.plan.uses import Uses
from tilewright.units import format_size

Counted = Sequence[tuple[int, Cost]]
Mappings = dict[str, Mapping]  # a member's, by part


class Pricer:
    """Prices the stages of one network. Tiles that are alike and mapped alike are priced once."""

    def __init__(self, uses: Uses) -> None:
        self.uses, self.hardware = uses, uses.hardware
        self._costs: dict[Hashable, Cost] = {}
        self._channels: Callable[[int], dict[str, Channel]] = cache(lambda x: channels(uses.layers[x], uses.hardware))

    def channel(self, place: int, operand: str) -> Channel:
        return self._channels(self.uses.kinds[place])[operand]

    def leaves(self, stage: Stage, mappings: Sequence[Mappings], jobs: Sequence[list[Job]] = ()) -> list[Leaf]:
        """A leaf for each member. Raises DoesNotFit if a memory overflows."""
        if isinstance(stage, Member):
            return [self._alone(stage, mappings[0][OWN])]
        self.check_room(stage)
        members = list(stage.flat())
        tiles = list(zip(jobs or [jobs_of(self.uses, x) for x in members], mappings, strict=True))
        counted = [[(job.times, self._cost(job, own[job.part])) for job in each] for each, own in tiles]
        leaves = []
        for member, (each, own), cost in zip(members, tiles, self._overlapped(members, counted), strict=True):
            full = {job.part: job for job in reversed(each)}
            parts = {part: replace(own[part], residence=full[part].residence) for part in sorted(full)}
            leaf = Leaf(self.uses.layers[member.place], parts.pop(OWN), cost)
            leaves.append(leaf._replace(tile=full[OWN].layer, parts=tuple(parts.items())))
        return leaves

    def check_room(self, fusion: Fusion) -> None:
        for member in fusion.flat():
            for name, bits in member.held.items():
                if bits > (size := self.hardware.memory(name).size_bits or math.inf):
                    largest = max((x for part in fusion.nested() for x in part.buffers), key=lambda x: x.bits)
                    first, last = (self.uses.layers[fusion.group.places[end]].name for end in (0, -1))
                    raise DoesNotFit(
                        f"{name} holds {format_size(int(size))}; the group of {first} to {last} needs "
                        f"{format_size(bits)}, of which {largest.tensor} takes {format_size(largest.bits)}. "
                        "Give it smaller tiles or fewer layers."
                    )

    def _alone(self, member: Member, mapping: Mapping) -> Leaf:
        layer = self.uses.layers[member.place]
        key = (self.uses.kinds[member.place], repr(mapping))
        if key not in self._costs:
            self._costs[key] = evaluate(layer, self.hardware, mapping)
        return Leaf(layer, mapping, self._costs[key])

    def _cost(self, job: Job, mapping: Mapping) -> Cost:
        key = (alike(job.layer, self.hardware), job.residence, repr(mapping))
        if key not in self._costs:
            self._costs[key] = evaluate(job.layer, self.hardware, fitted(mapping, job, self.hardware))
        return self._costs[key]

    def _overlapped(self, members: list[Member], counted: Sequence[Counted]) -> list[Cost]:
        """The members take turns, except that vector work runs beside an early product and transfers beside both.

        No port works faster for that: the busiest sets the least time.
        """
        costs = [self._with_streams(member, summed(own)) for member, own in zip(members, counted, strict=True)]
        startup = self.hardware.startup_cycles
        turns = [cost.cycles - cost.startup_cycles for cost in costs]
        vector = [sum(times * (x.cycles - x.startup_cycles) for times, x in own if x.unit) for own in counted]
        early = sum(
            turn - turn // x.work.tiles[-1].total for turn, x in zip(turns, members, strict=True) if x.runs_early
        )
        hidden = _shared_out(min(early, sum(vector)), vector)
        loads = [Counter({port[:2]: port.busy_cycles for port in cost.ports}) for cost in costs]
        port, busiest = sum(loads, Counter()).most_common(1)[0]
        stalls = _shared_out(max(0, math.ceil(busiest) - sum(turns) + sum(hidden)), [load[port] for load in loads])
        finished = []
        for member, cost, turn, gain, stall in zip(members, costs, turns, hidden, stalls, strict=True):
            own_startup = startup * (member is members[0])
            cycles = own_startup + turn - gain + stall
            finished.append(
                replace(
                    cost,
                    macs=self.uses.layers[member.place].macs,
                    cycles=cycles,
                    startup_cycles=own_startup,
                    temporal_stall_cycles=cost.temporal_stall_cycles + stall - gain,
                    utilisation=min(1.0, cost.utilisation * cost.cycles / max(cycles, 1)),
                    bottleneck=f"{port[0]} bandwidth" if 2 * stall > cycles else cost.bottleneck,
                )
            )
        return finished

    def _with_streams(self, member: Member, cost: Cost) -> Cost:
        if not member.streams:
            return cost
        streams = [(self.channel(member.place, stream.operand), stream) for stream in member.streams]
        levels = [level for channel, stream in streams for level in channel.levels(stream.elements)]
        ports = [port for channel, stream in streams for port in channel.ports(stream.elements)]
        waited = sum(channel.cycles(stream.awaited, stream.waits) for channel, stream in streams)
        return replace(
            cost,
            energy_pj=cost.energy_pj + sum(level.energy_pj for level in levels),
            levels=_merged_levels((1, level) for level in (*cost.levels, *levels)),
            ports=_merged_ports((1, port) for port in (*cost.ports, *ports)),
            cycles=cost.cycles + waited,
            temporal_stall_cycles=cost.temporal_stall_cycles + waited,
            utilisation=cost.utilisation * cost.cycles / (cost.cycles + waited),
        )


def summed(counted: Counted) -> Cost:
    """Costs that follow each other. What is no count comes from the one that takes longest."""
    longest = max(counted, key=lambda pair: pair[0] * pair[1].cycles)[1]
    totals: dict[str, Any] = {}
    for name in (field.name for field in fields(Cost)):
        if isinstance(sample := getattr(longest, name), int | float):
            totals[name] = sum([times * getattr(cost, name) for times, cost in counted])
        elif isinstance(sample, dict):
            keys = {key: None for _, cost in counted for key in getattr(cost, name)}
            totals[name] = {x: sum([times * getattr(cost, name).get(x, 0) for times, cost in counted]) for x in keys}
    totals["utilisation"] = sum([times * cost.utilisation * cost.cycles for times, cost in counted]) / totals["cycles"]
    totals["levels"] = _merged_levels((times, level) for times, cost in counted for level in cost.levels)
    totals["ports"] = _merged_ports((times, port) for times, cost in counted for port in cost.ports)
    return replace(longest, **totals)


def _merged_levels(counted: Iterable[tuple[int, LevelCost]]) -> tuple[LevelCost, ...]:
    merged: dict[tuple[str, str], LevelCost] = {}
    for times, level in counted:
        before = merged.get(level[:2]) or LevelCost(level.operand, level.memory, Accesses(), 0.0, 0, 0.0)
        merged[level[:2]] = before._replace(
            accesses=Accesses(*[x + times * y for x, y in zip(before.accesses, level.accesses, strict=True)]),
            spared=Accesses(*[x + times * y for x, y in zip(before.spared, level.spared, strict=True)]),
            moved_bits=before.moved_bits + times * level.moved_bits,
            energy_pj=before.energy_pj + times * level.energy_pj,
            held_bits=max(before.held_bits, level.held_bits),
            exposed_cycles=before.exposed_cycles + times * level.exposed_cycles,
        )
    return tuple(sorted(merged.values(), key=lambda level: "WIO".index(level.operand)))


def _merged_ports(counted: Iterable[tuple[int, PortLoad]]) -> tuple[PortLoad, ...]:
    busy: dict[tuple[str, str], float] = {}
    for times, port in counted:
        busy[port[:2]] = busy.get(port[:2], 0.0) + times * port.busy_cycles
    return tuple(PortLoad(*port, cycles) for port, cycles in busy.items())


def _shared_out(total: int, weights: Sequence[float]) -> list[int]:
    """Whole numbers in proportion that add up to `total`."""
    shares, left = [], sum(weights)
    for weight in weights:
        shares.append(round(total * min(1.0, weight / left)) if weight else 0)
        total, left = total - shares[-1], max(left - weight, 1e-9)
    return shares
