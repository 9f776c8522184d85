"""Whole ONNX graphs: what is fused, what is listed, and how shapes are found."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnx_graphs import graph, macs, model, node, rows
from onnxruntime import quantization

from tilewright.errors import UserError
from tilewright.formats.workloads import load_network

IMAGE, WEIGHTS = {"x": (1, 4, 6, 6)}, {"w": (4, 4, 3, 3), "c": (4,)}
CONV = node("Conv", "x w", "conv", pads=[1, 1, 1, 1])
MICROSOFT = {"domain": "com.microsoft"}


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ([node("BatchNormalization", "conv c c c c", "n"), node("Relu", "n", "y")], ["Conv+BatchNormalization+Relu"]),
        ([node("Sigmoid", "conv", "s"), node("Mul", "conv s", "y")], ["Conv+Sigmoid+Mul"]),
        ([node("Flatten", "conv", "f"), node("Relu", "f", "y")], ["Conv+Relu"]),
        ([node("Add", "conv x", "sum"), node("Relu", "sum", "y")], ["Conv", "Add+Relu"]),
        (
            [node("Relu", "conv", "r"), node("Conv", "r w", "a", pads=[1] * 4), node("Add", "a conv", "y")],
            ["Conv", "Relu", "Conv", "Add"],
        ),
        ([node("Transpose", "conv", "t", perm=[0, 1, 3, 2]), node("Add", "conv t", "y")], ["Conv", "Add"]),
        ([node("Split", "conv", "a b", axis=1, num_outputs=2), node("Relu", "a", "y")], ["Conv", "Relu"]),
        ([node("Softmax", "conv", "s"), node("Relu", "s", "r"), node("Tanh", "r", "y")], ["Conv", "Softmax+Relu+Tanh"]),
        (
            [node("Sum", "conv x", "s"), node("Relu", "x", "r"), node("Sum", "s r x", "y")],
            ["Conv", "Sum", "Relu", "Sum", "Sum"],
        ),
        ([node("GlobalAveragePool", "conv", "p"), node("Mul", "p conv", "y")], ["Conv", "Normalization"]),
    ],
)
def test_fusion_takes_only_what_nothing_else_needs(after, expected):
    network = load_network(model([CONV, *after], IMAGE, WEIGHTS))
    assert rows(network) == expected
    assert network.layers[-1].output.tensor == "y"
    assert len({layer.name for layer in network.layers}) == len(expected)


def test_a_result_of_the_network_is_written_before_its_activation():
    sample = model([CONV, node("Relu", "conv", "y")], IMAGE, WEIGHTS, outputs=["conv", "y"])
    assert rows(load_network(sample)) == ["Conv", "Relu"]


def test_a_broadcast_operand_is_counted_at_its_own_size():
    (layer,) = load_network(model([node("Mul", "a b", "y")], {"a": (2, 5, 1, 1), "b": (2, 5, 3, 3)})).layers
    assert [layer.elements(name) for name in "WIO"] == [10, 90, 90]
    assert layer.macs == 0


def test_what_is_not_known_is_listed_with_its_tensors():
    nodes = [CONV, node("Reshape", "conv shape", "flat"), node("Odd", "flat", "y", name="/Odd", domain="own")]
    network = load_network(model(nodes, IMAGE, WEIGHTS | {"shape": np.array([1, -1])}))
    assert network.not_modelled == (("/Odd", "Odd", ("conv",), ("y",)),)


def test_unnamed_and_equally_named_nodes_get_distinct_names():
    nodes = [node("Relu", "x", "a", name=""), node("Conv", "a w", "b", name="c"), node("Conv", "b w", "y", name="c")]
    assert [layer.name for layer in load_network(model(nodes, IMAGE, WEIGHTS)).layers] == ["Op0", "c", "c_2"]


def test_nodes_may_come_in_any_order():
    sample = model([node("Conv", "conv w", "y"), CONV], IMAGE, WEIGHTS, outputs=["y"])
    assert [layer.name for layer in load_network(sample).layers] == ["conv", "y"]


def shape_arithmetic():
    """Halve the last dimension, with sizes that are computed at run time."""
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape one", "tokens"),
        node("Mul", "tokens two", "doubled"),
        node("Concat", "rest doubled four", "target", axis=0),
        node("Reshape", "x target", "halved"),
        node("MatMul", "halved w", "y"),
    ]
    constants = {"one": [1], "two": [2], "four": [4], "rest": [-1], "w": (4, 3)}
    return model(nodes, {"x": ("batch_size", "tokens", 8)}, constants)


def test_shapes_computed_from_symbolic_sizes():
    network = load_network(shape_arithmetic(), {"tokens": 5})
    assert (rows(network), macs(network), network.not_modelled) == (["MatMul"], 10 * 4 * 3, ())
    assert "batch of 1" in network.notes[0]
    for name in ("batch", "batch_size"):
        network = load_network(shape_arithmetic(), {"tokens": 5, name: 3})
        assert (macs(network), network.notes) == (3 * 10 * 4 * 3, ())


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({}, "leaves tokens open.*--size tokens="),
        ({"token": 5}, "no size called token"),
        ({"tokens": 0}, "tokens is 0"),
    ],
)
def test_sizes_are_checked(sizes, message):
    with pytest.raises(UserError, match=message):
        load_network(shape_arithmetic(), sizes)


@pytest.mark.parametrize(
    ("leading", "is_batch"), [("N", True), (None, True), (-1, True), ("unk__7", True), ("time", False)]
)
def test_only_a_batch_defaults_to_one(leading, is_batch):
    sample = model([node("MatMul", "x w", "y")], {"x": (leading, 4)}, {"w": (4, 3)})
    if is_batch:
        assert macs(load_network(sample)) == 12
    else:
        with pytest.raises(UserError, match="leaves time open"):
            load_network(sample)


def test_a_model_that_fixes_its_batch_inside_refuses_another():
    nodes = [node("Reshape", "x shape", "flat"), node("MatMul", "flat w", "y")]
    sample = model(nodes, {"x": ("batch", 2, 2)}, {"shape": [1, 4], "w": (4, 3)})
    with pytest.raises(UserError, match=r"node flat \(Reshape\).*\[8, 2, 2\]"):
        load_network(sample, {"batch": 8})


def test_stale_shapes_in_the_file_do_not_count():
    sample = model([CONV, node("Conv", "conv w", "y")], {"x": ("batch", 4, 6, 6)}, WEIGHTS)
    sample.graph.value_info.append(helper.make_tensor_value_info("conv", TensorProto.FLOAT, (1, 4, 6, 6)))
    assert [layer.sizes["B"] for layer in load_network(sample, {"batch": 8}).layers] == [8, 8]


@pytest.mark.parametrize("opset", [1, 4, 6, 7, 9, 11, 13])
def test_old_operator_sets(opset):
    reshape = node("Reshape", "r", "f", shape=[1, -1]) if opset < 5 else node("Reshape", "r shape", "f")
    nodes = [CONV, node("Relu", "conv", "r"), reshape, node("Gemm", "f m c", "y")]
    sample = model(nodes, IMAGE, WEIGHTS | {"m": (144, 4), "shape": np.array([1, -1])}, opset=opset)
    assert [layer.macs for layer in load_network(sample).layers] == [144 * 36, 144 * 4]


def test_a_shape_that_depends_on_data_is_an_error_only_where_products_need_it():
    nodes = [node("Relu", "x", "r"), node("NonZero", "r", "where"), node("Cast", "where", "c", to=TensorProto.FLOAT)]
    assert [x.op for x in load_network(model(nodes, {"x": (3, 4)})).not_modelled] == ["NonZero", "Cast"]
    sample = model([*nodes, node("MatMul", "w c", "y")], {"x": (3, 4)}, {"w": (5, 2)})
    with pytest.raises(UserError, match=r"node y \(MatMul\) needs the shape of c.*\(NonZero\).*--size 'where\.1="):
        load_network(sample)
    assert macs(load_network(sample, {"where.1": 7})) == 5 * 2 * 7
    with pytest.raises(UserError, match=r"no size called r\.0"):
        load_network(sample, {"where.1": 7, "r.0": 9})


def test_the_first_size_that_data_decides_is_the_one_to_give():
    nodes = [node("NonZero", "x", "where"), node("Shape", "where", "shape"), node("Expand", "one shape", "ones")]
    sample = model([*nodes, node("MatMul", "w ones", "y")], {"x": (3, 4)}, {"w": (5, 2), "one": (1,)})
    with pytest.raises(UserError, match=r"--size 'where\.1="):
        load_network(sample)
    assert macs(load_network(sample, {"where.1": 7})) == 5 * 2 * 7


def test_a_standard_operator_is_read_through_its_definition():
    sample = model([node("AffineGrid", "theta size", "y")], {"theta": (2, 3, 4)}, {"size": [2, 1, 4, 5, 6]}, opset=20)
    assert macs(load_network(sample)) == 2 * (4 * 5 * 6) * 3 * 4


def test_an_operator_from_after_the_models_operator_set():
    nodes = [node("LayerNormalization", "x c", "normed"), node("MatMul", "normed w", "y")]
    assert macs(load_network(model(nodes, {"x": (3, 4)}, {"c": (4,), "w": (4, 5)}, opset=11))) == 60


@pytest.mark.parametrize(
    "custom",
    [node("FastConv", "conv", "y", domain="own"), node("Mix", "conv w", "y", domain="own"), node("DFT", "conv", "y")],
)
def test_products_that_cannot_be_read_are_errors(custom):
    sample = model([CONV, custom], IMAGE, WEIGHTS)
    with pytest.raises(UserError, match=f"node y .{custom.op_type}. has multiply-accumulates"):
        load_network(sample)


def test_an_unknown_operator_without_weights_is_listed():
    sample = model(
        [CONV, node("Wiggle", "conv", "wiggled", domain="own"), node("Conv", "wiggled w", "y")], IMAGE, WEIGHTS
    )
    sample.graph.value_info.append(helper.make_tensor_value_info("wiggled", TensorProto.FLOAT, (1, 4, 6, 6)))
    network = load_network(sample)
    assert (rows(network), [x.op for x in network.not_modelled]) == (["Conv", "Conv"], ["Wiggle"])


def branches(condition):
    then, otherwise = (graph([node("MatMul", f"x {w}", "inner")], {}) for w in ("wide", "narrow"))
    nodes = [*condition, node("If", "decided", "y", then_branch=then, else_branch=otherwise)]
    return model(
        nodes, {"x": ("rows", 4)}, {"wide": (4, 9), "narrow": (4, 2), "eight": np.array(8), "zero": np.float32(0)}
    )


def test_a_branch_that_the_shapes_decide_is_followed():
    sample = branches([node("Size", "x", "size"), node("Greater", "size eight", "decided")])
    assert [macs(load_network(sample, {"rows": count})) for count in (2, 3)] == [2 * 4 * 2, 3 * 4 * 9]


def test_products_in_a_branch_that_data_decides_are_an_error():
    with pytest.raises(UserError, match="runs a MatMul"):
        load_network(branches([node("ReduceSum", "x", "sum"), node("Greater", "sum zero", "decided")]), {"rows": 2})


def test_loops_and_scans_of_known_length_are_unrolled():
    kinds = {"step": TensorProto.INT64, "go": TensorProto.BOOL}
    steps = [node("MatMul", "state w", "next"), node("Less", "step three", "again")]
    body = graph(steps, {"step": (), "go": (), "state": (2, 4)}, outputs=["again", "next", "next"], kinds=kinds)
    constants = {"w": (4, 4), "limit": np.array(10), "three": np.array(3), "yes": np.array(True)}
    nodes = [node("Loop", "limit yes x", "last all", body=body), node("MatMul", "all w", "y")]
    assert [x.macs for x in load_network(model(nodes, {"x": (2, 4)}, constants)).layers] == [32] * 4 + [4 * 32]

    body = graph([node("MatMul", "row w", "product")], {"row": (2, 4)})
    scan = node("Scan", "x", "y", body=body, num_scan_inputs=1)
    assert macs(load_network(model([scan], {"x": (7, 2, 4)}, constants))) == 7 * 32
    with pytest.raises(UserError, match="limit of 4,096 steps"):
        load_network(model([scan], {"x": (10**9, 2, 4)}, constants))


def with_function(body):
    sample = model([node("Block", "x w", "a", domain="own"), node("Block", "a w", "y", domain="own")], IMAGE, WEIGHTS)
    sample.functions.append(helper.make_function("own", "Block", ["x", "w"], ["out"], body, sample.opset_import))
    return sample


def test_functions_are_inlined():
    assert rows(load_network(with_function([CONV, node("Relu", "conv", "out")]))) == ["Conv+Relu"] * 2
    with pytest.raises(UserError, match="Block calls itself"):
        load_network(with_function([node("Block", "x w", "out", domain="own")]))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("Add", "x b", "a"), node("Relu", "a", "b")], "cycle: a → b → a"),
        ([node("Relu", "ghost", "y")], "reads ghost, which nothing produces"),
        ([node("Relu", "x", "y"), node("Tanh", "x", "y")], "writes y, which already has a value"),
        ([node("MatMul", "x w", "y")], r"node y \(MatMul\) cannot take inputs of shape \[1, 4, 6, 6\]"),
        ([node("Conv", "x", "y")], r"node y \(Conv\)"),
        ([node("Transpose", "x", "y")], "has no layer to map"),
    ],
)
def test_broken_graphs_are_explained(nodes, message):
    with pytest.raises(UserError, match=message):
        load_network(model(nodes, IMAGE, WEIGHTS))


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    nodes = [
        node("Conv", "x w c", "conv", pads=[1] * 4),
        node("Relu", "conv", "active"),
        node("Add", "active x", "sum"),
        node("AveragePool", "sum", "pooled", kernel_shape=[2, 2], strides=[2, 2]),
        node("Flatten", "pooled", "flat"),
        node("Gemm", "flat m c", "hidden"),
        node("Sigmoid", "hidden", "gated"),
        node("MatMul", "gated n", "y"),
    ]
    path = tmp_path_factory.mktemp("classifier") / "float.onnx"
    onnx.save(onnx.shape_inference.infer_shapes(model(nodes, IMAGE, WEIGHTS | {"m": (36, 4), "n": (4, 3)})), path)
    return path


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = [{"x": np.random.default_rng(0).normal(size=IMAGE["x"]).astype(np.float32)}]

    def get_next(self):
        return self.left.pop() if self.left else None


@pytest.mark.parametrize("optimized", [False, True])
@pytest.mark.parametrize("form", ["float", "dynamic", "QDQ", "QOperator"])
def test_what_onnx_runtime_makes_of_a_model_has_the_same_work(classifier, tmp_path, form, optimized):
    path = classifier if form == "float" else tmp_path / "quantized.onnx"
    if form == "dynamic":
        quantization.quantize_dynamic(classifier, path, weight_type=quantization.QuantType.QUInt8)
    elif form != "float":
        quantization.quantize_static(classifier, path, Samples(), quantization.QuantFormat[form])
    if optimized:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
        onnxruntime.InferenceSession(path, options)
        path = options.optimized_model_filepath

    network = load_network(path)

    products = [layer for layer in network.layers if layer.macs]
    assert [layer.macs for layer in products] == [144 * 36, 36 * 4, 4 * 3]
    assert {(layer.bits.W, layer.bits.I) for layer in products} == {(0, 0) if form == "float" else (8, 8)}
    assert not network.not_modelled


ATTENDED = 2 * 2 * 5 * 16  # both products, for each key


@pytest.mark.parametrize(
    ("custom", "inputs", "expected"),
    [
        (node("MatMulNBits", "x packed s", "a", K=16, N=16, bits=4, block_size=16, **MICROSOFT), {}, 10 * 16 * 16),
        (node("FusedMatMul", "x k", "a", transB=1, **MICROSOFT), {"k": (2, 16, 16)}, 10 * 16 * 16),
        (node("Attention", "x qkv", "a", num_heads=4, **MICROSOFT), {}, 10 * 16 * 48 + 5 * ATTENDED),
        (node("MultiHeadAttention", "x k k", "a", num_heads=4, **MICROSOFT), {"k": (2, 7, 16)}, 7 * ATTENDED),
        (
            node("GroupQueryAttention", "x k k p p", "a nk nv", num_heads=4, kv_num_heads=2, **MICROSOFT),
            {"k": (2, 5, 8), "p": (2, 2, 9, 4)},
            14 * ATTENDED,
        ),
        (node("SkipLayerNormalization", "x x s s", "n _ _ a", **MICROSOFT), {}, 0),
        (node("RotaryEmbedding", "x at half half", "a", **MICROSOFT), {}, 0),
        (node("SimplifiedLayerNormalization", "x s", "a"), {}, 0),
        (node("BiasGelu", "x s", "a", **MICROSOFT), {}, 0),
    ],
)
def test_onnx_runtimes_transformer_operators(custom, inputs, expected):
    constants = {"packed": np.zeros((16, 1, 8), np.uint8), "s": (16,), "qkv": (16, 48), "out": (16, 3)}
    constants |= {"at": np.zeros((2, 5), np.int64), "half": (9, 2)}
    sample = model([custom, node("MatMul", "a out", "y")], {"x": (2, 5, 16)} | inputs, constants, opset=17)
    assert macs(load_network(sample)) == expected + 10 * 16 * 3


def test_a_product_of_constants_is_free_and_makes_weights():
    nodes = [node("MatMul", "a b", "update"), node("Add", "w update", "merged"), node("MatMul", "x merged", "y")]
    network = load_network(model(nodes, {"x": (3, 8)}, {"a": (8, 2), "b": (2, 5), "w": (8, 5)}))
    assert (rows(network), macs(network)) == (["MatMul"], 3 * 8 * 5)
    assert network.tensors[network.layers[0].operands["W"].tensor].constant
    assert "read only constants" in network.notes[0]


@pytest.mark.parametrize("noise", [node("RandomNormal", "", "z", shape=[3, 8]), node("RandomUniformLike", "c", "z")])
def test_noise_is_no_constant(noise):
    nodes = [noise, node("Relu", "z", "r"), node("MatMul", "r w", "y")]
    assert macs(load_network(model(nodes, {}, {"c": (3, 8), "w": (8, 5)}))) == 3 * 8 * 5
