"""The planner on a chip whose shared buffer takes each of several sizes, and where only off-chip bits cost energy."""

import math
from contextlib import suppress
from dataclasses import replace

from tilewright.errors import UserError
from tilewright.hardware import Hardware, Memory, Schedule
from tilewright.mapping import Rules
from tilewright.plan import Plan
from tilewright.plan.curve import Curve, Point, Traffic
from tilewright.plan.footprint import Footprint
from tilewright.plan.traffic import least_offchip_bits
from tilewright.plan.uses import Uses
from tilewright.search.planner.leaves import Ask
from tilewright.search.planner.planning import Options, Planner
from tilewright.search.planner.weighting import ENERGY, Weighting
from tilewright.search.request import Objective
from tilewright.workload import Network

_STEEP = 2  # smaller buffers are left out once every schedule moves this many times what the best can
_AMPLE = 16  # times all tensors together: room for wide sums and second buffers too
_TOLERANCE = 1e-8  # any at all spares the mapper from telling equal mappings apart
_PATIENCE = 1 / 8  # a curve takes dozens of plans
_LEAF_WORK = 1.5e7
_FREE_RATE = 2.0**40


def shared_buffer(hardware: Hardware) -> Memory:
    """The last memory that activations pass before they leave the chip."""
    inner = hardware.levels("I")[-2:-1]
    if not inner or hardware.instances(inner[0]) > 1:
        raise UserError(
            f"--curve resizes the buffer that all units share, and {hardware.name} has none for its inputs. "
            "Add a memory with `serves: all` under the outermost one."
        )
    return inner[0]


def traffic_curve(network: Network, hardware: Hardware, rules: Rules, threads: int | None = None) -> Curve:
    """At the buffer's own size and at powers of two, from where the traffic is steep to where it stops falling."""
    buffer, chip, uses = shared_buffer(hardware), _counting_bits(hardware), Uses(network, hardware)
    options = Options(Objective.ENERGY, rules, "exact", False, None, threads, None, _PATIENCE, _TOLERANCE)
    least = least_offchip_bits(Plan(network, hardware, ()))

    def point(size_bits: int, known: dict[Schedule, Traffic]) -> Point:
        memories = tuple(replace(x, size_bits=size_bits) if x.name == buffer.name else x for x in chip.memories)
        return Point(size_bits, _traffic(Uses(network, replace(chip, memories=memories)), options, least, known))

    ample = _power_above(_AMPLE * sum(map(uses.bits, uses.widths)))
    floors = point(ample, {}).traffic
    points = [point(buffer.size_bits or ample, {})]
    while points[0].traffic and points[0].size_bits > 8 and (len(points) < 3 or not _is_steep(points[0], floors)):
        smaller = min(ample, _power_above(points[0].size_bits) // 2)
        points.insert(0, point(smaller, {}))
    while points[-1].size_bits < ample and len(settled := _settled(points[-1], floors)) < len(floors):
        points.append(point(_power_above(points[-1].size_bits + 1), settled))
    fitting = _tightened([x for x in points if x.traffic])
    flat = [x for x in fitting if len(_settled(x, floors)) == len(floors)][1:]
    shown = (x for x in fitting if x not in flat or x.size_bits == buffer.size_bits)
    return Curve(buffer.name, buffer.size_bits, least, tuple(shown))


def _traffic(uses: Uses, options: Options, least: int, known: dict[Schedule, Traffic]) -> dict[Schedule, Traffic]:
    """The schedules share one planner, and so all that its mapper finds."""
    planner = Planner(uses, Footprint(uses), options)
    apart, found = _layerwise(planner), dict[Schedule, Traffic]()
    for schedule in Schedule:
        last = min(found.values(), default=None)
        if schedule in known:
            found[schedule] = known[schedule]
        elif last and (last.bits <= least or len(uses.layers) < 2):
            found[schedule] = last
        else:
            with suppress(UserError):
                if plan := apart if schedule is Schedule.LAYERWISE else planner.plan(schedule, apart):
                    bits = round(plan.offchip_bits)
                    bound = 0 if plan.gap is None else round(bits / (1 + plan.gap))
                    found[schedule] = Traffic(bits, min(bits, max(bound, least)))
    return found


def _layerwise(planner: Planner) -> Plan | None:
    """Its gap is that of the whole network's energy."""
    uses, weighting = planner.uses, Weighting(ENERGY, 1.0, math.inf)  # so that no later search repeats these
    if any(planner.footprint.overflow(range(place, place + 1), ()) for place in range(len(uses.layers))):
        return None
    families = [planner.leaves.family(*pair, ()) for pair in zip(uses.layers, planner.constraints, strict=True)]
    planner.budget.grant(_LEAF_WORK * len(set(families)))
    planner.leaves.learn((Ask(family, ()) for family in families), weighting)
    best = (family.best((), weighting) for family in families)
    leaves = tuple(leaf._replace(layer=layer) for leaf, layer in zip(best, uses.layers, strict=True) if leaf)
    if len(leaves) < len(families):
        return None
    plan, bound = Plan(uses.network, uses.hardware, leaves), sum(family.bound((), ENERGY) for family in families)
    return replace(plan, gap=plan.energy_pj / bound - 1 if bound else None)


def _counting_bits(hardware: Hardware) -> Hardware:
    """A bit costs 1 pJ in the outermost memories. All else is free, and no port makes the units wait."""
    outermost = {hardware.levels(operand)[-1].name for operand in "WIO"}
    memories = []
    for memory in hardware.memories:
        ports = tuple(x._replace(width_bits=1, word_bits=1, rate=_FREE_RATE, efficiency=1.0) for x in memory.ports)
        cost = float(memory.name in outermost)
        memories.append(replace(memory, ports=ports, read_pj=cost, write_pj=cost, latency_cycles=0, node_nm=None))
    units = (
        x._replace(operations=tuple(y._replace(energy_pj=0.0) for y in x.operations), bits_per_cycle=None)
        for x in hardware.vector_units
    )
    return replace(
        hardware,
        memories=tuple(memories),
        vector_units=tuple(units),
        narrow=tuple(x._replace(energy_pj=0.0) for x in hardware.narrow),
        mac_pj=0.0,
        hop_pj_per_bit=0.0,
        macro=None,
        node_nm=None,
    )


def _settled(point: Point, floors: dict[Schedule, Traffic]) -> dict[Schedule, Traffic]:
    """The schedules that no larger buffer helps."""
    return {x: own for x, floor in floors.items() if (own := point.traffic.get(x)) and own.bits <= floor.bits}


def _is_steep(point: Point, floors: dict[Schedule, Traffic]) -> bool:
    return min(point.traffic.values()).bits > _STEEP * min(floors.values()).bits


def _tightened(points: list[Point]) -> tuple[Point, ...]:
    """A plan also runs in any larger buffer and under any freer schedule. A bound holds the other way round."""
    ranks = {schedule: rank for rank, schedule in enumerate(Schedule)}
    every = [(point.size_bits, ranks[x], own) for point in points for x, own in point.traffic.items()]
    tightened = []
    for size_bits, _ in points:
        traffic = {}
        for schedule, rank in ranks.items():
            if found := [x.bits for size, other, x in every if size <= size_bits and other <= rank]:
                bounds = (x.bound for size, other, x in every if size >= size_bits and other >= rank)
                traffic[schedule] = Traffic(min(found), min(*found, max(bounds, default=0)))
        tightened.append(Point(size_bits, traffic))
    return tuple(tightened)


def _power_above(bits: int) -> int:
    """The least power of two that is no less."""
    return 1 << (bits - 1).bit_length()
