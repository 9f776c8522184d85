"""A nest as CUDA C++: warps that hold WMMA fragments, fed through shared memory by pipelined copies."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tilewright.gpu.device import WARP_THREADS
from tilewright.gpu.emit.addressing import ARGUMENTS, Addressing, Assignment
from tilewright.gpu.emit.rendering import render
from tilewright.gpu.product import COLUMNS, DEPTH, ROWS
from tilewright.gpu.schedule import Schedule
from tilewright.gpu.tiling import ROW_PADDING_BYTES, vector_width
from tilewright.workload import LoopKind

FRAGMENT = 16  # the side of a WMMA fragment


class Launch(NamedTuple):
    blocks: int
    threads: tuple[int, int, int]
    shared_bytes: int


class _Access(NamedTuple):
    """How threads reach a tile of a tensor: `vector` elements at a time along its inner side."""

    argument: str
    vector: int
    points: list[Assignment]
    offset: str
    inside: str


class _Staged(NamedTuple):
    """An input's tile in shared memory, in the order that it has in global memory."""

    outer: int
    inner: int
    depth_is_inner: bool
    slab: int  # the columns that are stored together
    pitch: int
    access: _Access

    @property
    def elements(self) -> int:
        return self.inner // self.slab * self.outer * self.pitch


def cuda_source(schedule: Schedule, comments: Sequence[str] = ()) -> str:
    """A kernel and its launcher. If the nest is not tensorized, each lane multiplies its share of a fragment."""
    product, addressing = schedule.product, _addressing(schedule)
    fastest_column = list(addressing.tiled(COLUMNS))[-1]
    return render(
        "kernel.cu",
        schedule,
        comments,
        addressing=addressing,
        launch=launch_of(schedule),
        tensor_cores=schedule.nest.intrinsic is not None,
        inputs={"a": _staged(addressing, "I", ROWS), "b": _staged(addressing, "W", COLUMNS)},
        output=_access(addressing, "O", {ROWS: "row", COLUMNS: "column"}),
        bias_offset="bias" in product.views and addressing.offset("bias", addressing.value),
        bias_stride=sum(x.stride for x in addressing.dimensions("bias") if fastest_column in x.index.loops)
        if "bias" in product.views
        else 0,
    )


def launch_of(schedule: Schedule) -> Launch:
    addressing = _addressing(schedule)
    down, across = (math.prod(map(schedule.nest.warps, schedule.product.sides[side])) for side in (ROWS, COLUMNS))
    elements = _staged(addressing, "I", ROWS).elements + _staged(addressing, "W", COLUMNS).elements
    tiles = schedule.nest.stages * elements * schedule.product.number.bytes
    return Launch(addressing.tiles, (WARP_THREADS, across, down), max(tiles, down * across * FRAGMENT**2 * 4))


def _addressing(schedule: Schedule) -> Addressing:
    return Addressing(schedule.product, schedule.nest, "/")


def _staged(addressing: Addressing, name: str, side: LoopKind) -> _Staged:
    product = addressing.product
    depth_is_inner = not set(product.views[name].dimensions[-1].index.loops) & set(product.sides[side])
    outer, inner = (side, DEPTH) if depth_is_inner else (DEPTH, side)
    access = _access(addressing, name, {outer: "outer", inner: "inner"})
    # A fragment must start on 32 bytes, which in a row of int8 only every other one would.
    slab = FRAGMENT if product.number.bytes == 1 else addressing.length(inner)
    padding = 0 if product.number.bytes == 1 else ROW_PADDING_BYTES // product.number.bytes
    return _Staged(addressing.length(outer), addressing.length(inner), depth_is_inner, slab, slab + padding, access)


def _access(addressing: Addressing, name: str, positions: dict[LoopKind, str]) -> _Access:
    """`positions` names the variables that run along the tile's outer and inner side."""
    inner = list(positions)[-1]
    return _Access(
        ARGUMENTS[name],
        vector_width(addressing.product, name, addressing.tiled(inner)),
        [point for side, position in positions.items() for point in addressing.points(side, position)],
        addressing.offset(name, addressing.value),
        " && ".join(addressing.conditions(name, addressing.value)) or "true",
    )
