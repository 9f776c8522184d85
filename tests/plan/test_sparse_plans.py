"""The planner where tensors are sparse: against every plan, against its own bounds, and against the executor."""

from dataclasses import replace
from random import Random

from fusion_cases import chip
from plan.test_fused_runs import fused
from plan.test_planner import BruteForce, branch, chain, excesses, products
from sparse_cases import random_density, with_zeros

from tilewright.commands.check_group import check_group
from tilewright.search import Objective, complete, plan_network
from tilewright.sparsity import Density, Sparsity
from tilewright.workload.pruning import with_sparsity


def sparse(rng, network, hardware):
    """Words have one bit: the planner stages no tensor that is read once, which would only save rounding to words."""
    memories = (replace(x, ports=tuple(port._replace(word_bits=1) for port in x.ports)) for x in hardware.memories)
    hardware = replace(hardware, memories=tuple(memories))
    asked = Sparsity(W=random_density(rng), I=Density(rng.choice([0.1, 0.4])))
    return with_sparsity(network, asked), with_zeros(rng, hardware)


def test_no_sparse_plan_is_two_percent_better_and_no_bound_lies_above_its_group(monkeypatch):
    seen, kept = excesses(monkeypatch), 0
    for seed in range(5):
        rng, objective = Random(seed), (Objective.ENERGY, Objective.LATENCY)[seed % 4 == 3]
        network, hardware = sparse(rng, (chain, products, branch)[seed % 3](rng), chip(rng.choice([24, 32, 48])))
        plan = plan_network(network, hardware, objective=objective, threads=1)
        found = objective.rank(plan.energy_pj, plan.cycles)[0]
        assert found <= 1.02 * BruteForce(network, hardware, objective).least(), seed
        assert max((excess for excess, *_ in seen), default=0) < 1e-6, seed
        kept += bool(plan.groups)
    assert seen and kept >= 2


def test_sparse_groups_give_numpys_results_and_the_models_counts():
    spared = 0
    for seed in range(6):
        dense, fusion = fused(seed)
        network, hardware = sparse(Random(seed), dense.network, dense.hardware)
        plan = complete(network, hardware, [fusion.group], {}, objective=Objective.ENERGY)
        assert [text for check in check_group(plan, fusion.places) for text in check.differences] == [], seed
        spared += any(any(level.spared) for place in fusion.places for level in plan.layers[place].cost.levels)
    assert spared >= 3
