"""Putting our operators in the place of a graph's products and convolutions."""

import operator
import warnings
from collections import defaultdict
from typing import Any

import torch
from torch._inductor import inductor_prims

from tilewright.gpu.fused.attention import MAX_WIDTH
from tilewright.gpu.torch_backend.epilogues import RESHAPES, Epilogue, Node, aten, is_static, longest_epilogue, value
from tilewright.gpu.torch_backend.operators import NUMBERS, gpu_of

MIN_GROUP_CHANNELS = 8  # thinner groups leave a matrix intrinsic nearly empty
MAX_STACKED = 8  # each weight is a parameter of the kernel, and those have little room
_MATMUL, _CONVOLUTION = torch.ops.tilewright.matmul.default, torch.ops.tilewright.convolution.default
_BY_STORAGE = (
    aten.as_strided.default,
    aten.as_strided_copy.default,
    aten.as_strided_scatter.default,
    aten.resize.default,
)
# Where each operator has its input; the weight follows it.
_INPUT = {
    aten.mm.default: 0,
    aten._int_mm.default: 0,
    aten.bmm.default: 0,
    aten.addmm.default: 1,
    aten.convolution.default: 0,
}


_ATTENTIONS = [
    getattr(aten, f"_scaled_dot_product_{kind}").default
    for kind in ("flash_attention", "efficient_attention", "cudnn_attention", "flash_attention_for_cpu")
]


def rewrite_attention(graph: Any) -> None:
    """Attention without dropout or a mask, of which only the result is wanted. Training wants more."""
    for node in (node for node in list(graph.nodes) if node.target in _ATTENTIONS):
        names = (argument.name for argument in node.target._schema.arguments)
        given = dict(zip(names, node.args, strict=False)) | node.kwargs
        inputs = [given[name] for name in ("query", "key", "value")]
        results = [user for user in node.users if user.users or user.target is not operator.getitem]
        if len(results) != 1 or results[0].target is not operator.getitem or results[0].args[1] != 0:
            continue
        if (
            given.get("dropout_p")
            or given.get("attn_bias")
            or given.get("attn_mask")
            or not all(map(is_static, inputs))
        ):
            continue
        q, k, v = map(value, inputs)
        causal = bool(given.get("is_causal"))
        # PyTorch's back ends differ in where a causal mask starts if there are more keys than queries.
        plain = (
            q.dim() == 4
            and k.shape[:3] == v.shape[:3]
            and len(q) == len(k)
            and (q.shape[2] == k.shape[2] or not causal)
        )
        fits = q.dtype in NUMBERS and max(q.shape[-1], v.shape[-1]) <= MAX_WIDTH and q.numel() and k.numel()
        if plain and fits and gpu_of(q.device):
            scale = q.shape[-1] ** -0.5 if given.get("scale") is None else float(given["scale"])
            with graph.inserting_before(node):
                strides = list(value(results[0]).stride())
                ours = _call(torch.ops.tilewright.attention.default, *inputs, causal, scale, strides)
            results[0].replace_all_uses_with(ours)
            for dead in (*node.users, node):
                graph.erase_node(dead)


def rewrite(graph: Any) -> None:
    # A result's layout passes on to what is computed from it, and these operators would see it change.
    keep_layouts = any(node.target in _BY_STORAGE for node in graph.nodes)
    for node in list(graph.nodes):
        if node.target in _INPUT and _is_ours(node):
            fuse = _fused_convolution if node.target is aten.convolution.default else _fused_product
            last, fused = fuse(node)
            if keep_layouts and value(fused).stride() != value(last).stride():
                with graph.inserting_before(last):
                    fused = _call(inductor_prims.force_stride_order, fused, list(value(last).stride()))
            last.replace_all_uses_with(fused)
    graph.eliminate_dead_code()
    if not keep_layouts:
        _stack_products(graph)
        graph.eliminate_dead_code()


def _is_ours(node: Node) -> bool:
    x, w = node.args[_INPUT[node.target] :][:2]
    if node.kwargs or value(x).dtype not in NUMBERS or value(w).dtype != value(x).dtype or not gpu_of(value(x).device):
        return False
    if value(node).dtype != getattr(torch, NUMBERS[value(x).dtype].torch_results):
        return False
    if not all(map(is_static, node.all_input_nodes)):
        warnings.warn(
            "Products with dynamic shapes stay with PyTorch. Pass dynamic=False to torch.compile.", stacklevel=1
        )
        return False
    if node.target is aten.convolution.default:
        transposed, _, groups = node.args[6:]
        if transposed or (groups > 1 and value(w).shape[1] < MIN_GROUP_CHANNELS):
            return False
    if node.target is aten.addmm.default and not _start(node).steps:
        return False
    return bool(value(x).numel() and value(w).numel())


