"""Energy and area from a size and a technology node. docs/explore.md gives the sources and the limits.

SRAM comes from a table computed with CACTI 7. Register files and MACs are built from the 40 nm cells of Aladdin
(Shao et al., ISCA 2014) and the 45 nm arithmetic of Horowitz (ISSCC 2014).
"""

import bisect
import csv
import math
from collections.abc import Callable, Iterable
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from tilewright.errors import UserError
from tilewright.precision import Precision
from tilewright.units import format_size

LEAST_NODE_NM, MOST_NODE_NM = 22, 90
LEAST_SRAM_WORDS = 64
LEAST_SRAM_WIDTH_BITS, MOST_SRAM_WIDTH_BITS = 32, 2048
MOST_SRAM_BITS = 32 * 2**23
ZIGZAG_NODE_NM = 22  # what its `auto_cost_extraction` passes to CACTI, whatever the file

_ALADDIN_NM = 40
_FLIP_FLOP_PJ, _FLIP_FLOP_UM2 = 0.009, 5.98
_COMPARATOR_BIT_PJ, _COMPARATOR_BIT_UM2 = 0.02947 / 32, 71 / 32
_MULTIPLIER_CELL_UM2, _ADDER_BIT_UM2 = 6350 / 32**2, 278 / 32
_HOROWITZ_NM = 45
_MULTIPLIER_CELL_PJ, _ADDER_BIT_PJ = 3.1 / 32**2, 0.1 / 32


class MemoryCosts(NamedTuple):
    """Energies are for one access of the full width."""

    read_pj: float
    write_pj: float
    area_mm2: float


def memory_costs(size_bits: int, width_bits: int, node_nm: float) -> MemoryCosts:
    """The costs of one instance: an SRAM with one port or, where that would be too small for CACTI, a register file."""
    _check_node(node_nm)
    if width_bits > size_bits:
        raise UserError(
            f"a word of {width_bits} bit does not fit in {format_size(size_bits)}. "
            "Narrow the word, or give the energy and the area yourself."
        )
    # CACTI has no narrower word, so a narrow access pays for this many bits.
    sram_width = max(width_bits, LEAST_SRAM_WIDTH_BITS)
    if size_bits > MOST_SRAM_BITS or (width_bits > MOST_SRAM_WIDTH_BITS and size_bits >= LEAST_SRAM_WORDS * width_bits):
        raise UserError(
            f"CACTI's table covers up to {format_size(MOST_SRAM_BITS)} with words of up to {MOST_SRAM_WIDTH_BITS} bit, "
            f"and this is {format_size(size_bits)} with {width_bits} bit. Give the energy and the area yourself."
        )
    if size_bits < LEAST_SRAM_WORDS * sram_width:
        return _rounded(_register_file(size_bits, width_bits, node_nm))
    return _rounded(_sram(size_bits, sram_width, node_nm))


def mac_costs(bits: Precision, node_nm: float) -> tuple[float, float]:
    """The energy in pJ and the area in mm² of an integer multiplier and its adder."""
    _check_node(node_nm)
    cells = bits.W * bits.I
    energy_pj = (cells * _MULTIPLIER_CELL_PJ + bits.partial * _ADDER_BIT_PJ) * _energy_scale(_HOROWITZ_NM, node_nm)
    area_um2 = (cells * _MULTIPLIER_CELL_UM2 + bits.partial * _ADDER_BIT_UM2) * (node_nm / _ALADDIN_NM) ** 2
    return _figures(energy_pj), _figures(area_um2 / 1e6)


def _check_node(node_nm: float) -> None:
    if not LEAST_NODE_NM <= node_nm <= MOST_NODE_NM:
        raise UserError(
            f"CACTI holds from {LEAST_NODE_NM} to {MOST_NODE_NM} nm, and the node is {node_nm:g} nm. "
            "Choose a node in that range, or give the energy and the area yourself."
        )


def _register_file(size_bits: int, width_bits: int, node_nm: float) -> MemoryCosts:
    """Flip-flops, and a comparator on the address for each word, as in Accelergy's plug-in for Aladdin."""
    words = math.ceil(size_bits / width_bits)
    compared_bits = words * (words - 1).bit_length()
    energy_pj = (width_bits * _FLIP_FLOP_PJ + compared_bits * _COMPARATOR_BIT_PJ) * _energy_scale(_ALADDIN_NM, node_nm)
    area_um2 = (size_bits * _FLIP_FLOP_UM2 + compared_bits * _COMPARATOR_BIT_UM2) * (node_nm / _ALADDIN_NM) ** 2
    return MemoryCosts(energy_pj, energy_pj, area_um2 / 1e6)


def _energy_scale(from_nm: float, to_nm: float) -> float:
    """Logic is taken to scale as the read of CACTI's smallest SRAM, which is mostly gates and short wires."""
    size_bits = LEAST_SRAM_WORDS * LEAST_SRAM_WIDTH_BITS
    before, after = (_sram(size_bits, LEAST_SRAM_WIDTH_BITS, node).read_pj for node in (from_nm, to_nm))
    return after / before


def _sram(size_bits: int, width_bits: int, node_nm: float) -> MemoryCosts:
    def at_node(node: int) -> MemoryCosts:
        widths = _table()[node]
        return _between(widths, width_bits, lambda width: _between(widths[width], size_bits, widths[width].__getitem__))

    return _between(_table(), node_nm, at_node)


def _between(grid: Iterable[int], value: float, costs_at: Callable[[int], MemoryCosts]) -> MemoryCosts:
    """Follow a power law through the two nearest points of the grid."""
    points = sorted(grid)
    above = min(max(bisect.bisect_left(points, value), 1), len(points) - 1)
    low, high = points[above - 1], points[above]
    share = math.log(value / low) / math.log(high / low)
    return MemoryCosts(*(a * (b / a) ** share for a, b in zip(costs_at(low), costs_at(high), strict=True)))


@cache
def _table() -> dict[int, dict[int, dict[int, MemoryCosts]]]:
    """By node, width and size."""
    table: dict[int, dict[int, dict[int, MemoryCosts]]] = {}
    lines = (files("tilewright") / "presets" / "cacti.csv").read_text(encoding="utf-8").splitlines()
    for row in csv.DictReader(line for line in lines if not line.startswith("#")):
        sizes = table.setdefault(int(row["node_nm"]), {}).setdefault(int(row["width_bits"]), {})
        sizes[int(row["size_bits"])] = MemoryCosts(*(float(row[name]) for name in MemoryCosts._fields))
    return table


def _rounded(costs: MemoryCosts) -> MemoryCosts:
    return MemoryCosts(*map(_figures, costs))


def _figures(value: float) -> float:
    """Four figures are more than the models can vouch for, and keep saved files readable."""
    return float(f"{value:.4g}")
