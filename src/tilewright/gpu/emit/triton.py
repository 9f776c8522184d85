"""A nest as a Triton kernel with its launcher."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from tilewright.gpu.emit.addressing import ARGUMENTS, Addressing, Assignment, at, coordinate, first, linear
from tilewright.gpu.emit.rendering import render
from tilewright.gpu.product import COLUMNS, DEPTH, ROWS, Dimension
from tilewright.gpu.schedule import Schedule
from tilewright.gpu.tiling import panels
from tilewright.workload import LoopKind

SIDES = {"I": (ROWS, DEPTH), "W": (DEPTH, COLUMNS), **dict.fromkeys(("O", "bias", "residual"), (ROWS, COLUMNS))}
GATHER_BLOCK = 512  # results that one block of a split reduction's second kernel adds up


class Argument(NamedTuple):
    """A parameter of the kernel, and what the launcher passes for it."""

    name: str
    value: str


class Panel(NamedTuple):
    """Columns of a tile that have sums of their own."""

    suffix: str
    start: int
    width: int
    halved: bool


def triton_source(schedule: Schedule, comments: Sequence[str] = ()) -> str:
    addressing = Addressing(schedule.product, schedule.nest, "//")
    text = _Text(schedule, addressing)
    sides = {"rows": ROWS, "columns": COLUMNS, "depth": DEPTH}
    return render("kernel.py", schedule, comments, addressing=addressing, text=text, **sides)


@dataclass(frozen=True)
class _Text:
    """The expressions that the template puts together."""

    schedule: Schedule
    addressing: Addressing
    gather_block = GATHER_BLOCK

    @property
    def is_split(self) -> bool:
        return self.schedule.config.split_k > 1

    @property
    def panels(self) -> list[Panel]:
        widths = panels(self.schedule.config.block_n)
        return [
            Panel(f"_{width}" * (len(widths) > 1), start, width, self.schedule.plan.halved)
            for start, width in zip(accumulate(widths, initial=0), widths, strict=False)
        ]

    @property
    def extras(self) -> list[str]:
        """The tensors that the epilogue reads."""
        return [name for name in ("bias", "residual") if name in self.schedule.product.views]

    @property
    def stored(self) -> list[str]:
        """The tensors that the first kernel touches once a tile is summed."""
        return ["O"] if self.is_split else [*self.extras, "O"]

    @property
    def early_loads(self) -> tuple[str, ...]:
        """A persistent block would have to carry them through its flattened loop."""
        plan = self.schedule.plan
        return () if plan.persistent or self.is_split else plan.tile.early_loads(self.schedule.product.views)

    def by_descriptor(self, name: str) -> bool:
        if name in ("O", "residual"):
            plan = self.schedule.plan
            return plan.tile.descriptor_store and not self.is_split and name not in self.early_loads
        return name != "bias" and self.schedule.config.loads == "tma"

    def variable(self, name: str, width: int) -> str:
        """A descriptor is made for one width of tile, so a tensor may need several."""
        if name == "O" and self.is_split:
            return "parts"
        return ARGUMENTS[name] + f"_{width}" * (len(self._widths(name)) > 1)

    def pieces(self, name: str) -> list[str]:
        """What follows the names of the separate tensors that make up an operand."""
        product = self.schedule.product
        return [f"_{i}" for i in range(product.sizes[str(product.stacked)])] if product.is_stacked(name) else [""]

    def arguments(self) -> Iterator[Argument]:
        for name in ("I", "W", *self.stored):
            for width in self._widths(name):
                for number, piece in enumerate(self.pieces(name)):
                    tensor = ARGUMENTS[name] + f"[{number}]" * bool(piece)
                    variable = self.variable(name, width)
                    value = self._descriptor(name, tensor, width) if self.by_descriptor(name) else tensor
                    yield Argument(variable + piece, variable if variable == "parts" else value)

    def choices(self) -> Iterator[tuple[str, list[str]]]:
        """The variables that stand for one of several separate tensors, and those tensors' endings."""
        for name in ("W", *self.stored):
            if self.schedule.product.is_stacked(name):
                yield from ((self.variable(name, width), self.pieces(name)) for width in self._widths(name))

    def origin(self) -> list[str]:
        """The variables that say where in the output a tile starts."""
        product = self.schedule.product
        return ["part"] * self.is_split + [first(loop) for loop in product.views["O"].loops]

    def moved(self, variable: str, columns: int) -> str:
        """One of `origin`'s variables for the piece that starts so many columns into the tile."""
        return linear([(variable, 1)], columns) if variable == first(self._last_column) else variable

    def points(self, side: LoopKind, length: object) -> Iterator[Assignment]:
        return self.addressing.points(side, f"tl.arange(0, {length})")

    def panel_points(self, panel: Panel) -> Iterator[Assignment]:
        for variable, value in self.points(COLUMNS, panel.width):
            yield variable + panel.suffix, linear([(value, 1)], panel.start)

    def load(self, name: str, panel: Panel | None = None) -> str:
        """A tile of an input, as the first or the second operand of the product."""
        variable = self.variable(name, panel.width if panel else 0)
        transposed = self.schedule.plan.tile.transposed
        if not self.by_descriptor(name):
            return f"tl.load({self.pointers(name, variable, panel)})"
        config, order = self.schedule.config, self._order(name)
        lengths = {ROWS: config.block_m, COLUMNS: panel.width if panel else 0, DEPTH: config.block_k}
        loaded = f"{variable}.load({self.coordinates(name, panel.start if panel else 0)})"
        if len(self.addressing.dimensions(name)) > 2:
            loaded += f".reshape({lengths[order[0]]}, {lengths[order[1]]})"
        return loaded + ".T" * ((order != SIDES[name]) != transposed)

    def pointers(self, name: str, variable: str, panel: Panel | None = None, stored: str = "") -> str:
        """The arguments of `tl.load`, or of `tl.store` for a value to be `stored`."""
        product, (down, across) = self.schedule.product, SIDES[name]
        shapes = dict.fromkeys(self.addressing.tiled(down), "[:, None]")
        suffix = panel.suffix if panel else ""
        shapes |= dict.fromkeys(self.addressing.tiled(across), suffix + "[None, :]" * (name != "bias"))

        def point(loop: str) -> str:
            return at(loop) + shapes[loop] if loop in shapes else first(loop)

        def wide_point(loop: str) -> str:
            return self.widened(point(loop))

        offset = self.addressing.offset(name, wide_point)
        if variable == "parts":
            offset = f"{self.widened('part')} * {product.views['O'].span} + {offset}"
        # Triton's interpreter cannot combine a scalar's truth with a tensor's.
        conditions = [
            condition if re.search(rf"\b{at('')}", condition) else f"tl.zeros((1,), tl.int32) + {condition}"
            for condition in self.addressing.conditions(name, wide_point if product.has_long_index(name) else point)
        ]
        mask = conditions[0] if len(conditions) == 1 else " & ".join(f"({x})" for x in conditions)
        masking = [f"mask={mask}", *([] if stored else ["other=0"])] if conditions else []
        return ", ".join([f"{variable} + ({offset})", *filter(None, [stored]), *masking])

    def widened(self, value: str) -> str:
        return f"tl.cast({value}, tl.int64)" if self.addressing.is_wide else value

    def coordinates(self, name: str, columns: int = 0) -> str:
        places = (coordinate(index, lambda x: self.moved(first(x), columns)) for index, _ in self._described(name))
        return f"[{', '.join(places)}]"

    def block_shape(self, name: str, width: object) -> list[str]:
        def length(loops: tuple[str, ...]) -> object:
            if self._last_column in loops and len(self.addressing.tiled(COLUMNS)) == 1:
                return width
            return max(map(self.schedule.nest.tile, loops), default=1)

        return [str(length(index.loops)) for index, _ in self._described(name)]

    def position(self, loop: str) -> str:
        """A loop's value at an `element` of the output, which has no gaps."""
        product = self.schedule.product
        stride = product.views["O"].dimension(loop).stride
        return f"element{f' // {stride}' * (stride > 1)} % {product.sizes[loop]}"

    @property
    def _last_column(self) -> str:
        return list(self.addressing.tiled(COLUMNS))[-1]

    def _widths(self, name: str) -> list[int]:
        config = self.schedule.config
        if name == "I" or not self.by_descriptor(name):
            return [0]
        return [config.block_n // 2] if name != "W" and self.schedule.plan.halved else list(panels(config.block_n))

    def _order(self, name: str) -> tuple[LoopKind, ...]:
        """A tile's two sides as they lie in memory, the contiguous one last."""
        contiguous = self.addressing.dimensions(name)[-1].index.loops[0]
        return SIDES[name][:: 1 if contiguous in self.schedule.product.sides[SIDES[name][1]] else -1]

    def _described(self, name: str) -> list[Dimension]:
        """A descriptor's dimensions: those of one point first, so that the box is the tile as a matrix."""
        loops = [loop for side in self._order(name) for loop in self.addressing.tiled(side)]
        return sorted(
            self.addressing.dimensions(name),
            key=lambda x: max((loops.index(loop) for loop in x.index.loops if loop in loops), default=-1),
        )

    def _descriptor(self, name: str, tensor: str, width: int) -> str:
        extents, strides = zip(*((index.extent, stride) for index, stride in self._described(name)), strict=True)
        block = ", ".join(self.block_shape(name, width))
        return f"TensorDescriptor({tensor}, {list(extents)}, {list(strides)}, [{block}])"
