"""Products with the layers that follow them, as one kernel: a gated pair, or a residual and a normalisation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from tilewright.gpu.device import Gpu, Intrinsic, NumberType
from tilewright.gpu.fused.group import (
    Block,
    Group,
    NoGroupError,
    Parameters,
    Passed,
    at_row,
    composed,
    reshaped,
    row_value,
    whole_rows,
)
from tilewright.gpu.tiling import Config
from tilewright.workload import Expr, Layer, LoopKind, Network, Operand, View
from tilewright.workload.body import Argument
from tilewright.workload.fusion import Uses
from tilewright.workload.values import Reader, Values
from tilewright.workload.view import merged

MAX_ROW = 2**15  # a block holds a whole row in its registers to normalise it
ROW = "row"


@dataclass(frozen=True)
class Chain(Group):
    """`x` is a matrix of rows × depth, and each of `weights` one of depth × columns. `value` is made of their sums.

    With a `norm`, a function of the values' ROW, a block makes whole rows, stores them as `summed` and reads them back.
    """

    template = "chain.py"

    x: View
    weights: tuple[View, ...]
    value: Expr
    norm: Expr | None
    returns_summed: bool  # other layers read it

    @property
    def sums(self) -> list[str]:
        return [sums_name(number) for number in range(len(self.weights))]

    @property
    def sizes(self) -> tuple[int, int, int]:
        """Rows, columns and depth."""
        return self.x.shape[0], self.weights[0].shape[1], self.x.shape[1]

    @property
    def summary(self) -> str:
        kind = "A gated pair of products" if len(self.weights) > 1 else "A product"
        return f"{kind} of {' × '.join(map(str, self.sizes))}" + f" with its {self.layers[-1].op}" * bool(self.norm)

    @property
    def macs(self) -> int:
        return math.prod(self.sizes) * len(self.weights)

    @property
    def expressions(self) -> list[Expr]:
        return [self.value, self.norm] if self.norm else [self.value]

    def configs(self, gpu: Gpu) -> Iterator[Config]:
        sides = ((16, 64, 128), (16, 32, 64, 128, 256), (16, 32, 64, 128))
        lengths = ([x for x in side if x < 2 * size][-4:] or [16] for side, size in zip(sides, self.sizes, strict=True))
        for (block_m, block_n, block_k), warps, stages in product(product(*lengths), (4, 8), (2, 3, 4, 5)):
            if warps == 4 or block_m * block_n * len(self.weights) >= 128 * 96:
                yield Config(block_m, block_n, block_k, warps, stages, "pointer")

    def block(self, config: Config) -> Block:
        (block_m, block_n, block_k, *_), size, pair = config, self.number.bytes, len(self.weights)
        down, across, steps = (-(-extent // length) for extent, length in zip(self.sizes, config[:3], strict=True))
        in_turn = across if self.norm else 1
        return Block(
            tiles=down * across // in_turn,
            row_tiles=down,
            column_tiles=across // in_turn,
            steps=steps * in_turn,
            macs=block_m * block_n * block_k * pair,
            vector_operations=0,
            row_bytes=block_m * block_k * size,
            column_bytes=block_n * block_k * size * pair,
            held_bytes=block_m * block_n * size * bool(self.norm),
            sums=block_m * block_n * pair,
            stored_bytes=block_m * block_n * size * in_turn * (3 if self.norm else 1),
        )

    def nest(self, config: Config, intrinsic: Intrinsic) -> list[str]:
        down, across, steps = (-(-extent // length) for extent, length in zip(self.sizes, config[:3], strict=True))
        return [
            f"parallel for m in range({down}):  # blocks",
            f"  for k in range({across}):" if self.norm else f"  parallel for k in range({across}):  # blocks",
            f"    fragments holds {', '.join(self.sums)}",
            f"    for c in range({steps}):",
            f"      shared holds the tiles of x and the weights ({config.stages} buffers)",
            *(f"      {intrinsic.name}  # {sums}, {config.block_m} × {config.block_n}" for sums in self.sums),
            "    the element-wise steps",
            *["  the rows are read back and normalised"] * bool(self.norm),
        ]

    def expected(self, row: int, read: Reader) -> Values:
        x = np.ravel(read(at_row(self.x, (row,))))
        values = row_value(
            self.value, {name: x @ read(w) for name, w in zip(self.sums, self.weights, strict=True)}, (row,), read
        )
        return row_value(self.norm, {ROW: values}, (row,), read) if self.norm else values


def sums_name(number: int) -> str:
    return "sums" + f"_{number + 1}" * bool(number)


def chain_around(network: Network, uses: Uses, place: int, number: NumberType) -> Chain:
    """The group that the layer at `place` is part of: products, an element-wise layer on them, and a layer of rows."""
    layers, last = network.layers, place
    while not layers[last].row and (following := _follower(network, uses, last)) is not None:
        last = following
    norm = layers[last] if layers[last].row else None
    joined = uses.writer(norm.inputs[0].tensor) if norm else last
    if joined is None or not (layers[joined].is_product or _is_pointwise(layers[joined])):
        raise NoGroupError
    products = [layers[joined]] if layers[joined].is_product else _products_for(network, uses, joined)
    members = (*products, *[layers[joined]] * (not layers[joined].is_product), *[norm] * bool(norm))
    if layers[place] not in members or not (norm or len(products) == 2):
        raise NoGroupError
    x, *weights = _matrices(products[0])[0], *(_matrices(each)[1] for each in products)
    shape = (x.shape[0], weights[0].shape[1])
    made = {each.output.tensor: composed(each, "O", {"O": sums_name(n)}, shape) for n, each in enumerate(products)}
    value = made.get(layers[joined].output.tensor) or _applied(layers[joined], made, shape)
    if norm and not _runs_along(norm, shape):
        raise NoGroupError(f"{norm.name} does not run along the product's rows, or they are longer than {MAX_ROW:,}")
    parameters = Parameters(network, number)
    x, weights = parameters.named(x, "x"), [parameters.named(w, "w") for w in weights]
    value = parameters.within(value, "given")
    rows = parameters.within(composed(norm, norm.body, {"I": ROW}, shape), "given") if norm else None
    outputs = dict.fromkeys(("out", "summed") if norm else ("out",), Passed.dense(shape, number.torch))
    wanted = bool(norm) and not uses.is_private(layers[joined].output.tensor, {last})
    return Chain(
        tuple(filter(None, members)), number, parameters.passed, outputs, x, tuple(weights), value, rows, wanted
    )


def _follower(network: Network, uses: Uses, place: int) -> int | None:
    """What may come next in a chain: a layer of rows, or after a product the element-wise layer that alone reads it."""
    layer = network.layers[place]
    readers = sorted(uses.readers.get(layer.output.tensor, ()))
    rows = (x for x in readers if network.layers[x].row and network.layers[x].inputs[0].tensor == layer.output.tensor)
    alone = layer.is_product and len(readers) == 1 and _is_pointwise(network.layers[readers[0]])
    return readers[0] if alone else next(rows, None)


def _is_pointwise(layer: Layer) -> bool:
    plain = not (layer.is_product or layer.row or layer.opaque or layer.windows(layer.windowed))
    return plain and whole_rows(layer.output.view) and all(x.indices == layer.output.indices for x in layer.inputs)


def _products_for(network: Network, uses: Uses, place: int) -> list[Layer]:
    """The products whose results only this layer reads. Two must have one input; of others the larger is taken."""
    found = []
    for operand in network.layers[place].inputs:
        writer = uses.writer(operand.tensor)
        if writer is not None and network.layers[writer].is_product and uses.is_private(operand.tensor, {place}):
            same = whole_rows(operand.view) and operand.view.elements == network.layers[writer].output.view.elements
            found += [writer] * same
    products = [network.layers[x] for x in sorted(set(found))]
    if len(products) == 2 and _matrices(products[0])[0] != _matrices(products[1])[0]:
        return [max(products, key=lambda layer: layer.macs)]
    if not products:
        raise NoGroupError
    return products


def _matrices(layer: Layer) -> tuple[View, View]:
    """A product's input as rows × depth, and its weights as depth × columns."""
    moving = [loop for loop in dict.fromkeys((*layer.output.loops, *layer.sizes)) if layer.sizes[loop] > 1]
    kinds = (LoopKind.POSITIONS, LoopKind.FILTERS, LoopKind.REDUCTION)
    rows, columns, depth = ([loop for loop in moving if layer.kind(loop) is kind] for kind in kinds)
    plain = all(
        index.offset == 0 and index.touched(layer.sizes) == index.extent
        for x in layer.operands.values()
        for index in x.indices
    )
    if (
        moving != [*rows, *columns, *depth]
        or not plain
        or layer.windows(layer.windowed)
        or not whole_rows(layer.output.view)
    ):
        raise NoGroupError(f"{layer.name} is no plain product of two matrices, stored row by row")

    def matrix(operand: Operand, *sides: list[str]) -> View:
        dims = {
            loop: dim for index, dim in zip(operand.indices, operand.view.dims, strict=True) for loop in index.loops
        }
        if not all(loop in dims for side in sides for loop in side):
            raise NoGroupError(f"{layer.name} sums or repeats along a loop that one of its inputs lacks")
        return operand.view._replace(
            dims=tuple(merged(digit for loop in side for digit in dims[loop]) for side in sides)
        )

    return matrix(layer.operands["I"], rows, depth), matrix(layer.operands["W"], depth, columns)


def _applied(layer: Layer, made: dict[str, Expr], shape: tuple[int, int]) -> Expr:
    names: dict[str, Argument] = {x.name: made.get(x.tensor) or reshaped(x.view, shape) for x in layer.inputs}
    return composed(layer, layer.body, names, shape)


def _runs_along(norm: Layer, shape: tuple[int, int]) -> bool:
    views = (*(x.view for x in norm.inputs), norm.output.view)
    whole = len(views) == 2 and all(whole_rows(x) and x.elements == math.prod(shape) for x in views)
    return whole and norm.output.loops[-1] == norm.row and norm.sizes[norm.row] == shape[1] <= MAX_ROW
