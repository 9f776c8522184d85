"""A layer seen as a batched matrix product over tensors that lie in memory with known strides."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from typing import NamedTuple

from tilewright.errors import UserError
from tilewright.gpu.device import NumberType
from tilewright.gpu.epilogue import Step, steps_named, tensors_of
from tilewright.workload import Index, Layer, LoopKind, Operand

MAX_SIZE = 2**31 - 2**16  # coordinates are 32-bit, and a short tile overshoots
ROWS, COLUMNS, DEPTH, BATCH = LoopKind.POSITIONS, LoopKind.FILTERS, LoopKind.REDUCTION, LoopKind.GROUPS
_SIDES = {"M": {"I", "O", "residual"}, "K": {"W", "O", "bias", "residual"}, "C": {"I", "W"}}  # who has which


class Dimension(NamedTuple):
    index: Index  # type: ignore[assignment]  # hides tuple.index, which nothing here needs
    stride: int  # in elements


class View(NamedTuple):
    """A tensor as the caller passes it (`shape`, `strides`) and as the kernel's loops address it (`dimensions`)."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dimensions: tuple[Dimension, ...]

    @property
    def loops(self) -> tuple[str, ...]:
        return tuple(loop for index, _ in self.dimensions for loop in index.loops)

    @property
    def span(self) -> int:
        """The elements from the first to the last."""
        return 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))

    def dimension(self, loop: str) -> Dimension:
        return next(dimension for dimension in self.dimensions if loop in dimension.index.loops)


@dataclass(frozen=True)
class Product:
    """`O[batch, rows, columns] += I[batch, rows, depth] * W[batch, depth, columns]`, each side one or more loops.

    `layer` is the simplest form of `original`: loops of one step are gone, and loops that run through memory as one
    are merged. `views` holds I, W and O, and the bias and the residual if the epilogue reads them.
    With `stacked`, each step of that loop has a W and a bias of its own, passed as separate tensors.
    """

    original: Layer
    layer: Layer
    views: dict[str, View]
    number: NumberType
    epilogue: tuple[Step, ...] = ()
    stacked: str | None = None

    @cached_property
    def sides(self) -> dict[LoopKind, tuple[str, ...]]:
        """The loops of each kind, from the outermost in memory."""
        loops = dict.fromkeys((*self.views["O"].loops, *self.views["W"].loops))
        return {kind: tuple(loop for loop in loops if self.layer.kind(loop) is kind) for kind in LoopKind}

    @property
    def sizes(self) -> dict[str, int]:
        return self.layer.sizes

    def extent(self, kind: LoopKind) -> int:
        return math.prod(self.sizes[loop] for loop in self.sides[kind])

    def bytes_of(self, name: str) -> int:
        """Bytes per element."""
        return self.number.bytes if name in ("I", "W") else self.number.result_bytes

    def is_plain(self, index: Index) -> bool:
        return _is_plain(index, self.sizes)

    def reach(self, index: Index) -> int:
        """A bound on an index's values and on each part of its sum, padding included."""
        return abs(index.offset) + sum(factor * (self.sizes[loop] - 1) for loop, factor in index.terms)

    def has_long_index(self, name: str) -> bool:
        """Whether a window slides further than 32 bits can count, though none of its loops is that long."""
        return any(self.reach(index) > MAX_SIZE for index, _ in self.views[name].dimensions)

    def is_stacked(self, name: str) -> bool:
        return self.stacked is not None and name in ("W", "bias")


def as_product(
    layer: Layer,
    number: NumberType,
    epilogue: Sequence[str] = (),
    strides: Mapping[str, Sequence[int]] | None = None,
    stacked: str | None = None,
) -> Product:
    """See a layer as a matrix product, or say why it is none. Operands without `strides` are row-major as written."""
    if problem := why_no_product(layer):
        raise UserError(f"Layer {layer.name} cannot run on Tensor Cores: {problem}")
    steps = steps_named(epilogue, layer, number)
    views = {name: _view(x.indices, (strides or {}).get(name)) for name, x in layer.operands.items()}
    if "bias" in tensors_of(steps):
        views["bias"] = _view([x for x in layer.output.indices if set(x.loops) & set(layer.operands["W"].loops)])
    if "residual" in tensors_of(steps):
        views["residual"] = views["O"]
    sizes = {loop: size for loop, size in layer.loops if size > 1}
    names = _identifiers(sizes)
    views = {name: _simplified(view, sizes, names) for name, view in views.items()}
    sizes = {names[loop]: size for loop, size in sizes.items()}
    stacked = names[stacked] if stacked else None
    while pair := next((x for x in permutations(sizes, 2) if stacked not in x and _adjoin(*x, views, sizes)), None):
        views, sizes = _merged(*pair, views, sizes)
    views, sizes = _with_all_sides(views, sizes, stacked)
    if large := [loop for loop, size in sizes.items() if size > MAX_SIZE]:
        raise UserError(f"Layer {layer.name}: a kernel's loops end at {MAX_SIZE:,}. Shorten {large[0].lower()}.")
    x, w, out = (Operand(name, tuple(index for index, _ in views[name].dimensions), name) for name in "IWO")
    simple = Layer(layer.name, tuple(sizes.items()), (x, w), out, layer.op, bits=number.precision)
    return Product(layer, simple, views, number, steps, stacked)


