"""The first screen of a result: the answer, repeated blocks once, and shares by kind."""

import random
import re
from collections import Counter
from types import SimpleNamespace

import pytest
from fusion_cases import chip

import tilewright
from tilewright.formats.builtin.sketch import Sketch
from tilewright.formats.workloads import load_network
from tilewright.report.blocks import rows_of
from tilewright.report.kinds import kinds_of
from tilewright.report.plans import report

NETWORKS = ["alexnet", "resnet50", "mobilenetv2", "darknet19", "bert-base", "vit-b16", "llama-8b-decode"]


def leaves_of(network, seed=0):
    rng = random.Random(seed)
    return [SimpleNamespace(layer=x, cost=SimpleNamespace(cycles=rng.randint(1, 999))) for x in network.layers]


@pytest.mark.parametrize("name", NETWORKS)
def test_the_rows_have_each_layer_once(name):
    leaves = leaves_of(load_network(name, {}))
    for most in (8, 20, 1000):
        rows = rows_of(leaves, most)
        assert sum(1 + len(row.members) for row in rows) <= most
        assert [place for row in rows for place in row.places] == list(range(len(leaves)))
        assert all(
            sorted(x for own in row.members for x in own.places) == list(row.places) for row in rows if row.members
        )


def test_repeated_blocks_are_found_with_their_counts():
    def blocks(name):
        return [(x.label, x.repeats) for x in rows_of(leaves_of(load_network(name, {})), 1000) if x.members]

    assert blocks("llama-8b-decode") == [("layer*.norm1 … layer*.add2", 32)]
    assert blocks("resnet50") == [
        (f"layer{n}.*.conv1 … layer{n}.*.add", count) for n, count in enumerate((2, 3, 5, 2), 1)
    ]


def test_blocks_stay_among_very_many_different_layers():
    sizes = [*range(10, 110), *[1, 2, 3] * 30, *range(110, 210), *[4, 5] * 20]
    layers = [SimpleNamespace(name=f"n{at}", op="", loops=size, repeats=1) for at, size in enumerate(sizes)]
    rows = rows_of([SimpleNamespace(layer=x, cost=SimpleNamespace(cycles=99 if x.loops < 9 else 1)) for x in layers], 9)
    assert [(len(x.places), x.repeats) for x in rows] == [(100, 1), (90, 30), (100, 1), (40, 20)]
    assert [place for row in rows for place in row.places] == list(range(len(sizes)))


def test_a_transformers_products_are_attention_or_feed_forward():
    network = load_network("llama-8b-decode", {})
    kinds = Counter(kind for layer, kind in zip(network.layers, kinds_of(network), strict=True) if layer.is_product)
    assert kinds == {"attention": 6 * 32, "feed-forward": 3 * 32, "products": 1}


def test_the_answer_comes_first_and_all_has_every_row():
    net = Sketch()
    x = net.input("x", (4, 3))
    for number in range(60):
        x = net.dense(f"dense{number}", x, 2 + number * number % 13)
    network = net.network("deep", net.inputs, [x])
    brief, full = ("\n\n".join(report(tilewright.map(network, chip(), all=every))) for every in (False, True))
    assert len(brief.splitlines()) <= 48 and brief.splitlines()[2].startswith("In all: ")
    assert len(re.findall(r"^ *\d+  dense\d+ ", full, re.MULTILINE)) == 2 * 60
