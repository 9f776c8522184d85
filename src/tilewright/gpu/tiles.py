"""A tile of the output for one product: its loops, the intrinsic that sums it, and each warp's share."""

import math
from collections.abc import Container, Sequence
from typing import NamedTuple

from tilewright.gpu.device import SHARED, WARP_THREADS, Intrinsic
from tilewright.gpu.product import COLUMNS, DEPTH, ROWS, Product
from tilewright.gpu.tiling import Box, Loads, box, panels, stores_by_descriptor, tile_counts, vector_width
from tilewright.workload import LoopKind

MAX_SUMS_PER_THREAD = 128  # more would spill beside the operands and the addresses
_INPUTS = {ROWS: "I", COLUMNS: "W", DEPTH: "IW"}


class Side(NamedTuple):
    """One side of a block's tile."""

    length: int
    box: Box
    counts: dict[str, int]  # of tiles along each of the side's loops
    count: int  # type: ignore[assignment]  # hides tuple.count, which nothing here needs
    vectors: str  # the inputs that can be copied along this side in the background, which takes four bytes at once


class Tile(NamedTuple):
    rows: Side
    columns: Side
    warps: int
    loads: Loads
    intrinsic: Intrinsic
    transposed: bool  # the intrinsic's rows are the product's columns
    warp_rows: int  # of the share that one instance of the intrinsic sums, as the intrinsic sees it
    warp_columns: int
    descriptor_store: bool

    @property
    def sums(self) -> int:
        """Of a thread."""
        return self.rows.length * self.columns.length // (self.warps * WARP_THREADS)

    @property
    def operand_rows(self) -> int:
        """How many rows of a step's two tiles all the warps read from shared memory."""
        read = self.warp_rows + self.warp_columns
        if self.intrinsic.reads == SHARED:  # every instruction reads both of its operands anew
            height = self.intrinsic.m
            read = self.warp_rows // height * (height * len(panels(self.warp_columns)) + self.warp_columns)
        return read * self.warps // self.intrinsic.warps

    @property
    def may_persist(self) -> bool:
        """In a flattened loop two panels would wait for each other."""
        return self.descriptor_store and len(panels(self.columns.length)) == 1

    @property
    def may_halve(self) -> bool:
        """Storing in halves is worth it for a large tile, and free if each thread holds columns of both."""
        if self.columns.length < 128 or self.rows.length * self.columns.length < 128 * 128:
            return False
        if self.transposed:
            return self.warp_rows > self.intrinsic.m
        return self.warp_columns == self.columns.length and self.intrinsic.reads == SHARED

    def early_loads(self, tensors: Container[str]) -> tuple[str, ...]:
        """What a block can ask for before it sums, so as not to wait for it afterwards."""
        fitting = ("bias", "residual") if 2 * self.sums <= MAX_SUMS_PER_THREAD else ("bias",)
        return tuple(name for name in fitting if name in tensors)


def side_of(product: Product, side: LoopKind, loops: tuple[str, ...], length: int) -> Side:
    lengths = box(product, loops, length)
    counts = tile_counts(product, side, lengths)
    vectors = (name for name in _INPUTS[side] if vector_width(product, name, lengths) * product.number.bytes >= 4)
    return Side(length, lengths, counts, math.prod(counts.values()), "".join(vectors))


def tile_of(
    product: Product, intrinsics: Sequence[Intrinsic], rows: Side, columns: Side, warps: int, loads: Loads
) -> Tile | None:
    """The tile under the fastest intrinsic that fits it, or None if there is no such tile."""
    # Triton feeds a box of several dimensions straight from shared memory only as the second operand.
    transposed = loads == "tma" and len(rows.box) > 1
    height, width = (columns.length, rows.length) if transposed else (rows.length, columns.length)
    intrinsic = next((x for x in intrinsics if height % x.m == 0 and warps % x.warps == 0), None)
    if not intrinsic or len(panels(height)) > 1 or height * width > MAX_SUMS_PER_THREAD * warps * WARP_THREADS:
        return None
    for _ in range((warps // intrinsic.warps).bit_length() - 1):
        # Warps that read shared memory directly are stacked; the others read least with a square share.
        if height > intrinsic.m and (intrinsic.reads == SHARED or height >= width):
            height //= 2
        else:
            width //= 2
    if not width or panels(width)[-1] % min(intrinsic.n):
        return None
    descriptor_store = loads == "tma" and stores_by_descriptor(product, columns.box)
    return Tile(rows, columns, warps, loads, intrinsic, transposed, height, width, descriptor_store)
