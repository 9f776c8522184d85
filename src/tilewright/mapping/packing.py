"""Small groups packed along a tile's diagonal.

An array that unrolls reductions down its rows and filters across its columns gives each depthwise 3 × 3 filter a tile
of its own, and uses 9 cells of it. Packed by 3, `O[g] += W[g] * I[g]` becomes `O[g, go] += W[g, go, gi] * I[g, gi]`:

    w0 .  .
    .  w1 .      each w is 9 rows, and each dot is 9 zeros
    .  .  w2
"""

import math
from dataclasses import replace

from tilewright.errors import UserError
from tilewright.hardware import Hardware
from tilewright.workload import Digit, Index, Layer, LoopKind, Operand
from tilewright.workload.layer import MAX_LOOPS
from tilewright.workload.view import Dimension, merged

GROUP_IN, GROUP_OUT = "GI", "GO"  # the weights are zero where the two differ


def packings(layer: Layer, hardware: Hardware) -> tuple[int, ...]:
    """The numbers of groups in a tile that are worth a search: one, and the most that fit."""
    most = min(_room(layer, hardware, kind) for kind in (LoopKind.REDUCTION, LoopKind.FILTERS))
    if most < 2 or any(memory.folds for memory in hardware.memories):  # SCALE-Sim's arrays leave groups apart
        return (1,)
    groups = layer.sizes[loop] if (loop := packable(layer)) else 1
    packed = next((count for count in range(min(most, groups), 1, -1) if groups % count == 0), 1)
    return (1, packed) if packed > 1 else (1,)


def packable(layer: Layer) -> str | None:
    """The loop over the groups of a convolution, whose weights a compiler can lay out anew, if they lie evenly."""
    if not layer.is_product or not any(len(index.terms) == 2 for index in layer.operands["I"].indices):
        return None
    if len(layer.loops) + 2 > MAX_LOOPS or {GROUP_IN, GROUP_OUT} & layer.sizes.keys():
        return None
    for loop, size in layer.loops:
        if size > 1 and layer.kind(loop) is LoopKind.GROUPS:
            index = Index.plain(loop, size)
            operands = layer.operands.values()
            if all(index in x.indices and len(x.view.dims[x.indices.index(index)]) == 1 for x in operands):
                return loop
    return None


def pack(layer: Layer, packed: int) -> Layer:
    """The product that the array really does. Its view of the weights repeats them where the zeros go."""
    loop = packable(layer)
    if loop is None or layer.sizes[loop] % packed:
        raise UserError(
            f"Layer {layer.name}: its groups cannot be packed by {packed}. "
            "Pack only a grouped convolution, by a number that divides its groups."
        )
    groups = layer.sizes[loop]
    sizes = {loop: groups // packed, GROUP_OUT: packed, GROUP_IN: packed}

    def divided(operand: Operand) -> Operand:
        at, view = operand.indices.index(Index.plain(loop, groups)), operand.view
        ((_, stride),) = view.dims[at]
        inner = {"W": {GROUP_OUT: stride, GROUP_IN: 0}, "I": {GROUP_IN: stride}, "O": {GROUP_OUT: stride}}
        strides = {loop: stride * packed} | inner[operand.name]
        indices = [Index.plain(name, sizes[name]) for name in strides]
        dims: list[Dimension] = [merged([Digit(sizes[name], step)]) for name, step in strides.items()]
        return operand._replace(
            indices=(*operand.indices[:at], *indices, *operand.indices[at + 1 :]),
            dims=(*view.dims[:at], *dims, *view.dims[at + 1 :]),
        )

    inputs, output = tuple(map(divided, layer.inputs)), divided(layer.output)
    sparsity = layer.sparsity._replace(W=None)  # the tiles are laid out dense, zeros and all
    return replace(layer, loops=tuple((layer.sizes | sizes).items()), inputs=inputs, output=output, sparsity=sparsity)


def _room(layer: Layer, hardware: Hardware, kind: LoopKind) -> int:
    """The groups that fit an axis which takes loops of this kind and no groups."""
    needed = math.prod(size for loop, size in layer.loops if layer.kind(loop) is kind)
    takes = [(axis.size, {unroll.loop for unroll in axis.dataflow or ()}) for axis in hardware.axes]
    return max((size // needed for size, loops in takes if kind in loops and LoopKind.GROUPS not in loops), default=1)
