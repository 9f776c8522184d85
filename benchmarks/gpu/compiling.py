"""Compiling many kernels on all cores, ahead of the process that times them."""

import multiprocessing
import os
from multiprocessing.pool import Pool

from shapes import Shape

from tilewright.gpu.catalog import load_gpu
from tilewright.gpu.emit import source_of
from tilewright.gpu.schedule import schedule
from tilewright.gpu.tiling import Config
from tilewright.gpu.triton_runtime import compile_triton


def compilers() -> Pool:
    """Call it before the first use of CUDA, which does not survive a fork. The workers inherit these imports."""
    import torch  # noqa: F401
    import triton  # noqa: F401

    return multiprocessing.get_context("fork").Pool(max(1, len(os.sched_getaffinity(0)) - 1))


def into_cache(job: tuple[str, Shape, Config]) -> int:
    """Compile a kernel into Triton's cache, and return the bytes of shared memory that it takes."""
    gpu, shape, config = job
    chosen = schedule(shape.product(), load_gpu(gpu), config)
    return compile_triton(chosen, source_of(chosen)).shared_bytes
