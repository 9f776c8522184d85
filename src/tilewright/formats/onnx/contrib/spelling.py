"""Writing one node as several standard ones."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from onnx import helper, numpy_helper

from tilewright.errors import UserError
from tilewright.formats.onnx.nodes import Node
from tilewright.formats.onnx.shapes import Shapes
from tilewright.workload.builders import Shape

WINDOW = ("auto_pad", "ceil_mode", "count_include_pad", "dilations", "group", "kernel_shape", "pads", "strides")
_OPSET = 23


class Spelling:
    """The standard nodes that stand for one node. The one that does its main work takes its name.

    They always have its shapes and its work, and its values too if `is_exact`.
    """

    def __init__(self, node: Node, shapes: Shapes) -> None:
        self.node, self.shapes = node, shapes
        self.nodes: list[Node] = []
        self.is_exact = True
        self._made = 0

    def op(
        self,
        op: str,
        *inputs: str,
        into: tuple[str, ...] = (),
        main: bool = False,
        opset: int = _OPSET,
        **attributes: Any,
    ) -> str:
        outputs = into or (self.fresh(),)
        name = self.node.name if main else f"{self.node.name}/{op}"
        self.nodes.append(Node(helper.make_node(op, inputs, outputs, **attributes), name, opset))
        self.shapes.add_node(self.nodes[-1])
        return outputs[0]

    def shape(self, tensor: str) -> Shape:
        return self.shapes.known_shape(tensor, self.node)

    def own(self, *names: str) -> dict[str, Any]:
        return {name: self.node.attributes[name] for name in names if name in self.node.attributes}

    def constant(self, values: object, like: str = "") -> str:
        """Indices, or numbers of the type of the tensor `like`."""
        dtype = helper.tensor_dtype_to_np_dtype(self.shapes.element_type(like)) if like else np.int64
        self.shapes.add_initializer(name := self.fresh(), numpy_helper.from_array(np.array(values, dtype)))
        return name

    def reshape(self, tensor: str, *shape: int) -> str:
        return self.op("Reshape", tensor, self.constant(shape))

    def split(self, tensor: str, sizes: Shape, axis: int = -1) -> tuple[str, ...]:
        parts = tuple(self.fresh() for _ in sizes)
        self.op("Split", tensor, self.constant(sizes), into=parts, axis=axis)
        return parts

    def count(self, first: int, length: int) -> str:
        return self.op("Range", *map(self.constant, (first, first + length, 1)))

    def real(self, position: int, scale: int | None = None, zero: int | None = None, axis: int = -1) -> str:
        """A quantized input as the numbers that it stands for. Its scale and zero point follow it, unless given."""
        places = (position, scale or position + 1, zero or position + 2)
        return self.op("DequantizeLinear", *map(self.node.input, places), axis=axis)

    def quantized(self, tensor: str, scale: int, like: int = 0) -> str:
        """Without a zero point it has the type of the input at `like`."""
        zero = self.node.input(scale + 1) or self.constant(0, self.node.input(like))
        return self.op("QuantizeLinear", tensor, self.node.input(scale), zero)

    def plus(self, tensor: str, position: int) -> str:
        """The tensor plus an optional input."""
        return self.op("Add", tensor, self.node.input(position)) if self.node.input(position) else tensor

    def times(self, tensor: str, factor: float) -> str:
        return tensor if factor == 1 else self.op("Mul", tensor, self.constant(factor, tensor))

    def also(self, position: int, tensor: str) -> None:
        if self.node.output(position) not in ("", tensor):
            self.op("Identity", tensor, into=(self.node.output(position),))

    def refuse(self, feature: str) -> UserError:
        return UserError(f"{self.node} uses {feature}, which Tilewright cannot count. Give the unoptimized model.")

    def fresh(self) -> str:
        self._made += 1
        return f"{next(filter(None, self.node.outputs))}/{self._made}"


Rule: TypeAlias = Callable[[Spelling, Node], str]
