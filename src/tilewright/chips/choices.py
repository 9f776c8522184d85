"""The ways in which the chips of one axis can share a layer, and the layer that each is left with."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tilewright.chips.layouts import COPIED, PARTIAL, Division, Layout, divided, division_for, local
from tilewright.chips.program import Kernel, names_of
from tilewright.hardware.links import Collective
from tilewright.workload import Expr, Index, Layer, LoopKind, Opaque, Operand, Role, View
from tilewright.workload.body import POSITIONS, Argument, steps_of
from tilewright.workload.steps import opaque_layer

# What is known of some opaque operators. All others run whole on every chip.
MOVES_ROWS = ("Gather", "Dispatch", "Combine")  # each row of the result is a copy, or a sum, of the first input's rows
KEEPS_ROWS = ("TopK", *Collective)  # each row on its own


class Choice(NamedTuple):
    """`needs` has a layout for each of the kernel's tensors; None takes it as it lies.

    A layer with a scalar form divides a `loop`. With `exchanges`, rows go from any chip to any other.
    """

    needs: tuple[Layout | None, ...]
    kind: str = ""  # of parallelism, where the layer has weights
    loop: str = ""
    division: Division | None = None
    exchanges: bool = False


def choices(kernel: Kernel, chips: int, held: Sequence[Layout | None]) -> Iterator[Choice]:
    """The layer whole on every chip comes first. `held` suggests the divisions that read a tensor as it lies."""
    layer, count = kernel.layer, len(kernel.names)
    yield Choice((COPIED,) * count)
    if layer.opaque:
        yield from _of_opaque(kernel, chips)
        return
    if layer.body in (Expr("add", ("W", "I")), Expr("add", ("I", "W"))) and not layer.epilogue:
        yield Choice((PARTIAL,) * count)
    for loop, division in dict.fromkeys(_divisions(kernel, chips, held)):
        if (key := (loop, division)) not in kernel.known:
            kernel.known[key] = _dividing(kernel, loop, division)
        if choice := kernel.known[key]:
            yield choice


def localised(layer: Layer, choice: Choice, chips: int, held: Sequence[Layout]) -> Layer:
    """One chip's layer, on tensors that lie as `held` says."""
    places = {name: at for at, name in enumerate(names_of(layer))}

    def moved(view: View) -> View:
        at = places.get(view.tensor)
        return view if at is None else local(view, held[at])

    if layer.opaque:
        return _local_opaque(layer, choice, chips, held)

    def part(view: View, operand: Operand) -> View:
        axis = _axis(operand, choice.loop)
        if axis is None or view.shape != operand.extents or not choice.division:
            return moved(view)
        found = divided(view, axis, choice.division)
        assert found
        return moved(found[0])

    def smaller(operand: Operand) -> Operand:
        view = part(operand.view, operand)
        indices = tuple(index._replace(extent=size) for index, size in zip(operand.indices, view.shape, strict=True))
        return operand._replace(indices=indices).through(view)

    sizes = {x: choice.division.size(n) if choice.division and x == choice.loop else n for x, n in layer.loops}
    return replace(
        layer.with_parameters(lambda view: part(view, layer.output)),
        loops=tuple(sizes.items()),
        inputs=tuple(map(smaller, layer.inputs)),
        output=smaller(layer.output),
    )


def _axis(operand: Operand, loop: str) -> int | None:
    return next((axis for axis, index in enumerate(operand.indices) if loop in index.loops), None)


