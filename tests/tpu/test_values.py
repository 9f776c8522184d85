"""Values through the simulator: random graphs through each of ONNX Runtime's quantizers, and hard cases."""

import logging
import random
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_graphs import model, node
from onnxruntime import quantization

from tilewright import simulate
from tilewright.errors import UserError
from tilewright.formats.onnx.runtime import run_model
from tilewright.report.simulate import summary

CASES = Path(__file__).parent / "values"
MICROSOFT = {"domain": "com.microsoft"}
SEEDS = 8
RNG = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return (scale * RNG.normal(size=shape)).astype(np.float32)


def spread_error(got, expected):
    return np.linalg.norm(got.astype(float) - expected) / np.linalg.norm(expected - expected.mean())


@pytest.mark.parametrize("name", ["grouped-transposed", "pool-same-lower", "pool-uneven-pads", "saturation"])
def test_what_onnxs_own_evaluator_gets_wrong(name):
    result = simulate(CASES / f"{name}.onnx", "tpu-v1", input=CASES / f"{name}.in.npy")
    expected = np.load(CASES / f"{name}.out.npy")
    assert result.output.dtype == expected.dtype
    assert spread_error(result.output, expected) <= (0 if name == "saturation" else 0.02)
    assert next(iter(result.agreements.values())).error < 0.02


def random_graph(rng):
    """Every tensor between the two ends is 1 × 4 × 6 × 6."""
    numbers, made, nodes, constants = np.random.default_rng(rng.randrange(2**32)), ["x"], [], {}

    def weights(*shape):
        constants[name := f"w{len(constants)}"] = (numbers.normal(size=shape) / np.prod(shape[1:]) ** 0.5).astype("f")
        return name

    for number in range(4):
        x, other, y, groups = made[-1], rng.choice(made), f"t{number}", rng.choice([1, 2, 4])
        window = {"kernel_shape": [3, 3], "pads": [1] * 4}
        match op := rng.choice(["Conv", "Conv", "MatMul", "Add", "Mul", "MaxPool", "AveragePool", "Concat", "Other"]):
            case "Conv":
                nodes.append(node(op, f"{x} {weights(4, 4 // groups, 3, 3)} {weights(4)}", y, group=groups, **window))
            case "MatMul":
                nodes.append(node(op, f"{x} {weights(6, 6)}", y))
            case "Add" | "Mul":
                nodes.append(node(op, f"{x} {other}", y))
            case "Concat":
                nodes += [node(op, f"{x} {other}", f"{y}c", axis=1), node("Conv", f"{y}c {weights(4, 8, 1, 1)}", y)]
            case "Other":
                nodes.append(node(rng.choice(["Relu", "Sigmoid", "LeakyRelu", "Softmax"]), x, y))
            case _:
                nodes.append(node(op, x, y, **window))
        made.append(y)
    nodes += [node("Flatten", made[-1], "flat"), node("Gemm", f"flat {weights(12, 144)} {weights(12)}", "y", transB=1)]
    return onnx.shape_inference.infer_shapes(model(nodes, {"x": (1, 4, 6, 6)}, constants, opset=21))


class Samples(quantization.CalibrationDataReader):
    def __init__(self, feed):
        self.feeds = iter([feed])

    def get_next(self):
        return next(self.feeds, None)


def quantized(sample, feed, path, form, rng):
    kinds = quantization.QuantType
    options = {"per_channel": rng.random() < 0.5, "weight_type": rng.choice([kinds.QInt8, kinds.QUInt8])}
    if form == "dynamic":
        quantization.quantize_dynamic(sample, path, **options | {"weight_type": kinds.QUInt8})
    else:
        activations = (
            kinds.QUInt16 if form == "QDQ 16" else kinds.QUInt8 if form == "QOperator" else options["weight_type"]
        )
        written = quantization.QuantFormat[form.split()[0]]
        quantization.quantize_static(sample, path, Samples(feed), written, activation_type=activations, **options)
    return onnx.load(path)


