"""The cost of a stage: its members' tiles, their transfers, and what of those runs at the same time."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from tilewright.cost import Cost, evaluate
from tilewright.errors import DoesNotFit
from tilewright.mapping import Mapping, Residence
from tilewright.plan.fusion import Fusion, Member
from tilewright.plan.jobs import Job, Jobs, fitted, spare_room
from tilewright.plan.pieces import FINISH, OWN
from tilewright.plan.prefetch import room_needed, shortened
from tilewright.plan.stages import Stage
from tilewright.plan.totals import merged_levels, merged_ports, summed
from tilewright.plan.transfers import Channel, channels
from tilewright.plan.tree import Leaf
from tilewright.plan.uses import Uses
from tilewright.units import format_size

Mappings = dict[str, Mapping]  # a member's, by part


class _Tile(NamedTuple):
    """With nothing reserved. `mapping` is kept so that its identity stays its own."""

    cost: Cost
    spare: dict[str, float]
    mapping: Mapping


class Pricer:
    """Prices the stages of one network. Tiles that are alike and mapped alike are priced once, and count in `work`."""

    def __init__(self, uses: Uses) -> None:
        self.uses, self.hardware, self.jobs, self.work = uses, uses.hardware, Jobs(uses), 0
        self._tiles: dict[Hashable, _Tile] = {}
        self._costs: dict[Hashable, Cost] = {}
        self._channels: Callable[[int], dict[str, Channel]] = cache(lambda x: channels(uses.layers[x], uses.hardware))

    def channel(self, place: int, operand: str) -> Channel:
        return self._channels(self.uses.kinds[place])[operand]

    def leaves(self, stage: Stage, mappings: Sequence[Mappings], jobs: Sequence[list[Job]]) -> list[Leaf]:
        """A leaf for each member. Raises DoesNotFit if a memory overflows."""
        if isinstance(stage, Member):
            return [self._alone(stage, mappings[0][OWN])]
        self.check_room(stage)
        members, leaves = list(stage.flat()), []
        tiles = [[self._tile(job, own[job.part]) for job in each] for each, own in zip(jobs, mappings, strict=True)]
        for member, each, own, cost in zip(
            members, jobs, mappings, self._overlapped(members, jobs, tiles), strict=True
        ):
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
                    first, last = (self.uses.layers[fusion.places[end]].name for end in (0, -1))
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

    def _tile(self, job: Job, mapping: Mapping) -> _Tile:
        key = (job.form, job.residence.homes, id(mapping))
        if key not in self._tiles:
            roomy = job._replace(residence=Residence(job.residence.homes))
            cost = evaluate(job.layer, self.hardware, fitted(mapping, roomy, self.hardware))
            self._tiles[key] = _Tile(cost, spare_room(job.layer, self.hardware, mapping.unit, cost), mapping)
            self.work += 1
        if any(bits > self._tiles[key].spare[memory] for memory, bits in job.residence.reserved_bits):
            evaluate(job.layer, self.hardware, fitted(mapping, job, self.hardware))  # says what does not fit
        return self._tiles[key]

    def _overlapped(self, members: list[Member], jobs: Sequence[list[Job]], tiles: list[list[_Tile]]) -> list[Cost]:
        """The members take turns, but vector work runs beside an early product, and transfers beside both.

        No port works faster for that: the busiest sets the least time.
        """
        pairs = [list(zip(*own, strict=True)) for own in zip(jobs, tiles, strict=True)]
        costs = [self._member(member, own) for member, own in zip(members, pairs, strict=True)]
        hidden = _beside_the_array(members, pairs)
        hidden = [own + ahead for own, ahead in zip(hidden, self._fetched_ahead(pairs), strict=True)]
        loads = [{port[:2]: port.busy_cycles for port in cost.ports} for cost in costs]
        totals = Counter[tuple[str, str]]()
        for load in loads:
            totals.update(load)
        port, busiest = totals.most_common(1)[0]
        lacking = math.ceil(busiest) - sum(cost.cycles for cost in costs) + sum(hidden)
        stalls = _shared_out(max(0, lacking), [load.get(port, 0.0) for load in loads])
        costs = [
            shortened(_stalled(cost, stall, port[0]), own)
            for cost, stall, own in zip(costs, stalls, hidden, strict=True)
        ]
        return [_started(costs[0], self.hardware.startup_cycles), *costs[1:]]

    def _fetched_ahead(self, pairs: list[list[tuple[Job, _Tile]]]) -> list[int]:
        """For each member, what it gains as each tile's first weights come in during the tile before."""

        def gain(job: Job, cost: Cost) -> int:
            if not cost.prefetch.gain or "W" in dict(job.residence.homes):
                return 0
            memory, bits = room_needed(cost, self.hardware)
            spare = (x.spare[memory] - dict(y.residence.reserved_bits).get(memory, 0) for own in pairs for y, x in own)
            inputs = sum(level.exposed_cycles for level in cost.levels if level.operand == "I")
            return max(cost.prefetch.gain, int(cost.phases.first_fetches - inputs)) * (not bits or bits <= min(spare))

        gains = [[(job.times, gain(job, tile.cost)) for job, tile in own if job.part == OWN] for own in pairs]
        return [sum(times * each for times, each in own) - max(each for _, each in own) for own in gains]

    def _member(self, member: Member, pairs: list[tuple[Job, _Tile]]) -> Cost:
        """All its tiles and transfers in turn, without any start-up."""
        key = (member.place, member.streams, *[(job.times, id(tile)) for job, tile in pairs])
        if key not in self._costs:
            cost = summed([(job.times, tile.cost) for job, tile in pairs])
            cost = _started(replace(cost, macs=self.uses.layers[member.place].macs), 0)
            streams = [(self.channel(member.place, stream.operand), stream) for stream in member.streams]
            levels = [level for channel, stream in streams for level in channel.levels(stream.elements)]
            ports = [port for channel, stream in streams for port in channel.ports(stream.elements)]
            cost = replace(
                cost,
                energy_pj=cost.energy_pj + sum(level.energy_pj for level in levels),
                levels=merged_levels((1, level) for level in (*cost.levels, *levels)),
                ports=merged_ports((1, port) for port in (*cost.ports, *ports)),
            )
            for channel, stream in streams:
                cost = _stalled(cost, channel.cycles(stream.awaited, stream.waits), channel.far.memory)
            self._costs[key] = cost
            self.work += 1
        return self._costs[key]


