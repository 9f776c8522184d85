"""A network as one accelerator runs it."""

import numpy as np
from onnx_graphs import model, node, rows, run

from tilewright.formats.hardware import load_hardware
from tilewright.formats.workloads import load_network
from tilewright.plan.adapt import adapted
from tilewright.workload import values

V1, V2 = map(load_hardware, ("tpu-v1", "tpu-v2"))


def test_what_an_epilogue_cannot_do_is_split_off_with_all_that_it_needs():
    nodes = [node("Conv", "x w b", "c"), node("Relu", "c", "r"), node("Mul", "r half", "h"), node("Erf", "h", "e")]
    nodes += [node("Mul", "e r", "m"), node("Transpose", "m", "t", perm=[0, 2, 3, 1]), node("Add", "t b", "y")]
    sample = model(nodes, {"x": (2, 3, 5, 4)}, {"w": (6, 3, 2, 2), "b": (6,), "half": np.float32(0.5)})
    network, x = load_network(sample), np.random.default_rng(0).normal(size=(2, 3, 5, 4)).astype(np.float32)

    split = adapted(network, V1)

    assert rows(split) == ["Conv+Bias+Relu", "Erf"] and adapted(split, V1) == split
    np.testing.assert_allclose(values.run(split, {"x": x})["y"], run(sample, x=x), atol=1e-5)
    assert adapted(network, V2) == adapted(network, load_hardware("eyeriss")) == network


def test_a_transformer_crosses_to_the_host_in_32_bits_and_comes_back_in_8():
    layers = {layer.name: layer.bits[:3] for layer in adapted(load_network("vit-b16"), V1).layers}
    names = ("norm1", "query", "attention/scores", "attention/Softmax", "output", "add1", "up", "up/Gelu")
    wide = [(0, 32, 0), (0, 0, 0), (0, 0, 32), (0, 32, 0), (0, 0, 32), (32, 32, 32), (0, 0, 32), (0, 32, 0)]
    assert [layers[f"layer3.{name}"] for name in names] == wide


def test_a_convolutional_network_keeps_its_widths():
    assert not any(any(layer.bits) for layer in adapted(load_network("alexnet"), V1).layers)
