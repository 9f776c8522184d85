"""A model as a program: tensors are placed, products are mapped, and each step is written out in turn."""

from dataclasses import dataclass
from functools import partial
from itertools import groupby

from tilewright.tpu import isa
from tilewright.tpu.emitter import Emitter
from tilewright.tpu.graph import ChipStep, Encodings, HostStep, Matrix, Model, Product, Step, Storage, View, run_on_host
from tilewright.tpu.machine import Machine
from tilewright.tpu.numbers import Values
from tilewright.tpu.operands import Mover
from tilewright.tpu.placement import Placement, Ring, place
from tilewright.tpu.products import ProductWriter, WeightImage
from tilewright.tpu.program import Program, Routine
from tilewright.tpu.quantize import array_type
from tilewright.tpu.tiling import Problem, Solve, Tiling, tile_all
from tilewright.tpu.vectors import write_vector


@dataclass(frozen=True)
class Compiled:
    """`layers` has the steps under each of the program's tags."""

    program: Program
    placement: Placement
    layers: tuple[tuple[Step, ...], ...]
    tilings: dict[Step, Tiling]


class Compiler:
    """Making one places and maps the model, and refuses what cannot fit, before any value has been computed."""

    def __init__(self, model: Model, machine: Machine, solve: Solve) -> None:
        self._model, self._machine = model, machine
        products = [step for step in model.steps if isinstance(step, Product)]
        self._image = WeightImage(machine, products, model.name)
        self._placement = place(model, machine, lambda storage: storage.size * self._itemsize(storage))
        problems = {step: self._problem(step) for step in products}
        tilings = tile_all(machine, {problem: step.name for step, problem in reversed(problems.items())}, solve)
        self._tilings: dict[Step, Tiling] = {step: tilings[problem] for step, problem in problems.items()}

    def compile(self, encodings: Encodings) -> Compiled:
        emitter = Emitter(self._machine.number)
        mover = Mover(emitter, self._placement, encodings)
        accumulators = Ring(range(self._accumulator_words()))
        layers = _layers(self._model.steps)
        for number, steps in enumerate(layers):
            emitter.emit(isa.Tag(layer=number))
            for step in steps:
                if isinstance(step, HostStep):
                    emitter.call(self._routine(step, encodings))
                else:
                    self._write(mover, step, accumulators)
        emitter.emit(isa.Halt())
        program = Program(
            tuple(emitter.instructions),
            self._placement.host_bytes,
            tuple(self._image.segments),
            self._image.spare.room,
            tuple(emitter.routines),
            tuple(main_step(steps).name for steps in layers),
        )
        return Compiled(program, self._placement, layers, self._tilings)

    def _itemsize(self, storage: Storage) -> int:
        return (self._machine.number.dtype if storage.dtype is None else storage.dtype).itemsize

    def _problem(self, step: Product) -> Problem:
        site, source, output = self._placement.sites[step], step.source.view.storage, step.output.storage
        if isinstance(step.weights, Matrix):
            weight_size = self._itemsize(step.weights.view.storage)
        else:
            weight_size = array_type(step, self._machine.number).bytes
        groups, rows, depth, filters = (step.sizes[loop] for loop in "GMCK")
        itemsizes = weight_size, self._itemsize(source), self._itemsize(output)
        input_resident, output_resident = source in site.resident, output in site.resident
        room = 0 if input_resident and output_resident else len(site.room)
        return Problem(groups, rows, depth, filters, itemsizes, input_resident, output_resident, room)

    def _accumulator_words(self) -> int:
        """Where sums build up in place, two of the largest tiles are all that is ever in use."""
        if self._machine.accumulators:
            return self._machine.accumulator_words
        tiles = (tiling.tiles[tiling.levels[3]] for tiling in self._tilings.values())
        return min(self._machine.accumulator_words, 2 * max((tile["M"] * tile["K"] for tile in tiles), default=0))

    def _write(self, mover: Mover, step: ChipStep, accumulators: Ring) -> None:
        machine, site = self._machine, self._placement.sites[step]
        for storage in site.fetched:
            mover.fetch_whole(storage, site.resident[storage])
        if machine.is_unified:
            room = site.room
            input_bytes = self._tilings[step].input_bytes if step in self._tilings else len(room) // 2
        else:
            room, input_bytes = range(machine.buffer_bytes), machine.input_bytes
        inputs, outputs = room[:input_bytes], Ring(room[input_bytes:])
        if isinstance(step, Product):
            ProductWriter(machine, mover, self._image, step, self._tilings[step]).write(inputs, outputs, accumulators)
        else:
            write_vector(mover, step, inputs, outputs)

    def _routine(self, step: HostStep, encodings: Encodings) -> Routine:
        def stretch(view: View) -> range:
            start = self._placement.host[view.storage]
            return range(start, start + view.storage.size * self._itemsize(view.storage))

        def run(memory: Values) -> None:
            run_on_host(step, encodings, partial(elements_in, memory, self._placement.host, encodings))

        name = f"{step.op or 'convert for'} {step.name}"
        return Routine(name, run, tuple(map(stretch, step.reads)), tuple(map(stretch, step.writes)))


def elements_in(memory: Values, addresses: dict[Storage, int], encodings: Encodings, storage: Storage) -> Values:
    """A storage's elements within a memory's bytes."""
    dtype = encodings(View(storage, (), ())).dtype
    return memory[addresses[storage] : addresses[storage] + storage.size * dtype.itemsize].view(dtype)


def main_step(steps: tuple[Step, ...]) -> Step:
    """The last step of a layer that is more than a change of format."""
    return next((step for step in reversed(steps) if step.op), steps[-1])


def _layers(steps: list[Step]) -> tuple[tuple[Step, ...], ...]:
    """Runs of steps with one name and one place. A change of format counts towards the step that follows it."""
    keys: dict[Step, tuple[str, bool]] = {}
    named = main_step(tuple(steps))
    for step in reversed(steps):
        named = step if step.op else named
        keys[step] = named.name, isinstance(named, HostStep)
    return tuple(tuple(run) for _, run in groupby(steps, keys.__getitem__))
