"""Our kernels as PyTorch operators. The first call with a new shape or layout chooses and compiles its kernel."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import torch
import triton

from tilewright.gpu.catalog import load_gpu
from tilewright.gpu.device import NUMBER_TYPES, Gpu
from tilewright.gpu.emit import source_of
from tilewright.gpu.fused.attention import plain_attention
from tilewright.gpu.fused.group import Group, Passed
from tilewright.gpu.fused.schedule import FusedSchedule, rank_group
from tilewright.gpu.product import Product, as_product, channels_last, dense_strides
from tilewright.gpu.ranking import rank
from tilewright.gpu.schedule import schedule
from tilewright.gpu.triton_runtime import load
from tilewright.workload import parse_einsum
from tilewright.workload.builders import Window, convolution

Tensor = Any
Sizes = tuple[int, ...]
NUMBERS = {getattr(torch, number.torch): number for number in NUMBER_TYPES.values()}

_library = torch.library.Library("tilewright", "DEF")
_library.define("matmul(Tensor x, Tensor[] w, Tensor[] bias, Tensor? residual, str epilogue) -> Tensor")
_library.define(
    "convolution(Tensor x, Tensor[] w, Tensor[] bias, Tensor? residual, str epilogue, "
    "int[] stride, int[] padding, int[] dilation, int groups) -> Tensor"
)
_library.define("attention(Tensor q, Tensor k, Tensor v, bool causal, float scale, int[] strides) -> Tensor")


@cache
def gpu_of(device: Any) -> Gpu | None:
    """The description of a tensor's device, or None if we write no kernels for it."""
    if triton.knobs.runtime.interpret:
        return load_gpu("h100")
    if device.type != "cuda" or torch.version.hip:
        return None
    found = torch.cuda.get_device_properties(device)
    if found.major not in (8, 9):
        return None
    return replace(
        load_gpu("a100" if found.major == 8 else "h200" if "H200" in found.name else "h100"),
        capability=10 * found.major + found.minor,
        sms=found.multi_processor_count,
        shared_bytes=found.shared_memory_per_multiprocessor,
        warps=found.max_threads_per_multi_processor // found.warp_size,
    )


def _matmul(x: Tensor, w: list[Tensor], bias: list[Tensor], residual: Tensor | None, epilogue: str) -> Tensor:
    """`x @ w[0]`. With several weights there is a result for each, along a new first dimension."""
    # A kernel may have to copy an input into the layout that it came in, and a broadcast one takes no copy.
    x, *w = (tensor.contiguous() if 0 in tensor.stride() else tensor for tensor in (x, *w))
    run = _matmul_kernel(x.device, x.dtype, x.shape, x.stride(), w[0].shape, w[0].stride(), len(w), epilogue)
    return run(x, w, *[bias] * bool(bias)) if len(w) > 1 else run(x, *w, *bias, *[residual] * (residual is not None))


@cache
def _matmul_kernel(
    device: Any, dtype: Any, x: Sizes, x_strides: Sizes, w: Sizes, w_strides: Sizes, weights: int, epilogue: str
) -> Callable[..., Tensor]:
    batch, stacked = "b," * (len(x) == 3), "p," * (weights > 1)
    sizes = dict(zip("cmb", reversed(x), strict=False)) | {"k": w[-1]} | ({"p": weights} if stacked else {})
    layer = parse_einsum(f"O[{stacked}{batch}m,k] += I[{batch}m,c] * W[{stacked}{batch}c,k]", sizes, "matmul")
    apart = (dense_strides((weights, *w))[0],) if stacked else ()
    strides = {"I": x_strides, "W": (*apart, *w_strides)}
    return _kernel(as_product(layer, NUMBERS[dtype], epilogue.split(), strides, "P" if stacked else None), device)


def _matmul_result(x: Tensor, w: list[Tensor], *_: object) -> Tensor:
    shape = (*[len(w)] * (len(w) > 1), *x.shape[:-1], w[0].shape[-1])
    return x.new_empty(shape, dtype=getattr(torch, NUMBERS[x.dtype].torch_results))


