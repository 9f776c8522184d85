"""The layers that a member really runs, each with the room that the rest of the plan leaves it."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from tilewright.cost.storage import room_for
from tilewright.hardware import Hardware
from tilewright.mapping import Loop, Mapping, Residence, placed, route
from tilewright.mapping.sparse import storage_in
from tilewright.plan.fusion import Member
from tilewright.plan.pieces import Piece, counted_pieces
from tilewright.plan.uses import Uses
from tilewright.workload import Layer, Relevance


class Job(NamedTuple):
    """A piece of a member that runs `times` times."""

    times: int
    part: str
    layer: Layer
    residence: Residence


def jobs_of(uses: Uses, member: Member) -> list[Job]:
    """Each part's full tile comes before its smaller ones."""
    counted = counted_pieces(uses.layers[member.place], member.work, uses.precision(member.place))
    if len(counted) > 1:
        counted.sort(key=lambda pair: _size(pair[1].layer), reverse=True)
    return [job_of(uses, member, piece, times) for times, piece in counted]


def job_of(uses: Uses, member: Member, piece: Piece, times: int = 1) -> Job:
    """A layer counts the room for what it touches itself. All else on the chip is reserved."""
    layer, reserved = piece.layer, member.held.copy()
    homes = sorted((name, member.homes[x.tensor]) for name, x in layer.operands.items() if x.tensor in member.homes)
    for name, memory in homes:
        reserved[memory] -= int(room_for(storage_in(layer, uses.hardware, name, memory), layer.elements(name)))
    return Job(times, piece.part, layer, Residence(tuple(homes), tuple(sorted((+reserved).items()))))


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
