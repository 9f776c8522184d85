"""How a convolution's or a pooling's kernel moves, from its attributes."""

from tilewright.errors import UserError
from tilewright.formats.onnx.nodes import Node
from tilewright.workload.builders import Shape
from tilewright.workload.operators import Sliding


def sliding_of(node: Node, source: Shape, result: Shape, kernel: Shape = ()) -> Sliding:
    """`kernel` is the weights' own, for a convolution that does not state it."""
    attributes = node.attributes
    kernel = tuple(attributes.get("kernel_shape") or kernel)
    rank = len(kernel)
    strides, dilations = (attributes.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = attributes.get("pads") or [0] * 2 * rank
    lengths = {len(source) - 2, len(result) - 2, len(strides), len(dilations), len(pads) / 2}
    if not rank or lengths != {rank} or min(*kernel, *strides, *dilations) < 1:
        raise UserError(
            f"{node} slides a kernel of {list(kernel)} with strides {strides} and dilations {dilations} over an input "
            f"of shape {list(source)}. Give each a positive number for every dimension after batch and channels."
        )
    transposed = node.op == "ConvTranspose"
    covered, positions = (result[2:], source[2:]) if transposed else (source[2:], result[2:])
    overhangs = [
        (count - 1) * stride + (taps - 1) * dilation + 1 - size
        for size, count, taps, stride, dilation in zip(covered, positions, kernel, strides, dilations, strict=True)
    ]
    mode = attributes.get("auto_pad", "NOTSET")
    if mode.startswith("SAME") or "output_shape" in attributes:
        extra = attributes.get("output_padding") or [0] * rank
        totals = [max(overhang + more, 0) for overhang, more in zip(overhangs, extra, strict=True)]
        pads = [total // 2 if mode == "SAME_UPPER" else total - total // 2 for total in totals]
    elif "Conv" in node.op and not transposed and any(overhangs[x] > sum(pads[x::rank]) for x in range(rank)):
        # Inference rounds towards zero, so it finds one position for a kernel that is a little too large.
        raise UserError(f"{node}: its kernel does not fit an input of shape {list(source)}. Give a larger input.")
    return Sliding(kernel, strides, dilations, pads[:rank])
