"""The graph that is read from an ONNX model computes what ONNX Runtime does, with the layers that it should take."""

import math
import random
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx_graphs import macs, model, node, rows

from tilewright.formats.onnx.runtime import run_model
from tilewright.formats.workload_file import network_yaml
from tilewright.formats.workloads import load_network
from tilewright.workload import Role, values

MICROSOFT = {"domain": "com.microsoft"}


def checked(sample, tolerance=2e-5, **given):
    """The model's network, once its values have been compared."""
    rng, network = np.random.default_rng(1), load_network(sample, exact=True)
    feed = {name: rng.normal(size=view.shape).astype(np.float32) for name, view in network.input_views.items()} | given
    for got, expected in zip(values.run(network, feed).values(), run_model(sample, None, feed), strict=True):
        assert got.shape == expected.shape
        np.testing.assert_allclose(got, expected, atol=tolerance * max(1, np.abs(expected).max()))
    assert not network.not_modelled
    return network


class RandomGraph:
    """Operators on whichever tensors there are, with views of all kinds between them."""

    def __init__(self, rng):
        self.rng, self.nodes, self.constants, self.shapes = rng, [], {}, {"x": (2, 4, 6, 6)}

    def constant(self, value):
        self.constants[name := f"c{len(self.constants)}"] = value
        return name

    def op(self, op, inputs, shape, **attributes):
        self.nodes.append(node(op, " ".join(inputs), name := f"t{len(self.nodes)}", **attributes))
        self.shapes[name] = tuple(shape)
        return name

    def grow(self):
        rng = self.rng
        x = rng.choice(list(self.shapes)[-3:])
        shape, axis = list(self.shapes[x]), rng.randrange(4)
        changed = lambda size: [*shape[:axis], size, *shape[axis + 1 :]]  # noqa: E731
        twin = rng.choice([name for name in self.shapes if self.shapes[name] == self.shapes[x]])
        kinds = "Transpose Reshape Slice Tile Concat Conv MatMul Relu Add Mul Softmax ReduceMean Pad Resize MaxPool"
        match op := rng.choice(kinds.split()):
            case "Transpose":
                order = rng.sample(range(4), 4)
                self.op(op, [x], [shape[at] for at in order], perm=order)
            case "Reshape":
                rng.shuffle(shape)
                self.op(op, [x, self.constant(np.array(shape))], shape)
            case "Slice":
                chosen = range(shape[axis])[rng.randrange(shape[axis]) :: rng.choice([1, 1, 2])]
                bounds = [self.constant(np.array([n])) for n in (chosen.start, 99, axis, chosen.step)]
                self.op(op, [x, *bounds], changed(len(chosen)))
            case "Tile" | "Resize":
                counts = [1 + (at == axis) for at in range(4)]
                given = [self.constant(np.array(counts, np.int64 if op == "Tile" else np.float32))]
                self.op(op, [x, *["_"] * (op == "Resize"), *given], changed(2 * shape[axis]))
            case "Concat":
                self.op(op, [x, twin], changed(2 * shape[axis]), axis=axis)
            case "Conv":
                weights = self.constant((3, shape[1], 3, 1))
                self.op(op, [x, weights, self.constant((3,))], [shape[0], 3, *shape[2:]], pads=[1, 0, 1, 0])
            case "MatMul":
                turned = self.op("Transpose", [twin], [*shape[:2], shape[3], shape[2]], perm=[0, 1, 3, 2])
                self.op("Tanh", [self.op(op, [x, turned], [*shape[:3], shape[2]])], [*shape[:3], shape[2]])
            case "Add":
                self.op(op, [x, twin], shape)
            case "Mul":
                self.op(op, [x, self.constant(tuple(changed(1)))], shape)
            case "ReduceMean":
                self.op("Sub", [twin, self.op(op, [x, self.constant(np.array([axis]))], changed(1))], shape)
            case "Pad":
                pads = np.array([at == axis for at in range(4)] * 2, np.int64)
                self.op(op, [x, self.constant(pads)], changed(shape[axis] + 2))
            case _:
                window = {"kernel_shape": [3, 3], "pads": [1] * 4}
                self.op(op, [x], shape, **{"Softmax": {"axis": axis}, "MaxPool": window}.get(op, {}))


def test_random_graphs_keep_their_values_and_load_back(tmp_path):
    covered = Counter()
    for seed in range(150):
        made = RandomGraph(random.Random(seed))
        for _ in range(8):
            made.grow()
        last = made.op("Tanh", [name := list(made.shapes)[-1]], made.shapes[name])
        network = checked(model(made.nodes, {"x": made.shapes["x"]}, made.constants, [last, "t2"]), 1e-3)
        covered.update(layer.op for layer in network.layers)
        covered["nested"] += any(len(dim) > 1 for x in network.layers for view in x.reads for dim in view.dims)
        covered["in place"] += any(
            x.op != "Concat" and made.nodes[int(t[1:])].op_type == "Concat"
            for x in network.layers
            if (t := x.output.tensor)[1:].isdigit()
        )
        if seed % 5 == 0:
            (tmp_path / "n.yaml").write_text(network_yaml(network), encoding="utf-8")
            assert load_network(tmp_path / "n.yaml") == network
    assert all(covered[x] > 3 for x in ("Copy", "Concat", "Normalization", "Resize", "Pad", "nested", "in place")), (
        covered
    )


