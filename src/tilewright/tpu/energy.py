"""The energy of the bits that each instruction moves, at the hardware's price for each memory."""

from tilewright.hardware import Flow, Memory
from tilewright.tpu.isa import Split
from tilewright.tpu.machine import Dataflow, Machine
from tilewright.tpu.matrix import Task
from tilewright.tpu.numbers import ceil_div
from tilewright.tpu.timeline import Tally

_SUM_BYTES = 4


class Meter:
    """Charges whichever layer's `tally` is current."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._sums = machine.accumulators or machine.output_buffer
        self.tally = Tally()

    def read_host(self, size: int) -> None:
        self._move(size, "I", self._machine.host, Flow.READ_DOWN, self._machine.input_buffer)
        self.tally.host_bytes += size

    def write_host(self, size: int) -> None:
        self._move(size, "O", self._machine.output_buffer, Flow.READ_UP, self._machine.host)
        self.tally.host_bytes += size

    def load_weights(self, size: int) -> None:
        self._charge(size, "I", self._machine.host, Flow.READ_DOWN)
        self._charge(size, "W", self._machine.weight_memory, Flow.WRITE_FROM_ABOVE)
        self.tally.host_bytes += size

    def read_weights(self, size: int) -> None:
        self._move(size, "W", self._machine.weight_memory, Flow.READ_DOWN, self._machine.fifo)
        self.tally.weight_bytes += size

    def activate(self, sums: int, parameter_bytes: int, result_bytes: int) -> None:
        if self._machine.accumulators:
            self._charge(sums * _SUM_BYTES, "O", self._sums, Flow.READ_UP)
            self._charge(result_bytes, "O", self._machine.output_buffer, Flow.WRITE_FROM_BELOW)
        self._charge(parameter_bytes, "W", self._machine.weight_memory, Flow.READ_DOWN)

    def vector(self, source_bytes: int, result_bytes: int) -> None:
        self._charge(source_bytes, "I", self._machine.input_buffer, Flow.READ_DOWN)
        self._charge(result_bytes, "O", self._machine.output_buffer, Flow.WRITE_FROM_BELOW)

    def matmul(self, task: Task, accumulate: bool) -> None:
        """Each operand crosses the array's edge once for each tile of the loop that it lacks, and hops for the rest."""
        machine, sizes = self._machine, task.sizes
        on_rows, on_columns, stream = machine.dataflow.loops
        arrays = machine.arrays if task.split is Split.COLUMNS else 1
        passes = {on_rows: ceil_div(sizes[on_rows], machine.rows), stream: 1}
        passes[on_columns] = ceil_div(sizes[on_columns], machine.columns * arrays)
        macs, size = sizes["M"] * sizes["C"] * sizes["K"], machine.number.bytes
        weights = sizes["C"] * sizes["K"]
        if machine.dataflow is Dataflow.WEIGHT and machine.cells.whole_tiles:
            weights = machine.fetched_elements(sizes["C"], sizes["K"])
        crossing = {"I": macs // sizes["K"] * passes["K"], "W": weights * passes["M"]}
        crossing["O"] = sums = macs // sizes["C"] * passes["C"]
        stationary = machine.dataflow.value
        if task.resume and stationary != "O":
            crossing[stationary] = 0
        self._charge(crossing["I"] * size, "I", machine.input_buffer, Flow.READ_DOWN)
        self._charge(crossing["W"] * size, "W", machine.fifo, Flow.READ_DOWN)
        self._charge(sums * _SUM_BYTES, "O", self._sums, Flow.WRITE_FROM_BELOW)
        self._charge((sums - (0 if accumulate else task.sums.size)) * _SUM_BYTES, "O", self._sums, Flow.READ_DOWN)
        widths = {"I": size, "W": size, "O": _SUM_BYTES}
        in_cells = (macs if stationary == "O" else crossing[stationary]) * widths[stationary]
        self._charge(in_cells, stationary, machine.cells, Flow.WRITE_FROM_ABOVE)
        self._charge(in_cells, stationary, machine.cells, Flow.READ_DOWN)
        hop_bytes = sum((macs - crossing[x]) * widths[x] for x in widths if x != stationary)
        self.tally.energy_pj["hops"] += 8 * hop_bytes * machine.hardware.hop_pj_per_bit
        self.tally.energy_pj["MACs"] += macs * machine.hardware.mac_pj
        self.tally.macs += macs

    def _move(self, size: int, operand: str, source: Memory, flow: Flow, target: Memory) -> None:
        self._charge(size, operand, source, flow)
        self._charge(size, operand, target, Flow.WRITE_FROM_ABOVE if flow is Flow.READ_DOWN else Flow.WRITE_FROM_BELOW)

    def _charge(self, size: int, operand: str, memory: Memory, flow: Flow) -> None:
        port = memory.port(operand, flow) or memory.ports[0]
        access_pj = memory.read_pj if flow.reads else memory.write_pj
        self.tally.energy_pj[memory.name] += 8 * size / port.width_bits * access_pj
