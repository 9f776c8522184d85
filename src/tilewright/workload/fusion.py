"""Steps become layers: an element-wise one joins the layer whose results it transforms, if it can."""

import math
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace

from tilewright.workload.body import Argument, Statement, substituted
from tilewright.workload.layer import Layer
from tilewright.workload.network import Tensor
from tilewright.workload.steps import Form, MisfitError, Step, fitted, is_addressable, layer_of
from tilewright.workload.view import View


class Uses:
    """Which of the steps read and write each tensor. Those in `needed` also have a reader that is no step."""

    def __init__(self, steps: Sequence[Step | Layer], tensors: Mapping[str, Tensor], needed: Set[str]) -> None:
        self.steps, self.tensors, self.needed = steps, tensors, needed
        self.readers: dict[str, set[int]] = {}
        self.writers: dict[str, list[int]] = {}
        for place, step in enumerate(steps):
            for view in step.reads:
                self.readers.setdefault(view.tensor, set()).add(place)
            for view in step.writes:
                self.writers.setdefault(view.tensor, []).append(place)

    def writer(self, tensor: str) -> int | None:
        """The step that writes a tensor, if just one does."""
        return found[0] if len(found := self.writers.get(tensor, [])) == 1 else None

    def is_private(self, tensor: str, readers: Set[int]) -> bool:
        return tensor not in self.needed and self.readers.get(tensor, set()) <= readers

    def size(self, tensor: str) -> int:
        return math.prod(self.tensors[tensor].shape)


def fuse(uses: Uses) -> Iterator[Layer]:
    """The layers that are left when each has taken in the element-wise steps that follow it.

    A layer writes one tensor, so it takes the longest run of steps after which only the last result has readers
    left. That covers a chain such as bias and ReLU, and a fork that closes again, as in `x * sigmoid(x)`.
    """
    absorbed: set[int] = set()
    for place, step in enumerate(uses.steps):
        if place not in absorbed:
            layer = step if isinstance(step, Layer) else layer_of(step, uses.tensors)
            yield layer if layer.opaque else _with_run(layer, place, uses, absorbed)


def _with_run(layer: Layer, start: int, uses: Uses, absorbed: set[int]) -> Layer:
    newest, epilogue = layer.output.tensor, list(layer.epilogue)
    # For each tensor of the run, where the layer's results lie in it, and their name in the epilogue.
    made = {newest: (layer.output.view, epilogue[-1].name if epilogue else "O")}
    waiting = set(uses.readers.get(newest, ())) if uses.writer(newest) is not None else set()
    run: list[int] = []
    while waiting and newest not in uses.needed:
        step = uses.steps[place := min(waiting)]
        if not isinstance(step, Step) or step.form is not Form.POINTS:
            break
        try:
            frame, statement = _in_epilogue(step, made, start, uses)
        except MisfitError:
            break
        newest = frame.tensor
        if statement.value.function == "copy" and isinstance(name := statement.value.arguments[0], str):
            made[newest] = frame, name
        else:
            made[newest] = frame, statement.name
            epilogue.append(statement)
        waiting.remove(place)
        run.append(place)
        last = epilogue[-1].name if epilogue else "O"
        if not waiting and made[newest][1] == last and is_addressable(output := layer.output.through(frame)):
            layer = replace(layer, output=output, epilogue=tuple(epilogue))
            absorbed.update(run)
        waiting.update(uses.readers.get(newest, ()))
    return layer


def _in_epilogue(step: Step, made: dict[str, tuple[View, str]], start: int, uses: Uses) -> tuple[View, Statement]:
    source = next(view for view in step.reads if view.tensor in made)
    frame = fitted(made[source.tensor][0].within(fitted(source.inverse(uses.size(source.tensor)))))

    def placed(leaf: View | str) -> Argument:
        assert isinstance(leaf, View)
        view = fitted(frame.within(leaf))
        if leaf.tensor in made:
            if view == made[leaf.tensor][0]:
                return made[leaf.tensor][1]
        elif uses.tensors[leaf.tensor].constant or (
            (leaf.elements == 1 or step.op == "BatchNormalization") and max(uses.writers.get(leaf.tensor, [-1])) < start
        ):
            return view
        raise MisfitError

    name = f"{step.name}'" if step.name == "O" else step.name
    return frame._replace(tensor=step.output.tensor), Statement(name, step.op, substituted(step.value, placed))
