"""Fused groups run tile by tile on real values: the results are NumPy's, and every count is the model's."""

import json
from collections import Counter
from dataclasses import replace
from itertools import islice

import pytest
from fusion_cases import cases, chip, random_group, two_convolutions
from onnx_graphs import model, node

import tilewright
from tilewright.commands.check_group import check_group
from tilewright.errors import UserError
from tilewright.formats.workloads import load_network
from tilewright.plan import Group, Kept
from tilewright.plan.actions import Slide, Transfer, stage_actions
from tilewright.plan.fusion import Fuser
from tilewright.plan.pieces import Carry
from tilewright.plan.tree import SharedLoop, Split
from tilewright.plan.uses import Uses
from tilewright.search import Objective, complete

SEEDS = range(48)


def features(fusion):
    for part in fusion.nested():
        loop = part.group.loop
        yield from ["nested"] * (len(part.tilings) > 1) + ["double buffers"] * loop.overlapped
        for buffer in part.buffers:
            overlaps = (
                buffer.stripes[-1] and buffer.stripes[-1].length > buffer.stripes[-1].pitch and not loop.overlapped
            )
            yield from ["line buffer"] * bool(overlaps and buffer.source == "made" and not loop.recomputed)
            yield from ["fetched"] * (buffer.source == "fetched")
        yield from ["exported"] * bool(part.exported)
    for member in fusion.flat():
        work = member.work
        yield from ["recomputed"] * any(tile.before or tile.after for tile in work.tiles)
        yield from ["sums"] * (work.carry is Carry.SUMS) + ["running softmax"] * (work.carry is Carry.STATISTICS)
        yield from ["skipped tiles"] * bool(work.band and work.live_share < 1) + ["early product"] * member.runs_early


def fused(seed):
    """A plan with one random group, the rarest of several draws."""
    rng, network = cases(seed)
    hardware = chip(vector=rng.random() < 0.5, bypass=rng.random() < 0.3)
    fuser = Fuser(Uses(network, hardware))
    groups = filter(None, (random_group(fuser, rng) for _ in range(10_000)))
    fusions = [fuser.fusion(group, {}, Counter()) for group in islice(groups, 1 + seed % 3 * 12)]
    fusion = max(fusions, key=lambda x: len(set(features(x))))
    return complete(network, hardware, [fusion.group], {}, objective=Objective.ENERGY), fusion


def test_random_groups_give_numpys_results_and_the_models_counts():
    covered = Counter()
    for seed in SEEDS:
        plan, fusion = fused(seed)
        checks = check_group(plan, fusion.places)
        assert [text for check in checks for text in check.differences] == [], f"seed {seed}"
        assert plan.macs == sum(layer.macs for layer in plan.network.layers)
        covered.update(set(features(fusion)))
    assert len(covered) == 10 and min(covered.values()) >= 2, covered


def test_heads_shared_twice_give_numpys_results_and_the_models_counts(tmp_path):
    sizes = {"m": 4, "p": 4, "h": 4, "e": 2, "d": 3}
    einsums = {
        "keys": "K[p,h,e] += X[p,d] * U[h,e,d]",
        "scores": "S[m,p,h] += Q[m,h,e] * K[p,h,e]",
        "context": "C[m,h,e] += S[m,p,h] * V[p,h,e]",
    }
    layers = [{"name": x, "einsum": y, "loops": {z: sizes[z] for z in sizes if z in y}} for x, y in einsums.items()]
    (path := tmp_path / "heads.yaml").write_text(json.dumps({"layers": layers}))
    network, hardware = load_network(path, {}), chip()
    inner = Group((Group((1, 2), loop=SharedLoop(Split("M", 4), 2)),), loop=SharedLoop(Split("H", 2), 1))
    group = Group((0, inner), (Kept("X", "buffer"),), SharedLoop(Split("H", 2, 2), 1))
    checks = check_group(complete(network, hardware, [group], {}), range(3))
    assert len(checks) == 3 and [text for check in checks for text in check.differences] == []


def pinned(nodes, constants, first, last):
    """The checks of a group of an ONNX model, in tiles of two rows."""
    sample = model(nodes, {"x": (1, 2, 8, 4)}, constants)
    pins = {"fuse": [{"layers": [first, last], "loop": "OY", "tile": 2}]}
    result = tilewright.map(sample, chip(), objective="energy", constraints=pins)
    return tilewright.evaluate(sample, chip(), result, execute=True, layer=first).checks


def test_a_group_may_read_a_skip_connection_from_the_concatenation_that_it_writes():
    nodes = [
        node("Conv", "x w", "skip"),
        node("MaxPool", "skip", "down", kernel_shape=[2, 2], strides=[2, 2]),
        node("ConvTranspose", "down t", "up", strides=[2, 2]),
        node("Concat", "skip up", "both", axis=1),
        node("Conv", "both v", "y"),
    ]
    checks = pinned(nodes, {"w": (2, 2, 1, 1), "t": (2, 2, 2, 2), "v": (2, 4, 1, 1)}, "down", "up")
    assert [check.agrees for check in checks] == [True, True]


def test_a_root_within_a_group_is_checked_on_numbers():
    def checks(*ops):
        steps = [node(op, f"a{n}", f"a{n + 1}") for n, op in enumerate(ops)]
        nodes = [node("Conv", "x w", "a0"), *steps, node("Conv", f"a{len(ops)} v", "y")]
        return pinned(nodes, {"w": (2, 2, 3, 3), "v": (2, 2, 3, 1)}, "a0", "y")

    assert [check.agrees for check in checks("Sqrt")] == [True, True]
    with pytest.raises(UserError, match="gives only NaN on random values"):
        checks("Exp", "Neg", "Sqrt")


@pytest.mark.parametrize("dropped", [Slide, Transfer])
def test_a_plan_that_loses_a_step_is_caught(monkeypatch, dropped):
    network = two_convolutions()
    group = Group((0, 1), (Kept("A", "buffer"),), SharedLoop(Split("P", 8), 2))
    plan = complete(network, chip(), [group], {})
    assert all(check.agrees for check in check_group(plan, range(2)))

    def lossy(*arguments):
        every = list(stage_actions(*arguments))
        every.remove([action for action in every if isinstance(action, dropped)][2])
        return every

    monkeypatch.setattr("tilewright.commands.check_group.stage_actions", lossy)
    assert not check_group(plan, range(2))[-1].execution.correct


def test_a_count_that_the_run_does_not_make_is_caught():
    group = Group((0, 1), loop=SharedLoop(Split("P", 8), 2))
    plans = [
        complete(two_convolutions(), chip(), [x], {}) for x in (group, group._replace(kept=(Kept("U", "buffer"),)))
    ]
    checks = check_group(
        replace(plans[0], layers=(plans[1].layers[0]._replace(mapping=plans[0].layers[0].mapping), plans[0].layers[1])),
        range(2),
    )
    assert any(text.startswith("W in dram, read down") for text in checks[0].differences)
