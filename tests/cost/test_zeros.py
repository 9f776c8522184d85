"""The statistics of zeros against sampling, and formats against encoders that really pack the values."""

import math
from dataclasses import replace

import numpy as np
import pytest

from tilewright.cost.arithmetic import rounds
from tilewright.cost.storage import room_for
from tilewright.hardware.zeros import Encoding, follows
from tilewright.mapping.sparse import storage
from tilewright.sparsity import Density, Sparsity, pattern
from tilewright.workload import parse_einsum
from tilewright.workload.builders import Window, convolution
from tilewright.workload.pruning import unpadded_share

BITS = 16


def bitmask(marks, _):
    return len(marks) + BITS * marks.sum()


def coordinates(marks, index_bits):
    return marks.sum() * (BITS + index_bits) + len(marks) / 2**index_bits * (index_bits + 1)


def run_length(marks, index_bits):
    entries = run = 0
    for mark in marks:
        entries, run = (entries + 1, 0) if mark or run == 2**index_bits - 1 else (entries, run + 1)
    return entries * (BITS + index_bits)


ENCODERS = [(Encoding("bitmask"), bitmask), (Encoding("coordinates", 4), coordinates)]
ENCODERS += [(Encoding("run-length", 3), run_length)]


def stored(encoding, share, confidence=0.999):
    layer = replace(parse_einsum("O[m] += W[m,c] * I[c]", {"m": 8, "c": 8}), sparsity=Sparsity(W=Density(share)))
    return storage(layer, "W", encoding, BITS, confidence)


@pytest.mark.parametrize(("encoding", "encode"), ENCODERS)
@pytest.mark.parametrize("share", [0, 0.02, 0.3, 0.7])
def test_a_formats_mean_is_what_its_encoder_writes(encoding, encode, share):
    marks = np.random.default_rng(0).random(40_000) < share
    assert stored(encoding, share).bits == pytest.approx(encode(marks, encoding.index_bits) / len(marks), rel=0.02)


@pytest.mark.parametrize(("encoding", "encode"), ENCODERS)
@pytest.mark.parametrize(("elements", "share"), [(16, 0.1), (64, 0.5), (256, 0.05)])
def test_tiles_fit_their_room_as_often_as_the_confidence_says(encoding, encode, elements, share):
    tiles, room = (
        np.random.default_rng(1).random((600, elements)) < share,
        room_for(stored(encoding, share, 0.95), elements),
    )
    sizes = np.array([encode(marks, encoding.index_bits) for marks in tiles])
    assert np.mean(sizes <= room) >= 0.95 and room < BITS * elements


def test_a_tensor_that_its_format_would_enlarge_stays_dense():
    assert [stored(Encoding("coordinates", 8), share).compressed for share in (0.6, 0.7)] == [True, False]


@pytest.mark.parametrize(
    ("elements", "share", "at_once", "rivals"), [(16, 0.3, 1, 168), (1, 0.2, 1, 4), (32, 0.7, 8, 1), (1024, 0.99, 1, 3)]
)
def test_the_slowest_units_rounds_are_those_of_a_sample(elements, share, at_once, rivals):
    nonzeros = np.random.default_rng(2).binomial(elements, share, (8000, rivals))
    assert rounds(elements, share, at_once, rivals) == pytest.approx(
        np.ceil(nonzeros / at_once).max(1).mean(), rel=0.015
    )


def test_a_pattern_follows_another_if_no_group_can_overflow_it():
    for kept, group in ((n, m) for m in (2, 4, 8) for n in range(1, m)):
        packed_together = np.tile(np.arange(group) < kept, math.lcm(group, 4) // group)
        assert follows(pattern(kept, group), pattern(2, 4)) == (packed_together.reshape(-1, 4).sum(1).max() <= 2)


def test_a_padded_kernels_corners_miss_the_image():
    layer = convolution("conv", [Window(4, 4, 3, 1, 1, 1)] * 2, filters=1, channels=1)
    assert unpadded_share(layer) == pytest.approx((10 / 12) ** 2)
