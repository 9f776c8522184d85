"""The short notation for a loop in hardware and constraint files: `K`, `K 32`, `K <= 32`."""

import re
from functools import lru_cache
from typing import Annotated

from pydantic import PlainValidator, WithJsonSchema

from tilewright.errors import UserError, listing, note
from tilewright.formats.validation import parsed_by
from tilewright.hardware import Unroll
from tilewright.units import parse_count
from tilewright.workload import LoopKind

_LOOP = re.compile(r"([^\W\d]\w*)(?:\s*(<=|≤|[=,:\s])\s*(\S+))?")
LOOP_SCHEMA = WithJsonSchema({"type": ["string", "array", "object"], "examples": ["K", "K 32", "K <= 32"]})


def parse_loop(written: object) -> Unroll:
    """A loop's name or kind, alone, with an exact size or with a limit. `[K, 32]` and `K: 32` mean `K 32`."""
    if isinstance(written, dict) and len(written) == 1:
        written = next(iter(written.items()))
    return _read_loop(" ".join(map(str, written)) if isinstance(written, list | tuple) else str(written).strip())


@lru_cache(maxsize=4096)  # the layers of a saved result repeat a few loops many times
def _read_loop(text: str) -> Unroll:
    if not (match := _LOOP.fullmatch(text)):
        raise UserError(f'"{text[:60]}" is not a loop. Write `K`, `K 32` or `K <= 32`, with no comma inside.')
    name, relation, size = match.groups()
    loop = name.lower() if name.lower() in list(LoopKind) else name.upper()
    if size is None:
        return Unroll(loop)
    if parse_count(size) < 1:
        raise UserError(f"{loop} has size {size}. Give it 1 or more.")
    return Unroll(loop, parse_count(size), exact=relation not in ("<=", "≤"))


def format_loop(unroll: Unroll) -> str:
    return unroll.loop if unroll.size is None else f"{unroll.loop} {'' if unroll.exact else '<= '}{unroll.size}"


def note_lacking(source: object, lacking: dict[str, list[str]]) -> None:
    """`lacking` has, for each loop that a file constrains, the layers without it."""
    loops: dict[tuple[str, ...], list[str]] = {}
    for loop, layers in sorted(lacking.items()):
        loops.setdefault(tuple(layers), []).append(loop)
    if cases := [f"{listing(names)} in {listing(layers, 2)}" for layers, names in loops.items()]:
        note(f"{source} constrains loops that some layers lack, and these are passed over: {'; '.join(cases)}.")


WrittenLoop = Annotated[Unroll, PlainValidator(parsed_by(parse_loop)), LOOP_SCHEMA]
