"""The register-level array and the stepped one, against each other and against NumPy."""

import random

import numpy as np
import pytest
from tpu.machines import PRODUCT, random_machine, small

from tilewright import UserError, simulate
from tilewright.tpu.cells import RegisterUnit
from tilewright.tpu.isa import Split
from tilewright.tpu.machine import Machine
from tilewright.tpu.matrix import SteppedUnit, Task
from tilewright.tpu.numbers import Type


def random_tasks(rng, machine):
    """Tasks that arrive early and late, some of which go on with the last one's tile."""
    values, now, last = np.random.default_rng(rng.getrandbits(32)), 0, None
    on_rows, on_columns, stream = machine.dataflow.loops
    for _ in range(5):
        sizes = {loop: rng.randint(1, 7) for loop in "MCK"}
        resume = last and last.sizes[on_rows] <= machine.rows and last.sizes[on_columns] <= machine.columns
        sizes = last.sizes | {stream: sizes[stream]} if resume else sizes
        inputs, weights = (
            values.integers(-255, 256, shape)
            if machine.number.integer
            else values.normal(size=shape).astype(machine.number.dtype)
            for shape in ((sizes["M"], sizes["C"]), (sizes["C"], sizes["K"]))
        )
        if resume and stream != "C":
            inputs, weights = (inputs, last.weights) if stream == "M" else (last.inputs, weights)
        split = last.split if resume else rng.choice(list(Split)) if stream != "C" else Split.COLUMNS
        sums = np.zeros((sizes["M"], sizes["K"]), np.int32 if machine.number.integer else np.float32)
        now += rng.choice([0, 0, 3, 60])
        ready = now + rng.randint(0, 4), now + rng.randint(0, 4)
        last = Task(inputs.astype(np.float32), weights.astype(np.float32), sums, *ready, bool(resume), split)
        yield last


@pytest.mark.parametrize("seed", range(60))
def test_both_speeds_give_the_same_values_and_cycles(seed):
    rng = random.Random(seed)
    machine = Machine.of(random_machine(rng, number=rng.choice(["int", "bfloat16", "float16"])))
    stepped, registers = SteppedUnit(machine), RegisterUnit(machine)
    for task in random_tasks(rng, machine):
        twin = task._replace(sums=task.sums.copy())
        assert stepped.run(task) == registers.run(twin)
        assert task.sums.tobytes() == twin.sums.tobytes()
        exact = task.inputs.astype(float) @ task.weights.astype(float)
        np.testing.assert_allclose(task.sums, exact, atol=0 if machine.number.integer else 1e-5)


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
