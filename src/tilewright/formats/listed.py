"""A network from a file that lists its layers: whatever the file leaves out follows from the tensors' names."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from tilewright.errors import UserError
from tilewright.workload import Layer, Network, Role, Skipped, Tensor, View
from tilewright.workload.graph import MAX_LAYERS


def network_of_layers(
    name: str,
    layers: Sequence[Layer],
    tensors: Mapping[str, Tensor] | None = None,
    skipped: Sequence[Skipped] = (),
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
) -> Network:
    """Unless stated, weights that nothing writes are constants, other such tensors are the network's inputs, and
    the tensors that nothing reads are its outputs."""
    if not layers:
        raise UserError("it lists no layer. Add one.")
    if len(layers) > MAX_LAYERS:
        raise UserError(f"it has {len(layers):,} layers and the limit is {MAX_LAYERS:,}. Map it in parts.")
    if repeated := [name for name, count in Counter(layer.name for layer in layers).items() if count > 1]:
        raise UserError(f"two layers are called {repeated[0]}. Give each its own name.")
    steps = [Skipped(x.name, x.op, *(tuple(view.tensor for view in y) for y in (x.reads, x.writes))) for x in layers]
    parts = {view.tensor for x in layers if x.output.dims or x.output.offset or x.opaque for view in x.writes}
    written = _writers([*steps, *skipped], parts)
    layers = [layers[place] for place in _running_order(steps, skipped, written)]
    known = _all_tensors(layers, tensors or {}, {*written, *(inputs or ())})
    read = dict.fromkeys(tensor for step in (*steps, *skipped) for tensor in step.inputs)
    if unknown := [x for x in (*(inputs or ()), *(outputs or ())) if not (x in known or x in written or x in read)]:
        raise UserError(f"{unknown[0]} is listed as an input or output, and no layer has it. Check its spelling.")
    if inputs is None:
        inputs = [x for x in read if x not in written and not (x in known and known[x].constant)]
    if outputs is None:
        outputs = [x for x in written if x not in read]
    return Network(name, tuple(layers), known, tuple(inputs), tuple(outputs), tuple(skipped))


def _all_tensors(layers: Sequence[Layer], declared: Mapping[str, Tensor], varying: set[str]) -> dict[str, Tensor]:
    known = dict(declared)
    for layer in layers:
        operands = () if layer.opaque else layer.operands.values()
        plain = [x.view for x in operands if not (x.dims or x.offset)]
        fixed = {view.tensor for view in layer.parameters} | {
            x.tensor for x in operands if x.name == "W" and layer.is_product
        }
        for view in (*layer.reads, *layer.writes):
            if view.tensor not in known or (
                view.tensor not in declared
                and _span(view)[-1] >= math.prod(known[view.tensor].shape)
                and view not in plain
            ):
                role = Role.WEIGHT if view.tensor in fixed and view.tensor not in varying else Role.ACTIVATION
                known[view.tensor] = Tensor(view.shape if view in plain else (_span(view)[-1] + 1,), role)
            if view not in plain:
                with in_layer(layer.name):
                    check_within(view, known)
    return known


def _span(view: View) -> tuple[int, int]:
    """The first and the last address."""
    reaches = [(size - 1) * stride for dim in view.dims for size, stride in dim]
    return view.offset + sum(min(x, 0) for x in reaches), view.offset + sum(max(x, 0) for x in reaches)


def check_within(view: View, tensors: Mapping[str, Tensor]) -> None:
    if view.tensor not in tensors:
        raise UserError(f"a view has the tensor {view.tensor}, which no layer has. Check its spelling.")
    (first, last), size = _span(view), math.prod(tensors[view.tensor].shape)
    if 0 not in view.shape and not 0 <= first <= last < size:
        raise UserError(
            f"a view reaches from element {first:,} to {last:,} of {view.tensor}, which has {size:,}. Change one."
        )


@contextmanager
def in_layer(name: str) -> Iterator[None]:
    """Name the layer in a UserError that does not yet."""
    try:
        yield
    except UserError as error:
        raise UserError(f"Layer {name}: {str(error).removeprefix(f'Layer {name}: ')}") from error


def on_its_own(layer: Layer) -> Layer:
    """The layer with tensors that it shares with no other."""
    inputs = tuple(operand._replace(tensor=f"{layer.name}/{operand.name}") for operand in layer.inputs)
    return replace(layer, inputs=inputs, output=layer.output._replace(tensor=f"{layer.name}/O"))


def _writers(steps: Sequence[Skipped], parts: set[str]) -> dict[str, list[Skipped]]:
    """Only a tensor that is written through views, and so in `parts`, may have several."""
    writers: dict[str, list[Skipped]] = {}
    for step in steps:
        for tensor in step.outputs:
            if tensor in writers and tensor not in parts:
                raise UserError(f"{writers[tensor][0].name} and {step.name} both write {tensor}. Rename one's output.")
            writers.setdefault(tensor, []).append(step)
    return writers


def _running_order(
    layers: Sequence[Skipped], skipped: Sequence[Skipped], written: Mapping[str, list[Skipped]]
) -> list[int]:
    """The layers' places in the file's order, except that each follows the layers whose results it needs.

    Of a tensor with several writers, it needs those that the file lists before it.
    """
    places = {step: place for place, step in enumerate(layers)}

    def needed(step: Skipped, tensor: str) -> list[Skipped]:
        writers = written.get(tensor, [])
        return [x for x in writers if not writers[1:] or places.get(x, -1) < places.get(step, len(layers))]

    needs = {step: [x for tensor in step.inputs for x in needed(step, tensor)] for step in (*layers, *skipped)}
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        cycle = " → ".join(step.name for step in error.args[1][:8])
        raise UserError(f"the graph has a cycle: {cycle}. Remove one of its edges.") from error
    earliest: dict[Skipped, int] = {}
    for step in order:
        earliest[step] = max([places.get(step, -1), *(earliest[x] for x in needs[step])])
    return [places[step] for step in sorted(order, key=earliest.__getitem__) if step in places]
