"""The least that must cross the edge of the chip."""

from collections import defaultdict

from tilewright.mapping import precision_of
from tilewright.plan.tree import Plan
from tilewright.workload import Role, View


def least_offchip_bits(plan: Plan) -> int:
    """Each weight, input and cached value is read once, and each result is written once."""
    network, touched = plan.network, defaultdict[str, dict[View, int]](dict)
    made = {view.tensor for layer in network.layers for view in layer.writes}
    widths, written = dict[str, int](), 0
    for layer in network.layers:
        bits = precision_of(layer, plan.hardware)
        for name, operand in layer.operands.items():
            tensor = network.tensors.get(operand.tensor)
            cached = tensor is not None and tensor.role is Role.CACHE
            if name == "O":
                written += layer.elements(name) * layer.repeats * bits.O * (cached or operand.tensor in network.outputs)
            elif cached or operand.tensor not in made:
                views, widths[operand.tensor] = touched[operand.tensor], bits.of(name)
                views[operand.view] = max(views.get(operand.view, 0), min(layer.elements(name), operand.view.elements))
    read = 0
    for name, views in touched.items():
        whole = network.whole(name).elements if name in network.tensors else sum(views.values())
        read += min(sum(views.values()), whole) * widths[name]
    return read + written
