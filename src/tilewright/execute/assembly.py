"""Building the simulated machine for a mapping."""

import math
from collections import Counter
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tilewright.execute import limits, state
from tilewright.execute.boundary import Boundary
from tilewright.execute.nest import Digit, Nest, Stop, radices, spread
from tilewright.execute.state import Machine, Records
from tilewright.execute.transfers import Periods, Transfer, periods_of, transfers_of
from tilewright.execute.values import combining, identity_of, padding_of
from tilewright.hardware import Flow
from tilewright.workload.layer import MAX_LOOPS

Row = dict[str, Any]


class Assembly(NamedTuple):
    machine: Machine
    links: dict[str, list[int]]  # each operand's, from the MAC units to its home
    boundaries: dict[str, list[Boundary]]  # likewise; link n fills the child of boundary n
    ports: dict[tuple[str, str], int]  # by the names of memory and port

    def fresh(self) -> "Assembly":
        """A copy to run, which shares the tables that no run changes."""
        fixed = ("loops", "kinds", "transfers", "moves", "lanes")
        arrays = (array if name in fixed else array.copy() for name, array in self.machine._asdict().items())
        return self._replace(machine=Machine(*arrays))


def assemble(nest: Nest) -> Assembly:
    """The machine before its first cycle. All its words are NaN, so that reading one too early spoils the outputs."""
    builder = _Builder(nest)
    boundaries = {x: [Boundary(nest, x, *pair) for pair in pairwise(nest.stops(x))] for x in nest.layer.operands}
    links = {operand: builder.add_route(crossings) for operand, crossings in boundaries.items()}
    return Assembly(builder.machine(links), links, boundaries, builder.port_numbers)


def _table(rows: list[Row], dtype: np.dtype[Any]) -> Records:
    return np.array([tuple(row.get(name, 0) for name in dtype.names or ()) for row in rows], dtype)


