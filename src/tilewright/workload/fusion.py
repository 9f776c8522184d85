"""Fusing element-wise operators into the layer whose results they transform."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tilewright.workload.body import Statement
from tilewright.workload.layer import Layer


class Step(NamedTuple):
    """A layer, and what it adds to the producer of its inputs if it can run there instead."""

    layer: Layer
    as_fused: Statement | None = None


def fuse(steps: Sequence[Step], needed: set[str]) -> Iterator[Layer]:
    """The layers that are left when each has taken in the element-wise steps that follow it.

    A layer writes one tensor, so it takes the longest run of steps after which only the last result has readers
    left. That covers a chain such as bias and ReLU, and a fork that closes again, as in `x * sigmoid(x)`.
    The tensors in `needed` have a reader that is no step.
    """
    readers: dict[str, list[int]] = {}
    for number, step in enumerate(steps):
        for operand in step.layer.inputs:
            readers.setdefault(operand.tensor, []).append(number)
    absorbed: set[int] = set()
    for number, (layer, _) in enumerate(steps):
        if number in absorbed:
            continue
        run = _closed_run(layer.output.tensor, steps, readers, needed)
        if run:
            absorbed.update(run)
            fused = tuple(fused for later in run if (fused := steps[later].as_fused))
            output = layer.output._replace(tensor=steps[run[-1]].layer.output.tensor)
            layer = replace(layer, output=output, epilogue=layer.epilogue + fused)
        yield layer


def _closed_run(start: str, steps: Sequence[Step], readers: dict[str, list[int]], needed: set[str]) -> list[int]:
    run: list[int] = []
    closed = 0
    made = {start}
    waiting = set(readers.get(start, ()))  # the steps that still have to read what the run has made
    newest = start
    while waiting and newest not in needed:
        number = min(waiting)
        layer, as_fused = steps[number]
        if as_fused is None or any(operand.tensor not in made for operand in layer.inputs):
            break
        waiting.remove(number)
        run.append(number)
        if not waiting:
            closed = len(run)
        newest = layer.output.tensor
        made.add(newest)
        waiting.update(readers.get(newest, ()))
    return run[:closed]
