"""A fused group's configurations, ranked by the model of single products, and the one that is emitted."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from tilewright.errors import DoesNotFit
from tilewright.gpu.device import RESERVED_SHARED_BYTES, SHARED, THREAD_REGISTERS, WARP_THREADS, Gpu, Intrinsic
from tilewright.gpu.fused.group import Block, Group
from tilewright.gpu.model import Work, predict
from tilewright.gpu.product import MAX_SIZE
from tilewright.gpu.ranking import Ranked, in_order
from tilewright.gpu.tiling import Config, Emit

_MOST_SUMS = 160  # of a thread; the scores of a step count, though they live only for part of it
_OTHER_REGISTERS, _SCRATCH_BYTES = 56, 2048
_OPERATIONS_PER_US = 128 * 1700  # of an SM's threads: an estimate, from 128 lanes at 1.7 GHz


@dataclass(frozen=True)
class FusedSchedule:
    emit: ClassVar[Emit] = "triton"
    steps: ClassVar[tuple[()]] = ()  # it is not derived step by step

    group: Group
    gpu: Gpu
    config: Config

    @cached_property
    def block(self) -> Block:
        return self.group.block(self.config)

    @property
    def intrinsic(self) -> Intrinsic:
        """The fastest whose rows fit the tile."""
        fitting = self.gpu.intrinsics_for(self.group.number, self.emit)
        return next((x for x in fitting if self.config.block_m % x.m == 0), fitting[-1])

    @property
    def shared_bytes(self) -> int:
        block = self.block
        return self.config.stages * (block.row_bytes + block.column_bytes) + block.held_bytes + _SCRATCH_BYTES

    @property
    def occupancy(self) -> int:
        """The blocks that an SM holds at once; 0 if it cannot run one."""
        gpu, warps = self.gpu, self.config.warps
        sums = self.block.sums // (warps * WARP_THREADS)
        registers = min(THREAD_REGISTERS + 1, sums + _OTHER_REGISTERS) * warps * WARP_THREADS
        most = min(gpu.registers // registers, gpu.warps // warps)
        return (sums <= _MOST_SUMS) * min(most, gpu.shared_bytes // (self.shared_bytes + RESERVED_SHARED_BYTES))

    @property
    def nest(self) -> str:
        return "\n".join(self.group.nest(self.config, self.intrinsic))


def rank_group(group: Group, gpu: Gpu) -> list[Ranked]:
    """Every configuration that fits, the fastest first."""
    tried = (FusedSchedule(group, gpu, config) for config in group.configs(gpu))
    fitting = [x for x in tried if x.occupancy and x.block.tiles <= MAX_SIZE]
    if not fitting:
        raise DoesNotFit(f"No tile of {group.name} fits {gpu.name}. Check its shared_memory, or use --no-fuse.")
    rows = list(map(_work, fitting))
    work = Work(*(np.array([row[name] for row in rows], float) for name in Work._fields))
    return in_order([x.config for x in fitting], np.array(predict(work, gpu.sms, gpu.timing)))


def _work(schedule: FusedSchedule) -> dict[str, float]:
    """By the fields of `Work`."""
    group, config, block, intrinsic = schedule.group, schedule.config, schedule.block, schedule.intrinsic
    tma, fetched = config.loads == "tma", block.row_bytes + block.column_bytes
    # Each warp, or group of warps, reads all of the other side.
    readers = max(1, config.block_m // (intrinsic.m if intrinsic.reads == SHARED else 2 * intrinsic.m))
    passed = (*group.inputs.values(), *group.outputs.values())
    return {
        "math_us": 2e6 * schedule.gpu.sms * block.macs / intrinsic.ops_per_second
        + block.vector_operations / _OPERATIONS_PER_US,
        "shared_bytes": fetched + block.row_bytes + readers * block.column_bytes,
        "row_bytes": block.row_bytes,
        "column_bytes": block.column_bytes,
        "pointer_bytes": block.row_bytes + (not tma) * block.column_bytes,
        "gathered_bytes": 0,
        "barriers": config.warps / 4 * 2 * (1 + tma),
        "steps": block.steps,
        "stored_bytes": block.stored_bytes,
        "epilogue_bytes": block.stored_bytes,
        "tiles": block.tiles,
        "row_tiles": block.row_tiles,
        "column_tiles": block.column_tiles,
        "stages": config.stages,
        "occupancy": schedule.occupancy,
        "part_bytes": block.part_bytes,
        "compulsory_bytes": sum(math.prod(x.shape) for x in passed) * group.number.bytes,
        "asynchronous": intrinsic.reads == SHARED,
        "tma": tma,
        "descriptor_store": False,
        "persistent": False,
    }
