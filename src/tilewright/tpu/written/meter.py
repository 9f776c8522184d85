"""The time and the energy of the bits that each instruction moves."""

import math

from tilewright.hardware import Flow, Memory
from tilewright.tpu import isa
from tilewright.tpu.chip import Chip, port_cycles
from tilewright.tpu.machine import Dataflow, port_of
from tilewright.tpu.numbers import Values, ceil_div
from tilewright.tpu.written.accesses import Footprint, Space

_SUM_BYTES = 4
_End = tuple[Memory, str, Flow]


class Meter:
    """Charges whichever layer's `tally` is current."""

    def __init__(self, chip: Chip) -> None:
        self._chip, self._machine, self.tally = chip, chip.machine, chip.tallies[0]
        machine = chip.machine
        self._sums = machine.accumulators or machine.output_buffer
        self.lanes = math.inf  # that the activation unit has; without accumulators it sits on the array's outputs
        if machine.accumulators:
            drained = machine.bits_per_cycle(machine.accumulators, "O", Flow.READ_UP) / 32
            stored = (
                machine.bits_per_cycle(machine.output_buffer, "O", Flow.WRITE_FROM_BELOW) / 8 / machine.number.bytes
            )
            self.lanes = max(1, int(min(drained, stored, machine.columns * machine.arrays)))

    def fetched(self, rows: int, columns: int) -> int:
        """The elements of a block of weights in the FIFO."""
        machine = self._machine
        sides = dict(zip(machine.dataflow.loops, (machine.rows, machine.columns, 1), strict=True))
        padded = ceil_div(rows, sides["C"]) * sides["C"] * ceil_div(columns, sides["K"]) * sides["K"]
        return padded if machine.fifo.whole_tiles else rows * columns

    def move(self, target: Space, values: Values, earliest: int) -> tuple[int, int]:
        """The cycles in which a transfer over the host link starts and ends."""
        machine = self._machine
        outer, inner = (machine.host, "I", Flow.READ_DOWN), (machine.input_buffer, "I", Flow.WRITE_FROM_ABOVE)
        if target is Space.HOST:
            outer, inner = (machine.host, "O", Flow.WRITE_FROM_BELOW), (machine.output_buffer, "O", Flow.READ_UP)
        self._charge(values.size, values.itemsize, *outer)
        written = (machine.weight_memory, "W", Flow.WRITE_FROM_ABOVE) if target is Space.WEIGHTS else inner
        self._charge(values.size, values.itemsize, *written)
        self.tally.host_bits += 8 * values.nbytes
        return self._occupy(outer, inner, 8 * values.nbytes, earliest)

    def read_weights(self, elements: int, size: int, earliest: int) -> tuple[int, int]:
        ends = (self._machine.weight_memory, "W", Flow.READ_DOWN), (self._machine.fifo, "W", Flow.WRITE_FROM_ABOVE)
        for end in ends:
            self._charge(elements, size, *end)
        self.tally.weight_bits += 8 * elements * size
        return self._occupy(*ends, 8 * elements * size, earliest)

    def activation(self, footprint: Footprint) -> None:
        machine = self._machine
        ends: dict[Space, _End] = {
            Space.BUFFER: (machine.input_buffer, "I", Flow.READ_DOWN),
            Space.WEIGHTS: (machine.weight_memory, "W", Flow.READ_DOWN),
        }
        if machine.accumulators:
            ends[Space.ACCUMULATORS] = machine.accumulators, "O", Flow.READ_UP
        for access in (x for x in footprint.reads if x.space in ends):
            self._charge(access.box.size, access.itemsize, *ends[access.space])
        for access in footprint.writes if footprint.reads[0].space in ends else ():
            self._charge(access.box.size, access.itemsize, machine.output_buffer, "O", Flow.WRITE_FROM_BELOW)

    def matmul(self, x: isa.Matmul, sizes: dict[str, int]) -> None:
        """Each operand crosses the array's edge once for each tile of the loop that it lacks, and hops for the rest."""
        machine = self._machine
        on_rows, on_columns, stream = machine.dataflow.loops
        arrays = machine.arrays if x.split is isa.Split.COLUMNS else 1
        passes = {on_rows: ceil_div(sizes[on_rows], machine.rows), stream: 1}
        passes[on_columns] = ceil_div(sizes[on_columns], machine.columns * arrays)
        macs, size, weights = math.prod(sizes.values()), machine.number.bytes, sizes["C"] * sizes["K"]
        if machine.dataflow is Dataflow.WEIGHT and machine.cells.whole_tiles:
            weights = self.fetched(sizes["C"], sizes["K"])
        crossing = {"I": macs // sizes["K"] * passes["K"], "W": weights * passes["M"]}
        crossing["O"] = sums = macs // sizes["C"] * passes["C"]
        stationary = machine.dataflow.value
        if x.resume and stationary != "O":
            crossing[stationary] = 0
        self._charge(crossing["I"], size, machine.input_buffer, "I", Flow.READ_DOWN)
        self._charge(crossing["W"], size, machine.fifo, "W", Flow.READ_DOWN)
        self._charge(sums, _SUM_BYTES, self._sums, "O", Flow.WRITE_FROM_BELOW)
        self._charge(sums - (0 if x.accumulate else x.rows * x.filters), _SUM_BYTES, self._sums, "O", Flow.READ_DOWN)
        widths = {"I": size, "W": size, "O": _SUM_BYTES}
        in_cells = macs if stationary == "O" else crossing[stationary]
        for flow in (Flow.WRITE_FROM_ABOVE, Flow.READ_DOWN):
            self._charge(in_cells, widths[stationary], machine.cells, stationary, flow)
        hop_bytes = sum((macs - crossing[name]) * widths[name] for name in widths if name != stationary)
        self.tally.energy_pj["hops"] += 8 * hop_bytes * machine.hardware.hop_pj_per_bit
        self.tally.energy_pj["MACs"] += macs * machine.hardware.mac_pj
        self.tally.macs += macs

    def _occupy(self, outer: _End, inner: _End, bits: int, earliest: int) -> tuple[int, int]:
        """Links that use the same port of the outer memory take turns."""
        ports = [(port_of(*end), self._machine.hardware.instances(end[0])) for end in (outer, inner)]
        cycles = max(port_cycles(port, bits / port.width_bits / instances) for port, instances in ports)
        start, end = self._chip.channels[outer[0].name, ports[0][0].name].reserve(earliest, cycles)
        return start, end + outer[0].latency_cycles * outer[2].reads

    def _charge(self, elements: int, size: int, memory: Memory, operand: str, flow: Flow) -> None:
        port = memory.port(operand, flow) or memory.ports[0]
        self.tally.access(memory, operand, flow, elements, 8 * elements * size, port)
