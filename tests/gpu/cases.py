"""Layers of every kind that kernels cover, and for each a schedule of every kind that it has."""

from dataclasses import replace

from tilewright.gpu.catalog import load_gpu
from tilewright.gpu.device import NUMBER_TYPES
from tilewright.gpu.plan import Planner
from tilewright.gpu.product import as_product, channels_last
from tilewright.gpu.ranking import rank
from tilewright.gpu.schedule import schedule
from tilewright.gpu.tiling import panels
from tilewright.workload import parse_einsum
from tilewright.workload.builders import Window, convolution

LINEAR = "O[m,k] += I[m,c] * W[k,c]"


def einsum(text, dtype="fp16", epilogue=(), stacked=None, **sizes):
    return as_product(parse_einsum(text, sizes), NUMBER_TYPES[dtype], epilogue, stacked=stacked)


def conv(*windows, dtype="fp16", epilogue=(), last=True, **sizes):
    layer = convolution("conv", [Window.sliding(*window) for window in windows], **sizes)
    return as_product(layer, NUMBER_TYPES[dtype], epilogue, channels_last(layer) if last else None)


CASES = {
    "linear": einsum(LINEAR, epilogue=("bias", "gelu"), m=256, k=384, c=128),
    "ragged": einsum(LINEAR, epilogue=("bias", "residual", "relu"), m=200, k=328, c=136),
    "primes": einsum(LINEAR, epilogue=("gelu_tanh", "residual"), m=37, k=53, c=71),
    "formulas": einsum(LINEAR, epilogue=("bias", "mish", "residual", "hardswish"), m=40, k=72, c=48),
    "one row": einsum(LINEAR, epilogue=("bias",), m=1, k=1000, c=512),
    "row-major": einsum("O[m,k] += I[m,c] * W[c,k]", "bf16", ("bias",), m=130, k=192, c=96),
    "both transposed": einsum("O[k,m] += I[c,m] * W[c,k]", epilogue=("bias",), m=72, k=40, c=100),
    "batched": einsum("O[b,m,k] += I[b,m,c] * W[b,k,c]", epilogue=("bias",), b=3, m=70, k=48, c=64),
    "heads": einsum("O[b,h,q,s] += I[b,q,h,d] * W[b,s,h,d]", b=2, h=3, q=40, s=24, d=32),
    "int8": einsum(LINEAR, "int8", ("bias", "relu"), m=100, k=96, c=272),
    "int8 row-major": einsum("O[m,k] += I[m,c] * W[c,k]", "int8", m=64, k=80, c=70),
    "vector": einsum("O[m] += I[m,c] * W[c]", epilogue=("bias", "residual"), m=90, c=200),
    "outer": einsum("O[m,k] += I[m] * W[k]", m=40, k=24),
    "stacked": einsum("O[p,m,k] += I[m,c] * W[p,k,c]", epilogue=("bias",), stacked="P", p=3, m=130, k=128, c=128),
    "stacked pair": einsum("O[p,m,k] += I[m,c] * W[p,k,c]", epilogue=("bias",), stacked="P", p=2, m=20, k=40, c=24),
    "stacked vectors": einsum("O[p,m,k] += I[m,c] * W[p,k,c]", epilogue=("bias",), stacked="P", p=2, m=24, k=1, c=8),
    "window on W": einsum("O[k,p] += I[k,c,r] * W[c,p+r-1]", k=20, p=30, c=8, r=3),
    "3x3": conv((7, 3, 1, 1), (6, 3, 1, 1), epilogue=("bias", "residual", "relu"), batch=5, channels=40, filters=72),
    "7x7x3": conv((20, 7, 2, 3), (20, 7, 2, 3), epilogue=("bias", "relu"), channels=3, filters=64),
    "channels first": conv((9, 3, 1, 1), (9, 3, 1, 1), last=False, epilogue=("bias",), channels=8, filters=24),
    "grouped": conv((9, 3, 2, 1), (8, 3, 1, 2, 2), epilogue=("bias",), batch=2, groups=2, channels=16, filters=16),
    "strided 1x1": conv((8, 1, 2), (8, 1, 2), dtype="bf16", batch=3, channels=32, filters=32),
    "3d int8": conv((4, 2), (5, 3, 1, 1), (4, 3, 1, 1), dtype="int8", channels=32, filters=16),
}


