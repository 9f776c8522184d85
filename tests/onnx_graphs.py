"""Small ONNX models, written in a few lines each."""

import numpy as np
import onnxruntime
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper


def node(op: str, inputs: str, outputs: str, name: str | None = None, **attributes) -> NodeProto:
    """Tensors' names are separated by spaces, and `_` leaves one out. A node is named after its first output."""
    tensors = [["" if x == "_" else x for x in names.split()] for names in (inputs, outputs)]
    return helper.make_node(op, *tensors, name=tensors[1][0] if name is None else name, **attributes)


def graph(nodes, inputs, constants=None, outputs=None, kinds=None):
    """`inputs` maps names to shapes. A constant is an array, or a shape to fill with random numbers."""
    rng = np.random.default_rng(0)
    initializers = [
        numpy_helper.from_array(rng.normal(size=x).astype(np.float32) if isinstance(x, tuple) else np.asarray(x), name)
        for name, x in (constants or {}).items()
    ]
    typed = [helper.make_tensor_value_info(x, (kinds or {}).get(x, TensorProto.FLOAT), inputs[x]) for x in inputs]
    results = [ValueInfoProto(name=name) for name in outputs or nodes[-1].output[:1]]
    return helper.make_graph(nodes, "sample", typed, results, initializers)


def model(nodes, inputs, constants=None, outputs=None, kinds=None, opset: int = 19) -> ModelProto:
    domains = {x.domain for x in nodes} - {""}
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
    return helper.make_model(graph(nodes, inputs, constants, outputs, kinds), opset_imports=opsets, ir_version=10)


def run(sample: ModelProto, **inputs: np.ndarray) -> np.ndarray:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    return onnxruntime.InferenceSession(sample.SerializeToString(), options).run(None, inputs)[0]


def macs(network) -> int:
    return sum(layer.macs for layer in network.layers)


def rows(network) -> list[str]:
    """Each layer's operator, with those that are fused into it."""
    return ["+".join([layer.op, *(fused.op for fused in layer.epilogue)]) for layer in network.layers]
