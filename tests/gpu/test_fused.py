"""Kernels of several layers: how they are found, that they compile, and that the interpreter gets PyTorch's values."""

import ast
import re
from collections import Counter
from dataclasses import replace

import pytest

import tilewright
from tilewright.errors import UserError
from tilewright.formats.builtin.transformers import LLAMA_8B
from tilewright.formats.workloads import load_network
from tilewright.gpu.emit import source_of
from tilewright.gpu.tensors import FUSED_ROUNDINGS, TOLERANCE
from tilewright.gpu.triton_runtime import compile_triton
from tilewright.report import kernel as views

PREFILL, DECODE = (LLAMA_8B | {"num_hidden_layers": 1, "phase": phase} for phase in ("prefill", "decode"))
MODULES = (
    *("operator", "causal operator", "shared heads", "written out", "repeated and capped", "added mask"),
    *("gated", "post-norm", "pre-norm"),
)
FULL_SIZE = {
    "prefill": (PREFILL, "layer0.attention/scores", "sequence=16384"),
    "decode": (DECODE, "layer0.attention/scores", "sequence=8191"),
    "BERT's attention": ("bert-base", "layer0.attention/Softmax", "batch=8,sequence=512"),
    "ViT's attention": ("vit-b16", "layer0.attention/context", None),
    "gated": (PREFILL, "layer0.mul", None),
    "BERT's norm": ("bert-base", "layer0.norm1", "batch=32"),
    "Llama's norm": (PREFILL, "layer0.norm2", None),
}


def full_size(name, gpu="h100"):
    workload, layer, size = FULL_SIZE[name]
    return tilewright.kernel(workload, gpu, layer=layer, size=size)


def parameters_of_run(source):
    (run,) = (x for x in ast.parse(source).body if getattr(x, "name", "") == "run")
    return [argument.arg for argument in run.args.args]


def test_a_layer_of_an_attention_gives_all_of_it():
    result = full_size("prefill")
    content = result.to_dict()
    assert content["layers"] == [f"layer0.attention/{x}" for x in ("scores", "Softmax", "context")]
    assert {name: tuple(x["shape"]) for name, x in content["tensors"].items()} == {
        **dict.fromkeys(("q", "out"), (1, 32, 16384, 128)),
        **dict.fromkeys("kv", (1, 8, 16384, 128)),
    }
    assert parameters_of_run(result.source) == ["q", "k", "v", "lengths"]
    assert result.schedule.group.macs == 32 * 16384 * 16385 // 2 * 256
    assert "Causal attention, 1 × 32 heads that share 8" in views.heading(result)
    assert not content["fitted"] and "none has been measured" in result.notes[0]


def test_keys_are_split_only_where_sms_would_idle():
    assert full_size("decode").chosen.config.split_k >= 8
    assert {x.config.split_k for x in full_size("prefill").ranked} == {1}


def test_other_groups_are_fused_for_their_last_layer_or_on_request():
    assert tilewright.kernel(PREFILL, layer="layer0.gate").to_dict()["layers"] == ["layer0.gate"]
    pair = tilewright.kernel(PREFILL, layer="layer0.gate", fuse=True)
    assert pair.to_dict()["layers"] == ["layer0.gate", "layer0.up", "layer0.mul"]
    assert pair.source == full_size("gated").source
    assert full_size("BERT's norm").to_dict()["layers"] == ["layer0.output", "layer0.add1", "layer0.norm1"]
    assert "return out, summed" in full_size("Llama's norm").source
    assert "return out\n" in full_size("BERT's norm").source