NUMBERS = {"two": np.float32(2), "one": np.float32(1), "small": np.float32(1e-5), "last": np.array([-1])}
WRITTEN_OUT = {
    "LayerNormalization+Mul+Add": "ReduceMean x last m; Sub x m d; Pow d two p; ReduceMean p last v; Add v small e;"
    "Sqrt e s; Div d s n; Mul n g h; Add h g y",
    "LayerNormalization": "ReduceMean x last m; Mul x x q; ReduceMean q last r; Mul m m n; Sub r n v; Add v small e;"
    "Sqrt e s; Sub x m d; Div d s y",
    "RMSNormalization+Mul": "Pow x two p; ReduceMean p last v; Add v small e; Sqrt e s;"
    " Div one s r; Mul x r n; Mul g n y",
    "Softmax": "ReduceMax x last m; Sub x m d; Exp d e; ReduceSum e last s; Div e s y",
}


def nodes_of(text):
    return [node(op, " ".join(inputs), output) for op, *inputs, output in map(str.split, text.split(";"))]


@pytest.mark.parametrize("expected", WRITTEN_OUT)
@pytest.mark.parametrize("axis", [-1, 1])
def test_a_row_operator_that_is_written_out_is_one_layer(expected, axis):
    constants = NUMBERS | {"g": (5,), "last": np.array([axis])}
    network = checked(model(nodes_of(WRITTEN_OUT[expected]), {"x": (2, 3, 5)}, constants), 1e-4)
    assert rows(network) == [expected]
    assert network.layers[0].sizes[network.layers[0].row] == (2, 3, 5)[axis]
    assert (network.layers[0].logits == "I") == (expected == "Softmax")


def test_a_rotation_that_is_written_out_is_one_layer():
    nodes = [
        node("Split", "x", "a b", axis=-1, num_outputs=2),
        node("Neg", "b", "n"),
        node("Concat", "n a", "r", axis=-1),
    ]
    nodes += nodes_of("Mul x cos p; Mul r sin q; Add p q y")
    network = checked(model(nodes, {"x": (2, 3, 5, 8)}, {"cos": (5, 8), "sin": (5, 8)}))
    assert rows(network) == ["RotaryEmbedding"]
    assert network.layers[0].elements("I") == 2 * 3 * 5 * 8


@pytest.mark.parametrize(("window", "cached"), [(math.inf, 0), (math.inf, 3), (2, 0), (4, 3)])
@pytest.mark.parametrize("form", ["Where keep scaled least", "Add scaled bias"])
def test_attention_that_is_written_out_shows_its_mask_and_reads_each_key_once(form, window, cached):
    keys = 6 + cached
    distance = np.arange(6)[:, None] + cached - np.arange(keys)
    keep = np.broadcast_to((distance >= 0) & (distance <= window), (2, 1, 6, keys))
    constants = {"keep": keep, "least": np.float32(-np.inf), "bias": np.where(keep, 0, -1e9).astype(np.float32)}
    constants |= {"copies": np.array([2, 2, 3, keys, 4]), "heads": np.array([2, 6, keys, 4]), "w": (4, 4)} | NUMBERS
    nodes = [
        *nodes_of("Expand k copies e; Reshape e heads r; Div r two s"),
        node("Transpose", "s", "t", perm=[0, 1, 3, 2]),
    ]
    nodes += nodes_of(f"MatMul q t scores; Div scores two scaled; {form} masked; Softmax masked p; MatMul v w u")
    nodes += nodes_of("IsNaN p nan; Where nan zero p safe; Expand u copies f; Reshape f heads all; MatMul safe all y")
    inputs = {"q": (2, 6, 6, 4), "k": (2, 2, 1, keys, 4), "v": (2, 2, 1, keys, 4)}

    network = checked(model(nodes, inputs, constants | {"zero": np.float32(0)}))

    _, scores, softmax, context = network.layers
    assert [x.elements("W") for x in (scores, context)] == [2 * 2 * keys * 4] * 2
    assert (softmax.parameters, softmax.epilogue, softmax.mask.low, softmax.mask.high) == ((), (), 0, window)
    np.testing.assert_array_equal(values.places(softmax.mask.distance), np.tile(distance, (12, 1)))


