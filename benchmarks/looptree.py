"""One of our plans for v4i.yaml, written as a mapping for AccelForge's tpu_v4i.yaml."""

import json
import math
from collections.abc import Iterator
from typing import NamedTuple

from tilewright.plan import Leaf, Plan
from tilewright.plan.fusion import Fuser, Fusion, Member
from tilewright.plan.stages import stages
from tilewright.plan.uses import Uses

MEMORIES = {"dram": "MainMemory", "global": "GlobalBuffer", "local": "LocalBuffer", "register": "Register"}
# Each of our axes, with the outermost memory that has an instance at each place on it.
AXES = {
    "cores": ("local", {"name": "Z", "component": "LocalBuffer"}),
    "columns": ("register", {"name": "reuse_input", "component": "ProcessingElement"}),
    "rows": ("register", {"name": "reuse_output", "component": "ProcessingElement"}),
}


class Copy(NamedTuple):
    """Only so can several of its einsums share an input on the chip. Off the chip, a copy costs nothing."""

    einsum: str
    source: str
    tensor: str
    loops: str


class Names(NamedTuple):
    """Its names for our tensors, and by layer for our loops, where they differ. `einsums` names each layer.

    Its workload may start with the einsum `copy`, which makes our input from one of its own.
    """

    tensors: dict[str, str]
    loops: dict[str, dict[str, str]]
    einsums: dict[str, str]
    copy: Copy | None = None


class Held(NamedTuple):
    tensor: str
    memory: str


class Step(NamedTuple):
    """A loop with the tile that one iteration covers, in time or on an axis."""

    loop: str
    tile: int
    axis: str = ""


def branches(plan: Plan, names: Names) -> list[list[str]]:
    """The nodes of each layer, from the outermost. AccelForge fuses layers that start with the same loops."""
    found = []
    sent = {x.layer.operands[y.operand].tensor for x in plan.layers for y in x.cost.levels if y.memory == "dram"}
    if copy := names.copy:
        kept = (x for group in plan.groups for inner in group.nested() for x in inner.kept)
        home = next((x.memory for x in kept if x.tensor == copy.tensor), "dram")
        sent -= set() if home == "dram" else {copy.tensor}
        found.append(_copying(copy, home, names))
    for stage in stages(Fuser(Uses(plan.network, plan.hardware)), plan.groups):
        for place in stage.places:
            leaf = plan.layers[place]
            tensors = [operand.tensor for operand in leaf.layer.operands.values()]
            whole = [x for group in plan.groups if not group.loop for x in group.kept if x.tensor in tensors]
            nodes = [*(Held(x.tensor, x.memory) for x in whole), *_shared(stage, place, leaf), *_own(leaf)]
            outside = [Held(x, "dram") for x in tensors if x in sent]
            found.append([*(_written(x, leaf, names) for x in (*outside, *nodes)), _compute(leaf, names)])
    return found


def mapping_file(branches: list[list[str]]) -> str:
    nested = ("    - !Nested\n      nodes:\n" + "".join(f"      - {x}\n" for x in nodes) for nodes in branches)
    return "mapping:\n  nodes:\n  - !Sequential\n    nodes:\n" + "".join(nested)


def _node(kind: str, **fields: object) -> str:
    return f"!{kind} {json.dumps(fields)}"


def _copying(copy: Copy, home: str, names: Names) -> list[str]:
    return [
        _node("Storage", tensors=[copy.source], component=MEMORIES["dram"]),
        _node("Storage", tensors=[names.tensors[copy.tensor]], component=MEMORIES[home]),
        *(_node("Temporal", rank_variable=loop, tile_shape=1) for loop in copy.loops),
        _node("Compute", einsum=copy.einsum, component="ScalarUnit"),
    ]


def _shared(stage: Member | Fusion, place: int, leaf: Leaf) -> Iterator[Held | Step]:
    """A buffer stands under the loop that its tensor moves with, and above one that it does not."""
    if isinstance(stage, Member):
        return
    tiling, operands = stage.tilings[-1], {x.tensor: x for x in leaf.layer.operands.values()}
    tile = tiling.tiles[place]
    kept = [Held(x.tensor, x.memory) for x in stage.group.kept if x.tensor in operands]
    moving = [x for x in kept if any(tile.split.loop in index.loops for index in operands[x.tensor].indices)]
    yield from (x for x in kept if x not in moving)
    yield Step(tile.split.loop, tile.size * tile.split.inner)
    yield from moving
    yield from _shared(next(x for x in stage.members if place in x.places), place, leaf)


def _own(leaf: Leaf) -> Iterator[Held | Step]:
    """Its memories lie in the order of the hierarchy, so a tile that we cut inside an axis is cut above it here."""
    mapping, order = leaf.mapping, list(MEMORIES)
    homes = dict.fromkeys(mapping.cuts, "dram") | dict(mapping.residence.homes)
    cuts = [(x, memory, cut.loops) for x, own in mapping.cuts.items() for memory, cut in own.items()]
    cuts = [(x, memory, under) for x, memory, under in cuts if memory in MEMORIES and memory != homes[x]]

    def level(memory: str) -> int:
        return max((under for _, own, under in cuts if order.index(own) >= order.index(memory)), default=0)

    # Sorted by the temporal loops within, then by the hierarchy; an axis comes just above its memory.
    entries = [((place + 0.5, 0), (*loop, "")) for place, loop in enumerate(mapping.temporal)]
    for axis, loops in mapping.spatial.items():
        memory = AXES[axis][0] if axis in AXES else ""
        key = (level(memory), 0.5 - order.index(memory)) if memory else (-1, 0)
        entries += [(key, (*loop, axis if memory else "")) for loop in loops]
    for operand, memory, under in cuts:
        inner = order[order.index(memory) + 1 :]
        key = (max(under, level(inner[0]) if inner else 0), -order.index(memory))
        entries.append((key, Held(leaf.layer.operands[operand].tensor, memory)))
    nest = [entry for _, entry in sorted(entries, key=lambda pair: pair[0], reverse=True)]
    for place, entry in enumerate(nest):
        if isinstance(entry, Held):
            yield entry
        elif entry[1] > 1:
            within = (x[1] for x in nest[place + 1 :] if not isinstance(x, Held) and x[0] == entry[0])
            yield Step(entry[0], min(math.prod(within), leaf.mapped.sizes[entry[0]]), entry[2])


def _written(entry: Held | Step, leaf: Leaf, names: Names) -> str:
    if isinstance(entry, Held):
        return _node(
            "Storage", tensors=[names.tensors.get(entry.tensor, entry.tensor)], component=MEMORIES[entry.memory]
        )
    loop = entry.loop.lower()
    fields = {"rank_variable": names.loops.get(leaf.layer.name, {}).get(loop, loop), "tile_shape": entry.tile}
    return _node("Spatial", **fields, **AXES[entry.axis][1]) if entry.axis else _node("Temporal", **fields)


def _compute(leaf: Leaf, names: Names) -> str:
    return _node("Compute", einsum=names.einsums[leaf.layer.name], component="MAC" if leaf.cost.macs else "ScalarUnit")
