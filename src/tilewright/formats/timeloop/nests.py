"""The loop nest that Timeloop prints as `*.map.txt`, as the directives of a mapping."""

import re
from pathlib import Path

from tilewright.errors import UserError

_LEVEL = re.compile(r"(\S+) \[(.*)\]")
_LOOP = re.compile(r"\|\s*for (\w+) in \[0:(\d{1,20})(?:,\s*\d+)?\)(?: \(Spatial-([XY])\))?")


def read_nest(text: str, source: Path) -> list[dict[str, object]]:
    levels: list[tuple[str, list[str], dict[str | None, list[tuple[str, str]]]]] = []
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if level := _LEVEL.fullmatch(line):
            levels.append((level[1], re.findall(r"(\w+):\d", level[2]), {None: [], "X": [], "Y": []}))
        elif (loop := _LOOP.fullmatch(line)) and levels:
            levels[-1][2][loop[3]].insert(0, (loop[1], loop[2]))
        elif line.strip("-| ") not in ("", "<< Compute >>"):
            raise UserError(f'{source}, line {number}: "{line[:60]}" is no part of a loop nest. Give the map.yaml.')
    if not levels:
        raise UserError(f"{source} is empty. Check that the run found a mapping.")
    directives: list[dict[str, object]] = []
    for name, kept, loops in levels:
        directives.append({"target": name, "type": "dataspace", "keep_only": kept})
        for kind, own in (("temporal", loops[None]), ("spatial", loops["X"] + loops["Y"])):
            written = {"factors": [f"{x}={size}" for x, size in own], "permutation": [x for x, _ in own]}
            split = {"split": len(loops["X"])} if kind == "spatial" else {}
            directives += [{"target": name, "type": kind, **written, **split}] * bool(own)
    return directives
