"""The register-level array and the stepped one, against each other and against NumPy."""

import random

import numpy as np
import pytest
from tpu.machines import PRODUCT, random_machine, small

from tilewright import UserError, simulate
from tilewright.tpu.cells import RegisterUnit
from tilewright.tpu.machine import Machine
from tilewright.tpu.matrix import Operands, Shape, Spread, SteppedUnit, Task
from tilewright.tpu.numbers import Type


def random_tasks(rng, machine):
    """Tasks that arrive early and late, some of which go on with the last one's tile."""
    values, now, last = np.random.default_rng(rng.getrandbits(32)), 0, None
    on_rows, on_columns, stream = machine.dataflow.loops
    spreads = {}
    for _ in range(5):
        resume = last is not None and len(last.shape.widths) == 1
        lanes = {on_rows: machine.rows, on_columns: machine.columns, stream: 1, "G": 1}
        shared = rng.choice("GMCK") if not resume else None
        for kind in [stream] if resume else lanes:
            size = rng.randint(1, 2 if kind == "G" else 7)
            arrays = spreads[kind][0].arrays if resume else machine.arrays if kind == shared else 1
            spreads[kind] = [Spread(size, lanes[kind], arrays)]
        g, m, c, k = (spreads[kind][0].iterations for kind in "GMCK")
        inputs, weights = (
            values.integers(-255, 256, shape)
            if machine.number.integer
            else values.normal(size=shape).astype(machine.number.dtype)
            for shape in ((g, m, c), (g, c, k))
        )
        if resume and stream != "C":
            inputs, weights = (inputs, last.operands.weights) if stream == "M" else (last.operands.inputs, weights)
        sums = np.zeros((g, m, k), np.int32 if machine.number.integer else np.float32)
        now += rng.choice([0, 0, 3, 60])
        ready = now + rng.randint(0, 4), now + rng.randint(0, 4)
        operands = Operands(inputs.astype(np.float32), weights.astype(np.float32), sums)
        last = Task(Shape(machine.dataflow, spreads), *ready, resume, operands)
        yield last


@pytest.mark.parametrize("seed", range(60))
def test_both_speeds_give_the_same_values_and_cycles(seed):
    rng = random.Random(seed)
    machine = Machine.of(random_machine(rng, number=rng.choice(["int", "bfloat16", "float16"])))
    stepped, registers = SteppedUnit(machine), RegisterUnit(machine)
    for task in random_tasks(rng, machine):
        inputs, weights, sums = task.operands
        twin = task._replace(operands=Operands(inputs, weights, sums.copy()))
        assert stepped.run(task) == registers.run(twin)
        assert sums.tobytes() == twin.operands.sums.tobytes()
        exact = inputs.astype(float) @ weights.astype(float)
        np.testing.assert_allclose(sums, exact, atol=0 if machine.number.integer else 1e-5)


@pytest.mark.parametrize("seed", range(16))
def test_whole_programs_agree_at_both_speeds(seed):
    rng = random.Random(seed)
    hardware = random_machine(rng, number=rng.choice(["int", "bfloat16"]))
    size = {"m": rng.randint(1, 20), "c": rng.randint(1, 9), "k": rng.randint(1, 9)}
    fast, slow = (simulate(PRODUCT, hardware, size=size, registers=registers) for registers in (False, True))
    assert fast.timeline == slow.timeline and fast.shares == slow.shares
    assert fast.output.tobytes() == slow.output.tobytes()
    assert slow.cell_states and not fast.cell_states


def test_the_wavefront_can_be_watched():
    given = {"I": np.array([[1, 2], [3, 4]], np.int8), "W": np.array([[5, 6], [7, 8]], np.int8)}
    result = simulate(PRODUCT, small(2, 2), size="m=2,c=2,k=2", input=given, registers=True)
    working = [state for state in result.cell_states if state.busy.any()]
    fronts = [[[1, 0], [0, 0]], [[1, 1], [1, 0]], [[0, 1], [1, 1]], [[0, 0], [0, 1]]]
    assert [state.busy.astype(int).tolist() for state in working] == fronts
    assert working[-1].held.tolist() == [[5, 6], [7, 8]]
    assert [working[1].sums[1, 0], working[2].sums[1, 1], working[3].sums[1, 1]] == [19, 22, 50]
    assert result.output.tolist() == [[19, 22], [43, 50]]


def test_sums_past_float32_stay_exact():
    given = {"I": np.full((2, 1001), 255, np.uint8), "W": np.full((1001, 3), 255, np.uint8)}
    result = simulate(PRODUCT, "tpu-v1", size="m=2,c=1001,k=3", input=given)
    assert result.output.dtype == Type.INT32.dtype and (result.output == 1001 * 255 * 255).all()


def test_a_long_run_at_register_level_is_refused_at_once():
    with pytest.raises(UserError, match="cell-cycles, and the limit is"):
        simulate(PRODUCT, "tpu-v1", size="m=4096,c=2048,k=1024", registers=True)
