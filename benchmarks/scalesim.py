"""Tilewright's simulator beside SCALE-Sim 3.0: the same files, one core each, in one run.

    python benchmarks/scalesim.py           # speed and memory; SCALE-Sim takes about 6 minutes and 6 GB
    python benchmarks/scalesim.py --cycles  # cycle counts of small layers in all three dataflows

Times are CPU seconds. "Simulation" leaves out each tool's imports and the loading of our compiled mapper; ours
includes mapping and compilation. SCALE-Sim runs without writing its traces.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from measure import run
from peers import python_of

from tilewright.formats.workloads import load_network

CONFIGURATION = """[general]
run_name = bench
[architecture_presets]
ArrayHeight: {rows}
ArrayWidth: {columns}
IfmapSramSzkB: {kilobytes}
FilterSramSzkB: {kilobytes}
OfmapSramSzkB: {kilobytes}
IfmapOffset: 0
FilterOffset: 10000000
OfmapOffset: 20000000
Bandwidth: 10
Dataflow: {dataflow}
ReadRequestBuffer: 32
WriteRequestBuffer: 32
[layout]
IfmapCustomLayout: False
IfmapSRAMBankBandwidth: 10
IfmapSRAMBankNum: 10
IfmapSRAMBankPort: 2
FilterCustomLayout: False
FilterSRAMBankBandwidth: 10
FilterSRAMBankNum: 10
FilterSRAMBankPort: 2
[sparsity]
SparsitySupport: false
[run_presets]
InterfaceBandwidth: CALC
UseRamulatorTrace: False
"""
PRODUCTS = "Layer, M, N, K,\n"
CONVOLUTIONS = "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter, Strides,\n"

THEIRS = """
import csv, json, time
from scalesim.scale_sim import scalesim
start = time.process_time()
products = open("layers.csv").readline().startswith("Layer, M")
run = scalesim(True, False, "array.cfg", "layers.csv", "layout.csv", input_type_gemm=products)
run.run_scale(top_path="out")
seconds = time.process_time() - start
rows = list(csv.DictReader(open("out/bench/COMPUTE_REPORT.csv"), skipinitialspace=True))
print(json.dumps([seconds, [int(row["Total Cycles"]) - int(row["Stall Cycles"]) for row in rows]]))
"""
OURS = """
import json, sys, time
from tilewright import simulate
from tilewright.formats import workload_file
from tilewright.formats.peer_workloads import scalesim, timeloop, zigzag
from tilewright.search import prepare
prepare()
start = time.process_time()
result = simulate("layers.csv", "array.cfg", threads=1, values="--values" in sys.argv)
print(json.dumps([time.process_time() - start, [layer.cycles.total for layer in result.layers]]))
"""
COMMAND = ("-c", "from tilewright.cli import main; main()", "simulate", "layers.csv", "--arch", "array.cfg", "--json")


class Process(NamedTuple):
    printed: object
    seconds: float
    megabytes: float


def measure(folder: str, *command: str | Path) -> Process:
    one_core = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), "1")
    ran = run(*command, cwd=Path(folder), env=one_core)
    return Process(json.loads(ran.output.splitlines()[-1]), ran.cpu_seconds, ran.peak_mb)


def write_case(folder: str, layers: str, rows: int, columns: int, dataflow: str, kilobytes: int) -> None:
    settings = CONFIGURATION.format(rows=rows, columns=columns, dataflow=dataflow, kilobytes=kilobytes)
    for name, text in (("array.cfg", settings), ("layers.csv", layers), ("layout.csv", "Layer,\n")):
        Path(folder, name).write_text(text)


def resnet18() -> str:
    """Its convolutions and its classifier, with the padding in the inputs' sizes."""
    lines = [CONVOLUTIONS]
    for number, layer in enumerate(x for x in load_network("resnet18").layers if x.macs):
        sizes = layer.sizes
        kernel, stride = sizes.get("FX", 1), dict(layer.operands["I"].indices[-1].terms).get("OX", 1)
        side = (sizes.get("OX", 1) - 1) * stride + kernel
        lines.append(f"L{number}, {side}, {side}, {kernel}, {kernel}, {sizes['C']}, {sizes['K']}, {stride},\n")
    return "".join(lines)


