"""A product's values, as they pass through the tiles that its instructions name."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilewright.errors import UserError
from tilewright.mapping import GROUP_IN, GROUP_OUT, placed
from tilewright.tpu import isa
from tilewright.tpu.isa import Box
from tilewright.tpu.kernel import Kernel
from tilewright.tpu.machine import KINDS
from tilewright.tpu.matrix import KINDS_OF, Fold, MatrixUnit, Operands, Task
from tilewright.tpu.numbers import Values
from tilewright.workload import Expr, Layer, Operand, View, values
from tilewright.workload.body import Argument, steps_of

_SUMS = np.iinfo(np.int32)


class _Content(NamedTuple):
    """What a tile holds: its box, with an axis for each loop. One that the operand lacks has a length of 1."""

    box: Box
    values: Values


class Product:
    """One call of a kernel on a layer. Bytes are multiplied exactly, and other numbers in the machine's format."""

    def __init__(self, kernel: Kernel, layer: Layer, read: values.Reader) -> None:
        self._kernel, self._read, self._extents = kernel, read, layer.output.extents
        self._layer = layer = placed(layer, kernel.machine.hardware, packed=kernel.packed)[0]
        self._is_flattened = (layer.loops, _kinds(layer)) != (kernel.layer.loops, _kinds(kernel.layer))
        types = [read(View(x.tensor, ())).dtype for x in layer.inputs]
        is_exact = all(x.kind in "iu" and x.itemsize == 1 for x in types)
        self._home = self._zeros(kernel.whole, np.int64 if is_exact else np.float32)
        homes = {"O": self._home}
        for factor in layer.body.arguments:
            name = _operand_of(factor)
            homes[name] = _Content(kernel.whole, self._as_mapped(self._factor(name, factor), name))
        self._tiles = {number: homes[tile.operand] for number, tile in enumerate(kernel.tiles) if not tile.boundary}

    def move(self, x: isa.Move) -> None:
        if isinstance(x, isa.WriteTile):
            self._sums(x.parent, x.box)[...] = self._tiles.pop(x.tile).values
        elif self._kernel.tiles[x.tile].operand == "O":
            self._tiles[x.tile] = _Content(x.box, self._sums(x.parent, x.box).copy())
        else:
            self._tiles[x.tile] = _Content(x.box, self._part(x.parent, x.box))

    def multiply(self, x: isa.MatmulTile, task: Task, unit: MatrixUnit) -> list[Fold]:
        sums, lengths, kinds = self._sums(x.sums, x.box), [span.length for span in x.box], self._kernel.kinds
        number = self._kernel.machine.number
        rounded = number.dtype if sums.dtype.kind == "f" and not number.integer else np.float32
        inputs, weights = (
            _matrices(self._part(tile, x.box), name, kinds, lengths)
            .astype(rounded, copy=False)
            .astype(np.float32, copy=False)
            for tile, name in ((x.inputs, "I"), (x.weights, "W"))
        )
        totals = _matrices(sums, "O", kinds, lengths).copy()
        folds = unit.run(task._replace(operands=Operands(inputs, weights, totals)))
        ordered = sums.transpose(_order("O", kinds))
        ordered[...] = totals.reshape(ordered.shape)
        return folds

    def results(self) -> Values:
        """The sums in the shape of the output. Where windows overlap, they meet here."""
        layer, output, sums = self._layer, self._layer.output, self._home.values
        shape = [size if loop in output.loops else 1 for loop, size in layer.loops]
        if self._is_flattened:
            order = _order("O", _kinds(layer))
            sums = sums.reshape([shape[d] for d in order]).transpose(np.argsort(order))
        results = np.zeros(math.prod(output.extents) + 1, sums.dtype)
        if layer.windows("O"):
            places = _by_loop(layer, output, np.arange(1, len(results)).reshape(output.extents))
            np.add.at(results, places, sums.reshape(shape))
        else:
            _by_loop(layer, output, results[1:].reshape(output.extents))[...] = sums.reshape(shape)
        if sums.dtype.kind == "i" and not _SUMS.min <= results[1:].min() <= results[1:].max() <= _SUMS.max:
            raise UserError(
                f"Layer {layer.name}: a sum reaches {np.abs(results).max():,}, and the accumulators have 32 bits. "
                "Split the reduction, or give smaller values."
            )
        return results[1:].reshape(self._extents)

    def _factor(self, name: str, factor: Argument) -> Values:
        """What the array multiplies: an operand less its zero point, with zeros for padding and between groups."""
        layer, operand = self._layer, self._layer.operands[name]
        found = self._read(operand.view)
        if layer.windows(name):
            found = values.evaluate(factor, {name: found}, lambda x: self._read(x).flat[:1])
        found = _by_loop(layer, operand, found)
        if isinstance(factor, Expr) and not layer.windows(name):
            own = tuple(slice(None if loop in operand.loops else 1) for loop in layer.sizes)

            def parameter(view: View) -> Values:
                whole = np.broadcast_to(self._read(view), self._extents)
                return _by_loop(layer, layer.output, whole.reshape(layer.output.extents))[own]

            found = values.evaluate(factor, {name: found}, parameter)
        if name == "W" and self._kernel.packed > 1:
            places = dict(zip(layer.sizes, np.indices(tuple(layer.sizes.values()), sparse=True), strict=True))
            found = np.where(places[GROUP_IN] == places[GROUP_OUT], found, np.zeros((), found.dtype))
        return found

    def _as_mapped(self, found: Values, name: str) -> Values:
        """With the axes of the kernel's loops, which for an array that folds are those of a matrix product."""
        layer, kernel = self._layer, self._kernel
        if self._is_flattened:
            found = _matrices(found, name, _kinds(layer), list(layer.sizes.values()))
            found = np.expand_dims(found, next(d for d, kind in enumerate("GMCK") if kind not in KINDS_OF[name]))
        return found.squeeze(tuple(d for d, size in enumerate(kernel.layer.sizes.values()) if size == 1))

    def _zeros(self, box: Box, dtype: type) -> _Content:
        used = self._kernel.layer.output.loops
        shape = [span.length if loop in used else 1 for loop, span in zip(self._kernel.loops, box, strict=True)]
        return _Content(box, np.zeros(shape, dtype))

    def _sums(self, tile: int, box: Box) -> Values:
        """A tile that nothing was fetched into starts from zero, as large as its cut says."""
        if tile not in self._tiles:
            kernel, boundary = self._kernel, self._kernel.tiles[tile].boundary
            assert boundary
            sizes = zip(box, kernel.sizes(max(boundary.loops, kernel.block)), kernel.whole, strict=True)
            covered = tuple(isa.Span(x.first, min(size, whole.length - x.first)) for x, size, whole in sizes)
            self._tiles[tile] = self._zeros(covered, self._home.values.dtype.type)
        return self._part(tile, box)

    def _part(self, tile: int, box: Box) -> Values:
        held, content = self._tiles[tile]
        corner = (
            slice(x.first - within.first, x.first - within.first + x.length) if length > 1 else slice(1)
            for x, within, length in zip(box, held, content.shape, strict=True)
        )
        return content[tuple(corner) or ...]


