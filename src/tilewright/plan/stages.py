"""A plan's groups as stages that run one after another: single layers, and groups under shared loops."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from tilewright.errors import UserError
from tilewright.plan.fusion import Fuser, Fusion, Member
from tilewright.plan.tree import Group, Kept
from tilewright.plan.uses import Uses

Stage = Member | Fusion


def stages(fuser: Fuser, groups: Sequence[Group]) -> Iterator[Stage]:
    uses = fuser.uses
    fused = {inner.places.start: inner for group in groups for inner in group.fused()}
    waiting = sorted(_whole_tensors(uses, groups), key=lambda kept: -uses.writers[kept.tensor][0])
    place, resident = 0, dict[str, str]()
    while place < len(uses.layers):
        stop = fused[place].places.stop if place in fused else place + 1
        resident = {tensor: memory for tensor, memory in resident.items() if uses.last(tensor) >= place}
        while waiting and uses.writers[waiting[-1].tensor][0] < stop:
            tensor, memory, _ = waiting.pop()
            resident[tensor] = memory
        yield stage_of(fuser, fused.get(place, place), resident)
        place = stop


def stage_of(fuser: Fuser, member: int | Group, resident: dict[str, str]) -> Stage:
    """`resident` has the memory of each tensor that is on the chip whole."""
    held = held_by(fuser.uses, resident.items())
    return fuser.fusion(member, resident, held) if isinstance(member, Group) else Member(member, resident, held)


def held_by(uses: Uses, resident: Iterable[tuple[str, str]]) -> Counter[str]:
    """The bits that whole tensors, each given with its memory, take in each memory."""
    held = Counter[str]()
    for tensor, memory in resident:
        held[memory] += uses.room(tensor, memory)
    return held


def grouped(uses: Uses, fused: Sequence[Group], resident: dict[str, str]) -> tuple[Group, ...]:
    """The tree in which layers and `fused` groups that hand whole tensors to each other are one group."""
    starts = {group.places.start: group for group in fused}
    born: dict[int, list[Kept]] = {}
    for tensor, memory in resident.items():
        born.setdefault(uses.writers[tensor][0], []).append(Kept(tensor, memory, uses.room(tensor, memory)))
    groups, members, kept = list[Group](), list[int | Group](), list[Kept]()
    place = needed = 0
    while place < len(uses.layers):
        members.append(starts.get(place, place))
        stop = starts[place].places.stop if place in starts else place + 1
        new = [x for own in range(place, stop) for x in born.get(own, ())]
        kept += new
        place, needed = stop, max([needed, *(uses.last(x.tensor) for x in new)])
        if place > needed:
            groups += [Group(tuple(members), tuple(kept))] if kept else [x for x in members if isinstance(x, Group)]
            members, kept = [], []
    return tuple(groups)


def _whole_tensors(uses: Uses, groups: Sequence[Group]) -> Iterator[Kept]:
    for group in (inner for outer in groups for inner in outer.nested() if inner.loop is None):
        for kept in group.kept:
            homes = uses.homes(kept.tensor) if kept.tensor in uses.widths else []
            if kept.memory not in homes:
                advice = f"Keep it in {' or '.join(homes)}." if homes else "Leave it in the outermost memory."
                raise UserError(f"{kept.tensor} cannot stay whole in {kept.memory}. {advice}")
            if uses.writers[kept.tensor][0] not in group.places or uses.last(kept.tensor) not in group.places:
                raise UserError(f"The group that keeps {kept.tensor} lacks some of its users. Take them in.")
            yield kept
