"""The model's choices, against measurements and against what must hold of any ranking."""

import random
import statistics
import sys
from pathlib import Path

import pytest
from gpu.cases import CASES, LINEAR, conv, einsum

from tilewright.errors import UserError
from tilewright.formats.presets import presets
from tilewright.gpu.catalog import load_gpu
from tilewright.gpu.emit import source_of
from tilewright.gpu.ranking import rank
from tilewright.gpu.schedule import schedule

H100 = load_gpu("h100")
BENCHMARKS = Path(__file__).parents[2] / "benchmarks" / "gpu"


@pytest.fixture
def fit(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    yield __import__("fit")
    for name in ("fit", "shapes"):
        del sys.modules[name]


def test_shapes_left_out_of_the_fit_get_nearly_their_best_configuration(fit):
    cases = [case for name in ("tiles.csv", "kernels.csv") for case in fit.cases_of(BENCHMARKS / name, H100)]
    scores = list(zip(cases, fit.held_out(cases, H100), strict=True))
    for name in ("tiles.csv", "kernels.csv"):
        first, five, _ = zip(*(score for case, score in scores if case.source == name), strict=True)
        assert statistics.geometric_mean(first) >= 0.95, name
        assert statistics.geometric_mean(five) >= 0.98, name


def test_the_shipped_constants_rank_the_measured_configurations_well(fit):
    shares = []
    for shape, times in fit.measurements(BENCHMARKS / "tiles.csv").items():
        first = next(x.config for x in rank(shape.product(), H100) if x.config in times)
        shares.append(min(times.values()) / times[first])
    assert statistics.geometric_mean(shares) >= 0.95


def test_the_reduction_is_split_only_where_sms_would_idle():
    assert rank(einsum(LINEAR, m=128, k=128, c=32768), H100)[0].config.split_k >= 8
    assert {x.config.split_k for x in rank(einsum(LINEAR, m=4096, k=4096, c=4096), H100)} == {1}


def test_no_tile_spans_two_separate_weights():
    product = CASES["stacked pair"]
    assert {schedule(product, H100, x.config).nest.tile("P") for x in rank(product, H100)[::5]} == {1}


def test_descriptors_are_offered_only_where_they_can_work():
    def loads(product, gpu=H100):
        return {x.config.loads for x in rank(product, gpu)}

    aligned = einsum(LINEAR, m=256, k=256, c=256)
    assert loads(aligned) == loads(conv((8, 3, 1, 1), (8, 3, 1, 1), channels=8, filters=8)) == {"pointer", "tma"}
    assert loads(aligned, load_gpu("a100")) == loads(einsum(LINEAR, m=256, k=256, c=250)) == {"pointer"}
    long = "O[p,k] += I[p+{}*r,c] * W[k,r,c]"
    assert loads(einsum(long.format(2**20), p=64, k=64, r=3, c=64)) == {"pointer", "tma"}
    assert loads(einsum(long.format(2**30), p=64, k=64, r=3, c=64)) == {"pointer"}
    assert loads(conv((8, 3, 1, 1), (8, 3, 1, 1), channels=8, filters=8, last=False)) == {"pointer"}


@pytest.mark.parametrize("gpu", presets("gpus"))
@pytest.mark.parametrize("emit", ["triton", "cuda"])
def test_any_shape_gets_sorted_distinct_configurations_that_can_be_emitted(gpu, emit):
    device, rng = load_gpu(gpu), random.Random(gpu + emit)
    for _ in range(6):
        sizes = {loop: rng.choice([1, 3, 16, 100, 768, 1000, 4097, 2**17]) for loop in "mkc"}
        product = einsum(LINEAR, rng.choice(["fp16", "bf16", "int8"]), ("bias", "residual"), **sizes)
        ranked = rank(product, device, emit)
        times = [x.predicted_us for x in ranked]
        assert times == sorted(times)
        assert len({x.config for x in ranked}) == len(ranked)
        assert times[0] > 2e6 * product.layer.iterations / max(x.ops_per_second for x in device.intrinsics)
        for candidate in (ranked[0], rng.choice(ranked)):
            chosen = schedule(product, device, candidate.config, emit)
            assert chosen.plan.shared_bytes <= device.block_shared_bytes
            assert "product" in source_of(chosen)


def test_only_the_h100_claims_to_be_fitted():
    assert {name: load_gpu(name).fitted for name in presets("gpus")} == {"a100": False, "h100": True, "h200": False}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("size: 132", "size: 0", "sms > size: 0 is too small"),
        ("    barrier:", "    barreir:", "Did you mean barrier"),
        ("types: [int8]", "types: [int8, fp16]", "types of different widths"),
        ("228 KiB", "1 KiB", "No tile fits an SM"),
    ],
)
def test_a_fault_in_a_gpu_file_is_explained(tmp_path, old, new, message):
    path = tmp_path / "mine.yaml"
    path.write_text(presets("gpus")["h100"].text.replace(old, new))
    with pytest.raises(UserError, match=message):
        rank(einsum(LINEAR, m=64, k=64, c=64), load_gpu(path))
