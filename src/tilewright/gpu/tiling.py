"""A kernel's configuration, and how its tile lies over the loops of a product."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

from tilewright.gpu.product import BATCH, COLUMNS, DEPTH, ROWS, Product
from tilewright.workload import LoopKind

Emit = Literal["triton", "cuda"]
Loads = Literal["pointer", "tma"]
Box = dict[str, int]  # a tile's length along each loop of one side, where it is more than one

BAND_ROWS = 8  # tiles are visited in bands of this many rows
ROW_PADDING_BYTES = 16  # after each row of a WMMA tile in shared memory
VECTOR_BYTES = 16  # the widest access of a thread, and the alignment that tensor descriptors need
DESCRIPTOR_RANK = 5


class Config(NamedTuple):
    """A block sums a `block_m` × `block_n` tile of the output, `block_k` terms a step, over one of `split_k` parts."""

    block_m: int
    block_n: int
    block_k: int
    warps: int
    stages: int
    loads: Loads
    split_k: int = 1

    def __str__(self) -> str:
        split = f", split {self.split_k} ways" * (self.split_k > 1)
        tile = f"{self.block_m}×{self.block_n}×{self.block_k}"
        return f"{tile}, {self.warps} warps, {self.stages} stages, {self.loads} loads{split}"


def panels(block_n: int) -> tuple[int, ...]:
    """Triton's tensors have sides that are powers of two, so 192 columns are a panel of 128 and one of 64."""
    return tuple(1 << bit for bit in reversed(range(block_n.bit_length())) if block_n >> bit & 1)


def box(product: Product, loops: tuple[str, ...], length: int) -> Box:
    """Spread a tile's side over loops, each doubling going where it adds the least padding, and else innermost."""
    if len(panels(length)) > 1:
        return {max(reversed(loops), key=product.sizes.__getitem__): length}
    lengths = dict.fromkeys(loops, 1)

    def waste(loop: str) -> float:
        tiles = -(-product.sizes[loop] // lengths[loop])
        return tiles % 2 / tiles

    while math.prod(lengths.values()) < length:
        lengths[min(reversed(loops), key=waste)] *= 2
    return {loop: size for loop, size in lengths.items() if size > 1}


def tile_counts(product: Product, side: LoopKind, lengths: Box) -> dict[str, int]:
    return {loop: -(-product.sizes[loop] // lengths.get(loop, 1)) for loop in product.sides[side]}


def split_loop(product: Product) -> str:
    """The loop along which a reduction is shared out among blocks."""
    return max(
        reversed(product.sides[DEPTH]), key=lambda loop: (_is_plain_in_inputs(product, loop), product.sizes[loop])
    )


def tileable_loops(product: Product, loads: Loads) -> dict[LoopKind, tuple[str, ...]] | None:
    """The loops of each side that a tile may span, or None if tensor descriptors cannot describe the inputs.

    A descriptor copies a box of adjacent elements whose last side is the contiguous one.
    """
    loops = {side: tuple(x for x in product.sides[side] if x != product.stacked) for side in (ROWS, COLUMNS, DEPTH)}
    if loads == "pointer":
        return loops
    inner = [contiguous_loop(product, name) for name in "IW"]
    depths = {loop for loop in inner if loop in loops[DEPTH]} or {split_loop(product)}
    if None in inner or len(depths) > 1 or not all(_is_plain_in_inputs(product, str(loop)) for loop in depths):
        return None
    loops[DEPTH] = tuple(map(str, depths))
    for name, side, last in zip("IW", (ROWS, COLUMNS), inner, strict=True):
        steps = (
            next((loop for loop, factor in index.terms if factor == 1 and loop in loops[side]), None)
            for index, _ in product.views[name].dimensions
        )
        adjacent = {last} if last in loops[side] else set(steps)
        loops[side] = tuple(loop for loop in loops[side] if loop in adjacent)
    if len(loops[ROWS]) > 1 and loops[COLUMNS]:
        # Only one operand can reach the Tensor Cores from a box of several dimensions.
        loops[COLUMNS] = (max(loops[COLUMNS], key=product.sizes.__getitem__),)
    return loops if all(loops.values()) else None


def contiguous_loop(product: Product, name: str) -> str | None:
    """The loop along a tensor's contiguous dimension, if a tensor descriptor can describe the tensor."""
    if product.has_long_index(name):
        return None
    *outer, (index, stride) = product.views[name].dimensions
    aligned = all(x.stride * product.bytes_of(name) % VECTOR_BYTES == 0 for x in outer)
    if aligned and len(outer) < DESCRIPTOR_RANK and stride == 1 and product.is_plain(index):
        return None if index.loops[0] in product.sides[BATCH] else index.loops[0]
    return None


def vector_width(product: Product, name: str, lengths: Mapping[str, int]) -> int:
    """How many elements along a tile's side are adjacent and aligned in a tensor, up to a thread's widest access."""
    *outer, (index, stride) = product.views[name].dimensions
    loop = list(lengths)[-1]
    if stride != 1 or index.loops != (loop,) or not product.is_plain(index):
        return 1
    widest = VECTOR_BYTES // product.bytes_of(name)
    return math.gcd(widest, lengths[loop], index.extent, *(x.stride for x in outer))


def stores_by_descriptor(product: Product, columns: Box) -> bool:
    """A descriptor stores whole vectors, so it would write past the end of a row that stops within one."""
    loop = contiguous_loop(product, "O")
    return (
        loop is not None and [loop] == list(columns) and product.sizes[loop] * product.bytes_of("O") % VECTOR_BYTES == 0
    )


def _is_plain_in_inputs(product: Product, loop: str) -> bool:
    return all(product.is_plain(product.views[name].dimension(loop).index) for name in "IW")
