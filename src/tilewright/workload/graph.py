"""A network under construction: readers add operators in order, and `Graph.network` fuses and joins them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tilewright.errors import UserError
from tilewright.precision import Precision
from tilewright.workload.body import Statement
from tilewright.workload.builders import Shape
from tilewright.workload.fusion import Step, fuse
from tilewright.workload.layer import Layer, Operand
from tilewright.workload.network import Network, Quantization, Role, Skipped, Tensor

MAX_LAYERS = 100_000
FOLDED = "Layers that read only constants are taken to be worked out before the network runs, and cost nothing."


class Names:
    """Hands out each name once. The second `conv` is `conv_2`."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def take(self, wanted: str) -> str:
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted}_{self._uses[wanted]}"
        self._uses[name] = 1
        return name


class Graph:
    """Tensors, the views of them, and the steps that read and write them."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.notes: list[str] = []
        self._steps: list[Step] = []
        self._skipped: list[Skipped] = []
        self._viewed: dict[str, str] = {}
        self._layouts: dict[str, str] = {}
        self._names = Names()

    def declare(self, name: str, shape: Shape, constant: bool = False, quantization: Quantization | None = None) -> str:
        self.tensors[name] = Tensor(shape, Role.WEIGHT if constant else Role.ACTIVATION, quantization)
        return name

    def shape(self, tensor: str) -> Shape:
        return self.tensors[tensor].shape

    def size(self, tensor: str) -> int:
        return math.prod(self.shape(tensor))

    def stored(self, tensor: str) -> str:
        """The tensor that holds the elements of a view."""
        return self._viewed.get(tensor, tensor)

    def is_constant(self, tensor: str) -> bool:
        return self.tensors[self.stored(tensor)].constant

    def is_weight_matrix(self, tensor: str) -> bool:
        """Whether a tensor is a constant of more than one dimension: whatever takes one probably multiplies by it."""
        return self.is_constant(tensor) and sum(size > 1 for size in self.shape(tensor)) > 1

    def mark(self, tensors: Iterable[str], *, constant: bool) -> None:
        for tensor in filter(None, tensors):
            self.tensors[tensor] = replace(self.tensors[tensor], role=Role.WEIGHT if constant else Role.ACTIVATION)

    def view(self, source: str, view: str, *, rearranged: bool = True) -> str:
        """Let `view` stand for elements of `source`, at no cost. Unless `rearranged`, each keeps its place."""
        self._viewed[view] = self.stored(source)
        if not rearranged:
            self._layouts[view] = self._layout(source)
        return view

    def add(self, layer: Layer, inputs: Sequence[str], output: str, op: str | None = None) -> str:
        """Add a layer that reads the tensors `inputs` as I and W."""
        if len(self._steps) >= MAX_LAYERS:
            raise UserError(f"The network has more than {MAX_LAYERS:,} layers, which is the limit. Map it in parts.")
        tensors = dict(zip("IW", map(self.stored, inputs), strict=False))
        layer = replace(
            layer,
            name=self._names.take(layer.name),
            op=op or layer.op,
            inputs=tuple(operand._replace(tensor=tensors[operand.name]) for operand in layer.inputs),
            output=layer.output._replace(tensor=output),
        )
        self._steps.append(Step(layer))
        return output

    def add_fusable(self, layer: Layer, inputs: Sequence[str], output: str, op: str, parameters: int = 0) -> str:
        """Add an element-wise layer, which joins the producer of its inputs if nothing else needs them."""
        self.add(layer, inputs, output, op)
        added = self._steps.pop().layer
        fused = Statement.standing_in(added.name, op, parameters)
        layouts = {self._layout(tensor) for tensor in inputs}
        aligned = len(layouts) == 1 and all(self.size(self.stored(x)) == self.size(output) for x in inputs)
        if aligned:
            self._layouts[output] = layouts.pop()
        self._steps.append(Step(replace(added, epilogue=(fused,) if parameters else ()), fused if aligned else None))
        return output

    def skip(self, name: str, op: str, inputs: Iterable[str] = (), outputs: Iterable[str] = ()) -> None:
        """List an operator without multiply-accumulates that no layer prices."""
        self._skipped.append(Skipped(name, op, tuple(map(self.stored, inputs)), tuple(outputs)))

    def network(self, name: str, inputs: Iterable[str], outputs: Iterable[str]) -> Network:
        inputs, outputs = tuple(inputs), tuple(dict.fromkeys(map(self.stored, outputs)))
        needed = {*outputs, *(tensor for skipped in self._skipped for tensor in skipped.inputs)}
        layers = tuple(map(self._with_model_bits, fuse(self._steps, needed)))
        used = needed.union(inputs, (operand.tensor for layer in layers for operand in layer.operands.values()))
        used.update(tensor for skipped in self._skipped for tensor in skipped.outputs)
        tensors = {name: tensor for name, tensor in self.tensors.items() if name in used}
        return Network(name, layers, tensors, inputs, outputs, tuple(self._skipped), tuple(dict.fromkeys(self.notes)))

    def _layout(self, tensor: str) -> str:
        """Tensors with one layout are element-wise functions of the same tensor, place for place."""
        return self._layouts.get(tensor, tensor)

    def _with_model_bits(self, layer: Layer) -> Layer:
        def bits(operand: Operand) -> int:
            quantization = self.tensors[operand.tensor].quantization
            return quantization.bits if quantization else 0

        stored = Precision(**{name: bits(operand) for name, operand in layer.operands.items()})
        return replace(layer, bits=layer.bits.over(stored)) if any(stored) else layer
