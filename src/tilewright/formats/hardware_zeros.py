"""The keys of a hardware file that make use of zeros. docs/sparsity.md explains each."""

from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, WithJsonSchema

from tilewright.errors import UserError, suggestion
from tilewright.formats.fields import Count, Listed
from tilewright.formats.shorthands import Shorthand
from tilewright.formats.validation import Document, parsed_by
from tilewright.hardware import Memory
from tilewright.hardware.zeros import DEFAULT_INDEX_BITS, MAX_LOOKAHEAD, Encoding, Sparing, Zeros
from tilewright.sparsity import Density, parse_density

_UPPER = Shorthand(lambda name: str(name).upper(), Literal["w", "i", "o"])
_Operand = Annotated[Literal["W", "I", "O"], _UPPER]
_Leaders = Annotated[list[Annotated[Literal["W", "I"], _UPPER]], Listed]
_KINDS = ("bitmask", "coordinates", "run-length")
_MAX_INDEX_BITS = 32


def _pattern(text: object) -> Density:
    if ":" not in str(text) or not (density := parse_density(text)).sparse:
        raise UserError(f"{text} is no pattern. Give N:M with N below M, such as 2:4.")
    return density


def parse_encoding(text: object) -> Encoding:
    """`bitmask`, `2:4`, or `coordinates` or `run-length`, perhaps with the bits of an index: `run-length 4 bit`."""
    if ":" in str(text) and not isinstance(text, dict):
        return Encoding.of_pattern(_pattern(text))
    kind, *rest = str(text).lower().replace("run length", "run-length").removesuffix("s").split() or [""]
    kind = "coordinates" if kind == "coordinate" else kind
    if kind not in _KINDS:
        raise UserError(f"{str(text)[:40]} is no format. {suggestion(kind, [*_KINDS, '2:4'])}")
    bits = "".join(rest).removesuffix("bit")
    if bits and kind == "bitmask":
        raise UserError("a bitmask has one bit for each element. Write `bitmask` alone.")
    if bits and not (bits.isdecimal() and 1 <= int(bits[:9]) <= _MAX_INDEX_BITS):
        raise UserError(f"cannot read {text}. Give an index 1 to {_MAX_INDEX_BITS} bits, like `{kind} 4 bit`.")
    return Encoding(kind, int(bits) if bits else DEFAULT_INDEX_BITS.get(kind, 0))  # type: ignore[arg-type]


def _text(*examples: str) -> WithJsonSchema:
    """YAML 1.1, which some editors follow, reads 2:4 as a number."""
    return WithJsonSchema({"type": ["string", "number"], "examples": list(examples)})


WrittenDensity = Annotated[Density, PlainValidator(parsed_by(parse_density)), _text("0.25", "2:4")]
_WrittenEncoding = Annotated[Encoding, PlainValidator(parsed_by(parse_encoding)), _text(*_KINDS, "2:4")]
_Steps = Annotated[Count, Field(le=MAX_LOOKAHEAD)]


class MemoryZeros(Document):
    formats: dict[_Operand, _WrittenEncoding] = Field(default_factory=dict)
    gates: dict[_Operand, _Leaders] = Field(default_factory=dict)
    skips: dict[_Operand, _Leaders] = Field(default_factory=dict)

    def zero_fields(self) -> dict[str, Any]:
        """As `Memory` has them."""
        sparing = (
            Sparing(operand, tuple(x for x in "WI" if x in leaders), skips)
            for skips, entries in ((False, self.gates), (True, self.skips))
            for operand, leaders in entries.items()
        )
        return {"formats": tuple(self.formats.items()), "sparing": tuple(sparing)}


class MacZeros(Document):
    gates: _Leaders = Field(default_factory=list)
    skips: _Leaders = Field(default_factory=list)
    pattern: Annotated[Density, PlainValidator(parsed_by(_pattern)), _text("2:4")] | None = None
    lookahead: _Steps | None = None
    compacts: _Steps | None = None

    @property
    def zeros(self) -> Zeros:
        if self.lookahead and self.compacts:
            raise UserError("mac: lookahead and compacts are two ways to share out the non-zeros. Keep one.")
        gates, skips = (tuple(x for x in "WI" if x in named) for named in (self.gates, self.skips))
        return Zeros(gates, skips, self.pattern, self.lookahead or Zeros().lookahead, self.compacts or 0)


def memory_zeros_to_dict(memory: Memory) -> dict[str, object]:
    def written(encoding: Encoding) -> str:
        usual = encoding.index_bits == DEFAULT_INDEX_BITS.get(encoding.kind, encoding.index_bits)
        return str(encoding) if usual else f"{encoding} {encoding.index_bits} bit"

    entries = {
        "formats": {operand: written(encoding) for operand, encoding in memory.formats},
        "gates": {x.operand: list(x.leaders) for x in memory.sparing if not x.skips},
        "skips": {x.operand: list(x.leaders) for x in memory.sparing if x.skips},
    }
    return {key: value for key, value in entries.items() if value}


def mac_zeros_to_dict(zeros: Zeros) -> dict[str, object]:
    written = zeros._asdict() | {"gates": list(zeros.gates), "skips": list(zeros.skips), "pattern": str(zeros.pattern)}
    return {key: value for key, value in written.items() if getattr(zeros, key) != getattr(Zeros(), key)}
