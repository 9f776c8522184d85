"""A chain of Timeloop's stages as an accelerator, priced by Accelergy's tables or else by estimates."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from tilewright.errors import UserError, listing, located, note
from tilewright.formats.ports import parse_carried
from tilewright.formats.scalesim_config import UNLIMITED_RATE
from tilewright.formats.timeloop.architecture import Stage
from tilewright.formats.timeloop.directives import Directives
from tilewright.formats.timeloop.tables import Tables
from tilewright.hardware import COUNTINGS, Axis, Counting, Hardware, Memory, Port, Schedule
from tilewright.hardware.technology import (
    LEAST_NODE_NM,
    MOST_NODE_NM,
    MOST_SRAM_BITS,
    MOST_SRAM_WIDTH_BITS,
    MemoryCosts,
    mac_costs,
    memory_costs,
)
from tilewright.precision import MAX_BITS, Precision

_WORD = ("word_bits", "word_width", "datawidth")
_DEFAULT_WORD_BITS, _DEFAULT_NODE_NM = 16, 45
_DRAM_PJ_PER_BIT = {"LPDDR4": 8.0, "LPDDR": 40.0, "DDR3": 70.0, "GDDR5": 14.0, "HBM2": 3.9}  # as Accelergy has them
_NOT_MODELLED = (
    *("network_fill_latency", "network_drain_latency", "per_dataspace_bandwidth_consumption_scale"),
    *("min_utilization", "allow_overbooking", "has_power_gating", "addr_gen_energy"),
)


class _Geometry(NamedTuple):
    word_bits: int
    block: int  # words in one access
    cluster: int  # instances that share one array
    words: int | None


class _Holding(NamedTuple):
    operands: tuple[str, ...]
    bypass: tuple[str, ...]


def build(
    name: str, stages: Sequence[Stage], directives: Directives, tables: Tables, operand: Callable[[str], str]
) -> Hardware:
    """Timeloop counts words, whose width may change from level to level. We give them the outermost level's."""
    holdings = _holdings(stages, directives, operand)
    geometries = {}
    for place in holdings:
        with located(stages[place].name):
            geometries[place] = _geometry(stages[place])
    bits = min(geometries[min(holdings)].word_bits, MAX_BITS)
    if other := [f"{stages[place].name} ({x.word_bits} bit)" for place, x in geometries.items() if x.word_bits != bits]:
        note(
            f"As in Timeloop, any element is one word. Sizes are shown at {bits} bit a word, also for {listing(other)}."
        )
    estimated: list[str] = []
    memories = []
    for place in sorted(holdings, reverse=True):
        stage = stages[place]
        with located(stage.name):
            costs = _costs(stage, geometries[place], tables, estimated)
            serves = tuple(axis.name for axis in _axes(stages[place + 1 if place > min(holdings) else 0 :]))
            memories.append(_memory(stage, geometries[place], holdings[place], serves, bits, costs, tables))
    mac = next(stage for stage in stages if stage.kind == "mac")
    with located(mac.name):
        mac_pj, mac_area_mm2 = _mac_costs(mac, bits, tables, estimated)
        seconds = mac.attributes.number("global_cycle_seconds")
    if estimated:
        note(f"No table of Accelergy's prices {listing(estimated, 8)}: these are estimates. Add an ERT after a comma.")
    unused = (x for place, x in enumerate(stages) if x.kind == "memory" and place not in holdings)
    if idle := [stage.name for stage in unused if not stage.is_empty]:
        note(f"Everything bypasses {listing(idle)}, so the accelerator and its area leave that out.")
    priced = [stages[place].name for place in holdings] + [mac.name]
    if bare := [x for x in priced if x in tables.energies and x not in tables.areas]:
        note(f"No ART gives the area of {listing(bare)}, so it counts as 0.")
    for key in _NOT_MODELLED:
        if having := [stage.name for stage in stages if stage.attributes.written.get(key)]:
            note(f"Timeloop's {key} is not modelled at {listing(having)}.")
    return Hardware(
        name,
        _axes(stages),
        tuple(memories),
        mac_pj,
        mac_area_mm2,
        Precision(bits, bits, bits, bits),
        clock_hz=float(f"{1 / seconds:.12g}") if seconds else None,
        counting=_counting(stages, holdings),
        schedule=Schedule.LAYERWISE,
        mac_leakage_mw=_leakage_mw(mac, tables),
    )