class _Builder:
    def __init__(self, nest: Nest) -> None:
        self.nest = nest
        self.weights = radices(nest.temporal)
        self.end = math.prod(digit.size for digit in nest.temporal)
        self.links: list[Row] = []
        self.counters: list[Row] = []
        self.cursors: list[list[int]] = []
        self.transfers: list[Row] = []
        self.channels: list[Row] = [{}]  # the first stays idle, for links without a way up
        self.ports: list[Row] = [{"width_bits": 2**62, "rate": math.inf}]  # the first is the units' own wires
        self.port_numbers: dict[tuple[str, str], int] = {}
        self.kinds = [np.zeros(1, np.int64)]
        self.moves = [np.zeros((0, 2), np.uint32)]
        self.rows = self.words = self.slots = 0

    def add_route(self, boundaries: list[Boundary]) -> list[int]:
        """Add an operand's links from its home down, and give their numbers from the MAC units up."""
        first, top = len(self.links), boundaries[-1]
        self._add_link(top.parent, top.parent_layout.words, parent=-1, start=self.end, fetched=1, landed=1)
        self.counters += [{}] * len(self.nest.temporal)
        self.cursors.append([])
        for boundary in reversed(boundaries):
            self._add_boundary(boundary)
        self.links[-1]["child"] = -1
        return list(reversed(range(first, len(self.links))))

    def machine(self, links: dict[str, list[int]]) -> Machine:
        layer = self.nest.layer
        units = {operand: numbers[0] for operand, numbers in links.items()}
        array = {"weights": units.get("W", units["I"]), "inputs": units["I"], "outputs": units["O"], "end": self.end}
        array |= {"combine": combining(layer), "takes_max": layer.reduce == "max"}
        array["period"] = min(link["span"] for link in self.links if link["child"] >= 0)
        slots = np.zeros(self.slots, state.SLOT)
        slots["end"] = self.end
        cursors = np.zeros((len(self.links), max(map(len, self.cursors))), np.int64)
        for row, starts in zip(cursors, self.cursors, strict=True):
            row[: len(starts)] = starts
        constants = {"identity": identity_of(layer), "padding": padding_of(layer)}
        constants |= {"step_cycles": self.nest.step_cycles, "alarm": math.inf}
        tabled = layer.iterations if array["combine"] == state.TABLE else 0
        return Machine(
            array=_table([array | constants | self._wavefront()], state.ARRAY),
            loops=_table([self._loop(digit) for digit in self.nest.temporal], state.LOOP),
            links=_table(self.links, state.LINK),
            counters=_table(self.counters, state.COUNTER).reshape(len(self.links), len(self.nest.temporal)),
            reached=np.zeros((len(self.links), MAX_LOOPS), np.int64),
            cursors=cursors,
            kinds=np.concatenate(self.kinds),
            transfers=_table(self.transfers, state.TRANSFER),
            moves=np.concatenate(self.moves),
            slots=slots,
            channels=_table(self._channels(), state.CHANNEL),
            ports=_table(self.ports, state.PORT),
            queue=np.zeros(len(self.channels), np.int64),
            store=np.full(self.words, np.nan),
            bus=np.full(max(link["words"] for link in self.links), np.nan),
            points=np.zeros((2, 3, 3), np.int64),
            lanes=spread(filter(self.nest.stops("O")[0].selects, self.nest.digits), self._pitch),
            arrived=np.full((2, tabled), np.nan),
            terms=np.zeros(tabled),
            backlog=np.zeros(self.links[units["O"]]["words"], np.int64),
        )

    def _channels(self) -> list[Row]:
        ports = [{row.get("parent_port", 0), row.get("child_port", 0)} - {0} for row in self.channels]
        users = Counter(port for used in ports for port in used)
        alone = (all(users[port] == 1 for port in used) for used in ports)
        return [row | {"alone": flag} for row, flag in zip(self.channels, alone, strict=True)]

    def _span(self, stop: Stop) -> int:
        return math.prod(digit.size for digit in self.nest.temporal if stop.spans(digit))

    def _loop(self, digit: Digit) -> Row:
        sizes = self.nest.layer.sizes
        dimension = {
            "dimension": list(sizes).index(digit.loop),
            "extent": sizes[digit.loop],
            "pitch": self._pitch(digit),
        }
        return dimension | {"size": digit.size, "place": digit.place, "weight": self.weights[digit]}

    def _pitch(self, digit: Digit) -> int:
        """Points are numbered as in an array with an axis for each loop."""
        sizes = self.nest.layer.sizes
        return digit.place * math.prod(list(sizes.values())[list(sizes).index(digit.loop) + 1 :])

    def _wavefront(self) -> Row:
        nest = self.nest
        stops = (stop for operand in nest.layer.operands for stop in nest.stops(operand))
        if folds := [self._span(stop) for stop in stops if stop.level and stop.level.memory.folds]:
            return {"fold": min(folds), "skew": sum(units - 1 for units in nest.systolic.values())}
        used = (math.prod(digit.size for digit in nest.digits if digit.axis == axis) for axis in nest.systolic)
        return {"fold": self.end, "skew": sum(units - 1 for units in used)}

    def _add_link(self, stop: Stop, words: int, **fields: int) -> None:
        span = self._span(stop)
        buffers = min(stop.buffers, self.end // span)
        place = {"first_slot": self.slots, "buffers": buffers, "base": self.words, "words": words}
        period = {"first_loop": sum(map(stop.spans, self.nest.temporal)), "span": span}
        self.links.append(place | period | fields | {"child": len(self.links) + 1})
        self.slots += buffers
        self.words += buffers * words
        limits.ELEMENTS.enforce(self.nest.layer.name, self.words)

    def _add_boundary(self, boundary: Boundary) -> None:
        output = boundary.operand == "O"
        down = self._add_channel(boundary, Flow.READ_DOWN, Flow.WRITE_FROM_ABOVE)
        up = self._add_channel(boundary, Flow.WRITE_FROM_BELOW, Flow.READ_UP) if output else 0
        self._add_link(
            boundary.child,
            boundary.child_layout.words,
            parent=len(self.links) - 1,
            is_output=output,
            returns=not boundary.finished,
            always_returns=boundary.always_returns,
            latency=boundary.parent.level.memory.latency_cycles if boundary.parent.level else 0,
            down=down,
            up=up,
            transfer=len(self.transfers),
        )
        periods = [periods_of(boundary, strand) for strand in boundary.strands]
        self._add_counters(boundary, periods)
        for transfer in transfers_of(boundary, periods):
            self._add_transfer(transfer)

    def _add_counters(self, boundary: Boundary, periods: list[Periods]) -> None:
        counters: dict[Digit, Row] = {}
        self.cursors.append([])
        for number, (digits, kinds, _) in enumerate(periods):
            self.cursors[-1].append(sum(map(len, self.kinds)))
            self.kinds.append(kinds * math.prod(len(later.parts) for later in periods[number + 1 :]))
            for digit, radix in radices(digits).items():
                counters[digit] = {
                    "strand": number,
                    "radix": radix,
                    "stride": boundary.parent_layout.stride(digit),
                    "tile": 0 if boundary.reduces(digit) else self.weights[digit],
                    "reduces": boundary.reduces(digit),
                }
        self.counters += [counters.get(digit, {}) for digit in self.nest.temporal]

    def _add_transfer(self, transfer: Transfer) -> None:
        row: Row = {}
        for name, moves in zip(("reads", "writes", "recalls", "keeps"), transfer.lists, strict=True):
            row[name] = self.rows
            self.moves.append(moves.T.astype(np.uint32, order="C"))
            self.rows += moves.shape[1]
        self.transfers.append(
            row
            | {"end": self.rows, "chain_elements": transfer.chain.elements, "room": transfer.room}
            | {"parent_blanks": transfer.parent.elements - transfer.reads.shape[1]}
            | {"child_blanks": transfer.child.elements - transfer.writes.shape[1]}
            | {"parent_busiest": transfer.parent.busiest, "child_busiest": transfer.child.busiest}
        )

    def _add_channel(self, boundary: Boundary, parent_flow: Flow, child_flow: Flow) -> int:
        ports = {
            "parent_port": self._port(boundary.parent, parent_flow),
            "child_port": self._port(boundary.child, child_flow),
        }
        bits = {"parent_bits": boundary.parent_bits, "child_bits": boundary.child_bits, "made": 1}
        pipelined = boundary.child.level is None
        timing: Row = {"pipelined": pipelined, "every_step": pipelined and self._span(boundary.child) == 1}
        timing |= {"finishing": boundary.finishing_cycles if child_flow is Flow.READ_UP else 0.0}
        self.channels.append(ports | bits | timing | {"link": len(self.links)})
        return len(self.channels) - 1

    def _port(self, stop: Stop, flow: Flow) -> int:
        if stop.level is None or (port := stop.level.port(flow)) is None:
            return 0
        key = stop.level.memory.name, port.name
        if key not in self.port_numbers:
            self.port_numbers[key] = len(self.ports)
            self.ports.append({"width_bits": port.width_bits, "rate": port.reached_rate})
        return self.port_numbers[key]
