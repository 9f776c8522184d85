"""How many units of an array some loops of a layer can keep busy."""

import math
from collections.abc import Collection

from tilewright.hardware.space import Array
from tilewright.workload import Layer


def most_unrolled(layer: Layer, array: Array, loops: Collection[str]) -> int:
    units = 1
    for axis in array:
        free = axis.dataflow is None or not layer.is_product
        most = 1
        for loop in loops:
            names = loop, layer.kind(loop)
            limits = [x.size or axis.size for x in axis.dataflow or () if x.loop in names]
            most *= min(layer.sizes[loop], axis.size if free else max(limits, default=1))
        units *= min(most, axis.size)
    return min(units, math.prod(layer.sizes[loop] for loop in loops))
