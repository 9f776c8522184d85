"""A network under construction: readers add operators in order, and `Graph.network` fuses and joins them."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from tilewright.errors import UserError
from tilewright.precision import Precision
from tilewright.workload import idioms
from tilewright.workload.body import Argument, Expr, substituted, views_in
from tilewright.workload.builders import Shape
from tilewright.workload.copies import with_attention_together, without_copies
from tilewright.workload.fusion import Uses, fuse
from tilewright.workload.layer import Layer, Opaque, Operand
from tilewright.workload.network import Network, Quantization, Role, Skipped, Tensor
from tilewright.workload.steps import Form, MisfitError, Step, fitted, framed, opaque_layer
from tilewright.workload.view import View, address

MAX_LAYERS = 100_000
FOLDED = "Layers that read only constants are taken to be worked out before the network runs, and cost nothing."


class NoFormError(Exception):
    """This use of an operator is no view and has no scalar form, so it becomes an opaque layer."""


def require(condition: object) -> None:
    if not condition:
        raise NoFormError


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
    """A model's tensors, each stored or a view of another, and the steps that read and write them.

    `formulas` has the tensors that are better worked out where they are read, such as dequantized ones.
    `scaled` has those that are a multiple of a view.
    """

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.formulas: dict[str, Expr] = {}
        self.scaled: dict[str, tuple[View, float]] = {}
        self.read: set[str] = set()  # what any operator reads, where a reader needs to know
        self.sums: set[str] = set()  # the exact results of integer products
        self.scales: set[str] = set()  # single numbers that are worked out at run time
        self.notes: list[str] = []
        self._steps: list[Step | Layer] = []
        self._skipped: list[Skipped] = []
        self._views: dict[str, View] = {}
        self._optional: set[str] = set()  # tensors whose steps are dropped if nothing reads them
        self._names = Names()

    def declare(
        self,
        name: str,
        shape: Shape,
        constant: bool = False,
        quantization: Quantization | None = None,
        dtype: str = "",
        values: Callable[[], Any] | None = None,
    ) -> View:
        self.tensors[name] = Tensor(shape, Role.WEIGHT if constant else Role.ACTIVATION, quantization, dtype, values)
        return View.whole(name, shape)

    def temporary(self, name: str, shape: Shape, like: Tensor | None = None) -> View:
        """A new tensor that the model does not name."""
        while name in self.tensors:
            name = f"{name}.{len(self.tensors)}"
        self.tensors[name] = replace(like, shape=shape) if like else Tensor(shape)
        return View.whole(name, shape)

    def shape(self, tensor: str) -> Shape:
        return self.tensors[tensor].shape

    def size(self, tensor: str) -> int:
        return math.prod(self.shape(tensor))

    def view(self, tensor: str) -> View:
        """Where a tensor's elements are stored."""
        return self._views.get(tensor) or View.whole(tensor, self.shape(tensor))

    def alias(self, tensor: str, view: View) -> None:
        self._views[tensor] = view

    def stored(self, tensor: str | View) -> Tensor:
        view = self._views.get(tensor) if isinstance(tensor, str) else tensor
        return self.tensors[view.tensor if view else str(tensor)]

    def is_constant(self, tensor: str | View) -> bool:
        return self.stored(tensor).constant

    def is_weight_matrix(self, tensor: str) -> bool:
        """Whether a tensor is a constant of more than one dimension: whatever takes one probably multiplies by it."""
        return self.is_constant(tensor) and sum(size > 1 for size in self.shape(tensor)) > 1

    def mark(self, tensors: Iterable[str], role: Role) -> None:
        for name in filter(None, tensors):
            if (tensor := self.tensors[name]).role is not role:
                self.tensors[name] = replace(tensor, role=role, values=tensor.values if role is Role.WEIGHT else None)

    def argument(self, view: View, shape: Shape) -> Argument:
        """The view, broadcast to a shape. A constant with one known value is that number."""
        tensor = self.tensors[view.tensor]
        if tensor.constant and tensor.values and math.prod(tensor.shape) == 1:
            with suppress(UserError):  # the model came without its weights
                return float(tensor.values().item())
        return view.broadcast(shape)

    def values(self, view: View) -> Callable[[], Any] | None:
        """What reads the elements of a constant."""
        stored = self.tensors[view.tensor].values
        return stored and partial(_elements, view, stored)

    def copied(self, view: View) -> View:
        """The same elements in a tensor of their own, in row-major order."""
        tensor = self.tensors[view.tensor]
        if tensor.constant:
            return self.temporary(f"{view.tensor}/copy", view.shape, replace(tensor, values=self.values(view)))
        copy = self.temporary(f"{view.tensor}/copy", view.shape, replace(tensor, role=Role.ACTIVATION))
        self.put(Step(copy.tensor, "Copy", Expr("copy", (view,)), copy))
        self._optional.add(copy.tensor)
        return copy

    def reshaped(self, view: View, shape: Sequence[int]) -> View:
        return view.reshaped(shape) or fitted(self.copied(view).reshaped(shape))

    def sliced(self, view: View, axis: int, chosen: range) -> View:
        return view.sliced(axis, chosen) or fitted(self.copied(view).sliced(axis, chosen))

    def picked(self, view: View, index: int) -> View:
        """`view[index]`"""
        return View(view.tensor, view.dims[1:], view.offset + address(view.dims[0], index))

    def fold(self, tensor: str, value: Expr, quantization: Quantization | None = None) -> None:
        """Make a tensor the constant that a formula of constants gives."""
        sources = {view.tensor: self.tensors[view.tensor].values for view in views_in([value])}
        shape = self.shape(tensor)
        values = partial(_evaluated, value, shape, sources) if all(sources.values()) else None
        self.declare(tensor, shape, True, quantization, values=values)
        self.formulas[tensor] = value

    def add(self, layer: Layer) -> None:
        """Add a layer whose operands have their views."""
        name = self._name(layer.name)
        self._steps.append(layer if name == layer.name else replace(layer, name=name))

    def put(self, step: Step, *, optional: bool = False) -> None:
        """Add a step. An `optional` one is a formula for its readers, and is kept only if some cannot take it."""

        def inlined(leaf: View | str) -> Argument:
            if isinstance(leaf, View) and leaf.tensor in self.formulas:
                with suppress(MisfitError):
                    return leaf if self.is_constant(leaf) else framed(self.formulas[leaf.tensor], leaf)
            return leaf

        value = substituted(step.value, inlined) if self.formulas else step.value
        if value.function == "copy" and isinstance(value.arguments[0], Expr):
            value = value.arguments[0]
        if optional:
            self.formulas[step.output.tensor] = value
            self._optional.add(step.output.tensor)
        self._steps.append(Step(self._name(step.name), step.op, value, step.output, step.form))

    def drop_if_unread(self, tensor: str) -> None:
        self._optional.add(tensor)

    def offer_scaled(self, tensor: str, view: View, factor: float) -> None:
        """Let a product that reads `tensor` take `view` in its place, and scale its own results."""
        self.scaled[tensor] = view, factor
        self._optional.add(tensor)

    def opaque(self, name: str, op: str, opaque: Opaque, gathers: bool = False, priced: Sequence[View] = ()) -> None:
        """Add an operator without a scalar form. It costs the bytes that it writes, and those of `priced` or else of
        all that it reads. One that `gathers` reads no more of its first input than it writes."""
        reads = list(priced or opaque.reads)
        source = reads[0] if gathers else max(reads, key=lambda view: (not self.is_constant(view), view.elements))
        reads.remove(source)
        touched = min(source.elements, opaque.writes[0].elements) if gathers else source.elements
        self.add(opaque_layer(name, op, opaque, source, touched, reads))

    def skip(self, name: str, op: str, inputs: Iterable[str] = (), outputs: Iterable[str] = ()) -> None:
        """List an operator that we do not know, or whose sizes depend on data."""
        self._skipped.append(Skipped(name, op, tuple(self.view(x).tensor for x in inputs), tuple(outputs)))

    def network(self, name: str, inputs: Iterable[str], outputs: Iterable[str]) -> Network:
        feeds, results = {x: self.view(x) for x in inputs}, {x: self.view(x) for x in outputs}
        needed = {view.tensor for view in results.values()}.union(*(skipped.inputs for skipped in self._skipped))
        layers = without_copies(self._fused(needed), self.tensors, needed, feeds)
        layers = list(map(self._with_model_bits, with_attention_together(layers, self.tensors)))
        used = needed.union(*(skipped.outputs for skipped in self._skipped), (x.tensor for x in feeds.values()))
        used.update(view.tensor for layer in layers for view in (*layer.reads, *layer.writes))
        tensors = {name: tensor for name, tensor in self.tensors.items() if name in used}
        ends = [tuple(dict.fromkeys(view.tensor for view in views.values())) for views in (feeds, results)]
        feeds, results = (
            {} if all(x in tensors and view == View.whole(x, tensors[x].shape) for x, view in views.items()) else views
            for views in (feeds, results)
        )
        notes = tuple(dict.fromkeys(self.notes))
        return Network(name, tuple(layers), tensors, ends[0], ends[1], tuple(self._skipped), notes, feeds, results)

    def _fused(self, needed: set[str]) -> list[Layer]:
        steps, read = [], set(needed)
        for step in reversed(self._steps):
            if (tensor := step.writes[0].tensor) in read or tensor not in self._optional:
                steps.append(step)
                read.update(view.tensor for view in step.reads)
        steps = idioms.gathered(Uses(steps[::-1], self.tensors, needed))
        if any(isinstance(step, Step) and step.form is Form.ROWS and step.op == "Softmax" for step in steps):
            steps = self._banded(idioms.with_masks(Uses(steps, self.tensors, needed)))
        return list(fuse(Uses(steps, self.tensors, needed)))

    def _banded(self, steps: list[Step | Layer]) -> list[Step | Layer]:
        masked = [x for x in steps if isinstance(x, Step) and x.op == "Softmax" and len(x.reads) > 1]
        if not masked:
            return steps
        from tilewright.workload.masks import Bands  # needs NumPy

        bands = Bands(self.tensors, self.notes)
        return [bands.banded(step) if isinstance(step, Step) else step for step in steps]

    def _name(self, wanted: str) -> str:
        if len(self._steps) >= MAX_LAYERS:
            raise UserError(f"The network has more than {MAX_LAYERS:,} layers, which is the limit. Map it in parts.")
        return self._names.take(wanted)

    def _with_model_bits(self, layer: Layer) -> Layer:
        def bits(operand: Operand) -> int:
            quantization = self.tensors[operand.tensor].quantization
            return quantization.bits if quantization else 0

        stored = Precision(**{name: bits(operand) for name, operand in layer.operands.items()})
        return replace(layer, bits=layer.bits.over(stored)) if any(stored) else layer


def _elements(view: View, values: Callable[[], Any]) -> Any:
    from tilewright.workload.values import read

    return read(view, values().reshape(-1))


def _evaluated(value: Expr, shape: Shape, sources: dict[str, Any]) -> Any:
    import numpy as np

    from tilewright.workload.values import evaluate

    return np.broadcast_to(evaluate(value, {}, lambda view: _elements(view, sources[view.tensor])), shape)
