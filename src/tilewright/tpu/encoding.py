"""Programs as text and as bytes, both derived from the table of instructions."""

import dataclasses
import re
import struct
from collections.abc import Iterator, Sequence
from enum import StrEnum
from io import BytesIO
from typing import Any, NamedTuple, get_args

from tilewright.errors import UserError, located
from tilewright.tpu.isa import FORMATS, Instruction

VERSIONS = (1, 2)
MAGIC = b"\x89TWP"
_BY_MNEMONIC = {form.mnemonic: kind for kind, form in FORMATS.items()}
_BY_OPCODE = {form.opcode: kind for kind, form in FORMATS.items()}
_ALWAYS_SHOWN = {"layer", "routine", "operand", "type", "unit", "on", "source", "target", "task", "parent", "inputs"}
_FLAGS = {"1": True, "true": True, "0": False, "false": False}


class _Field(NamedTuple):
    """`kind` is a number type, an enumeration, or the record of which a list is made."""

    name: str
    kind: Any
    layout: struct.Struct
    default: Any

    @property
    def is_list(self) -> bool:
        return isinstance(self.default, tuple)

    def pack(self, value: Any) -> bytes:
        if self.is_list:
            return bytes([len(value)]) + b"".join(self.layout.pack(*record) for record in value)
        return self.layout.pack(list(self.kind).index(value) if isinstance(value, StrEnum) else value)

    def unpack(self, stream: BytesIO) -> Any:
        if self.is_list:
            return tuple(self.kind(*self._read(stream)) for _ in range(stream.read(1)[0]))
        (value,) = self._read(stream)
        return list(self.kind)[value] if isinstance(self.default, StrEnum) else value

    def format(self, value: Any) -> str:
        if self.kind is bool:
            return self.name
        text = ",".join(":".join(map(str, record)) for record in value) if self.is_list else str(value)
        return f"{self.name}={text}"

    def parse(self, text: str) -> Any:
        value: Any
        try:
            if self.is_list:
                value = tuple(self.kind(*map(_whole, record.split(":"))) for record in text.split(","))
            else:
                readers = {int: _whole, bool: lambda word: _FLAGS[word or "true"]}
                value = readers.get(self.kind, self.kind)(text)
            self.pack(value)
        except (ValueError, TypeError, KeyError, struct.error):
            raise UserError(f'{self.name} cannot be "{text[:40]}". Give {self._expected()}.') from None
        return value

    def _read(self, stream: BytesIO) -> tuple[Any, ...]:
        return self.layout.unpack(stream.read(self.layout.size))

    def _expected(self) -> str:
        if self.is_list:
            return f"a list of {':'.join(self.kind._fields)}, joined by commas"
        if isinstance(self.default, StrEnum):
            return "one of " + ", ".join(self.kind)
        sign = "a non-negative" if self.layout.format.isupper() else "a"
        whole = f"{sign} whole number of {8 * self.layout.size} bits"
        return {bool: "true or false", float: "a number", int: whole}[self.kind]


def _fields_of(kind: type[Instruction]) -> dict[str, _Field]:
    fields = {}
    for field in dataclasses.fields(kind):
        value_type, code = get_args(field.type) or (field.type, "B")
        record = next(iter(get_args(value_type)), value_type)
        fields[field.name] = _Field(field.name, record, struct.Struct(f"<{code}"), field.default)
    return fields


_FIELDS = {kind: _fields_of(kind) for kind in FORMATS}


def _whole(text: str) -> int:
    return int(text, 16 if "x" in text else 10)


def _version(program: Sequence[Instruction]) -> int:
    """The first format that has all of the instructions."""
    return max((FORMATS[type(instruction)].version for instruction in program), default=1)


def encode(program: Sequence[Instruction]) -> bytes:
    """A header, then for each instruction its opcode and its fields in order, little-endian."""
    parts = [MAGIC, bytes([_version(program)])]
    for instruction in program:
        parts.append(bytes([FORMATS[type(instruction)].opcode]))
        parts.extend(field.pack(getattr(instruction, name)) for name, field in _FIELDS[type(instruction)].items())
    return b"".join(parts)


def decode(binary: bytes) -> tuple[Instruction, ...]:
    stream = BytesIO(binary)
    if stream.read(len(MAGIC) + 1) not in [MAGIC + bytes([version]) for version in VERSIONS]:
        raise UserError("This is not a binary program of format 1 or 2. Assemble it again from its text.")
    program: list[Instruction] = []
    while opcode := stream.read(1):
        try:
            kind = _BY_OPCODE[opcode[0]]
            program.append(kind(**{name: field.unpack(stream) for name, field in _FIELDS[kind].items()}))
        except (KeyError, IndexError, struct.error):
            raise UserError(f"Instruction {len(program)} is damaged or cut short. Assemble it again.") from None
    return tuple(program)


def format_instruction(instruction: Instruction) -> str:
    """Most fields are left out where they have their default value."""
    values = ((field, getattr(instruction, name)) for name, field in _FIELDS[type(instruction)].items())
    words = [field.format(value) for field, value in values if value != field.default or field.name in _ALWAYS_SHOWN]
    return f"{FORMATS[type(instruction)].mnemonic:12} {' '.join(words)}".rstrip()


def disassemble(program: Sequence[Instruction], remarks: dict[int, str] | None = None) -> str:
    """Text that assembles to the same program. `remarks` are comments, by their instruction's number."""
    lines = [f"format {_version(program)}"]
    for number, instruction in enumerate(program):
        remark = " ".join((remarks or {}).get(number, "").split())
        lines.append(format_instruction(instruction) + (f"  # {remark}" if remark else ""))
    return "\n".join(lines) + "\n"


def assemble(text: str) -> tuple[Instruction, ...]:
    """One instruction a line: its name, then `field=value` for whatever differs from the default."""
    program = []
    for number, (mnemonic, *words) in _statements(text):
        with located(f"Line {number}"):
            if mnemonic != "format":
                program.append(_instruction(mnemonic, words))
            elif words not in [[str(version)] for version in VERSIONS]:
                raise UserError(f"the program has format {' '.join(words)[:20]}. This version reads format 1 or 2.")
    return tuple(program)


def _statements(text: str) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(text.splitlines(), 1):
        code = re.sub(r"\s*([=:,])\s*", r"\1", line.partition("#")[0].lower())
        # A comma joins the records of a list; before a field's name it only separates.
        if words := re.sub(r",(?![-\d])", " ", code).split():
            yield number, words


def _instruction(mnemonic: str, words: list[str]) -> Instruction:
    if mnemonic not in _BY_MNEMONIC:
        raise UserError(f'"{mnemonic[:40]}" is not an instruction. They are {", ".join(_BY_MNEMONIC)}.')
    fields = _FIELDS[_BY_MNEMONIC[mnemonic]]
    values = {}
    for name, _, text in (word.partition("=") for word in words):
        if name not in fields:
            raise UserError(f'{mnemonic} has no field "{name[:40]}". Its fields are: {", ".join(fields) or "none"}.')
        if name in values:
            raise UserError(f"{name} is given twice. Keep one.")
        values[name] = fields[name].parse(text)
    return _BY_MNEMONIC[mnemonic](**values)
