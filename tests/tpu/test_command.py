"""The command line: its files, and what it refuses."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_graphs import model, node

X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(3, 8)
COMMAND = ("simulate", "model.onnx", "--arch", "tpu-v1", "--input", "x.npy", "--output", "y.npy")


@pytest.fixture
def command(run):
    nodes = [node("MatMul", "x w", "p", name="[bold]product"), node("Softmax", "p", "y")]
    onnx.save(model(nodes, {"x": ["batch", 8]}, {"w": (8, 5)}), "model.onnx")
    np.save("x.npy", X)
    return run


def test_it_writes_what_was_asked_for(command):
    done = command(*COMMAND, "--json", "--trace", "trace.json", "--program", "model.tpu")
    result = json.loads(done.out)
    assert result["total"]["macs"] == 3 * 8 * 5
    assert result["total"]["seconds"] == result["total"]["cycles"] / 700e6
    assert sum(result["cycles"].values()) == sum(x["cycles"] for x in result["layers"]) == result["total"]["cycles"]
    assert result["on_host"] == [{"name": "y", "op": "Softmax"}] and "The host ran Softmax × 1" in done.err
    np.testing.assert_allclose(np.load("y.npy").sum(axis=1), np.ones(3), rtol=1e-5)
    assert "# [bold]product" in Path("model.tpu").read_text()
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    tracks = {x["args"]["name"]: x["tid"] for x in events if x["ph"] == "M"}
    spans = [
        next(x for x in events if x["ph"] == "X" and x["tid"] == tracks[name])
        for name in ("weights", "shift", "matrix")
    ]
    assert all(first["ts"] + first["dur"] == pytest.approx(second["ts"]) for first, second in pairwise(spans))
    assert spans[0]["dur"] == pytest.approx(65536 / 34e3, rel=1e-3)


def test_the_table_says_where_the_cycles_went(command):
    done = command(*COMMAND[:4])
    assert all(
        text in done.out for text in ("[bold]product", "Softmax (host)", "weight stall", "the ridge is at 1,349")
    )
    assert sorted(path.name for path in Path().iterdir()) == ["model.onnx", "x.npy"]


def test_random_values_follow_the_seed(command):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        command(*COMMAND[:4], "--seed", seed, "--output", f"{name}.npz")
    a, b, c = (np.load(f"{name}.npz")["y"] for name in "abc")
    assert (a == b).all() and (a != c).any()


@pytest.mark.parametrize(
    "values, message",
    [
        (X[:, :7], "must have the shape [batch, 8], and the array has [3, 7]"),
        (X[0], "must have the shape [batch, 8], and the array has [8]"),
        (X[:0], "the array has [0, 8]"),
        (X.astype(np.float64), "must be float32, and the array is float64"),
        (X.astype(np.int8), "must be float32, and the array is int8"),
        (X * np.nan, "holds NaN"),
        (X * np.inf, "meets values that are not finite"),
        (X.astype(object), "is not a whole .npy or .npz file of numbers"),
    ],
)
def test_a_wrong_input_leaves_no_file(command, values, message):
    np.save("x.npy", values)
    done = command(*COMMAND)
    assert done.code == 2 and message in done.err and not Path("y.npy").exists()


def test_byte_order_and_layout_do_not_matter(command):
    command(*COMMAND)
    expected = np.load("y.npy")
    np.save("x.npy", np.asfortranarray(X.astype(">f4")))
    assert command(*COMMAND).code == 0 and (np.load("y.npy") == expected).all()


def test_a_wrong_path_leaves_no_file(command):
    done = command(*COMMAND, "--trace", "absent/trace.json")
    assert done.code == 2 and "Cannot write absent/trace.json" in done.err and not Path("y.npy").exists()


def test_weights_outside_the_models_folder_are_not_read(command):
    sample = onnx.load("model.onnx")
    weights = sample.graph.initializer[0]
    Path("weights.bin").write_bytes(weights.raw_data)
    onnx.external_data_helper.set_external_data(weights, "../weights.bin")
    weights.ClearField("raw_data")
    Path("inner").mkdir()
    Path("inner/model.onnx").write_bytes(sample.SerializeToString())
    done = command("simulate", "inner/model.onnx", "--arch", "tpu-v1")
    assert done.code == 2 and "leads out of the model's folder" in done.err


def test_watching_a_large_array_starts_at_its_first_work(run):
    np.savez("given.npz", I=np.array([[3, 4]], np.int8), W=np.array([[5], [6]], np.int8))
    job = ("O[m,k] += I[m,c] * W[c,k]", "--size", "m=1,c=2,k=1", "--input", "given.npz")
    first, second = run("simulate", *job, "--arch", "tpu-v1", "--watch", 2).out.split("\n\n")[:2]
    assert "3 × 5 → 15" in first and "4 × 6 → 39" in second
