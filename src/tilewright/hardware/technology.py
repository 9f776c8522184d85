"""Energy, area and leakage from a size and a technology node. docs/estimates.md gives the sources and the errors.

SRAM comes from a table computed with CACTI 7. Register files and MACs are built from the 40 nm cells of Aladdin
(Shao et al., ISCA 2014) and the 45 nm arithmetic of Horowitz (ISSCC 2014). Both are scaled below CACTI's 22 nm.
"""

import bisect
import math
import operator
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from importlib.resources import files
from typing import NamedTuple

from tilewright.errors import UserError
from tilewright.precision import Precision
from tilewright.units import format_size

LEAST_NODE_NM, MOST_NODE_NM = 5, 90
LEAST_CACTI_NM = 22
LEAST_SRAM_WORDS = 64
LEAST_SRAM_WIDTH_BITS, MOST_SRAM_WIDTH_BITS = 32, 2048
MOST_SRAM_BITS = 32 * 2**23

_CACTI_NODES_NM, _CACTI_PORTS = (22, 32, 45, 65, 90), (1, 2, 4)
_ALADDIN_NM = 40
_FLIP_FLOP_PJ, _FLIP_FLOP_UM2, _FLIP_FLOP_MW = 0.009, 5.98, 7.4e-5
_COMPARATOR_BIT_PJ, _COMPARATOR_BIT_UM2 = 0.02947 / 32, 71 / 32
_MULTIPLIER_CELL_UM2, _ADDER_BIT_UM2 = 6350 / 32**2, 278 / 32
_MULTIPLIER_CELL_MW, _ADDER_BIT_MW = 0.0779 / 32**2, 0.00225 / 32
_HOROWITZ_NM = 45
_MULTIPLIER_CELL_PJ, _ADDER_BIT_PJ = 3.1 / 32**2, 0.1 / 32

# Stillmaker and Baas (Integration 58, 2017) from 20 to 7 nm, their energies at 0.8 V. Then TSMC's step to 5 nm.
_LOGIC_ENERGY = {22: 1.1, 20: 1.0, 16: 0.785, 14: 0.628, 10: 0.533, 7: 0.427, 5: 0.427 * 0.7}
_LOGIC_AREA = {22: 1.21, 20: 1.0, 16: 0.89, 14: 0.82, 10: 0.48, 7: 0.28, 5: 0.28 / 1.8}
_BIT_CELL_UM2 = {22: 0.092, 16: 0.074, 14: 0.064, 10: 0.042, 7: 0.027, 5: 0.021}  # the foundries' densest


class MemoryCosts(NamedTuple):
    """Of one instance. Energies are for one access of the full width."""

    read_pj: float
    write_pj: float
    area_mm2: float
    leakage_mw: float = 0.0

    def under(
        self, read_pj: float | None, write_pj: float | None, area_mm2: float | None, leakage_mw: float | None
    ) -> "MemoryCosts":
        """What a file gives wins. Leakage is estimated only along with the area, so none is made up for a DRAM."""
        given = (read_pj, write_pj, area_mm2, leakage_mw if area_mm2 is None else leakage_mw or 0.0)
        return MemoryCosts(*(estimate if own is None else own for own, estimate in zip(given, self, strict=True)))


class MacCosts(NamedTuple):
    energy_pj: float
    area_mm2: float
    leakage_mw: float = 0.0


