"""`tilewright kernel`, as a function and from the command line."""

import ast
import json
import subprocess
import sys
from dataclasses import replace

import pytest
from gpu.cases import LINEAR

import tilewright
from tilewright.cli import main
from tilewright.errors import UserError
from tilewright.gpu import measure
from tilewright.gpu.extras import optional
from tilewright.workload import parse_einsum

SIZE = "m=4096,k=3072,c=768"


def printed(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["kernel", *map(str, arguments)])
    assert stop.value.code == 0
    return capsys.readouterr().out


def test_a_kernel_is_written_and_explained(capsys, tmp_path):
    out = printed(capsys, LINEAR, "--size", SIZE, "--gpu", "h100", "-o", tmp_path / "matmul.py", "--steps")
    source = ast.parse((tmp_path / "matmul.py").read_text())
    imported = {
        x.module if isinstance(x, ast.ImportFrom) else x.names[0].name for x in source.body if hasattr(x, "names")
    }
    assert {name.split(".")[0] for name in imported} == {"torch", "triton"}
    assert all(text in out for text in ("4096 × 3072 × 768", "waves on 132 SMs", "Bind to blocks", "wgmma("))


def test_json_has_the_ranking_and_the_steps_and_no_file_appears(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = json.loads(printed(capsys, LINEAR, "--size", "m=64,k=64,c=65536", "--top", 3, "--json"))
    assert len(result["ranked"]) == 3
    keys = {"block_m", "block_n", "block_k", "warps", "stages", "loads", "predicted_us", "split_k"}
    assert keys <= result["ranked"][0].keys()
    assert result["steps"][-1]["mapping"]["spatial"]["mma_k"] == [["C", 16]]
    assert not list(tmp_path.iterdir())


def test_it_imports_nothing_heavy():
    script = (
        f"import sys, tilewright; tilewright.kernel({LINEAR!r}, size={SIZE!r}, layer=1).to_dict();"
        "print({'numba', 'torch', 'triton', 'onnx', 'cuda'} & sys.modules.keys())"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"


def test_a_network_gives_its_largest_product_or_the_layer_asked_for():
    largest, second = (tilewright.kernel("resnet18", layer=layer) for layer in (None, "layer1.0.conv1"))
    assert largest.schedule.product.original.macs == 7 * 7 * 3 * 64 * 112 * 112
    assert "Choose another with --layer" in largest.notes[0]
    assert second.schedule.product.views["I"].strides[2] == 1


def test_the_file_name_chooses_the_back_end_and_tensor_cores_can_be_left_out(tmp_path):
    with_cores = tilewright.kernel(LINEAR, size=SIZE, output=tmp_path / "a.cu")
    without = tilewright.kernel(LINEAR, size=SIZE, tensor_cores=False)
    assert "wmma::mma_sync" in (tmp_path / "a.cu").read_text()
    assert "wmma" not in without.source
    assert without.steps == with_cores.steps[:-1]


@pytest.mark.parametrize("emit", ["triton", "cuda"])
def test_names_stay_text(emit):
    layer = parse_einsum("O[größe,for] += I[größe,λ] * W[for,λ]", {"größe": 40, "for": 24, "λ": 56})
    plain, odd = (
        tilewright.kernel(replace(layer, name=name), emit=emit).source
        for name in ("fc", 'coding: rot13 """\r\nraise SystemExit\u2028*/ ???/ coding=hex \\')
    )

    def code(source):
        return [line for line in source.splitlines() if not line.startswith(("# ", "// "))]

    assert odd.isascii()
    assert "??" not in odd
    assert code(odd) == code(plain)
    assert not any(line.endswith("\\") for line in odd.splitlines())
    if emit == "triton":
        assert ast.dump(ast.parse(odd.encode())) == ast.dump(ast.parse(plain))


def test_tuning_keeps_the_fastest(monkeypatch):
    def last_is_fastest(product, gpu, emit, ranked, tensor_cores):
        return [x._replace(measured_us=10.0 + place) for place, x in enumerate(reversed(ranked))]

    monkeypatch.setattr(measure, "tune", last_is_fastest)
    tuned, third = tilewright.kernel(LINEAR, size=SIZE, tune=True, top=3), tilewright.kernel(LINEAR, size=SIZE, pick=3)
    assert tuned.schedule.config == third.schedule.config
    assert tuned.to_dict()["ranked"][0]["measured_us"] == 10.0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gpu": "h10"}, "Did you mean h100"),
        ({"emit": "ptx"}, "cannot be ptx. Choose from triton, cuda"),
        ({"dtype": "fp32"}, "Choose from fp16, bf16, int8"),
        ({"top": 0}, "--top is 0"),
        ({"pick": 10**6}, "Pick one of them"),
        ({"layer": 2}, "has no layer 2"),
        ({"emit": "triton", "tensor_cores": False}, "Use --emit cuda"),
        ({"output": "no/such/folder/a.py"}, "Cannot write"),
        ({"size": "m=4294967296,k=2,c=2"}, "Shorten m"),
        ({"size": "m=2e9,k=2e9,c=2"}, "counts its tiles and their steps up to 2,147,418,112.*Split the layer"),
    ],
)
def test_mistakes_are_explained(options, message):
    with pytest.raises(UserError, match=message):
        tilewright.kernel(LINEAR, **{"size": SIZE} | options)


def test_an_input_is_not_overwritten(tmp_path):
    path = tmp_path / "gpu.yaml"
    path.write_text(tilewright.show("h100").yaml)
    with pytest.raises(UserError, match="is an input"):
        tilewright.kernel(LINEAR, path, size=SIZE, output=path)
    assert path.read_text() == tilewright.show("h100").yaml


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(UserError, match=r'pip install "tilewright\[triton\]"'):
        optional("triton", "triton")
