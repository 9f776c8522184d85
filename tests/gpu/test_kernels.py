"""Emitted kernels without a GPU: they compile to Tensor Core instructions, and the interpreter gets their values."""

import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from gpu.cases import CASES, LINEAR, conv, einsum, far_apart_error, interpreted_error, variants

from tilewright.errors import UserError
from tilewright.gpu.catalog import load_gpu
from tilewright.gpu.cuda_runtime import compile_cuda
from tilewright.gpu.emit import source_of
from tilewright.gpu.emit.cuda import launch_of
from tilewright.gpu.measure import require_gpu
from tilewright.gpu.ranking import rank
from tilewright.gpu.schedule import schedule
from tilewright.gpu.tensors import TOLERANCE, expected, random_arguments, relative_error
from tilewright.gpu.tiling import Config
from tilewright.gpu.triton_runtime import compile_triton, load

pytestmark = pytest.mark.extras
TENSOR_CORES = re.compile(r"\b(wgmma\.mma_async|mma\.sync|wmma\.mma\.sync)")
FULL_SIZE = {
    "feed-forward": einsum(LINEAR, epilogue=("bias", "gelu"), m=4096, k=3072, c=768),
    "four rows": einsum(LINEAR, m=4, k=768, c=2048),
    "past 32 bits": einsum(LINEAR, m=70_000, k=40_001, c=250),
    "slides' convolution": conv((14, 3, 1, 1), (14, 3, 1, 1), batch=256, channels=256, filters=512),
    "stem": conv((224, 7, 2, 3), (224, 7, 2, 3), channels=3, filters=64),
}


def best(product, gpu="h100", emit="triton", **options):
    device = load_gpu(gpu)
    return schedule(product, device, rank(product, device, emit)[0].config, emit, **options)


def assert_compiles(chosen):
    if chosen.emit == "cuda":
        pytest.importorskip("cuda.bindings")
        ptx, shared = compile_cuda(source_of(chosen), chosen.gpu.capability).ptx, launch_of(chosen).shared_bytes
    else:
        pytest.importorskip("triton")
        ptx, shared = compile_triton(chosen, source_of(chosen))
    assert f".target sm_{chosen.gpu.capability}" in ptx
    assert bool(TENSOR_CORES.search(ptx)) == (chosen.nest.intrinsic is not None)
    assert ("cp.async.bulk.tensor" in ptx) == (chosen.config.loads == "tma")
    assert shared <= chosen.gpu.block_shared_bytes
    return ptx


@pytest.mark.parametrize("name", CASES)
def test_triton_kernels_give_the_right_values(interpreted, name):
    for chosen in variants(CASES[name]):
        assert interpreted(interpreted_error, chosen) <= TOLERANCE[chosen.product.number.name], chosen.config


def test_a_loop_may_have_the_name_of_a_panel(interpreted):
    product = einsum("O[k_64,k] += I[k_64,c] * W[k,c]", k_64=64, k=192, c=32)
    chosen = schedule(product, load_gpu("h100"), Config(64, 192, 32, 4, 2, "pointer"))
    assert interpreted(interpreted_error, chosen) <= TOLERANCE["fp16"]


@pytest.mark.parametrize(("stride", "channels"), [(3_000_000, 8), (22_000_000, 1)])
def test_offsets_and_indices_past_32_bits_give_the_right_values(interpreted, stride, channels):
    chosen = best(einsum(f"O[p,k] += I[{stride}*p+r-1,c] * W[k,r,c]", p=100, k=16, r=3, c=channels))
    assert chosen.product.views["I"].span > 2**31
    assert interpreted(far_apart_error, chosen, stride) <= TOLERANCE["fp16"]
    assert_compiles(chosen)


@pytest.mark.parametrize("name", CASES)
def test_kernels_compile(name):
    product, schedules = CASES[name], variants(CASES[name])
    for chosen in schedules if name in ("ragged", "3x3") else schedules[-1:]:
        assert_compiles(chosen)
    if not product.stacked:
        assert_compiles(best(product, emit="cuda"))


@pytest.mark.parametrize("name", FULL_SIZE)
@pytest.mark.parametrize(("gpu", "emit"), [("h100", "triton"), ("a100", "triton"), ("a100", "cuda")])
def test_full_size_kernels_compile(name, gpu, emit):
    chosen = best(FULL_SIZE[name], gpu, emit)
    ptx = assert_compiles(chosen)
    assert ("wgmma" in ptx) == (chosen.nest.intrinsic.name == "wgmma")


@pytest.mark.parametrize("name", ["linear", "int8"])
def test_the_schedule_without_tensor_cores_has_none(name):
    assert "mma" not in assert_compiles(best(CASES[name], emit="cuda", tensor_cores=False))


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_cuda_file_builds_with_its_launcher(tmp_path):
    (tmp_path / "kernel.cu").write_text(source_of(best(CASES["3x3"], emit="cuda")))
    built = subprocess.run(["nvcc", "-arch=sm_90", "-c", "kernel.cu"], cwd=tmp_path, capture_output=True, text=True)
    assert (built.returncode, built.stderr) == (0, "")


def test_the_reference_is_pytorchs_convolution():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    arguments = random_arguments(CASES["grouped"], "cpu")
    x, w, bias = arguments["x"].flatten(1, 2), arguments["w"].flatten(0, 1), arguments["bias"].flatten()
    theirs = torch.nn.functional.conv2d(x.float(), w.float(), bias.float(), (2, 1), (1, 2), (1, 2), groups=2)
    assert relative_error(expected(CASES["grouped"], arguments).flatten(1, 2), theirs) < 1e-6


def test_run_refuses_the_wrong_tensor():
    torch, _ = pytest.importorskip("torch"), pytest.importorskip("triton")
    run = load(source_of(best(CASES["outer"]))).run
    with pytest.raises(ValueError, match=r"x must be torch.float16 of shape \(40,\), and is torch.float32 of \(40,\)"):
        run(torch.ones(40), torch.ones(24).half())
    with pytest.raises(ValueError, match=r"x is on cpu\. Move all the tensors to one GPU"):
        run(torch.ones(40).half(), torch.ones(24).half())


def test_tuning_for_a_gpu_that_is_absent_is_refused():
    pytest.importorskip("torch")
    with pytest.raises(UserError, match=r"[Ll]eave out --tune"):
        require_gpu(replace(load_gpu("h100"), capability=81))
