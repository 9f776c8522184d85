"""A layer's views and formulas, as the workload file writes them.

bias[k]                   a whole tensor with an element for each step of these loops of the output
keys[8:128 4:0, 64:1]+64  `size:stride` for each digit, commas between dimensions, and an offset
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

from tilewright.errors import UserError
from tilewright.workload import POSITIONS, Digit, Expr, Layer, Statement, View
from tilewright.workload.body import ROW_FUNCTIONS, Argument, steps_of
from tilewright.workload.formulas import ACTIVATIONS, activation, formula, read_formula, written
from tilewright.workload.view import merged

_VIEW = re.compile(r"(.+)\[([^\[\]]*)\]\s*([+-]\s*\d{1,30})?", re.DOTALL)
_DIGITS = re.compile(r"(\s*\d{1,30}:-?\d{1,30}(?!\d))*\s*")
# What an operator with only a number of parameters is taken to do, with so many for each filter.
_BY_FILTER = {"Bias": ("x + a", 1), "Add": ("x + a", 1), "Sub": ("x - a", 1), "Mul": ("x * a", 1)}
_BY_FILTER |= {"BatchNormalization": ("x * a + b", 2)}


def read_view(text: str, layer: Layer) -> View:
    if match := _VIEW.fullmatch(text.strip()):
        tensor, parts, offset = match[1], match[2].split(","), int("".join((match[3] or "0").split()))
        if all(map(_DIGITS.fullmatch, parts)):
            dims = [[Digit(*map(int, digit.split(":"))) for digit in part.split()] for part in parts]
            return View(tensor, tuple(map(merged, dims)) if match[2] else (), offset)
        loops = [part.strip().upper() for part in parts]
        if len(set(loops)) == len(loops) and {(x,) for x in loops} <= {x.loops for x in layer.output.indices}:
            return _along(tensor, loops, layer)._replace(offset=offset)
    raise UserError(
        f'cannot read the view "{text[:80]}". Write loops of the output, like "bias[k]", '
        'or sizes and strides, like "x[4:8, 8:1]+32".'
    )


def view_text(view: View, layer: Layer | None = None) -> str:
    """By loops, if the view is a parameter of `layer` and they can say it."""
    text = ", ".join(" ".join(f"{size}:{stride}" for size, stride in dim) or "1:0" for dim in view.dims)
    if layer and view.shape == layer.output.extents:
        pairs = zip(layer.output.indices, view.dims, strict=True)
        loops = [x.loops[0] for x, dim in pairs if len(x.loops) == 1 and any(stride for _, stride in dim)]
        if loops and _along(view.tensor, loops, layer).dims == view.dims:
            text = ", ".join(loops).lower()
    return f"{view.tensor}[{text}]{f'{view.offset:+}' if view.offset else ''}"


def _along(tensor: str, loops: Sequence[str], layer: Layer) -> View:
    extents = {index.loops: index.extent for index in layer.output.indices}
    dims = dict(zip(loops, View.whole(tensor, [extents[loop,] for loop in loops]).dims, strict=True))
    indices = layer.output.indices
    return View(tensor, tuple(dims.get("+".join(x.loops)) or merged([Digit(x.extent, 0)]) for x in indices))


def statement_of(layer: Layer, name: str, op: str, text: str, parameters: int, views: Mapping[str, View]) -> Statement:
    """The next statement of the layer's epilogue. In its formula x is the last one, and s1 the first."""
    last = layer.epilogue[-1].name if layer.epilogue else "O"
    earlier = {f"s{number}": x.name for number, x in enumerate(layer.epilogue, start=1)}
    if text:
        value = read_formula(text, {**views, **earlier, "O": "O", "x": last})
        check_rows(value, "")
        for key, hidden in earlier.items():
            if hidden in list(earlier.values())[int(key[1:]) :] and re.search(rf"\b{key}\b", text):
                raise UserError(f"a formula has {key}, whose name a later operator has too. Give each its own `name`.")
        return Statement(name, op, value)
    if op in ACTIVATIONS and not parameters:
        return Statement(name, op, activation(op, last))
    filters = [x.loops[0] for x in layer.output.indices if x.loops in (("G",), ("K",))]
    text, count = _BY_FILTER.get(op, ("", 0))
    if filters and parameters == count * math.prod(layer.sizes[loop] for loop in filters) > 0:
        own = {x: _along(f"{name}/{op}{len(layer.epilogue)}{x}", filters, layer) for x in "ab"[:count]}
        return Statement(name, op, formula(text, x=last, **own))
    read = [View(f"{name}/{op}{len(layer.epilogue)}", ((Digit(parameters, 1),),))] if parameters else []
    return Statement(name, op, Expr("unknown", (last, *read)))


def check_rows(value: Expr, row: str) -> None:
    if not row and (used := [x.function for x in steps_of([value]) if x.function in ROW_FUNCTIONS]):
        raise UserError(f"{used[0]} works along a row. Use it in the body, and name that loop under `row`.")


class Writer:
    """Writes a layer's formulas, and gathers the `views` that they name."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self.views = {name: view_text(x.view) for name, x in layer.operands.items() if x.dims or x.offset}
        self._names: dict[View, str] = {}

    def formula(self, value: Argument, names: Mapping[str, str]) -> str:
        return written(value, lambda leaf: names.get(leaf, leaf) if isinstance(leaf, str) else self._name(leaf))

    def statements(self) -> Iterable[tuple[Statement, str]]:
        """Each with its formula, unless its kind says that."""
        names, last = {"O": "O"}, "O"
        for number, statement in enumerate(self.layer.epilogue, start=1):
            is_usual = statement.op in ACTIVATIONS and statement.value == activation(statement.op, last)
            yield statement, "" if is_usual else self.formula(statement.value, names | {last: "x"})
            names[last := statement.name] = f"s{number}"

    def _name(self, view: View) -> str:
        if view not in self._names:
            self._names[view] = name = f"{'at' if view.tensor == POSITIONS else 'p'}{len(self._names) + 1}"
            self.views[name] = view_text(view, self.layer)
        return self._names[view]