def _operand_of(factor: Argument) -> str:
    return next(x for step in steps_of([Expr("copy", (factor,))]) for x in step.arguments if isinstance(x, str))


def _kinds(layer: Layer) -> list[str]:
    return [KINDS[layer.kind(loop)] for loop in layer.sizes]


def _order(operand: str, kinds: Sequence[str]) -> list[int]:
    """The axes in the order of an operand's matrices, and then those of the kind that it lacks."""
    return sorted(range(len(kinds)), key=lambda d: (KINDS_OF[operand] + kinds[d]).index(kinds[d]))


def _matrices(found: Values, operand: str, kinds: Sequence[str], lengths: Sequence[int]) -> Values:
    shape = [length if kind in KINDS_OF[operand] else 1 for kind, length in zip(kinds, lengths, strict=True)]
    sides = [math.prod(x for x, kind in zip(shape, kinds, strict=True) if kind == side) for side in KINDS_OF[operand]]
    return np.broadcast_to(found, shape).transpose(_order(operand, kinds)).reshape(sides)


def _by_loop(layer: Layer, operand: Operand, found: Values) -> Values:
    """An operand with an axis for each loop, in the same memory unless it needs zeros for padding."""
    reach = [x.offset + sum(step * (layer.sizes[loop] - 1) for loop, step in x.terms) for x in operand.indices]
    padding = [(max(0, -x.offset), max(0, last + 1 - x.extent)) for x, last in zip(operand.indices, reach, strict=True)]
    found = np.pad(found, padding) if np.any(padding) else found
    found = found[tuple(slice(max(0, x.offset), None) for x in operand.indices) or ...]
    steps = {x: n * step for index, step in zip(operand.indices, found.strides, strict=True) for x, n in index.terms}
    shape = [size if loop in steps else 1 for loop, size in layer.loops]
    return np.lib.stride_tricks.as_strided(found, shape, [steps.get(loop, 0) for loop in layer.sizes])