def _start(node: Node) -> Epilogue:
    """What a product adds by itself, if that is a bias or a residual."""
    if node.target is aten.addmm.default:
        added, shape = node.args[0], value(node).shape
        if value(added).shape in (shape[-1:], (1, shape[-1])):
            return Epilogue(node, ("bias",), bias=added)
        if value(added).shape == shape:
            return Epilogue(node, ("residual",), residual=added)
    return Epilogue(node)


def _fused_product(node: Node) -> tuple[Node, Node]:
    """The last node of a product's epilogue, and ours that has the same values."""
    x, w = node.args[_INPUT[node.target] :]
    shape = value(node).shape
    # A batched kernel would want a bias for each matrix.
    last, steps, bias, residual = longest_epilogue(_start(node), channels=-1 if len(shape) == 2 else None)
    with node.graph.inserting_before(last):
        biases = [_reshaped(bias, shape[-1:])] if bias else []
        fused = _call(_MATMUL, x, [w], biases, residual and _reshaped(residual, shape), " ".join(steps))
        return last, _reshaped(fused, value(last).shape)


def _fused_convolution(node: Node) -> tuple[Node, Node]:
    x, w, bias, stride, padding, dilation, _, _, groups = node.args
    shape = value(node).shape
    last, steps, bias, residual = longest_epilogue(Epilogue(node, ("bias",) * bool(bias), bias), 1 - len(shape))
    with node.graph.inserting_before(last):
        biases = [_reshaped(bias, shape[1:2])] if bias else []
        tensors = _channels_last(x), [_channels_last(w)], biases, residual and _channels_last(residual)
        return last, _call(_CONVOLUTION, *tensors, " ".join(steps), stride, padding, dilation, groups)


def _stack_products(graph: Any) -> None:
    """Products of one input with several weights, such as attention's queries, keys and values, become one launch."""
    alike = defaultdict(list)
    for node in graph.find_nodes(op="call_function", target=_MATMUL):
        x, (w,), biases, residual, steps = node.args
        # Each result must start on a multiple of 16 bytes, as a tensor of its own would.
        if not residual and value(x).dim() == 2 and value(node).numel() % 8 == 0 and all(map(_is_input, (w, *biases))):
            alike[_unviewed(x), value(x).shape, value(w).shape, value(w).stride(), steps].append(node)
    stacks = (x[start : start + MAX_STACKED] for x in alike.values() for start in range(0, len(x) - 1, MAX_STACKED))
    for leader, *others in stacks:
        with graph.inserting_before(leader):
            weights, biases = ([_copied(y) for x in (leader, *others) for y in x.args[place]] for place in (1, 2))
            stacked = _call(_MATMUL, leader.args[0], weights, biases, None, leader.args[4])
            for number, node in enumerate((leader, *others)):
                node.replace_all_uses_with(_call(aten.select.int, stacked, 0, number))


def _unviewed(node: Node) -> Node:
    return _unviewed(node.args[0]) if node.target in RESHAPES else node


def _is_input(node: Node) -> bool:
    """Whether a node only views or converts an input of the graph, and so can be computed anywhere in it."""
    movable = (*RESHAPES, aten.permute.default, torch.ops.prims.convert_element_type.default)
    return bool(node.op == "placeholder" or (node.target in movable and _is_input(node.args[0])))


def _copied(node: Node) -> Node:
    return node if node.op == "placeholder" else _call(node.target, _copied(node.args[0]), *node.args[1:])


def _reshaped(node: Node, shape: Any) -> Node:
    return node if value(node).shape == shape else _call(aten.reshape.default, node, list(shape))


def _channels_last(node: Node) -> Node:
    """A copy that is in the graph can be fused into the kernel that makes the tensor."""
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(value(node).dim())
    if layout is None or value(node).is_contiguous(memory_format=layout):
        return node
    return _call(aten.clone.default, node, memory_format=layout)


def _call(target: Any, source: Node, *arguments: object, **options: object) -> Node:
    node = source.graph.call_function(target, (source, *arguments), options)
    with value(source).fake_mode:
        node.meta["val"] = target(*torch.fx.map_arg(node.args, value), **options)
    return node
