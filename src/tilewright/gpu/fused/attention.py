"""Attention as one kernel: a block takes a tile of queries past the keys, with a running softmax."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from tilewright.gpu.device import Gpu, Intrinsic, NumberType
from tilewright.gpu.fused.group import (
    Block,
    Group,
    NoGroupError,
    Parameters,
    Passed,
    at_row,
    composed,
    power_of_two,
    reshaped,
    row_value,
    whole_rows,
)
from tilewright.gpu.ranking import SPLITS
from tilewright.gpu.tiling import VECTOR_BYTES, Config, Loads
from tilewright.workload import Digit, Expr, Layer, Network, View
from tilewright.workload.attention import Band
from tilewright.workload.body import POSITIONS, steps_of, views_in
from tilewright.workload.fusion import Uses
from tilewright.workload.values import Reader, Values
from tilewright.workload.view import merged, size_of, split

MAX_WIDTH = 256  # a wider head's sums do not fit the registers
SCORES = "scores"
_SOFTMAX_OPERATIONS = 8  # for each score: the maximum, the power at four, the sum, a scale and a conversion


@dataclass(frozen=True)
class Attention(Group):
    """`q`, `k`, `v` and `out` are batch × heads × length × width. `logits` is a function of SCORES, the plain products.

    A block's rows are queries of all the heads that share a head of keys, token by token.
    """

    template = "attention.py"

    logits: Expr
    band: Band | None

    @property
    def batch(self) -> int:
        return self.inputs["q"].shape[0]

    @property
    def key_heads(self) -> int:
        return self.inputs["k"].shape[1]

    @property
    def sharers(self) -> int:
        """The query heads for each head of keys."""
        return self.inputs["q"].shape[1] // self.key_heads

    @property
    def tokens(self) -> int:
        return self.inputs["q"].shape[2]

    @property
    def keys(self) -> int:
        return self.inputs["k"].shape[2]

    @property
    def rows(self) -> int:
        return self.tokens * self.sharers

    @property
    def widths(self) -> tuple[int, int]:
        """Of a key and of a value."""
        return self.inputs["k"].shape[3], self.inputs["v"].shape[3]

    @property
    def summary(self) -> str:
        heads = f"{self.sharers * self.key_heads} heads" + f" that share {self.key_heads}" * (self.sharers > 1)
        kind = "Attention"
        if self.band:
            kind = "Causal attention" if self.band[1:] == (0, math.inf) else "Attention in a sliding window"
        return f"{kind}, {self.batch} × {heads}, {self.tokens:,} queries on {self.keys:,} keys of {self.widths[0]}"

    @property
    def macs(self) -> int:
        low, high = self._visible(np.arange(self.tokens), np.arange(self.tokens))
        pairs = int(np.maximum(high - low, 0).sum())
        return self.batch * self.key_heads * self.sharers * pairs * sum(self.widths)

    @property
    def expressions(self) -> list[Expr]:
        return [self.logits]

    def configs(self, gpu: Gpu) -> Iterator[Config]:
        described = (self.inputs[name] for name in "kv")
        aligned = all(
            x.strides[3] == 1 and not any(s * self.number.bytes % VECTOR_BYTES for s in x.strides[:3])
            for x in described
        )
        ways: tuple[Loads, ...] = ("pointer", "tma") if gpu.has_tma and aligned else ("pointer",)
        heights = [x for x in (16, 64, 128) if x < 4 * self.rows] or [16]
        lengths = [x for x in (16, 32, 64, 128) if x < 2 * self.keys][-3:] or [16]
        for block_m, block_n, warps, stages, loads in product(heights, lengths, (4, 8), (2, 3, 4), ways):
            if warps == 4 or block_m > 64:
                whole = Config(block_m, block_n, power_of_two(self.widths[0]), warps, stages, loads)
                block = self.block(whole)
                # The keys stay whole, or are split so that the blocks just fill the SMs once, or twice.
                most = (min(fills * gpu.sms / block.tiles, block.steps / 2) for fills in (0, 1, 2))
                for parts in dict.fromkeys(max(x for x in SPLITS if x <= max(room, 1)) for room in most):
                    yield whole._replace(split_k=parts)

    def block(self, config: Config) -> Block:
        block_m, block_n, width, *_, parts = config
        value_width, size = power_of_two(self.widths[1]), self.number.bytes
        starts = np.arange(0, self.rows, block_m)
        low, high = self._visible(
            starts // self.sharers, np.minimum(starts + block_m - 1, self.rows - 1) // self.sharers
        )
        steps = np.maximum(np.ceil(high / block_n) - low // block_n, 0)
        tiles = self.batch * self.key_heads * len(starts) * parts
        read = sum(np.dtype(self.inputs[x.tensor].dtype.replace("bf", "f")).itemsize for x in views_in([self.logits]))
        return Block(
            tiles=tiles,
            row_tiles=len(starts),
            column_tiles=1,
            steps=max(1.0, float(np.ceil(steps / parts).mean())),
            macs=block_m * block_n * (width + value_width),
            vector_operations=block_m * (block_n * (_SOFTMAX_OPERATIONS + len(steps_of([self.logits]))) + value_width),
            row_bytes=block_m * block_n * read,
            column_bytes=block_n * (width + value_width) * size,
            held_bytes=block_m * max(width, value_width) * size + block_m * block_n * size,
            sums=block_m * (block_n + value_width),
            stored_bytes=min(block_m, self.rows) * value_width * (size if parts == 1 else 4),
            part_bytes=(parts > 1) * tiles * min(block_m, self.rows) * value_width * 4,
        )

    def nest(self, config: Config, intrinsic: Intrinsic) -> list[str]:
        block = self.block(config)
        loops = {"head": self.batch * self.key_heads, "queries": block.row_tiles, "part": config.split_k}
        outer = [f"parallel for {name} in range({size}):  # blocks" for name, size in loops.items() if size > 1]
        steps = -(-self.keys // (config.block_n * config.split_k))
        inner = [
            "fragments holds the sums, and each query's largest score and total so far",
            f"for keys in range({steps}):" + "  # without those that no query of the tile sees" * bool(self.band),
            f"  shared holds K ({config.stages} buffers), V ({config.stages} buffers)",
            f"  {intrinsic.name}  # scores = Q K, {config.block_m} × {config.block_n}",
            "  running softmax, which rescales the sums",
            f"  {intrinsic.name}  # sums += shares V",
        ]
        return [*("  " * depth + line for depth, line in enumerate(outer)), *("  " * len(outer) + x for x in inner)]

    def expected(self, row: int, read: Reader) -> Values:
        batch, head, token = map(int, np.unravel_index(row, self.inputs["q"].shape[:3]))
        query = np.ravel(read(at_row(self.inputs["q"].view("q"), (batch, head, token))))
        keys, values = (read(at_row(self.inputs[x].view(x), (batch, head // self.sharers)))[0, 0] for x in "kv")
        logits = row_value(self.logits, {SCORES: keys @ query}, (batch, head, token), read)
        low, high = (max(0, int(x)) for x in self._visible(np.array(token), np.array(token)))
        if (largest := logits[low:high].max(initial=-np.inf)) == -np.inf:
            return np.zeros(self.widths[1])
        shares = np.exp(logits[low:high] - largest)
        return np.asarray(shares @ values[low:high] / shares.sum())

    def _visible(self, first: Values, last: Values) -> tuple[Values, Values]:
        """The range of the keys that any of the tokens from `first` to `last` sees."""
        start, low, high = self.band or Band(0, -math.inf)
        return np.maximum(start + first - high, 0), np.minimum(start + last - low + 1, self.keys)


def plain_attention(number: NumberType, tensors: dict[str, Passed], scale: float, causal: bool) -> Attention:
    """For `q`, `k`, `v` and `out` that come from no network. The first query is at the first key."""
    inputs = {name: tensors[name] for name in "qkv"}
    return Attention(
        (), number, inputs, {"out": tensors["out"]}, Expr("mul", (SCORES, scale)), Band() if causal else None
    )


def attention_around(network: Network, uses: Uses, place: int, number: NumberType) -> Attention:
    """The group of a product of scores, its softmax and their product with the values. `place` is of any of them."""
    scores, softmax, context = _members(network, uses, place)
    stored = network.tensors[softmax.inputs[0].tensor].shape
    *outer, heads, tokens, keys = (1, 1, 1, *stored)
    shape = (math.prod(outer), heads, tokens, keys)
    views = (scores.output.view, softmax.inputs[0].view, softmax.output.view)
    if softmax.sizes[softmax.row] != keys or softmax.output.loops[-1] != softmax.row or softmax.epilogue:
        raise NoGroupError(f"{softmax.name} is no plain softmax along the last dimension")
    if not all(whole_rows(view) and view.elements == math.prod(shape) for view in views):
        raise NoGroupError("its scores are not stored query by query")
    shares = next(x.name for x in context.inputs if x.tensor == softmax.output.tensor)
    (together, width), (also, value_width) = _sharing(scores, "O", shape), _sharing(context, shares, shape)
    if max(width, value_width) > MAX_WIDTH:
        raise NoGroupError(f"its heads are {max(width, value_width)} wide, and a kernel's are at most {MAX_WIDTH}")
    logits = composed(softmax, softmax.logits or "I", {"I": composed(scores, "O", {"O": SCORES}, shape)}, shape)
    logits, band = _banded(logits, shape)
    parameters = Parameters(network, number)
    logits = parameters.within(logits, "mask")
    lengths = {"q": (heads, tokens, width), "k": (heads // math.gcd(together, also), keys, width)}
    lengths |= {"v": (*lengths["k"][:2], value_width), "out": (heads, tokens, value_width)}
    passed = {name: Passed.dense((shape[0], *own), number.torch) for name, own in lengths.items()}
    outputs = {"out": passed.pop("out")}
    return Attention(
        (scores, softmax, replace(context, epilogue=())), number, passed | parameters.passed, outputs, logits, band
    )


def _members(network: Network, uses: Uses, place: int) -> tuple[Layer, Layer, Layer]:
    layers, layer = network.layers, network.layers[place]
    near = {place, *uses.readers.get(layer.output.tensor, ()), *(uses.writer(x.tensor) for x in layer.inputs)}
    for middle in sorted(x for x in near if x is not None and layers[x].row and layers[x].logits is not None):
        softmax = layers[middle]
        first, readers = uses.writer(softmax.inputs[0].tensor), uses.readers.get(softmax.output.tensor, set())
        if first is None or len(readers) != 1 or len(softmax.inputs) > 1 or place not in (first, middle, *readers):
            continue
        if all(layers[x].is_product and not layers[x].windows(layers[x].windowed) for x in (first, *readers)):
            if not (
                uses.is_private(softmax.inputs[0].tensor, {middle}) and uses.is_private(softmax.output.tensor, readers)
            ):
                raise NoGroupError("its scores or their softmax are wanted elsewhere too")
            if softmax.output.tensor in (x.tensor for x in layers[min(readers)].inputs):
                return layers[first], softmax, layers[min(readers)]
    raise NoGroupError


def _sharing(layer: Layer, scores: str, shape: tuple[int, int, int, int]) -> tuple[int, int]:
    """For a product that writes or reads the scores: the adjacent heads that share a matrix of keys, and its width."""
    _, heads, tokens, keys = shape
    own = layer.operands[scores]
    digits = dict(zip(own.loops, own.view.dims, strict=False))
    along = [loop for loop, dim in digits.items() if any(stride < keys for _, stride in dim)]
    holders = [x for x in layer.inputs if x is not own and set(along) <= set(x.loops)]
    if len(own.loops) != len(own.indices) or [digits[x] for x in along] != [(Digit(keys, 1),)] * (keys > 1):
        raise NoGroupError(f"{layer.name} does not run along whole rows of scores")
    if not holders or (len(holders) > 1 and keys > 1) or own.view.elements != math.prod(shape):
        raise NoGroupError(f"{layer.name} is no product of matrices")
    matrix, rows = min(holders, key=lambda x: x.name != "W"), heads * tokens
    for index, dim in zip(matrix.indices, matrix.view.dims, strict=True):
        if index.loops and (loop := index.loops[0]) in digits and loop not in along and dim:
            repeats = dim[-1].size if dim[-1].stride == 0 else 1
            changing = (split(digits[loop], (size_of(dim) // repeats, repeats)) or (digits[loop],))[0]
            rows = math.gcd(rows, *(stride // keys for _, stride in changing))
    if rows % tokens:
        raise NoGroupError(f"the queries of a head do not share the keys in {layer.name}")
    return rows // tokens, math.prod(size for loop, size in layer.loops if loop not in digits)


def _banded(logits: Expr, shape: tuple[int, int, int, int]) -> tuple[Expr, Band | None]:
    """Take out an outermost mask by distance, since the kernel can then skip keys."""
    match logits:
        case Expr("band", (inner, View() as distance, float() as low, float() as high)):
            plain = View(POSITIONS, (merged([Digit(shape[2], 1)]), merged([Digit(shape[3], -1)])), distance.offset)
            if reshaped(distance, shape) == plain.broadcast(shape):
                return inner if isinstance(inner, Expr) else Expr("copy", (inner,)), Band(distance.offset, low, high)
    return logits, None
