"""Built-in networks, our own workload file, and telling the kinds of workload apart."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from onnx_graphs import macs, model, node

from tilewright.errors import UserError
from tilewright.formats.networks import NETWORKS
from tilewright.formats.workload_file import network_yaml
from tilewright.formats.workloads import load_network
from tilewright.workload import values

TYPED = """\
format: 1
sizes: {batch: 4}
layers:
  - name: hidden
    einsum: H[m,k] += X[m,c] * W[c,k]
    loops: {m: batch, k: 1e3, c: 32}
    fused: [{op: Bias, parameters: 1000}]
  - name: logits
    einsum: Y[m,k] += H[m,c] * W[c,k]
    loops: {m: batch, k: 10, c: 1000}
    bits: {W: 4}
"""


def weights(network):
    return sum(
        layer.elements("W")
        for layer in network.layers
        if layer.macs and network.tensors[layer.operands["W"].tensor].constant
    )


# The figures that the networks' authors, or torchvision's model cards, give. Those count biases and norms too.
@pytest.mark.parametrize(
    ("name", "giga_macs", "million_weights"),
    [
        ("alexnet", 0.724, 61.0),
        ("vgg16", 15.47, 138.4),
        ("resnet18", 1.81, 11.69),
        ("resnet50", 4.09, 25.56),
        ("mobilenetv2", 0.301, 3.50),
        ("darknet19", 5.58 / 2, 20.8),
        ("vit-b16", 17.56, 86.6),
    ],
)
def test_built_in_classifiers_match_their_published_sizes(name, giga_macs, million_weights):
    network = load_network(name)
    assert macs(network) == pytest.approx(giga_macs * 1e9, rel=0.003)
    assert weights(network) == pytest.approx(million_weights * 1e6, rel=0.01)
    assert macs(load_network(name, {"batch": 3})) == 3 * macs(network)


def test_bert_follows_the_formula_for_an_encoder():
    batch, tokens, width = 2, 100, 768
    network = load_network("bert-base", {"batch_size": batch, "sequence_length": tokens})
    assert macs(network) == 12 * batch * (12 * tokens * width**2 + 2 * tokens**2 * width)


def test_llama_has_eight_billion_weights_and_few_distinct_layers():
    prefill, decode = (load_network(f"llama-8b-{phase}", {"sequence": 300}) for phase in ("prefill", "decode"))
    table = 128256 * 4096
    assert weights(decode) + table == pytest.approx(8.03e9, rel=0.001)
    assert macs(decode) == weights(decode) + 32 * 2 * 300 * 4096
    assert macs(prefill) == 300 * (macs(decode) - table) + table
    assert len({layer.anonymous() for layer in prefill.layers}) < 16


@pytest.mark.parametrize("name", [name for name in NETWORKS if name != "llama-8b-prefill"])
def test_a_printed_network_loads_back(name, tmp_path):
    network = load_network(name)
    (tmp_path / "n.yaml").write_text(network_yaml(network), encoding="utf-8")
    assert load_network(tmp_path / "n.yaml") == replace(network, notes=())


def test_awkward_layers_and_names_load_back(tmp_path):
    nodes = [
        node("ConvTranspose", "x w", "1e3", strides=[2], pads=[1, 0], name="no"),
        node("QuantizeLinear", "1e3 s", "a:[b]"),
        node("LSTM", "z u r", "null", hidden_size=2, name="größe #1"),
    ]
    constants = {"w": (2, 3, 4), "s": (), "u": (1, 8, 5), "r": (1, 8, 2)}
    network = load_network(model(nodes, {"x": (1, 2, 7), "z": (3, 1, 5)}, constants, outputs=["a:[b]", "null"]))
    (tmp_path / "n.yaml").write_text(network_yaml(network), encoding="utf-8")
    assert load_network(tmp_path / "n.yaml") == network


def test_a_typed_file_joins_its_layers_by_their_tensors(tmp_path):
    (tmp_path / "mlp.yaml").write_text(TYPED)
    network = load_network(tmp_path / "mlp.yaml", {"batch": 2})
    assert (network.name, network.inputs, network.outputs) == ("mlp", ("X",), ("Y",))
    assert (macs(network), weights(network)) == (2 * 42_000, 42_000)
    assert network.layers[1].bits.W == 4


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format: 1", "format: 3", "has format 3"),
        ("loops: {m: batch, k: 10", "lops: {m: batch, k: 10", "logits: the key lops is unknown. Did you mean loops"),
        ("k: 10,", "k: -10,", "Layer logits: K is -10"),
        ("k: 10,", "k: 1e20,", "Layer logits: .*limit of 2"),
        ("k: 10, ", "", "Layer logits: The einsum has no size for k. Add each to loops"),
        ("{batch: 4}", "{bath: 4}", "Layer hidden: batch is no number"),
        ("X[m,c]", "Y[m,c]", "cycle: hidden → logits → hidden"),
        ("Y[m,k]", "H[m,k]", "hidden and logits both write H"),
        ("name: logits", "name: hidden", "two layers are called hidden"),
        ("{W: 4}", "{weights: 4}", "logits > bits > weights: the key weights is unknown"),
        (TYPED, "", "is empty"),
        (TYPED, "just words", "is no workload"),
        (TYPED, "memories: []", "describes an accelerator"),
    ],
)
def test_mistakes_in_a_typed_file(tmp_path, old, new, message):
    (tmp_path / "mlp.yaml").write_text(TYPED.replace(old, new))
    with pytest.raises(UserError, match=rf"mlp\.yaml.*{message}"):
        load_network(tmp_path / "mlp.yaml")


def test_each_kind_of_workload():
    product = load_network("O[m,k] += I[m,c] * W[c,k]", {"m": 2, "k": 3, "c": 4})
    assert macs(product) == 24
    assert load_network(product) is product
    assert load_network(product.layers[0]) == product
    assert load_network("ResNet-18").name == "resnet18"


@pytest.mark.parametrize(
    ("workload", "sizes", "message"),
    [
        ("resnet19", {}, "Did you mean resnet18"),
        ("missing.onnx", {}, "missing.onnx: there is no such file"),
        ("resnet18", {"sequence": 4}, "resnet18 has no size called sequence. Its sizes are batch"),
        ("mc,ck->mk", {}, "Write it like"),
        ("O[m] += I[m", {}, "Write it like"),
        ("x" * 5000, {}, "is no file"),
        (42, {}, "int is not a workload"),
    ],
)
def test_what_is_no_workload(workload, sizes, message):
    with pytest.raises(UserError, match=message):
        load_network(workload, sizes)


def test_a_checkpoint_is_never_unpickled(tmp_path):
    (tmp_path / "model.pt").write_bytes(b"anything")
    with pytest.raises(UserError, match="Export the model to ONNX"):
        load_network(tmp_path / "model.pt")


def test_a_built_in_imports_neither_onnx_nor_torch():
    code = "import sys, tilewright.formats.workloads as w; w.load_network('resnet18'); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"tilewright", "onnx", "torch"}.intersection(imported) == {"tilewright"}


@pytest.mark.parametrize("name", NETWORKS)
def test_every_operator_of_a_built_in_is_a_layer(name):
    network = load_network(name)
    assert not network.not_modelled
    assert {layer.op for layer in network.layers if layer.opaque} <= {"Gather", "LRN"}


def test_no_loop_of_a_long_prompt_is_over_the_limit():
    network = load_network("llama-8b-prefill", {"batch": 32, "sequence": 32768})
    assert max(layer.iterations for layer in network.layers if layer.op == "Mul") == 32 * 32768 * 14336


def test_repeated_key_heads_are_read_once():
    network = load_network(Path(__file__).parent / "models/repeated-keys.onnx")
    assert [layer.elements("W") for layer in network.layers] == [65_536]


FORMULAS = """\
format: 2
layers:
  - name: logits
    einsum: Y[m,k] += X[m,c] * W[c,k]
    loops: {m: 2, k: 3, c: 4}
    views: {I: "wide[2:1, 4:2]+2", gain: "gains[k]"}
    fused: [{op: Relu, name: relu}, {op: Scale, value: x * gain + 1, name: scale}, {op: Own, value: x - s1 / 2 + O}]
  - name: softmax
    einsum: P[m,k] = Y[m,k]
    loops: {m: 2, k: 3}
    row: k
    body: exp(I - row_max(I)) / row_sum(exp(I - row_max(I)))
