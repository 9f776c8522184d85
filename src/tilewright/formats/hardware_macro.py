"""The `macro` of a hardware file: an array that computes in its memory. docs/in-memory.md explains each key."""

from typing import Literal

from tilewright.errors import UserError, located
from tilewright.formats.fields import Count
from tilewright.formats.validation import Document
from tilewright.hardware import Hardware
from tilewright.hardware.in_memory import Peak, macro_problems, peak_of
from tilewright.hardware.macro import Macro
from tilewright.precision import Precision
from tilewright.units import format_frequency


class MacroEntry(Document):
    kind: Literal["analog", "digital"]
    rows: str = "rows"
    columns: str = "columns"
    serial_bits: Count = 1
    converter_bits: Count | None = None

    @property
    def macro(self) -> Macro:
        return Macro(self.kind, self.rows, self.columns, self.serial_bits, self.converter_bits or 0)


def checked_peak(macro: Macro, sizes: dict[str, int], bits: Precision, clock_hz: float | None = None) -> Peak:
    """The macro's figures, at the given clock if it can keep up with that."""
    with located("macro"):
        for problem in macro_problems(macro, sizes, bits):
            raise UserError(problem)
        peak = peak_of(macro, sizes, bits)
        if clock_hz and clock_hz > peak.clock_hz * (1 + 1e-9):
            raise UserError(
                f"it runs at up to {format_frequency(peak.clock_hz)}, and the clock is {format_frequency(clock_hz)}. "
                "Leave the clock out, or lower it."
            )
    return peak._replace(clock_hz=clock_hz or peak.clock_hz)


def with_macro_entry(written: dict[str, object], hardware: Hardware) -> dict[str, object]:
    """A file's content with the macro in place of what follows from it, so that an edit of one changes the other."""
    if not (macro := hardware.macro):
        return written
    peak = peak_of(macro, {axis.name: axis.size for axis in hardware.axes}, hardware.bits)
    mac = written["mac"]
    assert isinstance(mac, dict)
    changed = {
        "clock": None if hardware.clock_hz == peak.clock_hz else written["clock"],
        "mac": {key: value for key, value in mac.items() if key not in ("energy", "area", "cycles")},
        "macro": {key: value for key, value in macro._asdict().items() if value},
    }
    return {key: value for key, value in (written | changed).items() if value or key not in changed}
