"""The arithmetic in Timeloop's files and templates. It is parsed and then worked out here, so no code in it runs."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from jinja2 import Environment, TemplateSyntaxError, nodes
from jinja2.parser import Parser

from tilewright.errors import UserError

MAX_LENGTH = 4096  # of a text or a list that an expression makes
_MAX_NUMBER = 2.0**128
_BARE_POINT = re.compile(r"""(?<![\w.)\]'"])\.(?=\d)""")  # as in .5, which Jinja does not read

Names = Mapping[str, Any]


class Unknown(UserError):
    """An expression uses a name that has no value."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


def _range(*bounds: int) -> list[int]:
    return list(range(*bounds)[: MAX_LENGTH + 1])


_MATH = ("ceil", "floor", "log", "log2", "log10", "sqrt", "exp", "gcd", "trunc", "fabs", "isqrt")
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in _MATH},
    **{function.__name__: function for function in (abs, min, max, len, int, float, bool)},
    "round": lambda value, digits=None: round(float(value), digits),
    "pow": lambda base, exponent: _power(base, exponent),
    "range": _range,
}
_CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf}
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    **{name: getattr(operator, name) for name in ("eq", "ne", "gt", "lt")},
    "gteq": operator.ge,
    "lteq": operator.le,
    "in": lambda item, items: item in items,
    "notin": lambda item, items: item not in items,
}


def _power(base: float, exponent: float) -> float:
    power = math.pow(base, exponent)
    return base**exponent if abs(power) < _MAX_NUMBER and abs(exponent) < 128 else power


_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": _power,
}


class _PythonParser(Parser):
    """A formula is Python, whose powers bind from the right and before a sign. Jinja's do neither."""

    def parse_pow(self) -> nodes.Expr:
        if self.stream.skip_if("sub"):
            return nodes.Neg(self.parse_pow())
        base = self.parse_unary()
        return nodes.Pow(base, self.parse_pow()) if self.stream.skip_if("pow") else base


def worked_out(text: str, names: Names) -> Any:
    """The value of an expression such as `max(1, ceil(log2(depth)))`."""
    try:
        parser = _PythonParser(Environment(), _BARE_POINT.sub("0.", text), state="variable")
        expression = parser.parse_expression()
        if not parser.stream.eos:
            parser.fail("more follows")
    except (TemplateSyntaxError, RecursionError, ValueError) as error:
        raise UserError(f'"{text[:80]}" is no number and no formula. Code is not run: write its value.') from error
    return value_of(expression, names)


def value_of(node: nodes.Node, names: Names, functions: Mapping[str, Callable[..., Any]] = {}) -> Any:
    """`functions` may be called as well as the usual ones of arithmetic."""
    try:
        return _Formula(names, _FUNCTIONS | dict(functions)).value(node)
    except (ArithmeticError, LookupError, TypeError, ValueError, RecursionError) as error:
        reason = "it refers to itself" if isinstance(error, RecursionError) else str(error)[:80]
        raise UserError(f"a formula has no value ({reason}). Correct it, or write the value.") from error


class _Formula:
    def __init__(self, names: Names, functions: Mapping[str, Callable[..., Any]]) -> None:
        self.names, self.functions = names, functions

    def value(self, node: nodes.Node) -> Any:
        value = self._unchecked(node)
        if isinstance(value, int) and abs(value) > _MAX_NUMBER:
            raise OverflowError("a number is too large")
        if isinstance(node, nodes.Concat | nodes.BinExpr) and isinstance(value, str | list) and len(value) > MAX_LENGTH:
            raise OverflowError("a text or a list is too long")
        return value

    def _unchecked(self, node: nodes.Node) -> Any:
        match node:
            case nodes.Const():
                return node.value
            case nodes.Name():
                return self._named(node.name)
            case nodes.List() | nodes.Tuple():
                return [self.value(item) for item in node.items]
            case nodes.Getattr():
                return self.value(node.node)[node.attr]
            case nodes.Getitem():
                return self.value(node.node)[self.value(node.arg)]
            case nodes.Concat():
                return "".join(str(_plain(self.value(part))) for part in node.nodes)
            case nodes.CondExpr():
                chosen = node.expr1 if self.holds(node.test) else node.expr2
                return self.value(chosen) if chosen else ""
            case nodes.Not():
                return not self.holds(node.node)
            case nodes.And():
                return self.holds(node.left) and self.value(node.right)
            case nodes.Or():
                return self.value(node.left if self.holds(node.left) else node.right)
            case nodes.Neg() | nodes.Pos():
                return (-1 if node.operator == "-" else 1) * _number(self.value(node.node))
            case nodes.BinExpr():
                left, right = self.value(node.left), self.value(node.right)
                operands = (left, right) if node.operator == "+" else (_number(left), _number(right))
                return _ARITHMETIC[node.operator](*operands)
            case nodes.Compare():
                values = [self.value(node.expr), *(self.value(step.expr) for step in node.ops)]
                return all(_COMPARISONS[step.op](*values[n : n + 2]) for n, step in enumerate(node.ops))
            case nodes.Test(name="defined" | "undefined"):
                return self._defined(node.node) == (node.name == "defined")
            case nodes.Filter(name="default" | "d", node=nodes.Node() as given, kwargs=[]):
                unless_false = len(node.args) > 1 and self.holds(node.args[1])
                stands = self.holds(given) if unless_false else self._defined(given)
                return self.value(given if stands else node.args[0])
            case nodes.Filter(node=nodes.Node() as given, kwargs=[], dyn_args=None, dyn_kwargs=None):
                return self._call(node.name, [given, *node.args])
            case nodes.Call(node=nodes.Name(name=name), kwargs=[], dyn_args=None, dyn_kwargs=None):
                return self._call(name, list(node.args))
        raise UserError(
            f"a formula uses more than arithmetic ({type(node).__name__}). Code is not run: write its value."
        )

    def holds(self, node: nodes.Node) -> bool:
        return self._defined(node) and bool(self.value(node))

    def _defined(self, node: nodes.Node) -> bool:
        if isinstance(node, nodes.Getattr | nodes.Getitem):
            try:
                self.value(node)
            except LookupError:
                return False
        return not isinstance(node, nodes.Name) or node.name in self.names

    def _named(self, name: str) -> Any:
        if name not in self.names and name not in _CONSTANTS:
            raise Unknown(f"{name} has no value. Add the file with its `variables` after a comma.", name)
        return self.names[name] if name in self.names else _CONSTANTS[name]

    def _call(self, name: str, arguments: list[nodes.Expr] | list[nodes.Node]) -> Any:
        if name not in self.functions:
            raise UserError(
                f"a formula calls {name}, which is no function of arithmetic. Code is not run: write its value."
            )
        return self.functions[name](*map(self.value, arguments))


def _number(value: object) -> float:
    if not isinstance(value, int | float):
        raise TypeError(f"{type(value).__name__} is no number")
    return value


def _plain(value: object) -> object:
    return value if isinstance(value, str) else _number(value)
