"""The configurations worth considering for a product, in the order of their predicted times."""

from collections.abc import Iterator, Sequence
from itertools import product as combinations
from typing import NamedTuple

import numpy as np

from tilewright.errors import DoesNotFit
from tilewright.gpu.device import Gpu
from tilewright.gpu.model import predict, work_of
from tilewright.gpu.plan import Array, Choices, Planner
from tilewright.gpu.product import COLUMNS, DEPTH, ROWS, Product
from tilewright.gpu.tiles import Tile
from tilewright.gpu.tiling import Config, Emit, panels

BLOCK_M = (16, 64, 128, 256)
BLOCK_N = {"triton": (16, 32, 64, 96, 128, 160, 192, 256), "cuda": (16, 32, 64, 128, 256)}
STEP_BYTES = {"triton": (32, 64, 128, 256, 512), "cuda": (32, 64, 128, 256)}
STAGES = {"triton": (2, 3, 4, 5, 6, 8), "cuda": (2, 3, 4)}
SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128)
LIMITS = ("Tensor Cores", "shared memory", "L2", "DRAM", "load latency", "starting copies", "starting and finishing")


class Ranked(NamedTuple):
    """A configuration, its predicted time, and what each of `LIMITS` would take by itself."""

    config: Config
    predicted_us: float
    limits_us: tuple[float, ...]
    measured_us: float | None = None

    @property
    def bottleneck(self) -> str:
        return LIMITS[self.limits_us.index(max(self.limits_us))]


def rank(product: Product, gpu: Gpu, emit: Emit = "triton") -> list[Ranked]:
    """Every candidate, the fastest first."""
    planner = Planner(product, gpu, emit)
    plans = planner.plans(_candidates(planner))
    needless = (plans.choices.stages > np.maximum(plans.steps + 1, 2)) & ~plans.persistent
    places = np.flatnonzero((plans.occupancy > 0) & ~needless)
    if not places.size:
        raise DoesNotFit(f"No tile fits an SM of {gpu.name}. Check its shared_memory, registers and intrinsics.")
    times = np.array(predict(work_of(product, gpu, plans).at(places), gpu.sms, gpu.timing))
    return in_order(plans.choices.configs(places), times)


def in_order(configs: Sequence[Config], times: Array) -> list[Ranked]:
    """`times` has a row for each field of a `Prediction`."""
    order = np.argsort(times[0], kind="stable")
    totals, *limits = times[:, order].tolist()
    return list(map(Ranked, map(configs.__getitem__, order.tolist()), totals, zip(*limits, strict=True)))


def _candidates(planner: Planner) -> Choices:
    product, tiles = planner.product, list(_tiles(planner))
    # The thinnest step pays only where a wider one would be mostly padding.
    along = product.sizes[planner.split_loop] * product.number.bytes
    sizes = [size for size in STEP_BYTES[planner.emit] if size > 32 or (along % 64 and along < 256)]
    lengths = _up_to([size // product.number.bytes for size in sizes], product.extent(DEPTH))
    depths = [planner.side(DEPTH, length, loads) for loads in planner.loops for length in lengths]
    tile, length, stages, fills = np.array(
        np.meshgrid(np.arange(len(tiles)), np.arange(len(lengths)), STAGES[planner.emit], (0, 1, 2), indexing="ij")
    ).reshape(4, -1)
    depth = np.array([list(planner.loops).index(x.loads) for x in tiles], dtype=int)[tile] * len(lengths) + length
    choices = Choices(tiles, depths, tile, depth, stages, fills)
    # A reduction stays whole, or is split so that its blocks just fill the SMs once, or twice.
    room = fills * planner.gpu.sms / choices.of_tile(planner.tile_count)
    most = np.minimum(room, choices.of_depth(lambda x: x.counts[planner.split_loop] / 2))
    splits = np.array(SPLITS)[np.searchsorted(SPLITS, np.maximum(most, 1), side="right") - 1]
    new = (fills == 0) | (splits != np.roll(splits, 1))
    return Choices(tiles, depths, tile[new], depth[new], stages[new], splits[new])


def _tiles(planner: Planner) -> Iterator[Tile]:
    rows, columns = (max(planner.product.extent(side), 64) for side in (ROWS, COLUMNS))
    shapes = combinations(_up_to(BLOCK_M, rows), _up_to(BLOCK_N[planner.emit], columns), planner.loops)
    for block_m, block_n, loads in shapes:
        outputs = block_m * block_n
        for warps in (4, 8) if outputs >= 128 * 96 else (4,) if outputs >= 512 else (2,):
            if (block_m > 16 or len(panels(block_n)) == 1) and (tile := planner.tile(block_m, block_n, warps, loads)):
                yield tile


def _up_to(lengths: Sequence[int], extent: int) -> list[int]:
    """The lengths that an extent fills by more than half."""
    return [length for length in lengths if length < 2 * extent] or [lengths[0]]
