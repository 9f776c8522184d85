"""The operators that multiply and accumulate, as layers."""

import math
from functools import partial
from itertools import islice

from tilewright.errors import UserError
from tilewright.formats.pytorch import experts
from tilewright.formats.pytorch.reading import Reading, Rule
from tilewright.formats.pytorch.vectors import each
from tilewright.workload import View, attention, operators, recurrence, vectors
from tilewright.workload.graph import require
from tilewright.workload.operators import Sliding
from tilewright.workload.vectors import Call

_GATES = {"lstm": "ifgo", "gru": "rzn", "rnn_tanh": "h", "rnn_relu": "h"}


def _convolution(r: Reading, transposed: bool = False) -> None:
    given = r.given
    kernel = given["weight"].shape[2:]
    strides, dilations = (each(given[name], len(kernel)) for name in ("stride", "dilation"))
    padding = given["padding"]
    if isinstance(padding, str):
        padding = [(taps - 1) * step // 2 * (padding == "same") for taps, step in zip(kernel, dilations, strict=True)]
    transposed = given.get("transposed", transposed)
    call = r.call(given["input"], given["weight"], given["bias"], op="ConvTranspose" if transposed else "Conv")
    sliding = Sliding(kernel, strides, dilations, each(padding, len(kernel)))
    operators.convolution(r.graph, call, sliding, given["groups"], transposed)


def _linear(r: Reading) -> None:
    call = r.call(
        r.given["input"], r.given["weight"], r.given["bias"], op="Gemm" if len(r.output.dims) == 2 else "MatMul"
    )
    operators.matmul(r.graph, call, (False, True))


def _matmul(r: Reading) -> None:
    if r.op == "bmm" and experts.gathered(r):
        return
    require(r.is_real or r.op == "_int_mm" or not r.exact)
    operators.matmul(r.graph, r.call(*list(r.given.values())[:2], op="MatMul"))
    if r.op == "_int_mm":
        r.graph.sums.add(r.results[0])


def _add_matmul(r: Reading) -> None:
    bias, first, second = list(r.given.values())[:3]
    call = r.call(first, second, bias if r.given["beta"] else None, op="Gemm")
    operators.matmul(r.graph, call, gains=(r.given["alpha"], r.given["beta"]))


def _bilinear(r: Reading) -> None:
    call = r.call(*(r.given[name] for name in ("input1", "weight", "input2", "bias")), op="Einsum")
    operators.einsum(r.graph, call, "...i,oij,...j->...o")


def _attention(r: Reading) -> None:
    *batch, _, _, _ = (1, 1, *r.output.shape)

    def by_head(view: View) -> View:
        inner = (1, 1, *view.shape)[-3:]
        return r.graph.reshaped(view.broadcast((*batch, *inner)), (math.prod(batch), *inner))

    views = (r.given[name] for name in ("query", "key", "value", "attn_mask"))
    call = Call(r.name, "Attention", tuple(by_head(view) for view in views if view), by_head(r.output))
    attention.attention(r.graph, call, r.given["scale"], attention.Band() if r.given["is_causal"] else None)


def _levels(r: Reading) -> list[list[recurrence.Cell]]:
    """`params` lists, for each layer and direction: two weights, perhaps two biases, perhaps a projection."""
    directions, depth = ["", "/reverse"][: 1 + r.given["bidirectional"]], r.given["num_layers"]
    parameters, count = iter(r.given["params"]), len(r.given["params"]) // (depth * len(directions))
    op, function = r.op.partition("_")[0].upper(), "max(x + y, 0)" if r.op == "rnn_relu" else "tanh(x + y)"

    def cell(name: str, reverse: bool) -> recurrence.Cell:
        weights, recurrent, *rest = islice(parameters, count)
        projection = rest.pop() if len(rest) % 2 else None
        return recurrence.Cell(
            name, op, _GATES[r.op], weights, recurrent, tuple(rest), projection, reverse, True, function
        )

    names = [r.name + (f".{level}" if depth > 1 else "") for level in range(depth)]
    return [[cell(name + way, bool(way)) for way in directions] for name in names]


def _recurrence(r: Reading) -> None:
    if "input" not in r.given:
        raise UserError(f"{r.name} takes a packed sequence, whose work depends on data. Give it a padded one.")
    graph, order, levels = r.graph, (1, 0, 2) if r.given["batch_first"] else (0, 1, 2), _levels(r)
    source, starts = r.given["input"].transposed(order), r.given["hx"] if r.op == "lstm" else [r.given["hx"]]
    gates: list[View] = []
    ends: list[tuple[View, ...]] = []
    for cells in levels:
        width = cells[0].recurrent.shape[1]
        states = graph.temporary(f"{cells[0].name}/states", (*source.shape[:2], len(cells) * width))
        for way, cell in enumerate(cells):
            if r.exact:
                into = graph.sliced(states, 2, range(way * width, (way + 1) * width))
                first = tuple(graph.picked(view, len(ends)) for view in starts)
                ends.append(recurrence.unrolled(graph, cell, source, first, into))
            else:
                gates.append(recurrence.repeated(graph, cell, source))
        if not r.exact and cells is not levels[-1]:
            recurrence.between(graph, cells[0], gates[-len(cells) :], states)
        source = states
    if not r.exact:
        r.opaque(f"{levels[-1][0].name}/cell", f"{levels[0][0].op}Cell", gates[-len(levels[0]) :])
        return
    r.alias(source.transposed(order))
    for name, views in zip(r.results[1:], zip(*ends, strict=True), strict=True):
        parts = tuple(view.broadcast((1, *view.shape)) for view in views)
        vectors.concatenation(graph, Call(f"{r.name}/last", "Concat", parts, graph.view(name)), 0)


PRODUCTS: dict[str, Rule] = {
    **dict.fromkeys(("conv1d", "conv2d", "conv3d", "convolution"), _convolution),
    **{f"conv_transpose{rank}d": partial(_convolution, transposed=True) for rank in (1, 2, 3)},
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot", "_int_mm"), _matmul),
    **dict.fromkeys(("addmm", "baddbmm", "addmv"), _add_matmul),
    **dict.fromkeys(_GATES, _recurrence),
    **dict.fromkeys(("_grouped_mm", "grouped_mm_fallback"), experts.grouped),
    "linear": _linear,
    "bilinear": _bilinear,
    "einsum": lambda r: operators.einsum(r.graph, r.call(*r.given["tensors"], op="Einsum"), r.given["equation"]),
    "scaled_dot_product_attention": _attention,
}
