"""Small PyTorch models for the torch.compile back end, and a way to run one through it."""

import copy
import warnings

import torch
from torch import nn
from torch.nn import functional

from tilewright.gpu.tensors import relative_error


class Encoder(nn.Module):
    """A layer of BERT."""

    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.mix = (nn.Linear(32, 32) for _ in range(4))
        self.widen, self.narrow = nn.Linear(32, 64), nn.Linear(64, 32)
        self.norm, self.dropout = nn.LayerNorm(32), nn.Dropout()

    def forward(self, x):
        heads = (part(x).unflatten(-1, (2, 16)).transpose(1, 2) for part in (self.query, self.key, self.value))
        attended = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        x = self.norm(self.dropout(self.mix(attended)) + x)
        return self.norm(x + self.narrow(functional.gelu(self.widen(x))))


class Convolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.body = nn.Conv2d(3, 16, 5, 2, 2), nn.Conv2d(16, 16, 3, padding=1, groups=2)
        self.depthwise, self.along = nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.Conv1d(16, 8, 3, dilation=2)

    def forward(self, x):
        x = self.stem(x).relu()
        return self.along(self.depthwise((self.body(x) + x).relu()).flatten(2))


class Traps(nn.Module):
    """Steps that look like epilogues and are not."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(16, 16, bias=False), nn.Linear(16, 16)
        self.column = nn.Parameter(torch.randn(16, 1))

    def forward(self, x):
        read_twice = self.second(x)
        by_row = self.first(read_twice.relu()) + self.column
        scaled = torch.add(by_row @ x.T, x, alpha=2)
        batched = functional.gelu(scaled.view(2, 8, 16) @ x.view(2, 16, 8), approximate="tanh")
        return batched.flatten().repeat(2) + read_twice.flatten()


class Strided(nn.Module):
    """Reads the storage of results that our kernels lay out differently from PyTorch."""

    def __init__(self):
        super().__init__()
        self.convolution, self.linear = nn.Conv2d(8, 8, 3), nn.Linear(12, 24)

    def forward(self, x):
        rows = x.view(24, 12)
        results = 2 * self.convolution(x), (rows.repeat(1, 2).T + self.linear(rows)).relu(), self.linear(2 * rows)
        return torch.stack([result.as_strided((4, 5), (7, 1)) for result in results])


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(nn.Linear(16, 8) for _ in range(17))

    def forward(self, x):
        return torch.stack([expert(x) for expert in self.experts])


MODELS = {
    "encoder": (Encoder, (2, 9, 32)),
    "convolutions": (Convolutions, (2, 3, 9, 8)),
    "traps": (Traps, (16, 16)),
    "strided": (Strided, (1, 8, 6, 6)),
    "experts": (Experts, (4, 16)),
}


def cache_key():
    from tilewright.gpu.torch_backend import _Rewrite

    return _Rewrite().uuid()


def compiled_run(name, device="cpu", inductor=True, **settings):
    """The error against PyTorch in fp32, and the operator, weight count and epilogue of each of our calls."""
    from torch._dynamo.backends.common import aot_autograd
    from torch._inductor.decomposition import select_decomp_table
    from torch._inductor.fx_passes.post_grad import view_to_reshape

    from tilewright.gpu import torch_backend

    calls, rewrite = [], torch_backend.rewrite

    def recording(graph):
        rewrite(graph)
        ours = (node for node in graph.nodes if str(node.target).startswith("tilewright."))
        calls.extend((str(node.target).split(".")[1], len(node.args[1]), node.args[4]) for node in ours)

    def without_inductor(module, _):
        view_to_reshape(module)
        recording(module.graph)
        module.recompile()
        return module

    torch.manual_seed(0)
    torch.compiler.reset()
    build, shape = MODELS[name]
    model, x = build().eval().to(device, torch.half), torch.randn(shape).to(device, torch.half)
    backend = torch_backend.backend
    if not inductor:
        backend = aot_autograd(fw_compiler=without_inductor, decompositions=select_decomp_table())
    torch_backend.rewrite = recording
    try:
        with torch.no_grad(), torch.compiler.config.patch(force_disable_caches=True), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compiled = torch.compile(model, backend=backend, fullgraph=True, **settings)
            result = [compiled(x).clone() for _ in range(3 if device == "cuda" else 1)][-1]
            return relative_error(result, copy.deepcopy(model).float()(x.float())), calls
    finally:
        torch_backend.rewrite = rewrite


def attention_run(options, device="cpu"):
    """The error of a causal attention on transposed heads against fp32, and how often our kernel was chosen."""
    from tilewright.gpu.torch_backend import backend, operators

    def attend(q, k, v):
        heads = (x.transpose(1, 2) for x in (q, k, v))
        return torch.nn.functional.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2) * 2

    torch.manual_seed(0)
    torch.compiler.reset()
    operators._attention_kernel.cache_clear()
    inputs = torch.randn(3, 2, 70, 4, 32).to(device, torch.half).unbind()
    with torch.no_grad(), torch.compiler.config.patch(force_disable_caches=True), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = torch.compile(attend, backend=backend, fullgraph=True, options=options)(*inputs)
    return relative_error(result, attend(*(x.float() for x in inputs))), operators._attention_kernel.cache_info().misses