@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator", "QDQ 16"])
def test_random_graphs_through_each_quantizer_give_onnx_runtimes_outputs(form, tmp_path, caplog):
    caplog.set_level(logging.ERROR)
    covered = Counter()
    for seed in range(SEEDS):
        rng, feed = random.Random(f"{form} {seed}"), {"x": normal(1, 4, 6, 6)}
        sample = quantized(random_graph(rng), feed, tmp_path / "q.onnx", form, rng)
        result = simulate(sample, "tpu-v1", input=feed, **{("layerwise", "resident")[seed % 2]: True})
        [expected] = run_model(sample, None, feed)
        # A value halfway between two codes may round either way, and later layers spread that.
        assert spread_error(result.output, expected) < (0.05 if "16" in form else 0.02), seed
        assert ("narrowed" in " ".join(result.notes)) == ("16" in form)
        covered["exact"] += np.allclose(result.output, expected, atol=1e-5)
        covered.update(x.op_type for x in sample.graph.node)
    assert len(covered) > 7 and ("16" in form or covered["exact"] > 0.6 * SEEDS), covered


def test_a_product_that_a_quantized_model_leaves_in_float_stays_exact(tmp_path):
    nodes = [node("MatMul", "x w", "q"), node("Transpose", "q", "k"), node("MatMul", "q k", "y")]
    sample = onnx.shape_inference.infer_shapes(model(nodes, {"x": (9, 16)}, {"w": (16, 8)}))
    sample = quantized(sample, feed := {"x": normal(9, 16)}, tmp_path / "q.onnx", "dynamic", random.Random(0))
    result = simulate(sample, "tpu-v1", input=feed)
    assert spread_error(result.output, run_model(sample, None, feed)[0]) < 1e-6
    assert result.macs == 9 * 16 * 8 and "leaves in float" in result.notes[0]


@pytest.mark.parametrize("form", ["MatMulNBits", "QDQ"])
def test_weights_in_blocks_are_rounded_again_with_a_note(form):
    if form == "QDQ":
        nodes = [node("DequantizeLinear", "codes s", "w", axis=0, block_size=16), node("MatMul", "x w", "y")]
        constants = {"codes": RNG.integers(-127, 128, (32, 8), np.int8), "s": abs(normal(2, 8))}
    else:
        nodes = [node(form, "x codes s", "y", K=32, N=8, bits=4, block_size=16, **MICROSOFT)]
        constants = {"codes": RNG.integers(0, 256, (8, 2, 8), "B"), "s": abs(normal(16))}
    sample, x = model(nodes, {"x": (9, 32)}, constants, ["y"], opset=21), normal(9, 32)
    result = simulate(sample, "tpu-v1", input=x)
    assert spread_error(result.output, run_model(sample, None, {"x": x})[0]) < 0.02
    assert "no scales for blocks, so 1 weight tensor(s) are narrowed" in " ".join(result.notes)


def test_a_sum_that_overflows_is_refused():
    operands = {"I": np.full((1, 140_000), -128, np.int8), "W": np.full((140_000, 1), -128, np.int8)}
    with pytest.raises(UserError, match="a sum reaches 2,293,760,000, and the accumulators have 32 bits"):
        simulate("O[m,k] += I[m,c] * W[c,k]", "tpu-v1", size="m=1,k=1,c=140000", input=operands)


