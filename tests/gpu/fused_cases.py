"""PyTorch modules whose layers form fused groups. The functions are for a process with Triton's interpreter on."""

import math
from dataclasses import replace
from random import Random

import torch
from torch import nn
from torch.nn import functional

import tilewright
from tilewright.gpu.catalog import load_gpu
from tilewright.gpu.device import NUMBER_TYPES
from tilewright.gpu.emit import source_of
from tilewright.gpu.fused.attention import plain_attention
from tilewright.gpu.fused.group import Passed
from tilewright.gpu.fused.schedule import FusedSchedule, rank_group
from tilewright.gpu.tensors import Guarded, expected_rows, kernel_error, random_arguments
from tilewright.gpu.triton_runtime import load
from tilewright.workload.attention import Band


class Function(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleDict(parts)

    def forward(self, *inputs):
        return self.function(*inputs, **self.parts)


def written_out(q, k, v):
    hidden = torch.ones(q.shape[2], k.shape[2]).triu(1).bool()
    return torch.softmax((q @ k.mT / math.sqrt(q.shape[-1])).masked_fill(hidden, -math.inf), -1) @ v


def repeated_heads(q, k, v):
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    return torch.softmax(torch.tanh(q @ k.mT / 20) * 5, -1) @ v


def pre_norm(x, skip, out, norm):
    summed = out(x) + skip
    return norm(summed), summed


SDPA = functional.scaled_dot_product_attention
HEADS = [(2, 3, 37, 24)] * 3
SHARED = [(2, 6, 20, 16), (2, 2, 45, 16), (2, 2, 45, 40)]
# A function, its inputs' shapes, its submodules, and a word of the group's summary.
MODULES = {
    "operator": (SDPA, HEADS, dict, "Attention, 2 × 3 heads, 37 queries"),
    "causal operator": (lambda q, k, v: SDPA(q, k, v, is_causal=True, scale=0.3), HEADS, dict, "Causal"),
    "shared heads": (lambda q, k, v: SDPA(q, k, v, enable_gqa=True), SHARED, dict, "6 heads that share 2"),
    "written out": (written_out, HEADS, dict, "Causal"),
    "repeated and capped": (repeated_heads, SHARED, dict, "6 heads that share 2"),
    "added mask": (lambda q, k, v, mask: SDPA(q, k, v, mask), [*HEADS, (2, 1, 37, 37)], dict, "Attention"),
    "gated": (
        lambda x, gate, up: functional.silu(gate(x)) * up(x),
        [(2, 21, 40)],
        lambda: {"gate": nn.Linear(40, 72), "up": nn.Linear(40, 72, bias=False)},
        "A gated pair of products of 42 × 72 × 40",
    ),
    "post-norm": (
        lambda x, skip, out, norm: norm(out(x) + skip),
        [(70, 50), (70, 90)],
        lambda: {"out": nn.Linear(50, 90), "norm": nn.LayerNorm(90)},
        "A product of 70 × 90 × 50 with its",
    ),
    "pre-norm": (
        pre_norm,
        [(1, 48), (1, 64)],
        lambda: {"out": nn.Linear(48, 64, bias=False), "norm": nn.RMSNorm(64, eps=1e-5)},
        "A product of 1 × 64 × 48 with its",
    ),
}


def built(name):
    torch.manual_seed(0)
    function, shapes, parts, _ = MODULES[name]
    module = Function(function, **parts()).eval()
    for parameter in module.parameters():
        parameter.data = (parameter.data + 0.1 * torch.randn_like(parameter)).half().float()
    return module, tuple(torch.randn(shape).half().float() for shape in shapes)


def kernel_of(name, gpu="h100"):
    return tilewright.kernel(built(name), gpu, fuse=True)


def kinds(group, gpu="h100"):
    """The best schedule of each kind, on the GPU and on one of a single SM."""
    found = {}
    for device in (load_gpu(gpu), replace(load_gpu(gpu), sms=1)):
        for config, *_ in rank_group(group, device):
            found.setdefault(
                (config.loads, config.split_k > 1, config.block_m > 16), FusedSchedule(group, device, config)
            )
    return list(found.values())


def module_errors(name):
    """Of each kind of kernel against the module itself, and of the rows that tuning checks against."""
    (module, inputs), group = built(name), kernel_of(name).schedule.group
    stored = {f"p_{name.replace('.', '_')}": x for name, x in module.named_parameters()}
    stored |= {f"inputs_{number}": x for number, x in enumerate(inputs)}
    given = {name: stored[x.source] for name, x in group.inputs.items() if x.source}
    given = {
        name: x.detach().half()
        for name, x in (given | dict(zip("qkv", inputs, strict=False))).items()
        if name in group.inputs
    }
    with torch.no_grad():
        wanted = module(*inputs)
    wanted = wanted if isinstance(wanted, tuple) else (wanted,)
    rows, reference = expected_rows(group, given | {"out": wanted[0]})
    errors = [kernel_error(reference, wanted[0].flatten(0, -2)[rows])]
    for schedule in kinds(group):
        results = load(source_of(schedule)).run(**given)
        pairs = zip(results if isinstance(results, tuple) else (results,), wanted, strict=True)
        errors += [kernel_error(ours.reshape(theirs.shape), theirs) for ours, theirs in pairs]
    return errors


def own_epilogue_error():
    """A convolution with its bias, a learnt slope and an activation, against the module."""
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(8, 24, 3, padding=1), nn.PReLU(24), nn.SiLU()).half().float().eval()
    x = torch.randn(2, 8, 6, 5).half().float()
    result = tilewright.kernel((module, (x,)), epilogue="layer")
    tensors = x, module[0].weight, module[0].bias, module[1].weight[:, None, None].expand(2, 24, 6, 5)
    shapes = (result.schedule.product.views[name].shape for name in ("I", "W", "bias", "residual"))
    with torch.no_grad():
        ours = load(result.source).run(
            *(each.half().reshape(shape) for each, shape in zip(tensors, shapes, strict=True))
        )
        return kernel_error(ours.flatten(1, 2), module(x))


