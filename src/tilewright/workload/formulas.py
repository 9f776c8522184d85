"""Expressions as text, such as `x * sigmoid(x)`, and the common activations in that form.

The text has Python's syntax. It is only parsed, never run.
"""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache

from tilewright.errors import UserError, suggestion
from tilewright.workload.body import FUNCTIONS, Argument, Expr
from tilewright.workload.view import View

MAX_LENGTH = 20_000
MAX_DEPTH = 100

_INFIX: dict[type, str] = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div"}
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_FOLDED: dict[str, Callable[..., float]] = {name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")}
_NUMBERS = {"inf": math.inf, "nan": math.nan}
_ARGUMENTS = {
    **dict.fromkeys(("mac", "add", "sub", "mul", "div", "max", "min", "pow", "less", "equal"), 2),
    **{"where": 3, "dequantize": 3, "band": 4, "quantize": 5, "unknown": 0, "opaque": 0},
}
_PLAIN = (
    *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Erf", "Exp", "Floor", "Log"),
    *("Neg", "Round", "Sigmoid", "Sign", "Sin", "Sinh", "Softplus", "Sqrt", "Tan", "Tanh"),
)

# By ONNX's names: the formula of x, and the defaults of its attributes.
ACTIVATIONS: dict[str, tuple[str, dict[str, float]]] = {
    **{op: (f"{op.lower()}(x)", {}) for op in _PLAIN},
    "Celu": ("max(x, 0) + alpha * (exp(min(x, 0) / alpha) - 1)", {"alpha": 1.0}),
    "Clip": ("min(max(x, low), high)", {"low": 0.0, "high": 6.0}),
    "Elu": ("max(x, 0) + alpha * (exp(min(x, 0)) - 1)", {"alpha": 1.0}),
    "Gelu": (f"x * (0.5 + 0.5 * erf(x * {math.sqrt(0.5)}))", {}),
    "FastGelu": ("x * (0.5 + 0.5 * tanh(x * (a + a * 0.044715 * (x * x))))", {"a": math.sqrt(2 / math.pi)}),
    "HardSigmoid": ("min(max(x * alpha + beta, 0), 1)", {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": ("x * min(max(x / 6 + 0.5, 0), 1)", {}),
    "LeakyRelu": ("max(x, 0) + min(x, 0) * alpha", {"alpha": 0.01}),
    "Mish": ("x * tanh(softplus(x))", {}),
    "Reciprocal": ("1 / x", {}),
    "Relu": ("max(x, 0)", {}),
    "Selu": ("gamma * (max(x, 0) + alpha * (exp(min(x, 0)) - 1))", {"alpha": 1.67326319, "gamma": 1.05070102}),
    "Shrink": ("less(lambd, abs(x)) * (x - sign(x) * bias)", {"lambd": 0.5, "bias": 0.0}),
    "Softsign": ("x / (1 + abs(x))", {}),
    "Swish": ("x * sigmoid(x * alpha)", {"alpha": 1.0}),
    "ThresholdedRelu": ("where(less(alpha, x), x, 0)", {"alpha": 1.0}),
}


def activation(op: str, x: Argument, /, **attributes: Argument) -> Expr:
    text, defaults = ACTIVATIONS[op]
    return formula(text, **(defaults | attributes), x=x)


def formula(text: str, /, **names: Argument) -> Expr:
    """The expression with `names` in it. Arithmetic on plain numbers is done at once."""
    value = _built(_parsed(text), names, applied)
    return value if isinstance(value, Expr) else Expr("copy", (value,))


def read_formula(text: str, names: Mapping[str, Argument]) -> Expr:
    """The expression just as a user wrote it."""
    if len(text) > MAX_LENGTH:
        raise UserError(f"a formula has {len(text):,} characters and the limit is {MAX_LENGTH:,}. Split it.")
    try:
        if _depth(_parsed(text)) > MAX_DEPTH:
            raise UserError(f"a formula nests deeper than the limit of {MAX_DEPTH}. Split it.")
        value = _built(_parsed(text), names, lambda function, *arguments: Expr(function, arguments))
    except (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError) as error:
        raise UserError(f'cannot read the formula "{text[:80]}". Write it like "max(O + bias, 0)".') from error
    return value if isinstance(value, Expr) else Expr("copy", (value,))


def written(value: Argument, name_of: Callable[[View | str], str], inner: bool = False) -> str:
    """The text that `read_formula` takes."""
    if not isinstance(value, Expr):
        return name_of(value) if isinstance(value, View | str) else repr(float(value)).removesuffix(".0")
    if value.function not in _SIGNS:
        return f"{value.function}({', '.join(written(x, name_of) for x in value.arguments)})"
    text = f" {_SIGNS[value.function]} ".join(written(x, name_of, inner=True) for x in value.arguments)
    return f"({text})" if inner else text


def applied(function: str, *arguments: Argument) -> Argument:
    """A function of some arguments, less the work that changes nothing."""
    if function in _FOLDED and all(isinstance(x, int | float) for x in arguments):
        return _FOLDED[function](*arguments)
    match function, *arguments:
        case ("mul", x, 1) | ("mul", 1, x) | ("add" | "sub", x, 0) | ("add", 0, x) | ("pow", x, 1) | ("copy", x):
            return x
        case "div", x, (int() | float()) as number if number:
            return applied("mul", x, 1 / number)
        case "pow", x, (2 | 3) as power:
            return applied("mul", applied("pow", x, power - 1), x)
        case "max" | "min", x, float(bound) if bound == (math.inf if function == "min" else -math.inf):
            return x
    return Expr(function, arguments)


@lru_cache(maxsize=1024)
def _parsed(text: str) -> ast.expr:
    return ast.parse(text.strip(), mode="eval").body


def _depth(root: ast.AST) -> int:
    level, depth = [root], 0
    while level := [child for node in level for child in ast.iter_child_nodes(node)]:
        depth += 1
    return depth


def _built(node: ast.expr, names: Mapping[str, Argument], apply: Callable[..., Argument]) -> Argument:
    match node:
        case ast.Name(id=name) if name in names or name in _NUMBERS:
            return names[name] if name in names else _NUMBERS[name]
        case ast.Name(id=name):
            raise UserError(f"a formula has {name}, which is no operand and no view. {suggestion(name, names)}")
        case ast.Constant(value=int() | float() as number):
            return float(number)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return applied("neg", _built(operand, names, apply))
        case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _INFIX:
            return apply(_INFIX[type(sign)], _built(left, names, apply), _built(right, names, apply))
        case ast.Call(func=ast.Name(id=function), args=arguments, keywords=[]):
            if function not in FUNCTIONS:
                raise UserError(f"a formula has the unknown function {function}. {suggestion(function, FUNCTIONS)}")
            if len(arguments) != (wanted := _ARGUMENTS.get(function, 1) or max(len(arguments), 1)):
                raise UserError(f"{function} takes {wanted} argument(s), and a formula gives it {len(arguments)}.")
            return apply(function, *(_built(x, names, apply) for x in arguments))
    raise SyntaxError(type(node).__name__)
