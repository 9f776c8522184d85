"""Time many configurations of many shapes on a GPU, for fit.py to fit the model to.

python benchmarks/gpu/sweep.py kernels.csv [--gpu h100] [--configs 110] [--shapes "matmul 1x512x512x512" ...]
"""

import argparse
import csv
import random
import sys
from pathlib import Path

from compiling import compilers, into_cache
from shapes import Shape, vendor_shapes

from tilewright.gpu.catalog import load_gpu
from tilewright.gpu.device import Gpu
from tilewright.gpu.measure import Bench, launcher_of
from tilewright.gpu.ranking import rank
from tilewright.gpu.schedule import schedule
from tilewright.gpu.tiling import Config

OTHER_SHAPES = [
    *(f"stacked 3x{rows}x768x768 bias" for rows in (128, 1024, 4096)),
    *(f"matmul 1x{rows}x3072x768 bias gelu" for rows in (128, 1024, 4096)),
    *(f"matmul 1x{rows}x768x{depth} bias residual" for rows in (128, 1024, 4096) for depth in (768, 3072)),
    "matmul 1x4x768x2048",
    "matmul 1x1x1000x512",
    "matmul 1x256x256x16384",
    "matmul 1x333x1001x777",
    "matmul 1x1536x1536x1536",
    "matmul 1x256x4096x4096",
    "matmul 1x3000x640x2560",
    "matmul 1x32x11008x4096",
    "matmul 12x197x64x200",
    "matmul 8x1024x1024x128",
    "conv 8x224x3x64x7x2",
    "conv 32x56x64x128x3x2",
    "conv 1x7x512x512x3",
    "conv 8x14x256x256x3",
    "conv 16x35x96x96x3",
]


def sample(shape: Shape, gpu: Gpu, count: int) -> list[Config]:
    """The model's favourites, the best of the kinds of tile that it thinks less of, and a few at random."""
    ranked = [x.config for x in rank(shape.product(), gpu)]
    kinds = {x._replace(stages=x.stages > 3, split_k=x.split_k > 1): x for x in reversed(ranked)}
    others = sorted(set(kinds.values()) - set(ranked[: count // 3]), key=ranked.index)
    chosen = ranked[: count // 3] + others[: count // 2]
    rest = [x for x in ranked[: 8 * count] if x not in chosen]
    return chosen + random.Random(str(shape)).sample(rest, min(len(rest), count - len(chosen)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--gpu", default="h100")
    parser.add_argument("--configs", type=int, default=110, help="for each shape")
    parser.add_argument("--shapes", nargs="+", type=Shape.parse)
    options = parser.parse_args()
    gpu = load_gpu(options.gpu)
    shapes = options.shapes or [*vendor_shapes(), *map(Shape.parse, OTHER_SHAPES)]
    with compilers(gpu) as pool, options.output.open("x", buffering=1) as file:
        configs = pool.starmap(sample, [(shape, gpu, options.configs) for shape in shapes])
        compiled = pool.imap(
            into_cache, [(options.gpu, x, y) for x, ys in zip(shapes, configs, strict=True) for y in ys]
        )
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("shape", *Config._fields, "microseconds"))
        for shape, chosen in zip(shapes, configs, strict=True):
            bench = Bench(shape.product())
            for config in chosen:
                try:
                    next(compiled)
                    launch = launcher_of(schedule(bench.product, gpu, config))
                    bench.check(launch, config)
                    writer.writerow((shape, *config, f"{bench.time_us([launch], rounds=3)[0]:.2f}"))
                except Exception as error:  # one kernel's fault must not cost the rest of a long run
                    print(f"{shape}, {config}: {error!r:.200}", file=sys.stderr)


if __name__ == "__main__":
    main()