def _counting(stages: Sequence[Stage], holdings: dict[int, _Holding]) -> Counting:
    """Timeloop multicasts in each mesh on its own, so a diagonal across two shares nothing."""
    meshes = [place for place, stage in enumerate(stages) if _axes([stage])]
    parted = (any("I" in holdings[x].operands for x in holdings if a < x < b) for a, b in pairwise(meshes))
    # A memory that keeps nothing still parts the MACs from each other.
    innermost = max(place for place, stage in enumerate(stages) if stage.kind == "memory")
    holds: Literal["shared", "never"] = (
        "shared" if _axes(stages[innermost:]) == _axes(stages[max(holdings) :]) else "never"
    )
    return COUNTINGS["timeloop"]._replace(shares_diagonals=all(parted), holds_inputs=holds)


def _axes(stages: Sequence[Stage]) -> tuple[Axis, ...]:
    meshes = [stage for stage in stages if any(size > 1 for _, size in stage.axes)]
    return tuple(Axis(name, size) for stage in meshes for name, size in stage.axes if size > 1)


def _holdings(stages: Sequence[Stage], directives: Directives, operand: Callable[[str], str]) -> dict[int, _Holding]:
    """The memories that may keep anything. What no directive settles is the mapper's choice."""
    kept = {}
    for place, keeps in directives.keeps.items():
        with located(stages[place].name):
            kept[place] = dict.fromkeys("WIO" * ("*" in keeps), keeps.get("*", True))
            kept[place] |= {operand(name): keep for name, keep in keeps.items() if name != "*"}
    holdings, homeless = {}, set("WIO")
    for place, stage in enumerate(stages):
        if stage.kind != "memory" or stage.is_empty:
            continue
        branch = [own for other, own in kept.items() if stage.branch and stages[other].branch == stage.branch]
        routed = {part for own in branch for part, keep in own.items() if keep} or set("WIO")
        own = kept.get(place, {})
        if operands := tuple(part for part in "WIO" if own.get(part, part in routed)):
            holdings[place] = _Holding(operands, tuple(x for x in operands if x not in own and x not in homeless))
            if len(holdings) > 1 and _axes(stages[:place]) and (stranded := sorted(homeless & set(operands))):
                raise UserError(
                    f"{listing(stranded)} would live inside the array, in {stage.name}, and tensors that no shared "
                    "memory holds are not modelled. Let the outermost memory keep everything."
                )
            homeless -= set(operands)
    if homeless:
        raise UserError(f"every memory is bypassed by {listing(sorted(homeless))}. Let the outermost keep everything.")
    return holdings


