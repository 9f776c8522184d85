"""What configurations mean for one product on one GPU: their blocks and steps, and the room that they take."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.gpu.device import RESERVED_SHARED_BYTES, SHARED, THREAD_REGISTERS, WARP_THREADS, Gpu
from tilewright.gpu.product import BATCH, COLUMNS, DEPTH, ROWS, Product
from tilewright.gpu.tiles import Side, Tile, side_of, tile_of
from tilewright.gpu.tiling import ROW_PADDING_BYTES, Config, Emit, Loads, split_loop, tileable_loops
from tilewright.workload import LoopKind

Array = NDArray[Any]  # one value for each of many configurations
_SCRATCH_BYTES = 1024  # barriers, and the exchange of a bias between threads
_ADDRESS_REGISTERS = 40


class Choices(NamedTuple):
    """Many configurations at once. `tile` and `depth` are places in the two lists."""

    tiles: Sequence[Tile]
    depths: Sequence[Side]
    tile: Array
    depth: Array
    stages: Array
    split_k: Array

    def of_tile(self, measure: Callable[[Tile], float]) -> Array:
        return np.array([measure(tile) for tile in self.tiles], dtype=float)[self.tile]

    def of_depth(self, measure: Callable[[Side], float]) -> Array:
        return np.array([measure(depth) for depth in self.depths], dtype=float)[self.depth]

    def configs(self, places: Array) -> list[Config]:
        shapes = [(x.rows.length, x.columns.length, x.warps, x.loads) for x in self.tiles]
        lengths = [depth.length for depth in self.depths]
        rows = zip(*(column[places].tolist() for column in self[2:]), strict=True)
        return [
            Config(block_m, block_n, lengths[depth], warps, stages, loads, split_k)
            for tile, depth, stages, split_k in rows
            for block_m, block_n, warps, loads in [shapes[tile]]
        ]


class Plans(NamedTuple):
    choices: Choices
    tiles: Array  # each part of a split reduction counts
    steps: Array  # of one tile
    stage_bytes: Array
    shared_bytes: Array
    occupancy: Array  # blocks that an SM holds at once; 0 if the GPU cannot run the configuration
    persistent: Array  # as many blocks as fit the GPU loop over the tiles


class Plan(NamedTuple):
    """One of `Plans`."""

    config: Config
    tile: Tile
    depth: Side
    tiles: int
    steps: int
    shared_bytes: int
    occupancy: int
    persistent: bool

    @property
    def halved(self) -> bool:
        """Whether results leave in two halves, so that they need less room beside the pipeline."""
        return self.persistent and self.tile.may_halve


class Planner:
    """Plans configurations for one product."""

    def __init__(self, product: Product, gpu: Gpu, emit: Emit) -> None:
        self.product, self.gpu, self.emit = product, gpu, emit
        self.split_loop = split_loop(product)
        self.may_split = emit == "triton" and not product.stacked
        usable: tuple[Loads, ...] = ("pointer", "tma") if gpu.has_tma and emit == "triton" else ("pointer",)
        self.loops = {loads: loops for loads in usable if (loops := tileable_loops(product, loads))}
        self.side = cache(self._side)
        self._intrinsics = gpu.intrinsics_for(product.number, emit)

    def tile(self, block_m: int, block_n: int, warps: int, loads: Loads) -> Tile | None:
        if loads not in self.loops:
            return None
        rows, columns = self.side(ROWS, block_m, loads), self.side(COLUMNS, block_n, loads)
        return tile_of(self.product, self._intrinsics, rows, columns, warps, loads)

    def choices(self, configs: Sequence[Config]) -> Choices:
        """Those of the configurations whose tiles exist."""
        kept = [(x, tile) for x in configs if (tile := self.tile(x.block_m, x.block_n, x.warps, x.loads))]
        depths, places = [self.side(DEPTH, x.block_k, x.loads) for x, _ in kept], np.arange(len(kept))
        stages, splits = np.array([x.stages for x, _ in kept]), np.array([x.split_k for x, _ in kept])
        return Choices([tile for _, tile in kept], depths, places, places, stages, splits)

    def plan(self, config: Config) -> Plan | None:
        """None if the GPU cannot run the configuration."""
        choices, tiles, steps, _, shared, occupancy, persistent = self.plans(self.choices([config]))
        if not occupancy.any():
            return None
        counts = int(tiles[0]), int(steps[0]), int(shared[0]), int(occupancy[0])
        return Plan(config, choices.tiles[0], choices.depths[0], *counts, bool(persistent[0]))

    def plans(self, choices: Choices) -> Plans:
        number, whole = self.product.number, choices.split_k == 1
        block_m, block_n = choices.of_tile(lambda x: x.rows.length), choices.of_tile(lambda x: x.columns.length)
        block_k, along = choices.of_depth(lambda x: x.length), choices.of_depth(lambda x: x.counts[self.split_loop])
        tiles = choices.of_tile(self.tile_count) * choices.split_k
        steps = choices.of_depth(lambda x: x.count) / along * np.ceil(along / choices.split_k)
        stage = (block_m + block_n) * block_k * number.bytes
        results = block_m * block_n * np.where(whole, number.result_bytes, 4)
        if self.emit == "cuda":  # rows are padded, and results leave a fragment at a time
            stage += ROW_PADDING_BYTES * (np.maximum(block_m, block_k) + np.maximum(block_n, block_k))
            results *= 0
        possible = (block_k % choices.of_tile(lambda x: x.intrinsic.k) == 0) & (whole | self.may_split)
        most = self._blocks_by_registers(choices, stage) * possible * (choices.stages > 1)

        def occupancy(shared: Array) -> Array:
            return np.asarray(np.minimum(most, self.gpu.shared_bytes // (shared + RESERVED_SHARED_BYTES)))

        # A block that ends after one tile sends its results through the room that its pipeline had.
        once = np.maximum(choices.stages * stage, results) + _SCRATCH_BYTES
        persistent = whole & (choices.of_tile(lambda x: x.may_persist) > 0) & (tiles > self.gpu.sms * occupancy(once))
        buffers = (1 + ("residual" in self.product.views)) / choices.of_tile(lambda x: 1 + x.may_halve)
        shared = np.where(persistent, choices.stages * stage + buffers * results + _SCRATCH_BYTES, once)
        return Plans(choices, tiles, steps, stage, shared, occupancy(shared), persistent)

    def tile_count(self, tile: Tile) -> int:
        return self.product.extent(BATCH) * tile.rows.count * tile.columns.count

    def _side(self, side: LoopKind, length: int, loads: Loads) -> Side:
        return side_of(self.product, side, self.loops[loads][side], length)

    def _blocks_by_registers(self, choices: Choices, stage_bytes: Array) -> Array:
        """An estimate: a thread holds its sums, its operands, and an address for each vector that it copies."""

        def held(tile: Tile) -> int:
            operands = 0 if tile.intrinsic.reads == SHARED else (tile.warp_rows + tile.warp_columns) // 2
            return tile.sums + operands + len(tile.early_loads(self.product.views)) * tile.sums // 2

        warps = choices.of_tile(lambda x: x.warps)
        addresses = _ADDRESS_REGISTERS + choices.of_tile(lambda x: x.loads == "pointer") * stage_bytes / (256 * warps)
        registers = np.minimum(THREAD_REGISTERS + 1, np.ceil((choices.of_tile(held) + addresses) / 8) * 8)
        return np.asarray(np.minimum(self.gpu.registers // (registers * warps * WARP_THREADS), self.gpu.warps // warps))