def _beside_the_array(members: list[Member], pairs: list[list[tuple[Job, _Tile]]]) -> list[int]:
    """For each member, its drains and its vector work that pass while the array is on a tile that needs neither.

    That tile is an early product's. Without one, the first member's next tile covers only the last one's drain.
    """
    tiles = [[(job.times, x) for job, (x, *_) in own if not x.unit] for own in pairs]
    steady = [sum([times * (x.phases.steady + x.phases.refills) for times, x in own]) for own in tiles]
    drains = [sum([n * (x.phases.fill + x.phases.last_writebacks) for n, x in own if x.phases.fill]) for own in tiles]
    early = [number for number, member in enumerate(members) if member.runs_early and tiles[number]]
    if not early:
        steps = sum([times for times, _ in tiles[-1]]) or 1
        fill = sum([times * x.phases.fill for times, x in tiles[-1]])
        return [0] * (len(members) - 1) + [min(steady[0], fill) * (steps - 1) // steps]
    last = max(number for number, own in enumerate(tiles) if own)
    vector = [sum([job.times * (x.cycles - x.startup_cycles) for job, (x, *_) in own if x.unit]) for own in pairs]
    # A running softmax sums its rows after it has handed them on, beside the last product.
    masses = [(job.times, x) for own in pairs for job, (x, *_) in own if x.unit and job.part == "mass"]
    trailing = [times * (x.cycles - x.startup_cycles) for times, x in masses]
    beside = sum(vector) - sum(trailing) + drains[last]
    room, own_drains = sum(steady[x] for x in early), sum(drains[x] for x in early if x != last)
    steps, sums = sum([n for n, _ in tiles[early[0]]]), sum([job.times for job, _ in pairs[last] if job.part == FINISH])
    loops = sums or steps / members[early[0]].work.tiles[-1].total
    hidden = (own_drains + min(room, beside)) * (1 - loops / steps) + min(sum(trailing), steady[last])
    # The first tile of each inner loop has beside it only the last drain of the loop before.
    hidden += min(room + own_drains, drains[last]) * max(0, loops - 1) / steps
    # No vector work waits for the first of a loop's sums, since there is nothing to add it to.
    hidden += max(0, min(drains[last], beside - room, beside - drains[last])) * min(sums, steps - sums) / steps
    most = [x + drains[n] * (n in (*early, last)) for n, x in enumerate(vector)]
    return _shared_out(min(int(hidden), sum(most)), most)


def _stalled(cost: Cost, cycles: int, memory: str) -> Cost:
    """With a wait for a memory."""
    if not cycles:
        return cost
    return replace(
        cost,
        cycles=cost.cycles + cycles,
        temporal_stall_cycles=cost.temporal_stall_cycles + cycles,
        phases=cost.phases._replace(refills=cost.phases.refills + cycles),
        utilisation=cost.utilisation * cost.cycles / (cost.cycles + cycles),
        bottleneck=f"{memory} bandwidth" if cycles > cost.cycles else cost.bottleneck,
    )


def _started(cost: Cost, startup: int) -> Cost:
    """With this start-up in place of its own."""
    if startup == cost.startup_cycles:
        return cost
    cycles = cost.cycles - cost.startup_cycles + startup
    return replace(
        cost,
        cycles=cycles,
        startup_cycles=startup,
        phases=cost.phases._replace(startup=startup),
        utilisation=min(1.0, cost.utilisation * cost.cycles / max(cycles, 1)),
        bottleneck="compute" if cost.bottleneck == "start-up" else cost.bottleneck,
    )


def _shared_out(total: int, weights: Sequence[float]) -> list[int]:
    """Whole numbers in proportion that add up to `total`."""
    shares, left = [], sum(weights)
    for weight in weights:
        shares.append(round(total * min(1.0, weight / left)) if weight else 0)
        total, left = total - shares[-1], max(left - weight, 1e-9)
    return shares