def variants(product, emit="triton", gpu="h100"):
    """The best schedule of each kind, on GPUs of so few SMs that small layers get large tiles, several a block."""
    gpu, found = load_gpu(gpu), {}
    for device in (replace(gpu, sms=4), replace(gpu, sms=1)):
        planner, configs = Planner(product, device, emit), [x.config for x in rank(product, device, emit)]
        for config, persistent in zip(configs, planner.plans(planner.choices(configs)).persistent, strict=True):
            large = config.block_m * config.block_n >= 128 * 128 and config.split_k == 1
            kind = (
                config.loads,
                config.split_k > 1,
                persistent,
                large and (persistent or len(panels(config.block_n)) > 1),
            )
            if kind not in found:
                found[kind] = schedule(product, device, config, emit)
    return list(found.values())


def interpreted_error(chosen):
    """For a process in which Triton's interpreter is on."""
    import torch

    from tilewright.gpu.emit import source_of
    from tilewright.gpu.tensors import expected, kernel_error, random_arguments
    from tilewright.gpu.triton_runtime import load

    torch.manual_seed(0)
    arguments = random_arguments(chosen.product, "cpu")
    result = load(source_of(chosen)).run(**{name: value for name, value in arguments.items() if name != "out"})
    return kernel_error(result, expected(chosen.product, arguments))


def far_apart_error(chosen, stride):
    """The same for windows of three taps, `stride` apart. Memory between them is never touched, so it takes no room."""
    import torch

    from tilewright.gpu.emit import source_of
    from tilewright.gpu.tensors import kernel_error
    from tilewright.gpu.triton_runtime import load

    torch.manual_seed(0)
    x, w, out = (chosen.product.views[name].shape for name in "IWO")
    x, w, windows = torch.empty(x, dtype=torch.half), torch.randn(w).half(), torch.randn(out[0], *w[1:]).half()
    places = stride * torch.arange(out[0])[:, None] + torch.arange(3) - 1
    inside = (places >= 0) & (places < len(x))
    x[places[inside]], windows[~inside] = windows[inside], 0
    return kernel_error(load(source_of(chosen)).run(x, w), windows.flatten(1).float() @ w.flatten(1).float().T)


def random_product(rng):
    """A product or a convolution of any type and layout, with sizes that are round, nearly round or odd."""

    def size(most):
        return max(1, rng.randint(1, most) // (unit := rng.choice([1, 8, 16, 64, 64])) * unit)

    dtype = rng.choice(["fp16", "bf16", "int8"])
    steps = ["bias", "residual", "relu" if dtype == "int8" else rng.choice(["relu", "gelu", "gelu_tanh"])]
    epilogue = tuple(rng.sample(steps, rng.randint(0, 3)))
    if rng.random() < 0.4:
        windows = [(rng.randint(7, 40), rng.choice([1, 3, 5]), rng.choice([1, 1, 2]), rng.randint(0, 2)) for _ in "yx"]
        sizes = {"batch": size(40), "groups": rng.choice([1, 1, 2]), "channels": size(200), "filters": size(400)}
        return conv(*windows, dtype=dtype, epilogue=epilogue, last=rng.random() < 0.85, **sizes)
    x, w, out = (",".join(rng.sample(loops, 2)) for loops in ("mc", "kc", "mk"))
    sizes = {"b": rng.choice([1, 1, 5]), **{loop: size(rng.choice([200, 4000])) for loop in "mkc"}}
    return einsum(f"O[b,{out}] += I[b,{x}] * W[b,{w}]", dtype, epilogue, **sizes)
