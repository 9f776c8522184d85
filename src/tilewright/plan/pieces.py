"""What a member does in one step of its shared loops, as ordinary layers.

Along a loop that it sums over, a member adds each step's result to the sums so far. A softmax along the loop keeps a
running maximum and total, and the product after it rescales its sums whenever the maximum rises:

    peak  = max(peak, row_max(scores))        scale = exp(old peak - peak)
    power = exp(scores - peak)                total = total * scale + row_sum(power)
    sums  = sums * scale + power @ values     and after the last step: result = sums / total
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from enum import Enum
from functools import lru_cache
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from tilewright.plan.sharing import parted, views_of
from tilewright.plan.tiles import Tile, restricted
from tilewright.precision import Precision
from tilewright.workload import COPY, Expr, Layer, Operand
from tilewright.workload.body import MASKED, Argument
from tilewright.workload.values import places

OWN = ""  # the part that is the layer's own work
FINISH = "finish"  # and the one that turns finished sums into the result
SEPARATOR = "#"  # between a tensor's name and that of a scratch buffer shaped like it
SUMS = ("sums", "term")  # wide buffers shaped like the output
STATISTICS = ("peak", "rise", "scale", "total", "mass")  # and like a softmax's rows
_TINY = 1e-30  # so that a row which is masked out whole gives zeros
_FAR = 2**50  # beyond any key


class Carry(Enum):
    """What a member hands on from step to step of its innermost shared loop."""

    NOTHING = 0
    SUMS = 1
    STATISTICS = 2
    RESCALED_SUMS = 3


class Band(NamedTuple):
    """The keys that a mask leaves to the first tile of queries, and how far each outer loop's step moves them."""

    keys: range
    shifts: tuple[int, ...]