def test_the_parts_of_a_concatenation_are_written_in_place():
    nodes = [node("Conv", "x w", "a"), node("Conv", "a v", "b"), node("Concat", "a b", "c", axis=1)]
    nodes += [node("Conv", "c u", "d"), node("Concat", "c d x", "y", axis=1)]
    network = checked(model(nodes, {"x": (2, 3, 4, 4)}, {"w": (5, 3, 1, 1), "v": (2, 5, 1, 1), "u": (1, 7, 1, 1)}))
    assert rows(network) == ["Conv", "Conv", "Conv", "Concat"]
    assert {layer.output.tensor for layer in network.layers} == {"y"}
    assert network.layers[-1].elements("O") == 2 * 3 * 4 * 4


def test_a_gather_costs_the_rows_that_it_takes():
    sample = model([node("Gather", "table at", "y")], {"at": (3,)}, {"table": (50, 8)}, kinds={"at": TensorProto.INT64})
    (layer,) = checked(sample, at=np.array([4, 49, -1])).layers
    assert (layer.elements("I"), layer.elements("O"), layer.reads[0].elements) == (24, 24, 400)


@pytest.mark.parametrize(("tokens", "rotates"), [(1, 0), (1, 1), (3, 1)])
def test_a_local_window_works_on_its_keys_alone(tokens, rotates):
    attributes = {"num_heads": 4, "kv_num_heads": 2, "local_window_size": 8, "do_rotary": rotates}
    names = "q k v pk pv last total" + " cos sin" * rotates
    inputs = {"q": (1, tokens, 64), "k": (1, tokens, 32), "v": (1, tokens, 32)}
    inputs |= dict.fromkeys(("pk", "pv"), (1, 2, 1000 - tokens, 16))
    constants = {"last": np.array([999], np.int32), "total": np.int32(1000), "cos": (1000, 8), "sin": (1000, 8)}
    attention = node("GroupQueryAttention", names, "y nk nv", **attributes, **MICROSOFT)
    network = checked(model([attention], inputs, constants, ["y", "nk", "nv"]))
    assert macs(network) == 2 * tokens * (7 + tokens) * 64
    assert network.tensors[network.feeds["pk"].tensor].role is Role.CACHE


BYTES = np.random.default_rng(0).integers(0, 128, (16, 16), np.uint8)
CONTRIB = [
    node("Attention", "x qkv wide mask", "y", num_heads=4, unidirectional=1),
    node("Attention", "x qkv wide lengths past", "y present", num_heads=4, scale=0.3),
    node("MultiHeadAttention", "x x x wide mask", "y", num_heads=2),
    node("SkipLayerNormalization", "x x s s s", "y", epsilon=0.1),
    node("SkipSimplifiedLayerNormalization", "x x s", "y"),
    node("RotaryEmbedding", "x at half half", "y", interleaved=1),
    node("RotaryEmbedding", "x start half half", "y", num_heads=2, rotary_embedding_dim=4),
    node("EmbedLayerNormalization", "mask mask square square square s s", "y index"),
    node("FusedMatMul", "x x", "y", transB=1, alpha=0.5),
    node("FusedGemm", "square square s", "y", alpha=2.0, activation="LeakyRelu", activation_alpha=0.3),
    node("FastGelu", "x s", "y"),
    node("QuickGelu", "x", "y"),
    node("DynamicQuantizeMatMul", "x bytes s", "y"),
    node("MatMulNBits", "x packed s", "y", K=16, N=16, bits=4, block_size=16),
    node("GatherBlockQuantized", "bytes at scales", "y", block_size=16, bits=4),
]


@pytest.mark.parametrize("custom", CONTRIB, ids=lambda x: x.op_type)
def test_onnx_runtimes_own_operators_keep_their_values(custom):
    constants = {"qkv": (16, 48), "wide": (48,), "s": (16,), "half": (9, 2), "square": (16, 16), "scales": (16, 2)}
    constants |= {"mask": np.array([[1] * 5, [1, 1, 1, 0, 0]], np.int32), "lengths": np.array([8, 6], np.int32)}
    constants |= {"at": np.arange(10).reshape(2, 5) % 7, "start": np.array([2]), "past": (2, 2, 4, 3, 4)}
    constants |= {"bytes": BYTES, "packed": BYTES[:, None, :8]}
    custom = onnx.NodeProto.FromString(custom.SerializeToString())
    custom.domain = "com.microsoft"
    nodes = [custom, node("ReduceSum", "x", "total"), node("Mul", "y total", "z")]
    checked(model(nodes, {"x": (2, 5, 16)}, constants, ["z", *custom.output[1:]], opset=21), 1e-4)


def test_zigzags_widths_are_taken():
    product = node("MatMul", "x w", "y", weight_size=4, act_size=6)
    assert checked(model([product], {"x": (2, 3)}, {"w": (3, 5)})).layers[0].bits == (4, 6, 6, 12)
