"""A plan as a program: an instruction for each of its actions, and a kernel for each distinct mapping."""

import math
from collections.abc import Hashable, Iterator

from tilewright.errors import UserError
from tilewright.mapping import alike
from tilewright.plan import Plan
from tilewright.plan.actions import Action, Hold, Release, Run, Slide, Transfer, actions
from tilewright.tpu import isa
from tilewright.tpu.isa import Box, Span
from tilewright.tpu.kernel import Boundary, Kernel
from tilewright.tpu.machine import Machine
from tilewright.tpu.numbers import ceil_div
from tilewright.tpu.program import Program
from tilewright.tpu.traffic import skips_first

MAX_BLOCKS = 2**21  # in all kernels together
MAX_FOLDS = 2**24  # in a whole run, with the blocks of vector work
MAX_ELEMENTS = 2**33  # in one input or output
_ORDERS: dict[type, type[isa.Order]] = {Hold: isa.Hold, Release: isa.Release, Transfer: isa.Copy, Slide: isa.Rotate}


def compile_plan(plan: Plan, machine: Machine) -> Program:
    tasks = tuple(actions(plan))
    kernels = _kernels(tasks, machine)
    _check_size(plan, list(kernels.values()))
    main = list(_main(plan, tasks, machine))
    body: list[isa.Instruction] = []
    starts: dict[Kernel, int] = {}
    for kernel in dict.fromkeys(kernels.values()):
        starts[kernel] = len(main) + len(body)
        body += [*_Walk(kernel).under(len(kernel.mapping.temporal), kernel.whole), isa.Return()]
    linked = (isa.Call(task=x.task, at=starts[kernels[x.task]]) if isinstance(x, isa.Call) else x for x in main)
    names = tuple(leaf.layer.name for leaf in plan.layers)
    return Program((*linked, *body), tasks, {at: kernel for kernel, at in starts.items()}, names)


def _kernels(tasks: tuple[Action, ...], machine: Machine) -> dict[int, Kernel]:
    """By the number of each task that runs a layer."""
    distinct: dict[Hashable, Kernel] = {}
    kernels = {}
    for number, task in enumerate(tasks):
        if isinstance(task, Run):
            if (key := (alike(task.layer, machine.hardware), repr(task.mapping))) not in distinct:
                distinct[key] = Kernel(machine, task.layer, task.mapping)
            kernels[number] = distinct[key]
    return kernels


def _main(plan: Plan, tasks: tuple[Action, ...], machine: Machine) -> Iterator[isa.Instruction]:
    """Each layer or fused group waits for the one before it, and so does each repeat of a recurrence."""
    launches, opening = {}, 0
    for number, task in enumerate(tasks):
        if isinstance(task, Run) and task.starts:
            launches[opening] = task.place
        if not (isinstance(task, Hold) or (isinstance(task, Transfer) and task.operand != "O")):
            opening = number + 1
    place = None
    for number, task in enumerate(tasks):
        if number in launches:
            yield isa.Tag(layer=(place := launches[number]))
            yield isa.Launch(ahead=plan.overlaps and not machine.hardware.startup_cycles)
        if isinstance(task, Run | Transfer) and task.place != place:
            yield isa.Tag(layer=(place := task.place))
        if not isinstance(task, Run):
            yield _ORDERS[type(task)](task=number)
            continue
        yield isa.Call(task=number)
        yield from [isa.Sync(), isa.Call(task=number)] * (task.layer.repeats - 1)
    yield isa.Halt()


