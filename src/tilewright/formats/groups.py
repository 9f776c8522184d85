"""A plan's groups as results write them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic import Field

from tilewright.errors import UserError, suggestion
from tilewright.formats.fields import Count, Whole
from tilewright.formats.validation import Document
from tilewright.plan import Group, Kept, Plan
from tilewright.plan.tree import SharedLoop, Split
from tilewright.workload import Network


class _Loop(Document):
    loop: str
    extent: Count
    inner: Count = 1
    tile: Count
    overlap: Literal["kept", "recomputed"] = "kept"
    double_buffered: bool = False


class _Kept(Document):
    tensor: str
    memory: str
    bits: Whole = 0


class GroupEntry(Document):
    layers: list[str] = Field(min_length=1)
    loops: list[_Loop] = Field(default_factory=list, max_length=1)
    kept: list[_Kept] = Field(default_factory=list)
    groups: list[GroupEntry] = Field(default_factory=list)


def groups_to_dicts(plan: Plan) -> list[dict[str, object]]:
    """A layer that runs alone is a group of one."""
    members = _with_others(plan.groups, range(len(plan.layers)))
    return [_to_dict(x if isinstance(x, Group) else Group((x,)), plan.network) for x in members]


def groups_from(entries: Sequence[GroupEntry], network: Network, within: range | None = None) -> tuple[Group, ...]:
    groups: list[Group] = []
    within = within or range(len(network.layers))
    for entry in (x for x in entries if x.loops or x.kept or x.groups):
        for unknown in (name for name in entry.layers if name not in network.places):
            raise UserError(
                f"a group has a layer {unknown}, which {network.name} lacks. {suggestion(unknown, network.places)}"
            )
        places = range(network.places[entry.layers[0]], network.places[entry.layers[-1]] + 1)
        if (
            not places
            or places.start < (groups[-1].places.stop if groups else within.start)
            or places.stop > within.stop
        ):
            raise UserError(f"the group of {entry.layers[0]} is out of order. List groups and layers as they run.")
        members = tuple(_with_others(groups_from(entry.groups, network, places), places))
        loops = (
            SharedLoop(Split(x.loop, x.extent, x.inner), x.tile, x.overlap == "recomputed", x.double_buffered)
            for x in entry.loops
        )
        groups.append(Group(members, tuple(Kept(x.tensor, x.memory, x.bits) for x in entry.kept), next(loops, None)))
    return tuple(groups)


def _with_others(groups: Sequence[Group], places: range) -> Iterator[int | Group]:
    place = places.start
    for group in groups:
        yield from range(place, group.places.start)
        yield group
        place = group.places.stop
    yield from range(place, places.stop)


def _to_dict(group: Group, network: Network) -> dict[str, object]:
    loops = [
        split._asdict()
        | {"tile": tile, "overlap": "recomputed" if recomputed else "kept", "double_buffered": overlapped}
        for split, tile, recomputed, overlapped in filter(None, [group.loop])
    ]
    return {
        "layers": [network.layers[place].name for place in group.places],
        "loops": loops,
        "kept": [kept._asdict() for kept in group.kept],
        "groups": [_to_dict(member, network) for member in group.members if isinstance(member, Group)],
    }
