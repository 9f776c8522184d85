"""Checking, tuning and the benchmark's comparison with the vendor, on a simulated clock."""

import os
import subprocess
import sys
import weakref
from unittest import mock

import pytest
from gpu.cases import LINEAR, conv, einsum

import tilewright
from tilewright.errors import DoesNotFit
from tilewright.gpu import measure
from tilewright.gpu.catalog import load_gpu
from tilewright.gpu.ranking import rank

pytestmark = pytest.mark.extras


@pytest.fixture
def simulated():
    pytest.importorskip("torch")
    pytest.importorskip("triton")
    from gpu import simulated

    return simulated


def test_tuning_orders_by_the_time_of_one_launch(interpreted, simulated):
    options = {"size": "m=20,k=24,c=64", "epilogue": "bias,relu", "top": 3}
    first, second, third = (x.config for x in tilewright.kernel(LINEAR, **options).ranked)
    result = interpreted(simulated.tuned, {first: 7.0, second: 3.0, third: 5.0}, LINEAR, **options)
    assert [x.config for x in result.ranked] == [second, third, first]
    assert [x.measured_us for x in result.ranked] == pytest.approx([3, 5, 7])
    assert f"Configuration: {second}".replace("×", "x") in result.source


def test_the_comparison_with_the_vendor_checks_both_and_divides_their_times(interpreted, simulated):
    products = {
        "matmul 1x20x24x16": einsum(LINEAR, m=20, k=24, c=16),
        "matmul 2x20x24x16": einsum("O[b,m,k] += I[b,m,c] * W[b,k,c]", b=2, m=20, k=24, c=16),
        "conv 1x4x16x24x3": conv((4, 3, 1, 1), (4, 3, 1, 1), channels=16, filters=24),
    }
    pairs = [[x.config for x in rank(product, load_gpu("h100"))[:2]] for product in products.values()]
    rows = [
        interpreted(simulated.vendor_table, [shape] * 2, {"matmul": 6.0, "conv": 12.0}, {first: 4.0, second: 3.0})
        for shape, (first, second) in zip(products, pairs, strict=True)
    ]
    assert [table[0][1:] for table in rows] == [
        ["6.00", "4.00", "3.00", "1.50", "2.00", str(pairs[0][1])],
        ["6.00", "4.00", "3.00", "1.50", "2.00", str(pairs[1][1])],
        ["12.00", "4.00", "3.00", "3.00", "4.00", str(pairs[2][1])],
    ]
    assert [(row[0], *row[4:6]) for row in rows[2][2:]] == [
        ("least", "3.00", "4.00"),
        ("geometric mean", "3.00", "4.00"),
    ]


def test_the_comparison_with_pytorchs_attention_checks_both_and_divides_their_times(interpreted, simulated):
    (row,) = interpreted(simulated.attention_table, [(1, 2, 2, 20, 20, 16, True)])
    assert list(row[1:]) == ["6.00", "3.00", "3.00", "2.00", "2.00"]


def test_a_fused_kernel_is_tuned_too(interpreted, simulated):
    options = {"layer": "layer0.attention/Softmax", "size": "sequence=8", "top": 2}
    first, second = (x.config for x in tilewright.kernel("bert-base", **options).ranked)
    result = interpreted(simulated.tuned, {first: 7.0, second: 3.0}, "bert-base", **options)
    assert [x.config for x in result.ranked] == [second, first]


@pytest.mark.parametrize("place", [-1, 20 * 24])
def test_a_write_beside_the_output_is_caught(simulated, place):
    def launch(x, w, out):
        out.copy_(x.float() @ w.float().T).as_strided([1], [1], out.storage_offset() + place).zero_()

    with simulated.gpu(None):
        bench = measure.Bench(einsum(LINEAR, m=20, k=24, c=16))
    with pytest.raises(measure.WrongResult, match="writes outside the output"):
        bench.check(launch, "The product")


@pytest.mark.parametrize("fault", [0.25, float("nan")])
def test_one_wrong_result_in_a_million_is_caught(simulated, fault):
    def launch(x, w, out, fault=0.0):
        out.copy_(x.float() @ w.float().T)[500, 500] += fault

    with simulated.gpu(None):
        bench = measure.Bench(einsum(LINEAR, m=1000, k=1000, c=16))
    assert 0 < bench.check(launch, "The product") < 2**-11
    with pytest.raises(measure.WrongResult, match="The product is off by"):
        bench.check(lambda **tensors: launch(**tensors, fault=fault), "The product")


def test_a_function_that_allocates_its_results_holds_one_for_each_set(simulated):
    import torch

    alive, counts = weakref.WeakSet(), []

    def allocating():
        alive.add(result := torch.nn.Identity())
        counts.append(len(alive))
        return result

    with simulated.gpu(None):
        measure.time_us([allocating], [{}] * 4, rounds=1)
    assert max(counts) == 4


def test_a_layer_that_overflows_the_gpus_memory_is_explained(simulated):
    import torch

    with (
        simulated.gpu(None),
        mock.patch.object(measure, "expected", side_effect=torch.OutOfMemoryError),
        pytest.raises(DoesNotFit, match="Tune a smaller batch"),
    ):
        tilewright.kernel(LINEAR, size="m=8,k=8,c=8", tune=True)


@pytest.mark.parametrize("script", [["benchmark.py"], ["sweep.py", "times.csv"]])
def test_without_a_gpu_the_scripts_stop_at_once(simulated, tmp_path, script):
    command = [sys.executable, simulated.BENCHMARKS / script[0], *script[1:]]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": "", "TRITON_CACHE_DIR": str(tmp_path)}
    ended = subprocess.run(command, cwd=tmp_path, env=hidden, capture_output=True, text=True)
    assert ended.stderr.endswith("PyTorch finds no such GPU. Name another with --gpu.\n")
    assert ended.returncode == 1
    assert not list(tmp_path.iterdir())
