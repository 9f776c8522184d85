"""A plan as the things that happen, in order. The executor and the TPU's compiler take this, and know no groups."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tilewright.mapping import Mapping
from tilewright.plan.fusion import Buffer, Fuser, Fusion, Member
from tilewright.plan.jobs import Jobs, fitted
from tilewright.plan.pieces import FINISH, OWN, pieces
from tilewright.plan.stages import Stage, stages
from tilewright.plan.tiles import box, folded
from tilewright.plan.tree import Plan
from tilewright.plan.uses import Uses
from tilewright.workload import Layer, Operand, View


class Hold(NamedTuple):
    """From here on, `buffer` is a flat tensor in a memory on the chip, with elements of `bits`.

    It has values of the network's `tensor`, or if that is empty wide ones of its own, such as sums.
    """

    buffer: str
    tensor: str
    memory: str
    elements: int
    bits: int


class Release(NamedTuple):
    buffer: str


class Transfer(NamedTuple):
    """A copy between a buffer and the outermost memory of the `operand` of the layer at `place`."""

    place: int
    operand: str
    source: View
    target: View


class Slide(NamedTuple):
    """A line buffer's addresses rotate, so that `source` is from now on found at `target`. Nothing moves."""

    source: View
    target: View


class Run(NamedTuple):
    """The layer at `place`, or a tile of it. An operand with a home in the mapping's residence views a buffer."""

    place: int
    layer: Layer
    mapping: Mapping
    starts: bool = True  # the first of a layer or a fused group, which pays the start-up


Action = Hold | Release | Transfer | Slide | Run


def actions(plan: Plan) -> Iterator[Action]:
    uses, held = Uses(plan.network, plan.hardware), dict[str, None]()
    for stage in stages(Fuser(uses), plan.groups):
        members = list(stage.flat())
        buffers = {x.name for part in stage.nested() for x in part.buffers} if isinstance(stage, Fusion) else set()
        for tensor, memory in members[0].homes.items():
            if tensor not in held and tensor not in buffers:
                held[tensor] = None
                yield Hold(tensor, tensor, memory, uses.elements[tensor], uses.widths[tensor])
        yield from stage_actions(plan, uses, stage)
        for tensor in [tensor for tensor in held if uses.last(tensor) <= members[-1].place]:
            del held[tensor]
            yield Release(tensor)


def stage_actions(plan: Plan, uses: Uses, stage: Stage) -> Iterator[Action]:
    """Whole tensors that the stage needs on the chip are there already."""
    if isinstance(stage, Member):
        yield Run(stage.place, uses.layers[stage.place], plan.layers[stage.place].mapping)
    else:
        yield from _Unroller(plan, uses).loop(stage, (), {}, frozenset())


class _Unroller:
    """Steps through a group's shared loops. `steps` has the step of each loop around, from the outermost."""

    def __init__(self, plan: Plan, uses: Uses) -> None:
        self.plan, self.uses, self.jobs, self.started = plan, uses, Jobs(uses), False

    def loop(
        self, fusion: Fusion, outer: tuple[int, ...], around: dict[str, Buffer], exported: frozenset[str]
    ) -> Iterator[Action]:
        buffers, exported = around | {x.name: x for x in fusion.buffers}, exported | fusion.exported
        tiling, places = fusion.tilings[-1], fusion.group.places
        for x in fusion.buffers:
            yield Hold(x.name, "" if x.source == "scratch" else x.tensor, x.memory, x.elements, x.width)
        turns = tiling.steps(places)
        for step in turns:
            steps = (*outer, step)
            for buffer in fusion.buffers:
                yield from self._advance(buffer, places, steps, turns)
            for member in fusion.members:
                place = member.places.start
                if not 0 <= step + tiling.leads[place] < tiling.tiles[place].total:
                    continue
                if isinstance(member, Fusion):
                    yield from self.loop(member, steps, buffers, exported)
                else:
                    numbers = tuple(own + x.leads[place] for own, x in zip(steps, fusion.tilings, strict=True))
                    yield from self._tile(member, numbers, steps, buffers, exported)
        yield from (Release(x.name) for x in fusion.buffers)

    def _advance(self, buffer: Buffer, places: range, steps: tuple[int, ...], turns: range) -> Iterator[Action]:
        """Keep what the last step held and this one needs, and fetch the rest."""
        stripe, step = buffer.stripes[-1], steps[-1]
        slides = stripe and step > turns.start and buffer.source != "scratch" and stripe.length < stripe.axis.size
        if slides and stripe and (kept := range(stripe.held(step).start, stripe.held(step - 1).stop)):
            part = self._part(buffer, steps, kept)
            yield Slide(_within(part, buffer, (*steps[:-1], step - 1)), _within(part, buffer, steps))
        fresh = stripe.fresh(step, turns) if stripe else range(step == turns.start)
        if fresh and buffer.source == "fetched":
            part = self._part(buffer, steps, fresh)
            yield Transfer(*next(self.uses.operands(buffer.tensor, places)), part, _within(part, buffer, steps))

    def _part(self, buffer: Buffer, steps: tuple[int, ...], own: range) -> View:
        """What a buffer holds of its tensor, with only some places along its own loop."""
        *outer, last = buffer.stripes
        chosen = [(x.axis, x.held(step)) for x, step in zip(outer, steps, strict=False) if x]
        return box(buffer.tensor, self.uses.elements[buffer.tensor], [*chosen, *([(last.axis, own)] if last else [])])

    def _tile(
        self,
        member: Member,
        numbers: tuple[int, ...],
        steps: tuple[int, ...],
        buffers: dict[str, Buffer],
        exported: frozenset[str],
    ) -> Iterator[Action]:
        if numbers[-1] not in member.work.live(numbers[:-1]):
            return
        place, leaf = member.place, self.plan.layers[member.place]
        mappings = {OWN: leaf.mapping, **dict(leaf.parts)}

        def buffered(operand: Operand) -> Operand:
            buffer = buffers.get(operand.tensor)
            return operand.through(_within(operand.view, buffer, steps)) if buffer else operand

        for piece in pieces(self.uses.layers[place], member.work, numbers, self.uses.precision(place)):
            mapping = fitted(mappings[piece.part], self.jobs.one(member, piece), self.plan.hardware)
            layer = replace(
                piece.layer, inputs=tuple(map(buffered, piece.layer.inputs)), output=buffered(piece.layer.output)
            )
            yield Run(place, layer, mapping, starts=not self.started)
            self.started = True
            if piece.layer.output.tensor in exported and piece.part in (OWN, FINISH):
                yield Transfer(place, "O", layer.output.view, piece.layer.output.view)


def _within(view: View, buffer: Buffer, steps: Sequence[int]) -> View:
    return folded(view, buffer.name, [(x, step) for x, step in zip(buffer.stripes, steps, strict=False) if x])
