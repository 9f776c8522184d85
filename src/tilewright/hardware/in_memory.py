"""What follows for an accelerator from the macro that its array is made of."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tilewright.hardware.accelerator import Axis, Hardware, Unroll
from tilewright.hardware.macro import MAX_CONVERTER_BITS, MAX_ROWS, Circuit, Macro, circuits, drawn_pj
from tilewright.precision import Precision


class Peak(NamedTuple):
    """A macro with all its cells at work."""

    clock_hz: float
    mac_pj: float
    mac_area_mm2: float  # the logic's, over the cells that it serves
    mac_cycles: float


def peak_of(macro: Macro, sizes: dict[str, int], bits: Precision) -> Peak:
    """`sizes` are those of the array's axes."""
    rows, columns, cycles = sizes[macro.rows], sizes[macro.columns], macro.cycles(bits.I)
    parts = circuits(macro, rows, columns, bits)
    return Peak(
        clock_hz=1e9 / sum(part.delay_ns for part in parts),
        mac_pj=cycles * sum(drawn_pj(part.draw, rows, columns) for part in parts) / (rows * columns),
        mac_area_mm2=sum(part.area_mm2 for part in parts) / (rows * columns),
        mac_cycles=float(cycles),
    )


def circuits_of(hardware: Hardware) -> tuple[Circuit, ...]:
    """Those of one macro; none for an array of MAC units."""
    sizes, macro = {axis.name: axis.size for axis in hardware.axes}, hardware.macro
    return circuits(macro, sizes[macro.rows], sizes[macro.columns], hardware.bits) if macro else ()


def with_macro(hardware: Hardware, macro: Macro) -> Hardware:
    """The accelerator with the macro's clock, unless it has one, and with its costs and its dataflow."""
    kinds = macro.kinds

    def wired(axis: Axis) -> Axis:
        free = axis.name in kinds and axis.dataflow is None
        return axis._replace(dataflow=(Unroll(kinds[axis.name]),)) if free else axis

    peak = peak_of(macro, {axis.name: axis.size for axis in hardware.axes}, hardware.bits)
    return replace(
        hardware,
        macro=macro,
        axes=tuple(map(wired, hardware.axes)),
        clock_hz=hardware.clock_hz or peak.clock_hz,
        mac_pj=peak.mac_pj,
        mac_area_mm2=peak.mac_area_mm2,
        mac_cycles=peak.mac_cycles,
    )


def macro_problems(macro: Macro, axes: dict[str, int], bits: Precision) -> Iterator[str]:
    for part, axis in (("rows", macro.rows), ("columns", macro.columns)):
        if axis not in axes:
            yield f"its {part} are {axis}, which is no axis. The axes are {', '.join(axes) or 'none'}."
    if axes.get(macro.rows, 0) > MAX_ROWS:
        yield f"it has {axes[macro.rows]:,} rows and the limit is {MAX_ROWS:,}. Count more macros on a third axis."
    if macro.rows == macro.columns:
        yield f"its rows and its columns are both {macro.rows}. Name two axes."
    if not 1 <= macro.serial_bits <= bits.I:
        yield f"it takes {macro.serial_bits} bits a cycle of inputs that have {bits.I}. Give 1 to {bits.I}."
    if macro.kind == "digital" and macro.converter_bits:
        yield "it is digital, so it has no converters. Remove their bits, or make it analog."
    if macro.kind == "analog" and not 1 <= macro.converter_bits <= MAX_CONVERTER_BITS:
        yield f"its converters have {macro.converter_bits or 'no'} bits. Give them 1 to {MAX_CONVERTER_BITS}."


def wiring_problems(hardware: Hardware) -> Iterator[str]:
    if not (macro := hardware.macro):
        return
    if hardware.zeros.gates or hardware.zeros.skips:
        yield "it works on whole rows and columns, so it cannot gate or skip single MACs. Remove those keys from mac."
    if hardware.number_format != "int":
        yield f"it multiplies integers, not {hardware.number_format}. Leave number_format out."
    for axis in hardware.axes:
        if kind := macro.kinds.get(axis.name):
            if axis.systolic:
                yield f"axis {axis.name} is a wire through its cells, so it is not systolic. Remove that key."
            if wrong := [x.loop for x in axis.dataflow or () if x.loop.islower() and x.loop != kind]:
                yield f"axis {axis.name} cannot unroll {wrong[0]}, only {kind}. Change its dataflow."
