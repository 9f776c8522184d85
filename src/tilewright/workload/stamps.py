"""A layer under other names. A deep network has thousands that differ in nothing else, so each is made only once."""

from collections.abc import Callable
from dataclasses import fields

from tilewright.workload.body import POSITIONS, Argument, substituted
from tilewright.workload.layer import Layer, Opaque
from tilewright.workload.view import View

_FIELDS = tuple(field.name for field in fields(Layer))


def stamped(layer: Layer, name: str, tensor: Callable[[str], str], statement: Callable[[str], str]) -> Layer:
    """With `tensor` and `statement` applied to the names of those. It is not checked again."""

    def viewed(view: View) -> View:
        return view if view.tensor == POSITIONS else View(tensor(view.tensor), view.dims, view.offset)

    def leaf(old: View | str) -> Argument:
        return viewed(old) if isinstance(old, View) else old if old in ("W", "I", "O") else statement(old)

    *inputs, output = (x._replace(tensor=tensor(x.tensor)) for x in (*layer.inputs, layer.output))
    opaque, copy = layer.opaque, object.__new__(Layer)
    vars(copy).update(
        {field: getattr(layer, field) for field in _FIELDS},
        name=name,
        inputs=tuple(inputs),
        output=output,
        body=substituted(layer.body, leaf) if layer.parameters else layer.body,
        epilogue=tuple(x._replace(name=statement(x.name), value=substituted(x.value, leaf)) for x in layer.epilogue),
        opaque=opaque and Opaque(tuple(map(viewed, opaque.reads)), tuple(map(viewed, opaque.writes)), opaque.run),
        parameters=tuple(map(viewed, layer.parameters)),
        sizes=layer.sizes,
        _anonymous=layer.anonymous(),
    )
    return copy
