"""The graph's expressions and views as source text."""

import math
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tilewright.gpu.emit.addressing import linear
from tilewright.gpu.functions import CUDA, TRITON
from tilewright.gpu.product import MAX_SIZE
from tilewright.workload import Expr, View
from tilewright.workload.body import POSITIONS, Argument, steps_of


class Coordinate(NamedTuple):
    """The text of the index along one dimension, and of the condition that it is within the dimension, if needed."""

    value: str
    inside: str = ""


def statements(value: Expr, result: str, leaf: Callable[[View | str], str], cuda: bool = False) -> Iterator[str]:
    """An assignment for each distinct step, of which the last sets `result`. `leaf` gives a name's or a view's text."""
    functions, number, line = (CUDA, _in_cuda, "const float {} = {};") if cuda else (TRITON, _in_triton, "{} = {}")
    texts: dict[Argument, str] = {}

    def text(argument: Argument) -> str:
        return number(argument) if isinstance(argument, int | float) else texts.get(argument) or leaf(str(argument))

    for step in steps_of([value]):
        for view in (x for x in step.arguments if isinstance(x, View) and x not in texts):
            texts[view] = f"{result}_{len(texts)}"
            yield line.format(texts[view], leaf(view))
        right = functions[step.function].format(*map(text, step.arguments))
        texts[step] = result if step == value else f"{result}_{len(texts)}"
        yield line.format(texts[step], right)


def _in_triton(value: float) -> str:
    if not math.isfinite(value):
        return f'float("{value}")'
    return f"({float(value)!r})" if value < 0 else repr(float(value))


def _in_cuda(value: float) -> str:
    if not abs(value) < 3e38:
        special = math.copysign(math.inf, value) if value == value else value
        return f"__uint_as_float({struct.unpack('I', struct.pack('f', special))[0]:#x}u)"
    return f"({value:.9e}f)"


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