class Work(NamedTuple):
    """A member's tiles, from the outermost shared loop. `shares` is the operand that reads a running softmax."""

    tiles: tuple[Tile, ...] = ()
    carry: Carry = Carry.NOTHING
    band: Band | None = None
    shares: str = ""

    @property
    def live_share(self) -> float:
        """The share of the steps that run."""
        return _live_share(self) if self.band else 1.0

    def live(self, outer: tuple[int, ...]) -> range:
        """The steps of the innermost loop that are not masked out whole. One always runs, to give the result."""
        tile = self.tiles[-1]
        if self.band is None:
            return range(tile.total)
        shift = sum(step * shift for step, shift in zip(outer, self.band.shifts, strict=True))
        first = min(max(0, (self.band.keys.start + shift) // tile.size), tile.total - 1)
        return range(first, max(first + 1, min(tile.total, -(-(self.band.keys.stop + shift) // tile.size))))


class Piece(NamedTuple):
    part: str
    layer: Layer


def scratch(tensor: str, part: str) -> str:
    return tensor + SEPARATOR + part


def pieces(layer: Layer, work: Work, steps: tuple[int, ...], bits: Precision) -> list[Piece]:
    """`steps` numbers the member's tile along each loop, and `bits` are the layer's widths on the accelerator."""
    tile = restricted(layer, [(x.split, x.values(step)) for x, step in zip(work.tiles, steps, strict=True)])
    if work.carry is Carry.NOTHING:
        return [Piece(OWN, tile)]
    live = work.live(steps[:-1])
    first, last = steps[-1] == live[0], steps[-1] == live[-1]
    if work.carry is Carry.STATISTICS:
        return list(_running_softmax(tile, bits, first))
    return list(_summed(tile, bits, first, last, work.shares))


def counted_pieces(layer: Layer, work: Work, bits: Precision) -> list[tuple[int, Piece]]:
    """The pieces of all steps, with how often each runs. Steps that meet the same borders are alike."""
    if not work.tiles:
        return [(1, Piece(OWN, layer))]
    kinds = [_kinds(layer, tile) for tile in work.tiles]
    shifts = work.band.shifts if work.band else (0,) * (len(kinds) - 1)
    choices = [
        [(step, 1) for step in range(len(alike))] if shift else Counter(alike).items()
        for alike, shift in zip(kinds, shifts, strict=False)
    ]
    counts, samples = Counter[object](), dict[object, tuple[int, ...]]()
    for chosen in product(*choices):
        outer, times = tuple(step for step, _ in chosen), 1
        for _, count in chosen:
            times *= count
        live = work.live(outer)
        ends = {live[0], live[-1]} if work.carry is not Carry.NOTHING else set()
        middle = [step for step in live if step not in ends]
        inner = [*((step, 1) for step in ends), *Counter(kinds[-1][step] for step in middle).items()]
        for number, (step, count) in enumerate(inner):
            if number >= len(ends):
                step = next(x for x in middle if kinds[-1][x] == step)
            steps = (*outer, step)
            key = (
                *(x[step] for x, step in zip(kinds, steps, strict=True)),
                *(step == live[x] for x in (0, -1) if ends),
            )
            counts[key] += times * count
            samples.setdefault(key, steps)
    return [(count, piece) for key, count in counts.items() for piece in pieces(layer, work, samples[key], bits)]


def scores_of(layer: Layer) -> Argument | None:
    """What a layer takes the softmax of, if it could do so a part of each row at a time."""
    return None if layer.epilogue else layer.logits


def least_live_share(softmax: Layer) -> float:
    """The share of a softmax's points that its mask leaves."""
    assert softmax.mask is not None
    (distance, low, high), keys = softmax.mask, softmax.sizes[softmax.row]
    row = next(n for n, index in enumerate(softmax.output.indices) if softmax.row in index.loops)
    # Sequences and heads only repeat the distances, and there may be thousands.
    moving = tuple(digit for n, dim in enumerate(distance.dims) if n != row for digit in dim if digit.stride)
    firsts = places(distance._replace(dims=(moving,)))
    left = np.clip(firsts - low + 1, 0, keys) - np.clip(firsts - high, 0, keys)
    return float(left.mean() / keys)


def band_of(softmax: Layer, tiles: tuple[Tile, ...]) -> Band | None:
    """For a softmax whose innermost shared loop runs along its rows."""
    if softmax.mask is None or any(tile.before or tile.after for tile in tiles):
        return None
    distance, low, high = softmax.mask
    dims = {index.loops: dim for index, dim in zip(softmax.output.indices, distance.dims, strict=True)}
    parts = [parted(dims[x.split.loop,], softmax.sizes[x.split.loop], x.split) for x in tiles]
    *strides, along_keys = (part[1][0].stride if part else 0 for part in parts)
    if along_keys != -1:
        return None
    # The first tile of queries, at the first key, spans all that the whole does but for its loops' other steps.
    sizes = [*(min(tile.size, tile.split.extent) for tile in tiles[:-1]), 1]
    whole = [(size - 1) * stride for dim in distance.dims for size, stride in dim]
    others = [(x.split.extent - n) * stride for x, n, stride in zip(tiles, sizes, (*strides, -1), strict=True)]
    least, most = (
        distance.offset + sum([pick(x, 0) for x in whole]) - sum([pick(x, 0) for x in others]) for pick in (min, max)
    )
    shifts = tuple([tile.size * stride for tile, stride in zip(tiles, strides, strict=False)])
    return Band(range(int(max(least - high, -_FAR)), int(min(most - low, _FAR)) + 1), shifts)


@lru_cache(maxsize=4096)
def _live_share(work: Work) -> float:
    assert work.band is not None
    moving = zip(work.tiles, work.band.shifts, strict=False)
    outer = list(product(*(range(tile.total if shift else 1) for tile, shift in moving)))
    return sum([len(work.live(steps)) for steps in outer]) / (len(outer) * work.tiles[-1].total)


def _kinds(layer: Layer, tile: Tile) -> list[int]:
    """For each step, the first whose tile has the same size and the same padding."""
    loop, firsts = tile.split.loop, dict[tuple[int, ...], int]()
    windows = [index for index in layer.windows(layer.windowed) if loop in index.loops]
    kinds = []
    for step in range(tile.total):
        values, padding = tile.values(step), []
        for terms, extent, offset in windows:
            start = offset + dict(terms)[loop] * values.start
            span = sum(factor * ((len(values) if x == loop else layer.sizes[x]) - 1) for x, factor in terms)
            padding += [min(start, 0), max(start + span, extent - 1)]
        kinds.append(firsts.setdefault((len(values), *padding), step))
    return kinds


def _summed(tile: Layer, bits: Precision, first: bool, last: bool, shares: str) -> Iterator[Piece]:
    if first and last and not shares:
        yield Piece(OWN, tile)
        return
    sums, term = (tile.output._replace(tensor=scratch(tile.output.tensor, part)) for part in SUMS)
    wide = Precision(*[bits.partial] * 4)
    yield Piece(OWN, replace(tile, output=sums if first else term, epilogue=(), bits=bits._replace(O=bits.partial)))
    add = _pair("max" if tile.reduce == "max" else "add")
    if shares:
        row = next(loop for loop in tile.operands[shares].loops if loop not in tile.output.loops)
        statistics = {part: _of_rows(tile.operands[shares], row, part) for part in ("scale", "total")}
        if not first:
            yield _piece("rescale", tile, _pair("mul"), sums, [sums, statistics["scale"]], wide)
    if not first and (shares or not last):
        yield _piece("add", tile, add, sums, [sums, term], wide)
    if last:
        body = Expr("div", ("I", Expr("max", ("W", _TINY)))) if shares else add
        inputs = [sums, statistics["total"] if shares else term]
        part, layer = _piece(FINISH, tile, body, tile.output, inputs, wide._replace(O=bits.O))
        yield Piece(part, replace(layer, epilogue=tile.epilogue))


def _running_softmax(tile: Layer, bits: Precision, first: bool) -> Iterator[Piece]:
    scores, power, source = scores_of(tile), tile.output, tile.operands["I"]
    assert scores is not None
    if isinstance(scores, Expr) and (views_of(tile) or len(tile.inputs) > 1):
        yield Piece("mask", replace(tile, body=scores, row="", bits=bits))
        scores, source, bits = "I", power, bits._replace(I=bits.O)
    peak, rise, scale, total, mass = (_of_rows(power, tile.row, part) for part in STATISTICS)
    wide = Precision(*[bits.partial] * 4)
    yield _piece(
        "peak", tile, Expr("max", (scores, MASKED)), peak if first else rise, [source], wide._replace(I=bits.I), "max"
    )
    if not first:
        yield _piece("rise", tile, _pair("max"), rise, [rise, peak], wide)
        yield _piece("scale", tile, Expr("exp", (_pair("sub"),)), scale, [peak, rise], wide)
        yield _piece("keep", tile, COPY, peak, [rise], wide)
    body = Expr("exp", (Expr("sub", (scores, "W")),))
    yield _piece(OWN, tile, body, power, [source, peak], bits._replace(W=bits.partial))
    yield _piece("mass", tile, COPY, total if first else mass, [power], wide._replace(I=bits.O))
    if not first:
        yield _piece("rescale", tile, _pair("mul"), total, [total, scale], wide)
        yield _piece("add", tile, _pair("add"), total, [total, mass], wide)


def _pair(function: str) -> Expr:
    return Expr(function, ("I", "W"))


def _of_rows(operand: Operand, row: str, part: str) -> Operand:
    """A value for each row of a softmax. It lies where the row's first element would."""
    kept = [place for place, index in enumerate(operand.indices) if row not in index.loops]
    dims = operand.view.dims
    indices = tuple(operand.indices[place] for place in kept)
    return Operand("", indices, scratch(operand.tensor, part), tuple(dims[place] for place in kept), operand.offset)


def _piece(
    part: str,
    tile: Layer,
    body: Expr,
    output: Operand,
    inputs: list[Operand],
    bits: Precision,
    reduce: Literal["sum", "max"] = "sum",
) -> Piece:
    """`inputs` become I and W."""
    used = {loop for operand in (output, *inputs) for loop in operand.loops}
    operands = tuple(operand._replace(name=name) for operand, name in zip(inputs, "IW", strict=False))
    loops = tuple((loop, size) for loop, size in tile.loops if loop in used)
    name = f"{tile.name}/{part}" if part else tile.name
    return Piece(part, Layer(name, loops, operands, output._replace(name="O"), tile.op, body, reduce, bits))
