"""PyTorch tensors for a product: laid out as its kernels take them, and the values that they should give."""

import math
from typing import Any

import numpy as np

from tilewright.gpu.emit.addressing import ARGUMENTS
from tilewright.gpu.epilogue import SUMS, tensors_of
from tilewright.gpu.extras import optional
from tilewright.gpu.fused.chain import Chain
from tilewright.gpu.fused.group import Group
from tilewright.gpu.product import DEPTH, Product
from tilewright.workload import Layer, Operand
from tilewright.workload.values import evaluate, places, read

Arguments = dict[str, Any]  # x, w, bias, residual and out
TOLERANCE = {"fp16": 1e-3, "bf16": 8e-3, "int8": 0.0}  # one unit in the results' last place
FUSED_ROUNDINGS = 3  # a fused kernel also rounds what one of its layers hands to the next
CHECKED_ROWS = 256  # of a fused kernel's result
GUARD_BYTES, GUARD_VALUE = 4096, 77


def empty_arguments(product: Product | Group, device: str) -> Arguments:
    torch = optional("torch", "torch")
    if isinstance(product, Group):
        passed = (product.inputs | product.outputs).items()
        return {
            name: torch.empty_strided(x.shape, x.strides, dtype=getattr(torch, x.dtype), device=device)
            for name, x in passed
        }
    arguments = {}
    for name, view in product.views.items():
        dtype = getattr(torch, product.number.torch if name in ("I", "W") else product.number.torch_results)
        apart = product.is_stacked(name)
        pieces = [
            torch.empty_strided(view.shape[apart:], view.strides[apart:], dtype=dtype, device=device)
            for _ in range(view.shape[0] if apart else 1)
        ]
        arguments[ARGUMENTS[name]] = pieces if apart else pieces[0]
    return arguments


def random_arguments(product: Product | Group, device: str) -> Arguments:
    """Random inputs, scaled to give sums near one."""
    arguments = empty_arguments(product, device)
    if isinstance(product, Group):
        weights = {view.tensor: view.shape[0] for view in product.weights} if isinstance(product, Chain) else {}
        for name, tensor in arguments.items():
            tensor.normal_(0, weights.get(name, 1) ** -0.5) if tensor.is_floating_point() else tensor.random_(0, 2)
        return arguments
    for name, value in arguments.items():
        for tensor in value if isinstance(value, list) else [value]:
            if product.number.is_integer:
                tensor.random_(-128, 128)
            else:
                tensor.normal_(0, product.extent(DEPTH) ** -0.5 if name == "w" else 1)
    return arguments


def expected(product: Product, arguments: Arguments) -> Any:
    """The layer as the user wrote it, by PyTorch in fp32; integers in fp64, which holds their sums exactly."""
    torch, layer = optional("torch", "torch"), product.original
    dtype = torch.float64 if product.number.is_integer else torch.float32
    values = {name: (torch.stack(x) if isinstance(x, list) else x).to(dtype) for name, x in arguments.items()}
    x, w, out = ([list(layer.sizes).index(loop) for loop in layer.operands[name].loops] for name in "IWO")
    inputs = _unfolded(values["x"], layer.operands["I"], layer), _unfolded(values["w"], layer.operands["W"], layer)
    sums = torch.einsum(inputs[0], x, inputs[1], w, [loop for loop in out if loop in x + w]).reshape(
        values["out"].shape
    )
    shared = set(layer.operands["W"].loops)
    bias_shape = [index.extent if shared.intersection(index.loops) else 1 for index in layer.output.indices]
    steps = {
        "bias": lambda sums: sums + values["bias"].reshape(bias_shape),
        "residual": lambda sums: sums + values["residual"],
        "relu": torch.relu,
        "gelu": torch.nn.functional.gelu,
        "gelu_tanh": lambda sums: torch.nn.functional.gelu(sums, approximate="tanh"),
    }
    for step in product.epilogue:
        if isinstance(step, str):
            sums = steps[step](sums)
            continue
        given = {SUMS: sums} | {name: values[name] for name in tensors_of([step])}
        names = {name: (x.reshape(bias_shape) if name == "bias" else x).cpu().numpy() for name, x in given.items()}
        sums = torch.tensor(evaluate(step, names, places), device=sums.device)
    return sums


def expected_rows(group: Group, arguments: Arguments) -> tuple[list[int], Any]:
    """Some rows of a group's result, spread evenly from the first to the last, and their values by NumPy in fp32."""
    torch, out = optional("torch", "torch"), arguments["out"]
    count = out.numel() // out.shape[-1]
    rows = sorted({round(step * (count - 1) / (CHECKED_ROWS - 1)) for step in range(CHECKED_ROWS)})
    flat = {name: _stored(arguments[name]).float().cpu().numpy() for name in group.inputs}
    found = [group.expected(row, lambda view: read(view, flat[view.tensor])) for row in rows]
    return rows, torch.tensor(np.array(found, np.float32), device=out.device)


def _stored(tensor: Any) -> Any:
    """A tensor's memory, from its first element to its last."""
    return tensor.as_strided(
        [1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))], [1]
    )


class Guarded:
    """An output between two stretches of known bytes, which show whether a kernel wrote past it."""

    def __init__(self, like: Any) -> None:
        self._margin, span = GUARD_BYTES // like.element_size(), len(_stored(like))
        self._whole = like.new_full([span + 2 * self._margin], GUARD_VALUE)
        self.tensor = self._whole[self._margin :].as_strided(like.shape, like.stride())

    @property
    def is_intact(self) -> bool:
        guards = self._whole[: self._margin], self._whole[-self._margin :]
        return all(bool((guard == GUARD_VALUE).all()) for guard in guards)


def relative_error(result: Any, reference: Any, order: float = 2) -> float:
    """The error's norm over the reference's. NaN anywhere gives infinity, which passes no tolerance."""
    error = (result.to(reference.dtype) - reference).norm(order) / reference.norm(order).clamp(min=1e-30)
    return math.inf if error.isnan() else float(error)


def kernel_error(result: Any, reference: Any) -> float:
    """The largest element counts too, since a few wrong ones among millions hardly move the Euclidean norm."""
    return max(relative_error(result, reference, order) for order in (2, math.inf))


def _unfolded(tensor: Any, operand: Operand, layer: Layer) -> Any:
    """A view with one dimension for each of the operand's loops, and zeros for padding."""
    padding: list[int] = []
    for index in reversed(operand.indices):
        last = index.offset + sum(factor * (layer.sizes[loop] - 1) for loop, factor in index.terms)
        padding += [max(0, -index.offset), max(0, last + 1 - index.extent)]
    padded = optional("torch", "torch").nn.functional.pad(tensor, padding)
    dimensions = list(zip(operand.indices, padded.stride(), strict=True))
    return padded.as_strided(
        [layer.sizes[loop] for loop in operand.loops],
        [factor * stride for index, stride in dimensions for _, factor in index.terms],
        sum(max(0, index.offset) * stride for index, stride in dimensions),
    )
