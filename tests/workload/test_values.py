"""Layers in NumPy, against loops in plain Python."""

import itertools
import math
import random
from dataclasses import replace

import numpy as np
import pytest
from generators import random_layer

from tilewright.workload import POSITIONS, Digit, Expr, Network, Statement, View, body, parse_einsum, values


def point_by_point(layer, inputs):
    results = np.full(layer.output.extents, -math.inf if layer.reduce == "max" else 0.0)
    for point in itertools.product(*map(range, layer.sizes.values())):
        at = dict(zip(layer.sizes, point, strict=True))
        places = {
            name: tuple(x.offset + sum(at[loop] * stride for loop, stride in x.terms) for x in operand.indices)
            for name, operand in layer.operands.items()
        }
        if all(0 <= x < n for name in places for x, n in zip(places[name], layer.operands[name].extents, strict=True)):
            terms = [inputs[name][places[name]] for name in inputs]
            term = sum(terms) if layer.body.function == "add" else math.prod(terms)
            results[places["O"]] = (max if layer.reduce == "max" else sum)([results[places["O"]], term])
    return results


def test_random_layers_equal_their_loops():
    rng, numbers, covered = random.Random(0), np.random.default_rng(0), set()
    for _ in range(150):
        layer = random_layer(rng)
        if layer.iterations < 3000:
            inputs = {x.name: numbers.normal(size=x.extents) for x in layer.inputs}
            np.testing.assert_allclose(values.reduced(layer, inputs, None), point_by_point(layer, inputs), atol=1e-9)
            covered |= {layer.body.function, layer.reduce, layer.windowed if layer.windows(layer.windowed) else ""}
    assert covered >= {"mac", "add", "copy", "max", "I", "O", ""}


def test_a_masked_softmax_with_an_epilogue():
    distance = View(POSITIONS, ((Digit(4, 1),), (Digit(6, -1),)), 2)
    gains = View("gains", ((Digit(4, 0),), (Digit(6, 1),)))
    logits = Expr("band", ("I", distance, 0.0, 2.0))
    layer = replace(
        parse_einsum("O[g,c] = I[g,c]", {"g": 4, "c": 6}),
        body=body.softmax(logits),
        row="C",
        epilogue=(Statement("scaled", "Mul", Expr("mul", ("O", gains))),),
    )
    assert (layer.mask, layer.logits, layer.parameters) == ((distance, 0, 2), logits, (gains,))
    assert layer.with_parameters(lambda view: view._replace(offset=7)).mask.distance.offset == 7
    flat = {"I": np.arange(24.0) / 7, "gains": np.arange(6.0)}
    powers = np.exp(flat["I"].reshape(4, 6)) * (np.tri(4, 6, 2) - np.tri(4, 6, -1))
    [got] = values.compute(layer, lambda view: values.read(view, flat[view.tensor]))
    np.testing.assert_allclose(got, powers / powers.sum(1, keepdims=True) * flat["gains"])


def test_every_function_has_values():
    assert values.FUNCTIONS.keys() == body.FUNCTIONS.keys() - set(body.COLLECTIVES)
    x = np.linspace(-5, 5, 101)
    np.testing.assert_allclose(values.FUNCTIONS["erf"](x), list(map(math.erf, x)), atol=2e-7)


def test_a_network_of_one_layer():
    layer = parse_einsum("O[m,k] += I[m,c] * W[c,k]", {"m": 2, "k": 3, "c": 4})
    feed = {"I": np.arange(8.0).reshape(2, 4), "W": np.arange(12.0).reshape(4, 3)}
    np.testing.assert_array_equal(values.run(Network.of(layer), feed)["O"], feed["I"] @ feed["W"])


def test_a_view_outside_its_tensor_is_not_read():
    with pytest.raises(IndexError, match="outside"):
        values.read(View.whole("x", (2, 3))._replace(offset=1), np.zeros(6))
