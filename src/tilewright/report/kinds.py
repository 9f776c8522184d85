"""The kind of work that each layer is, as architects speak of it."""

from tilewright.hardware.links import Collective
from tilewright.workload import Layer, Network
from tilewright.workload.body import ROW_REDUCTIONS, steps_of

_COLLECTIVES = frozenset(Collective)


def kinds_of(network: Network) -> list[str]:
    """Attention has its softmax, its two products and the projections on either side of them."""
    layers = network.layers
    writers = {view.tensor: place for place, layer in enumerate(layers) for view in layer.writes}
    kinds = [_own_kind(layer) for layer in layers]
    softmaxes = [
        x
        for x in range(1, len(layers) - 1)
        if layers[x].logits and layers[x - 1].is_product and layers[x + 1].is_product
    ]

    def projections(layer: Layer, depth: int = 0) -> list[int]:
        """The products that lead to a layer, through a few steps of vector work."""
        sources = [writers[x.tensor] for x in layer.inputs if x.tensor in writers]
        passed = (x for x in sources if not layers[x].is_product and not _normalises(layers[x]) and depth < 3)
        return [x for x in sources if layers[x].is_product] + [
            y for x in passed for y in projections(layers[x], depth + 1)
        ]

    contexts = {place + 1 for place in softmaxes}
    for place in softmaxes:
        for own in (place - 1, place, place + 1, *projections(layers[place - 1]), *projections(layers[place + 1])):
            kinds[own] = "attention"
    for place, layer in enumerate(layers if softmaxes else ()):
        if kinds[place] == "products":
            is_head = (
                place > max(softmaxes)
                and not any(x.is_product for x in layers[place + 1 :])
                and layer.output.tensor in network.outputs
            )
            fed = any(writers.get(x.tensor) in contexts for x in layer.inputs)
            kinds[place] = "attention" if fed else "products" if is_head else "feed-forward"
    return kinds


def _normalises(layer: Layer) -> bool:
    return any(step.function in ROW_REDUCTIONS for step in steps_of([layer.body]))


def _own_kind(layer: Layer) -> str:
    if layer.body.function in _COLLECTIVES:
        return "communication"
    if not layer.is_product:
        return "vector work"
    return "convolutions" if "Conv" in layer.op or layer.windows(layer.windowed) else "products"
