"""A layer: one einsum with affine indices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, Literal, NamedTuple

from tilewright.errors import UserError
from tilewright.precision import Precision
from tilewright.sparsity import Sparsity
from tilewright.workload.body import (
    PRODUCT,
    Argument,
    Expr,
    Statement,
    logits_of,
    renamed,
    steps_of,
    substituted,
    views_in,
)
from tilewright.workload.view import Dimension, View, row_major
from tilewright.workload.windows import Block, Window, real

MAX_LOOPS = 16
MAX_LOOP_SIZE = 2**32
MAX_KERNEL_SIZE = 2**16
MAX_ITERATIONS = 2**80

_VALID: set[object] = set()


class Relevance(StrEnum):
    """What a step of a loop does to an operand: new data, the same data, or an overlapping window."""

    RELEVANT = "r"
    IRRELEVANT = "ir"
    PARTLY = "pr"


class LoopKind(StrEnum):
    """A loop's part in its layer, whatever its name, so that hardware can fix a dataflow for any einsum."""

    REDUCTION = "reduction"  # C, FY, FX
    FILTERS = "filters"  # K
    POSITIONS = "positions"  # B, M, OY, OX
    GROUPS = "groups"  # G


class Index(NamedTuple):
    """One tensor dimension: `sum(stride * loop) + offset`. Values outside `range(extent)` are padding."""

    terms: tuple[tuple[str, int], ...]
    extent: int
    offset: int = 0

    @staticmethod
    def plain(loop: str, size: int) -> Index:
        return Index(((loop, 1),), size)

    @property
    def loops(self) -> tuple[str, ...]:
        return next(zip(*self.terms, strict=True), ())

    def touched(self, sizes: dict[str, int]) -> int:
        """How many distinct real elements the loops reach."""
        if self.offset == 0 and len(self.terms) == 1 and self.terms[0][1] == 1:
            return min(sizes[self.terms[0][0]], self.extent)
        ranges = sorted(((sizes[loop], stride) for loop, stride in self.terms), reverse=True)
        (count, stride), (taps, spacing) = [*ranges, (1, 1), (1, 1)][:2]
        return real(Window(count, taps, stride, spacing, self.offset, self.extent), Block(0, 0), Block(count, taps))

    def __str__(self) -> str:
        terms = " + ".join(loop.lower() if stride == 1 else f"{stride}*{loop.lower()}" for loop, stride in self.terms)
        if not terms or not self.offset:
            return terms or str(self.offset)
        return f"{terms} {'+' if self.offset > 0 else '-'} {abs(self.offset)}"


class Operand(NamedTuple):
    """A tensor as one layer sees it. `name` is W, I or O; `tensor` is its edge in the network.

    `dims` and `offset` are those of its view, with a dimension for each index. Without them it is the whole tensor.
    """

    name: str
    indices: tuple[Index, ...]
    tensor: str = ""
    dims: tuple[Dimension, ...] = ()
    offset: int = 0

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple([index.extent for index in self.indices])

    @property
    def view(self) -> View:
        return View(self.tensor, self.dims or row_major(self.extents), self.offset)

    def through(self, view: View) -> Operand:
        dims = () if view.dims == row_major(self.extents) else view.dims
        return Operand(self.name, self.indices, view.tensor, dims, view.offset)

    @property
    def loops(self) -> tuple[str, ...]:
        return tuple([loop for index in self.indices for loop, _ in index.terms])

    def __str__(self) -> str:
        return f"{self.name}[{', '.join(map(str, self.indices))}]"


@dataclass(frozen=True)
class Opaque:
    """What an operator without a scalar form really reads and writes. Its layer's operands only count the elements.

    `run` maps the values of `reads` to those of `writes`.
    """

    reads: tuple[View, ...]
    writes: tuple[View, ...]
    run: Callable[..., Sequence[Any]] | None = field(default=None, compare=False, repr=False)