def why_no_product(layer: Layer) -> str | None:
    """The reason, with its fix, why no matrix intrinsic can compute a layer."""
    if not layer.is_product or layer.reduce != "sum":
        return f"{layer} is no sum of products. Choose a matrix product or a convolution."
    for index in layer.output.indices:
        moving = index._replace(terms=tuple(term for term in index.terms if layer.sizes[term[0]] > 1))
        if not (_is_plain(moving, layer.sizes) or moving == Index((), 1)):
            return (
                f"its output has the index {index}, so blocks would share or skip results. "
                "Index the output with plain loops, and put the window on the input."
            )
    for loop, size in layer.loops:
        users = [name for name, operand in layer.operands.items() if loop in operand.loops]
        if size > 1 and len(users) < 2:
            return (
                f"the loop {loop.lower()} indexes only {''.join(users) or 'nothing'}, and each loop of a matrix "
                "product indexes two operands or all three. Sum or repeat along it outside the kernel."
            )
    return None


def dense_strides(shape: Sequence[int], order: Iterable[int] | None = None) -> tuple[int, ...]:
    """The strides of a tensor without gaps whose dimensions lie in `order`, from the outermost."""
    strides, step = [0] * len(shape), 1
    for dimension in reversed(list(range(len(shape)) if order is None else order)):
        strides[dimension], step = step, step * shape[dimension]
    return tuple(strides)


def channels_last(layer: Layer) -> dict[str, tuple[int, ...]]:
    """Strides that put a convolution's channels innermost, as PyTorch's `channels_last` does."""
    sliding = {loop for x in layer.inputs for index in x.indices if len(index.terms) > 1 for loop in index.loops}

    def place(name: str, index: Index) -> int:
        if not index.loops or sliding.intersection(index.loops):
            return 1
        kind = layer.kind(index.loops[0])
        return 2 if kind is DEPTH or (name != "W" and kind is not ROWS) else 0

    strides = {}
    for name, operand in layer.operands.items():
        places = [place(name, index) for index in operand.indices]
        order = sorted(range(len(places)), key=places.__getitem__)
        strides[name] = dense_strides([index.extent for index in operand.indices], order)
    return strides


def _view(indices: Sequence[Index], strides: Sequence[int] | None = None) -> View:
    shape = tuple(index.extent for index in indices)
    steps = dense_strides(shape) if strides is None else tuple(strides)
    return View(shape, steps, tuple(map(Dimension, indices, steps)))


def _is_plain(index: Index, sizes: Mapping[str, int]) -> bool:
    return len(index.terms) == 1 and index == Index.plain(index.loops[0], sizes[index.loops[0]])


def _unused(name: str, taken: Iterable[str]) -> str:
    taken = set(taken)
    return next(x for x in (name, *(f"{name}{number}" for number in range(2, len(taken) + 3))) if x not in taken)


def _identifiers(loops: Iterable[str]) -> dict[str, str]:
    """Loop names become parts of variables' names, so only plain ones are kept. A panel adds `_64` to them."""
    names: dict[str, str] = {}
    for loop in loops:
        plain = re.fullmatch(r"[A-Za-z](?:[A-Za-z0-9]|_(?![0-9])){0,19}", loop)
        names[loop] = _unused(loop.upper() if plain else "LOOP", names.values())
    return names


def _simplified(view: View, sizes: Mapping[str, int], names: Mapping[str, str]) -> View:
    """Drop the loops of one step, move a lone loop's factor into the stride, and sort by stride."""
    dimensions = []
    for index, stride in view.dimensions:
        terms = [(loop, factor) for loop, factor in index.terms if loop in sizes]
        last = index.offset + sum(factor * (sizes[loop] - 1) for loop, factor in terms)
        if index.offset or last >= index.extent or len(terms) > 1:
            renamed = tuple((names[loop], factor) for loop, factor in terms)
            dimensions.append(Dimension(Index(renamed, max(1, min(index.extent, last + 1)), index.offset), stride))
        else:
            dimensions += [Dimension(Index.plain(names[x], sizes[x]), stride * factor) for x, factor in terms]
    return view._replace(dimensions=tuple(sorted(dimensions, key=lambda dimension: -dimension.stride)))


def _adjoin(outer: str, inner: str, views: Mapping[str, View], sizes: Mapping[str, int]) -> bool:
    """Whether a step of `outer` continues where `inner` ends, in every tensor."""
    for view in views.values():
        if (outer in view.loops) != (inner in view.loops):
            return False
        if outer in view.loops:
            above, below = view.dimension(outer), view.dimension(inner)
            plain = _is_plain(above.index, sizes) and _is_plain(below.index, sizes)
            if not plain or above.stride != below.stride * sizes[inner]:
                return False
    return sizes[outer] * sizes[inner] <= MAX_SIZE


def _merged(
    outer: str, inner: str, views: Mapping[str, View], sizes: Mapping[str, int]
) -> tuple[dict[str, View], dict[str, int]]:
    name, size = _unused(f"{outer}_{inner}", sizes), sizes[outer] * sizes[inner]

    def merge(view: View) -> View:
        kept = (x for x in view.dimensions if outer not in x.index.loops)
        joined = (x._replace(index=Index.plain(name, size)) if inner in x.index.loops else x for x in kept)
        return view._replace(dimensions=tuple(joined))

    others = {loop: steps for loop, steps in sizes.items() if loop not in (outer, inner)}
    return {key: merge(view) for key, view in views.items()}, others | {name: size}


def _with_all_sides(
    views: dict[str, View], sizes: dict[str, int], stacked: str | None
) -> tuple[dict[str, View], dict[str, int]]:
    """A vector is a matrix of one row: give each missing side a loop of one step, outermost and aligned."""
    for name, users in _SIDES.items():
        if any(
            {x for x in views if loop in views[x].loops} == views.keys() & users for loop in sizes.keys() - {stacked}
        ):
            continue
        loop = _unused(name, sizes)
        sizes = sizes | {loop: 1}
        for key in views.keys() & users:
            added = Dimension(Index.plain(loop, 1), -(-views[key].span // 16) * 16)
            views = views | {key: views[key]._replace(dimensions=(added, *views[key].dimensions))}
    return views, sizes
