"""Our kernels beside cuBLAS, cuDNN and torch.compile on one GPU. Every result is checked against fp32 first.

python benchmarks/gpu/benchmark.py [--gpu h100] [--only vendor slides gelu attention bert]
"""

import argparse
import copy
from collections.abc import Sequence
from functools import partial
from statistics import geometric_mean

import torch
import triton
from bert import encoder
from compiling import compilers, into_cache
from shapes import Shape, vendor_shapes
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from tilewright.gpu.catalog import load_gpu
from tilewright.gpu.device import NUMBER_TYPES, Gpu
from tilewright.gpu.fused.attention import plain_attention
from tilewright.gpu.fused.group import Passed
from tilewright.gpu.fused.schedule import FusedSchedule, rank_group
from tilewright.gpu.measure import TUNED, Bench, Launcher, WrongResult, launcher_of, time_us, tune
from tilewright.gpu.product import Product
from tilewright.gpu.ranking import rank
from tilewright.gpu.schedule import schedule
from tilewright.gpu.tensors import relative_error
from tilewright.report.tables import echo, table

SLIDES = ["matmul 1x8192x8192x8192", "conv 256x14x256x512x3", "matmul 1x1024x1024x1024", "matmul 384x128x128x64"]
GELU = Shape.parse("matmul 1x4096x3072x768 bias gelu")
BERT_SIZES = [(1, 128), (8, 128), (32, 128), (8, 512)]
BERT_TOLERANCE = 1e-2  # twelve layers of fp16; PyTorch's own error is printed beside ours
VENDOR_TOLERANCE = 1e-2  # cuBLAS may add the parts of a split sum in fp16, and cuDNN may choose Winograd or FFT
ROUNDS = 21
# Batch, heads, heads of keys, queries, keys, width, and whether it is causal.
ATTENTIONS = [(max(1, 16384 // n), 16, 16, n, n, 128, causal) for n in (512, 2048, 16384) for causal in (False, True)]
ATTENTIONS += [(8, 12, 12, 512, 512, 64, False), (1, 32, 8, 1, 8192, 128, False), (32, 32, 8, 1, 2048, 128, False)]
BACK_ENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]


def vendor(shape: Shape) -> Launcher:
    """cuBLAS or cuDNN, on the tensors that our kernels take."""

    def matmul(x: Tensor, w: Tensor, out: Tensor) -> Tensor:
        return torch.mm(x[0], w[0].T)[None] if len(x) == 1 else torch.bmm(x, w.mT)

    def conv(x: Tensor, w: Tensor, out: Tensor) -> Tensor:
        return functional.conv2d(x[:, 0], w[0], padding=shape.sizes[4] // 2)[:, None]

    return conv if shape.op == "conv" else matmul


def picked_and_tuned(product: Product, gpu: Gpu) -> tuple[list[Launcher], str]:
    """The model's pick and the best of its first few. Both are timed anew later, so luck in tuning counts nothing."""
    ranked = rank(product, gpu)[:TUNED]
    configs = ranked[0].config, tune(product, gpu, "triton", ranked)[0].config
    return [launcher_of(schedule(product, gpu, config)) for config in configs], str(configs[1])


def checked_us(bench: Bench, theirs: Sequence[Launcher], ours: Sequence[Launcher], rounds: int = ROUNDS) -> list[float]:
    for launch in theirs:
        bench.check(launch, "PyTorch", VENDOR_TOLERANCE)
    for number, launch in enumerate(ours, 1):
        bench.check(launch, f"Our kernel {number}")
    return bench.time_us([*theirs, *ours], rounds)


def against_vendor(gpu: Gpu) -> str:
    rows, ratios = [], []
    for shape in vendor_shapes():
        bench = Bench(shape.product())
        ours, config = picked_and_tuned(bench.product, gpu)
        theirs, picked, tuned = checked_us(bench, [vendor(shape)], ours)
        ratios.append((theirs / picked, theirs / tuned))
        rows.append((shape, *_figures(theirs, picked, tuned, *ratios[-1]), config))
    picked, tuned = zip(*ratios, strict=True)
    rows.append(("least", "", "", "", *_figures(min(picked), min(tuned))))
    mean = "geometric mean", "", "", "", *_figures(geometric_mean(picked), geometric_mean(tuned))
    header = "shape", "vendor µs", "picked µs", "tuned µs", "picked ×", "tuned ×", "tuned configuration"
    return table(header, rows, align="lrrrrrl", footer=mean)


def against_fp32(gpu: Gpu) -> str:
    rows, ratios = [], []
    for shape in map(Shape.parse, SLIDES):
        bench = Bench(shape.product())
        wmma = rank(bench.product, gpu, "cuda")[0].config
        schedules = [schedule(bench.product, gpu, rank(bench.product, gpu)[0].config)]
        schedules += [schedule(bench.product, gpu, wmma, "cuda", tensor_cores) for tensor_cores in (True, False)]
        times = checked_us(bench, [], list(map(launcher_of, schedules)), rounds=7)
        fp32 = []
        for layout in (torch.preserve_format, torch.contiguous_format):  # whichever the vendor likes better
            sets = [
                {name: x.to(torch.float32, memory_format=layout) for name, x in each.items()} for each in bench.sets
            ]
            fp32 += time_us([vendor(shape)], sets)
        ratios.append([min(fp32) / times[0], min(fp32) / times[1], times[2] / times[1]])
        rows.append((shape, *_figures(min(fp32), *times, *ratios[-1])))
    mean = "geometric mean", "", "", "", "", *_figures(*map(geometric_mean, zip(*ratios, strict=True)))
    header = "shape", "fp32 µs", "Triton µs", "WMMA µs", "plain CUDA µs", "Triton ×", "WMMA ×", "WMMA over plain"
    return table(header, rows, footer=mean)


def fused_gelu(gpu: Gpu) -> str:
    def separate(x: Tensor, w: Tensor, bias: Tensor, out: Tensor) -> Tensor:
        return functional.gelu(functional.linear(x, w[0], bias[0]))

    bench = Bench(GELU.product())
    theirs, picked, tuned = checked_us(bench, [separate], picked_and_tuned(bench.product, gpu)[0])
    header = "shape", "PyTorch µs", "picked µs", "tuned µs", "picked ×", "tuned ×"
    return table(header, [(GELU, *_figures(theirs, picked, tuned, theirs / picked, theirs / tuned))])


def against_attention(gpu: Gpu) -> str:
    """Against the fastest of PyTorch's back ends that takes the shape."""
    rows, number = [], NUMBER_TYPES["fp16"]
    for batch, heads, key_heads, tokens, keys, width, causal in ATTENTIONS:
        shapes = dict.fromkeys(("q", "out"), (batch, heads, tokens, width)) | dict.fromkeys(
            "kv", (batch, key_heads, keys, width)
        )
        group = plain_attention(
            number, {name: Passed.dense(x, number.torch) for name, x in shapes.items()}, width**-0.5, causal
        )
        ranked, bench = rank_group(group, gpu)[:TUNED], Bench(group)
        configs = ranked[0].config, tune(group, gpu, "triton", ranked)[0].config
        theirs = [partial(_attend, kind, causal) for kind in BACK_ENDS if _takes(kind, causal, bench)]
        *times, picked, tuned = checked_us(bench, theirs, [launcher_of(FusedSchedule(group, gpu, x)) for x in configs])
        rows.append((group.summary, *_figures(min(times), picked, tuned, min(times) / picked, min(times) / tuned)))
    return table(("shape", "PyTorch µs", "picked µs", "tuned µs", "picked ×", "tuned ×"), rows)


def _attend(kind: SDPBackend, causal: bool, q: Tensor, k: Tensor, v: Tensor, out: Tensor) -> Tensor:
    with sdpa_kernel(kind):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1])


def _takes(kind: SDPBackend, causal: bool, bench: Bench) -> bool:
    try:
        _attend(kind, causal, **bench.sets[0])
    except RuntimeError:
        return False
    return True


@torch.no_grad()
def whole_bert(gpu: Gpu) -> str:
    from tilewright.gpu.torch_backend import backend

    model, rows = encoder().to("cuda", torch.half), []
    exact = copy.deepcopy(model).float()
    for batch, length in BERT_SIZES:
        torch.compiler.reset()
        x = torch.randn(batch, length, 768, device="cuda", dtype=torch.half)
        models = [model, torch.compile(model, dynamic=False), torch.compile(model, backend=backend, dynamic=False)]
        errors = [relative_error(each(x), exact(x.float())) for each in models]
        if max(errors) > BERT_TOLERANCE:
            raise WrongResult(f"BERT at {batch} × {length} is off by {errors}.")
        eager, compiled, ours = time_us([lambda x, run=each: run(x) for each in models], [{"x": x}], 5 * ROUNDS)
        rows.append(
            (
                f"{batch} × {length}",
                *_figures(eager, compiled, ours, compiled / ours),
                *(f"{e:.1e}" for e in errors[::2]),
            )
        )
    header = "BERT-base", "PyTorch µs", "torch.compile µs", "ours µs", "over torch.compile", "PyTorch's error", "ours"
    return table(header, rows)


def _figures(*values: float) -> list[str]:
    return [f"{value:,.2f}" if value < 100 else f"{value:,.0f}" for value in values]


PARTS = {
    "vendor": against_vendor,
    "slides": against_fp32,
    "gelu": fused_gelu,
    "attention": against_attention,
    "bert": whole_bert,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", default="h100")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    gpu = load_gpu(options.gpu)
    with compilers(gpu) as pool:
        if "vendor" in options.only:
            jobs = [(options.gpu, x, y.config) for x in vendor_shapes() for y in rank(x.product(), gpu)[:TUNED]]
            pool.map(into_cache, jobs)
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    echo(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, Triton {triton.__version__}\n")
    for part in options.only:
        echo(PARTS[part](gpu) + "\n")


if __name__ == "__main__":
    main()
