"""The planner against trying every plan, and against the schedules that it must never lose to."""

import itertools
import random
from collections import Counter

import pytest
from fusion_cases import cases, chip, flat_groups, two_convolutions

from tilewright.errors import UserError
from tilewright.formats.builtin.sketch import Sketch
from tilewright.hardware import Schedule
from tilewright.plan.fusion import Fuser
from tilewright.plan.pricing import Pricer
from tilewright.plan.stages import stage_of
from tilewright.plan.uses import Uses
from tilewright.search import Objective, Request, complete, plan_network, solve_leaves
from tilewright.search.planner.edges import Fused
from tilewright.search.planner.weighting import lowest_corner


def chain(rng):
    return two_convolutions(rng.choice([6, 8]), rng.choice([2, 3]))


def products(rng):
    net = Sketch()
    wide = net.dense("up", net.input("x", (rng.choice([4, 6]), 3)), rng.choice([6, 8]), bias=False)
    return net.network("products", net.inputs, [net.dense("down", wide, 2, bias=False)])


def branch(rng):
    net = Sketch()
    x = net.input("x", (4, rng.choice([2, 3])))
    both = [net.dense(name, x, 4, bias=False) for name in ("left", "right")]
    return net.network("branch", net.inputs, [net.combine("sum", *both)])


class BruteForce:
    """Every cut, every choice of whole tensors, and every group under one loop, each with its best mappings."""

    def __init__(self, network, hardware, objective):
        self.uses, self.objective = Uses(network, hardware), objective
        self.fuser, self.pricer, self.solved = Fuser(self.uses), Pricer(self.uses), {}

    def least(self):
        layers = self.uses.layers
        inner = [layer.output.tensor for layer in layers[:-1]]
        totals = []
        for choice in itertools.product(("off", "whole", "tiled"), repeat=len(inner)):
            cuts = [0, *(place + 1 for place, how in enumerate(choice) if how != "tiled"), len(layers)]
            whole = [tensor for tensor, how in zip(inner, choice, strict=True) if how == "whole"]
            totals.append(sum(self.stage(range(*pair), whole) for pair in itertools.pairwise(cuts)))
        return min(totals)

    def stage(self, places, whole):
        alive = (x for x in whole if self.uses.writers[x][0] < places.stop and self.uses.last(x) >= places.start)
        resident = dict.fromkeys(alive, "buffer")
        members = [places.start] if len(places) == 1 else flat_groups(self.fuser, places)
        return min((self.cost(stage_of(self.fuser, member, resident)) for member in members), default=float("inf"))

    def cost(self, stage):
        jobs = [self.pricer.jobs.of(member) for member in stage.flat()]
        if any(x.held["buffer"] > self.uses.hardware.memory("buffer").size_bits for x in stage.flat()):
            return float("inf")
        try:
            full = [{job.part: job for job in reversed(own)} for own in jobs]
            leaves = self.pricer.leaves(
                stage, [{part: self.best(job) for part, job in own.items()} for own in full], jobs
            )
        except UserError:
            return float("inf")
        return self.objective.rank(sum(x.cost.energy_pj for x in leaves), sum(x.cost.cycles for x in leaves))[0]

    def best(self, job):
        if (key := (job.form, job.residence)) not in self.solved:
            request = Request(job.layer, self.uses.hardware, self.objective, residence=job.residence)
            (self.solved[key],) = solve_leaves([request], threads=1)
        if isinstance(self.solved[key], UserError):
            raise self.solved[key]
        return self.solved[key].leaf.mapping


def compared(seed):
    rng = random.Random(seed)
    network, objective = (chain, products, branch)[seed % 3](rng), (Objective.ENERGY, Objective.LATENCY)[seed % 4 == 3]
    hardware = chip(rng.choice([24, 32, 48, 64]), bypass=seed % 5 == 4)
    plan = plan_network(network, hardware, objective=objective, threads=1)
    return plan, objective.rank(plan.energy_pj, plan.cycles)[0], BruteForce(network, hardware, objective).least()


