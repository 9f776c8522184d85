"""The torch.compile back end, with its kernels under Triton's interpreter."""

from importlib.metadata import entry_points

import pytest

pytestmark = pytest.mark.extras
ENCODER = [("matmul", 3, "bias"), *(("matmul", 1, f"bias {step}") for step in ("residual", "gelu", "residual"))]
CALLS = {
    "encoder": ENCODER,
    "convolutions": [("convolution", 1, steps) for steps in ("bias relu", "bias residual relu", "bias")],
    "traps": [("matmul", 1, steps) for steps in ("bias", "", "", "gelu_tanh")],
    "experts": [("matmul", weights, "bias") for weights in (8, 8, 1)],
}


@pytest.fixture
def models():
    pytest.importorskip("torch")
    from gpu import models

    return models


@pytest.mark.parametrize("name", CALLS)
def test_epilogues_are_fused_and_values_kept(interpreted, models, name):
    error, calls = interpreted(models.compiled_run, name, inductor=False)
    assert calls == CALLS[name]
    assert error < 2e-3


def test_a_bert_layer_runs_through_inductor(interpreted, models):
    error, calls = interpreted(models.compiled_run, "encoder")
    assert calls == ENCODER
    assert error < 2e-3


@pytest.mark.parametrize(("options", "kernels"), [(None, 0), ({"tilewright.attention": True}, 1)])
def test_attention_is_ours_only_on_request(interpreted, models, options, kernels):
    error, chosen = interpreted(models.attention_run, options)
    assert chosen == kernels
    assert error < 2e-3


def test_as_strided_sees_pytorchs_layouts(interpreted, models):
    error, calls = interpreted(models.compiled_run, "strided")
    assert [steps for *_, steps in calls] == ["bias", "bias residual relu", "bias"]
    assert error < 2e-3


def test_graphs_compiled_for_the_interpreter_are_cached_apart(interpreted, models):
    assert interpreted(models.cache_key) != models.cache_key()


def test_tensors_on_the_cpu_stay_with_pytorch(models):
    pytest.importorskip("triton")
    error, calls = models.compiled_run("traps", inductor=False)
    assert calls == []
    assert error < 2e-3


@pytest.mark.parametrize("as_option", [False, True])
def test_the_users_own_pass_runs_too(models, as_option):
    pytest.importorskip("triton")
    import torch

    def add_instead(graph):
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.mul.Tensor):
            node.target = torch.ops.aten.add.Tensor

    torch.compiler.reset()
    hook = {"post_grad_custom_pre_pass": add_instead}
    with torch._inductor.config.patch({} if as_option else hook):
        compiled = torch.compile(lambda x: x * 3, backend="tilewright", options=hook if as_option else None)
        assert compiled(torch.tensor([5.0])).item() == 8


def test_the_back_end_has_a_name(models):
    pytest.importorskip("triton")
    from tilewright.gpu.torch_backend import backend

    assert entry_points(group="torch_dynamo_backends")["tilewright"].load() is backend
