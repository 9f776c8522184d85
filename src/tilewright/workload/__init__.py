"""What to compute: einsum layers in a graph of named tensors."""

from tilewright.workload.einsum import parse_einsum
from tilewright.workload.layer import Fused, Index, Layer, LoopKind, Operand, Relevance
from tilewright.workload.network import Network, Quantization, Skipped, Tensor

__all__ = [
    "Fused",
    "Index",
    "Layer",
    "LoopKind",
    "Network",
    "Operand",
    "Quantization",
    "Relevance",
    "Skipped",
    "Tensor",
    "parse_einsum",
]
