"""ONNX files on disk: large, incomplete, broken, and the public ones."""

import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx_graphs import macs, model, node

from tilewright.errors import UserError
from tilewright.formats.workloads import load_network

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


def reshaping():
    nodes = [node("Reshape", "x shape", "rows"), node("MatMul", "rows w", "y")]
    return model(nodes, {"x": (4, 64)}, {"shape": np.array([2, 128]), "w": (128, 64)})


def save_externally(sample, path):
    onnx.save(sample, path, save_as_external_data=True, location="data.bin", size_threshold=0)


def test_weights_are_not_loaded(tmp_path):
    weights = np.zeros((2048, 1024), np.float32)
    nodes = [node("Constant", "", "v", value=numpy_helper.from_array(weights.T)), node("MatMul", "x w", "a")]
    onnx.save(model([*nodes, node("MatMul", "a v", "y")], {"x": (1, 2048)}, {"w": weights}), tmp_path / "big.onnx")
    load_network(reshaping())  # imports the reader, which is not what is measured

    tracemalloc.start()
    network = load_network(tmp_path / "big.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert macs(network) == 2 * weights.size
    assert peak < weights.nbytes / 10


def test_a_model_is_known_by_its_content(tmp_path):
    (tmp_path / "model.bin").write_bytes(reshaping().SerializeToString())
    assert macs(load_network(tmp_path / "model.bin")) == 2 * 128 * 64


def test_external_data_is_read_only_where_a_shape_needs_it(tmp_path):
    save_externally(reshaping(), tmp_path / "m.onnx")
    assert macs(load_network(tmp_path / "m.onnx")) == 2 * 128 * 64
    (tmp_path / "data.bin").unlink()
    with pytest.raises(
        UserError, match=r"m\.onnx: node y \(MatMul\) needs the shape of rows.*constant that is missing"
    ):
        load_network(tmp_path / "m.onnx")


def test_stated_shapes_stand_in_for_missing_external_data(tmp_path):
    save_externally(onnx.shape_inference.infer_shapes(reshaping()), tmp_path / "m.onnx")
    (tmp_path / "data.bin").unlink()
    assert macs(load_network(tmp_path / "m.onnx")) == 2 * 128 * 64


@pytest.mark.parametrize("route", ["parent", "absolute", "link"])
def test_external_data_outside_the_folder_is_not_read(tmp_path, route):
    (outside := tmp_path / "shape.bin").write_bytes(np.array([2, 128]).tobytes())
    (folder := tmp_path / "model").mkdir()
    (folder / "link.bin").symlink_to(outside)
    sample = reshaping()
    shape = sample.graph.initializer[0]
    shape.ClearField("raw_data")
    shape.data_location = TensorProto.EXTERNAL
    location = {"parent": "../shape.bin", "absolute": str(outside), "link": "link.bin"}[route]
    shape.external_data.add(key="location", value=location)
    (folder / "m.onnx").write_bytes(sample.SerializeToString())
    with pytest.raises(UserError, match="needs the shape of rows"):
        load_network(folder / "m.onnx")


def test_a_file_cut_short_anywhere_is_refused(tmp_path):
    whole = reshaping().SerializeToString()
    for length in (*range(120), *range(120, len(whole), 997), *range(len(whole) - 60, len(whole))):
        (tmp_path / "cut.onnx").write_bytes(whole[:length])
        with pytest.raises(UserError, match=r"cut\.onnx: .*(again)"):
            load_network(tmp_path / "cut.onnx")


def test_text_in_place_of_a_model_is_refused(tmp_path):
    (tmp_path / "m.onnx").write_text("version 1\noid sha256:0123\nsize 90000000\n")
    with pytest.raises(UserError, match="not a whole ONNX model"):
        load_network(tmp_path / "m.onnx")


@pytest.mark.parametrize("path", sorted(LIGHT.glob("*.onnx")), ids=lambda path: path.stem)
def test_the_light_models_have_the_work_that_their_shapes_imply(path):
    graph = onnx.shape_inference.infer_shapes(onnx.load(path), data_prop=True).graph
    values = (*graph.input, *graph.value_info, *graph.output)
    shapes = {x.name: [dim.dim_value for dim in x.type.tensor_type.shape.dim] for x in values}
    products = [x for x in graph.node if x.op_type in ("Conv", "Gemm")]
    expected = sum(np.prod(shapes[x.output[0]]) * np.prod(shapes[x.input[1]][1:]) for x in products)
    assert macs(load_network(path)) == expected > 0


@pytest.mark.extras
@pytest.mark.parametrize(("file", "weight_bits"), [("model", 0), ("model_quantized", 8)])
def test_minilm(file, weight_bits):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx")
    network = load_network(path, {"batch_size": 1, "sequence_length": 128})
    assert macs(network) == 1_434_451_968
    assert {x.bits.W for x in network.layers if x.macs and network.tensors[x.operands["W"].tensor].constant} == {
        weight_bits
    }