def _divisions(kernel: Kernel, chips: int, held: Sequence[Layout | None]) -> Iterator[tuple[str, Division]]:
    layer = kernel.layer
    for operand in layer.operands.values():
        view, layout = operand.view, held[kernel.names.index(operand.tensor)]
        for axis, index in enumerate(operand.indices):
            if len(index.terms) != 1 or (size := index.extent) == 1:
                continue
            (loop,), top = index.loops, view.dims[axis][0].size
            if size % chips == 0:
                yield loop, Division.of(size, 1, chips)
            yield loop, Division.of(top, size // top, chips)
            if layout and layout.period and (division := division_for(view, axis, layout, chips)):
                yield loop, division


def _dividing(kernel: Kernel, loop: str, division: Division) -> Choice | None:
    layer, plain = kernel.layer, Index.plain(loop, kernel.layer.sizes[loop])
    sums = layer.kind(loop) is LoopKind.REDUCTION
    indices = (index for operand in layer.operands.values() for index in operand.indices if loop in index.loops)
    if loop == layer.row or any(index != plain for index in indices) or (sums and not _is_linear(layer)):
        return None
    values = [layer.body, *(statement.value for statement in layer.epilogue)]
    parameters = [x for step in steps_of(values) for x in step.arguments if isinstance(x, View)]
    views = [*((x.view, x) for x in layer.operands.values()), *((view, layer.output) for view in parameters)]
    needs: dict[str, Layout] = {}
    for view, operand in views:
        axis, layout = _axis(operand, loop), COPIED
        if axis is not None and view.shape == operand.extents:
            if not (found := divided(view, axis, division)):
                return None
            layout = found[1]
            # Under a mask, the chips' parts would differ in size.
            if view.tensor == POSITIONS and found[0].elements != view.elements:
                return None
        needs[view.tensor] = layout if needs.get(view.tensor, layout) == layout else COPIED
    if sums:
        needs[layer.output.tensor] = PARTIAL
    elif needs[layer.output.tensor] == COPIED:
        return None
    return Choice(tuple(needs[name] for name in kernel.names), _kind(kernel, loop), loop, division)


def _is_linear(layer: Layer) -> bool:
    """Whether the chips can add up their results after the epilogue. One of them adds any bias."""
    varying: set[Argument] = {"O", *(statement.name for statement in layer.epilogue)}
    for step in steps_of(statement.value for statement in layer.epilogue):
        if (count := sum(argument in varying for argument in step.arguments)) > 0:
            if count > 1 or step.function not in ("add", "mul", "copy"):
                return False
            varying.add(step)
    return layer.reduce == "sum"


def _kind(kernel: Kernel, loop: str) -> str:
    layer = kernel.layer
    if not layer.is_product or kernel.tensors[kernel.names.index(layer.operands["W"].tensor)].role is not Role.WEIGHT:
        return ""
    if layer.kind(loop) is LoopKind.GROUPS and layer.op == "Experts":
        return "expert"
    return "data" if layer.kind(loop) is LoopKind.POSITIONS else "tensor"


def _by_rows(view: View, chips: int, flat: bool = False) -> tuple[View, Layout] | None:
    """Divided along the first dimension that is longer than 1. The last is a row's own, unless the view is `flat`."""
    axis = next((axis for axis, size in enumerate(view.shape[: None if flat else -1]) if size > 1), None)
    found = None if axis is None else divided(view, axis, Division.of(view.shape[axis], 1, chips))
    return found if found and found[1].period else None


def _of_opaque(kernel: Kernel, chips: int) -> Iterator[Choice]:
    layer = kernel.layer
    if layer.is_product or len(kernel.names) < len(layer.reads) + len(layer.writes):
        return
    rows = [_by_rows(view, chips, layer.op in list(Collective)) for view in (*layer.reads, *layer.writes)]
    layouts = [found and found[1] for found in rows]
    if layer.op in KEEPS_ROWS and all(layouts):
        yield Choice(tuple(layouts))
    if layer.op not in MOVES_ROWS or len(layer.writes) > 1:
        return
    source, target, indices = layouts[0], layouts[-1], (None,) * (len(layer.reads) - 1)
    if target:
        yield Choice((COPIED, *indices, target))
    if source:
        yield Choice((source, *indices, PARTIAL))
    if kernel.tensors[0].role is Role.ACTIVATION:
        yield Choice((PARTIAL, *indices, PARTIAL))
        if source and target:
            yield Choice((source, *indices, target), exchanges=True)


def _local_opaque(layer: Layer, choice: Choice, chips: int, held: Sequence[Layout]) -> Layer:
    places, is_collective = {name: at for at, name in enumerate(names_of(layer))}, layer.op in list(Collective)

    def part(view: View) -> View:
        at = places[view.tensor]
        if (need := choice.needs[at]) is None:
            return View.whole(view.tensor, (held[at].elements(view.elements),)) if held[at].period else view
        found = need.period and _by_rows(view, chips, is_collective)
        return local(found[0], held[at]) if found else view

    opaque = Opaque(tuple(map(part, layer.reads)), tuple(map(part, layer.writes)))
    if not any(need and need.period for need in choice.needs):
        return replace(layer, opaque=opaque)
    (source, *others), before = opaque.reads, layer.elements("I") * layer.repeats
    touched = min(source.elements, max(math.ceil(before / chips), min(before, opaque.writes[0].elements)))
    own = opaque_layer(layer.name, layer.op, opaque, source, touched, others)
    return replace(own, bits=layer.bits, body=layer.body if is_collective else own.body)
