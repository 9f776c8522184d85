"""PyTorch's ATen operators: each becomes a layer, joins one, is a view, or is listed as not modelled."""

import operator
import re
from contextlib import suppress
from typing import Any

import torch
from torch.fx import Node

from tilewright.errors import UserError
from tilewright.formats.pytorch import views
from tilewright.formats.pytorch.products import PRODUCTS
from tilewright.formats.pytorch.reading import Reading, name_of
from tilewright.formats.pytorch.vectors import VECTORS
from tilewright.workload import Role
from tilewright.workload.graph import FOLDED, Graph, NoFormError

_WITHOUT_PRODUCTS = re.compile(
    r"embedding|index(_select)?|gather|upsample_\w+|arange|ones|zeros|full|(ones|zeros|full)_like|new_(ones|zeros)"
    r"|triu|tril|cumsum|__and__|__or__|_assert\w+|sym_\w+"
)
_RANDOM = re.compile(r"rand|normal|uniform|bernoulli|multinomial")
_MULTIPLYING = re.compile(
    r"conv(?!ert)|matmul|mm$|mv$|dot$|attention|lstm|gru|rnn|fft|cdist|^q?linear|^_?trilinear|^_?linalg_(?!vector_norm)"
)


def op_name(node: Node) -> str:
    return name_of(node.target)


def knows(op: Any) -> bool:
    """Whether an operator is best left as it is, since it is read here or is known to hold no product."""
    name = name_of(op)
    is_read = any(name in table for table in (PRODUCTS, VECTORS, views.VIEWS)) or is_view(op)
    return is_read or bool(_WITHOUT_PRODUCTS.fullmatch(name)) or torch.Tag.pointwise in getattr(op, "tags", ())


def is_known(node: Node) -> bool:
    return node.target is operator.getitem or knows(node.target)


def is_random(node: Node) -> bool:
    """Whether it gives other values in each run, whatever it reads."""
    return node.op == "call_function" and bool(_RANDOM.match(op_name(node)))


def is_view(op: Any) -> bool:
    return bool(getattr(op, "is_view", False))


def does_work(node: Node) -> bool:
    free = node.target is operator.getitem or is_view(node.target) or op_name(node) in views.FREE
    return not free and node.meta.get("val") is not None


def add(graph: Graph, node: Node, name: str, on_stored: bool, exact: bool) -> None:
    if node.name not in graph.tensors:
        return
    if node.target is operator.getitem:
        graph.alias(node.name, graph.view(f"{node.args[0]}.{node.args[1]}"))
        return
    r = Reading(graph, node, name, exact)
    if r.op in PRODUCTS and on_stored:
        graph.notes.append(FOLDED)
        return
    if r.op in PRODUCTS:
        graph.mark(r.results, Role.ACTIVATION)
    elif not knows(node.target) and _has_products(r):
        raise UserError(
            f"{name} ({node.target}) has multiply-accumulates that Tilewright cannot count. "
            "Write it with convolutions, matrix products or einsums, outside any torch.cond or loop."
        )
    if not any(map(graph.size, r.results)):
        return
    is_constant = graph.is_constant(r.results[0])
    rule = views.VIEWS.get(r.op) or (views.strided if is_view(node.target) else None)
    if not is_constant or r.op.startswith("dequantize"):
        rule = rule or PRODUCTS.get(r.op) or VECTORS.get(r.op)
    if rule and r.inputs:
        with suppress(NoFormError):
            return rule(r)
    if not is_constant and getattr(node.target, "namespace", "") == "aten":
        r.opaque()
    elif not is_constant:
        graph.skip(name, r.call().op, r.inputs, r.results)


def _has_products(r: Reading) -> bool:
    """An operator from outside ATen that has weights is taken to multiply by them."""
    node = r.node
    bodies = [getattr(node.graph.owning_module, x.target) for x in node.all_input_nodes if x.op == "get_attr"]
    inner = [x for body in bodies for module in body.modules() for x in module.graph.nodes if x.op == "call_function"]
    if any(_MULTIPLYING.search(op_name(x)) or op_name(x) == "einsum" for x in (node, *inner)):
        return True
    return getattr(node.target, "namespace", "") != "aten" and any(map(r.graph.is_weight_matrix, r.inputs))
