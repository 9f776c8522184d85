"""ONNX models against ONNX Runtime."""

import logging

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto
from onnx_graphs import model, node, run
from onnxruntime import quantization
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

from tilewright import simulate

RNG = np.random.default_rng(0)


def inputs_of(sample):
    rng = np.random.default_rng(1)
    shapes = {x.name: [dim.dim_value for dim in x.type.tensor_type.shape.dim] for x in sample.graph.input}
    return {name: rng.uniform(-1, 1, shape).astype(np.float32) for name, shape in shapes.items()}


def run_as_written(sample, feed):
    """Without fusing into integer kernels, some of which saturate on processors that lack VNNI."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    return onnxruntime.InferenceSession(sample.SerializeToString(), options).run(None, feed)


def relative(got, expected):
    assert got.shape == expected.shape and got.dtype == expected.dtype
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def weights(*shape, fan_in=None):
    return (RNG.normal(size=shape) / np.sqrt(fan_in or shape[-1])).astype(np.float32)


def recurrent(op, gates, outputs, direction="forward", state="", lengths=None, **attributes):
    ways = 2 if direction == "bidirectional" else 1
    constants = {"w": weights(ways, 6 * gates, 5), "r": weights(ways, 6 * gates, 6), "b": weights(ways, 12 * gates)}
    inputs = {"x": [4, 3, 5]} | {name: [ways, 3, 6] for name in state.split()}
    constants |= {"lengths": np.array(lengths, np.int32)} if lengths else {}
    cell = node(
        op,
        f"x w r b {'lengths' if lengths else '_'} {state}",
        outputs,
        hidden_size=6,
        direction=direction,
        **attributes,
    )
    return model([cell], inputs, constants, outputs.split())


def transformer():
    def heads(name, order):
        yield node("MatMul", f"normed w{name}", name)
        yield node("Reshape", f"{name} split", f"{name}4")
        yield node("Transpose", f"{name}4", f"{name}h", perm=order)

    nodes = [
        node("LayerNormalization", "x gain", "normed"),
        *heads("q", [0, 2, 1, 3]),
        *heads("k", [0, 2, 3, 1]),
        *heads("v", [0, 2, 1, 3]),
        node("MatMul", "qh kh", "scores"),
        node("Div", "scores root", "scaled"),
        node("Add", "scaled mask", "masked"),
        node("Softmax", "masked", "shares"),
        node("MatMul", "shares vh", "mixed"),
        node("Transpose", "mixed", "back", perm=[0, 2, 1, 3]),
        node("Shape", "x", "shape"),
        node("Reshape", "back shape", "joined"),
        node("Add", "joined x", "residual"),
        node("MatMul", "residual up", "hidden"),
        node("Gelu", "hidden", "bent"),
        node("MatMul", "bent down", "y"),
    ]
    constants = {f"w{name}": weights(16, 16) for name in "qkv"} | {"up": weights(16, 32), "down": weights(32, 16)}
    constants |= {"gain": np.ones(16, np.float32), "split": np.array([2, 6, 4, 4]), "root": np.float32(2)}
    constants["mask"] = np.triu(np.full((6, 6), -np.inf, np.float32), 1)
    return model(nodes, {"x": [2, 6, 16]}, constants, opset=20)


def convnet():
    nodes = [
        node("Conv", "x w1 b1", "c1", pads=[1] * 4),
        node("Relu", "c1", "r1"),
        node("MaxPool", "r1", "p1", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "p1 w2", "c2", pads=[1] * 4, group=8),
        node("Add", "c2 p1", "sum"),
        node("Concat", "sum p1", "both", axis=1),
        node("GlobalAveragePool", "both", "mean"),
        node("Flatten", "mean", "flat"),
        node("Gemm", "flat w3 b3", "y", transB=1),
    ]
    constants = {"w1": weights(8, 3, 3, 3), "b1": (8,), "w2": weights(8, 1, 3, 3), "w3": weights(10, 16), "b3": (10,)}
    return model(nodes, {"x": [2, 3, 8, 8]}, constants)


IMAGE = {"x": [2, 4, 7, 6]}
OVERHANGING = {"kernel_shape": [4, 2], "strides": [3, 3], "pads": [1, 0, 1, 1], "ceil_mode": 1}
NORM = {"s": (6,), "t": (6,), "m": (6,), "v": np.full(6, 2, np.float32)}
ON_CHIP = {
    "convnet": convnet(),
    "batch norm and clip": model(
        [
            node("Conv", "x w", "c", auto_pad="SAME_LOWER", strides=[2, 1]),
            node("BatchNormalization", "c s t m v", "n"),
            node("Clip", "n low high", "y"),
        ],
        IMAGE,
        {"w": (6, 4, 2, 3), "low": np.float32(-2), "high": np.float32(6)} | NORM,
    ),
    "lone batch norm": model([node("BatchNormalization", "x s t m v", "y")], {"x": [2, 6, 5]}, NORM),
    "result with two readers": model(
        [node("Conv", "x w", "c"), node("Sigmoid", "c", "s"), node("Mul", "c s", "y")],
        IMAGE,
        {"w": (6, 4, 1, 1)},
        ["y", "c"],
    ),
    "gemm": model(
        [node("Gemm", "x w c", "y", transA=1, alpha=0.5, beta=2.0)], {"x": [9, 4]}, {"w": (9, 5), "c": (4, 1)}
    ),
    "variable weights and bias": model([node("Conv", "x w b", "y")], IMAGE | {"w": [3, 4, 2, 2], "b": [3]}),
    "constant on the left": model(
        [node("MatMul", "w x", "p"), node("Sub", "c p", "y")], {"x": [3, 9, 4]}, {"w": (5, 9), "c": (5, 1)}
    ),
    "broadcast product": model([node("MatMul", "a b", "y")], {"a": [2, 1, 5, 6], "b": [3, 6, 4]}),
    "vector product": model([node("MatMul", "a b", "y")], {"a": [3, 5, 6], "b": [6]}),
    "einsum": model([node("Einsum", "a b", "y", equation="...qd,...kd->...kq")], {"a": [2, 5, 6], "b": [2, 4, 6]}),
    "max pool of negatives": model(
        [
            node("Sub", "x two", "n"),
            node("MaxPool", "n", "y", kernel_shape=[3, 2], pads=[1] * 4, strides=[2, 2], ceil_mode=1),
        ],
        IMAGE,
        {"two": np.float32(2)},
    ),
    "mean without padding": model([node("AveragePool", "x", "y", kernel_shape=[3, 3], pads=[1] * 4)], IMAGE),
    "mean with padding": model(
        [node("AveragePool", "x", "y", kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)], IMAGE
    ),
    "slices": model(
        [
            node("Tanh", "x", "t"),
            node("Split", "t", "a b", axis=1, num_outputs=2),
            node("Sub", "a b", "d"),
            node("Slice", "d from to axis step", "y"),
        ],
        IMAGE,
        {"from": np.array([1]), "to": np.array([-1]), "axis": np.array([-1]), "step": np.array([2])},
    ),
    "lstm": recurrent("LSTM", 4, "y h c", "bidirectional", "h0 c0"),
    "gru": recurrent("GRU", 3, "y h", "reverse"),
    "gru, linear before reset": recurrent("GRU", 3, "y", state="h0", linear_before_reset=1),
    "rnn": recurrent("RNN", 1, "y h"),
    "rnn with relu": recurrent("RNN", 1, "y h", activations=["Relu"]),
    "lstm with full lengths": recurrent("LSTM", 4, "y h", lengths=[4, 4, 4]),
    **{
        f"last windows past the input, counting padding {counts}": model(
            [node("AveragePool", "x", "y", **OVERHANGING, count_include_pad=counts)], IMAGE
        )
        for counts in (0, 1)
    },
    "old dropout with a mask": model([node("Dropout", "x", "d mask"), node("Relu", "d", "y")], IMAGE, opset=7),
}
WITH_THE_HOST = {
    "attention": (
        model(
            [node("Attention", "q k v mask", "y", q_num_heads=4, kv_num_heads=2, is_causal=1)],
            {"q": [2, 5, 12], "k": [2, 5, 6], "v": [2, 5, 8], "mask": [5, 5]},
            opset=23,
        ),
        ["Softmax"],
    ),
    "transformer": (transformer(), ["LayerNormalization", "Softmax", "Gelu"]),
    "transposed convolution": (
        model(
            [node("ConvTranspose", "x w b", "y", strides=[2, 2], pads=[1, 0, 0, 1], group=2)],
            IMAGE,
            {"w": (4, 3, 3, 3), "b": (6,)},
        ),
        [],
    ),
}


@pytest.mark.parametrize("arch, tolerance", [("tpu-v1", 0.04), ("tpu-v2", 0.012)])
@pytest.mark.parametrize("name", [*ON_CHIP, *WITH_THE_HOST])
def test_float_models_stay_close(name, arch, tolerance):
    sample, on_host = WITH_THE_HOST.get(name) or (ON_CHIP[name], [])
    feed = inputs_of(sample)
    result = simulate(sample, arch, input=feed)
    for got, expected in zip(result.outputs.values(), run_as_written(sample, feed), strict=True):
        assert relative(got, expected) < tolerance
    assert [layer.op for layer in result.layers if layer.on_host] == on_host * (arch == "tpu-v1")


def after_elu(op, inputs="e", constants=None, opset=11, **attributes):
    """The chip lacks Elu, so what follows it stays on the host."""
    return model(
        [node("Elu", "x", "e"), node(op, inputs, "y", **attributes)], {"x": [2, 6, 4, 5]}, constants, opset=opset
    )


SCALES = {"scales": np.array([1, 1, 2, 3], np.float32)}
OLD_OPERATORS = {
    **{op: after_elu(op) for op in ("Softmax", "LogSoftmax", "Hardmax")},
    "Softmax from axis 2": after_elu("Softmax", axis=2),
    "BatchNormalization 7": after_elu("BatchNormalization", "e s t m v", NORM, 7, spatial=1),
    "BatchNormalization 9": after_elu("BatchNormalization", "e s t m v", NORM, 13, momentum=0.9, epsilon=0.1),
    "Upsample 7": after_elu("Upsample", opset=7, scales=[1.0, 1.0, 2.0, 1.5]),
    "Upsample 9": after_elu("Upsample", "e scales", SCALES, 9, mode="linear"),
    "Resize 10": after_elu("Resize", "e scales", SCALES, 10, mode="linear"),
    "Resize 10, smaller": after_elu("Resize", "e scales", {"scales": np.array([1, 1, 0.6, 0.6], np.float32)}, 10),
}


@pytest.mark.parametrize("name", OLD_OPERATORS)
def test_the_host_gives_an_operator_the_meaning_of_its_version(name):
    sample = OLD_OPERATORS[name]
    feed = inputs_of(sample)
    assert relative(simulate(sample, "tpu-v1", input=feed).output, run(sample, **feed)) < 1e-5


@pytest.mark.parametrize(
    "options",
    [{"lengths": [4, 2, 1]}, {"clip": 0.5}, {"input_forget": 1}, {"activations": ["HardSigmoid", "Tanh", "Tanh"]}],
)
def test_the_host_runs_an_unusual_recurrence(options):
    sample = recurrent("LSTM", 4, "y", **options)
    result = simulate(sample, "tpu-v1", input=(feed := inputs_of(sample)))
    assert relative(result.output, run(sample, **feed)) < 1e-6 and result.layers[0].on_host


def test_a_mask_that_is_reshaped_on_its_way_to_the_softmax_is_not_quantized():
    nodes = [
        node("MatMul", "x w", "scores"),
        node("Add", "scores mask", "masked"),
        node("Reshape", "masked shape", "rows"),
        node("Softmax", "rows", "y"),
    ]
    sample = model(nodes, {"x": [3, 4], "mask": [1, 6]}, {"w": weights(4, 6), "shape": np.array([1, 3, 6])})
    feed = inputs_of(sample) | {"mask": np.array([[0, 0, 0, 0, -1e9, -1e9]], np.float32)}
    assert relative(simulate(sample, "tpu-v1", input=feed).output, run(sample, **feed)) < 0.01


def test_an_outlier_in_a_residual_sum_does_not_cost_the_other_rows_their_precision():
    nodes = [node("MatMul", "x w", "p"), node("Add", "p x", "sum"), node("LayerNormalization", "sum gain", "y")]
    matrix, x = weights(16, 16), np.random.default_rng(2).uniform(-1, 1, (8, 16)).astype(np.float32)
    matrix[0, 3], x[:, 0] = 100, np.eye(8)[0]  # only the first row meets the large weight
    matrix[1:, 3] = 0
    sample = model(nodes, {"x": [8, 16]}, {"w": matrix, "gain": np.ones(16, np.float32)})
    assert relative(simulate(sample, "tpu-v1", input=x).output, run(sample, x=x)) < 0.02


def test_the_error_shown_is_the_error_against_the_float_model():
    sample = convnet()
    feed = inputs_of(sample)
    result = simulate(sample, "tpu-v1", input=feed)
    expected = run(sample, **feed)
    error = np.linalg.norm(result.output - expected)
    assert result.layers[-1].error == pytest.approx(error / np.linalg.norm(expected - expected.mean()), rel=1e-3)
    assert result.agreements["y"] == (
        pytest.approx(error / np.linalg.norm(expected.T - expected.mean(1)), rel=1e-4),
        2,
        2,
    )


def test_each_filter_has_its_own_scale():
    scales = np.array([1e-3, 1], np.float32)
    sample = model(
        [node("MatMul", "x w", "p"), node("Div", "p s", "y")],
        {"x": [8, 32]},
        {"w": weights(32, 2) * scales, "s": scales},
    )
    feed = inputs_of(sample)
    assert relative(simulate(sample, "tpu-v1", input=feed).output[:, 0], run(sample, **feed)[:, 0]) < 0.03


@pytest.mark.parametrize("arch", ["tpu-v1", "tpu-v2"])
@pytest.mark.parametrize("kinds", [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)])
@pytest.mark.parametrize("variable", ["a", "a b", "a az b bz"])
def test_integer_products_are_exact(arch, kinds, variable):
    def draw(kind, *shape):
        return RNG.integers(0, 256, shape, np.uint8).view(kind)

    values = {"a": draw(kinds[0], 2, 9, 700), "b": draw(kinds[1], 700, 300), "az": draw(kinds[0])}
    values["bz"] = draw(kinds[1], 300) if variable == "a" else draw(kinds[1])
    feed = {name: values.pop(name) for name in variable.split()}
    types = {name: onnx.helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in feed.items()}
    sample = model(
        [node("MatMulInteger", "a b az bz", "y")], {name: x.shape for name, x in feed.items()}, values, kinds=types
    )
    result = simulate(sample, arch, input=feed)
    wide = {name: x.astype(np.int32) for name, x in (feed | values).items()}
    np.testing.assert_array_equal(result.output, (wide["a"] - wide["az"]) @ (wide["b"] - wide["bz"]), strict=True)
    if kinds[0] == kinds[1]:  # mixed signs saturate in ONNX Runtime without VNNI
        np.testing.assert_array_equal(result.output, run(sample, **feed))
    assert result.macs == 2 * 9 * 700 * 300


@pytest.mark.parametrize("op", ["QLinearConv", "QLinearMatMul"])
def test_requantizing_operators_are_within_one_step(op):
    x_shape, w_shape = ([2, 6, 9, 9], (8, 3, 3, 3)) if op == "QLinearConv" else ([3, 20, 30], (30, 8))
    constants = {"xs": np.float32(0.02), "xz": np.uint8(121), "ys": np.float32(0.2), "yz": np.uint8(100)}
    constants |= {"w": RNG.integers(0, 256, w_shape, np.uint8), "ws": RNG.uniform(0.005, 0.02, 8).astype(np.float32)}
    constants |= {"wz": np.full(8, 130, np.uint8), "b": RNG.integers(-9000, 9000, 8, np.int32)}
    more, attributes = (" b", {"pads": [1] * 4, "group": 2}) if op == "QLinearConv" else ("", {})
    product = node(op, "x xs xz w ws wz ys yz" + more, "y", **attributes)
    sample = model([product], {"x": x_shape}, constants, kinds={"x": TensorProto.UINT8})
    x = RNG.integers(0, 256, x_shape, np.uint8)
    result, expected = simulate(sample, "tpu-v1", input=x), run(sample, x=x)
    assert result.output.dtype == np.uint8 and len(np.unique(expected)) > 100
    assert np.abs(result.output.astype(int) - expected).max() <= 1
    assert [(layer.on_host, layer.error) for layer in result.layers] == [(False, None)]


class Samples(quantization.CalibrationDataReader):
    def __init__(self, feed):
        self.feeds = iter([feed])

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("form", ["QDQ", "QDQ in its own domain", "QOperator", "dynamic"])
def test_models_from_onnx_runtimes_quantizer_keep_their_scales(form, tmp_path, caplog):
    caplog.set_level(logging.ERROR)
    sample, path = onnx.shape_inference.infer_shapes(convnet()), tmp_path / "quantized.onnx"
    feed, unsigned = inputs_of(sample), quantization.QuantType.QUInt8
    if form == "dynamic":
        quantization.quantize_dynamic(sample, path, weight_type=unsigned)
    else:
        quantization.quantize_static(
            sample,
            path,
            Samples(feed),
            quantization.QuantFormat[form.split()[0]],
            per_channel=True,
            reduce_range=True,
            activation_type=unsigned,
            extra_options={"UseQDQContribOps": "domain" in form},
        )
    quantized = onnx.load(path)
    result, (expected,) = simulate(path, "tpu-v1", input=feed), run_as_written(quantized, feed)
    steps = [onnx.numpy_helper.to_array(x) for x in quantized.graph.initializer if x.name == "y_scale"]
    assert np.abs(result.output - expected).max() <= (1.001 * steps[0] if steps else 1e-5)
    assert result.macs == 2 * (64 * 8 * 27 + 16 * 8 * 9 + 160)
    assert form == "dynamic" or not any(layer.on_host for layer in result.layers)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_digit_classifier_loses_at_most_one_point():
    """The data is the UCI set of handwritten digits by Alpaydin and Kaynak, which scikit-learn ships."""
    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    trained = MLPClassifier((64, 32), max_iter=60, learning_rate_init=0.01, random_state=0).fit(
        images[:1000], labels[:1000]
    )
    nodes = [node("Gemm", "x w0 b0", "h0"), node("Relu", "h0", "r0"), node("Gemm", "r0 w1 b1", "h1")]
    nodes += [node("Relu", "h1", "r1"), node("Gemm", "r1 w2 b2", "y")]
    constants = {f"w{n}": x for n, x in enumerate(trained.coefs_)} | {
        f"b{n}": x for n, x in enumerate(trained.intercepts_)
    }
    result = simulate(
        model(nodes, {"x": ["batch", 64]}, constants), "tpu-v1", input=images[1000:], calibrate=images[:200]
    )
    in_float, on_chip = trained.score(images[1000:], labels[1000:]), np.mean(result.output.argmax(1) == labels[1000:])
    print(f"digits: {in_float:.2%} in float32, {on_chip:.2%} on the chip")
    assert in_float > 0.9 and on_chip >= in_float - 0.01


def test_calibration_samples_set_the_range():
    sample = model([node("Relu", "x", "y")], {"x": [1, 3]})
    samples = np.array([[0, 1, 0], [0, 255 / 64, 0]], np.float32)
    result = simulate(sample, "tpu-v1", input=np.array([[-1, 0.123, 9]], np.float32), calibrate=samples)
    assert result.output.tolist() == [[0, 8 / 64, 255 / 64]]


def test_random_weights_for_inputs_keep_a_deep_model_finite():
    """Unscaled, each layer would make the values 4.6 times as large, and float32 ends after 58 of those."""
    nodes = [node("MatMul", f"x{n} w{n}", f"x{n + 1}") for n in range(70)]
    result = simulate(model(nodes, {"x0": (8, 64)} | {f"w{n}": (64, 64) for n in range(70)}), "tpu-v1")
    assert 0.03 < result.output.std() < 10
