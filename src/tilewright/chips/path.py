"""The best way to share every layer along one axis of chips: a shortest path over the layouts of the live tensors.

    x copied ── up by columns ── down by rows ── terms ── all-reduce ── copied          tensor parallelism
    x by rows ── up by rows ── down by rows ── by rows                                  data parallelism

Costs are whole cycles above the cheapest state's. After a block or two the states repeat, and a step is a look-up.
"""

from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

from tilewright.chips.choices import Choice, choices, localised
from tilewright.chips.collectives import collective_kernel, roofline
from tilewright.chips.layouts import COPIED, PARTIAL, Layout, collective_for
from tilewright.chips.program import Call, Kernel, Stored, lifetimes
from tilewright.hardware import Hardware
from tilewright.hardware.links import Collective
from tilewright.workload import Role

BEAM = 64  # states kept at each step, beside the one in which all is copied

State = tuple[Layout, ...]
Frontier = tuple[tuple[State, int], ...]


class Axis(NamedTuple):
    """`chips` that lie `pitch` apart. Inner axes will share each one's work among `pitch` chips.

    A stored bit counts as `thrift` cycles. With a `kind`, layers with weights take that parallelism if they can;
    plain tensor parallelism all-reduces its terms, and does not go on with a part of them.
    """

    chips: int
    pitch: int = 1
    thrift: float = 0.0
    kind: str = ""


class Step(NamedTuple):
    """A call without names. `slots` has each tensor's place among the live ones, or None if it is not yet live."""

    kernel: Kernel
    slots: tuple[int | None, ...]
    fresh: tuple[bool, ...]  # used here for the first time
    stays: tuple[bool, ...]  # live afterwards
    results: tuple[bool, ...]  # the network's, so that terms will not do


class Move(NamedTuple):
    """A choice with its collectives, each for a tensor by its number. `layouts` are what the layer then sees."""

    choice: Choice
    before: tuple[tuple[int, Kernel], ...]
    kernel: Kernel
    after: tuple[tuple[int, Kernel], ...]
    layouts: State
    cycles: int


def shared(calls: Sequence[Call], results: Collection[str], hardware: Hardware, axis: Axis) -> "Shared":
    search, steps = _Search(hardware, axis), list(_steps(calls, results))
    frontier: Frontier = (((), 0),)
    known: dict[Hashable, tuple[Frontier, list[tuple[int, Move]]]] = {}
    frontiers, trail = {frontier: frontier}, []
    for step in steps:
        if (key := (step, id(frontier))) not in known:
            found, origins = search.advance(frontier, step)
            known[key] = frontiers.setdefault(found, found), origins
        frontier, origins = known[key]
        trail.append(origins)
    moves, at = [], 0
    for origins in reversed(trail):
        at, move = origins[at]
        moves.append(move)
    return _followed(calls, moves[::-1], results, axis)


class Shared(NamedTuple):
    """One chip's calls, the names that the network's results have there, and the kinds of parallelism in use."""

    calls: list[Call]
    results: tuple[str, ...]
    kinds: tuple[str, ...]


def _steps(calls: Sequence[Call], results: Collection[str]) -> Iterator[Step]:
    lives, live = lifetimes(calls), list[str]()
    for place, (kernel, names, *_) in enumerate(calls):
        stays = tuple(lives[x][1] > place and lives[x][2].role is not Role.WEIGHT for x in names)
        slots = tuple(live.index(x) if x in live else None for x in names)
        fresh = tuple(lives[x][0] == place for x in names)
        yield Step(kernel, slots, fresh, stays, tuple(x in results for x in names))
        live = [x for x in live if x not in names] + [x for x, own in zip(names, stays, strict=True) if own]


