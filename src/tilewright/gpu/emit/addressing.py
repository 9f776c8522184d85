"""Index arithmetic as text, for both back ends: which tile a block has, and where a point lies in a tensor."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from tilewright.gpu.product import BATCH, COLUMNS, DEPTH, MAX_SIZE, ROWS, Dimension, Product
from tilewright.gpu.tensorize import Nest
from tilewright.gpu.tiling import BAND_ROWS
from tilewright.workload import Index, LoopKind

Assignment = tuple[str, str]
Point = Callable[[str], str]  # the text of a loop's value
ARGUMENTS = {"I": "x", "W": "w", "bias": "bias", "residual": "residual", "O": "out"}


def first(loop: str) -> str:
    """The variable that holds where a tile starts along a loop."""
    return f"first_{loop.lower()}"


def at(loop: str) -> str:
    """The variable that holds a loop's value at the points of a tile."""
    return f"at_{loop.lower()}"


def linear(terms: Iterable[tuple[str, int]], constant: int = 0) -> str:
    """A sum of products, without the parts that are zero or one."""
    parts = [text if factor == 1 else f"{_atom(text)} * {factor}" for text, factor in terms if factor and text != "0"]
    if not parts:
        return str(constant)
    return " + ".join(parts) + (f" {'+' if constant > 0 else '-'} {abs(constant)}" if constant else "")


def coordinate(index: Index, point: Point) -> str:
    return linear(((point(loop), factor) for loop, factor in index.terms), index.offset)


def _atom(text: str) -> str:
    return f"({text})" if " + " in text or " - " in text else text


@dataclass(frozen=True)
class Addressing:
    product: Product
    nest: Nest
    divide: str  # the language's integer division

    def tiled(self, side: LoopKind) -> dict[str, int]:
        """The loops of a side along which a tile is longer than one point, from the outermost."""
        return {loop: self.nest.tile(loop) for loop in self.product.sides[side] if self.nest.tile(loop) > 1}

    def length(self, side: LoopKind) -> int:
        return math.prod(self.tiled(side).values())

    def count(self, side: LoopKind) -> int:
        """How many blocks share out a side."""
        return math.prod(map(self.nest.blocks, self.product.sides[side]))

    @property
    def tiles(self) -> int:
        return math.prod(map(self.count, LoopKind))

    @property
    def steps(self) -> int:
        return math.prod(map(self.nest.steps, self.product.sides[DEPTH]))

    @property
    def is_wide(self) -> bool:
        """Whether an offset can pass 32 bits. Those of masked points may wrap: they are never followed."""
        views, reach = self.product.views.values(), self.product.reach
        longest = max(max(view.span, sum(reach(index) * stride for index, stride in view.dimensions)) for view in views)
        return longest * self.count(DEPTH) > MAX_SIZE

    def digits(self, number: str, radices: Mapping[str, int]) -> dict[str, str]:
        """The digits of a mixed-radix number, from the highest."""
        digits, total = {}, math.prod(radices.values())
        below = total
        for name, radix in radices.items():
            below //= radix
            quotient = f"{_atom(number)} {self.divide} {below}" if below > 1 else number
            is_highest = below * radix == total
            digits[name] = "0" if radix == 1 else quotient if is_highest else f"{_atom(quotient)} % {radix}"
        return digits

    def tile_origin(self) -> Iterator[Assignment]:
        """From `tile`, a block's `part` of a split reduction and where its tile starts."""
        rows, columns = self.count(ROWS), self.count(COLUMNS)
        place = self.digits("tile", {"part": self.count(DEPTH), "batch": self.count(BATCH), "plane": rows * columns})
        if self.count(DEPTH) > 1:
            yield "part", place["part"]
        if rows > BAND_ROWS and columns > BAND_ROWS:
            # Blocks that run together go down a band of rows, so that they share their operands in L2.
            within = self.digits(place["plane"], {"band": -(-rows // BAND_ROWS), "rest": BAND_ROWS * columns})
            yield "band", linear([(within["band"], BAND_ROWS)])
            yield "in_band", within["rest"]
            height = str(BAND_ROWS)
            if rows % BAND_ROWS:
                yield (height := "band_rows"), f"min({BAND_ROWS}, {rows} - band)"
            row, column = f"band + in_band % {height}", f"in_band {self.divide} {height}"
        elif columns <= BAND_ROWS:
            row, column = self.digits(place["plane"], {"row": rows, "column": columns}).values()
        else:
            column, row = self.digits(place["plane"], {"column": columns, "row": rows}).values()
        for side, number in ((BATCH, place["batch"]), (ROWS, row), (COLUMNS, column)):
            for loop, digit in self.digits(number, {x: self.nest.blocks(x) for x in self.product.sides[side]}).items():
                yield first(loop), linear([(digit, self.nest.tile(loop))])

    def step_origin(self) -> Iterator[Assignment]:
        """From `step` and `part`, where a step's tiles start along the reduction."""
        steps = {loop: self.nest.steps(loop) for loop in self.product.sides[DEPTH]}
        for loop, digit in self.digits("step", steps).items():
            part = "part" if self.nest.blocks(loop) > 1 else "0"
            yield first(loop), linear([(part, steps[loop] * self.nest.tile(loop)), (digit, self.nest.tile(loop))])

    def points(self, side: LoopKind, position: str) -> Iterator[Assignment]:
        """The values of a side's tiled loops at a `position` along that side of the tile."""
        for loop, digit in self.digits(position, self.tiled(side)).items():
            yield at(loop), f"{first(loop)} + {digit}"

    def value(self, loop: str) -> str:
        return at(loop) if self.nest.tile(loop) > 1 else first(loop)

    def dimensions(self, name: str) -> tuple[Dimension, ...]:
        """A tensor's dimensions, but for the one that runs over separate tensors."""
        apart = self.product.stacked if self.product.is_stacked(name) else None
        return tuple(x for x in self.product.views[name].dimensions if apart not in x.index.loops)

    def offset(self, name: str, point: Point) -> str:
        """A point's distance from a tensor's start. The reduction comes last, so that the rest can leave the loop."""
        dimensions = self.dimensions(name)
        terms = [(loop, factor * stride) for index, stride in dimensions for loop, factor in index.terms]
        terms.sort(key=lambda term: term[0] in self.product.sides[DEPTH])
        start = sum(index.offset * stride for index, stride in dimensions)
        return linear(((point(loop), stride) for loop, stride in terms), start)

    def conditions(self, name: str, point: Point) -> list[str]:
        """What must hold for a point to be a real element of a tensor: not past a loop's end, and not padding."""
        sizes, conditions = self.product.sizes, []
        for index, _ in self.dimensions(name):
            conditions += [f"{point(x)} < {sizes[x]}" for x in index.loops if self.nest.layer.sizes[x] > sizes[x]]
            if index.offset < 0:
                conditions.append(f"{coordinate(index, point)} >= 0")
            if index.offset + sum(factor * (sizes[loop] - 1) for loop, factor in index.terms) >= index.extent:
                conditions.append(f"{coordinate(index, point)} < {index.extent}")
        return conditions
