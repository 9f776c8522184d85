"""The instructions of a matrix product, in the order that its mapping gives."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.errors import DoesNotFit
from tilewright.tpu import isa
from tilewright.tpu.graph import Matrix, Product, Weights
from tilewright.tpu.isa import NOWHERE, Role
from tilewright.tpu.machine import Machine
from tilewright.tpu.numbers import Encoding, Type, Values
from tilewright.tpu.operands import Located, Mover, Slots
from tilewright.tpu.patterns import Box
from tilewright.tpu.placement import Ring, aligned
from tilewright.tpu.program import Segment
from tilewright.tpu.quantize import array_type, stored_weights
from tilewright.tpu.tiling import Ranges, Step, Tiling, sum_words
from tilewright.units import format_size

_PARAMETER_BYTES = 8  # a float32 scale and bias


class _Stored(NamedTuple):
    """Weights in the weight memory, as a matrix of groups × depth rows."""

    address: int
    encoding: Encoding
    scales: Values
    zeros: int = NOWHERE


class WeightImage:
    """The weight memory: first a part that activations used as weights pass through, then the constants."""

    def __init__(self, machine: Machine, products: list[Product], name: str) -> None:
        self._number = machine.number
        self.segments: list[Segment] = []
        self._stored: dict[Weights, _Stored] = {}
        self._tables: dict[bytes, int] = {}
        passing = [_elements(x) * machine.number.bytes for x in products if isinstance(x.weights, Matrix)]
        # Two at a time let one load while the other is in use.
        self.spare = Ring(range(aligned(sum(sorted(passing)[-2:]))))
        self._end = self.spare.room.stop
        self._machine, self._name = machine, name
        constants = {x.weights: x for x in products if isinstance(x.weights, Weights)}.values()
        self._check(self._end + sum(_elements(x) * array_type(x, machine.number).bytes for x in constants))

    def constant(self, step: Product) -> _Stored:
        assert isinstance(step.weights, Weights)
        if step.weights not in self._stored:
            weights = stored_weights(step.weights, array_type(step, self._number))
            varying = np.ndim(weights.zeros) > 0
            encoding = Encoding(weights.dtype, zero=0 if varying else int(weights.zeros))
            zeros = self._add(np.asarray(weights.zeros, weights.dtype)) if varying else NOWHERE
            self._stored[step.weights] = _Stored(self._add(weights.values), encoding, np.ravel(weights.scales), zeros)
        return self._stored[step.weights]

    def table(self, values: Values) -> int:
        if (key := values.tobytes()) not in self._tables:
            self._tables[key] = self._add(values)
        return self._tables[key]

    def _add(self, values: Values) -> int:
        self.segments.append(Segment(self._end, values))
        self._check(self._end + values.nbytes)
        self._end += aligned(values.nbytes)
        return self.segments[-1].address

    def _check(self, needed: int) -> None:
        memory = self._machine.weight_memory
        if needed > (size := self._machine.size_bytes(memory)):
            raise DoesNotFit(
                f"{self._name} needs at least {format_size(8 * needed)} for its weights, and {memory.name} holds "
                f"{format_size(8 * size)}. Enlarge {memory.name}, or simulate a smaller model."
            )


def _elements(step: Product) -> int:
    return step.sizes["G"] * step.sizes["C"] * step.sizes["K"]


class ProductWriter:
    """Each block is one matmul, after whatever it needs and does not yet have, and before what it has finished."""

    def __init__(self, machine: Machine, mover: Mover, image: WeightImage, step: Product, tiling: Tiling) -> None:
        self._machine, self._mover, self._step, self._tiling = machine, mover, step, tiling
        self._emitter, self._sizes = mover.emitter, step.sizes
        self._weights = self._loaded(step.weights, image) if isinstance(step.weights, Matrix) else image.constant(step)
        scales = np.asarray(mover.encodings(step.source.view).scale * self._weights.scales * step.gains, np.float32)
        self._scale, self._parameters = 1.0, NOWHERE
        if scales.size == 1 and not np.any(step.biases):
            self._scale = scales.item()
        else:
            table = np.empty((step.output.shape[1], 2), np.float32)
            table[:, 0], table[:, 1] = scales, step.biases
            self._parameters = image.table(table)

    def write(self, input_room: range, outputs: Ring, accumulators: Ring) -> None:
        inputs, sums = Slots(Ring(input_room)), Slots(accumulators)
        stationary = self._machine.dataflow.loops[:2]
        for group in range(self._sizes["G"]):
            for before, step, after in _with_neighbours(self._tiling.steps()):
                block, weights = step.block, step.weights
                if not _same(before and before.weights, weights, "CK"):
                    self._read_weights(group, weights)
                source = self._inputs(group, step, inputs)
                target, box = self._sums(group, step, sums)
                self._mover.configure(Role.INPUT, self._step.source, source.pattern)
                self._emitter.emit(
                    isa.Matmul(
                        **source.fields(),
                        filters=len(block["K"]),
                        weight_row=block["C"].start - weights["C"].start,
                        weight_column=block["K"].start - weights["K"].start,
                        target=target.address + box.row * target.box.columns + box.column,
                        target_pitch=target.box.columns if box.columns < target.box.columns else 0,
                        accumulate=block["C"].start > 0,
                        keep=_same(after and after.weights, weights, "CK"),
                        resume=_same(before and before.block, block, stationary) and self._is_one_tile(block),
                        split=self._tiling.split,
                    )
                )
                is_last = (box.row + box.rows, box.column + box.columns) == (target.box.rows, target.box.columns)
                if is_last and block["C"].stop == self._sizes["C"]:
                    self._activate(target, outputs)

    def _loaded(self, matrix: Matrix, image: WeightImage) -> _Stored:
        """The buffer has no path to the weight memory, so an activation that serves as weights goes by the host."""
        mover, whole = self._mover, matrix.pattern.whole
        address = image.spare.take(whole.size * mover.itemsize(matrix.view))
        mover.configure(Role.HOST, matrix, matrix.pattern)
        source = Located(mover.on_host(matrix.view), matrix.pattern, whole)
        self._emitter.emit(isa.LoadWeights(**source.fields(), target=address))
        encoding = mover.encodings(matrix.view)
        return _Stored(address, encoding, np.array([encoding.scale]))

    def _read_weights(self, group: int, tile: Ranges) -> None:
        stored, filters = self._weights, self._sizes["K"]
        size, first = Type(stored.encoding.dtype.name).bytes, tile["K"].start
        if isinstance(self._step.weights, Matrix):
            self._mover.configure(Role.WEIGHTS, self._step.weights, None)
        else:
            self._emitter.configure(Role.WEIGHTS, stored.encoding)
        self._emitter.emit(
            isa.ReadWeights(
                source=stored.address + ((group * self._sizes["C"] + tile["C"].start) * filters + first) * size,
                rows=len(tile["C"]),
                columns=len(tile["K"]),
                pitch=filters if len(tile["K"]) < filters else 0,
                zeros=NOWHERE if stored.zeros == NOWHERE else stored.zeros + (group * filters + first) * size,
            )
        )

    def _inputs(self, group: int, step: Step, slots: Slots) -> Located:
        source, first_row = self._step.source, group * self._sizes["M"]
        box, tile = (_box(ranges["M"], ranges["C"], first_row, 0) for ranges in (step.block, step.inputs))
        if (address := self._mover.resident(self._step, source.view)) is not None:
            return Located(address, source.pattern, box)
        size, part = self._mover.itemsize(source.view), tile if self._tiling.whole else box
        slots.hold(tile, tile.size * size)
        return slots.part(part, part.size * size, lambda address: self._mover.fetch(source, part, address)).inner(box)

    def _sums(self, group: int, step: Step, slots: Slots) -> tuple[Located, Box]:
        """The sums that leave the accumulators together, and the block's box among them."""
        box, tile = (_box(ranges["M"], ranges["K"], 0, group * self._sizes["K"]) for ranges in (step.block, step.sums))
        part = tile if self._tiling.whole else box
        slots.hold(tile, sum_words(self._machine, tile.rows, tile.columns))
        sums = slots.part(part, part.size, lambda address: Located(address, None, part))
        return sums, box._replace(row=box.row - part.row, column=box.column - part.column)

    def _activate(self, sums: Located, outputs: Ring) -> None:
        table = NOWHERE if self._parameters == NOWHERE else self._parameters + sums.box.column * _PARAMETER_BYTES
        self._mover.finish(
            self._step, sums.box, outputs, isa.Activate, **sums.fields(), scale=self._scale, parameters=table
        )

    def _is_one_tile(self, block: Ranges) -> bool:
        return all(len(block[loop]) <= self._tiling.tiles[0][loop] for loop in self._machine.dataflow.loops[:2])


def _box(rows: range, columns: range, first_row: int, first_column: int) -> Box:
    return Box(first_row + rows.start, len(rows), first_column + columns.start, len(columns))


def _same(other: Ranges | None, ranges: Ranges, loops: Sequence[str]) -> bool:
    return other is not None and all(other[loop] == ranges[loop] for loop in loops)


def _with_neighbours(steps: Iterator[Step]) -> Iterator[tuple[Step | None, Step, Step | None]]:
    before, step = None, next(steps, None)
    while step:
        after = next(steps, None)
        yield before, step, after
        before, step = step, after
