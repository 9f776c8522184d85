"""Any body, row and epilogue on given values, against NumPy written out by hand."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest
from generators import random_hardware, random_mapping, roomy

from tilewright.commands.check import check
from tilewright.execute import Executor, execute, run
from tilewright.formats.hardware import load_hardware
from tilewright.mapping import placed
from tilewright.search import Request, solve_leaves
from tilewright.workload import Digit, Expr, Index, Layer, Operand, Statement, View, parse_einsum, values
from tilewright.workload.body import POSITIONS, softmax

RNG = np.random.default_rng(0)
X, Y, SCALE = RNG.normal(size=(6, 10)), RNG.normal(size=(6, 10)), RNG.uniform(1, 2, 10)
TENSORS = {"x": X.ravel(), "y": Y.ravel(), "xt": X.T.ravel(), "scale": SCALE}
ALONG_ROWS = View("scale", ((Digit(6, 0),), (Digit(10, 1),)))


def read(view):
    return values.read(view, TENSORS[view.tensor])


def operand(name, tensor):
    return Operand(name, (Index.plain("M", 6), Index.plain("N", 10)), tensor)


def layer_of(body, *inputs, output=None, **more):
    return Layer("layer", (("M", 6), ("N", 10)), inputs, output or operand("O", "out"), body=body, **more)


def by_rows(logits):
    return np.exp(logits) / np.exp(logits).sum(1, keepdims=True)


CAUSAL = Expr("band", ("I", View(POSITIONS, ((Digit(6, 1),), (Digit(10, -1),))), 0.0, np.inf))
DIFFERENCE = Expr("sub", ("W", "I"))
PADDED = Operand("I", (Index.plain("M", 6), Index((("N", 1), ("F", 1)), 10, -1)), "x")
CASES = {
    "softmax": (layer_of(softmax("I"), operand("I", "x"), row="N"), by_rows(X)),
    "masked softmax": (
        layer_of(softmax(CAUSAL), operand("I", "x"), row="N"),
        by_rows(np.where(np.tri(6, 10), X, -np.inf)),
    ),
    "transposed view": (
        layer_of(
            DIFFERENCE, operand("W", "y"), operand("I", "").through(View("xt", ((Digit(6, 1),), (Digit(10, 6),))))
        ),
        Y - X,
    ),
    "parameters and an epilogue": (
        layer_of(
            Expr("div", ("I", ALONG_ROWS)),
            operand("I", "x"),
            epilogue=(Statement("relu", "Relu", Expr("max", ("O", 0.0))),),
        ),
        np.maximum(X / SCALE, 0),
    ),
    "reduced pairs": (
        layer_of(
            Expr("mul", (DIFFERENCE, DIFFERENCE)),
            operand("W", "y"),
            operand("I", "x"),
            output=Operand("O", (Index.plain("M", 6),), "out"),
        ),
        ((Y - X) ** 2).sum(1),
    ),
    "padding": (
        Layer("layer", (("M", 6), ("N", 10), ("F", 3)), (PADDED,), operand("O", "out"), body=Expr("exp", ("I",))),
        sum(np.pad(np.exp(X), ((0, 0), (1, 1)))[:, f : f + 10] for f in range(3)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_body_is_right_under_any_mapping(name):
    layer, expected = CASES[name]
    for seed in range(12):
        rng = Random(seed)
        hardware = roomy(random_hardware(rng))
        mapping = random_mapping(rng, *placed(layer, hardware))
        execution = execute(layer, hardware, mapping, read=read)
        assert execution.correct
        np.testing.assert_allclose(execution.outputs, expected, rtol=1e-9, atol=1e-12)
        assert check(layer, hardware, mapping, seed=seed).differences == (), seed


def best(layer, hardware):
    return solve_leaves([Request(layer, hardware)])[0].leaf.mapping


def test_a_row_that_finds_no_room_is_read_in_three_passes_on_the_vector_unit():
    (layer, expected), tpu = CASES["softmax"], load_hardware("tpu-v2")
    memories = (replace(x, size_bits=240) if x.name == "unified_buffer" else x for x in tpu.memories)
    tpu = replace(tpu, memories=tuple(memories))
    mapping = best(layer, tpu)
    execution = execute(layer, tpu, mapping, read=read)
    assert mapping.unit == "vector"
    assert [x.accesses[0] for x in execution.levels if x[:2] == ("I", "hbm")] == [3 * X.size]
    np.testing.assert_allclose(execution.outputs, expected, rtol=1e-9)


def test_a_tile_that_does_not_arrive_spoils_a_softmax(monkeypatch):
    def faulty(nest, assemble=run.assemble):
        assembly = assemble(nest)
        assembly.machine.counters["stride"][assembly.links["I"]] = 0
        return assembly

    layer, cpu = CASES["softmax"][0], load_hardware("cpu")
    mapping = best(layer, cpu)
    assert execute(layer, cpu, mapping).correct
    monkeypatch.setattr(run, "assemble", faulty)
    assert not execute(layer, cpu, mapping).correct


def test_packed_groups_give_the_depthwise_results():
    layer, tpu = parse_einsum("O[g,p] += W[g,r] * I[g,p+r]", {"g": 6, "p": 8, "r": 3}), load_hardware("tpu-v1")
    weights, mapping = Y[:, :3], best(layer, tpu)
    execution = execute(layer, tpu, mapping, read=lambda view: weights if view.shape == (6, 3) else X)
    assert mapping.packed == 6
    np.testing.assert_allclose(execution.outputs, sum(weights[:, r, None] * X[:, r : r + 8] for r in range(3)))


def test_one_machine_serves_layers_that_differ_only_in_their_tensors(monkeypatch):
    cpu, executor = load_hardware("cpu"), Executor()
    first, second = (layer_of(softmax("I"), operand("I", tensor), row="N") for tensor in "xy")
    mapping = best(first, cpu)
    before = executor.run(first, cpu, mapping, read=read)
    monkeypatch.delattr(run, "assemble")
    after = executor.run(second, cpu, mapping, read=read)
    assert after == before
    np.testing.assert_allclose(after.outputs, by_rows(Y), rtol=1e-9)


def test_a_slow_epilogue_takes_its_time_in_the_model_and_the_executor():
    """Each of 2,048 lanes takes 8 cycles for an exponential, and there are four in a row."""
    plain, tpu = parse_einsum("O[m,k] += I[m,c] * W[c,k]", {"m": 1024, "k": 256, "c": 8}), load_hardware("tpu-v2")
    value = "O"
    for _ in range(4):
        value = Expr("exp", (Expr("neg", (value,)),))
    layer = replace(plain, epilogue=(Statement("slow", "Exp", value),))
    result = check(layer, tpu, best(layer, tpu))
    assert result.agrees
    assert result.execution.cycles > 1024 * 256 * 4 * 8 / 2048 > 2 * check(plain, tpu, best(plain, tpu)).cost.cycles
    assert abs(result.cycle_error) < 0.05
    assert result.cost.bottleneck == "vector unit"