class Mask(NamedTuple):
    """A softmax keeps the points with `low <= distance <= high`. Causal attention has 0 and infinity.

    `distance` is the query's position less the key's: a view of POSITIONS that is shaped like the output.
    """

    distance: View
    low: float
    high: float


@dataclass(frozen=True)
class Layer:
    """`output = epilogue(reduce(body(inputs)))` over all loops, run `repeats` times in sequence.

    The inputs are I, or W and I. An index has at most two loops, a loop appears at most once in
    an operand, and only one operand has windows: indices with two loops, or with padding.
    A body such as a softmax's also reduces along `row`, a loop that the output keeps.
    """

    name: str
    loops: tuple[tuple[str, int], ...]
    inputs: tuple[Operand, ...]
    output: Operand
    op: str = "Einsum"
    body: Expr = PRODUCT
    reduce: Literal["sum", "max"] = "sum"
    bits: Precision = Precision()
    repeats: int = 1
    epilogue: tuple[Statement, ...] = ()
    row: str = ""
    opaque: Opaque | None = None
    scale_bits: float = 0.0  # each element of W's share of the scale that its group is stored with
    sparsity: Sparsity = Sparsity()

    def __post_init__(self) -> None:
        # A network's layers, and each one's rewritten forms, mostly have a nest that was checked before.
        nest = (self.loops, self.repeats, self.output.indices, *[operand.indices for operand in self.inputs])
        if nest not in _VALID:
            if problem := self._size_problem() or self._index_problem():
                raise UserError(f"Layer {self.name}: {problem}")
            if len(_VALID) > 4096:
                _VALID.clear()
            _VALID.add(nest)

    @cached_property
    def sizes(self) -> dict[str, int]:
        return dict(self.loops)

    @cached_property
    def operands(self) -> dict[str, Operand]:
        """The operands by name, in the order W, I, O."""
        return {x.name: x for x in sorted((*self.inputs, self.output), key=lambda x: "WIO".index(x.name))}

    @property
    def iterations(self) -> int:
        """The points of the loop nest in one repeat."""
        return math.prod(self.sizes.values())

    @property
    def is_product(self) -> bool:
        return self.body.function == "mac"

    @cached_property
    def parameters(self) -> tuple[View, ...]:
        """What the body and the epilogue read beside the operands, such as biases."""
        return tuple(views_in([self.body, *(statement.value for statement in self.epilogue)]))

    @cached_property
    def logits(self) -> Argument | None:
        """What the body is the softmax of: I, perhaps with masks. None for any other body."""
        return logits_of(self.body)

    @cached_property
    def mask(self) -> Mask | None:
        for step in steps_of([self.body]):
            match step:
                case Expr("band", (_, View() as distance, (float() | int()) as low, (float() | int()) as high)):
                    return Mask(distance, low, high)
        return None

    def with_parameters(self, change: Callable[[View], Argument]) -> Layer:
        """The layer with another view for each one in its body and epilogue, those of POSITIONS included."""

        def changed(value: Expr) -> Expr:
            return substituted(value, lambda leaf: change(leaf) if isinstance(leaf, View) else leaf)

        epilogue = tuple(statement._replace(value=changed(statement.value)) for statement in self.epilogue)
        return replace(self, body=changed(self.body), epilogue=epilogue)

    @cached_property
    def reads(self) -> tuple[View, ...]:
        return self.opaque.reads if self.opaque else (*(x.view for x in self.inputs), *self.parameters)

    @property
    def writes(self) -> tuple[View, ...]:
        return self.opaque.writes if self.opaque else (self.output.view,)

    @property
    def macs(self) -> int:
        return self.iterations * self.repeats if self.is_product else 0

    def elements(self, operand: str) -> int:
        """The distinct real elements of an operand that one repeat touches."""
        return math.prod(index.touched(self.sizes) for index in self.operands[operand].indices)

    def windows(self, operand: str) -> tuple[Index, ...]:
        """The indices along which tiles can overlap or reach into padding."""
        return self._windows[operand]

    @cached_property
    def windowed(self) -> str:
        """The operand that has the windows; I when none has."""
        return next((name for name in self.operands if self.windows(name)), "I")

    def relevance(self, operand: str, loop: str) -> Relevance:
        for index in self.operands[operand].indices:
            if loop in dict(index.terms):
                return Relevance.PARTLY if len(self._moving(index)) > 1 else Relevance.RELEVANT
        return Relevance.IRRELEVANT

    def kind(self, loop: str) -> LoopKind:
        users = {name for name, loops in self._loops_of.items() if loop in loops}
        if "O" not in users:
            return LoopKind.REDUCTION
        if "I" not in users:
            return LoopKind.FILTERS
        return LoopKind.GROUPS if "W" in users else LoopKind.POSITIONS

    def anonymous(self) -> Layer:
        """The layer without its names: layers that are equal in this form have the same best mapping."""
        return self._anonymous

    def __str__(self) -> str:
        assign = "max=" if self.reduce == "max" else "+="
        sign = " + " if self.body.function in ("add", "sub") else " * "
        return f"{self.output} {assign} {sign.join(map(str, self.inputs))}"

    @cached_property
    def _anonymous(self) -> Layer:
        parameters = sum(view.elements for view in views_in(statement.value for statement in self.epilogue))
        return replace(
            self,
            name="",
            op="",
            inputs=tuple(Operand(operand.name, operand.indices) for operand in self.inputs),
            output=Operand("O", self.output.indices),
            body=renamed(self.body, {}),
            epilogue=(Statement.standing_in("", "", parameters),),
            opaque=None,
        )

    @cached_property
    def _windows(self) -> dict[str, tuple[Index, ...]]:
        return {name: tuple(filter(self._is_window, operand.indices)) for name, operand in self.operands.items()}

    @cached_property
    def _loops_of(self) -> dict[str, tuple[str, ...]]:
        return {name: operand.loops for name, operand in self.operands.items()}

    def _moving(self, index: Index) -> list[str]:
        return [loop for loop, _ in index.terms if self.sizes[loop] > 1]

    def _is_window(self, index: Index) -> bool:
        last, moving = index.offset, 0
        for loop, stride in index.terms:
            last, moving = last + stride * (self.sizes[loop] - 1), moving + (self.sizes[loop] > 1)
        return moving > 1 or index.offset < 0 or last >= index.extent

    def _size_problem(self) -> str | None:
        if len(self.loops) > MAX_LOOPS:
            return f"it has {len(self.loops)} loops and the limit is {MAX_LOOPS}. Merge loops that index alike."
        for loop, size in (*self.loops, ("the repeat count", self.repeats)):
            if not 1 <= size <= MAX_LOOP_SIZE:
                return f"{loop} is {size:,}. Give a size from 1 to {MAX_LOOP_SIZE:,}."
        if self.iterations > MAX_ITERATIONS:
            return f"its loops run {self.iterations:.3g} times and the limit is 2^80. Split it into smaller layers."
        return None

    def _index_problem(self) -> str | None:
        for operand in self.operands.values():
            if len(set(operand.loops)) < len(operand.loops):
                return f"{operand} uses a loop twice. Give each of its dimensions loops of its own."
            for index in operand.indices:
                if len(index.terms) > 2 or any(stride < 1 for _, stride in index.terms):
                    return f"the index {index} is not supported. Use at most two loops, with positive factors."
                if len(index.terms) == 2 and min(self.sizes[loop] for loop in index.loops) > MAX_KERNEL_SIZE:
                    return f"both loops of {index} are longer than {MAX_KERNEL_SIZE:,}. Shorten the kernel."
        if len(windowed := [name for name in self.operands if self.windows(name)]) > 1:
            return f"{' and '.join(windowed)} both have sliding or padded indices. Only one operand may."
        return None
