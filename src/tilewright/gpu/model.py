"""How long a kernel takes: waves of blocks, each a pipeline of steps. docs/kernels.md explains the terms."""

from typing import NamedTuple

import numpy as np

from tilewright.gpu.device import SHARED, Gpu, Timing
from tilewright.gpu.epilogue import Step, tensors_of
from tilewright.gpu.plan import Array, Plans
from tilewright.gpu.product import COLUMNS, DEPTH, ROWS, Product
from tilewright.gpu.tiles import Tile
from tilewright.gpu.tiling import panels

_LINE_BYTES = 128  # a shorter row of a tile takes as long to fetch
_PASSES = {"bias": 0.25, "relu": 0.25, "residual": 1.0, "gelu": 2.0, "gelu_tanh": 2.0}  # of work over a tile's results


class Work(NamedTuple):
    """What the model knows of each of many kernels."""

    # In one step of one block:
    math_us: Array
    shared_bytes: Array  # written and read
    row_bytes: Array  # fetched of I, without the padding
    column_bytes: Array  # and of W
    pointer_bytes: Array  # whose addresses the threads compute
    gathered_bytes: Array  # that they fetch one element at a time
    barriers: Array
    # In one tile:
    steps: Array
    stored_bytes: Array
    epilogue_bytes: Array
    # In the kernel:
    tiles: Array
    row_tiles: Array
    column_tiles: Array
    stages: Array
    occupancy: Array
    part_bytes: Array  # that a split reduction hands to its second kernel
    compulsory_bytes: Array
    # 1 or 0:
    asynchronous: Array  # the intrinsic reads shared memory while it multiplies
    tma: Array
    descriptor_store: Array
    persistent: Array

    def at(self, places: Array) -> "Work":
        return Work(*(column[places] for column in self))


class Prediction(NamedTuple):
    """A kernel's time, and what each resource would take if it were the only limit."""

    total_us: Array
    tensor_cores_us: Array
    shared_memory_us: Array
    l2_us: Array
    dram_us: Array
    latency_us: Array
    issue_us: Array
    overhead_us: Array


class _Step(NamedTuple):
    """What one step of every block in a wave would take if each of these were the only limit."""

    core_us: Array
    sm_fetch_us: Array
    l2_us: Array
    latency_us: Array
    issue_us: Array


def work_of(product: Product, gpu: Gpu, plans: Plans) -> Work:
    of_tile, of_depth, number = plans.choices.of_tile, plans.choices.of_depth, product.number
    rows, columns, depth = (product.extent(side) for side in (ROWS, COLUMNS, DEPTH))
    outputs, block_k = of_tile(lambda x: x.rows.length * x.columns.length), of_depth(lambda x: x.length)
    line_bytes = np.maximum(block_k * number.bytes, _LINE_BYTES) * of_depth(lambda x: depth / (x.count * x.length))
    tma, whole = of_tile(lambda x: x.loads == "tma"), plans.choices.split_k == 1
    gathered = of_tile(lambda x: x.rows.length * (not x.rows.vectors)) * of_depth(lambda x: "I" not in x.vectors)
    gathered += of_tile(lambda x: x.columns.length * (not x.columns.vectors)) * of_depth(lambda x: "W" not in x.vectors)
    touched = {name: float(product.layer.elements(name)) * product.bytes_of(name) for name in "IWO"}
    return Work(
        math_us=2e6 * gpu.sms * outputs * block_k / of_tile(lambda x: x.intrinsic.ops_per_second),
        shared_bytes=plans.stage_bytes + of_tile(lambda x: x.operand_rows) * block_k * number.bytes,
        row_bytes=of_tile(lambda x: rows / x.rows.count) * line_bytes,
        column_bytes=of_tile(lambda x: columns / x.columns.count) * line_bytes,
        pointer_bytes=(1 - tma) * plans.stage_bytes,
        gathered_bytes=(1 - tma) * gathered * block_k * number.bytes,
        barriers=of_tile(_barriers),
        steps=plans.steps,
        stored_bytes=outputs * np.where(whole, number.result_bytes, 4),
        epilogue_bytes=whole * outputs * number.result_bytes * sum(map(_passes, product.epilogue)),
        tiles=plans.tiles,
        row_tiles=of_tile(lambda x: x.rows.count),
        column_tiles=of_tile(lambda x: x.columns.count),
        stages=plans.choices.stages,
        occupancy=plans.occupancy,
        part_bytes=~whole * plans.choices.split_k * 4.0 * product.layer.elements("O"),
        compulsory_bytes=np.full_like(tma, sum(touched.values()) + touched["O"] * ("residual" in product.views)),
        asynchronous=of_tile(lambda x: x.intrinsic.reads == SHARED),
        tma=tma,
        descriptor_store=whole * of_tile(lambda x: x.descriptor_store),
        persistent=plans.persistent.astype(float),
    )