def _geometry(stage: Stage) -> _Geometry:
    count = stage.attributes.count
    word = count(*_WORD) or _DEFAULT_WORD_BITS
    if not count(*_WORD):
        note(f"A memory without a datawidth has words of {_DEFAULT_WORD_BITS} bit, as in Timeloop.")
    block, cluster = count("block_size", "n_words"), count("cluster_size")
    if width := count("width", "memory_width", "data_storage_width"):
        if width % word and not block:
            raise UserError(f"its width of {width} bit is no whole number of its {word}-bit words. Correct one.")
        block = block or max(width // (word * (cluster or 1)), 1)
        cluster = cluster or max(width // (word * block), 1)
        if width != word * block * cluster:
            # Accelergy 0.3 writes its classes' defaults into a flattened architecture.
            note(f"The width of {stage.name} is not that of its blocks and clusters, so only those are used.")
    words = count("entries")
    if depth := count("depth", "memory_depth", "data_storage_depth"):
        words = words or depth * (block or 1)
    if kilobytes := stage.attributes.number("sizeKB"):
        words = words or int(kilobytes * 8192 // word)
    if words is None and "dram" not in stage.component:
        note(f"{stage.name} has no depth, so it is unlimited.")
    return _Geometry(word, block or 1, cluster or 1, words)


def _memory(
    stage: Stage,
    geometry: _Geometry,
    holding: _Holding,
    serves: tuple[str, ...],
    bits: int,
    costs: MemoryCosts,
    tables: Tables,
) -> Memory:
    copies = stage.attributes.number("multiple_buffering") or 1
    buffers = int(copies) if copies > 1 and copies == int(copies) else None
    return Memory(
        stage.name,
        geometry.words and max(int(geometry.words * (buffers or 1) / copies), 1) * bits,
        holding.operands,
        serves,
        _ports(stage, bits, holding.operands),
        costs.read_pj / (geometry.cluster * geometry.block),
        costs.write_pj / (geometry.cluster * geometry.block),
        costs.area_mm2 / geometry.cluster,
        bypass=holding.bypass,
        buffers=buffers,
        block=geometry.block,
        cluster=geometry.cluster,
        leakage_mw=_leakage_mw(stage, tables),
        window="time" if "I" in holding.operands else "none",
    )


def _ports(stage: Stage, bits: int, operands: tuple[str, ...]) -> tuple[Port, ...]:
    """Bandwidths count words a cycle, and without one there is no limit."""
    number = stage.attributes.number
    half = (number("bandwidth") or 0) / 2
    speeds = {"read": number("read_bandwidth") or half, "write": number("write_bandwidth") or half}
    if shared := number("shared_bandwidth"):
        if any(speeds.values()):
            note(f"{stage.name} is limited by its shared_bandwidth alone.")
        speeds = {"all": shared}
    return tuple(
        Port(way.replace("all", "port"), bits, bits, parse_carried(way, operands), words or UNLIMITED_RATE)
        for way, words in speeds.items()
    )


def _costs(stage: Stage, geometry: _Geometry, tables: Tables, estimated: list[str]) -> MemoryCosts:
    """Those of a whole cluster."""
    area_mm2 = tables.area_mm2(stage.name)
    if (given := stage.attributes.number("vector_access_energy")) is not None:
        return MemoryCosts(given * geometry.cluster, given * geometry.cluster, area_mm2 or 0.0)
    read_pj = tables.energy_pj(stage.name, "random_read", "read")
    write_pj = tables.energy_pj(stage.name, "random_fill", "random_write", "fill", "write")
    if tables.energy_pj(stage.name, "random_update", "random_write", "update", "write") not in (write_pj, None):
        note(f"An update of {stage.name} is priced as a write, though its table tells them apart.")
    others = [pj for action, pj in tables.energies.get(stage.name, {}).items() if action not in ("leak", "idle")]
    if others and None in (read_pj, write_pj):
        note(f"The table of {stage.name} lacks a read or a write, so its dearest action stands in.")
        read_pj, write_pj = (max(others) if pj is None else pj for pj in (read_pj, write_pj))
    if read_pj is not None and write_pj is not None:
        return MemoryCosts(read_pj, write_pj, area_mm2 or 0.0)
    estimated.append(stage.name)
    return _estimate(stage, geometry).under(read_pj, write_pj, area_mm2, 0.0)


def _leakage_mw(stage: Stage, tables: Tables) -> float:
    """A table gives it in pJ a cycle."""
    if leak_pj := tables.energy_pj(stage.name, "leak") or 0.0:
        note("Timeloop adds leakage to its total. Here it is left out of the energy, and counts in the power.")
    return leak_pj * 1e-9 / (stage.attributes.number("global_cycle_seconds") or 1e-9)


def _estimate(stage: Stage, geometry: _Geometry) -> MemoryCosts:
    word_bits, block, cluster, words = geometry
    width = word_bits * block * cluster
    if "dram" in stage.component or words is None:
        pj = width * _DRAM_PJ_PER_BIT.get(str(stage.attributes.get("type")).upper(), _DRAM_PJ_PER_BIT["LPDDR4"])
        return MemoryCosts(pj, pj, 0.0)
    # What is wider or larger than CACTI's table is priced as several arrays side by side.
    size = max(words * word_bits * cluster, width)
    arrays = -(-width // MOST_SRAM_WIDTH_BITS)
    priced = min(size // arrays, MOST_SRAM_BITS)
    read_pj, write_pj, area_mm2, _ = memory_costs(priced, width // arrays, _node_nm(stage))
    return MemoryCosts(read_pj * arrays, write_pj * arrays, area_mm2 * size / priced)


def _mac_costs(stage: Stage, bits: int, tables: Tables, estimated: list[str]) -> tuple[float, float]:
    energy_pj = tables.energy_pj(stage.name, "mac_random", "mult_random", "mac", "mult", "compute", "random_compute")
    energy_pj = stage.attributes.number("energy") if energy_pj is None else energy_pj
    area_mm2 = tables.area_mm2(stage.name)
    if energy_pj is not None:
        return energy_pj, area_mm2 or 0.0
    estimated.append(f"{stage.name} (as integers)" if "fp" in stage.component else stage.name)
    width = stage.attributes.count("multiplier_width", "width", *_WORD) or bits
    widths = Precision(width, width, width, stage.attributes.count("adder_width") or 2 * width)
    energy_pj, guess_mm2, _ = mac_costs(widths, _node_nm(stage))
    return energy_pj, guess_mm2 if area_mm2 is None else area_mm2


def _node_nm(stage: Stage) -> float:
    written = re.fullmatch(r"(\d{1,4}(\.\d+)?) *(nm)?", str(stage.attributes.get("technology")).strip('"'))
    node = min(max(float(written[1]), LEAST_NODE_NM), MOST_NODE_NM) if written else _DEFAULT_NODE_NM
    if not written or node != float(written[1]):
        limits = f"{LEAST_NODE_NM} to {MOST_NODE_NM} nm"
        note(f"Estimates are at {node:g} nm where the technology is missing, or outside {limits}.")
    return node
