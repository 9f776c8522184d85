"""Quantities as people write them: `108 KiB`, `6 pJ`, `2 mm2`. Code keeps bits, pJ, mW, mm², Hz, nm and seconds."""

import math
import re
import unicodedata
from fractions import Fraction
from typing import NamedTuple

from tilewright.errors import UserError

# Commas are left out: 1,024 is a thousand to some and about one to others.
_NUMBER = r"[+-]?(?:\d(?:_?\d){0,40}(?:\.\d{0,40})?|\.\d{1,40})(?:[eE][+-]?\d{1,2})?"
GROUPED = r"[+-]?[1-9]\d{0,2}\.\d{3}"  # and so is 1.000
_QUANTITY = re.compile(rf"({_NUMBER})\s*([^\d\s.,].*)?")
_DECIMAL = {"": 1, "k": 10**3, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
_BINARY = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
_SMALL = {"": 1, "m": 10**3, "u": 10**6, "n": 10**9, "p": 10**12, "f": 10**15}


class _Kind(NamedTuple):
    name: str
    example: str
    units: dict[str, Fraction]
    cased: bool = True


# A prefix with a bare b is left out: people write `kb` for kilobits and for kilobytes.
_BITS = {"b": Fraction(1)} | {
    prefix + name: Fraction(scale * bits)
    for prefix, scale in (_DECIMAL | _BINARY).items()
    for name, bits in {"B": 8, "byte": 8, "bytes": 8, "Byte": 8, "Bytes": 8, "bit": 1, "bits": 1}.items()
}
_SIZE = _Kind("a size", "108 KiB, 64 kB or 16 bit", _BITS)
_ENERGY = _Kind(
    "an energy",
    "6 pJ, 40 fJ or 1.3 nJ",
    {prefix + joule: Fraction(10**12, scale) for prefix, scale in _SMALL.items() for joule in "Jj"},
)
_POWER = _Kind(
    "a power", "300 mW, 2 W or 5 uW", {f"{p}W": Fraction(1000, n) for p, n in _SMALL.items()} | {"kW": Fraction(10**6)}
)
_AREA = _Kind(
    "an area", "2 mm2 or 282 um2", {"cm2": Fraction(100), "mm2": Fraction(1), "um2": Fraction(1, 10**6)}, False
)
_FREQUENCY = _Kind("a frequency", "700 MHz", {f"{p.lower()}hz": Fraction(n) for p, n in _DECIMAL.items()}, False)
_RATE = _Kind("a rate", "30, 0.5 or 60 fps", dict.fromkeys(("", "fps", "hz", "/s"), Fraction(1)), False)
_NODE = _Kind("a technology node", "45 nm", {"nm": Fraction(1), "um": Fraction(1000)}, False)
_TIME = _Kind("a time", "30 s or 2 us", {f"{p}s": Fraction(1, n) for p, n in _SMALL.items()} | {"min": Fraction(60)})
_BANDWIDTH = _Kind(
    "a bandwidth",
    "34 GB/s or 64 bit/cycle",
    {f"{unit}/{per}": bits for unit, bits in _BITS.items() for per in ("s", "cycle")},
)
_DURATION = _Kind("a duration", "500 cycles or 2 us", _TIME.units | dict.fromkeys(("cycle", "cycles"), Fraction(1)))
_SHARE = _Kind("a share", "85% or 0.85", {"": Fraction(1), "%": Fraction(1, 100)})
_COUNT = _Kind("a whole number", "4096 or 1e3", {"": Fraction(1)})


class Bandwidth(NamedTuple):
    """Bits a second, or bits a cycle."""

    bits: float
    per_cycle: bool

    def bits_per_cycle(self, clock_hz: float | None) -> float:
        if self.per_cycle:
            return self.bits
        if clock_hz is None:
            raise UserError("A bandwidth per second needs a clock. Add one, like `clock: 700 MHz`, or give bit/cycle.")
        return self.bits / clock_hz


class Duration(NamedTuple):
    """Seconds, or cycles."""

    length: Fraction
    in_cycles: bool

    def cycles(self, clock_hz: float | None) -> int:
        """A cycle that has begun counts."""
        if self.in_cycles or not self.length:
            return math.ceil(self.length)
        if clock_hz is None:
            raise UserError("A time in seconds needs a clock. Add one, like `clock: 700 MHz`, or give cycles.")
        return math.ceil(self.length * Fraction(clock_hz))


def parse_count(text: object) -> int:
    """A whole number, also as `1e3` or `1_000`."""
    if type(text) is int:  # a saved result holds thousands
        return text
    if re.fullmatch(GROUPED, plain := str(text).strip()):
        raise UserError(f"{plain} has two readings, as a point may set off thousands. Write it without the point.")
    return _whole(_parse(text, _COUNT), text, _COUNT)


def parse_size(text: object) -> int:
    """Bits. A kB is 1,000 bytes and a KiB 1,024."""
    return _whole(_parse(text, _SIZE), text, _SIZE._replace(name="a whole number of bits"))


def parse_energy(text: object) -> float:
    """Picojoules."""
    return float(_parse(text, _ENERGY))


def parse_power(text: object) -> float:
    """Milliwatts."""
    return float(_parse(text, _POWER))


def parse_area(text: object) -> float:
    """Square millimetres."""
    return float(_parse(text, _AREA))


def parse_frequency(text: object) -> float:
    """Hertz."""
    return float(_parse(text, _FREQUENCY))


def parse_rate(text: object) -> float:
    """Inferences a second."""
    return float(_parse(text, _RATE))


def parse_node(text: object) -> float:
    """Nanometres."""
    return float(_parse(text, _NODE))


def parse_time(text: object) -> float:
    """Seconds."""
    return float(_parse(text, _TIME))


def parse_bandwidth(text: object) -> Bandwidth:
    return Bandwidth(float(_parse(text, _BANDWIDTH)), per_cycle=str(text).rstrip().endswith("cycle"))


def parse_duration(text: object) -> Duration:
    return Duration(_parse(text, _DURATION), in_cycles="cycle" in str(text))


def parse_share(text: object) -> float:
    if not 0 < (share := _parse(text, _SHARE)) <= 1:
        raise UserError(f"{text} is not above 0 and at most 100%. Write it like {_SHARE.example}.")
    return float(share)


def _parse(text: object, kind: _Kind) -> Fraction:
    # NFKC turns ² into 2, a no-break space into a space, and both kinds of µ into one.
    plain = unicodedata.normalize("NFKC", str(text)).replace("μ", "u").replace("^", "").strip()
    match = _QUANTITY.fullmatch(plain)
    if not match:
        raise UserError(f'"{plain[:60]}" is not {kind.name}. Write it like {kind.example}, without commas.')
    unit = "".join((match[2] or "").split())
    value = Fraction(match[1].replace("_", ""))
    if (scale := kind.units.get(unit if kind.cased else unit.lower())) is not None:
        return value * scale
    if unit:
        raise UserError(f'"{plain[:60]}" is not {kind.name}: {unit[:20]} is unknown. Write it like {kind.example}.')
    if value:
        raise UserError(f"{plain} has no unit. Write {kind.name} like {kind.example}.")
    return value


def _whole(value: Fraction, text: object, kind: _Kind) -> int:
    if value.denominator != 1:
        raise UserError(f'"{text}" is not {kind.name}. Write it like {kind.example}.')
    return int(value)


_SIZE_STEPS = {"B": 8.0, **{f"{prefix}B": 8.0 * scale for prefix, scale in _BINARY.items()}}


def format_size(bits: float, exact: bool = False) -> str:
    """With `exact`, here and below, the text parses back to the very same value."""
    if bits < 64 and bits % 8:
        return f"{bits:.3g} bit"
    if not exact:
        return _scaled(bits, _SIZE_STEPS)
    unit = next((unit for unit in reversed(_SIZE_STEPS) if bits and int(bits) % int(_BITS[unit]) == 0), "bit")
    return f"{int(bits) // int(_BITS[unit])} {unit}"


def format_energy(pj: float, exact: bool = False) -> str:
    return _exactly(pj, "pJ") if exact else _scaled(pj, {"pJ": 1, "nJ": 1e3, "µJ": 1e6, "mJ": 1e9, "J": 1e12})


def format_power(mw: float, exact: bool = False) -> str:
    return _exactly(mw, "mW") if exact else _scaled(mw, {"nW": 1e-6, "µW": 1e-3, "mW": 1, "W": 1e3, "kW": 1e6})


def format_area(mm2: float, exact: bool = False) -> str:
    if exact:
        return _exactly(mm2, "mm2")
    return _scaled(mm2, {"µm²": 1e-6} if 0 < mm2 < 1e-3 else {"mm²": 1})


def format_frequency(hz: float, exact: bool = False) -> str:
    if exact:
        return _exactly(hz, "Hz") if hz % 10**6 else _exactly(hz // 10**6, "MHz")
    return _scaled(hz, {"Hz": 1, "kHz": 1e3, "MHz": 1e6, "GHz": 1e9})


def format_rate(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 999.5 else f"{rate:.3g}"


def format_time(seconds: float) -> str:
    return _scaled(seconds, {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1})


def format_count(count: float, unit: str = "") -> str:
    """Three figures and a prefix: `1.81 G`, or with a unit `1.81 GMAC`."""
    steps = {f"{prefix}{unit}": 1000.0**power for power, prefix in enumerate(["", *"kMGTPE"])}
    return _scaled(count, steps).rstrip()


def format_share(share: float) -> str:
    return f"{share:.1%}"


def _exactly(value: float, unit: str) -> str:
    return f"{repr(float(value)).removesuffix('.0')} {unit}"


def _scaled(value: float, steps: dict[str, float]) -> str:
    """Three figures, in the largest unit that leaves at least 1."""
    unit = next((unit for unit in reversed(steps) if abs(value) >= 0.9995 * steps[unit]), next(iter(steps)))
    scaled = value / steps[unit]
    return f"{scaled:,.0f} {unit}" if abs(scaled) >= 999.5 else f"{scaled:.3g} {unit}"
