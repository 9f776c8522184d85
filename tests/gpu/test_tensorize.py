"""The steps from a layer's loops to a tensorized nest."""

import numpy as np
import pytest
from gpu.cases import CASES, LINEAR, einsum, variants

from tilewright.errors import DoesNotFit, UserError
from tilewright.execute import execute
from tilewright.execute.values import random_inputs
from tilewright.gpu.catalog import load_gpu
from tilewright.gpu.device import BLOCKS, FRAGMENTS, SHARED
from tilewright.gpu.schedule import schedule
from tilewright.gpu.tensorize import bind, naive, stage, tensorize, tile
from tilewright.gpu.tiling import Config
from tilewright.mapping import Loop
from tilewright.workload.values import reduced

H100 = load_gpu("h100")
RAGGED = einsum(LINEAR, m=20, k=40, c=50)
(WMMA,) = H100.intrinsics_for(RAGGED.number, "cuda")


def tiled(product=RAGGED, **loops):
    """Keywords name the loops from the innermost: m0=16, m1=2."""
    start = naive(product.layer, H100.hardware(WMMA, product.number))
    return tile(start, [Loop(name[0].upper(), size) for name, size in loops.items()])


def in_fragments(nest, loops=3):
    return stage(nest, FRAGMENTS, dict.fromkeys("WIO", loops))


def test_a_schedule_prints_as_the_program_of_a_warp():
    nest = schedule(RAGGED, H100, Config(32, 32, 32, 2, 3, "pointer"), "cuda").nest
    assert nest.lines() == [
        "parallel for k in range(2):  # blocks",
        "  parallel for m in range(2):  # warps",
        "    fragments holds O",
        "    for c in range(2):",
        "      shared holds W (3 buffers), I (3 buffers)",
        "      for c in range(2):",
        "        fragments holds W, I",
        "        for k in range(2):",
        "          wmma(m:16, k:16, c:16)  # O[m, k] += I[m, c] * W[k, c]",
    ]


@pytest.mark.parametrize("emit", ["triton", "cuda"])
def test_every_step_executes(emit):
    steps = schedule(RAGGED, H100, Config(64, 32, 32, 4, 2, "pointer"), emit).steps
    assert [nest.step.split()[0] for nest in steps] == ["Start", "Tile,", "Bind", "Bind", "Stage", "Stage", "Tensorize"]
    assert steps[1].step == "Tile, padding m to 64, k to 64, c to 64 with zeros"
    assert all(execute(nest.layer, nest.hardware, nest.mapping).correct for nest in steps)


@pytest.mark.parametrize("name", ["primes", "vector", "heads", "int8 row-major", "window on W", "7x7x3", "grouped"])
def test_tensorized_nests_give_the_right_values(name):
    product = CASES[name]
    for chosen in variants(product) + variants(product, "cuda"):
        nest = chosen.nest
        assert nest.intrinsic
        assert all(nest.layer.sizes[loop] >= size for loop, size in product.layer.loops)
        assert execute(nest.layer, nest.hardware, nest.mapping).correct, chosen.config


@pytest.mark.parametrize("name", ["primes", "window on W", "7x7x3"])
def test_padding_with_zeros_keeps_the_results(name):
    layer, padded = CASES[name].layer, variants(CASES[name])[0].nest.layer
    inputs, grown = random_inputs(layer, 0), {}
    for operand, values in inputs.items():
        grown[operand] = np.zeros(padded.operands[operand].extents)
        grown[operand][tuple(map(slice, values.shape))] = values
    assert padded.iterations > layer.iterations
    assert np.array_equal(
        reduced(padded, grown, None)[tuple(map(slice, layer.output.extents))], reduced(layer, inputs, None)
    )


def test_steps_leave_their_input_as_it_was():
    nest = tiled(c0=16, k0=16, m0=16, c1=4, k1=3, m1=2)
    before = str(nest)
    tensorize(in_fragments(bind(nest, BLOCKS, 2)), WMMA)
    assert str(nest) == before


@pytest.mark.parametrize(
    ("nest", "reason"),
    [
        (in_fragments(tiled(c0=16, k0=16, m0=8, c1=4, k1=3, m1=3)), "takes 16×16×16.*they cover 8×16×16"),
        (in_fragments(tiled(c0=16, k0=16, m0=16, c1=4, k1=3, m1=2), 2), "they cover 1×16×16"),
        (tiled(c0=16, k0=16, m0=16, c1=4, k1=3, m1=2), "needs W in fragments and the nest takes it from global"),
        (in_fragments(tiled(CASES["batched"], c0=64, b0=3, k0=48, m0=70)), "the loop b runs over several"),
        (in_fragments(tiled(einsum(LINEAR, "int8", m=16, k=16, c=16), c0=16, k0=16, m0=16)), "16-bit.*W has 8 bits"),
    ],
)
def test_a_nest_that_cannot_match_says_why(nest, reason):
    with pytest.raises(UserError, match=reason):
        tensorize(nest, WMMA)


def test_tiles_that_overflow_a_memory_are_refused():
    nest = tiled(einsum(LINEAR, m=256, k=256, c=256), c0=256, k0=256, m0=256)
    with pytest.raises(DoesNotFit, match="shared holds 227 KiB and these tiles need 256 KiB"):
        stage(nest, SHARED, {"W": 3, "I": 3})


def test_tiles_must_cover_the_layer():
    with pytest.raises(UserError, match="covers 16 of the 20 steps of M"):
        tiled(c0=64, k0=48, m0=16)
