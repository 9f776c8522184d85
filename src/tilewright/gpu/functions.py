"""The graph's scalar functions in each back end's language."""

from collections.abc import Sequence

from tilewright.workload import Expr
from tilewright.workload.body import steps_of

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
CUDA = {
    **{name: f"{name}f({{0}})" for name in ("exp", "log", "sqrt", "erf", "sin", "cos", "floor", "ceil", "tanh")},
    **{name: TRITON[name] for name in ("add", "sub", "mul", "div", "copy", "neg")},
    "abs": "fabsf({0})",
    "max": "fmaxf({0}, {1})",
    "min": "fminf({0}, {1})",
    "sigmoid": "1 / (1 + expf(-{0}))",
    "softplus": "fmaxf({0}, 0) + log1pf(expf(-fabsf({0})))",
    "sign": "({0} > 0) - ({0} < 0)",
    "less": "{0} < {1}",
    "equal": "{0} == {1}",
    "where": "{0} != 0 ? {1} : {2}",
    "band": "{1} >= {2} && {1} <= {3} ? {0} : -__int_as_float(0x7f800000)",
}


def unprintable(values: Sequence[Expr]) -> list[str]:
    """The functions in some expressions that kernels do not have."""
    return sorted({step.function for step in steps_of(values)} - TRITON.keys())
