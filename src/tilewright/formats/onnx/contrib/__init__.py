"""ONNX Runtime's own operators, which its optimizer and quantizer write, spelt out as standard ones."""

from tilewright.formats.onnx.contrib.attention import ATTENTION
from tilewright.formats.onnx.contrib.fused import FUSED
from tilewright.formats.onnx.contrib.quantized import QUANTIZED
from tilewright.formats.onnx.contrib.spelling import Spelling
from tilewright.formats.onnx.nodes import Node
from tilewright.formats.onnx.shapes import Shapes

_SPELLINGS = ATTENTION | FUSED | QUANTIZED


def spell_out(node: Node, shapes: Shapes) -> Spelling | None:
    """The nodes that stand for one of ONNX Runtime's, already added to `shapes`; None for any other node."""
    # One of them is registered in the standard domain.
    if node.op not in _SPELLINGS or (node.domain != "com.microsoft" and node.op != "SimplifiedLayerNormalization"):
        return None
    spelling = Spelling(node, shapes)
    spelling.also(0, _SPELLINGS[node.op](spelling, node))
    for output in filter(None, node.outputs):
        if output not in shapes.types:
            shapes.add_unknown(output, node)
            spelling.is_exact = False
    return spelling