def _passes(step: Step) -> float:
    """An expression is taken to cost as much as a GELU, beside what it reads."""
    return _PASSES[step] if isinstance(step, str) else sum(_PASSES[name] for name in ("gelu", *tensors_of([step])))


def _barriers(tile: Tile) -> float:
    """Every four warps meet once for each load of a step, and once more to start it by descriptor."""
    return max(1, tile.warps / 4) * (1 + len(panels(tile.columns.length))) * (1 + (tile.loads == "tma"))


def predict(work: Work, sms: int, timing: Timing) -> Prediction:
    shared_us = work.shared_bytes / timing.shared_bytes_per_us
    copy_us = work.pointer_bytes / timing.pointer_bytes_per_us + work.gathered_bytes / timing.gather_bytes_per_us
    core_us = np.where(work.asynchronous, _slowest(work.math_us, shared_us), work.math_us + shared_us) + copy_us
    fetch_us = (work.row_bytes + work.column_bytes) / timing.sm_bytes_per_us
    # Neighbours that want the same line at the same time share one read of L2.
    l2_bytes = work.row_bytes / np.minimum(work.column_tiles, timing.l2_sharers)
    l2_bytes += work.column_bytes / np.minimum(work.row_tiles, timing.l2_sharers)
    fill_us = timing.block_us + work.tma * timing.descriptor_us + fetch_us + (work.stages - 1) * copy_us
    store_rate = np.where(work.descriptor_store, timing.store_bytes_per_us, timing.pointer_store_bytes_per_us)
    finish_us = work.stored_bytes / store_rate + work.epilogue_bytes / timing.epilogue_bytes_per_us

    def step_of(blocks: Array) -> _Step:
        sharing = np.ceil(blocks / sms)
        return _Step(
            core_us=sharing * core_us,
            sm_fetch_us=sharing * fetch_us,
            l2_us=blocks * l2_bytes / timing.l2_bytes_per_us,
            latency_us=(timing.latency_us + sharing * (core_us + fetch_us)) / (work.stages - 1),
            # Alone on its SM, a block has nothing to run while its threads start copies and wait for them.
            issue_us=work.barriers * timing.barrier_us + 2 * copy_us,
        )

    slots = sms * work.occupancy
    full_waves, rest = np.divmod(work.tiles, slots)
    full, last = step_of(slots), step_of(rest)

    def in_all(of_full: Array, of_last: Array) -> Array:
        return np.asarray(work.steps * (full_waves * of_full + (rest > 0) * of_last))

    ends_us = np.ceil(work.tiles / slots) * (finish_us + (1 - work.persistent) * fill_us)
    dram_us = work.compulsory_bytes / timing.dram_bytes_per_us
    launch_us = timing.launch_us + work.persistent * fill_us
    launch_us += (work.part_bytes > 0) * timing.second_kernel_us + work.part_bytes / timing.dram_bytes_per_us
    alone, sm_steps = _Step(*map(in_all, full, last)), np.ceil(work.tiles / sms) * work.steps
    return Prediction(
        total_us=launch_us + _slowest(in_all(_slowest(*full), _slowest(*last)) + ends_us, dram_us),
        tensor_cores_us=sm_steps * work.math_us,
        shared_memory_us=sm_steps * shared_us,
        l2_us=np.maximum(alone.l2_us, alone.sm_fetch_us),
        dram_us=dram_us,
        latency_us=alone.latency_us,
        issue_us=alone.issue_us,
        overhead_us=launch_us + ends_us,
    )


def _slowest(*times: Array) -> Array:
    """A soft maximum: work that overlaps still gets in each other's way when it takes about as long."""
    return np.asarray(np.sqrt(np.sqrt(sum(np.square(np.square(time)) for time in times))))
