"""Published cases with zeros or in-memory macros, on accelerators written as our hardware file has them."""

from dataclasses import replace
from typing import NamedTuple

from published import Case, loops

from tilewright.commands.sparsity import parse_sparsity
from tilewright.cost import Cost
from tilewright.formats.hardware import load_hardware
from tilewright.hardware import Hardware
from tilewright.mapping import Cut, Mapping
from tilewright.workload import Layer, parse_einsum

PRODUCT = "O[m,n] += I[m,k] * W[n,k]"
SKIPS_BOTH = {"I": "W", "W": "I", "O": ["W", "I"]}


def _layer(einsum: str, sizes: str, densities: str) -> Layer:
    return replace(parse_einsum(einsum, dict(loops(sizes))), sparsity=parse_sparsity(densities).given)


def _memory(name: str, operands: str, **keys: object) -> dict[str, object]:
    """Unlimited, free, and too fast to wait for."""
    speed = {"width": "8 bit", "rate": 2**20, "energy": 0}
    return {"name": name, "size": "unlimited", "operands": list(operands), "serves": "all", **speed, **keys}


def _hardware(mac: dict[str, object], *memories: dict[str, object], **keys: object) -> Hardware:
    content = {"counting": "timeloop", "mac": {"energy": 0, **mac}, "array": [], "memories": list(memories)}
    return load_hardware(content | keys)


def _case(layer: Layer, hardware: Hardware, temporal: str, under: int | None = None, **spatial: str) -> Case:
    """Each memory but an operand's last holds `under` of the loops, or all."""
    order, cuts = loops(temporal), {}
    for operand in layer.operands:
        *inner, home = hardware.levels(operand)
        cuts[operand] = {x.name: Cut(under or len(order)) for x in inner} | {home.name: Cut(len(order))}
    return Case(layer, hardware, Mapping({axis: loops(text) for axis, text in spatial.items()}, order, cuts))


def tutorial() -> dict[str, tuple[Case, dict[str, int]]]:
    """Sparseloop's cases, each with its figures."""
    dot = _layer("O[m] += I[k] * W[k]", "M1 K16", "I=0.25 even")
    gating = _hardware({"gates": "I"}, _memory("buffer", "WIO", gates={"W": "I", "O": "I"}))
    skipping = _hardware(
        {"skips": "I"}, _memory("buffer", "WIO", formats={"I": "coordinates 4 bit"}, skips={"W": "I", "O": "I"})
    )
    packed = dict.fromkeys("WI", "coordinates 4 bit")
    both = _hardware(
        {"skips": ["W", "I"]},
        _memory("buffer", "WO", formats={"W": packed["W"]}, skips={x: SKIPS_BOTH[x] for x in "WO"}),
        _memory("backing", "WIO", formats=packed, skips={"I": "W"}),
    )
    filters = _hardware(
        {"skips": "W"},
        _memory("buffer", "I", skips={"I": "W"}),
        _memory("backing", "WIO", formats={"W": "run-length 4 bit"}),
    )
    product = _layer(PRODUCT, "M8 N8 K8", "I=0.25 even,W=0.5 even")
    convolution = _layer("O[m,q] += W[m,s] * I[q+s]", "M16 S3 Q9", "W=0.4333 even")
    return {
        "01.2.2, a gated dot product": (
            _case(dot, gating, "K16"),
            {"MACs done": 4, "I reads": 16, "W reads": 4, "W reads spared": 12},
        ),
        "01.2.3, compressed and skipped": (
            _case(dot, skipping, "K16"),
            {"MACs done": 4, "Cycles": 4, "I reads": 4, "W reads": 4, "W reads spared": 12},
        ),
        "02.2.1, a product of two sparse matrices": (
            _case(product, both, "M8 N8 K8"),
            {"MACs done": 64, "Cycles": 64, "W reads": 64, "W fills": 32, "O reads": 56, "O updates": 64},
        ),
        "03.2.2, a convolution with 16 filters": (
            _case(convolution, filters, "M16 S3 Q9"),
            {"MACs done": 188, "Cycles": 188, "I reads": 188, "I reads spared": 244},
        ),
    }


