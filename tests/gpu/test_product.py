"""Seeing a layer as a matrix product."""

import itertools

import numpy as np
import pytest
from gpu.cases import CASES, LINEAR, conv, einsum

from tilewright.errors import UserError
from tilewright.gpu.device import NUMBER_TYPES
from tilewright.gpu.product import BATCH, COLUMNS, DEPTH, ROWS, as_product
from tilewright.workload.builders import Window, convolution, pooling


def sides(product):
    return tuple(product.extent(side) for side in (BATCH, ROWS, COLUMNS, DEPTH))


def addresses(layer, dimensions, points):
    """For each point, where its three elements lie in memory; -1 is padding."""
    values = dict(zip(layer.sizes, np.unravel_index(points, tuple(layer.sizes.values())), strict=True))
    columns = []
    for name in "IWO":
        address, inside = np.zeros_like(points), np.ones(len(points), bool)
        for index, stride in dimensions[name]:
            at = sum(values[loop] * factor for loop, factor in index.terms) + index.offset
            address, inside = address + at * stride, inside & (at >= 0) & (at < index.extent)
        columns.append(np.where(inside, address, -1))
    return columns


@pytest.mark.parametrize("name", [name for name, product in CASES.items() if product.layer.iterations < 600_000])
def test_the_simplified_layer_multiplies_the_same_addresses(name):
    product = CASES[name]
    written = {x: list(zip(product.original.operands[x].indices, product.views[x].strides, strict=True)) for x in "IWO"}
    simplified = {x: product.views[x].dimensions for x in "IWO"}
    keys = []
    for layer, dimensions in ((product.original, written), (product.layer, simplified)):
        x, w, out = addresses(layer, dimensions, np.arange(layer.iterations))
        keys.append(np.sort((x + 1) << 40 | (w + 1) << 20 | out))
    assert np.array_equal(*keys)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("heads", (6, 40, 24, 32)),
        ("vector", (1, 90, 1, 200)),
        ("7x7x3", (1, 100, 64, 147)),
        ("grouped", (2, 80, 16, 144)),
    ],
)
def test_loops_fall_on_the_right_sides(name, expected):
    assert sides(CASES[name]) == expected


def test_loops_that_run_through_memory_as_one_are_merged():
    assert einsum("O[b,s,k] += I[b,s,c] * W[k,c]", b=3, s=5, k=7, c=9).sizes == {"B_S": 15, "K": 7, "C": 9}
    assert sorted(conv((7, 1), (7, 1), batch=2, channels=8, filters=4).sizes.values()) == [4, 8, 98]
    assert len(einsum("O[s,b,k] += I[b,s,c] * W[k,c]", b=3, s=5, k=7, c=9).sizes) == 4


def test_channels_last_is_pytorchs_layout():
    views = conv((5, 3, 1, 1), (6, 3, 1, 1), batch=2, channels=4, filters=8).views
    without_groups = {name: tuple(itertools.compress(x.strides, (n > 1 for n in x.shape))) for name, x in views.items()}
    assert without_groups == {"I": (120, 1, 24, 4), "W": (36, 1, 12, 4), "O": (240, 1, 48, 8)}


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (pooling("pool", [Window.sliding(8, 2, 2)], channels=4), "no sum of products"),
        (convolution("up", [Window(9, 4, 3, 2)], filters=4, channels=4, transposed=True), r"index 2\*ox \+ fx"),
    ],
)
def test_a_layer_that_is_no_product_says_why(layer, reason):
    with pytest.raises(UserError, match=reason):
        as_product(layer, NUMBER_TYPES["fp16"])


def test_a_loop_in_one_operand_is_named():
    with pytest.raises(UserError, match="the loop s indexes only I"):
        einsum("O[m,k] += I[m,c,s] * W[k,c]", m=4, k=4, c=4, s=2)


@pytest.mark.parametrize(
    ("dtype", "epilogue", "message"),
    [("fp16", ["gleu"], "Did you mean gelu"), ("fp16", ["bias"] * 2, "bias twice"), ("int8", ["gelu"], "has integers")],
)
def test_a_bad_epilogue_is_refused(dtype, epilogue, message):
    with pytest.raises(UserError, match=message):
        einsum(LINEAR, dtype, epilogue, m=4, k=4, c=4)
