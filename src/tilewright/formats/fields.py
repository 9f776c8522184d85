"""The types of values in files: counts, quantities with units, and the format's version."""

from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, PlainValidator, WithJsonSchema

from tilewright import units
from tilewright.errors import UserError
from tilewright.formats.shorthands import Shorthand, count_schema, quantity_schema
from tilewright.formats.validation import parsed_by

FORMAT = 1


def _quantity(parse: Callable[[object], float], zero: bool = False) -> BeforeValidator:
    def checked(text: object) -> float:
        if text in (None, ""):
            raise UserError("it is empty. Give a value.")
        value = parse(text)
        if value < 0 or (value == 0 and not zero):
            raise UserError(f"{text} is too small. Give {'zero or more' if zero else 'more than zero'}.")
        if value >= 2**63:
            raise UserError(f"{text} is too large. Check its exponent and its unit.")
        return value

    return BeforeValidator(parsed_by(checked))


def _positive_bandwidth(text: object) -> units.Bandwidth:
    if (bandwidth := units.parse_bandwidth(text)).bits <= 0:
        raise UserError(f"{text} is too small. Give more than zero.")
    return bandwidth


def _sane_duration(text: object) -> units.Duration:
    if not 0 <= (duration := units.parse_duration(text)).length <= (2**40 if duration.in_cycles else 60):
        raise UserError(f"{text} is out of range. Give zero or more, up to a minute or 1e12 cycles.")
    return duration


def _formats_up_to(latest: int) -> AfterValidator:
    def known(version: int) -> int:
        if version > latest:
            read = f"formats 1 to {latest}" if latest > 1 else "format 1"
            raise ValueError(f"the file has format {version} and this version reads {read}. Upgrade tilewright.")
        return version

    return AfterValidator(known)


Listed = Shorthand(lambda value: [value] if isinstance(value, str) else value)  # one item for a list of one
Count = Annotated[int, _quantity(units.parse_count), count_schema(1)]  # 1 or more
Whole = Annotated[int, _quantity(units.parse_count, zero=True), count_schema(0)]
Size = Annotated[int, _quantity(units.parse_size), quantity_schema("108 KiB", "16 bit")]  # bits
Energy = Annotated[float, _quantity(units.parse_energy, zero=True), quantity_schema("6 pJ", 0)]  # pJ
Power = Annotated[float, _quantity(units.parse_power, zero=True), quantity_schema("2 mW", 0)]  # mW
Area = Annotated[float, _quantity(units.parse_area, zero=True), quantity_schema("2 mm2", 0)]  # mm²
Frequency = Annotated[float, _quantity(units.parse_frequency), quantity_schema("700 MHz")]  # Hz
Node = Annotated[float, _quantity(units.parse_node), quantity_schema("45 nm")]  # nm
Seconds = Annotated[float, _quantity(units.parse_time, zero=True), quantity_schema("2 us", 0)]
Bandwidth = Annotated[
    units.Bandwidth, PlainValidator(parsed_by(_positive_bandwidth)), quantity_schema("34 GB/s", "64 bit/cycle")
]
Duration = Annotated[
    units.Duration, PlainValidator(parsed_by(_sane_duration)), quantity_schema("500 cycles", "2 us", 0)
]
Share = Annotated[
    float,
    BeforeValidator(parsed_by(units.parse_share)),
    WithJsonSchema({"type": ["number", "string"], "exclusiveMinimum": 0, "maximum": 1, "examples": ["85%"]}),
]
Format = Annotated[Count, _formats_up_to(FORMAT)]
Format2 = Annotated[Count, _formats_up_to(2)]
