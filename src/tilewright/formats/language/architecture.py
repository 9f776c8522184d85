"""A transformer's shape, whatever its family calls each figure."""

from dataclasses import dataclass
from typing import NamedTuple

from tilewright.precision import Widths


class Experts(NamedTuple):
    """Each token goes to `chosen` of a `number` of feed-forwards, and through any `shared` one of that width."""

    number: int
    chosen: int
    hidden: int
    blocks: frozenset[int]
    shared: int = 0
    shared_gate: bool = False


class Latent(NamedTuple):
    """Latent attention: the cache holds `key_rank` values and one rotary part for each token, whatever the heads."""

    query_rank: int  # 0 if queries are projected at once
    key_rank: int
    plain_width: int
    rotary_width: int
    value_width: int


@dataclass(frozen=True)
class Architecture:
    vocabulary: int
    width: int
    depth: int
    hidden: int
    heads: int
    key_heads: int
    head_width: int
    activation: str  # an operator's name in ONNX
    gated: bool = True
    layer_norm: bool = False  # with a mean and a shift, not only the root mean square
    positions: int = 0  # the rows of a learned table; rotary without one
    context: int = 0  # the tokens that it was trained for, if the file says
    biases: frozenset[str] = frozenset()  # of "qkv", "output" and "feed-forward"
    tied: bool = False  # the head's weights are the embeddings
    windows: tuple[int, ...] = ()  # each block's sliding window, or 0
    head_norms: bool = False  # on queries and keys
    post_norms: bool = False  # on what attention and the feed-forward give
    soft_cap: float = 0.0
    experts: Experts | None = None
    latent: Latent | None = None
    encoder: bool = False  # normalises after each sum, sees all tokens, and has no head
    token_types: int = 0
    pooler: bool = False
    widths: Widths = Widths()  # of a quantized model's blocks
    quantized_head: bool = False
    notes: tuple[str, ...] = ()
