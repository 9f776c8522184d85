"""The cases of Jouppi et al., "In-Datacenter Performance Analysis of a Tensor Processing Unit", ISCA 2017.

The applications' layers are not published, so each stand-in has only their number, their total size and their batch.
Every figure is in the chip's time, and so the same on any computer.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from tilewright import simulate
from tilewright.formats.builtin.sketch import Sketch
from tilewright.formats.hardware import load_hardware
from tilewright.hardware import Hardware
from tilewright.tpu.machine import Machine
from tilewright.workload import Network

PRODUCT = "O[m,k] += I[m,c] * W[c,k]"
TPU = load_hardware("tpu-v1")


def widened(factor: int) -> Hardware:
    """A larger array, with everything on the chip that feeds it."""
    memories = (
        replace(x, size_bits=x.size_bits * factor**2, ports=tuple(y._replace(rate=factor) for y in x.ports))
        if x.name in ("weight_fifo", "unified_buffer")
        else x
        for x in TPU.memories
    )
    return replace(TPU, axes=tuple(x._replace(size=x.size * factor) for x in TPU.axes), memories=tuple(memories))


def faster(clock: float = 1, bandwidth: float = 1) -> Hardware:
    """What lies off the chip keeps its bytes a second when the clock rises."""
    rates = {"weight_dram": bandwidth / clock, "host": 1 / clock}
    memories = (
        replace(x, ports=tuple(port._replace(rate=port.rate * rates.get(x.name, 1)) for port in x.ports))
        for x in TPU.memories
    )
    return replace(TPU, clock_hz=TPU.clock_hz * clock, memories=tuple(memories))


def mlp(weights: float, layers: int, batch: int) -> Network:
    net, width = Sketch(), round(math.sqrt(weights / layers))
    x = net.input("x", (batch, width))
    for number in range(layers):
        x = net.dense(f"fc{number}", x, width, "Relu")
    return net.network("mlp", ["x"], [x])


def cnn(weights: float, layers: int, batch: int, side: int) -> Network:
    net, width = Sketch(), round(math.sqrt(weights / layers / 9))
    x = net.input("x", (batch, width, side, side))
    for number in range(layers):
        x = net.conv(f"conv{number}", x, width, 3)
    return net.network("cnn", ["x"], [x])


def lstm(weights: float, layers: int, batch: int) -> ModelProto:
    """One step of a stack of cells, which share values but not tensors."""
    width = round(math.sqrt(weights / layers / 8))
    values = np.random.default_rng(0).standard_normal((1, 4 * width, width), np.float32) / math.sqrt(width)
    nodes = [
        helper.make_node("LSTM", [f"x{n}", "w", "w"], ["", f"x{n + 1}"], f"lstm{n}", hidden_size=width)
        for n in range(layers)
    ]
    first, last = (helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, [1, batch, width]) for n in (0, layers))
    return helper.make_model(helper.make_graph(nodes, "lstm", [first], [last], [numpy_helper.from_array(values, "w")]))


def single_figures() -> Iterator[Sequence[str]]:
    machine = Machine.of(TPU)
    for name, paper, ours in (
        ("600 × 600 matrix, µs", 18, 1e6 * simulate(PRODUCT, TPU, size="m=1,c=600,k=600").seconds),
        ("The same on 512 × 512, µs", 32, 1e6 * simulate(PRODUCT, widened(2), size="m=1,c=600,k=600").seconds),
        ("Peak, TOPS", 92, machine.peak_tops),
        ("Ridge, MACs per weight byte", 1350, machine.ridge),
    ):
        yield name, str(paper), f"{ours:.1f}", f"{ours / paper - 1:+.1%}"


def stand_ins() -> Iterator[Sequence[str]]:
    """Each with the paper's shares of active, stall and shift cycles, and its TOPS."""
    for name, workload, paper in (
        ("MLP0", mlp(20e6, 5, 200), (12.7, 53.9, 15.9, 12.3)),
        ("MLP1", mlp(5e6, 4, 168), (10.6, 44.2, 13.4, 9.7)),
        ("LSTM0", lstm(52e6, 24, 64), (8.2, 58.1, 15.8, 3.7)),
        ("LSTM1", lstm(34e6, 37, 96), (10.5, 62.1, 17.1, 2.8)),
        ("CNN0", cnn(8e6, 16, 8, side=19), (78.2, 0, 0, 86.0)),  # 19 × 19 gives its 2888 MACs per weight byte
    ):
        base = simulate(workload, TPU, values=False)
        ours = (*(100 * cycles / base.cycles for cycles in base.shares[:3]), base.tops)
        machines = faster(bandwidth=4), faster(clock=4)
        gains = (base.seconds / simulate(workload, x, values=False).seconds for x in machines)
        yield name, *(f"{x:.1f} ({y})" for x, y in zip(ours, paper, strict=True)), *(f"{x:.2f}×" for x in gains)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()


if __name__ == "__main__":
    print_table(("Case", "Paper", "Simulated", "Difference"), single_figures())
    shares = ("Active, %", "Weight stall, %", "Weight shift, %", "TOPS")
    print_table(("Stand-in (paper)", *shares, "4 × bandwidth", "4 × clock"), stand_ins())
