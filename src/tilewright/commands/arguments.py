"""Arguments that the commands take either as values or as the command line's text."""

from collections.abc import Iterable, Mapping, Sequence

from tilewright.errors import UserError, located, suggestion
from tilewright.precision import MAX_BITS, Precision
from tilewright.units import parse_count

Sizes = Mapping[str, int] | str | Iterable[str] | None
Bits = Precision | Mapping[str, int] | int | str | None


def parse_choice(given: str, choices: Sequence[str], option: str) -> str:
    if given.lower() not in choices:
        raise UserError(f"{option} cannot be {given}. Choose from {', '.join(choices)}.")
    return given.lower()


def check_threads(threads: int | None) -> None:
    if threads is not None and threads < 1:
        raise UserError(f"--threads is {threads}. Give 1 or more.")


def parse_sizes(size: Sizes, option: str = "--size") -> dict[str, int]:
    """`{"m": 64}`, `"m=64,k=1e3"`, or several such texts."""
    if isinstance(size, Mapping):
        items = [f"{name}={value}" for name, value in size.items()]
    else:
        items = ",".join(map(str, [size] if isinstance(size, str) else size or ())).split(",")
    sizes: dict[str, int] = {}
    for item in filter(str.strip, items):
        name, _, text = (part.strip() for part in item.rpartition("="))
        if not name:
            raise UserError(f'{option}: cannot read "{item}". Write name=N,name=N with no commas inside a number.')
        with located(f"{option} {name}"):
            value = parse_count(text)
            if value < 1:
                raise UserError(f"{value} is too small. Give 1 or more.")
            if sizes.setdefault(name, value) != value:
                raise UserError(f"it is given as {sizes[name]} and as {value}. Keep one.")
    return sizes


def parse_bits(bits: Bits) -> Precision:
    """`8` for W, I and O, or some of `W=4,I=8,O=8,partial=32`. Widths that are not given stay open."""
    if bits is None or isinstance(bits, Precision):
        bits = {operand: width for operand, width in (bits or Precision())._asdict().items() if width}
    if not isinstance(bits, Mapping) and "=" not in str(bits):
        bits = dict.fromkeys("WIO", bits)  # type: ignore[arg-type]
    fields = {field.lower(): field for field in Precision._fields}
    widths = {}
    for name, width in parse_sizes(bits if isinstance(bits, Mapping) else str(bits), "--bits").items():
        if name.lower() not in fields:
            raise UserError(f"--bits: {name} is no operand. {suggestion(name, Precision._fields)}")
        if width > MAX_BITS:
            raise UserError(f"--bits {name}: {width} is too wide. Give 1 to {MAX_BITS}.")
        widths[fields[name.lower()]] = width
    return Precision(**widths)
