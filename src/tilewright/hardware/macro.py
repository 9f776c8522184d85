"""An array that computes in its SRAM cells: the energy, area and delay of each of its circuits.

This is the model of Houshmand, Sun and Verhelst (arXiv 2305.18335, and ICCAD 2023), with their fit to 28 nm chips.
An input runs along a row, a few bits a cycle, and is multiplied by the weight in each cell. A column adds its products:
as charge on one bitline for each bit of the weights, or in a tree of ripple-carry adders.
"""

import math
from typing import Literal, NamedTuple

from tilewright.precision import Precision

NODE_NM = 28
MAX_ROWS = 2**16
MAX_CONVERTER_BITS = 16

_VOLTS = 0.9
_PJ_PER_FF = _VOLTS**2 / 1000
# Logic is measured in NAND gates.
_NAND_PJ, _NAND_MM2, _NAND_NS = 0.7 * _PJ_PER_FF, 0.614e-6, 0.0478
_XOR_PJ, _XOR_MM2, _XOR_NS = 1.5 * _NAND_PJ, 2.4 * _NAND_MM2, 2.4 * _NAND_NS
_FLIP_FLOP_PJ, _FLIP_FLOP_MM2 = 3 * _NAND_PJ, 6 * _NAND_MM2
_ADDER_PJ, _ADDER_MM2 = 3 * _NAND_PJ + 2 * _XOR_PJ, 3 * _NAND_MM2 + 2 * _XOR_MM2
_LINE_PJ = _NAND_PJ / 2  # one cell's load on a wordline or a bitline
_MULTIPLIER_PJ = _NAND_PJ / 2  # one gate, of which only the input's side switches


class Macro(NamedTuple):
    """`rows` and `columns` name axes of the array. Any others count macros."""

    kind: Literal["analog", "digital"]
    rows: str
    columns: str
    serial_bits: int = 1  # of an input, in each cycle
    converter_bits: int = 0

    @property
    def kinds(self) -> dict[str, str]:
        """The loops that each of the two axes can unroll: a column adds up its cells, and a row shares one input."""
        return {self.rows: "reduction", self.columns: "filters"}

    def cycles(self, input_bits: int) -> int:
        return -(-input_bits // self.serial_bits)


class Draw(NamedTuple):
    """The picojoules of one cycle of one macro: whatever is in use, for each row in use, and for each column in use."""

    macro_pj: float = 0.0
    row_pj: float = 0.0
    column_pj: float = 0.0
    trees: int = 0  # this and the next two: each column's adder trees
    tree_bits: int = 0
    tree_depth: int = 0


class Circuit(NamedTuple):
    """One kind of circuit in one macro. `delay_ns` is its part of the clock's period."""

    name: str
    draw: Draw
    area_mm2: float = 0.0
    delay_ns: float = 0.0


def drawn_pj(draw: Draw, rows: float, columns: float) -> float:
    """One cycle with so many rows and columns in use. An adder with one live input switches no carry."""
    tree_pj, live = 0.0, math.ceil(rows - 1e-9)
    for level in range(draw.tree_depth):
        tree_pj += (draw.tree_bits + level) * (live // 2 * _ADDER_PJ + live % 2 * 2 * _XOR_PJ)
        live -= live // 2
    return draw.macro_pj + rows * draw.row_pj + columns * (draw.column_pj + draw.trees * tree_pj)


def circuits(macro: Macro, rows: int, columns: int, bits: Precision) -> tuple[Circuit, ...]:
    """From the inputs to the sums."""
    if macro.kind == "analog":
        front, terms, term_bits = _analog(macro, rows, columns, bits.W), bits.W, macro.converter_bits
        sum_bits = bits.I + bits.W + macro.converter_bits
    else:
        front, terms, term_bits = _digital(macro, rows, columns, bits.W), macro.serial_bits, bits.W + _depth(rows)
        sum_bits = bits.I + term_bits
    if terms > 1:
        adders = term_bits * (terms - 1) + terms * (math.log2(terms) - 0.5)
        draw, delay_ns = Draw(column_pj=adders * _ADDER_PJ), _ripple_ns(_depth(terms), terms - 1)
        front.append(Circuit("shift adders", draw, columns * adders * _ADDER_MM2, delay_ns))
        term_bits += terms
    if macro.serial_bits < bits.I:
        draw = Draw(column_pj=sum_bits * (_ADDER_PJ + _FLIP_FLOP_PJ))
        area_mm2 = columns * sum_bits * (_ADDER_MM2 + _FLIP_FLOP_MM2)
        front.append(Circuit("accumulators", draw, area_mm2, _ripple_ns(1, sum_bits - term_bits - 1)))
    return tuple(front)


def selection_pj(weight_bits: int, depth: int) -> float:
    """Bringing one of the `depth` weights that share a multiplier onto its local bitlines."""
    return weight_bits * (1 + depth) * _LINE_PJ if depth > 1 else 0.0


def _analog(macro: Macro, rows: int, columns: int, weight_bits: int) -> list[Circuit]:
    bitlines, resolution = columns * weight_bits, macro.converter_bits
    dac_pj = 50 * macro.serial_bits * _PJ_PER_FF if macro.serial_bits > 1 else 0.0
    adc_pj = (100 * resolution + 0.001 * 4**resolution) * _PJ_PER_FF
    adc_mm2 = 10 ** (1.206 - 0.0369 * resolution) * 2**resolution / 1e6 if resolution > 1 else 0.0
    return [
        Circuit("DACs", Draw(row_pj=dac_pj)),
        Circuit("multipliers", Draw(row_pj=bitlines * _MULTIPLIER_PJ), rows * bitlines * _NAND_MM2, _NAND_NS),
        Circuit("bitlines", Draw(column_pj=weight_bits * rows * _LINE_PJ)),
        Circuit("ADCs", Draw(column_pj=weight_bits * adc_pj), bitlines * adc_mm2, resolution * (0.64 + 0.00653 * rows)),
    ]


def _digital(macro: Macro, rows: int, columns: int, weight_bits: int) -> list[Circuit]:
    gates, depth = rows * columns * weight_bits * macro.serial_bits, _depth(rows)
    adders = sum((weight_bits + level) * (-(-rows >> level) // 2) for level in range(depth))
    trees = Draw(trees=macro.serial_bits, tree_bits=weight_bits, tree_depth=depth)
    tree_ns = _ripple_ns(depth, weight_bits + depth - 2) if depth else 0.0
    return [
        Circuit("multipliers", Draw(macro_pj=gates * _MULTIPLIER_PJ), gates * _NAND_MM2, _NAND_NS),
        Circuit("adder trees", trees, columns * macro.serial_bits * adders * _ADDER_MM2, tree_ns),
    ]


def _depth(terms: int) -> int:
    return (terms - 1).bit_length()


def _ripple_ns(levels: int, carries: int) -> float:
    """Down a tree by the sums of its lowest bits, into the last adder's carry, and along that adder."""
    return (levels - 1) * 2 * _XOR_NS + _XOR_NS + 2 * _NAND_NS * (1 + carries)
