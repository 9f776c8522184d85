"""Runs a compiled program. Instructions are taken in order, and each is placed in time on its own engine."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence

from tilewright.hardware import Flow
from tilewright.mapping import route
from tilewright.plan.actions import Action, Hold, Release, Run, Slide, Transfer
from tilewright.tpu import isa
from tilewright.tpu.chip import Chip
from tilewright.tpu.datapath import Datapath
from tilewright.tpu.decoder import Decoded, Operation, Ports
from tilewright.tpu.isa import Unit
from tilewright.tpu.kernel import Kernel
from tilewright.tpu.machine import Dataflow
from tilewright.tpu.matrix import Task
from tilewright.tpu.product import Product
from tilewright.tpu.program import Program
from tilewright.tpu.scoreboard import Arrival, History, Room, Slot, period_of
from tilewright.tpu.traffic import Crossing, Load
from tilewright.workload import Network, View


class Sequencer:
    """One run. Time does not depend on values, which only a `datapath` computes."""

    def __init__(self, chip: Chip, program: Program, network: Network, datapath: Datapath | None = None) -> None:
        self._chip, self._program, self._network, self._datapath = chip, program, network, datapath
        self._machine, self._timeline = chip.machine, chip.timeline
        self._rooms = {x.name: Room(x.name, 8 * chip.machine.size_bytes(x)) for x in chip.machine.hardware.memories}
        self._off_chip: dict[str, History] = defaultdict(History)
        self._buffers: dict[str, History] = {}  # one may have the name of its tensor, which it then hides
        self._slides = _first_slides(program.tasks)
        self._held: dict[str, Hold] = {}
        self._decoded: dict[int, Decoded] = {}
        self._free: dict[Hashable, int] = defaultdict(int)  # the cycle from which each engine may start its next
        self._floor = self._weights_floor = 0  # and from which any may
        self._drained = 0  # when an array that folds has emptied

    def run(self, progress: Callable[[int, int], None] | None = None) -> None:
        program, timeline, calls = self._program, self._timeline, Counter[tuple[int, int]]()
        main = program.instructions[: program.instructions.index(isa.Halt())]
        for timeline.instruction, x in enumerate(main):
            if progress and isinstance(x, isa.Tag):
                progress(timeline.instruction, len(main))
            match x, program.tasks[x.task] if isinstance(x, isa.Order) else None:
                case isa.Tag(layer=layer), _:
                    timeline.begin(layer)
                case isa.Sync() | isa.Launch(), _:
                    startup = self._machine.hardware.startup_cycles if isinstance(x, isa.Launch) else 0
                    self._floor = timeline.end = timeline.end + startup
                    self._weights_floor = self._weights_floor if x == isa.Launch(ahead=True) else self._floor
                case isa.Call(task=number, at=at), Run() as run:
                    self._call(number, run, at)
                    calls[run.place, at] += 1
                case isa.Order(task=number), Hold() | Release() | Slide() | Transfer() as task:
                    self._order(number, task)
                    if self._datapath:
                        self._datapath.order(number)
        for (place, at), times in calls.items():
            self._chip.tallies[place].add(self._decoded[at].tally, times)

    def _order(self, number: int, task: Hold | Release | Slide | Transfer) -> None:
        match task:
            case Hold():
                self._held[task.buffer], slide = task, self._slides.get(number)
                history = self._buffers[task.buffer] = History(period_of(slide, task.elements) if slide else 2**70)
                history.write(None, self._rooms[task.memory].claim(task.elements * task.bits))
            case Release():
                hold, last_use = self._held.pop(task.buffer), self._buffers.pop(task.buffer).writable(None)
                self._rooms[hold.memory].release(hold.elements * hold.bits, last_use)
            case Slide():
                self._buffers[task.source.tensor].turned += task.source.offset - task.target.offset
            case Transfer():
                self._copy(task)

    def _history(self, view: View) -> History:
        return self._buffers.get(view.tensor) or self._off_chip[view.tensor]

    def _copy(self, task: Transfer) -> None:
        down = task.operand != "O"
        hold, load = self._held[(task.target if down else task.source).tensor], Load()
        *levels, outer = route(self._network.layers[task.place], self._machine.hardware, task.operand)
        inner = next(level for level in levels if level.memory.name == hold.memory)
        crossing = Crossing(task.source.elements, 1, 1)
        load.carry(task.operand, outer, Flow.READ_DOWN if down else Flow.WRITE_FROM_BELOW, crossing, hold.bits)
        load.carry(task.operand, inner, Flow.WRITE_FROM_ABOVE if down else Flow.READ_UP, crossing, hold.bits)
        load.leave(outer, crossing.elements * hold.bits)
        self._chip.tallies[task.place].add(load.tally)
        track = Unit.WEIGHTS if outer.travels_as == "W" else Unit.LINK_IN if down else Unit.LINK_OUT
        engine = (task.operand, hold.memory, down)
        source, target = (
            (self._off_chip if outside else self._buffers)[view.tensor]
            for view, outside in ((task.source, down), (task.target, not down))
        )
        earliest = max(source.readable(task.source), target.writable(task.target))
        start, end = self._occupy(tuple(load.ports.items()), max(earliest, self._floor_of(track), self._free[engine]))
        self._finish(engine, track, start, end)
        source.read(task.source, end)
        target.write(task.target, end + outer.memory.latency_cycles * down)

    def _call(self, number: int, run: Run, at: int) -> None:
        kernel, datapath, timeline = self._program.kernels[at], self._datapath, self._timeline
        if at not in self._decoded:
            body = itertools.takewhile(lambda x: not isinstance(x, isa.Return), self._program.instructions[at:])
            self._decoded[at] = Decoded(kernel, [x for x in body if isinstance(x, isa.Move | isa.Work)])
        decoded = self._decoded[at]
        slots = self._open(run, kernel, decoded)
        product = datapath.open(number, kernel) if datapath else None
        for timeline.instruction, x, operation in zip(itertools.count(at), decoded.instructions, decoded.operations):
            if isinstance(x, isa.Move):
                move = self._read if isinstance(x, isa.ReadTile) else self._write
                move(x, operation, slots[x.tile], slots[x.parent])
                if product:
                    product.move(x)
            elif isinstance(x, isa.MatmulTile):
                self._matmul(x, operation, slots, product)
            else:
                self._vector(operation, [slots[tile] for tile in {x.weights, x.inputs}], slots[x.sums])
        self._close(run, kernel, decoded, slots)
        if datapath:
            datapath.close(number, product)

    def _open(self, run: Run, kernel: Kernel, decoded: Decoded) -> list[Slot]:
        """Parameters, and all that an opaque operator reads, are awaited with the input."""
        layer, slots = run.layer, []
        for operand, level, boundary, is_burst in kernel.tiles:
            if boundary:
                buffers = boundary.cut.buffers if is_burst else 1
                slots.append(Slot(self._rooms[level.memory.name].claim(decoded.room_bits[boundary] * buffers), buffers))
            elif operand == "O":
                slots.append(Slot(max([self._history(x).writable(x) for x in layer.writes])))
            else:
                others = (layer.reads if layer.opaque else layer.parameters) * (operand == "I")
                ready = max([self._history(x).readable(x) for x in (layer.operands[operand].view, *others)])
                slots.append(Slot(0, ready=ready))
        return slots

    def _close(self, run: Run, kernel: Kernel, decoded: Decoded, slots: list[Slot]) -> None:
        layer, ends = run.layer, {}
        for (operand, level, boundary, _), slot in zip(kernel.tiles, slots, strict=True):
            if boundary:
                self._rooms[level.memory.name].release(decoded.room_bits[boundary] * slot.buffers, slot.free)
            else:
                ends[operand] = max(slot.free, slot.made.last)
        for view in layer.reads if layer.opaque else layer.parameters:
            self._history(view).read(view, ends["O"])
        for source in layer.inputs:
            self._history(source.view).read(source.view, ends[source.name])
        for view in layer.writes:
            self._history(view).write(view, ends["O"])

    def _read(self, x: isa.Move, operation: Operation, tile: Slot, parent: Slot) -> None:
        source, latency = parent.fetched, operation.latency
        earliest = max(self._floor_of(operation.track), tile.free, source.first, parent.written.get(x.box, 0))
        first, end, tiles, cycles = self._carry(operation, earliest, parent, source)
        tile.fetched = Arrival(first + latency, end + latency, tiles, cycles + latency * tiles)
        tile.written.clear()

    def _write(self, x: isa.Move, operation: Operation, tile: Slot, parent: Slot) -> None:
        earliest = max(self._floor, tile.made.first, parent.free, parent.fetched.first)
        parent.made = self._carry(operation, earliest, tile, tile.made)
        parent.written[x.box] = parent.made.last

    def _carry(self, operation: Operation, earliest: int, source: Slot, arrival: Arrival) -> Arrival:
        """Bursts on one port take turns, packet by packet."""
        earliest, cycles = max(earliest, self._free[operation.engine]), operation.cycles
        start, end = self._occupy(operation.ports, earliest)
        late = max(end, source.end_of_use(arrival, cycles))
        self._finish(operation.engine, operation.track, start, end, late)
        source.used(arrival, late, cycles)
        return operation.arrival(earliest, late)

    def _vector(self, operation: Operation, sources: list[Slot], sums: Slot) -> None:
        cycles = operation.cycles
        earliest = max(
            self._floor, self._free[operation.engine], sums.free, *(x.fetched.first for x in (*sources, sums))
        )
        start, end = self._occupy(operation.ports, earliest)
        late = max(end, *(x.end_of_use(x.fetched, cycles) for x in (*sources, sums)))
        self._finish(operation.engine, operation.track, start, end, late)
        for source in sources:
            source.used(source.fetched, late, cycles)
        sums.made = operation.arrival(start, late)

    def _matmul(self, x: isa.MatmulTile, operation: Operation, slots: list[Slot], product: Product | None) -> None:
        """Sums reach their memory a drain after their row enters, so that is when its room has to be free."""
        machine, shape, cycles = self._machine, operation.shape, operation.cycles
        weights, inputs, sums = slots[x.weights], slots[x.inputs], slots[x.sums]
        assert shape
        drain = machine.drain(shape.widths[0])
        floor = max(self._weights_floor, 0 if x.resume else self._drained)
        ready = max(floor, self._floor, self._free[Unit.MATRIX], inputs.fetched.first)
        ready = max(ready, sums.free - drain, sums.fetched.first - drain)
        task = Task(shape, ready, max(floor, weights.fetched.first), x.resume)
        folds = product.multiply(x, task, self._chip.matrix) if product else self._chip.matrix.run(task)
        for fold in folds:
            self._timeline.note_fold(fold, weights.fetched.first)
        first, last = folds[0], folds[-1]
        # The stream has gaps wherever a burst, a port or slow MACs hold it up.
        fed = max(
            first.start + cycles,
            weights.end_of_use(weights.fetched, cycles),
            inputs.end_of_use(inputs.fetched, cycles),
            sums.end_of_use(sums.fetched, cycles) - drain,
            self._occupy(operation.ports, first.shift if machine.folds else first.start)[1],
            self._occupy(operation.sum_ports, first.start + drain)[1] - drain,
        )
        late = max(0, fed - last.fed)
        done = max(sums.made.last, max([fold.done for fold in folds]) + late)
        self._free[Unit.MATRIX], self._drained = last.fed + late if late else 0, done if machine.folds else 0
        self._timeline.end = max(self._timeline.end, done)
        for slot, dataflow in ((weights, Dataflow.WEIGHT), (inputs, Dataflow.INPUT)):
            if machine.dataflow is not dataflow:
                slot.used(slot.fetched, last.fed + late, cycles)
            elif not x.resume:
                slot.used(slot.fetched, last.shifted + late * (len(folds) > 1), cycles)
        sums.made = operation.arrival(first.start + drain, done)

    def _floor_of(self, track: str) -> int:
        return self._weights_floor if track is Unit.WEIGHTS else self._floor

    def _occupy(self, ports: Ports, earliest: int) -> tuple[int, int]:
        start = end = earliest
        for port, cycles in ports:
            begins, ends = self._chip.channels[port].reserve(earliest, cycles)
            if ends > end:
                start, end = begins, ends
        return start, end

    def _finish(self, engine: Hashable, track: str, start: int, end: int, late: int = 0) -> None:
        self._timeline.note(track, start, end)
        self._free[engine] = end = max(end, late)
        self._timeline.end = max(self._timeline.end, end)


def _first_slides(tasks: Sequence[Action]) -> dict[int, View]:
    """What each buffer keeps when it first slides, by the number of the task that holds it."""
    held: dict[str, int] = {}
    slides: dict[int, View] = {}
    for number, task in enumerate(tasks):
        if isinstance(task, Hold):
            held[task.buffer] = number
        elif isinstance(task, Slide):
            slides.setdefault(held[task.source.tensor], task.source)
    return slides
