"""A network as one accelerator runs it: what its epilogues cannot do is split off, and what must stay wide does."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from tilewright.hardware import Hardware, Schedule
from tilewright.mapping import can_do
from tilewright.mapping.work import unit_for
from tilewright.plan.library import with_next_kernel, with_plain_matrices
from tilewright.precision import Precision
from tilewright.workload import Expr, Layer, Network, Operand, Operation, Statement, Tensor, View
from tilewright.workload.body import FUNCTIONS, Argument, steps_of, substituted
from tilewright.workload.graph import Names
from tilewright.workload.steps import Step, layer_of

WIDE = "float32"
_WIDE_BITS = {WIDE: 32, "int32": 32}


def adapted(network: Network, hardware: Hardware, schedule: Schedule | None = None) -> Network:
    """Adapting a second time changes nothing."""
    if not hardware.vector_units:
        return network
    tensors, names = dict(network.tensors), Names()
    for layer in network.layers:
        names.take(layer.name)
    is_library = hardware.fusion == "attention"
    passed_on = with_next_kernel(network) if is_library else set()

    def allowed(layer: Layer) -> Callable[[set[Operation]], bool]:
        """A library's products end in no more than arithmetic."""
        if is_library and layer.output.tensor not in passed_on:
            return lambda needed: needed <= {Operation.ARITHMETIC} and can_do(hardware, needed)
        return partial(can_do, hardware)

    layers = tuple(part for layer in network.layers for part in _split(layer, allowed(layer), tensors, names))
    network = replace(network, layers=layers, tensors=tensors)
    if is_library and (schedule or hardware.schedule) is not Schedule.FUSED:
        network = with_plain_matrices(network)
    if hardware.number_format != "int" or not any(_is_host(unit.name, hardware) for unit in hardware.vector_units):
        return network
    return widened(network, left_in_float(network) or _around_the_host(network, hardware), hardware.bits)


def _split(
    layer: Layer, allowed: Callable[[set[Operation]], bool], tensors: dict[str, Tensor], names: Names
) -> Iterator[Layer]:
    """The product, and perhaps a layer with its epilogue from the first statement that the chip cannot do there."""
    needs = [{x for step in steps_of([each.value]) if (x := FUNCTIONS[step.function])} for each in layer.epilogue]
    cut = next((place for place, needed in enumerate(needs) if not allowed(needed)), None)
    if cut is None or not layer.is_product or layer.opaque:
        yield layer
        return
    first, output = layer.epilogue[cut], layer.output.view
    name = names.take(first.name if first.name != layer.name else f"{layer.name}/{first.op}")
    between = View.whole(f"{name}/input", output.shape)
    tensors[between.tensor] = Tensor(output.shape)
    while (value := _joined(layer.epilogue, cut, between)) is None:
        cut -= 1
    rest = layer_of(Step(name, first.op, value, output), tensors)
    yield replace(
        layer, output=layer.output.through(between), epilogue=layer.epilogue[:cut], bits=layer.bits._replace(O=0)
    )
    yield replace(rest, bits=Precision(O=layer.bits.O), repeats=layer.repeats)


def _joined(epilogue: tuple[Statement, ...], cut: int, source: View) -> Expr | None:
    """The statements from `cut` on as one value of `source`, unless they also need what came before that."""
    known: dict[str, Argument] = {epilogue[cut - 1].name if cut else "O": source}

    def found(leaf: View | str) -> Argument:
        if isinstance(leaf, str):
            return known[leaf]
        # Parameters of which only the number is known have no shape of their own.
        return leaf if leaf.shape == source.shape else View(leaf.tensor, ()).broadcast(source.shape)

    try:
        for statement in epilogue[cut:]:
            known[statement.name] = value = substituted(statement.value, found)
    except KeyError:
        return None
    return value


def _is_host(unit: str, hardware: Hardware) -> bool:
    return bool(unit) and hardware.vector_unit(unit).memory == hardware.levels("I")[-1].name


def _free_to_widen(network: Network) -> set[str]:
    """The real numbers that vary, and that the array never takes."""
    multiplied = {x.tensor for layer in network.layers if layer.is_product for x in layer.inputs}
    tensors = network.tensors.items()
    return {name for name, x in tensors if x.dtype in ("", WIDE) and not x.constant and not x.quantization} - multiplied


def is_quantized(network: Network) -> bool:
    """Whether a model brings scales for its activations."""
    steps = (step for x in network.layers for step in steps_of([x.body, *(y.value for y in x.epilogue)]))
    inputs = (network.tensors.get(layer.operands["I"].tensor) for layer in network.layers if layer.is_product)
    return any(x and x.dtype and x.quantization for x in inputs) or any(x.function == "quantize" for x in steps)


def left_in_float(network: Network) -> set[str]:
    """A quantized model means its other tensors to be exact."""
    return _free_to_widen(network) if is_quantized(network) else set()


def _around_the_host(network: Network, hardware: Hardware) -> set[str]:
    """What never leaves the host, and what it normalises, with the sums that lead there. In a network that goes on
    after normalising, such as a transformer, all that crosses to the host: outliers leave one scale no codes."""
    free, on_host, on_chip = _free_to_widen(network), set[str](), set[str]()
    goes_on = False
    for layer in reversed(network.layers):
        touched, is_host = (
            {x.tensor for x in (*layer.reads, *layer.writes)},
            _is_host(unit_for(layer, hardware), hardware),
        )
        goes_on |= is_host and bool(layer.row) and layer.output.tensor in on_chip
        (on_host if is_host else on_chip).update(touched)
    wide = on_host | set(network.outputs) if goes_on else on_host - on_chip
    normalises = goes_on or any(layer.row and layer.logits is None for layer in network.layers)
    for layer in reversed(network.layers):
        is_sum = normalises and not layer.is_product and not layer.opaque and layer.output.tensor in free
        if (is_sum and layer.output.tensor in wide) or (layer.row and _is_host(unit_for(layer, hardware), hardware)):
            wide.update(view.tensor for view in layer.reads)
    return wide & free


def widened(network: Network, chosen: set[str], usual: Precision) -> Network:
    """The network with these tensors in float32, and widths in its layers for all tensors of 32 bits.

    A width that a layer states stays, and so does its tensor.
    """
    chosen = chosen - {x.tensor for y in network.layers for name, x in y.operands.items() if 0 < y.bits.of(name) < 32}
    tensors = {name: replace(x, dtype=WIDE) if name in chosen else x for name, x in network.tensors.items()}

    def of(layer: Layer) -> Layer:
        def bits(operand: Operand) -> int:
            tensor = tensors.get(operand.tensor)
            return _WIDE_BITS.get(tensor.dtype, 0) if tensor and (operand.name == "O" or not layer.is_product) else 0

        own = Precision(**{name: bits(operand) for name, operand in layer.operands.items()})
        if own.I and "W" in layer.operands:  # it would else follow I
            own = own._replace(W=own.W or usual.I)
        return replace(layer, bits=layer.bits.over(own)) if any(own) else layer

    return replace(network, layers=tuple(map(of, network.layers)), tensors=tensors)
