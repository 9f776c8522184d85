"""A small systolic array to step through. Its frames come from the register-level simulator."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tilewright.report.html.blocks import Section, Stepper
from tilewright.tpu.cells import CellState, RegisterUnit
from tilewright.tpu.machine import Dataflow, Machine
from tilewright.tpu.matrix import Operands, Shape, Spread, Task
from tilewright.tpu.results import Simulation

_SMALL_SIDE, _CORNER_SIDE = 4, 8
_STREAMED, _TILES = 6, 2
_MOST_FRAMES = 200
_LEGENDS = {
    Dataflow.WEIGHT: "Inputs move right, weights stay and sums move down. A busy cell has input × weight and a sum.",
    Dataflow.INPUT: "Weights move right, inputs stay and sums move down. A busy cell has weight × input and a sum.",
    Dataflow.OUTPUT: "Inputs move right, weights move down and sums stay. A busy cell has input × weight and a sum.",
}


def section(result: Simulation) -> Section:
    machine = result.machine
    states: Sequence[CellState] = result.cell_states[:_MOST_FRAMES]
    hint = "This run's first cycles of work, in the array's top left corner."
    if not states:
        states = small_run(machine)[1]
        hint = "The same dataflow on a small array, with two tiles of made-up numbers."
    stays = machine.dataflow is Dataflow.OUTPUT
    legend = _LEGENDS[machine.dataflow] + " In brackets: the next tile, shifting in." * (not stays)
    frames = [{"title": f"Cycle {state.cycle:,}", "cells": _cells(state, stays)} for state in states]
    return Section("The array, cycle by cycle", [Stepper(legend, frames)], hint)


def small_run(machine: Machine) -> tuple[Operands, Sequence[CellState]]:
    """A product of two tiles on one array of at most 4 × 4 cells, and the registers in each of its cycles."""
    rows, columns = (
        axis._replace(size=min(axis.size, _SMALL_SIDE)) for axis in (machine.row_axis, machine.column_axis)
    )
    small = replace(machine, row_axis=rows, column_axis=columns, array_axis=None)
    sizes = dict(zip(machine.dataflow.loops, (rows.size, _TILES * columns.size, _STREAMED), strict=True))
    random = np.random.default_rng(0)
    inputs, weights = (random.integers(1, 10, (1, sizes[a], sizes[b]), np.int8) for a, b in ("MC", "CK"))
    operands = Operands(inputs, weights, np.zeros((1, sizes["M"], sizes["K"]), np.int32))
    lanes = zip(sizes.items(), (rows.size, columns.size, 1), strict=True)
    shape = Shape(machine.dataflow, {loop: [Spread(size, side)] for (loop, size), side in lanes})
    unit = RegisterUnit(small)
    unit.run(Task(shape, 0, 0, operands=operands))
    return operands, unit.states


def _cells(state: CellState, sums_stay: bool) -> list[list[tuple[str, bool]]]:
    def cell(place: tuple[int, int]) -> tuple[str, bool]:
        stream, held, shadow, total = (f"{x[place]:.6g}" for x in (state.stream, state.held, state.shadow, state.sums))
        if state.busy[place]:
            return f"{stream} × {held}{f' ({shadow})' * (not sums_stay)}\nΣ {total}", True
        return f"\nΣ {total}" if sums_stay else f"{held} ({shadow})", False

    rows, columns = (range(min(side, _CORNER_SIDE)) for side in state.busy.shape)
    return [[cell((row, column)) for column in columns] for row in rows]
