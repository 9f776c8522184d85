"""LSTM, GRU and RNN, unrolled. The array takes narrow values; gates and the cell state stay in 32 bits."""

from collections.abc import Callable

import numpy as np

from tilewright.errors import UserError
from tilewright.formats.onnx.nodes import Node
from tilewright.tpu.builder import Builder
from tilewright.tpu.frontend.context import Context
from tilewright.tpu.graph import View, Weights
from tilewright.tpu.isa import Function, Operator
from tilewright.tpu.lowering import labelled
from tilewright.tpu.numbers import FLOAT32, Values

_DEFAULT_ACTIVATIONS = {"LSTM": [b"Sigmoid", b"Tanh", b"Tanh"], "GRU": [b"Sigmoid", b"Tanh"], "RNN": [b"Tanh"]}


def recurrence(context: Context, node: Node) -> list[View] | None:
    """None, for the host, with peepholes or variable weights."""
    attributes, builder = node.attributes, context.builder
    directions = {"forward": [1], "reverse": [-1]}.get(attributes.get("direction", "forward"), [1, -1])
    batch_first, on_host = bool(attributes.get("layout")), node.input(7) or context.is_variable(*node.inputs[1:4])
    rectifies = node.op == "RNN" and not on_host and set(attributes.get("activations", ())) == {b"Relu"}
    _check_usual(context, node, rectifies)
    if on_host:
        return None

    def time_first(name: str) -> View:
        return context.view(name).transposed((1, 0, 2)) if batch_first else context.view(name)

    source = builder.narrow(time_first(node.inputs[0]))
    steps, batch, _ = source.shape
    weights, recurrent = (np.asarray(context.constant(name), np.float32) for name in node.inputs[1:3])
    gates, width = recurrent.shape[1:]
    biases = context.constant(node.input(3)) if node.input(3) else np.zeros((len(directions), 2 * gates))
    zeros = View.of(np.zeros((len(directions), batch, width), np.float32))
    starts = [time_first(node.inputs[place]) if node.input(place) else zeros for place in (5, 6)]
    states = View.dense((steps, len(directions), batch, width))
    builder.shared.add(states.storage)
    ends: list[list[View]] = [[], []]
    for direction, way in enumerate(directions):
        cell = _Cell(builder, weights[direction], recurrent[direction], np.asarray(biases)[direction].reshape(2, -1))
        state, memory = (_at(start, direction) for start in starts)
        for step in range(steps)[::way]:
            x, into = _at(source, step), _at(_at(states, step), direction)
            if node.op == "LSTM":
                memory = cell.lstm(x, state, memory, into)
            elif node.op == "GRU":
                cell.gru(x, state, into, bool(attributes.get("linear_before_reset")))
            else:
                function = Function.RELU if rectifies else Function.TANH
                builder.elementwise(Operator.COPY, cell.gates([x, state], slice(None), function), into=into)
            state = into
        for end, view in zip(ends, (state, memory), strict=True):
            end.append(builder.reshape(view, (1, batch, width)))
    finals = [builder.concatenate(end, 0, None) if node.output(place) else states for place, end in enumerate(ends, 1)]
    if batch_first:
        return [states.transposed((2, 0, 1, 3)), *(x.transposed((1, 0, 2)) for x in finals)]
    return [states, *finals]


def _check_usual(context: Context, node: Node, rectifies: bool) -> None:
    """The host is no way out for these: onnx's evaluator passes over them without a word."""
    attributes, usual = node.attributes, _DEFAULT_ACTIVATIONS[node.op]
    steps = context.shapes.known_shape(node.inputs[0], node)[bool(attributes.get("layout"))]
    lengths = context.constant(node.input(4)) if node.input(4) else np.array(steps)
    for what, found in (
        ("sequence_lens that may end a sequence early", lengths is None or (lengths != steps).any()),
        ("activations of its own", not rectifies and attributes.get("activations", usual) not in (usual, 2 * usual)),
        ("the attribute clip", "clip" in attributes),
        ("the attribute input_forget", attributes.get("input_forget")),
    ):
        if found:
            raise UserError(f"{node} has {what}, which the simulator lacks. Export it without, or use `map`.")


def _at(view: View, place: int) -> View:
    return view._replace(shape=view.shape[1:], strides=view.strides[1:], offset=view.offset + place * view.strides[0])


class _Cell:
    """One direction's weights, which all its steps share. `biases` has the input's row and the state's."""

    def __init__(self, builder: Builder, weights: Values, recurrent: Values, biases: Values) -> None:
        self._builder, self._weights, self._biases = builder, (weights, recurrent), biases
        self._width = recurrent.shape[1]
        self._shared: dict[object, Weights] = {}

    def lstm(self, x: View, state: View, memory: View, into: View) -> View:
        """Write the next state, and return the next memory."""
        gates = self.gates([x, state], slice(None))
        opened = self._wide(self._builder.activate(self._part(gates, 0, 3), Function.SIGMOID))
        candidate = self._wide(self._builder.activate(self._part(gates, 3, 4), Function.TANH))
        admit, emit, retain = (self._part(opened, place, place + 1) for place in range(3))
        multiply = self._operator(Operator.MULTIPLY)
        memory = self._operator(Operator.ADD)(multiply(retain, memory), multiply(admit, candidate))
        shown = self._wide(self._builder.activate(memory, Function.TANH))
        self._builder.elementwise(Operator.MULTIPLY, emit, shown, into=into)
        return memory

    def gru(self, x: View, state: View, into: View, linear_before_reset: bool) -> None:
        multiply, last = self._operator(Operator.MULTIPLY), slice(2 * self._width, None)
        opened = self.gates([x, state], slice(2 * self._width), Function.SIGMOID)
        update, reset = self._part(opened, 0, 1), self._part(opened, 1, 2)
        if linear_before_reset:
            recalled = multiply(reset, self.gates([None, state], last))
            total = self._builder.elementwise(Operator.ADD, self.gates([x, None], last), recalled)
            candidate = self._wide(self._builder.activate(total, Function.TANH))
        else:
            candidate = self.gates([x, multiply(reset, state)], last, Function.TANH)
        kept = multiply(update, self._operator(Operator.SUBTRACT)(state, candidate))
        self._builder.elementwise(Operator.ADD, candidate, kept, into=into)

    def gates(self, inputs: list[View | None], rows: slice, function: Function = Function.NONE) -> View:
        """Some of the gates, from the step's input and the state side by side, or from one of them."""
        builder, used = self._builder, tuple(place for place, view in enumerate(inputs) if view)
        views = [view for view in inputs if view]
        joined = View.dense((views[0].shape[0], sum(view.shape[1] for view in views)))
        builder.fill(joined, views, 1)
        bias = sum(self._biases[place, rows] for place in used)
        layer = labelled(builder.name, [("mc", joined.shape), ("ck", (joined.shape[1], np.size(bias)))], "mk", "mac")

        def side_by_side() -> Values:
            return np.hstack([self._weights[place][rows] for place in used]).T[None]

        weights = self._shared.setdefault((used, rows.start, rows.stop), Weights(side_by_side, FLOAT32.dtype))
        sums = builder.add_constant(builder.product(layer, joined, lambda shape: weights), np.asarray(bias))
        return self._wide(builder.activate(sums, function))

    def _part(self, gates: View, first: int, last: int) -> View:
        return gates.sliced(1, range(first * self._width, last * self._width))

    def _operator(self, operator: Operator) -> Callable[[View, View], View]:
        return lambda first, second: self._wide(self._builder.elementwise(operator, first, second))

    def _wide(self, view: View) -> View:
        view.storage.dtype = FLOAT32.dtype
        return view