def _convolution(
    x: Tensor, w: list[Tensor], bias: list[Tensor], residual: Tensor | None, epilogue: str, *settings: Any
) -> Tensor:
    """The result has its channels last. Inputs that do not are copied."""
    *sliding, groups = settings
    windows = _windows(x, w[0], *sliding)
    run = _convolution_kernel(x.device, x.dtype, windows, x.shape[0], *w[0].shape[:2], groups, epilogue)
    tensors = [(x, 1), (w[0], 0), *((each, 0) for each in bias), (residual, 1)]
    grouped = [tensor.unflatten(channels, (groups, -1)) for tensor, channels in tensors if tensor is not None]
    if len(windows) == 1:  # a layer sees one dimension as an image of one row
        grouped = [tensor.unsqueeze(-2) if tensor.dim() > 2 else tensor for tensor in grouped]
    return run(*grouped).as_strided(*_convolution_layout(x, w[0], windows))


@cache
def _convolution_kernel(
    device: Any,
    dtype: Any,
    windows: tuple[Window, ...],
    batch: int,
    filters: int,
    channels: int,
    groups: int,
    epilogue: str,
) -> Callable[..., Tensor]:
    layer = convolution(
        "convolution", windows, filters=filters // groups, channels=channels, batch=batch, groups=groups
    )
    return _kernel(as_product(layer, NUMBERS[dtype], epilogue.split(), channels_last(layer)), device)


def _convolution_result(
    x: Tensor, w: list[Tensor], bias: object, residual: object, epilogue: str, *rest: Any
) -> Tensor:
    return x.new_empty_strided(*_convolution_layout(x, w[0], _windows(x, w[0], *rest[:3])))


def _convolution_layout(x: Tensor, w: Tensor, windows: Sequence[Window]) -> tuple[Sizes, Sizes]:
    shape = (x.shape[0], w.shape[0], *(window.positions for window in windows))
    return shape, dense_strides(shape, (0, *range(2, len(shape)), 1))


def _windows(x: Tensor, w: Tensor, *settings: list[int]) -> tuple[Window, ...]:
    """PyTorch lets one stride, padding or dilation stand for all dimensions."""
    spread = (list(values) * ((x.dim() - 2) // len(values)) for values in settings)
    return tuple(map(Window.sliding, x.shape[2:], w.shape[2:], *spread))


def _attention(q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float, strides: list[int]) -> Tensor:
    """The result has these strides."""
    tensors = [x if x.stride(-1) == 1 and 0 not in x.stride() else x.contiguous() for x in (q, k, v)]
    layouts = (*((tuple(x.shape), x.stride()) for x in tensors), ((*q.shape[:-1], v.shape[-1]), tuple(strides)))
    return _attention_kernel(q.device, q.dtype, layouts, causal, scale)(*tensors)


@cache
def _attention_kernel(
    device: Any, dtype: Any, layouts: tuple[tuple[Sizes, Sizes], ...], causal: bool, scale: float
) -> Callable[..., Tensor]:
    number = NUMBERS[dtype]
    tensors = {
        name: Passed(*layout, number.torch) for name, layout in zip(("q", "k", "v", "out"), layouts, strict=True)
    }
    return _kernel(plain_attention(number, tensors, scale, causal), device)


def _attention_result(q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float, strides: list[int]) -> Tensor:
    return q.new_empty_strided((*q.shape[:-1], v.shape[-1]), strides)


def _kernel(work: Product | Group, device: Any) -> Callable[..., Tensor]:
    gpu = gpu_of(device)
    if gpu is None:
        raise RuntimeError(f"Tilewright's kernels need an Ampere, Ada or Hopper GPU, and the tensors are on {device}.")
    if isinstance(work, Group):
        source = source_of(FusedSchedule(work, gpu, rank_group(work, gpu)[0].config))
    else:
        source = source_of(schedule(work, gpu, rank(work, gpu)[0].config))
    run: Callable[..., Tensor] = load(source).run
    return run


for _name, _run, _result in (
    ("matmul", _matmul, _matmul_result),
    ("convolution", _convolution, _convolution_result),
    ("attention", _attention, _attention_result),
):
    _library.impl(_name, _run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"tilewright::{_name}", _result, lib=_library)
