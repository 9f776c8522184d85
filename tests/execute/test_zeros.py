"""The model's expected counts against the executor's, which runs real zeros."""

from collections import Counter
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from generators import random_case, random_hardware, random_mapping, roomy
from sparse_cases import with_densities, with_zeros

from tilewright.commands.check import check, compare
from tilewright.cost import evaluate
from tilewright.execute import execute
from tilewright.execute.values import random_inputs
from tilewright.sparsity import Density, Sparsity, pattern
from tilewright.workload import parse_einsum


def product(m, k, c, **densities):
    return replace(parse_einsum("O[m,k] += I[m,c] * W[c,k]", {"m": m, "k": k, "c": c}), sparsity=Sparsity(**densities))


def large_case(seed, layer):
    rng = Random(seed)
    hardware = with_zeros(rng, roomy(random_hardware(rng)))
    return layer, hardware, random_mapping(rng, layer, hardware)


def test_counts_agree_on_random_sparse_mappings():
    seen = Counter()
    for seed in range(150):
        (layer, hardware, mapping), rng = random_case(seed, 1000), Random(seed)
        result = check(with_densities(rng, layer), with_zeros(rng, hardware), mapping, seed=seed)
        assert result.differences == (), seed
        seen.update({count.what for count in result.counts})
    assert min(seen[what] for what in ("done", "read down, zeros too", "read up, zeros too")) >= 10, seen


def test_counts_are_exact_for_a_pattern():
    """But for the reads of sums, which depend on whether each one's first term is zero."""
    exact = 0
    for seed in range(60):
        (layer, hardware, mapping), rng = random_case(seed, 1000), Random(seed)
        if layer.is_product and layer.sizes["C"] > 1:
            layer = replace(layer, sparsity=Sparsity(**{rng.choice("WI"): rng.choice([pattern(1, 2), pattern(2, 4)])}))
            counts = check(layer, with_zeros(rng, hardware), mapping, seed=seed).counts
            assert all(
                x.model == x.executed for x in counts if x.what != "bits held" and x[::2][:2] != ("O", "read down")
            )
            exact += any("zeros too" in count.what for count in counts)
    assert exact >= 10


def test_the_tolerance_shrinks_to_a_few_percent_and_catches_a_wrong_density():
    caught = 0
    for seed in range(6):
        layer, hardware, mapping = large_case(seed, product(2, 160, 160, W=Density(0.3)))
        cost, execution = evaluate(layer, hardware, mapping), execute(layer, hardware, mapping, seed=seed)
        result = compare(layer, cost, execution)
        assert result.agrees and all(x.tolerance < 0.15 * x.model for x in result.counts if x.operand != "O")
        wrong = replace(layer, sparsity=Sparsity(W=Density(0.36)))
        caught += not compare(layer, evaluate(wrong, hardware, mapping), execution).agrees
    assert caught >= 4


@pytest.mark.parametrize(("length", "kept"), [(12, 6), (13, 7), (15, 8)])
def test_values_follow_their_pattern_and_a_short_group_keeps_its_share(length, kept):
    weights = random_inputs(product(1, 50, length, W=pattern(2, 4)), 0)["W"] != 0
    assert (weights.sum(axis=0) == kept).all() and (weights[:12].reshape(3, 4, 50).sum(axis=1) == 2).all()
    assert len(np.unique(weights[:4], axis=1).T) == 6
