"""Compiling many kernels on all cores, ahead of the process that times them."""

import multiprocessing
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.pool import Pool

from shapes import Shape

from tilewright.errors import UserError
from tilewright.gpu.catalog import load_gpu
from tilewright.gpu.device import Gpu
from tilewright.gpu.emit import source_of
from tilewright.gpu.measure import require_gpu
from tilewright.gpu.schedule import schedule
from tilewright.gpu.tiling import Config
from tilewright.gpu.triton_runtime import compile_triton


@contextmanager
def compilers(gpu: Gpu) -> Iterator[Pool]:
    """Workers, or an exit if the GPU is absent. Call it before the first use of CUDA, which does not survive a fork."""
    import torch  # noqa: F401  # for the workers to inherit
    import triton  # noqa: F401

    with multiprocessing.get_context("fork").Pool(max(1, len(os.sched_getaffinity(0)) - 1)) as pool:
        try:
            require_gpu(gpu)
        except UserError:
            sys.exit(f"This needs the {gpu.name}, and PyTorch finds no such GPU. Name another with --gpu.")
        yield pool


def into_cache(job: tuple[str, Shape, Config]) -> int:
    """Compile a kernel into Triton's cache, and return the bytes of shared memory that it takes."""
    gpu, shape, config = job
    chosen = schedule(shape.product(), load_gpu(gpu), config)
    return compile_triton(chosen, source_of(chosen)).shared_bytes
