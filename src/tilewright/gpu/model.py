"""How long a kernel takes: waves of blocks, each a pipeline of steps. docs/kernels.md explains the terms."""

from typing import NamedTuple

import numpy as np

from tilewright.gpu.device import Gpu, Timing
from tilewright.gpu.plan import Array, Plans
from tilewright.gpu.product import COLUMNS, DEPTH, ROWS, Product

_PASSES = {"bias": 0.25, "relu": 0.25, "residual": 1.0, "gelu": 2.0, "gelu_tanh": 2.0}  # of work over a tile's results


class Work(NamedTuple):
    """What the model knows of each of many kernels. Bytes and times are those of one block."""

    math_us: Array  # of a step, on the Tensor Cores alone
    shared_bytes: Array  # written and read in a step
    fetched_bytes: Array  # in a step, without the padding
    pointer_bytes: Array  # in a step, whose addresses the threads compute
    gathered_bytes: Array
    stored_bytes: Array
    epilogue_bytes: Array
    descriptor_store: Array
    tma: Array
    stages: Array
    steps: Array
    tiles: Array
    occupancy: Array
    persistent: Array
    part_bytes: Array  # that a split reduction writes and reads back, in all
    compulsory_bytes: Array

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
    overhead_us: Array


def work_of(product: Product, gpu: Gpu, plans: Plans) -> Work:
    of_tile, of_depth, number = plans.choices.of_tile, plans.choices.of_depth, product.number
    rows, columns, depth = (product.extent(side) for side in (ROWS, COLUMNS, DEPTH))
    outputs, block_k = of_tile(lambda x: x.rows.length * x.columns.length), of_depth(lambda x: x.length)
    real_rows = of_tile(lambda x: rows / x.rows.count + columns / x.columns.count)
    tma, whole = of_tile(lambda x: x.loads == "tma"), plans.choices.split_k == 1
    gathered = of_tile(lambda x: x.rows.length * (not x.rows.vectors)) * of_depth(lambda x: "I" not in x.vectors)
    gathered += of_tile(lambda x: x.columns.length * (not x.columns.vectors)) * of_depth(lambda x: "W" not in x.vectors)
    touched = {name: float(product.layer.elements(name)) * product.bytes_of(name) for name in "IWO"}
    return Work(
        math_us=2e6 * gpu.sms * outputs * block_k / of_tile(lambda x: x.intrinsic.ops_per_second),
        shared_bytes=plans.stage_bytes + of_tile(lambda x: x.operand_rows) * block_k * number.bytes,
        fetched_bytes=real_rows * of_depth(lambda x: depth / x.count) * number.bytes,
        pointer_bytes=(1 - tma) * plans.stage_bytes,
        gathered_bytes=(1 - tma) * gathered * block_k * number.bytes,
        stored_bytes=outputs * np.where(whole, number.result_bytes, 4),
        epilogue_bytes=whole * outputs * number.result_bytes * sum(_PASSES[step] for step in product.epilogue),
        descriptor_store=whole * of_tile(lambda x: x.descriptor_store),
        tma=tma,
        stages=plans.choices.stages,
        steps=plans.steps,
        tiles=plans.tiles,
        occupancy=plans.occupancy,
        persistent=plans.persistent.astype(float),
        part_bytes=~whole * plans.choices.split_k * 4.0 * product.layer.elements("O"),
        compulsory_bytes=np.full_like(tma, sum(touched.values()) + touched["O"] * ("residual" in product.epilogue)),
    )


def predict(work: Work, sms: int, timing: Timing) -> Prediction:
    shared_us = work.shared_bytes / timing.shared_bytes_per_us
    issue_us = work.pointer_bytes / timing.pointer_bytes_per_us + work.gathered_bytes / timing.gather_bytes_per_us
    core_us = _slowest(work.math_us, shared_us) + issue_us
    wait_us = (timing.latency_us + core_us) / (work.stages - 1)
    store_rate = np.where(work.descriptor_store, timing.store_bytes_per_us, timing.pointer_store_bytes_per_us)
    finish_us = work.stored_bytes / store_rate + work.epilogue_bytes / timing.epilogue_bytes_per_us
    finish_us += (1 - work.persistent) * timing.block_us

    def wave_us(blocks: Array) -> Array:
        sharing = np.ceil(blocks / sms)
        fetch_us = work.fetched_bytes * np.maximum(sharing / timing.sm_bytes_per_us, blocks / timing.l2_bytes_per_us)
        step_us = _slowest(sharing * core_us, fetch_us, wait_us) + timing.step_us
        return (work.steps * step_us + finish_us) * (blocks > 0)

    slots = sms * work.occupancy
    full_waves, rest = np.divmod(work.tiles, slots)
    dram_us = work.compulsory_bytes / timing.dram_bytes_per_us
    overhead_us = timing.launch_us + work.tma * timing.descriptor_us
    overhead_us += (work.part_bytes > 0) * timing.second_kernel_us + work.part_bytes / timing.dram_bytes_per_us
    sm_steps = np.ceil(work.tiles / sms) * work.steps
    return Prediction(
        total_us=overhead_us + _slowest(full_waves * wave_us(slots) + wave_us(rest), dram_us),
        tensor_cores_us=sm_steps * work.math_us,
        shared_memory_us=sm_steps * (shared_us + issue_us),
        l2_us=sm_steps * work.fetched_bytes / timing.sm_bytes_per_us,
        dram_us=dram_us,
        latency_us=np.ceil(work.tiles / slots) * work.steps * wait_us,
        overhead_us=overhead_us,
    )


def _slowest(*times: Array) -> Array:
    """A soft maximum: work that overlaps still gets in each other's way when it takes about as long."""
    return np.cbrt(np.sum([time**3 for time in times], axis=0))  # type: ignore[no-any-return]