def test_no_plan_under_one_loop_is_two_percent_better():
    kinds = Counter()
    for seed in range(12):
        plan, found, least = compared(seed)
        assert found <= 1.02 * least and plan.gap < 0.003, f"seed {seed}"
        kinds[plan.network.name, any(group.loop for outer in plan.groups for group in outer.nested())] += 1
    assert len({name for name, fused in kinds if fused}) == 3 and any(not fused for _, fused in kinds), kinds


def test_each_schedule_is_no_worse_than_the_last_and_its_tree_gives_its_cost_again():
    gains = Counter()
    for seed in range(6):
        (rng, network), objective = cases(seed), list(Objective)[seed % 3]
        hardware = chip(rng.choice([160, 400]), vector=seed % 2 == 1)
        plans = [plan_network(network, hardware, schedule=x, objective=objective, threads=1) for x in Schedule]
        apart, resident, fused = (objective.rank(x.energy_pj, x.cycles)[0] for x in plans)
        assert fused <= resident <= apart
        gains.update(resident=resident < apart, fused=fused < resident)
        for plan in plans:
            mappings = {x.layer.name: {"": x.mapping, **dict(x.parts)} for x in plan.layers}
            again = complete(network, hardware, plan.groups, mappings, overlaps=plan.overlaps)
            assert [x.cost for x in again.layers] == [x.cost for x in plan.layers] and again.groups == plan.groups
    assert gains["resident"] >= 3 and gains["fused"] >= 3


def excesses(monkeypatch):
    """How far each bound that the search used lay above what its candidate was then found to cost."""
    seen, mapped = [], Fused._map

    def watched(edge, attempt, weighting):
        asks = mapped(edge, attempt, weighting)
        if value := attempt.mapped.get(weighting.share):
            bound = max(edge._floor(weighting), attempt.relaxation.bound(weighting))
            seen.append(
                (bound / value - 1, attempt.candidate, weighting.share, edge.relaxation.bound(weighting) / value)
            )
        return asks

    monkeypatch.setattr(Fused, "_map", watched)
    return seen


def test_no_group_costs_less_than_its_bounds(monkeypatch):
    seen = excesses(monkeypatch)
    for seed in (8, 11, 12, 13, 14, 18, 19):
        rng, network = cases(seed)
        hardware = chip(rng.choice([100, 200]), vector=seed % 8 > 3)
        plan_network(network, hardware, objective=list(Objective)[seed % 3], threads=1)
    assert len(seen) > 100 and any(candidate.running for _, candidate, *_ in seen)
    assert max(excess for excess, *_ in seen) < 1e-6


def test_two_convolutions_in_500_bytes_move_only_their_weights_input_and_result():
    plan = plan_network(two_convolutions(64, 8), chip(500), objective=Objective.ENERGY)
    assert plan.offchip_bits == 8 * (68 * 8 + 2 * 192 + 64 * 8)


def test_repeated_blocks_are_searched_once():
    def work(blocks):
        net = Sketch()
        x = net.input("x", (16, 4))
        for block in range(blocks):
            x = net.dense(f"down{block}", net.dense(f"up{block}", x, 64, "Relu"), 4)
        plan = plan_network(net.network("blocks", net.inputs, [x]), chip(800), objective=Objective.ENERGY, threads=1)
        assert sum(1 for group in plan.groups for _ in group.fused()) == blocks
        return plan.search_work

    assert work(40) < 1.5 * work(4)


@pytest.mark.parametrize("seed", range(20))
def test_the_lowest_corner_bounds_every_point_that_meets_the_bounds(seed):
    rng = random.Random(seed)
    points = [(rng.uniform(1, 9), rng.uniform(1, 9)) for _ in range(8)]

    def corner(shares):
        return lowest_corner({x: min((1 - x) * energy + x * time for energy, time in points) for x in shares})

    least = min(energy * time for energy, time in points)
    assert 0 < corner([0.0, 0.4, 1.0]).product <= least * (1 + 1e-9)
    assert corner([x / 60 for x in range(61)]).product == pytest.approx(least, rel=1e-3)
