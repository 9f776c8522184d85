"""The graph's expressions and views as Triton text."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tilewright.gpu.emit.addressing import linear
from tilewright.gpu.product import MAX_SIZE
from tilewright.workload import Expr, View
from tilewright.workload.body import POSITIONS, Argument, steps_of

# In fp32. A row's function has `inside`, which is false where the row has been padded to a power of two.
TRITON = {
    **{name: f"tl.{name}({{0}})" for name in ("abs", "exp", "log", "sqrt", "erf", "sigmoid", "sin", "cos")},
    **{name: f"tl.{name}({{0}})" for name in ("floor", "ceil")},
    **{name: f"{{0}} {sign} {{1}}" for name, sign in {"add": "+", "sub": "-", "mul": "*", "div": "/"}.items()},
    "copy": "{0}",
    "neg": "-{0}",
    "max": "tl.maximum({0}, {1})",
    "min": "tl.minimum({0}, {1})",
    "tanh": "2 * tl.sigmoid(2 * {0}) - 1",
    "softplus": "tl.maximum({0}, 0.0) + tl.log(1 + tl.exp(-tl.abs({0})))",
    "sign": "tl.where({0} > 0, 1.0, 0.0) - tl.where({0} < 0, 1.0, 0.0)",
    "less": "tl.where({0} < {1}, 1.0, 0.0)",
    "equal": "tl.where({0} == {1}, 1.0, 0.0)",
    "where": "tl.where({0} != 0, {1}, {2})",
    "band": 'tl.where(({1} >= {2}) & ({1} <= {3}), {0}, -float("inf"))',
    "row_sum": "tl.sum(tl.where(inside, {0}, 0.0), 1)[:, None]",
    "row_max": 'tl.max(tl.where(inside, {0}, -float("inf")), 1)[:, None]',
}


class Coordinate(NamedTuple):
    """The text of the index along one dimension, and of the condition that it is within the dimension, if needed."""

    value: str
    inside: str = ""


def unprintable(values: Sequence[Expr]) -> list[str]:
    """The functions in some expressions that kernels do not have."""
    return sorted({step.function for step in steps_of(values)} - TRITON.keys())


def statements(value: Expr, result: str, leaf: Callable[[View | str], str]) -> Iterator[str]:
    """An assignment for each distinct step, of which the last sets `result`. `leaf` gives a name's or a view's text."""
    texts: dict[Argument, str] = {}
    for step in steps_of([value]):
        for view in (x for x in step.arguments if isinstance(x, View) and x not in texts):
            texts[view] = f"{result}_{len(texts)}"
            yield f"{texts[view]} = {leaf(view)}"
        arguments = [texts.get(x) or (leaf(x) if isinstance(x, str) else _number(x)) for x in step.arguments]
        texts[step] = result if step == value else f"{result}_{len(texts)}"
        yield f"{texts[step]} = {TRITON[step.function].format(*arguments)}"


def _number(value: Argument) -> str:
    assert isinstance(value, int | float)
    if not math.isfinite(value):
        return f'float("{value}")'
    return f"({float(value)!r})" if value < 0 else repr(float(value))


def address(view: View, coordinates: Sequence[Coordinate]) -> str:
    """An element's place in its tensor."""
    digits = [digit for dim in view.dims for digit in dim]
    wide = abs(view.offset) + sum(size * abs(stride) for size, stride in digits) > MAX_SIZE
    terms = []
    for dim, (index, _) in zip(view.dims, coordinates, strict=True):
        for place, (size, stride) in enumerate(dim):
            below = math.prod(lower for lower, _ in dim[place + 1 :])
            digit = index + f" // {below}" * (below > 1) + f" % {size}" * (place > 0)
            terms.append((f"tl.cast({digit}, tl.int64)" if wide else digit, stride))
    return linear(terms, view.offset)


def access(pointer: str, view: View, coordinates: Sequence[Coordinate], stored: str = "") -> str:
    """A load, or a store of a value. Its shape has only the coordinates along which the view moves."""
    moving = (x for x, dim in zip(coordinates, view.dims, strict=True) if stored or any(s for _, s in dim) or not dim)
    mask = " & ".join(f"({x.inside})" for x in moving if x.inside)
    # A dimension of one element has no digit, and the coordinates past it still need an address to be masked.
    spread = "".join(f" + 0 * {x.value}" for x, dim in zip(coordinates, view.dims, strict=True) if x.inside and not dim)
    place = f"{pointer} + ({address(view, coordinates)}{spread})"
    if stored:
        return f"tl.store({place}, {stored}{f', mask={mask}' * bool(mask)})"
    return f"tl.load({place}{f', mask={mask}, other=0' * bool(mask)})"


def reader(pointers: Mapping[str, str], coordinates: Sequence[Coordinate]) -> Callable[[View | str], str]:
    """For `statements`: views are read at some coordinates, through the pointer of their tensor."""

    def leaf(value: View | str) -> str:
        if isinstance(value, str):
            return value
        if value.tensor == POSITIONS:
            return f"tl.cast({address(value, coordinates)}, tl.float32)"
        return f"{access(pointers[value.tensor], value, coordinates)}.to(tl.float32)"

    return leaf