def test_external_data_in_a_cache_of_links(tmp_path):
    sample = model([node("MatMul", "x w", "y")], {"x": (3, 40)}, {"w": (40, 50)})
    expected = run_model(sample, None, {"x": (x := normal(3, 40))})[0]
    (blobs := tmp_path / "blobs").mkdir()
    (snapshot := tmp_path / "snapshots/main").mkdir(parents=True)
    onnx.save(sample, blobs / "m.onnx", save_as_external_data=True, location="m.data")
    for name, blob in (("m.onnx", "0a"), ("m.data", "1b")):
        (blobs / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    assert spread_error(simulate(snapshot / "m.onnx", "tpu-v1", input=x).output, expected) < 0.02


CODES = {"s": np.float32(0.05), "z": np.uint8(120), "wide": np.float32(0.4), "u": RNG.integers(0, 256, (2, 4, 6), "B")}
QUANTIZE = node("QuantizeLinear", "x s z", "q")
RARE = {
    "QLinearWhere": (
        [QUANTIZE, node("QLinearWhere", "c q s z u wide z wide z", "y", **MICROSOFT)],
        {"c": CODES["u"] > 99},
    ),
    "QLinearMatMul with N-D scales": (
        [QUANTIZE, node("QLinearMatMul", "q s z w ws wz wide z", "y")],
        {
            "w": RNG.integers(0, 256, (2, 6, 5), "B"),
            "ws": abs(normal(2, 1, 5, scale=0.02)),
            "wz": np.full((2, 1, 5), 128, "B"),
        },
    ),
    "QuantizeLinear without a zero point": ([node("QuantizeLinear", "x s", "y", **MICROSOFT)], {}),
    "GatherBlockQuantized": (
        [
            node("ArgMax", "x", "at", axis=1),
            node("GatherBlockQuantized", "table at scales", "y", block_size=16, **MICROSOFT),
        ],
        {"table": RNG.integers(0, 256, (4, 16), "B"), "scales": (4, 2)},
    ),
    "MaxPool's indices": ([node("MaxPool", "x", "p y", kernel_shape=[3], strides=[2], pads=[1, 0])], {}),
}


@pytest.mark.parametrize("name", RARE)
def test_rare_operators_give_onnx_runtimes_values(name):
    nodes, constants = RARE[name]
    sample, x = model(nodes, {"x": (2, 4, 6)}, CODES | constants, ["y"], opset=21), normal(2, 4, 6)
    got, [expected] = simulate(sample, "tpu-v1", input=x).output, run_model(sample, None, {"x": x})
    assert got.dtype == expected.dtype and len(np.unique(expected)) > 5
    np.testing.assert_allclose(got.astype(float), expected, atol=1 if got.dtype == np.uint8 else 1e-6)


@pytest.mark.parametrize("arch", ["tpu-v1", "tpu-v2"])
def test_attention_with_a_cache_runs_on_the_array(arch):
    shapes = {"q": (1, 4, 2, 8), "k": (1, 2, 2, 8), "v": (1, 2, 2, 8), "pk": (1, 2, 9, 8), "pv": (1, 2, 9, 8)}
    sample = model(
        [node("Attention", "q k v _ pk pv", "y nk nv", is_causal=1)], shapes, {}, ["y", "nk", "nv"], opset=23
    )
    feed = {name: normal(*shape) for name, shape in shapes.items()}
    result = simulate(sample, arch, input=feed)
    assert result.macs == 2 * 4 * 2 * 11 * 8 and all(layer.cycles.total for layer in result.layers if layer.macs)
    for got, expected in zip(result.outputs.values(), run_model(sample, None, feed), strict=True):
        assert spread_error(got, expected) < 0.03


def test_outliers_of_channels_and_of_tokens_leave_the_rest_their_precision():
    """As in GPT-2: a few channels are large in every token, and the first token is large in all that follows.

    Without the factors of channels the error is 16%, and without the scales of rows 20%.
    """
    gain, up = np.where(np.arange(64) < 2, 60, 1).astype(np.float32), normal(64, 96, scale=0.12)
    up[:2] /= 60
    nodes = [node("LayerNormalization", "x gain", "n"), node("MatMul", "n up", "h"), node("Mul", "h loud", "l")]
    nodes += [node("Gelu", "l", "g"), node("MatMul", "g down", "d"), node("Add", "d x", "y")]
    loud = np.where(np.arange(32) < 1, 100, 1).astype(np.float32)[:, None]
    sample = model(nodes, {"x": (32, 64)}, {"gain": gain, "up": up, "loud": loud, "down": normal(96, 64)}, opset=20)
    result = simulate(sample, "tpu-v1", input=(x := normal(32, 64)), calibrate=normal(64, 64))
    assert spread_error(result.output[1:], run_model(sample, None, {"x": x})[0][1:]) < 0.06


def test_the_summary_ends_with_an_error_that_an_offset_cannot_flatter():
    offset = np.full(10, 500, np.float32)
    sample = model([node("Gemm", "x w offset", "y")], {"x": (8, 16)}, {"w": (16, 10), "offset": offset})
    result = simulate(sample, "tpu-v1", input=(x := normal(8, 16)))
    [expected] = run_model(sample, None, {"x": x})
    same = (result.output.argmax(1) == expected.argmax(1)).sum()
    assert (
        np.linalg.norm(result.output - expected) / np.linalg.norm(expected) < 0.003 < 0.1 < result.agreements["y"].error
    )
    assert summary(result).endswith(f"of its spread, and keeps its top class in {same} of 8 row(s)")


def test_a_channel_that_few_samples_leave_quiet_is_not_clipped():
    nodes = [node("MatMul", "x same", "h"), node("Relu", "h", "r"), node("MatMul", "r w", "y")]
    sample = model(nodes, {"x": (32, 16)}, {"same": np.eye(16, dtype=np.float32), "w": (16, 16)})
    x = normal(32, 16)
    result = simulate(sample, "tpu-v1", input=x, calibrate=x * np.where(np.arange(16) < 8, 2, 0.02).astype(np.float32))
    assert result.layers[0].error < 0.04
