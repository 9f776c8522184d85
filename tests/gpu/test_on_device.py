"""Kernels on a real GPU. Without one these are skipped."""

import random

import pytest
from gpu.cases import CASES, LINEAR, einsum, random_product, variants
from gpu.test_fused import FULL_SIZE, MODULES, full_size

import tilewright
from tilewright.gpu.catalog import load_gpu
from tilewright.gpu.measure import Bench, launcher_of
from tilewright.gpu.ranking import rank
from tilewright.gpu.schedule import schedule
from tilewright.gpu.tensors import TOLERANCE

pytestmark = pytest.mark.extras


@pytest.fixture(scope="module")
def gpu():
    torch = pytest.importorskip("torch")
    names = {(9, 0): "h100", (8, 0): "a100"}
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() not in names:
        pytest.skip("needs an H100 or an A100")
    torch.manual_seed(0)
    return names[torch.cuda.get_device_capability()]


@pytest.mark.parametrize("emit", ["triton", "cuda"])
@pytest.mark.parametrize("name", CASES)
def test_kernels_give_the_right_values(gpu, name, emit):
    product = CASES[name]
    if product.stacked and emit == "cuda":
        pytest.skip("only the Triton back end takes separate weights")
    schedules, bench = variants(product, emit, gpu), Bench(product)
    if emit == "cuda":
        schedules.append(schedule(product, schedules[0].gpu, schedules[0].config, emit, tensor_cores=False))
    for chosen in schedules:
        assert bench.check(launcher_of(chosen), chosen.config) <= TOLERANCE[product.number.name]


@pytest.mark.parametrize("seed", range(200))
def test_random_layers(gpu, seed):
    rng, device = random.Random(seed), load_gpu(gpu)
    bench = Bench(random_product(rng))
    for emit, count in (("triton", 2), ("cuda", 0)):
        ranked = rank(bench.product, device, emit)
        for config, *_ in (ranked[0], *rng.choices(ranked[:40], k=count)):
            launch = launcher_of(schedule(bench.product, device, config, emit))
            assert bench.check(launch, config) <= TOLERANCE[bench.product.number.name]


@pytest.mark.parametrize("columns", [50257, 50264, 1001])
def test_a_row_that_ends_within_a_vector_is_not_overrun(gpu, columns):
    """`Bench` puts guard bytes around every output."""
    bench, device = Bench(einsum(LINEAR, m=1, k=columns, c=768)), load_gpu(gpu)
    for config, *_ in rank(bench.product, device)[:4]:
        assert bench.check(launcher_of(schedule(bench.product, device, config)), config) <= TOLERANCE["fp16"]


@pytest.mark.parametrize("name", MODULES)
def test_fused_kernels_give_the_right_values(gpu, name):
    from gpu.fused_cases import kernel_of, kinds

    bench = Bench(kernel_of(name, gpu).schedule.group)
    for chosen in kinds(bench.product, gpu):
        assert bench.check(launcher_of(chosen), chosen.config) <= bench.tolerance


@pytest.mark.parametrize("name", FULL_SIZE)
def test_full_size_fused_kernels_give_the_right_values(gpu, name):
    chosen = full_size(name, gpu).schedule
    bench = Bench(chosen.group)
    assert bench.check(launcher_of(chosen), chosen.config) <= bench.tolerance


def test_compiled_attention_matches_pytorch(gpu):
    from gpu.models import attention_run

    error, kernels = attention_run({"tilewright.attention": True}, "cuda")
    assert (kernels, error < 2e-3) == (1, True)


@pytest.mark.parametrize(("emit", "depth"), [("triton", 64), ("triton", 50), ("cuda", 64)])
def test_offsets_past_32_bits(gpu, emit, depth):
    import torch

    product, device = einsum(LINEAR, m=66_000, k=33_000, c=depth), load_gpu(gpu)
    x, w = (torch.randn(rows, depth, device="cuda").half() for rows in (66_000, 33_000))
    out = x.new_zeros(66_000, 33_000)
    launcher_of(schedule(product, device, rank(product, device, emit)[0].config, emit))(x=x, w=w, out=out)
    torch.testing.assert_close(out[-300:].float(), x[-300:].float() @ w.float().T, atol=0.03, rtol=1e-3)


@pytest.mark.parametrize("emit", ["triton", "cuda"])
def test_tuning_times_the_first_few(gpu, emit):
    result = tilewright.kernel(LINEAR, gpu, size="m=500,k=768,c=768", emit=emit, tune=True, top=3)
    times = [x.measured_us for x in result.ranked]
    assert len(times) == 3
    assert times == sorted(times)
    assert result.schedule.config == result.ranked[0].config


@pytest.mark.parametrize(
    ("name", "mode"), [("encoder", None), ("encoder", "reduce-overhead"), ("convolutions", None), ("traps", None)]
)
def test_compiled_models_match_pytorch(gpu, name, mode):
    from gpu.models import compiled_run

    error, calls = compiled_run(name, "cuda", mode=mode)
    assert error < 3e-3
    assert len(calls) >= 3
