"""What a layer computes at one point, as a small expression.

    softmax = Expr("div", (power, Expr("row_sum", (power,))))    where power is exp(I - row_max(I))

An argument is another expression, a number, a view of parameters that is shaped like the layer's output, or a name:
W or I in a body, and in an epilogue O or the latest statement of that name. Parameters are mostly constants, but a
mask or a scale may be made at run time. `values.FUNCTIONS` says what each function computes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple, TypeAlias

from tilewright.workload.view import Digit, View


class Operation(StrEnum):
    """The classes of work that a vector unit may do, each at its own rate and energy."""

    ARITHMETIC = "arithmetic"
    SIGMOID = "sigmoid"  # and tanh: the activations that a small table gives
    SPECIAL = "special"
    OPAQUE = "opaque"  # work on whole tensors that has no scalar form, such as a sort


POSITIONS = "#positions"  # a tensor that is stored nowhere: each element is its own address, which may be negative
MASKED = -1e30  # what `band` gives outside its band: no power of it is left, and a difference of two is still finite

ROW_REDUCTIONS = ("row_max", "row_sum")  # over the layer's `row` loop; every point of the row gets the result
ROW_FUNCTIONS = (*ROW_REDUCTIONS, "row_flip")  # the last gives the row backwards
# Of a tensor, a number of chips, and how far apart those lie.
COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send")
FUNCTIONS: dict[str, Operation | None] = {
    **dict.fromkeys(("copy", "row_flip")),
    **dict.fromkeys(("mac", "add", "sub", "mul", "max", "min", "neg", "abs", *ROW_REDUCTIONS), Operation.ARITHMETIC),
    **dict.fromkeys(("less", "equal", "where", "band", "quantize", "dequantize"), Operation.ARITHMETIC),
    **dict.fromkeys(("sigmoid", "tanh"), Operation.SIGMOID),
    **dict.fromkeys(("div", "exp", "log", "sqrt", "erf", "pow", "unknown"), Operation.SPECIAL),
    **dict.fromkeys(("floor", "ceil", "round", "sign", "softplus", "sin", "cos", "tan"), Operation.SPECIAL),
    **dict.fromkeys(("asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"), Operation.SPECIAL),
    **dict.fromkeys(("opaque", *COLLECTIVES), Operation.OPAQUE),
}


class Expr(NamedTuple):
    function: str
    arguments: tuple[Argument, ...]


Argument: TypeAlias = Expr | View | str | float

PRODUCT = Expr("mac", ("W", "I"))  # the one body that runs on the MAC array as such
COPY = Expr("copy", ("I",))


class Statement(NamedTuple):
    """One operator of an epilogue, with its name and kind in the model. The last statement's value is stored."""

    name: str
    op: str
    value: Expr

    @staticmethod
    def standing_in(name: str, op: str, parameters: int = 0) -> Statement:
        """An operator of which only the number of parameters is known."""
        read = (View(f"{name}/{op}", ((Digit(parameters, 1),),)),) if parameters else ()
        return Statement(name, op, Expr("unknown", ("O", *read)))

    @property
    def parameters(self) -> int:
        return sum(view.elements for view in views_in([self.value]))


def steps_of(values: Iterable[Expr]) -> list[Expr]:
    """The distinct expressions within these, each after its arguments."""
    found: dict[Expr, None] = {}

    def visit(value: Argument) -> None:
        if isinstance(value, Expr) and value not in found:
            for argument in value.arguments:
                visit(argument)
            found[value] = None

    for value in values:
        visit(value)
    return list(found)


def views_in(values: Iterable[Expr]) -> Iterator[View]:
    """The distinct views of stored tensors."""
    found: dict[View, None] = {}

    def visit(value: Expr) -> None:
        for x in value.arguments:
            if isinstance(x, Expr):
                visit(x)
            elif isinstance(x, View) and x.tensor != POSITIONS:
                found[x] = None

    for value in values:
        visit(value)
    return iter(found)


def substituted(value: Expr, change: Callable[[View | str], Argument]) -> Expr:
    """The expression with something else for each of its views and names."""

    def changed(argument: Argument) -> Argument:
        if isinstance(argument, Expr):
            return substituted(argument, change)
        return change(argument) if isinstance(argument, View | str) else argument

    return Expr(value.function, tuple(map(changed, value.arguments)))


def renamed(value: Expr, names: dict[str, str]) -> Expr:
    """The expression with other names, and with parameters of which only the number is left."""

    def changed(leaf: View | str) -> Argument:
        if isinstance(leaf, str):
            return names.get(leaf, leaf)
        if leaf.tensor == POSITIONS:
            return View(POSITIONS, ())
        return View(names.setdefault(leaf.tensor, f"#{len(names)}"), ((Digit(leaf.elements, 1),),))

    return substituted(value, changed)


def softmax(logits: Argument) -> Expr:
    power = Expr("exp", (Expr("sub", (logits, Expr("row_max", (logits,)))),))
    return Expr("div", (power, Expr("row_sum", (power,))))


def logits_of(value: Expr) -> Argument | None:
    """What an expression is the softmax of, if it is one."""
    match value:
        case Expr("div", (Expr("exp", (Expr("sub", (logits, _)),)), _)) if value == softmax(logits):
            return logits
    return None
