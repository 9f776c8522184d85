"""Cases from papers and from other tools' reference outputs, each as a layer, an accelerator and a mapping."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tilewright.cost.loop_info import loop_info
from tilewright.formats.hardware import load_hardware
from tilewright.hardware import COUNTINGS, Axis, Flow, Hardware, Memory, Port
from tilewright.mapping import Cut, Loop, Mapping
from tilewright.precision import Precision
from tilewright.search import Objective, Request, solve_all
from tilewright.workload import Layer, parse_einsum
from tilewright.workload.builders import Window, convolution

Counts = dict[tuple[str, str], tuple[float, ...]]  # by operand and memory


class Case(NamedTuple):
    layer: Layer
    hardware: Hardware
    mapping: Mapping


def loops(text: str) -> tuple[Loop, ...]:
    """`K16 FY3`."""
    return tuple(Loop(name, int(size)) for name, size in re.findall(r"([A-Z]+)(\d+)", text))


def _memory(name: str, operands: str, serves: tuple[str, ...] = (), **options: object) -> Memory:
    """A memory for cases that only count: unlimited, free, and with a port for each flow."""
    ports = tuple(Port(f"{x}_{flow.name}", 64, 16, frozenset({(x, flow)})) for x in operands for flow in Flow)
    return replace(Memory(name, None, tuple(operands), serves, ports, 0.0, 0.0), **options)


def _hardware(axes: tuple[Axis, ...], memories: list[Memory], counting: str = "tilewright") -> Hardware:
    return Hardware(
        "published", axes, tuple(memories), 0.0, bits=Precision(16, 16, 16, 16), counting=COUNTINGS[counting]
    )


def _square_convolution(filters: int, channels: int, outputs: int, kernel: int) -> Layer:
    return convolution("conv", [Window.sliding(outputs + kernel - 1, kernel)] * 2, filters=filters, channels=channels)


def _zigzag_hardware(rows: int, columns: int, buffer_bits: int | None = None) -> Hardware:
    every = ("rows", "columns")
    memories = [
        _memory("scratchpad", "WIO", window="time"),
        _memory("buffer", "IO", every, size_bits=buffer_bits),
        _memory("dram", "WIO", every),
    ]
    return _hardware((Axis("rows", rows), Axis("columns", columns)), memories)


ZIGZAG_EXAMPLE = {"inputs under the buffer": 300, "roof": 184}


def zigzag_example() -> Case:
    """The paper fixes only the loops under the input buffer; the others run above it."""
    cuts = {"scratchpad": Cut(0), "buffer": Cut(0), "dram": Cut(5)}
    mapping = Mapping(
        {"rows": loops("FY5"), "columns": loops("OY26")},
        loops("FX5 C2 C24 OX26 K256"),
        {"W": {"scratchpad": Cut(0), "dram": Cut(5)}, "I": cuts | {"scratchpad": Cut(2), "buffer": Cut(2)}, "O": cuts},
    )
    hardware = _zigzag_hardware(5, 26, buffer_bits=884_736)
    return Case(_square_convolution(256, 48, 26, 5), hardware, mapping)


def zigzag_example_figures(case: Case) -> dict[str, int | None]:
    buffer = next(level for level in loop_info(*case).operands["I"].levels if level.memory == "buffer")
    return {"inputs under the buffer": buffer.data_per_unit, "roof": buffer.roof}


# Inputs have (reads, writes), and outputs the four flows.
ZIGZAG_TABLE: Counts = {
    ("W", "scratchpad"): (112140288, 663552),
    ("W", "dram"): (663552, 0),
    ("I", "scratchpad"): (7008768, 224640),
    ("I", "buffer"): (224640, 86400),
    ("I", "dram"): (86400, 0),
    ("O", "scratchpad"): (112075392, 112140288, 778752, 713856),
    ("O", "buffer"): (713856, 778752, 64896, 0),
    ("O", "dram"): (0, 64896, 0, 0),
}


def zigzag_table() -> Case:
    cuts = {
        "W": {"scratchpad": Cut(5), "dram": Cut(8)},
        "I": {"scratchpad": Cut(3, window=True), "buffer": Cut(6), "dram": Cut(8)},
        "O": {"scratchpad": Cut(3), "buffer": Cut(7), "dram": Cut(8)},
    }
    spatial = {"rows": loops("C12"), "columns": loops("K12")}
    mapping = Mapping(spatial, loops("K16 FY3 C4 OY13 OX13 FX3 C4 K2"), cuts)
    return Case(_square_convolution(384, 192, 13, 3), _zigzag_hardware(12, 12), mapping)


def _by_level(case: Case, levels: tuple) -> Iterator[tuple]:
    info = loop_info(*case).operands
    for level in levels:
        units = next(x for x in info[level.operand].levels if x.memory == level.memory)
        yield (level.operand, level.memory), level.accesses, units


def as_zigzag_v1_counts(case: Case, levels: tuple) -> Counts:
    """The model's or the executor's `levels`, with what happens alike in all duplicates of a tile counted once."""
    counts: Counts = {}
    for key, (down, from_below, up, from_above), units in _by_level(case, levels):
        copies = units.duplicate_units
        if key[0] == "O":
            skipped = from_below - down
            counts[key] = (from_below - skipped / copies, from_below, up / copies, from_above / copies)
        else:
            counts[key] = (down, from_above / copies)
    return counts


def as_timeloop_counts(case: Case, levels: tuple) -> Counts:
    """Reads, fills and for outputs updates, in one instance."""
    return {
        key: tuple(count / units.total_units for count in (down, from_above, *[from_below] * (key[0] == "O")))
        for key, (down, from_below, _, from_above), units in _by_level(case, levels)
    }


TIMELOOP: dict[str, Counts] = {
    "K 32": {
        ("W", "main"): (96, 0),
        ("I", "main"): (576, 0),
        ("O", "main"): (0, 0, 512),
        ("W", "buffer"): (1536, 96),
        ("I", "buffer"): (1536, 576),
        ("O", "buffer"): (1024, 0, 1536),
    },
    "K 32, tiled": {
        ("W", "main"): (96, 0),
        ("I", "main"): (288, 0),
        ("O", "main"): (0, 0, 512),
        ("W", "buffer"): (1536, 96),
        ("I", "buffer"): (1536, 288),
        ("O", "buffer"): (1024, 0, 1536),
    },
    "K 32, bypass": {
        ("W", "main"): (96, 0),
        ("I", "main"): (18, 0),
        ("O", "main"): (0, 0, 512),
        ("W", "buffer"): (1536, 96),
        ("I", "buffer"): (1536, 18),
        ("O", "registers"): (1024, 0, 1536),
    },
    "C = K = 32": {
        ("W", "main"): (3072, 0),
        ("I", "main"): (576, 0),
        ("O", "main"): (0, 0, 512),
        ("W", "buffer"): (192, 192),
        ("I", "buffer"): (1152, 576),
        ("O", "buffer"): (992, 0, 1024),
        ("W", "registers"): (3072, 192),
        ("I", "registers"): (3072, 1152),
        ("O", "registers"): (3040, 992, 3072),
    },
}

# Channels, the unrolling, and each level's operands and loops from the innermost.
_TIMELOOP_MAPPINGS = {
    "K 32": (1, "", {"buffer": ("WIO", "R3"), "main": ("WIO", "P16 K32")}),
    "K 32, tiled": (1, "", {"buffer": ("WIO", "R3 K2"), "main": ("WIO", "P16 K16")}),
    "K 32, bypass": (1, "", {"registers": ("O", "R3 K2"), "buffer": ("WI", "P16 K16"), "main": ("WIO", "")}),
    "C = K = 32": (32, "K16", {"registers": ("WIO", "P16"), "buffer": ("WIO", "R3 K2 C32"), "main": ("WIO", "")}),
}


def timeloop(name: str) -> Case:
    """Timeloop fills only the new part of a tile, so an input cut under P or R slides a window."""
    channels, unrolled, levels = _TIMELOOP_MAPPINGS[name]
    layer = parse_einsum("O[k,p] += W[c,k,r] * I[c,p+r]", {"k": 32, "c": channels, "p": 16, "r": 3})
    temporal = loops(" ".join(text for _, text in levels.values()))
    cuts: dict[str, dict[str, Cut]] = {operand: {} for operand in "WIO"}
    under = 0
    for memory, (operands, text) in levels.items():
        under += len(loops(text))
        slides = under < len(temporal) and temporal[under].name in "PR"
        for operand in operands:
            cuts[operand][memory] = Cut(under, window=slides and operand == "I")
    memories = [
        _memory(memory, "WIO", ("units",) * (memory == "main"), window="time", bypass=tuple("WIO")) for memory in levels
    ]
    hardware = _hardware((Axis("units", 16),), memories, "timeloop")
    return Case(layer, hardware, Mapping({"units": loops(unrolled)}, temporal, cuts))


def systolic_product() -> Case:
    """4 × 4 × 4, output-stationary on a 4 × 4 systolic array."""
    layer = parse_einsum("O[m,k] += I[m,c] * W[c,k]", {"m": 4, "k": 4, "c": 4})
    axes = Axis("rows", 4, systolic=True), Axis("columns", 4, systolic=True)
    hardware = _hardware(axes, [_memory("accumulator", "O"), _memory("buffer", "WIO", ("rows", "columns"))])
    cuts = {"W": {"buffer": Cut(1)}, "I": {"buffer": Cut(1)}, "O": {"accumulator": Cut(1), "buffer": Cut(1)}}
    return Case(layer, hardware, Mapping({"rows": loops("M4"), "columns": loops("K4")}, loops("C4"), cuts))


class EyerissLayer(NamedTuple):
    """A layer of AlexNet at batch 4, the parameters of its mapping, and what the chip measured."""

    size: int
    kernel: int
    stride: int
    channels: int
    filters: int
    m: int  # output channels kept in the buffer
    n: int  # images in a pass
    e: int  # output rows unrolled
    p: int  # filters in a PE
    q: int  # channels in a PE
    r: int  # PE sets across channels
    t: int  # PE sets across filters
    active_pes: int
    processing_ms: float
    buffer_mb: float


EYERISS = (
    EyerissLayer(227, 11, 4, 3, 96, 96, 1, 7, 16, 1, 1, 2, 154, 16.5, 18.5),
    EyerissLayer(31, 5, 1, 48, 256, 64, 1, 27, 16, 2, 1, 1, 135, 39.2, 77.6),
    EyerissLayer(15, 3, 1, 256, 384, 64, 4, 13, 16, 4, 1, 4, 156, 21.8, 50.2),
    EyerissLayer(15, 3, 1, 192, 384, 64, 4, 13, 16, 3, 2, 2, 156, 16.0, 37.4),
    EyerissLayer(15, 3, 1, 192, 256, 64, 4, 13, 16, 3, 2, 2, 156, 10.0, 24.9),
)
_BATCH = 4


def eyeriss(row: EyerissLayer, streams: bool = True) -> Case:
    """The row-stationary mapping. With `streams`, inputs and sums move in and out of a PE while it computes."""
    window = Window.sliding(row.size, row.kernel, row.stride)
    layer = convolution("conv", [window] * 2, filters=row.filters, channels=row.channels, batch=_BATCH)
    one_pass = loops(f"K{row.p} C{row.q} FX{row.kernel} OX{window.positions} B{row.n}")
    passes = loops(f"K{row.m // (row.p * row.t)} C{math.ceil(row.channels / (row.q * row.r))}")
    strips = loops(f"K{row.filters // row.m} OY{math.ceil(window.positions / row.e)} B{_BATCH // row.n}")
    temporal, buffers = one_pass + passes + strips, 2 if streams else 1
    home = {"dram": Cut(len(temporal))}
    cuts = {
        "W": {"weight_spad": Cut(len(one_pass)), "buffer": Cut(len(one_pass))} | home,
        "I": {"input_spad": Cut(3, buffers, window=True), "buffer": Cut(len(one_pass))} | home,
        "O": {"psum_spad": Cut(3, buffers), "buffer": Cut(len(one_pass + passes))} | home,
    }
    spatial = {"pes": loops(f"FY{row.kernel} OY{row.e} C{row.r} K{row.t}")}
    return Case(layer, _eyeriss_chip(buffers), Mapping(spatial, temporal, cuts))


def active_units(case: Case) -> int:
    return loop_info(*case).operands["O"].levels[0].total_units


def _eyeriss_chip(stream_buffers: int) -> Hardware:
    """The built-in chip with its PEs on one axis, since it folds PE sets freely, and with no waiting for DRAM."""
    chip = load_hardware("eyeriss")

    def adapted(memory: Memory) -> Memory:
        ports = tuple(x._replace(rate=1e9) if memory.name == "dram" or x.name == "link" else x for x in memory.ports)
        room = stream_buffers if memory.name in ("input_spad", "psum_spad") else 1
        serves = ("pes",) if memory.serves else ()
        return replace(memory, serves=serves, ports=ports, size_bits=memory.size_bits and memory.size_bits * room)

    return replace(chip, axes=(Axis("pes", chip.units),), memories=tuple(map(adapted, chip.memories)))


# M, K and C of a product, and the cycles of Gemmini's RTL with its library's own tiling. They are the column
# gemmini_auto_cycle of data/firesim_test_data/gemmini_test_data.csv in ucb-bar/dosa, at commit d3f101c.
GEMMINI = {
    (128, 128, 64): 9_509,
    (128, 64, 128): 7_556,
    (1, 1000, 2048): 237_763,
    (128, 768, 768): 342_117,
    (128, 3072, 768): 1_352_620,
    (128, 768, 3072): 1_223_115,
}
GEMMINI_FITTED = 3  # the first so many gave the two constants below
GEMMINI_STARTUP, GEMMINI_EFFICIENCY = 3900, 0.55


def gemmini(fixed_costs: bool) -> Hardware:
    hardware = load_hardware(Path(__file__).with_name("gemmini.yaml"))
    *inner, dram = hardware.memories
    dram = replace(dram, ports=tuple(port._replace(efficiency=GEMMINI_EFFICIENCY) for port in dram.ports))
    return replace(hardware, memories=(*inner, dram), startup_cycles=GEMMINI_STARTUP) if fixed_costs else hardware


def gemmini_cycles(fixed_costs: bool) -> list[int]:
    """Of the fastest mapping of each product."""
    layers = (parse_einsum("O[m,k] += I[m,c] * W[c,k]", dict(zip("mkc", sizes, strict=True))) for sizes in GEMMINI)
    hardware = gemmini(fixed_costs)
    return [leaf.cost.cycles for leaf in solve_all([Request(x, hardware, Objective.LATENCY) for x in layers])]