def _check_size(plan: Plan, runs: list[Kernel]) -> None:
    blocks, folds = {}, {}
    for kernel in dict.fromkeys(runs):
        sizes = kernel.sizes(kernel.block)
        counts = [ceil_div(whole.length, size) for whole, size in zip(kernel.whole, sizes, strict=True)]
        blocks[kernel] = math.prod(counts)
        if kernel.layer.is_product:
            for d, (kind, step) in enumerate(zip(kernel.kinds, kernel.sizes(0), strict=True)):
                if kind != kernel.machine.dataflow.loops[2]:
                    counts[d] = ceil_div(kernel.whole[d].length, step)
        folds[kernel] = math.prod(counts) * kernel.layer.repeats
    network = plan.network
    views = (*network.input_views.values(), *network.output_views.values())
    for count, limit, what in (
        (max([0, *(view.elements for view in views)]), MAX_ELEMENTS, "elements in one tensor"),
        (sum(blocks.values()), MAX_BLOCKS, "distinct blocks of work"),
        (sum(folds[kernel] for kernel in runs), MAX_FOLDS, "tiles through the array"),
    ):
        if count > limit:
            raise UserError(
                f"{plan.network.name} takes {count:,} {what}, and the simulator's limit is {limit:,}. "
                "Give smaller sizes, or use `map`, which prices the same plan at any size."
            )


class _Walk:
    """Down a mapping's loops. A tile is fetched where the loops under its cut begin, and sent back where they end."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._sizes = [kernel.sizes(loops) for loops in range(len(kernel.mapping.temporal))]
        self._opening: dict[int, list[tuple[Boundary, list[int]]]] = {}
        for boundary in kernel.moved:
            numbers = [number for number, tile in enumerate(kernel.tiles) if tile.boundary is boundary]
            self._opening.setdefault(max(boundary.loops, kernel.block), []).append((boundary, numbers))
        self._current = {tile.operand: number for number, tile in enumerate(kernel.tiles) if not tile.boundary}
        cells = next((x for x in kernel.inner if x.child), None)
        stream = kernel.machine.dataflow.loops[2]
        self._held = [(d, size) for d, size in enumerate(cells.tile if cells else ()) if kernel.kinds[d] == stream]

    def under(self, loops: int, box: Box) -> Iterator[isa.Instruction]:
        kernel, opened = self._kernel, []
        for boundary, numbers in self._opening.get(loops, ()):
            numbers.append(numbers.pop(0))
            opened.append((boundary.operand, numbers[-1], self._current[boundary.operand]))
            if boundary.operand != "O" or self._returns(boundary, box):
                yield isa.ReadTile(tile=numbers[-1], parent=self._current[boundary.operand], box=box)
            self._current[boundary.operand] = numbers[-1]
        if loops == kernel.block:
            yield self._work(box)
        else:
            for part in self._parts(loops - 1, box):
                yield from self.under(loops - 1, part)
        for operand, tile, parent in reversed(opened):
            self._current[operand] = parent
            if operand == "O":
                yield isa.WriteTile(tile=tile, parent=parent, box=box)

    def _parts(self, loop: int, box: Box) -> list[Box]:
        name = self._kernel.mapping.temporal[loop].name
        if name not in self._kernel.loops:
            return [box]
        d = self._kernel.loops.index(name)
        stop, size = box[d].first + box[d].length, self._sizes[loop][d]
        return [(*box[:d], Span(x, min(size, stop - x)), *box[d + 1 :]) for x in range(box[d].first, stop, size)]

    def _returns(self, boundary: Boundary, box: Box) -> bool:
        """Whether any of the box's sums have been here before."""
        if boundary.finished:
            return False
        summed = zip(box, boundary.tile, self._kernel.summed, strict=True)
        return not skips_first(self._kernel) or any(x.first or x.length > size for x, size, sums in summed if sums)

    def _work(self, box: Box) -> isa.Work:
        weights, inputs, sums = (self._current.get(operand, 0) for operand in "WIO")
        if not self._kernel.layer.is_product:
            return isa.VectorTile(weights=weights, inputs=inputs, sums=sums, box=box)
        resume = any(box[d].first % size for d, size in self._held)
        return isa.MatmulTile(weights=weights, inputs=inputs, sums=sums, box=box, resume=resume)
