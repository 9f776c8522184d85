"""LSTM, GRU and RNN: as one product that is repeated, or step by step where their values are needed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tilewright.workload import builders, operators, vectors
from tilewright.workload.body import Expr, Statement
from tilewright.workload.graph import Graph
from tilewright.workload.layer import Opaque
from tilewright.workload.network import Tensor
from tilewright.workload.vectors import Call
from tilewright.workload.view import View

_WIDE = Tensor((), dtype="float32")  # rounding the gates or the cell state to bytes would add up over the steps


class Cell(NamedTuple):
    """One direction. `gates` has a letter for each, in the order of the weights' rows: i, f, g and o for an LSTM;
    r, z and n for a GRU; h for an RNN. The weights are gates × features and gates × state."""

    name: str
    op: str
    gates: str
    weights: View
    recurrent: View
    biases: tuple[View, ...] = ()  # none, or one for the input and one for the state
    projection: View | None = None
    reverse: bool = False
    resets_late: bool = True  # a GRU's reset gate applies after the state's product
    function: str = "tanh(x + y)"  # an RNN's


def repeated(graph: Graph, cell: Cell, source: View) -> View:
    """Each step multiplies its input and the last state by the weights of all gates. Returns what the products give.

    `source` is steps × batch × features. The arithmetic between the steps is left to an opaque layer.
    """
    steps, batch, features = source.shape
    gates, state = cell.recurrent.shape
    reads = (source, cell.weights, cell.recurrent, *cell.biases)
    result = _each_step(graph, cell.name, cell.op, reads, (steps, batch, gates), features + state)
    if cell.projection:
        reads = (result, cell.projection)
        _each_step(graph, f"{cell.name}/projection", cell.op, reads, (steps, batch, state), cell.projection.shape[1])
    return result


def between(graph: Graph, cell: Cell, gates: Sequence[View], states: View) -> None:
    """The arithmetic that makes one level's states of its gates, for the next level."""
    graph.opaque(f"{cell.name}/cell", f"{cell.op}Cell", Opaque(tuple(gates), (states,)))


def _each_step(graph: Graph, name: str, op: str, reads: tuple[View, ...], shape: tuple[int, ...], depth: int) -> View:
    result = graph.temporary(f"{name}/gates", shape)
    layer = builders.matrix_product(name, rows=shape[1], columns=shape[2], depth=depth)
    inputs = tuple(x._replace(tensor=reads["IW".index(x.name)].tensor) for x in layer.inputs)
    bias = (Statement(name, "Bias", Expr("add", ("O", Expr("add", reads[3:])))),) if reads[3:] else ()
    output, opaque = layer.output._replace(tensor=result.tensor), Opaque(reads, (result,))
    graph.add(replace(layer, op=op, inputs=inputs, output=output, repeats=shape[0], epilogue=bias, opaque=opaque))
    return result


def unrolled(graph: Graph, cell: Cell, source: View, starts: tuple[View, ...], output: View) -> tuple[View, ...]:
    """Write each step's state to `output`, which is steps × batch × state. The inputs' products come first.

    `starts` has the first state and, for an LSTM, the first cell state. Returns the last ones.
    """
    steps, batch, _ = source.shape
    made = _Steps(graph, cell, cell.name)
    inputs = made.product(source, cell.weights, cell.biases[:1])
    for step in range(steps)[:: -1 if cell.reverse else 1]:
        x, into = (
            graph.reshaped(graph.sliced(y, 0, range(step, step + 1)), (batch, y.shape[2])) for y in (inputs, output)
        )
        made = _Steps(graph, cell, f"{cell.name}/{step}")
        starts = getattr(made, cell.op.lower())(x, into, *starts)
    return starts


class _Steps(NamedTuple):
    graph: Graph
    cell: Cell
    name: str

    def lstm(self, x: View, into: View, state: View, memory: View) -> tuple[View, ...]:
        gates = self.formula("x + y", self.product(state, self.cell.recurrent, self.cell.biases[1:]), x)
        i, f, g, o = (self.part(gates, gate) for gate in "ifgo")
        fresh = self.formula("sigmoid(x) * tanh(y)", i, g)
        memory = self.formula("x + y", self.formula("sigmoid(x) * y", f, memory), fresh)
        hidden = self.formula("sigmoid(x) * tanh(y)", o, memory, into=None if self.cell.projection else into)
        if self.cell.projection:
            self.formula("x", self.product(hidden, self.cell.projection, ()), into=into)
        return into, memory

    def gru(self, x: View, into: View, state: View) -> tuple[View, ...]:
        def recalled(gate: str, source: View) -> View:
            biases = tuple(self.part(bias, gate, 0) for bias in self.cell.biases[1:])
            return self.product(source, self.part(self.cell.recurrent, gate, 0), biases)

        reset, update = (self.formula("sigmoid(x + y)", recalled(gate, state), self.part(x, gate)) for gate in "rz")
        if self.cell.resets_late:
            earlier = self.formula("x * y", recalled("n", state), reset)
        else:
            earlier = recalled("n", self.formula("x * y", state, reset, wide=False))
        fresh = self.formula("tanh(x + y)", earlier, self.part(x, "n"))
        return (
            self.formula("x + y", self.formula("x * y", self.formula("x - y", state, fresh), update), fresh, into=into),
        )

    def rnn(self, x: View, into: View, state: View) -> tuple[View, ...]:
        recalled = self.product(state, self.cell.recurrent, self.cell.biases[1:])
        return (self.formula(self.cell.function, recalled, x, into=into),)

    def product(self, source: View, weights: View, biases: tuple[View, ...]) -> View:
        result = self.graph.temporary(f"{self.name}/sums", (*source.shape[:-1], weights.shape[0]), _WIDE)
        operators.einsum(self.graph, Call(self.name, self.cell.op, (source, weights, *biases), result), "...c,kc->...k")
        return result

    def formula(self, text: str, *inputs: View, into: View | None = None, wide: bool = True) -> View:
        result = into or self.graph.temporary(f"{self.name}/cell", inputs[0].shape, _WIDE if wide else None)
        vectors.pointwise(self.graph, Call(f"{self.name}/cell", f"{self.cell.op}Cell", inputs, result), text)
        return result

    def part(self, gates: View, gate: str, axis: int = 1) -> View:
        width, place = gates.shape[axis] // len(self.cell.gates), self.cell.gates.index(gate)
        return self.graph.sliced(gates, axis, range(place * width, (place + 1) * width))
