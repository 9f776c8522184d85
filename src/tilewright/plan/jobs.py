"""The layers that a member really runs, each with the room that the rest of the plan leaves it."""

import math
from collections import Counter
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from tilewright.cost import Cost
from tilewright.cost.storage import room_for
from tilewright.hardware import Hardware
from tilewright.mapping import Loop, Mapping, Residence, alike, placed, route
from tilewright.mapping.sparse import storage_in
from tilewright.plan.fusion import Member
from tilewright.plan.pieces import Piece, Work, counted_pieces
from tilewright.plan.uses import Uses
from tilewright.workload import Layer, Relevance


class Job(NamedTuple):
    """A piece of a member that runs `times` times. Pieces that cost the same have the same `form`."""

    times: int
    part: str
    layer: Layer
    residence: Residence
    form: int


class Jobs:
    """The jobs of one network's members. Groups that overlap have many of their tiles in common."""

    def __init__(self, uses: Uses) -> None:
        self.uses = uses
        self._forms: dict[Layer, int] = {}
        self._pieces = cache(self._counted)
        self._rooms: dict[tuple[int, str, str], int] = {}

    def of(self, member: Member) -> list[Job]:
        """Each part's full tile comes before its smaller ones."""
        return [self._job(member, *counted) for counted in self._pieces(member.place, member.work)]

    def one(self, member: Member, piece: Piece) -> Job:
        return self._job(member, 1, piece, self._form(piece.layer))

    def _counted(self, place: int, work: Work) -> list[tuple[int, Piece, int]]:
        counted = counted_pieces(self.uses.layers[place], work, self.uses.precision(place))
        counted.sort(key=lambda pair: _size(pair[1].layer), reverse=True)
        return [(times, piece, self._form(piece.layer)) for times, piece in counted]

    def _form(self, layer: Layer) -> int:
        return self._forms.setdefault(alike(layer, self.uses.hardware), len(self._forms))

    def _job(self, member: Member, times: int, piece: Piece, form: int) -> Job:
        """A layer counts the room for what it touches itself. All else on the chip is reserved."""
        layer, reserved = piece.layer, dict(member.held)
        homes = sorted(
            [(name, member.homes[x.tensor]) for name, x in layer.operands.items() if x.tensor in member.homes]
        )
        for name, memory in homes:
            if (form, name, memory) not in self._rooms:
                stored = storage_in(layer, self.uses.hardware, name, memory)
                self._rooms[form, name, memory] = int(room_for(stored, layer.elements(name)))
            reserved[memory] -= self._rooms[form, name, memory]
        taken = tuple(sorted([pair for pair in reserved.items() if pair[1] > 0]))
        return Job(times, piece.part, layer, Residence(tuple(homes), taken), form)


def spare_room(layer: Layer, hardware: Hardware, unit: str, cost: Cost) -> dict[str, float]:
    """The bits that a mapped layer leaves in each memory."""
    spare = {x.name: x.size_bits or math.inf for x in (*hardware.memories, *placed(layer, hardware, unit)[1].memories)}
    for level in cost.levels:
        spare[level.memory] -= level.held_bits
    return spare


def fitted(mapping: Mapping, job: Job, hardware: Hardware) -> Mapping:
    """The mapping of a full tile, for any tile: one at a border may be too short for its unrolling or its windows."""
    layer, array = placed(job.layer, hardware, mapping.unit, mapping.packed)
    unrolled, spatial = Counter[str](), dict[str, tuple[Loop, ...]]()
    for axis, loops in mapping.spatial.items():
        spatial[axis] = ()
        for name, size in loops:
            size = min(size, layer.sizes.get(name, 1) // (unrolled[name] or 1))
            unrolled[name] = (unrolled[name] or 1) * size
            spatial[axis] += (Loop(name, size),) * (size > 1)
    lacking = ((name, -(-size // ((unrolled[name] or 1) * mapping.steps(name)))) for name, size in layer.loops)
    temporal = (*mapping.temporal, *(Loop(name, size) for name, size in lacking if size > 1))
    cuts = {operand: dict(own) for operand, own in mapping.cuts.items()}
    for operand, own in cuts.items():
        for memory, cut in own.items():
            if cut.window and layer.relevance(operand, temporal[cut.loops].name) is not Relevance.PARTLY:
                own[memory] = cut._replace(window=False)
        if len(temporal) > len(mapping.temporal):
            home = route(layer, array, operand, job.residence)[-1].memory.name
            own[home] = own[home]._replace(loops=len(temporal))
    return replace(mapping, spatial=spatial, temporal=temporal, cuts=cuts, residence=job.residence)


def _size(layer: Layer) -> tuple[int, int]:
    return layer.iterations, sum([index.extent for operand in layer.operands.values() for index in operand.indices])
