"""Layers and einsums, against enumeration."""

import itertools
import random

import pytest

from tilewright.errors import UserError
from tilewright.workload import Index, LoopKind, Relevance, parse_einsum


def test_touched_elements_equal_an_enumeration():
    rng = random.Random(0)
    for _ in range(2000):
        sizes = {"P": rng.randint(1, 7), "R": rng.randint(1, 7)}
        strides = rng.randint(1, 5), rng.randint(1, 5)
        index = Index(tuple(zip(sizes, strides, strict=True)), rng.randint(1, 30), rng.randint(-9, 4))
        points = itertools.product(*map(range, sizes.values()))
        reached = {strides[0] * p + strides[1] * r + index.offset for p, r in points}
        assert index.touched(sizes) == len(reached & set(range(index.extent))), (index, sizes)


def test_an_einsum_with_stride_and_padding():
    layer = parse_einsum("O[k][p] += W[c][k][r] * I[c][2*p + r - 1]", {"k": 4, "c": 3, "p": 5, "r": 3})
    assert (layer.macs, [layer.elements(name) for name in "WIO"]) == (180, [36, 3 * 9, 20])
    assert [layer.relevance("I", loop) for loop in "CKP"] == [
        Relevance.RELEVANT,
        Relevance.IRRELEVANT,
        Relevance.PARTLY,
    ]
    assert [layer.kind(loop) for loop in "CKP"] == [LoopKind.REDUCTION, LoopKind.FILTERS, LoopKind.POSITIONS]
    assert parse_einsum(str(layer), layer.sizes) == layer


@pytest.mark.parametrize(
    ("text", "sizes", "message"),
    [
        ("O[m] += I[m,c]", {"m": 2}, "no size for c.*--size c=64"),
        ("O[m] += I[m]", {"m": 2, "n": 3}, "no loop n"),
        ("O[m] += I[m,m]", {"m": 2}, "uses a loop twice"),
        ("O[m] += I[m/2]", {"m": 2}, "Cannot read the index"),
        ("O[m] += I[m-5]", {"m": 2}, "reaches only padding"),
        ("O[m] += I[m]", {"m": 2**32 + 1}, "Give a size from 1 to 4,294,967,296"),
        ("O[a,b] += I[a,b,c]", dict.fromkeys("abc", 2**30), "limit is 2.80"),
    ],
)
def test_mistakes_in_an_einsum(text, sizes, message):
    with pytest.raises(UserError, match=message):
        parse_einsum(text, sizes)