@lru_cache(maxsize=2**12)
def memory_costs(size_bits: int, width_bits: int, node_nm: float, ports: int = 1, banks: int = 1) -> MemoryCosts:
    """An SRAM or, where that would be too small for CACTI, a register file. Banks share out the size and the width."""
    if banks > 1:
        bank = memory_costs(-(-size_bits // banks), -(-width_bits // banks), node_nm, ports)
        return MemoryCosts(*(banks * cost for cost in bank))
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
        return _rounded(_register_file(size_bits, width_bits, node_nm, ports))
    single, more = _sram(size_bits, sram_width, node_nm), _port_factors(size_bits, sram_width, ports)
    return _rounded(map(operator.mul, single, more))


@lru_cache(maxsize=2**8)
def mac_costs(bits: Precision, node_nm: float) -> MacCosts:
    """An integer multiplier and its adder."""
    _check_node(node_nm)
    cells = bits.W * bits.I
    energy_pj = (cells * _MULTIPLIER_CELL_PJ + bits.partial * _ADDER_BIT_PJ) * _energy_scale(_HOROWITZ_NM, node_nm)
    area_um2 = (cells * _MULTIPLIER_CELL_UM2 + bits.partial * _ADDER_BIT_UM2) * _area_scale(node_nm)
    leakage_mw = (cells * _MULTIPLIER_CELL_MW + bits.partial * _ADDER_BIT_MW) * _energy_scale(_ALADDIN_NM, node_nm)
    return MacCosts(*map(_figures, (energy_pj, area_um2 / 1e6, leakage_mw)))


def _check_node(node_nm: float) -> None:
    if not LEAST_NODE_NM <= node_nm <= MOST_NODE_NM:
        raise UserError(
            f"costs are estimated from {LEAST_NODE_NM} to {MOST_NODE_NM} nm, and the node is {node_nm:g} nm. "
            "Choose a node in that range, or give the energy and the area yourself."
        )


def _register_file(size_bits: int, width_bits: int, node_nm: float, ports: int) -> MemoryCosts:
    """Flip-flops, and a comparator on the address for each word, as in Accelergy's plug-in for Aladdin.

    That serves a port each way. Each further port has comparators of its own.
    """
    words, scale = math.ceil(size_bits / width_bits), _energy_scale(_ALADDIN_NM, node_nm)
    compared_bits = words * (words - 1).bit_length()
    energy_pj = (width_bits * _FLIP_FLOP_PJ + compared_bits * _COMPARATOR_BIT_PJ) * scale
    area_um2 = size_bits * _FLIP_FLOP_UM2 + max(1, ports - 1) * compared_bits * _COMPARATOR_BIT_UM2
    leakage_mw = area_um2 * _FLIP_FLOP_MW / _FLIP_FLOP_UM2 * scale
    return MemoryCosts(energy_pj, energy_pj, area_um2 * _area_scale(node_nm) / 1e6, leakage_mw)


def _energy_scale(from_nm: float, to_nm: float) -> float:
    """Within CACTI's nodes, logic scales as the read of its smallest SRAM, which is mostly gates and short wires."""
    size_bits, known_nm = LEAST_SRAM_WORDS * LEAST_SRAM_WIDTH_BITS, max(to_nm, LEAST_CACTI_NM)
    before, after = (_sram(size_bits, LEAST_SRAM_WIDTH_BITS, node).read_pj for node in (from_nm, known_nm))
    return after / before * _below_cacti(_LOGIC_ENERGY, to_nm)


def _area_scale(node_nm: float) -> float:
    """Down to 22 nm a node's name is a length."""
    return (max(node_nm, LEAST_CACTI_NM) / _ALADDIN_NM) ** 2 * _below_cacti(_LOGIC_AREA, node_nm)


def _below_cacti(figures: dict[int, float], node_nm: float) -> float:
    if node_nm >= LEAST_CACTI_NM:
        return 1.0
    return _between(figures, node_nm, lambda node: [figures[node]])[0] / figures[LEAST_CACTI_NM]


def _sram(size_bits: int, width_bits: int, node_nm: float) -> MemoryCosts:
    """With one port. Below CACTI's nodes, energy goes with the root of the node, as hwcomponents reads the IRDS."""
    known_nm = max(node_nm, LEAST_CACTI_NM)
    costs = _between(_CACTI_NODES_NM, known_nm, lambda node: _looked_up(size_bits, width_bits, node, 1))
    energy = math.sqrt(node_nm / known_nm)
    return MemoryCosts(*map(operator.mul, costs, (energy, energy, _below_cacti(_BIT_CELL_UM2, node_nm), energy)))


def _port_factors(size_bits: int, width_bits: int, ports: int) -> list[float]:
    """CACTI organises each memory anew, at times so that a figure falls. Here none is under that for fewer ports."""

    def factors(count: int) -> list[float]:
        costs = [_looked_up(size_bits, width_bits, LEAST_CACTI_NM, x) for x in _CACTI_PORTS if x <= count]
        return [max(column) / column[0] for column in zip(*costs, strict=True)]

    return _between(_CACTI_PORTS, ports, factors)


def _looked_up(size_bits: int, width_bits: int, node: int, ports: int) -> list[float]:
    widths = _table(node, ports)
    return _between(widths, width_bits, lambda width: _between(widths[width], size_bits, widths[width].__getitem__))


def _between(grid: Iterable[int], value: float, costs_at: Callable[[int], list[float]]) -> list[float]:
    """Follow a power law through the two nearest points of the grid."""
    points = sorted(grid)
    if value in points:
        return costs_at(int(value))
    above = min(max(bisect.bisect_left(points, value), 1), len(points) - 1)
    low, high = points[above - 1], points[above]
    share = math.log(value / low) / math.log(high / low)
    return [a * (b / a) ** share for a, b in zip(costs_at(low), costs_at(high), strict=True)]


@cache
def _table(node: int, ports: int) -> dict[int, dict[int, list[float]]]:
    """The fields of `MemoryCosts` by width and size."""
    table: dict[int, dict[int, list[float]]] = {}
    for line in (files("tilewright") / "presets" / "cacti.csv").read_text(encoding="utf-8").splitlines():
        if line.startswith(f"{node},{ports},"):
            _, _, width, size, *costs = line.split(",")
            table.setdefault(int(width), {})[int(size)] = list(map(float, costs))
    return table


def _rounded(costs: Iterable[float]) -> MemoryCosts:
    return MemoryCosts(*map(_figures, costs))


def _figures(value: float) -> float:
    """Four figures are more than the models can vouch for, and keep saved files readable."""
    return float(f"{value:.4g}")
