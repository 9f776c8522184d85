"""Timeloop's directives for one layer: as a whole mapping, or as limits on the search."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from tilewright.cost import estimate
from tilewright.cost.capacity import overflows
from tilewright.errors import UserError, listing, note
from tilewright.formats.timeloop.architecture import Stage
from tilewright.formats.timeloop.directives import Directives, Factor, Loops
from tilewright.hardware import Hardware, Unroll
from tilewright.mapping import Constraints, Cut, Loop, Mapping, Ordered, check_structure
from tilewright.workload import Layer, Relevance

# Timeloop's usual names for the loops of our convolutions and matrix products.
_CONVOLUTION = {"N": "B", "G": "G", "M": "K", "K": "K", "C": "C", "P": "OX", "Q": "OY", "R": "FX", "S": "FY"}
_CONVOLUTION_AS_PRODUCT = {"M": "OX", "N": "K", "K": "C"}
_PRODUCT = {"M": "M", "N": "K", "K": "C"}
_PRODUCT_AS_CONVOLUTION = {"G": "B", "M": "K", "K": "K", "C": "C", "P": "M"}
_OUR_LOOPS = {"B", "G", "K", "C", "M", "OZ", "OY", "OX", "FZ", "FY", "FX"}


@dataclass(frozen=True)
class Directed:
    """A layer under the directives. `operand` gives W, I or O for the name of a data space."""

    layer: Layer
    hardware: Hardware
    stages: Sequence[Stage]
    directives: Directives
    operand: Callable[[str], str]

    @cached_property
    def names(self) -> dict[str, str]:
        """The layer's loop for each of the directives' that it has."""
        named, sizes = self.directives.loops, self.layer.sizes
        if named <= sizes.keys() or not sizes.keys() <= _OUR_LOOPS:
            return {name: name for name in sizes}
        by_product = named <= _PRODUCT.keys()
        if "M" in sizes:
            names = _PRODUCT if by_product else _PRODUCT_AS_CONVOLUTION
        else:
            names = _CONVOLUTION_AS_PRODUCT if by_product else _CONVOLUTION
        names = {name: loop for name, loop in names.items() if loop in sizes}
        renamed = [f"{name} for {loop}" for name, loop in names.items() if name != loop and name in named]
        note(
            f"In {'matrix products' if 'M' in sizes else 'convolutions'}, Timeloop's loops stand: {', '.join(renamed)}."
        )
        return names

    def mapping(self) -> Mapping:
        """Timeloop hides every transfer behind the work. Here that takes a second buffer, given wherever it fits."""
        mapping = self._written(lifts=True)
        if not self._fits(mapping):
            mapping = self._written(lifts=False)
        for operand, cuts in mapping.cuts.items():
            for memory in (name for name in list(cuts)[:-1] if self.hardware.memory(name).buffers is None):
                own = mapping.cuts[operand] | {memory: cuts[memory]._replace(buffers=2)}
                if self._fits(doubled := replace(mapping, cuts=mapping.cuts | {operand: own})):
                    mapping = doubled
        return mapping

    def _fits(self, mapping: Mapping) -> bool:
        check_structure(self.layer, self.hardware, mapping)
        return not any(overflows(self.hardware, mapping, estimate(self.layer, self.hardware, mapping).levels))

    def _written(self, lifts: bool) -> Mapping:
        """As in Timeloop's model, a factor that is not given is 1, and a memory keeps what does not bypass it."""
        temporal: list[Loop] = []
        spatial: dict[str, tuple[Loop, ...]] = {}
        under: dict[str, int] = {}
        for place, stage in reversed(list(enumerate(self.stages))):
            if loops := self.directives.spatial.get(place):
                spatial |= self._unrolled(stage, loops)
            if loops := self.directives.temporal.get(place):
                temporal += self._sized(loops)
            if stage.kind == "memory":
                under[stage.name] = len(temporal)
        mapping = Mapping(
            spatial, tuple(temporal), {x: self._cuts(x, under, temporal, lifts) for x in self.layer.operands}
        )
        for name, size in self.layer.loops:
            if (covered := mapping.unrolled(name) * mapping.steps(name)) < size:
                raise UserError(f"the factors of {name} make {covered}, and {self.layer.name} has {size}. Correct one.")
        return mapping

    def _sized(self, loops: Loops) -> list[Loop]:
        sized = []
        for name in dict.fromkeys((*loops.permutation, *self.names, *loops.factors)):
            size, exact = loops.factors.get(name, Factor(1, True))
            if name not in self.names and size > 1:
                raise UserError(f"{self.layer.name} has no loop {name}. Its loops are {', '.join(self.names)}.")
            if exact and name in self.names and (size := size or self.layer.sizes[self.names[name]]) > 1:
                sized.append(Loop(self.names[name], size))
        return sized

    def _unrolled(self, stage: Stage, loops: Loops) -> dict[str, tuple[Loop, ...]]:
        """Without a split, X is filled first."""
        room, unrolled = dict(stage.axes), dict[str, tuple[Loop, ...]]()
        for loop in self._sized(loops):
            axes = self._axes(stage, loops, loop.name, padded=True)
            if not (axis := next((axis for axis in axes if room[axis] >= loop.size), None)):
                sizes = " × ".join(str(size) for _, size in stage.axes) or "1"
                raise UserError(
                    f"{loop.name}={loop.size} has no room in the mesh of {sizes} at {stage.name}. Unroll less."
                )
            room[axis] //= loop.size
            unrolled[axis] = (*unrolled.get(axis, ()), loop)
        return unrolled

    def _axes(self, stage: Stage, loops: Loops, loop: str, padded: bool = False) -> list[str]:
        """Where a loop may lie in a mesh. Those that the permutation leaves out follow it, in any order."""
        axes = [axis for axis, _ in stage.axes]
        order = [self.names.get(name) for name in dict.fromkeys((*loops.permutation, *(self.names if padded else ())))]
        if loops.split is None or len(axes) != 2:
            return axes
        if loop in order:
            return [axes[order.index(loop) >= loops.split]]
        return axes[1:] if loops.split <= len(order) else axes[: 1 + (loops.split < len(self.layer.sizes))]

    def _cuts(self, operand: str, under: dict[str, int], temporal: list[Loop], lifts: bool) -> dict[str, Cut]:
        """Timeloop fetches only the new part of a tile, in every memory. Ours slides if the next holds the whole run.

        With `lifts`, memories that would slide along the same loop hold that run, and so fetch just as much.
        """
        *inner, home = self.hardware.levels(operand)
        kept = [memory for memory in inner if self._keeps(memory.name, operand)]
        cuts, least = {}, 0
        for memory, parent in pairwise([*kept, home]):
            loops = under[memory.name]
            ahead = [self.layer.relevance(operand, loop.name) for loop in temporal[loops : loops + 1]]
            overlaps = operand != "O" and ahead == [Relevance.PARTLY] and loops >= least
            slides = overlaps and memory.window != "none" and (lifts or loops < under[parent.name])
            if overlaps and not slides:
                note(f"Timeloop may keep the overlap of windows in {memory.name}. Here it is fetched again.")
            cuts[memory.name] = Cut(max(loops, least), memory.buffers or 1, slides)
            least = max(loops + slides, least)
        return cuts | {home.name: Cut(len(temporal))}

    def _keeps(self, memory: str, operand: str) -> bool:
        place = next(n for n, stage in enumerate(self.stages) if stage.kind == "memory" and stage.name == memory)
        keeps = self.directives.keeps.get(place, {})
        named = (kept for name, kept in keeps.items() if name != "*" and self.operand(name) == operand)
        return next(named, keeps.get("*", True))

    def constraints(self, source: object) -> Constraints:
        spatial = [
            rule for place, loops in self.directives.spatial.items() for rule in self._limits(self.stages[place], loops)
        ]
        order: list[Ordered] = []
        places = [place for place, stage in enumerate(self.stages) if stage.kind == "memory"]
        while places and (pinned := self._pinned(self.directives.temporal.get(places[-1], Loops()))) is not None:
            order += pinned
            places.pop()
        if loose := [self.stages[place].name for place in places if self._binds(self.directives.temporal.get(place))]:
            note(
                f"{source}: at {listing(loose)}, factors only limit the tiles and the order of loops is left to the "
                "search. It may find a better mapping than Timeloop's constraints allow."
            )
        return Constraints(tuple(spatial), tuple(order), lenient=True, tiles=tuple(self._tiles()))

    def _tiles(self) -> Iterator[tuple[str, tuple[Loop, ...]]]:
        """A loop that is limited in a memory and in all under it spans at most the product of those limits there."""
        most = dict.fromkeys(self.layer.sizes, 1)
        limited = {memory.name for memory in self.hardware.memories if memory.size_bits}
        for place, stage in reversed(list(enumerate(self.stages))):
            if stage.kind == "memory" and not stage.is_empty:
                factors = self._factors(self.directives.temporal.get(place, Loops()))
                most = {name: steps * factor.size for name, steps in most.items() if (factor := factors.get(name))}
                if most and stage.name in limited:
                    yield stage.name, tuple(map(Loop._make, most.items()))

    @cached_property
    def _short(self) -> set[str]:
        """The loops with fewer steps than their exact factors make. Meant for other layers, those only limit."""
        steps = dict.fromkeys(self.layer.sizes, 1)
        for loops in (*self.directives.temporal.values(), *self.directives.spatial.values()):
            for name, (size, exact) in loops.factors.items():
                if exact and (loop := self.names.get(name)):
                    steps[loop] *= size or self.layer.sizes[loop]
        return {loop for loop, size in self.layer.loops if steps[loop] > size}

    def _factors(self, loops: Loops) -> dict[str, Factor | None]:
        """For each of the layer's loops that runs more than once. A factor beyond its size is all of it."""
        operands = self.layer.operands
        fixed, moved = ([operands[self.operand(name)].loops for name in x] for x in (loops.fixed, loops.moved))
        given = {self.names[name]: factor for name, factor in loops.factors.items() if name in self.names}
        factors = {}
        for name, size in self.layer.loops:
            factor = given.get(name, Factor(loops.rest, loops.rest == 1) if loops.rest else None)
            if any(name in x for x in fixed) or (moved and not any(name in x for x in moved)):
                factor = Factor(1, True)
            if size > 1:
                factor = factor and factor._replace(size=min(factor.size or size, size))
                factors[name] = factor and Factor(
                    factor.size, (factor.exact and name not in self._short) or factor.size == 1
                )
        return factors

    def _limits(self, stage: Stage, loops: Loops) -> Iterator[tuple[str, tuple[Unroll, ...]]]:
        room = {axis: size for axis, size in stage.axes if size > 1}
        rules: dict[str, list[Unroll]] = {axis: [] for axis in room}
        for name, factor in self._factors(loops).items():
            axes = [axis for axis in self._axes(stage, loops, name) if axis in room]
            if factor and factor.exact and factor.size > 1:
                if not (axis := next((axis for axis in axes if room[axis] >= factor.size), None)):
                    raise UserError(f"{name}={factor.size} has no room in the mesh at {stage.name}. Unroll less.")
                rules[axis].append(Unroll(name, factor.size, exact=True))
                room[axis] //= factor.size
            elif not factor or factor.size > 1:
                for axis in axes:
                    rules[axis].append(Unroll(name, factor.size if factor else dict(stage.axes)[axis]))
        return ((axis, tuple(own)) for axis, own in rules.items())

    def _pinned(self, loops: Loops) -> list[Ordered] | None:
        """A level's loops, if the directives leave no choice."""
        factors = self._factors(loops)
        sizes = {name: factor.size for name, factor in factors.items() if factor and factor.exact}
        running = [name for name, size in sizes.items() if size > 1]
        listed = [loop for name in loops.permutation if (loop := self.names.get(name)) in running]
        if len(sizes) < len(factors) or len(running) > len(listed) + 1:
            return None
        return [Ordered(name, sizes[name]) for name in dict.fromkeys((*listed, *running))]

    def _binds(self, loops: Loops | None) -> bool:
        factors = self._factors(loops) if loops else {}
        ordered = loops is not None and any(self.names.get(name) in factors for name in loops.permutation)
        return ordered or any(factors.values())

    def is_whole(self) -> bool:
        """Whether the exact factors leave nothing to choose."""
        every = (*self.directives.temporal.values(), *self.directives.spatial.values())
        sized = [loop for loops in every for loop in self._sized(loops)]
        return all(math.prod(x.size for x in sized if x.name == name) >= size for name, size in self.layer.loops)
