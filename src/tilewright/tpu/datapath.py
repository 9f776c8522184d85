"""The values in a compiled program's memories.

Vector work and epilogues are the same point by point in any order, so they are computed a task at a time.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tilewright.plan.actions import Action, Hold, Release, Run, Slide, Transfer
from tilewright.tpu.kernel import Kernel
from tilewright.tpu.numbers import Values
from tilewright.tpu.product import Product
from tilewright.workload import Network, View, values


class Datapath:
    """`tasks` are a program's, with the layers of a network that computes on stored values.

    `seen` is called after each task that runs a layer, while its tensors can still be read.
    """

    def __init__(
        self,
        network: Network,
        tasks: Sequence[Action],
        feed: Mapping[str, Values],
        seen: Callable[[Run, values.Reader], None],
    ) -> None:
        self._network, self._tasks, self._seen = network, tasks, seen
        self._stored: dict[str, Values] = {}
        self._buffers: dict[str, Values] = {}  # one may have the name of its tensor, which it then hides
        self._last_use = {view.tensor: number for number, task in enumerate(tasks) for view in _views(task)}
        self._last_use |= {view.tensor: len(tasks) for view in network.output_views.values()}
        for name, view in network.input_views.items():
            self._store(view, feed[name])

    def read(self, view: View) -> Values:
        return values.read(view, self._flat(view.tensor))

    def order(self, number: int) -> None:
        match task := self._tasks[number]:
            case Hold():
                dtype = task.tensor and self._network.tensors[task.tensor].dtype
                self._buffers[task.buffer] = np.zeros(task.elements, dtype or np.float32)
            case Release():
                del self._buffers[task.buffer]
            case Slide():
                self._store(task.target, self.read(task.source).copy())
            case Transfer(operand="O"):
                values.store(task.target, self._off_chip(task.target.tensor), self.read(task.source))
            case Transfer():
                self._store(task.target, values.read(task.source, self._off_chip(task.source.tensor)))

    def open(self, number: int, kernel: Kernel) -> Product | None:
        run = self._tasks[number]
        assert isinstance(run, Run)
        return Product(kernel, run.layer, self.read) if kernel.layer.is_product and not run.layer.opaque else None

    def close(self, number: int, product: Product | None) -> None:
        run = self._tasks[number]
        assert isinstance(run, Run)
        layer = run.layer
        results = [values.finish(layer, product.results(), self.read)] if product else values.compute(layer, self.read)
        for view, result in zip(layer.writes, results, strict=True):
            self._store(view, result)
        self._seen(run, self.read)
        for view in _views(run) if layer.repeats == 1 else ():
            if self._last_use[view.tensor] == number:
                self._stored.pop(view.tensor, None)

    def _flat(self, name: str) -> Values:
        return self._buffers[name] if name in self._buffers else self._off_chip(name)

    def _off_chip(self, name: str) -> Values:
        if name not in self._stored:
            tensor = self._network.tensors[name]
            if tensor.constant and tensor.values:
                self._stored[name] = np.ravel(tensor.values())
            else:
                self._stored[name] = np.zeros(math.prod(tensor.shape), tensor.dtype or np.float32)
        return self._stored[name]

    def _store(self, view: View, results: Values) -> None:
        values.store(view, self._flat(view.tensor), results)


def _views(task: Action) -> tuple[View, ...]:
    if isinstance(task, Run):
        return (*task.layer.reads, *task.layer.writes)
    return (task.source, task.target) if isinstance(task, Transfer | Slide) else ()
