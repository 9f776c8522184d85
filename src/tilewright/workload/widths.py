"""Widths by what a tensor is: a stored weight, a cache or an activation."""

from dataclasses import replace

from tilewright.precision import Precision, Widths
from tilewright.workload.layer import Layer, Operand
from tilewright.workload.network import Network, Role

SCALE_BITS = 16
GROUP = 128  # elements with one scale, in a language model's weights or cache of under 8 bits


def with_widths(network: Network, widths: Widths) -> Network:
    """The network with the given widths in place of its own."""
    if not any(widths):
        return network
    made = {view.tensor for layer in network.layers for view in layer.writes}
    roles = {name: tensor.role for name, tensor in network.tensors.items()}
    generates = Role.CACHE in roles.values()

    def width(layer: Layer, operand: Operand) -> int:
        role = roles.get(operand.tensor, Role.ACTIVATION)
        if role is Role.CACHE:
            return widths.KV or widths.I
        if operand.name == "O":
            return widths.O
        if role is Role.WEIGHT:
            return widths.W if operand.name == "W" or layer.opaque else widths.I
        # An einsum's W is an input, and still the weights.
        return widths.W if operand.name == "W" and layer.is_product and operand.tensor not in made else widths.I

    def changed(layer: Layer) -> Layer:
        own = Precision(**{name: width(layer, x) for name, x in layer.operands.items()}, partial=widths.partial)
        given = own.W or (layer.bits.W if widths.group else 0)  # a group also goes with the model's own widths
        stored = given if layer.is_product and _is_stored(layer, roles, made) else 0
        if "W" not in layer.operands:
            own = own._replace(W=widths.I)
        group = widths.group or GROUP * (generates and stored < 8)
        scale_bits = SCALE_BITS / group if group and 0 < stored < SCALE_BITS else 0.0
        return replace(layer, bits=own.over(layer.bits), scale_bits=scale_bits if stored else layer.scale_bits)

    layers = tuple(map(changed, network.layers))
    assumed = not widths.group and any(
        x.scale_bits != y.scale_bits and x.scale_bits for x, y in zip(layers, network.layers, strict=True)
    )
    notes = {
        f"Assumed a {SCALE_BITS}-bit scale for every {GROUP} elements of under 8 bits; --bits group=N changes that.": (
            assumed
        ),
        f"--bits KV changes nothing: {network.name} has no cache.": widths.KV and not generates,
        f"--bits group changes nothing without a W or KV of under {SCALE_BITS} bits.": (
            widths.group and not any(layer.scale_bits for layer in layers)
        ),
    }
    return replace(network, layers=layers, notes=(*network.notes, *(note for note, holds in notes.items() if holds)))


def _is_stored(layer: Layer, roles: dict[str, Role], made: set[str]) -> bool:
    tensor = layer.operands["W"].tensor
    return tensor not in made or roles.get(tensor) is Role.CACHE
