"""The type and shape of every tensor, found node by node with onnx's own inference and evaluator.

Values are computed only on demand: when a node's output has no shape without them.
"""

import math
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, TypeProto, ValueInfoProto, defs, helper, numpy_helper, shape_inference

from tilewright.errors import UserError
from tilewright.formats.onnx import kinds
from tilewright.formats.onnx.file import filled
from tilewright.formats.onnx.nodes import Node, subgraphs
from tilewright.formats.onnx.symbols import size_of, written
from tilewright.workload.builders import Shape

MAX_EVALUATED_ELEMENTS = 2**22
MAX_SHAPE_ELEMENTS = 1024  # no shape depends directly on a larger input's values
FIRST_INFERRED_OPSET = 6  # before it, most operators have no inference; their shapes did not change with it

# Runtimes drop a last window that starts past the input. Inference does so only from this version on.
_POOLS, _FIRST_EXACT_POOLS = {"MaxPool", "AveragePool", "LpPool"}, 22
_SIZED_BY_VALUES = {"NonZero", "Unique", "Compress"}  # the result is no larger than the input, times its rank


class Shapes:
    """What is known of a model's tensors. `path` is its file, if it has one."""

    def __init__(self, opsets: Mapping[str, int], sizes: Mapping[str, int], path: Path | None = None) -> None:
        self.types: dict[str, TypeProto] = {}
        self.initializers: dict[str, TensorProto] = {}
        self.packed: dict[str, Node] = {}  # weights that only their operator can unpack
        self.given_sizes: list[str] = []  # the sizes inside the graph that were taken from `sizes`
        self._opsets, self._sizes, self.path = dict(opsets), sizes, path
        self._shapes: dict[str, Shape] = {}
        self._declared: dict[str, TypeProto] = {}
        self._computable: dict[str, Node] = {}
        self._values: dict[str, NDArray[Any] | None] = {}
        self._unknown: dict[str, str] = {}  # why a tensor has no shape
        self._blocked: dict[str, str] = {}  # the same reason, for the values that are computed from such a shape

    def shape(self, tensor: str) -> Shape | None:
        return self._shapes.get(tensor)

    def known_shape(self, tensor: str, node: Node) -> Shape:
        """The shape of a tensor without which `node` cannot be counted."""
        if not tensor:
            raise UserError(f"{node} lacks an input or an output that it needs. Export the model again.")
        if tensor not in self._shapes:
            raise UserError(f"{node} needs the shape of {tensor}, which is unknown: {self._unknown[tensor]}")
        return self._shapes[tensor]

    def element_type(self, tensor: str) -> int:
        return int(self.types[tensor].tensor_type.elem_type)

    def is_static(self, tensor: str) -> bool:
        """Whether a tensor's value is the same for all inputs of these shapes."""
        return tensor in self.initializers or tensor in self._computable

    def add_input(self, tensor: str, kind: TypeProto) -> None:
        self.types[tensor] = kind
        if (shape := _fixed_shape(kind)) is not None:
            self._shapes[tensor] = shape

    def add_initializer(self, name: str, tensor: TensorProto) -> None:
        if min(tensor.dims, default=0) < 0:
            raise UserError(f"the constant {name} has the shape {list(tensor.dims)}. Export the model again.")
        self.initializers[name] = tensor
        self.add_input(name, helper.make_tensor_type_proto(tensor.data_type, tensor.dims))

    def add_declared(self, values: Iterable[ValueInfoProto]) -> None:
        """Note the shapes that the file states. They may be stale, so they only count where inference fails."""
        self._declared.update((value.name, value.type) for value in values)

    def add_node(self, node: Node) -> None:
        """Find the types of a node's outputs. Its inputs have been added."""
        if node.op == "Constant" and "value" in node.attributes:
            self.add_initializer(node.outputs[0], node.attributes["value"])
            return
        outputs = list(filter(None, node.outputs))
        inferred = self._infer(node, {})
        if any(_fixed_shape(inferred.get(name, TypeProto())) is None for name in outputs):
            small = [name for name in node.reads if self._holds_at_most(name, MAX_SHAPE_ELEMENTS)]
            if values := {name: value for name in small if (value := self.value(name)) is not None}:
                inferred = self._infer(node, values)
        if self._is_computable(node):
            self._computable.update(dict.fromkeys(outputs, node))
        elif all(self.is_static(x) or x in self._blocked for x in _value_inputs(node)) and (why := self._cause(node)):
            self._blocked.update(dict.fromkeys(outputs, why))
        for name in outputs:
            self._add_output(node, name, inferred.get(name, TypeProto()))

    def add_unknown(self, tensor: str, node: Node) -> None:
        """Add a result that nothing infers. It has the shape that the file states, if any."""
        self._add_output(node, tensor, TypeProto())

    def value(self, tensor: str) -> NDArray[Any] | None:
        """A static tensor's value, unless it is large or its data is missing."""
        pending = [tensor]
        while pending:
            name = pending.pop()
            node = self._computable.get(name)
            if name in self._values:
                continue
            if node is None:
                self._values[name] = self._stored_value(name)
            elif needed := [x for x in _value_inputs(node) if x not in self._values]:
                pending += [name, *needed]
            else:
                self._values.update(dict.fromkeys(node.outputs) | self._evaluate(node))
        return self._values[tensor]

    def stored(self, name: str) -> NDArray[Any]:
        """An initializer's values."""
        try:
            return numpy_helper.to_array(filled(self.initializers[name], self.path))
        except UserError:
            raise
        except (ValueError, TypeError, KeyError) as error:
            raise UserError(f"the constant {name} has no usable values. Export the model with its weights.") from error

    def _add_output(self, node: Node, name: str, kind: TypeProto) -> None:
        self.add_input(name, kind)
        if name not in self._shapes and node.op in _SIZED_BY_VALUES:
            if (value := self.value(name)) is not None:
                self.add_input(name, helper.make_tensor_type_proto(kind.tensor_type.elem_type, value.shape))
            else:
                self._values.pop(name)
        if name not in self._shapes and (declared := self._declared_type(name)):
            self.add_input(name, declared)
        open_sizes = [] if name in self._shapes else self._bind_open_sizes(name, kind)
        if name not in self._shapes:
            self._unknown[name] = self._why_unknown(node, open_sizes)
        elif min(self._shapes[name], default=0) < 0:
            raise UserError(f"{node} gives a result of shape {list(self._shapes[name])}. Give it a larger input.")

    def _declared_type(self, name: str) -> TypeProto | None:
        kind = self._declared.get(name, TypeProto()).tensor_type
        sizes = [size_of(written(dim, "?"), self._sizes) for dim in kind.shape.dim]
        complete = kind.HasField("shape") and all(size is not None and size >= 0 for size in sizes)
        return helper.make_tensor_type_proto(kind.elem_type, sizes) if complete else None

    def _bind_open_sizes(self, tensor: str, kind: TypeProto) -> list[str]:
        """A size that data decides is the user's to give, as `<tensor>.<axis>`. Returns their names."""
        dims = {f"{tensor}.{axis}": dim for axis, dim in enumerate(kind.tensor_type.shape.dim)}
        names = [name for name, dim in dims.items() if not dim.HasField("dim_value")]
        if names and all(name in self._sizes for name in names):
            self.given_sizes += names
            shape = [self._sizes[name] if name in names else dim.dim_value for name, dim in dims.items()]
            self.add_input(tensor, helper.make_tensor_type_proto(kind.tensor_type.elem_type, shape))
        return names

    def _cause(self, node: Node) -> str:
        """The first unknown shape on the way to a node. Once that is known, the later ones follow."""
        return next(filter(None, (self._unknown.get(x) or self._blocked.get(x) for x in node.reads)), "")

    def _why_unknown(self, node: Node, open_sizes: list[str]) -> str:
        if earlier := self._cause(node):
            return earlier
        example = ",".join(f"{name}=128" for name in open_sizes)
        fix = f"Give it, like --size '{example}'." if example else "Export the model with that shape in its value_info."
        if not defs.has(node.op, node.domain):
            return f"onnx does not know the operator of {node}. {fix}"
        return f"the shape that {node} gives depends on data, or on a constant that is missing. {fix}"

    def _is_computable(self, node: Node) -> bool:
        """Graphs inside a node are never run: a loop need not end."""
        if node.domain or not defs.has(node.op) or node.op in kinds.RANDOM or subgraphs(node.proto):
            return False
        if not _value_inputs(node):
            return all(name in self._shapes for name in node.reads)
        return all(map(self.is_static, node.reads))

    def _holds_at_most(self, tensor: str, elements: int) -> bool:
        return tensor in self._shapes and math.prod(self._shapes[tensor]) <= elements

    def model_of(self, node: Node) -> ModelProto:
        """A model of one node, with its inputs' types."""
        model = ModelProto(ir_version=onnx.IR_VERSION)
        for domain, version in (self._opsets | {node.domain: _version_for(node)}).items():
            model.opset_import.add(domain=domain, version=version)
        model.graph.node.append(node.proto)
        model.graph.node[0].domain = node.domain
        for name in node.reads:
            model.graph.input.add(name=name, type=self.types[name])
        return model

    def _infer(self, node: Node, values: Mapping[str, NDArray[Any]]) -> dict[str, TypeProto]:
        model = self.model_of(node)
        model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in values.items())
        complete = all(name in self._shapes for name in node.reads)
        try:
            inferred = shape_inference.infer_shapes(model, strict_mode=complete and not subgraphs(node.proto))
        except (shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError) as error:
            shapes = ", ".join(str(list(self._shapes.get(name, "?"))) for name in node.reads)
            reason = str(error).strip().rpartition("Error] ")[2].rstrip(".")
            raise UserError(
                f"{node} cannot take inputs of shape {shapes} ({reason}). Check the sizes of the model's inputs."
            ) from error
        return {value.name: value.type for value in inferred.graph.value_info}

    def _stored_value(self, name: str) -> NDArray[Any] | None:
        if name not in self.initializers or not self._holds_at_most(name, MAX_EVALUATED_ELEMENTS):
            return None
        try:
            return self.stored(name)
        except UserError:
            return None

    def _evaluate(self, node: Node) -> dict[str, NDArray[Any]]:
        outputs = list(filter(None, node.outputs))
        if node.op in ("Shape", "Size"):
            shape = self._shapes[node.inputs[0]][node.attributes.get("start") : node.attributes.get("end")]
            fits = node.op == "Shape" or math.prod(shape) < 2**63
            return {outputs[0]: np.array(shape if node.op == "Shape" else math.prod(shape), np.int64)} if fits else {}
        values = {name: self._values[name] for name in node.reads}
        bounded = node.op in _SIZED_BY_VALUES or all(self._holds_at_most(x, MAX_EVALUATED_ELEMENTS) for x in outputs)
        if not bounded or any(value is None for value in values.values()):
            return {}
        from onnx.reference import ReferenceEvaluator

        try:
            with warnings.catch_warnings(action="ignore"):
                results = ReferenceEvaluator(self.model_of(node)).run(outputs, values)
        except Exception:  # The evaluator raises whatever NumPy does. The shape is then unknown, which is reported.
            return {}
        return {name: np.asarray(result) for name, result in zip(outputs, results, strict=True)}


def _version_for(node: Node) -> int:
    """ONNX Runtime writes some operators into models that are older than the standard's adoption of them."""
    version = node.opset if node.domain else max(node.opset, FIRST_INFERRED_OPSET)
    if node.op in _POOLS and not node.domain and node.attributes.get("ceil_mode"):
        return max(version, _FIRST_EXACT_POOLS)
    if defs.has(node.op, version, node.domain) or not defs.has(node.op, node.domain):
        return version
    return int(defs.get_schema(node.op, node.domain).since_version)


def _value_inputs(node: Node) -> tuple[str, ...]:
    return () if node.op in ("Shape", "Size") else node.reads


def _fixed_shape(kind: TypeProto) -> Shape | None:
    shape = kind.tensor_type.shape
    if not kind.tensor_type.HasField("shape") or not all(dim.HasField("dim_value") for dim in shape.dim):
        return None
    return tuple(dim.dim_value for dim in shape.dim)
