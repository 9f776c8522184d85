"""Layers read from ONNX compute what ONNX Runtime does, so their loops, strides and padding are right."""

import math
import random

import numpy as np
import pytest
from onnx import TensorProto
from onnx_graphs import macs, model, node, rows, run

from tilewright.errors import UserError
from tilewright.formats.workloads import load_network
from tilewright.precision import Precision


def by_brute_force(layer, **tensors):
    """Run a layer point by point. Also returns how many elements of each operand that touched."""
    points = dict(zip(layer.sizes, np.indices(tuple(layer.sizes.values())).reshape(len(layer.sizes), -1), strict=True))
    places, real = {}, {}
    for name, operand in layer.operands.items():
        along = [sum(stride * points[loop] for loop, stride in x.terms) + x.offset for x in operand.indices]
        extents = [index.extent for index in operand.indices]
        real[name] = np.all([(x >= 0) & (x < extent) for x, extent in zip(along, extents, strict=True)], axis=0)
        places[name] = np.ravel_multi_index(along, extents, mode="clip")
    live = np.all(list(real.values()), axis=0)
    terms = math.prod(tensor.ravel()[places[name][live]] for name, tensor in tensors.items())
    result = np.full(
        math.prod(index.extent for index in layer.output.indices), -np.inf if layer.reduce == "max" else 0.0
    )
    (np.maximum if layer.reduce == "max" else np.add).at(result, places["O"][live], terms)
    return result, {name: len(np.unique(places[name][real[name]])) for name in places}


