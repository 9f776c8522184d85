"""What a kernel does to its sums on their way out: steps with a tuned form, or any of the graph's expressions."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from tilewright.errors import UserError, suggestion
from tilewright.gpu.device import NumberType
from tilewright.gpu.functions import unprintable
from tilewright.workload import Expr, Layer, View
from tilewright.workload.body import POSITIONS, Argument, steps_of, substituted
from tilewright.workload.formulas import ACTIVATIONS, activation, written

Step: TypeAlias = str | Expr  # an expression is of SUMS, and of the tensors `bias` and `residual`
SUMS, OWN = "sums", "layer"
TUNED = ("bias", "gelu", "gelu_tanh", "relu", "residual")
_ACTIVATIONS = {op.lower(): op for op in ACTIVATIONS} | {"silu": "Swish"}


def steps_named(names: Sequence[str], layer: Layer, number: NumberType) -> tuple[Step, ...]:
    """OWN stands for the layer's epilogue in its model."""
    steps: list[Step] = []
    for name in names:
        if name not in (known := [*TUNED, OWN, *_ACTIVATIONS]):
            raise UserError(f"An epilogue has no step called {name}. {suggestion(name, known)}")
        if names.count(name) > 1:
            raise UserError(f"The epilogue has {name} twice. Keep one.")
        if number.is_integer and name not in ("bias", "residual", "relu"):
            raise UserError(f"{name} needs floating-point sums and {number.name} has integers. Use fp16 or bf16.")
        steps += [name] if name in TUNED else _own(layer) if name == OWN else [activation(_ACTIVATIONS[name], SUMS)]
    if lacking := unprintable([step for step in steps if isinstance(step, Expr)]):
        raise UserError(
            f"Layer {layer.name}: kernels have no function {lacking[0]}. Leave that step out of --epilogue."
        )
    if any(sum(tensor in tensors_of([step]) for step in steps) > 1 for tensor in ("bias", "residual")):
        raise UserError(f"Layer {layer.name}: its own epilogue already reads that tensor. Give `{OWN}` without it.")
    return tuple(steps)


def tensors_of(steps: Sequence[Step]) -> set[str]:
    """Which of `bias` and `residual` some steps read."""
    leaves = (x for value in steps_of(x for x in steps if isinstance(x, Expr)) for x in value.arguments)
    return {x for x in (*steps, *leaves) if x in ("bias", "residual")}


def described(step: Step) -> str:
    return step if isinstance(step, str) else written(step, str)


def _own(layer: Layer) -> Iterator[Expr]:
    """A parameter that varies as a bias does is passed as `bias`, and another as `residual`, shaped like the output."""
    known: dict[str, Argument] = {"O": SUMS}
    roles: dict[View, str] = {}
    columns = set(layer.operands["W"].loops)

    def leaf(value: View | str) -> Argument:
        if isinstance(value, str):
            return known[value]
        if value not in roles:
            dims = zip(value.broadcast(layer.output.extents).dims, layer.output.indices, strict=True)
            along = {loop for dim, index in dims if any(stride for _, stride in dim) for loop in index.loops}
            free = [x for x in ("bias", "residual")[not along <= columns :] if x not in roles.values()]
            if not free or value.tensor == POSITIONS:
                raise UserError(
                    f"Layer {layer.name}: its epilogue reads {value.tensor}, and a kernel takes only a bias and one "
                    "tensor of the output's shape. Name the steps that you want in --epilogue."
                )
            roles[value] = free[0]
        return roles[value]

    for statement in layer.epilogue:
        known[statement.name] = result = substituted(statement.value, leaf)
    if layer.epilogue:
        yield result