def print_row(cells: Sequence[object], header: bool = False) -> None:
    print(f"| {' | '.join(map(str, cells))} |" + ("\n" + "|---" * len(cells) + "|") * header, flush=True)


def equal(theirs: list[int], ours: list[int]) -> str:
    """SCALE-Sim reports the index of each layer's last cycle."""
    return f"{sum(x + 1 == y for x, y in zip(theirs, ours, strict=True))} of {len(ours)}"


def speed(folder: str, kilobytes: int, only: str, options: Sequence[str]) -> None:
    measures = ("Simulation, s", "Whole command, s", "Memory, MB")
    print_row(("Work", "Array", "Cycles", "Layers equal", *(f"{x}: SCALE-Sim / ours" for x in measures)), header=True)
    for name, layers in (("1024³", PRODUCTS + "cube, 1024, 1024, 1024,\n"), ("ResNet-18", resnet18())):
        for side in (x for x in (32, 256) if only in f"{name} {x}"):
            write_case(folder, layers, side, side, "ws", kilobytes)
            measure(folder, sys.executable, *COMMAND, *options)  # so that the kernels are compiled
            command, ours = (
                measure(folder, sys.executable, *COMMAND, *options),
                measure(folder, sys.executable, "-c", OURS, *options),
            )
            theirs = measure(folder, python_of("scalesim"), "-c", THEIRS)
            (their_seconds, their_cycles), (our_seconds, our_cycles) = theirs.printed, ours.printed
            pairs = (
                (their_seconds, our_seconds),
                (theirs.seconds, command.seconds),
                (theirs.megabytes, command.megabytes),
            )
            ratios = (f"{x:.4g} / {y:.3g} = **{x / y:.3g}×**" for x, y in pairs)
            print_row((name, f"{side} × {side}", f"{sum(our_cycles):,}", equal(their_cycles, our_cycles), *ratios))


def cycles(folder: str, kilobytes: int) -> None:
    workloads = {
        "products": PRODUCTS + "a, 50, 37, 61,\nb, 1, 100, 9,\nc, 64, 32, 32,\nd, 130, 3, 70,\n",
        "convolutions": CONVOLUTIONS
        + "a, 12, 12, 3, 3, 5, 20, 1,\nb, 15, 11, 5, 3, 3, 9, 2,\nc, 14, 14, 3, 3, 2, 7, 2,\n",
    }
    print_row(("Layers", "Array", "Dataflow", "SCALE-Sim", "Ours", "Layers equal, less one"), header=True)
    for name, layers in workloads.items():
        for dataflow in ("ws", "os", "is"):
            write_case(folder, layers, 12, 7, dataflow, kilobytes)
            theirs = measure(folder, python_of("scalesim"), "-c", THEIRS).printed[1]
            ours = measure(folder, sys.executable, "-c", OURS).printed[1]
            print_row((name, "12 × 7", dataflow, f"{sum(theirs):,}", f"{sum(ours):,}", equal(theirs, ours)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cycles", action="store_true", help="compare the cycles of small layers")
    parser.add_argument("--kilobytes", type=int, default=1024, help="the size of each of the three SRAMs")
    parser.add_argument("--only", default="", help='cases whose name holds this, such as "ResNet-18 256"')
    parser.add_argument(
        "--values", action="store_true", help="have ours compute all values, which SCALE-Sim never does"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.cycles:
            cycles(scratch, arguments.kilobytes)
        else:
            speed(scratch, arguments.kilobytes, arguments.only, ["--values"] * arguments.values)