def random_array(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def random_window(rng, rank, pooling=False):
    kernel = [rng.randint(2 if pooling else 1, 3) for _ in range(rank)]
    attributes = {"strides": [rng.randint(1, 3) for _ in kernel]}
    if (mode := rng.choice(["NOTSET", "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])) == "NOTSET":
        attributes["pads"] = [rng.randint(0, 1) for _ in 2 * kernel]
        attributes["dilations"] = [rng.randint(1, 2) for _ in kernel]
    else:
        attributes = {"auto_pad": mode, "strides": [rng.randint(1, taps) for taps in kernel]}
    return kernel, attributes


@pytest.mark.parametrize("seed", range(60))
def test_convolutions_compute_what_onnx_runtime_does(seed):
    rng = random.Random(seed)
    rank, groups, transposed = seed % 3 + 1, rng.randint(1, 3), seed % 4 == 3
    kernel, attributes = random_window(rng, rank)
    channels, filters = rng.randint(1, 2), rng.randint(1, 3)
    x = random_array(seed, rng.randint(1, 2), groups * channels, *(rng.randint(5, 7) for _ in kernel))
    w = random_array(seed + 1, *((groups * channels, filters) if transposed else (groups * filters, channels)), *kernel)
    if transposed and "pads" in attributes:
        attributes["output_padding"] = [rng.randrange(stride) for stride in attributes["strides"]]
    op = "ConvTranspose" if transposed else "Conv"
    sample = model([node(op, "x w", "y", group=groups, **attributes)], {"x": x.shape}, {"w": w})

    (layer,) = load_network(sample).layers

    expected = run(sample, x=x)
    stored = w.reshape(groups, channels, filters, -1).swapaxes(1, 2) if transposed else w
    result, touched = by_brute_force(layer, I=x, W=stored)
    np.testing.assert_allclose(result, expected.ravel(), atol=1e-4)
    assert touched == {name: layer.elements(name) for name in "WIO"}
    assert layer.macs == (x if transposed else expected).size * w[0].size
    assert list(layer.sizes) == ("B G K C OZ OY OX FZ FY FX" if rank == 3 else "B G K C OY OX FY FX").split()


@pytest.mark.parametrize("seed", range(20))
def test_pooling_computes_what_onnx_runtime_does(seed):
    rng = random.Random(seed)
    kernel, attributes = random_window(rng, seed % 3 + 1, pooling=True)
    x = random_array(seed, 2, 3, *(rng.randint(5, 8) for _ in kernel))
    ceil_mode = seed % 2 if "pads" in attributes else 0
    sample = model(
        [node("MaxPool", "x", "y", kernel_shape=kernel, ceil_mode=ceil_mode, **attributes)], {"x": x.shape}, opset=22
    )

    (layer,) = load_network(sample).layers

    np.testing.assert_array_equal(by_brute_force(layer, I=x)[0], run(sample, x=x).ravel())
    assert layer.macs == 0


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((5, 8), (8, 6)),
        ((8,), (8, 6)),
        ((2, 5, 8), (8,)),
        ((8,), (8,)),
        ((2, 3, 5, 8), (3, 8, 6)),
        ((2, 1, 5, 8), (1, 3, 8, 6)),
        ((5, 8), (4, 2, 8, 6)),
        ((5, 1), (1, 6)),
    ],
)
def test_matmul_broadcasts_like_numpy(first, second):
    (layer,) = load_network(model([node("MatMul", "a b", "y")], {"a": first, "b": second})).layers
    product = np.ones(first) @ np.ones(second)
    assert layer.macs == product.sum()
    assert [layer.elements(name) for name in "IWO"] == [math.prod(first), math.prod(second), product.size]
    assert list(layer.sizes) == ["B", "M", "K", "C"]


@pytest.mark.parametrize(
    ("equation", "first", "second"),
    [
        ("bqd,bkd->bqk", (2, 5, 8), (2, 6, 8)),
        ("ij,jk", (3, 4), (4, 5)),
        ("...ij, ...jk -> ...ik", (2, 1, 3, 4), (1, 7, 4, 5)),
        ("i,j->ij", (3,), (4,)),
        ("abc,cd->d", (2, 3, 4), (4, 5)),
        ("bhid,hdO->biO", (2, 3, 4, 5), (3, 5, 6)),
    ],
)
def test_einsum_counts_like_numpy(equation, first, second):
    (layer,) = load_network(model([node("Einsum", "a b", "y", equation=equation)], {"a": first, "b": second})).layers
    product = np.einsum(equation, np.ones(first), np.ones(second))
    assert (layer.macs, layer.elements("O")) == (product.sum(), product.size)


def test_an_einsum_of_three_is_two_products():
    shapes = {"a": (2, 3), "b": (3, 5), "c": (5, 7)}
    network = load_network(model([node("Einsum", "a b c", "y", equation="ij,jk,kl->il")], shapes))
    assert [layer.macs for layer in network.layers] == [2 * 3 * 5, 2 * 5 * 7]


def test_gemm_transposes_and_fuses_its_bias():
    sample = model([node("Gemm", "a w b", "y", transA=1, transB=1)], {"a": (3, 2)}, {"w": (4, 3), "b": (4,)})
    (layer,) = load_network(sample).layers
    assert layer.sizes == {"B": 1, "M": 2, "K": 4, "C": 3}
    assert [fused.parameters for fused in layer.epilogue] == [4]


def test_the_constant_of_a_product_is_its_weights():
    (layer,) = load_network(model([node("MatMul", "w x", "y")], {"x": (3, 7)}, {"w": (5, 3)})).layers
    assert (layer.operands["W"].tensor, layer.elements("W"), layer.elements("I")) == ("w", 15, 21)


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
@pytest.mark.parametrize("layout", [0, 1])
def test_a_recurrence_runs_step_by_step(op, gates, layout):
    weights = {"w": (2, gates * 16, 12), "r": (2, gates * 16, 16)}
    cell = node(op, "x w r", "y", hidden_size=16, direction="bidirectional", layout=layout)
    network = load_network(model([cell], {"x": (2, 5, 12) if layout else (5, 2, 12)}, weights))
    assert [(layer.repeats, layer.sizes["M"]) for layer in network.layers[:2]] == [(5, 2), (5, 2)]
    assert macs(network) == 5 * 2 * sum(map(math.prod, weights.values()))
    assert rows(network) == [op, op, f"{op}Cell"]


def test_attention_shares_keys_between_heads_and_reads_its_cache():
    shapes = {"q": (2, 8, 3, 16), "k": (2, 2, 3, 16), "v": (2, 2, 3, 4), "pk": (2, 2, 10, 16), "pv": (2, 2, 10, 4)}
    network = load_network(model([node("Attention", "q k v _ pk pv", "y nk nv")], shapes, opset=23))
    *copies, scores, _, context = network.layers
    assert (scores.macs, context.macs) == (2 * 8 * 3 * 13 * 16, 2 * 8 * 3 * 13 * 4)
    assert (scores.elements("W"), context.elements("W")) == (2 * 2 * 13 * 16, 2 * 2 * 13 * 4)
    assert [layer.elements("O") for layer in copies] == [2 * 2 * 3 * 16, 2 * 2 * 3 * 4]  # only the new tokens move
    assert [network.tensors[network.feeds[past].tensor].role for past in ("pk", "pv")] == ["cache", "cache"]


def test_quantized_operators_bring_their_widths():
    constants = {"w": np.ones((4, 3, 3, 3), np.int8), "s": np.float32(1), "z": np.uint8(0), "wz": np.int8(0)}
    operators = [node("QLinearConv", "x s z w s wz s z", "q"), node("ConvInteger", "x w", "y")]
    sample = model(operators, {"x": (1, 3, 8, 8)}, constants, ["q", "y"], kinds={"x": TensorProto.UINT8})
    assert [layer.bits for layer in load_network(sample).layers] == [Precision(8, 8, 8), Precision(8, 8, 0)]


def test_quantize_and_dequantize_pairs_set_widths_and_cost_nothing():
    nodes = [
        node("DequantizeLinear", "x s", "real"),
        node("DequantizeLinear", "w s", "weights"),
        node("MatMul", "real weights", "product"),
        node("Relu", "product", "active"),
        node("QuantizeLinear", "active s z", "y"),
    ]
    sample = model(
        nodes, {"x": (2, 4)}, {"s": np.float32(1), "z": np.int16(0)}, kinds={"x": TensorProto.INT8}, opset=21
    )
    sample.graph.initializer.add(name="w", data_type=TensorProto.INT4, dims=(4, 6), raw_data=bytes(12))
    network = load_network(sample)
    assert rows(network) == ["MatMul+Relu+QuantizeLinear"]
    assert network.layers[0].bits == Precision(W=4, I=8, O=16)
    assert network.tensors["w"].constant


@pytest.mark.parametrize("size", [1, 2])
def test_a_kernel_larger_than_its_input_is_refused(size):
    sample = model([node("Conv", "x w", "y", strides=[2, 2])], {"x": (1, 3, size, size)}, {"w": (4, 3, 3, 3)})
    with pytest.raises(UserError, match="larger input"):
        load_network(sample)


def test_weights_for_other_channels_are_refused():
    with pytest.raises(UserError, match=r"y.*\[4, 5, 3, 3\]"):
        load_network(model([node("Conv", "x w", "y")], {"x": (1, 3, 8, 8)}, {"w": (4, 5, 3, 3)}))


def test_counts_past_64_bits_are_exact():
    size = 2**25
    assert macs(load_network(model([node("MatMul", "a b", "y")], {"a": (size, size), "b": (size, size)}))) == 2**75
