"""What to compute: einsum layers in a graph of named tensors."""

from tilewright.workload.body import COPY, POSITIONS, PRODUCT, Expr, Operation, Statement
from tilewright.workload.einsum import parse_einsum
from tilewright.workload.layer import Index, Layer, LoopKind, Mask, Opaque, Operand, Relevance
from tilewright.workload.network import Network, Quantization, Role, Skipped, Tensor
from tilewright.workload.view import Digit, View

__all__ = [
    "COPY",
    "POSITIONS",
    "PRODUCT",
    "Digit",
    "Expr",
    "Index",
    "Layer",
    "LoopKind",
    "Mask",
    "Network",
    "Opaque",
    "Operand",
    "Operation",
    "Quantization",
    "Relevance",
    "Role",
    "Skipped",
    "Statement",
    "Tensor",
    "View",
    "parse_einsum",
]