def random_attention(seed):
    rng = Random(seed)
    number, batch, key_heads = NUMBER_TYPES[rng.choice(["fp16", "fp16", "bf16"])], rng.randint(1, 2), rng.randint(1, 2)
    heads, keys = key_heads * rng.choice([1, 1, 3, 4]), rng.choice([1, 64, *(rng.randint(2, 300) for _ in range(4))])
    tokens = rng.choice([1, min(keys, 90), rng.randint(1, min(keys, 70))])
    width = rng.choice([8, 20, 32, 64, 80])
    shapes = {"q": (heads, tokens, width), "k": (key_heads, keys, width)}
    shapes |= {"v": (key_heads, keys, (wide := rng.choice([width, 24]))), "out": (heads, tokens, wide)}
    tensors = {name: Passed.dense((batch, *shape), number.torch) for name, shape in shapes.items()}
    reach, first = float(rng.randint(0, 100)), keys - tokens
    band = rng.choice([None, Band(first), Band(first), Band(first, 0.0, reach), Band(first, -reach, reach)])
    lengths = [rng.randint(0, keys) for _ in range(batch)] if rng.random() < 0.4 else None
    return replace(plain_attention(number, tensors, width**-0.5, False), band=band), lengths, rng


def attention_error(seed):
    """Against PyTorch in fp32 with a mask that is written out, and what the case has."""
    torch.manual_seed(seed)
    group, lengths, rng = random_attention(seed)
    schedule, arguments = rng.choice(kinds(group)), random_arguments(group, "cpu")
    q, k, v = (arguments[name].float() for name in "qkv")
    counts, (first, low, high) = torch.tensor(lengths or [group.keys]), group.band or Band(0, -math.inf)
    key, length = torch.arange(group.keys), counts[:, None, None, None]
    distance = (first + length - group.keys).clamp(min=0) + torch.arange(group.tokens)[:, None] - key
    wanted = SDPA(q, k, v, (key < length) & (low <= distance) & (distance <= high), enable_gqa=True)
    for name in "kv" * bool(lengths):
        arguments[name].masked_fill_((key >= length).mT, math.nan)
    out = Guarded(arguments.pop("out"))
    load(source_of(schedule)).launch(**arguments, out=out.tensor, lengths=lengths and counts.int())
    has = {
        "causal": low == 0 and high == math.inf,
        "window": high < math.inf,
        "shared heads": group.sharers > 1,
        "decoding": group.tokens == 1,
        "lengths": bool(lengths),
        "split keys": schedule.config.split_k > 1,
        "descriptors": schedule.config.loads == "tma",
        "several tiles": schedule.block.row_tiles > 1,
    }
    return kernel_error(out.tensor, wanted) if out.is_intact else math.inf, group.number.name, has
