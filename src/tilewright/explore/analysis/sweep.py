"""One accelerator with some keys of its file given each of several values."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tilewright.errors import UserError, located, note, suggestion
from tilewright.explore.search.incumbents import Point
from tilewright.formats.documents import load_yaml, parse_yaml
from tilewright.formats.hardware import Arch, hardware_from_dict, hardware_to_dict
from tilewright.formats.presets import find
from tilewright.hardware import Hardware

MAX_VARIANTS = 10_000
_NAMED = ("array", "memories", "vector_units", "ports")  # lists whose entries go by their names
_SPEEDS = ("bandwidth", "rate")
_REPLACED = {"bandwidth": _SPEEDS, "rate": _SPEEDS, "energy": ("read_energy", "write_energy")}
_WHOLE_CHIP = ("clock", "node", "startup", "leakage", "schedule", "bits", "hop_energy_per_bit", "confidence")

Varied = Mapping[str, Sequence[object]]
Entry = dict[str, Any]


class Variant(NamedTuple):
    """`point` is None until it is priced, and if a network does not fit."""

    values: dict[str, str]
    hardware: Hardware
    point: Point | None = None


def variants(arch: Arch, hardware: Hardware, varied: Varied) -> list[Variant]:
    """Each combination, the last key changing fastest. It is read as if the file said so, so estimates follow."""
    if (count := math.prod(map(len, varied.values()))) > MAX_VARIANTS:
        raise UserError(f"--vary makes {count:,} accelerators and the limit is {MAX_VARIANTS:,}. List fewer values.")
    original, found = json.dumps(_content(arch, hardware), default=str), []
    for values in itertools.product(*varied.values()):
        content, texts = json.loads(original), dict(zip(varied, map(str, values), strict=True))
        _set_all(content, texts)
        place = "--vary " + " ".join(f"{key}={text}" for key, text in texts.items())
        found.append(Variant(texts, hardware_from_dict(content, place, hardware.name)))
    accelerators = [variant.hardware for variant in found]
    for text in (*_frozen_costs(accelerators), *_clocked_bandwidths(accelerators)):
        note(text)
    return found


def _content(arch: Arch, hardware: Hardware) -> object:
    """Our own file says more than the accelerator does, such as that a bandwidth is per second and not per cycle."""
    content: object = arch
    if not isinstance(arch, dict | Hardware):
        with suppress(UserError):
            content = load_yaml(find(arch, "accelerators"))
    return content if isinstance(content, dict) and "array" in content else hardware_to_dict(hardware)


def _set_all(content: Entry, texts: Mapping[str, str]) -> None:
    places: dict[str, tuple[Entry, str]] = {}
    for key, text in texts.items():
        with located(f"--vary {key}"):
            entry, field = _place(content, key)
            value, replaced = parse_yaml(text, "the value"), entry.get(field)
            _clear(entry, field)
            for earlier, (part, name) in places.items():
                if name not in part or part is replaced:
                    raise UserError(f"it takes the place of {earlier}, which is varied too. Keep one.")
            entry[field], places[key] = value, (entry, field)


def _clear(entry: Entry, field: str) -> None:
    """What the file says more closely would hide the new value."""
    for hidden in (field, *_REPLACED.get(field, ())):
        for part in (entry, *(entry["ports"] if isinstance(entry.get("ports"), list) and field != "name" else ())):
            part.pop(hidden, None)


def _place(entry: Entry, key: str, whole: bool = True) -> tuple[Entry, str]:
    """The entry and its key that a dotted name means. A bare axis or memory means its size."""
    lists = (entry[name] for name in _NAMED if isinstance(entry.get(name), list))
    parts = {str(part["name"]): part for part in itertools.chain(*lists)}
    if whole and key in _WHOLE_CHIP:
        return entry, key
    if whole and entry.get("mac") is None:
        entry["mac"] = {}
    parts = {name: part for name, part in entry.items() if isinstance(part, dict)} | parts
    if whole and key in parts:
        return parts[key], "lanes" if "lanes" in parts[key] else "size"
    if name := max((name for name in parts if key.startswith(f"{name}.")), key=len, default=None):
        return _place(parts[name], key.removeprefix(f"{name}."), whole=False)
    if whole or "." in key:
        known = [*parts, *_WHOLE_CHIP * whole]
        raise UserError(f"the file has no part {key.split('.')[0]}. {suggestion(key.split('.')[0], known)}")
    return entry, key


def _clocked_bandwidths(accelerators: Sequence[Hardware]) -> Iterator[str]:
    """A DRAM does not get faster with the chip's clock, but one that the file gives per cycle does."""
    for memories in zip(*(hardware.memories for hardware in accelerators), strict=True):
        clocks: dict[object, set[float | None]] = {}
        for hardware, memory in zip(accelerators, memories, strict=True):
            clocks.setdefault(tuple(port.rate for port in memory.ports), set()).add(hardware.clock_hz)
        every = {hardware.clock_hz for hardware in accelerators}
        if memories[0].size_bits is None and len(every) > 1 and all(x == every for x in clocks.values()):
            yield (
                f"The bandwidth of {memories[0].name} is per cycle, so it grows with the clock. To hold it, "
                f"give it per second, like --vary {memories[0].name}.bandwidth=6.4GB/s."
            )


def _frozen_costs(accelerators: Sequence[Hardware]) -> Iterator[str]:
    for memories in zip(*(hardware.memories for hardware in accelerators), strict=True):
        costs = {"energy per access": {x.read_pj for x in memories}, "area": {x.area_mm2 for x in memories}}
        frozen = [name for name, values in costs.items() if len(values) == 1]
        if frozen and len({x.size_bits for x in memories}) > 1:
            yield (
                f"{memories[0].name} keeps its {' and '.join(frozen)} at every size. To have its costs follow, "
                "leave them out of the file and give it a node."
            )
