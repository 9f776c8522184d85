"""A network from a file that lists its layers: whatever the file leaves out follows from the tensors' names."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from tilewright.errors import UserError
from tilewright.workload import Layer, Network, Role, Skipped, Tensor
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
    steps = [Skipped(x.name, x.op, tuple(y.tensor for y in x.inputs), (x.output.tensor,)) for x in layers]
    written = _writers([*steps, *skipped])
    layers = [layers[place] for place in _running_order(steps, skipped, written)]
    known = dict(tensors or {})
    varying = {*written, *(inputs or ())}
    for layer in layers:
        for part, operand in layer.operands.items():
            constant = part == "W" and layer.is_product and operand.tensor not in varying
            known.setdefault(
                operand.tensor,
                Tensor(tuple(index.extent for index in operand.indices), Role.WEIGHT if constant else Role.ACTIVATION),
            )
    read = dict.fromkeys(tensor for step in (*steps, *skipped) for tensor in step.inputs)
    if unknown := [x for x in (*(inputs or ()), *(outputs or ())) if not (x in known or x in written or x in read)]:
        raise UserError(f"{unknown[0]} is listed as an input or output, and no layer has it. Check its spelling.")
    if inputs is None:
        inputs = [x for x in read if x not in written and not (x in known and known[x].constant)]
    if outputs is None:
        outputs = [x for x in written if x not in read]
    return Network(name, tuple(layers), known, tuple(inputs), tuple(outputs), tuple(skipped))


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


def _writers(steps: Sequence[Skipped]) -> dict[str, Skipped]:
    writers: dict[str, Skipped] = {}
    for step in steps:
        for tensor in step.outputs:
            if writers.setdefault(tensor, step) is not step:
                raise UserError(f"{writers[tensor].name} and {step.name} both write {tensor}. Rename one's output.")
    return writers


def _running_order(layers: Sequence[Skipped], skipped: Sequence[Skipped], written: Mapping[str, Skipped]) -> list[int]:
    """The layers' places in the file's order, except that each follows the layers whose results it needs."""
    needs = {step: [written[x] for x in step.inputs if x in written] for step in (*layers, *skipped)}
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        cycle = " → ".join(step.name for step in error.args[1][:8])
        raise UserError(f"the graph has a cycle: {cycle}. Remove one of its edges.") from error
    places = {step: place for place, step in enumerate(layers)}
    earliest: dict[Skipped, int] = {}
    for step in order:
        earliest[step] = max([places.get(step, -1), *(earliest[needed] for needed in needs[step])])
    return [places[step] for step in sorted(order, key=earliest.__getitem__) if step in places]