@pytest.mark.parametrize("options", [{"fuse": False}, {"emit": "cuda"}, {"epilogue": "relu"}, {"dtype": "int8"}])
def test_a_product_of_an_attention_can_be_had_alone(options):
    result = tilewright.kernel("bert-base", layer="layer0.attention/scores", **options)
    assert result.to_dict()["layers"] == ["layer0.attention/scores"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": "layer0.query", "fuse": True}, "no part of an attention, a gated pair"),
        ({"layer": "layer0.attention/scores", "fuse": True, "emit": "cuda"}, "Leave out --emit cuda or --fuse"),
        ({"layer": "layer0.attention/Softmax", "dtype": "int8"}, "fused kernels take fp16 or bf16"),
        ({"layer": "embeddings.norm"}, "no sum of products"),
    ],
)
def test_what_cannot_be_fused_is_explained(options, message):
    with pytest.raises(UserError, match=message):
        tilewright.kernel("bert-base", **options)


def test_the_names_of_layers_and_tensors_stay_text():
    network, odd = load_network("bert-base"), '"""\nraise SystemExit # coding: rot13'
    layers = (replace(x, name=odd) if x.name == "layer0.add1" else x for x in network.layers)
    plain, renamed = (
        tilewright.kernel(x, layer="layer0.norm1") for x in (network, replace(network, layers=tuple(layers)))
    )
    assert "SystemExit" in renamed.source
    assert ast.dump(ast.parse(renamed.source.encode())) == ast.dump(ast.parse(plain.source))


def test_a_layers_own_epilogue_is_printed_from_its_formula():
    result = tilewright.kernel(PREFILL, layer="layer0.gate", epilogue="layer")
    assert result.to_dict()["epilogue"] == ["sums * sigmoid(sums)"]
    assert result.source == tilewright.kernel(PREFILL, layer="layer0.gate", epilogue="silu").source
    assert parameters_of_run(tilewright.kernel("bert-base", layer="layer0.up", epilogue="layer").source) == [
        "x",
        "w",
        "bias",
    ]
    with pytest.raises(UserError, match="already reads that tensor"):
        tilewright.kernel("bert-base", layer="layer0.up", epilogue="layer,bias")


def test_a_fused_kernel_has_a_page():
    assert "running softmax" in full_size("decode")._repr_html_()


@pytest.fixture
def cases():
    pytest.importorskip("torch")
    pytest.importorskip("triton")
    from gpu import fused_cases

    return fused_cases


def assert_compiles(schedule):
    ptx, shared = compile_triton(schedule, source_of(schedule))
    assert f".target sm_{schedule.gpu.capability}" in ptx
    assert re.search(r"wgmma\.mma_async" if schedule.intrinsic.name == "wgmma" else r"mma\.sync", ptx)
    assert ("cp.async.bulk.tensor" in ptx) == (schedule.config.loads == "tma")
    assert shared <= schedule.shared_bytes <= schedule.gpu.block_shared_bytes


@pytest.mark.extras
@pytest.mark.parametrize("name", MODULES)
def test_a_modules_group_gives_the_modules_values(interpreted, cases, name):
    assert cases.MODULES[name][-1] in cases.kernel_of(name).schedule.group.summary
    reference, *errors = interpreted(cases.module_errors, name)
    assert reference < 1e-5
    assert max(errors) <= FUSED_ROUNDINGS * TOLERANCE["fp16"]


@pytest.mark.extras
def test_a_layers_own_epilogue_gives_the_modules_values(interpreted, cases):
    assert interpreted(cases.own_epilogue_error) <= TOLERANCE["fp16"]


@pytest.mark.extras
def test_ragged_attention_equals_pytorchs(interpreted, cases):
    seen = Counter()
    for seed in range(50):
        error, number, has = interpreted(cases.attention_error, seed)
        assert error <= FUSED_ROUNDINGS * TOLERANCE[number], seed
        seen.update(has)
    assert min(seen.values()) >= 4, seen


@pytest.mark.extras
@pytest.mark.parametrize("gpu", ["h100", "a100"])
@pytest.mark.parametrize("name", FULL_SIZE)
def test_full_size_kernels_compile(cases, name, gpu):
    assert_compiles(full_size(name, gpu).schedule)


@pytest.mark.extras
@pytest.mark.parametrize("name", ["added mask", "repeated and capped", "post-norm"])
def test_small_kernels_compile(cases, name):
    assert_compiles(cases.kinds(cases.kernel_of(name).schedule.group)[-1])