def figures(cost: Cost) -> dict[str, int]:
    """Accesses are those of each operand's innermost memory."""
    found = {"MACs done": cost.macs - cost.spared_macs, "Cycles": cost.compute_cycles + cost.spatial_stall_cycles}
    for level in reversed(cost.levels):
        reads, updates, _, fills = level.accesses
        counts = {"reads": reads, "reads spared": level.spared.read_down, "fills": fills, "updates": updates}
        found |= {f"{level.operand} {name}": count for name, count in counts.items()}
    return found


class PointwiseLayer(NamedTuple):
    layer: int
    filters: int
    channels: int
    pixels: int
    inputs: float  # this and the next are densities
    weights: float
    cycles: int
    sparseloop: int  # its cycles for uniformly random zeros


EYERISS_V2 = [
    PointwiseLayer(7, 64, 64, 1024, 0.73, 0.52, 1702140, 1592245),
    PointwiseLayer(9, 128, 64, 256, 0.86, 0.82, 1499682, 1479114),
    PointwiseLayer(13, 256, 128, 64, 0.83, 0.64, 1144158, 1114139),
    PointwiseLayer(19, 256, 256, 64, 0.61, 0.55, 1457458, 1407304),
    PointwiseLayer(21, 256, 256, 64, 0.64, 0.60, 1677684, 1610668),
    PointwiseLayer(23, 256, 256, 64, 0.61, 0.70, 1821557, 1791135),
    PointwiseLayer(25, 512, 256, 16, 0.68, 0.65, 948572, 927185),
    PointwiseLayer(27, 512, 512, 16, 0.58, 0.30, 775316, 729915),
]


def eyeriss_v2(row: PointwiseLayer) -> Case:
    layer = _layer(PRODUCT, f"M{row.pixels} N{row.filters} K{row.channels}", f"I={row.inputs},W={row.weights}")
    formats = dict.fromkeys("WI", "run-length 4 bit")
    hardware = _hardware(
        {"skips": ["W", "I"]},
        _memory("scratchpad", "WIO", formats=formats, skips={x: SKIPS_BOTH[x] for x in "WO"}),
        _memory("backing", "WIO", formats=formats),
    )
    return _case(layer, hardware, f"N16 K8 M{row.pixels} K{row.channels // 8} N{row.filters // 16}", under=2)


# Times by the densities of A and B, as Sparseloop's authors read them from Figure 21 of Wang et al.
DUAL_SIDE_DENSE = 4600
DUAL_SIDE = {(0.9, 1): 4160, (0.7, 1): 3300, (0.5, 1): 2690, (0.3, 1): 1930}
DUAL_SIDE |= {(1, 0.4): 2500, (0.9, 0.4): 2300, (0.7, 0.4): 1820, (0.5, 0.4): 1480, (0.3, 0.4): 1100}


def dual_side(a: float, b: float) -> Case:
    formats = dict.fromkeys("WI", "bitmask")
    hardware = _hardware(
        {"skips": ["W", "I"], "compacts": 32},
        _memory("buffer", "WIO", formats=formats, skips={"O": ["W", "I"]}),
        _memory("dram", "WIO", formats=formats),
        array=[{"name": "rows", "size": 8}, {"name": "columns", "size": 16}],
        bits=16,
    )
    layer = _layer(PRODUCT, "M4096 N4096 K4096", f"I={a},W={b}")
    return _case(layer, hardware, "N2 M4 K4096 N128 M128", under=3, rows="M8", columns="N16")


MACROS = {
    "analog": {"Clock, ns": 14.07244, "Area, mm²": 2.287812, "Peak TOP/s/W": 9.622171},
    "digital": {"Clock, ns": 3.75708, "Area, mm²": 0.801811, "Peak TOP/s/W": 7.490032},
}


def macro_figures(kind: str) -> tuple[float, float, float]:
    macro = {"kind": kind} | ({"serial_bits": 2, "converter_bits": 8} if kind == "analog" else {})
    array = [{"name": "rows", "size": 128}, {"name": "columns", "size": 128}]
    hardware = load_hardware({"macro": macro, "array": array, "memories": [_memory("sram", "WIO")]})
    return 1e9 / hardware.clock_hz, hardware.area_mm2, 2 / hardware.mac_pj