class _Search:
    def __init__(self, hardware: Hardware, axis: Axis) -> None:
        self.hardware, self.axis = hardware, axis
        self._moves: dict[Hashable, list[Move]] = {}

    def advance(self, frontier: Frontier, step: Step) -> tuple[Frontier, list[tuple[int, Move]]]:
        """The next states from the cheapest, and for each the state and the move that lead to it."""
        best: dict[State, tuple[int, int, Move]] = {}
        for at, (state, cycles) in enumerate(frontier):
            held = tuple(None if slot is None else state[slot] for slot in step.slots)
            others = tuple(layout for slot, layout in enumerate(state) if slot not in step.slots)
            if (key := (step.kernel, step.fresh, step.results, held)) not in self._moves:
                self._moves[key] = list(self._moves_from(step, held))
            for move in self._moves[key]:
                after = others + tuple([x for x, stays in zip(move.layouts, step.stays, strict=True) if stays])
                if after not in best or cycles + move.cycles < best[after][0]:
                    best[after] = cycles + move.cycles, at, move
        ranked = sorted(best, key=lambda state: (best[state][0], state))
        kept = ranked[:BEAM] + [state for state in ranked[BEAM:] if set(state) <= {COPIED}]
        least = best[kept[0]][0]
        return tuple((state, best[state][0] - least) for state in kept), [best[state][1:] for state in kept]

    def _moves_from(self, step: Step, held: tuple[Layout | None, ...]) -> Iterator[Move]:
        found = list(choices(step.kernel, self.axis.chips, held))
        wanted = [choice for choice in found if self.axis.kind and choice.kind == self.axis.kind]
        moves = [move for choice in wanted if (move := self._move(step, held, choice))]
        yield from moves
        others = (self._move(step, held, choice) for choice in (found[:1] if moves else found))
        # The layer whole on each chip stays possible, so that there is always a path.
        yield from (move._replace(cycles=move.cycles + bool(moves) * 2**50) for move in others if move)

    def _move(self, step: Step, held: tuple[Layout | None, ...], choice: Choice) -> Move | None:
        kernel, before, after, layouts = step.kernel, [], [], []
        for at, (stored, have, need) in enumerate(zip(kernel.tensors, held, choice.needs, strict=True)):
            need = (COPIED if have in (None, PARTIAL) else have) if need is None else need
            if at in kernel.written:
                if have not in (None, need) or (need.partial and (stored.role is Role.CACHE or have)):
                    return None
                if need.partial and step.results[at]:
                    if step.stays[at]:
                        return None
                    after.append((at, self._collective(Collective.ALL_REDUCE, stored, COPIED, COPIED)))
            elif need.partial and have != need:
                return None
            elif have and (collective := collective_for(have, need)):
                scatters = collective is Collective.REDUCE_SCATTER
                if stored.role is Role.CACHE or (scatters and self.axis.kind == "tensor"):
                    return None
                before.append((at, self._collective(collective, stored, have, need)))
            elif have:
                need = have
            layouts.append(need)
        own = self._local(kernel, choice, tuple(layouts))
        if choice.exchanges:
            at = 0 if own.tensors[0].elements > own.tensors[-1].elements else len(layouts) - 1
            exchange = self._collective(Collective.ALL_TO_ALL, own.tensors[at], COPIED, COPIED)
            (after if at else before).append((at, exchange))
        lasting = (
            x.bits for x, fresh in zip(own.tensors, step.fresh, strict=True) if fresh and x.role is not Role.ACTIVATION
        )
        times = [roofline(x, self.hardware) for x in (own, *(x for _, x in (*before, *after)))]
        cycles = sum(fixed * self.axis.pitch + busy for fixed, busy in times) + self.axis.thrift * sum(lasting)
        return Move(choice, tuple(before), own, tuple(after), tuple(layouts), round(cycles))

    def _collective(self, collective: Collective, stored: Stored, have: Layout, need: Layout) -> Kernel:
        source = stored._replace(elements=have.elements(stored.elements))
        return collective_kernel(collective, self.axis.chips, self.axis.pitch, source, need.elements(stored.elements))

    def _local(self, kernel: Kernel, choice: Choice, layouts: State) -> Kernel:
        if (key := (choice, self.axis.chips, layouts)) not in kernel.known:
            layer = localised(kernel.layer, choice, self.axis.chips, layouts)
            tensors = tuple(self._part(x, layout) for x, layout in zip(kernel.tensors, layouts, strict=True))
            kernel.known[key] = Kernel(layer, tensors)
        return kernel.known[key]  # type: ignore[no-any-return]

    def _part(self, stored: Stored, layout: Layout) -> Stored:
        """A layer may use only some of its weights, as of its experts. All of them are then shared out evenly."""
        if layout.period and stored.elements % layout.period and stored.role is Role.WEIGHT:
            return stored._replace(elements=max(layout.chunk, -(-stored.elements // self.axis.chips)))
        return stored._replace(elements=layout.elements(stored.elements))


def _followed(calls: Sequence[Call], moves: Sequence[Move], results: Collection[str], axis: Axis) -> Shared:
    """A tensor gets a new name from each collective, and a constant one for each further layout that it is kept in."""
    current: dict[str, str] = {}
    versions: dict[str, dict[Layout, str]] = {}
    made: list[Call] = []

    def exchanged(name: str, kernel: Kernel) -> None:
        source = current[name]
        current[name] = f"{source}/{kernel.layer.op}"
        made.append(Call(kernel, (source, current[name])))

    for call, move in zip(calls, moves, strict=True):
        for name, stored, layout in zip(call.names, call.kernel.tensors, move.layouts, strict=True):
            if stored.role is Role.WEIGHT:
                own = versions.setdefault(name, {layout: name})
                current[name] = own.setdefault(layout, f"{name}/{axis.pitch}.{len(own)}")
            current.setdefault(name, name)
        for at, kernel in move.before:
            exchanged(call.names[at], kernel)
        names = tuple(current[name] for name in call.names)
        made.append(Call(move.kernel, names, call.layer))
        for at, kernel in move.after:
            exchanged(call.names[at], kernel)
    kinds = tuple(kind for kind in ("tensor", "expert", "data") if any(move.choice.kind == kind for move in moves))
    kinds = kinds or ("split",) * any(move.choice.loop for move in moves)
    return Shared(made, tuple(current.get(name, name) for name in results), kinds)