"""


def test_typed_formulas_and_views_compute_what_they_say(tmp_path):
    (tmp_path / "n.yaml").write_text(FORMULAS)
    network, rng = load_network(tmp_path / "n.yaml"), np.random.default_rng(0)
    wide, weights, gains = rng.normal(size=10), rng.normal(size=(4, 3)), rng.normal(size=3)
    sums = wide[2:].reshape(4, 2).T @ weights
    powers = np.exp(np.maximum(sums, 0) * (gains - 0.5) + 1 + sums)
    got = values.run(network, {"wide": wide, "logits/W": weights, "gains": gains})["P"]
    np.testing.assert_allclose(got, powers / powers.sum(1, keepdims=True), rtol=1e-5)
    assert network.layers[1].logits == "I"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("x * gain", "x * gian", "logits: a formula has gian.*Did you mean gain"),
        ("x * gain", "x ** gain", "cannot read the formula"),
        ("x * gain", "open(x).read()", "cannot read the formula"),
        ("x * gain", "sigmod(x)", "unknown function sigmod. Did you mean sigmoid"),
        ("x * gain", "max(x)", "max takes 2 argument"),
        ("x * gain", "(" * 300 + "x" + ")" * 300, "cannot read the formula"),
        ("x * gain", "+".join("x" * 600), "deeper than the limit of 100"),
        ("    row: k\n", "", "softmax: row_max works along a row"),
        ("row: k", "row: q", "its row, q, is no index of its output"),
        ("gains[k]", "gains[c]", "cannot read the view"),
        ("gains[k]", "gains[3:1]", r"the view gain has the shape \[3\], where its loops give \[2, 3\]"),
        ("4:2]+2", "5:2]+2", r"the view I has the shape \[2, 5\]"),
        ("4:2]+2", "4:2]-2", "a view reaches from element -2 to 5 of wide"),
        (", name: scale", ", name: relu", "s1, whose name a later operator has too"),
    ],
)
def test_mistakes_in_formulas_and_views(tmp_path, old, new, message):
    (tmp_path / "n.yaml").write_text(FORMULAS.replace(old, new))
    with pytest.raises(UserError, match=rf"n\.yaml.*{message}"):
        load_network(tmp_path / "n.yaml")
