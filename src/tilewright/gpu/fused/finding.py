"""The fused group, if any, that a layer of a network is part of."""

from tilewright.gpu.device import NumberType
from tilewright.gpu.functions import unprintable
from tilewright.gpu.fused.attention import attention_around
from tilewright.gpu.fused.chain import chain_around
from tilewright.gpu.fused.group import Group, NoGroupError
from tilewright.gpu.product import MAX_SIZE
from tilewright.workload import Layer, Network
from tilewright.workload.fusion import Uses


def group_around(network: Network, layer: Layer, number: NumberType, attention_only: bool = False) -> Group:
    """Raises NoGroupError, with a reason if the layers nearly form a group."""
    uses, place = (
        Uses(network.layers, network.tensors, {*network.outputs, *_read_by_unknown(network)}),
        network.places[layer.name],
    )
    try:
        group: Group = attention_around(network, uses, place, number)
    except NoGroupError as error:
        if attention_only or error.args:
            raise
        group = chain_around(network, uses, place, number)
    if number.is_integer:
        raise NoGroupError("fused kernels take fp16 or bf16")
    if lacking := unprintable(group.expressions):
        raise NoGroupError(f"kernels have no function {lacking[0]}")
    if any(size > MAX_SIZE for x in (*group.inputs.values(), *group.outputs.values()) for size in x.shape):
        raise NoGroupError(f"a kernel's loops end at {MAX_SIZE:,}")
    return group


def _read_by_unknown(network: Network) -> list[str]:
    return [tensor for skipped in network.not_modelled for tensor in skipped.inputs]
